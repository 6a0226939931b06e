//! The reason of a waiter that a limit, a quota or a budget keeps back.

use crate::ledger::{Book, Heading, View};
use crate::model::*;
use crate::rules::budget;
use crate::rules::claims::Barrier;
use crate::world::{Amount, exact, rounded};

pub fn reason(view: &View, barrier: Barrier) -> ReasonV2 {
    let (book, bound, amounts) = match barrier {
        Barrier::Budget(account) => {
            let budget = view
                .account(account)
                .stated()
                .and_then(|one| one.monthly_budget);
            let (budget, renews) = (budget.unwrap_or_default(), budget::renews(view));
            (Book::of(account), Bound::Budget { budget, renews }, None)
        }
        Barrier::Limit {
            book,
            dimension,
            wanted,
            is_rollout,
        } => {
            let amounts = [wanted, view.usage_in(book).limit(dimension).unwrap_or(0)];
            let [wanted, limit] = amounts.map(|amount| rounded(dimension, amount));
            let bound = if is_rollout {
                Bound::Rollout {
                    dimension,
                    wanted,
                    limit,
                }
            } else {
                Bound::Limit {
                    dimension,
                    wanted,
                    limit,
                }
            };
            (book, bound, of_gpus(dimension, amounts))
        }
        Barrier::Quota {
            book,
            dimension,
            wanted,
        } => {
            let amounts = [wanted, view.usage_in(book).quota(dimension).unwrap_or(0)];
            let [wanted, quota] = amounts.map(|amount| rounded(dimension, amount));
            (
                book,
                Bound::Quota {
                    dimension,
                    wanted,
                    quota,
                },
                of_gpus(dimension, amounts),
            )
        }
    };
    let account = view.account(book.account);
    let ceiling = Ceiling {
        account: account.id(),
        covers: coverage(view, book.heading),
        exact_wanted: amounts.map(|[wanted, _]| wanted),
        exact_most: amounts.map(|[_, most]| most),
    };
    let project = account.name.clone();
    ReasonV2 {
        ceiling: Some(Box::new(ceiling)),
        ..Reason::QuotaExhausted { project, bound }.into()
    }
}

fn of_gpus(dimension: Dimension, amounts: [Amount; 2]) -> Option<[Gpus; 2]> {
    (dimension == Dimension::Gpus).then(|| amounts.map(exact))
}

pub fn coverage(view: &View, heading: Heading) -> Coverage {
    let text = |name| view.names.text(name).to_owned();
    match heading {
        Heading::All => Coverage::All,
        Heading::QuotaModel(model) | Heading::LimitModel(model) => Coverage::Model(text(model)),
        Heading::OtherModels => Coverage::OtherModels,
        Heading::User(user) => Coverage::User(text(user)),
    }
}
