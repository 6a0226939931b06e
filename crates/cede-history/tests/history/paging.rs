//! Lists come newest first, and their pages hold each record once.

use std::collections::BTreeSet;

use cede_engine::{Cause, Time};
use cede_history::{AuditFilter, Cursor, Filter, History, Memo, Scope};

use crate::databases::Database;
use crate::memos::{ALWAYS, audit, decided, job};

on_both_databases!(
    pages_of_any_size_hold_each_record_once,
    new_records_shift_no_later_page,
    filters_and_scopes_hold_on_every_page,
);

#[derive(Clone, Copy, Debug)]
enum List {
    Preemptions,
    Jobs,
    Audit,
}

const LISTS: [List; 3] = [List::Preemptions, List::Jobs, List::Audit];

/// A record of this name in each list.
fn in_each_list(name: &str, at: i64) -> [Memo; 3] {
    [
        decided(name, at, "vision/job/urgent", &["speech/job/train"]),
        job(&format!("vision/job/{name}"), at),
        audit(name, at, "ada"),
    ]
}

/// Names, and the cursor as a client sends it back.
async fn page(
    history: &History,
    list: List,
    after: Option<Cursor>,
    limit: usize,
) -> (Vec<String>, Option<Cursor>) {
    let (names, next) = match list {
        List::Preemptions => {
            let filter = Filter {
                after,
                ..Filter::default()
            };
            let found = history.preemptions(&filter, &Scope::All, limit).await;
            let found = found.unwrap();
            let names = found.items.into_iter().map(|record| record.id.0);
            (names.collect(), found.next)
        }
        List::Jobs => {
            let found = history.ended_jobs(ALWAYS, after.as_ref(), &Scope::All, limit);
            let found = found.await.unwrap();
            let ids = found.items.iter().map(|ended| &ended.job.name);
            let names = ids.map(|id| id.parts().unwrap().2.to_owned());
            (names.collect(), found.next)
        }
        List::Audit => {
            let filter = AuditFilter {
                after,
                ..AuditFilter::default()
            };
            let found = history.audit(&filter, limit).await.unwrap();
            let names = found.items.into_iter().map(|entry| entry.id);
            (names.collect(), found.next)
        }
    };
    (names, next.map(|next| next.to_string().parse().unwrap()))
}

async fn pages_of_any_size_hold_each_record_once(database: &Database) {
    let history = database.open().await;
    // The databases may order these differently, and pages end among them.
    let tied = ["a.b", "a-b", "B", "b", "é"];
    for name in tied {
        history.store(&in_each_list(name, 20)).await.unwrap();
    }
    history.store(&in_each_list("newest", 30)).await.unwrap();
    history.store(&in_each_list("oldest", 10)).await.unwrap();
    for list in LISTS {
        let (all, _) = page(&history, list, None, usize::MAX).await;
        assert_eq!([&all[0], &all[6]], ["newest", "oldest"], "{list:?}");
        let middle = BTreeSet::from_iter(all[1..6].iter().map(String::as_str));
        assert_eq!(middle, tied.into(), "{list:?}");
        for limit in 1..=all.len() + 1 {
            let mut after = None;
            for expected in all.chunks(limit) {
                let (names, next) = page(&history, list, after, limit).await;
                assert_eq!(names, expected, "{list:?} by {limit}");
                assert_eq!(next.is_none(), names.last() == all.last());
                after = next;
            }
        }
    }
}

async fn new_records_shift_no_later_page(database: &Database) {
    let history = database.open().await;
    for (name, at) in [("a", 10), ("b", 20), ("c", 30), ("d", 40)] {
        history.store(&in_each_list(name, at)).await.unwrap();
    }
    let mut cursors = Vec::new();
    for list in LISTS {
        cursors.push(page(&history, list, None, 2).await.1);
    }
    history.store(&in_each_list("e", 50)).await.unwrap();
    for (list, after) in LISTS.into_iter().zip(cursors) {
        let (names, _) = page(&history, list, after, 2).await;
        assert_eq!(names, ["b", "a"], "{list:?}");
    }
}

async fn filters_and_scopes_hold_on_every_page(database: &Database) {
    let history = database.open().await;
    let memos = [
        decided("1", 10, "vision/job/a", &["speech/deployment/api#0"]),
        decided("2", 20, "text/job/b", &["text/job/c"]),
        decided("3", 30, "speech/job/d", &["text/job/c"]),
        decided("4", 40, "vision/job/a", &["speech/deployment/api#1"]),
    ];
    history.store(&memos).await.unwrap();
    let filter = |edit: fn(&mut Filter)| {
        let mut filter = Filter::default();
        edit(&mut filter);
        filter
    };
    let of_text = filter(|filter| filter.project = Some("text".into()));
    let of_service = filter(|filter| filter.workload = Some("speech/deployment/api".into()));
    let by_priority = filter(|filter| filter.cause = Some(Cause::Priority));
    let in_period = filter(|filter| {
        (filter.since, filter.until) = (Some(Time::from_secs(20)), Some(Time::from_secs(40)));
    });
    // PostgreSQL refuses a NUL in text.
    let with_nul = filter(|filter| filter.project = Some("te\0xt".into()));
    let two_projects = Scope::Projects(["text".into(), "vision".into()].into());
    for (mut filter, scope, expected) in [
        (Filter::default(), Scope::only("speech"), "431"),
        (Filter::default(), two_projects, "4321"),
        (Filter::default(), Scope::Projects([].into()), ""),
        (of_text.clone(), Scope::All, "32"),
        (of_text, Scope::only("speech"), "3"),
        (of_service, Scope::All, "41"),
        (by_priority, Scope::All, "2"),
        (in_period, Scope::All, "32"),
        (with_nul, Scope::All, ""),
    ] {
        let mut ids = String::new();
        for _ in &memos {
            let found = history.preemptions(&filter, &scope, 1).await.unwrap();
            ids.extend(found.items.into_iter().map(|record| record.id.0));
            filter.after = found.next;
            if filter.after.is_none() {
                break;
            }
        }
        assert_eq!(ids, expected, "{filter:?} in {scope:?}");
    }
}
