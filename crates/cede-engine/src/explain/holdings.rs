//! What runs hold, model by model, for the record of usage.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::capacity;
use crate::ledger::{Book, Posting, Stay, View};
use crate::model::{Holding, UnusedRoom};
use crate::rules::charges;
use crate::world::{AccountKey, Amount, CARD, Reserved, Work, exact};

/// Of each of a project's runs, stopping or not. Together they are what its meter counts.
pub fn of_project(view: &View, project: AccountKey) -> Vec<Holding> {
    let admitted = |run: &Posting| Some(view.work(run.work).run()?.admitted);
    let mut runs = Vec::from_iter(view.placed(project).filter(|one| one.stay.runs()));
    runs.sort_by_cached_key(|run| (Reverse(run.rank), admitted(run), &run.id));
    let (mut left, mut holdings) = (BTreeMap::new(), Vec::new());
    for run in runs {
        for (model, (gpus, of_model)) in by_model(view, run) {
            let books = of_model.into_iter().chain([Book::of(project)]);
            let quota = |book| view.usage_in(book).gpu_quota();
            let spare = books
                .clone()
                .map(|book| *left.entry(book).or_insert(quota(book)));
            let inside = spare.fold(gpus, Amount::min);
            books.for_each(|book| *left.entry(book).or_default() -= inside);
            holdings.extend(admitted(run).map(|admitted| Holding {
                workload: run.id.clone(),
                admitted,
                submitter: view.work(run.work).spec.submitter.clone(),
                model: model.into(),
                gpus: exact(gpus),
                borrowed: exact(gpus - inside),
            }));
        }
    }
    holdings
}

/// A run's GPUs of each model, with the book of its project's `quota.models` that counts them.
fn by_model<'a>(view: &View<'a>, run: &Posting) -> BTreeMap<&'a str, (Amount, Option<Book>)> {
    let mut models = BTreeMap::new();
    for seat in &run.seats {
        let node = view.node(seat.node);
        for (res, each) in &run.form.sets[seat.set].devices {
            let card = node
                .outfit
                .and_then(|outfit| view.cards.type_in(outfit, *res));
            let books = card
                .into_iter()
                .flat_map(|(card, _)| charges::books_of(view, run.account, card));
            let of_quota = books
                .into_iter()
                .find(|book| book.heading.is_quota_of_model());
            let model = capacity::model_of(view, node, *res);
            let devices = each * Amount::from(seat.pods);
            models.entry(model).or_insert((0, of_quota)).0 +=
                node.weigh([(*res, devices)].into_iter());
        }
    }
    models
}

pub fn unused_room(view: &View) -> Vec<UnusedRoom> {
    let of_one = |Reserved { spec, booking, .. }: &Reserved| {
        let counts = |work: &Work, stay: Stay| stay.fills_quota() && spec.is_for(work);
        let mut gpus = BTreeMap::new();
        for (name, room) in &booking.room {
            let Some(node) = view.find_node(name) else {
                continue;
            };
            let unused = Amount::from(*room) * CARD - view.gpus_taken(node, counts);
            // Room is booked in whole cards, whatever parts they are divided into.
            let model = node.spec.gpu_model.as_deref().unwrap_or("unknown");
            if unused > 0 {
                *gpus.entry(model.into()).or_default() += exact(unused);
            }
        }
        UnusedRoom {
            reservation: spec.name.clone(),
            project: spec.project.clone(),
            opened: spec.start.max(spec.created),
            end: spec.end,
            gpus,
        }
    };
    let all = view.reservations().iter();
    let open = all.filter(|one| one.is_open(view.now));
    open.map(of_one).collect()
}
