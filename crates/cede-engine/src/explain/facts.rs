//! The numbers of the moment behind a workload's reasons, as labels and values.

use crate::ledger::View;
use crate::model::*;
use crate::rules::{maintenance, patience, protections, quota};
use crate::world::{Work, narrow};

pub fn of(view: &View, work: &Work, main_reason: Option<&Reason>) -> Vec<(String, String)> {
    let mut facts = Vec::new();
    let mut add = |label: &str, value: String| facts.push((label.to_owned(), value));
    let (posting, usage) = (view.posting(work.key), view.usage(work.account));
    let (share, pods) = match posting.filter(|one| one.stay.runs()) {
        Some(run) => (
            run.share,
            run.seats.iter().map(|seat| u64::from(seat.pods)).sum(),
        ),
        None => (work.form.share, work.form.pods()),
    };
    let asked = share
        .dimensions()
        .filter(|one| *one != Dimension::Workloads);
    let asks = Vec::from_iter(asked.map(|one| one.show(narrow(share[one])))).join(", ");
    let (asks, plural) = (
        if asks.is_empty() { "nothing" } else { &asks },
        if pods == 1 { "" } else { "s" },
    );
    add("Requests", format!("{asks} in {pods} pod{plural}"));

    for dimension in Dimension::ALL {
        let show = |amount| dimension.show(narrow(amount));
        let quota = usage
            .quota(dimension)
            .map(|one| format!("quota {}", show(one)));
        let limit = usage
            .limit(dimension)
            .map(|one| format!("limit {}", show(one)));
        let ceilings = Vec::from_iter(quota.into_iter().chain(limit)).join(", ");
        if view.project(work).is_some() && !ceilings.is_empty() {
            let used = show((usage.total() + usage.going)[dimension]);
            add(
                &format!("Project {dimension}"),
                format!("{used} in use; {ceilings}"),
            );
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
        let open = view
            .with_free_gpus(res, 1)
            .filter(|node| maintenance::closures(view, node, view.now).is_empty());
        let free = open.map(|node| view.cell(node, res).free_now());
        let (total, most) = free.fold((0, 0), |(total, most), free| (total + free, free.max(most)));
        add(
            "Unallocated GPUs",
            format!("{total} in the cluster, at most {most} on one node"),
        );
    }
    let wait = patience::wait(view, work, quota::is_inside_quota(view, work));
    let (waited, max_wait) = (Span::secs(wait.waited.0 / 1000), wait.patience.max_wait);
    add("Waited", format!("{waited} of a max wait of {max_wait}"));
    if let Some(Reason::WaitingForCheaperStart { victims, .. }) = main_reason {
        let victims = victims
            .iter()
            .filter_map(|id| view.posting(view.find_work(id)?.key));
        add(
            "Stopping them would cost",
            victims
                .map(|one| one.cost(view.now))
                .sum::<Cost>()
                .to_string(),
        );
        if share.gpus() > 0 {
            let weight = narrow(share.gpus().saturating_mul(1000));
            add(
                "Its waiting is worth",
                wait.worth(weight, Span::ZERO).to_string(),
            );
        }
    }
    if let Some(hold) = posting {
        add("Holds room on", listed(&view.node_names(&hold.seats)));
    }
    facts
}
