//! The numbers of the moment behind a workload's reasons, as labels and values.

use crate::ledger::{Posting, View};
use crate::model::*;
use crate::rules::{maintenance, patience, protections, quota};
use crate::world::{Work, narrow};

pub fn of(view: &View, work: &Work, main_reason: Option<&Reason>) -> Vec<(String, String)> {
    let mut facts = Vec::new();
    let mut add = |label: &str, value: String| facts.push((label.to_owned(), value));
    let (posting, usage) = (view.posting(work.key), view.usage(work.account));
    let pods_in = |run: &Posting| run.seats.iter().map(|seat| u64::from(seat.pods)).sum();
    let (share, pods) = match view.run_of(work) {
        Some(run) => (run.share, pods_in(run)),
        None => (work.form.share, work.form.pods()),
    };
    let asked = share
        .dimensions()
        .filter(|one| *one != Dimension::Workloads);
    let asks = Vec::from_iter(asked.map(|one| one.show(narrow(share[one])))).join(", ");
    let asks = if asks.is_empty() { "nothing" } else { &asks };
    let plural = if pods == 1 { "" } else { "s" };
    add("Requests", format!("{asks} in {pods} pod{plural}"));

    for dimension in Dimension::ALL {
        let show = |amount| dimension.show(narrow(amount));
        let named = |name, ceiling: Option<_>| Some(format!("{name} {}", show(ceiling?)));
        let quota = named("quota", usage.quota(dimension));
        let limit = named("limit", usage.limit(dimension));
        let ceilings = Vec::from_iter(quota.into_iter().chain(limit)).join(", ");
        if view.project(work).is_some() && !ceilings.is_empty() {
            let used = show((usage.total() + usage.going)[dimension]);
            let label = format!("Project {dimension}");
            add(&label, format!("{used} in use; {ceilings}"));
        }
    }
    if let Some(stop) = &work.standing.last_stop {
        add("Last stop", format!("at {}, {}", stop.at, stop.why));
    }
    if work.run().is_some() {
        let shields = protections::shields(view, work);
        if !shields.is_empty() {
            add("Protected by", listed(&shields));
        }
        if let Some(stop) = work.stop() {
            add("Stopping", stop.why.to_string());
        }
        return facts;
    }

    if let Some((res, _)) = work.form.sets.iter().find_map(|set| set.gpu) {
        let nodes = view.with_free_gpus(res, 1);
        let open = nodes.filter(|node| maintenance::closures(view, node, view.now).is_empty());
        let free = open.map(|node| view.cell(node, res).free_now());
        let (total, most) = free.fold((0, 0), |(total, most), free| (total + free, free.max(most)));
        let unallocated = format!("{total} in the cluster, at most {most} on one node");
        add("Unallocated GPUs", unallocated);
    }
    let wait = patience::wait(view, work, quota::is_inside_quota(view, work));
    let (waited, max_wait) = (Span::secs(wait.waited.0 / 1000), wait.patience.max_wait);
    add("Waited", format!("{waited} of a max wait of {max_wait}"));
    if let Some(Reason::WaitingForCheaperStart { victims, .. }) = main_reason {
        let cost = |id| Some(view.posting(view.find_work(id)?.key)?.cost(view.now));
        let cost: Cost = victims.iter().filter_map(cost).sum();
        add("Stopping them would cost", cost.to_string());
        if share.gpus() > 0 {
            let weight = narrow(share.gpus().saturating_mul(1000));
            let worth = wait.worth(weight, Span::ZERO);
            add("Its waiting is worth", worth.to_string());
        }
    }
    if let Some(hold) = posting {
        add("Holds room on", listed(&view.node_names(&hold.seats)));
    }
    facts
}
