//! The numbers of the moment behind a workload's reasons, as labels and values.

use super::accounts::{held, in_use};
use super::warnings::show;
use super::{barriers, stops};
use crate::ledger::{Book, Charge, Heading, Posting, View};
use crate::model::*;
use crate::rules::{claims, fair_share, maintenance, patience, protections};
use crate::world::{Work, exact};

pub fn of(
    view: &View,
    work: &Work,
    main_reason: Option<&Reason>,
    audience: Audience,
) -> Vec<(String, String)> {
    let mut facts = Vec::new();
    let mut add = |label: &str, value: String| facts.push((label.to_owned(), value));
    let (posting, claim) = (view.posting(work.key), claims::best(view, work));
    let pods_in = |run: &Posting| run.seats.iter().map(|seat| u64::from(seat.pods)).sum();
    let (charge, pods) = match view.run_of(work) {
        Some(run) => (run.charge(), pods_in(run)),
        None => (claim.charge(), work.form.pods()),
    };
    let share = *charge.share;
    let asked = share.dimensions().filter(|one| {
        *one != Dimension::Workloads && (*one != Dimension::GpuMemory || work.run().is_some())
    });
    let asks = Vec::from_iter(asked.map(|one| show(one, share[one]))).join(", ");
    let asks = if asks.is_empty() { "nothing" } else { &asks };
    let requests = match pods {
        _ if view.is_one_machine() => asks.into(),
        1 => format!("{asks} in 1 pod"),
        _ => format!("{asks} in {pods} pods"),
    };
    add("Requests", requests);

    for (label, value) in of_accounts(view, charge) {
        add(&label, value);
    }
    if let Some(stop) = stops::last(view, work, audience) {
        add("Last stop", stop);
    }
    if let Some(Suspension { user, at, .. }) = work.ways.suspension.as_deref()
        && work.is_suspended_by_user()
    {
        add("Suspended", format!("at {at}, by {user}"));
    }
    if work.run().is_some() {
        let shields = protections::shields(view, work);
        if !shields.is_empty() {
            add("Protected by", listed(&shields));
        }
        if let Some(stop) = stops::present(view, work, audience) {
            add("Stopping", stop);
        }
        return facts;
    }

    if let Some((res, _)) = work.form.sets.iter().find_map(|set| set.gpu) {
        let nodes = view.with_free_gpus(res, 1);
        let open = nodes.filter(|node| maintenance::closures(view, node, view.now).is_empty());
        let free = open.map(|node| view.cell(node, res).free_now());
        let (total, most) = free.fold((0, 0), |(total, most), free| (total + free, free.max(most)));
        let unallocated = match view.is_one_machine() {
            true if most == total => total.to_string(),
            true => format!("{total}, at most {most} of one kind"),
            false => format!("{total} in the cluster, at most {most} on one node"),
        };
        add("Unallocated GPUs", unallocated);
    }
    let wait = patience::wait(view, work, claims::is_entitled(view, work));
    let (waited, max_wait) = (Span::secs(wait.waited.0 / 1000), wait.patience.max_wait);
    // Time out of the line does not count towards the max wait.
    if !work.standing.parked && !work.spec.suspended_by_owner {
        add("Waited", format!("{waited} of a max wait of {max_wait}"));
    }
    if let Some(Reason::WaitingForCheaperStart { victims, .. }) = main_reason {
        let cost = |id| Some(view.posting(view.find_work(id)?.key)?.cost(view.now));
        let cost: Cost = victims.iter().filter_map(cost).sum();
        add("Stopping them would cost", cost.to_string());
        if share.gpus() > 0 {
            let worth = wait.worth(exact(share.gpus()), Span::ZERO);
            add("Its waiting is worth", worth.to_string());
        }
    }
    if let Some(hold) = posting {
        add("Holds room on", listed(&view.node_names(&hold.seats)));
    }
    facts
}

/// What is in use under each quota and limit that bears on some work, and what fair share goes by.
fn of_accounts(view: &View, charge: Charge) -> Vec<(String, String)> {
    let mut facts = Vec::new();
    let mut books = Vec::from_iter(charge.debits.iter().map(|debit| debit.book));
    books.retain(|book| view.account(book.account).stated().is_some());
    books.sort_by_key(|book| std::cmp::Reverse(view.path(book.account).len()));
    for book in books {
        let (usage, whose) = (view.usage_in(book), label(view, book));
        for dimension in Dimension::ALL {
            let named = |name, most: Option<_>| Some(format!("{name} {}", show(dimension, most?)));
            let quota = named("quota", usage.quota(dimension));
            let limit = named("limit", usage.limit(dimension));
            let ceilings = Vec::from_iter(quota.into_iter().chain(limit)).join(", ");
            if !ceilings.is_empty() {
                let used = show(dimension, in_use(usage)[dimension]);
                let held = match held(usage)[dimension] {
                    ..=0 => String::new(),
                    held => format!(", and {} held", show(dimension, held)),
                };
                facts.push((
                    format!("{whose} {dimension}"),
                    format!("{used} in use{held}; {ceilings}"),
                ));
            }
        }
        if book.heading == Heading::All
            && let Some(recent) = fair_share::recent_borrowing(view, book.account)
            && let Some(stated) = view.account(book.account).stated()
        {
            let weight = Gpus::thousandths(stated.sharing.weight);
            facts.push((
                format!("{whose} recent borrowing"),
                format!("{recent}, at a weight of {weight}"),
            ));
        }
    }
    facts
}

/// Such as `Project`, or `Tenant research MI300X`.
fn label(view: &View, book: Book) -> String {
    let account = view.account(book.account);
    let whose = match account.kind {
        AccountKind::Project => "Project".into(),
        AccountKind::Tenant => format!("Tenant {}", account.name),
    };
    match barriers::coverage(view, book.heading) {
        Coverage::All => whose,
        Coverage::Model(model) => format!("{whose} {model}"),
        Coverage::OtherModels => format!("{whose} other models'"),
        Coverage::User(user) => format!("{whose} user {user}'s"),
    }
}
