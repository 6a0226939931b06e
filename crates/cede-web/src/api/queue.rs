//! The list of workloads: which match, in what order, and which share a row.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};

use axum::Json;
use cede_engine::{Listing, Phase, Situation, WorkloadId};
use serde::Deserialize;

use super::workloads::row;
use crate::caller::Reader;
use crate::input::{Params, variant};
use crate::problem::Problem;
use crate::wire::{FoldedArray, Page, WorkloadRowV2, WorkloadsQueryV2};

/// The waiters in line first, in their order, and then the other workloads by id.
pub async fn list(
    reader: Reader,
    Params(query): Params<WorkloadsQueryV2>,
) -> Result<Json<Page<WorkloadRowV2>>, Problem> {
    let filter = Filter {
        phase: variant("phase", query.phase.as_deref())?,
        state: variant("state", query.state.as_deref())?,
        project: query.project,
        waiting: query.waiting,
        name: query.name,
        search: query.search.map(|text| text.to_ascii_lowercase()),
        user: (query.mine == Some(true)).then(|| reader.user.name.clone()),
        array: query.array,
    };
    if let Some(project) = &filter.project {
        reader.must_read(project).await?;
    }
    let folds = query.fold == Some(true);
    let all = async {
        let found = in_order(&reader, &filter).await?;
        Ok(if folds { folded(found) } else { found })
    };
    let list = format!("workloads {filter:?} {folds}");
    let page = reader.page(list, query.limit, query.after.as_deref(), all);
    let Page { items, next } = page.await?;

    let projects = BTreeSet::from_iter(items.iter().map(|one| one.project.clone()));
    let scope = reader.naming_scope(projects).await?;
    // The order is that of the first page, and all else is as of now.
    let current = reader.app.runtime.read(|engine, now| {
        let look_up = |found: Found| {
            let listing = engine.listing(&found.id)?;
            if !scope.includes(listing.project) || !filter.matches(&listing) {
                return None;
            }
            let reason = engine.last_reason_v2(&found.id);
            let reason = reason.map(|one| engine.reason_to(scope.audience(), one, now));
            Some((engine.view_v2(&found.id, now)?, reason, found))
        };
        Vec::from_iter(items.into_iter().filter_map(look_up))
    });
    let items = current.await?.into_iter().map(|(view, reason, found)| {
        let place = found.place.filter(|_| !view.situation.has_room());
        WorkloadRowV2 {
            array: found.array,
            ..row(view, place, reason.as_ref())
        }
    });
    let items = items.collect();
    Ok(Json(Page { items, next }))
}

/// As the command line's `--state`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
enum State {
    Waiting,
    Running,
    Suspended,
}

impl State {
    const fn of(situation: Situation) -> Self {
        if situation.has_room() {
            Self::Running
        } else if situation.stays_out() {
            Self::Suspended
        } else {
            Self::Waiting
        }
    }
}

#[derive(Debug)]
struct Filter {
    project: Option<String>,
    phase: Option<Phase>,
    state: Option<State>,
    waiting: Option<bool>,
    name: Option<String>,
    /// In lower case.
    search: Option<String>,
    user: Option<String>,
    array: Option<WorkloadId>,
}

impl Filter {
    fn matches(&self, one: &Listing) -> bool {
        let is_of = |array: &WorkloadId| {
            one.id
                .element()
                .is_some_and(|(its, _)| its == array.as_str())
        };
        (self.project.as_ref()).is_none_or(|wanted| wanted == one.project)
            && self.phase.is_none_or(|wanted| wanted == one.phase)
            && self
                .state
                .is_none_or(|wanted| wanted == State::of(one.situation))
            && self
                .waiting
                .is_none_or(|waiting| waiting != one.situation.has_room())
            && (self.user.as_deref()).is_none_or(|user| [one.submitter, one.owner].contains(&user))
            && self.array.as_ref().is_none_or(is_of)
            && (self.name.as_ref()).is_none_or(|name| answers_to(&one.id.whole(), name))
            && (self.search.as_ref()).is_none_or(|part| has_part(one.id, part))
    }
}

fn answers_to(id: &WorkloadId, short: &str) -> bool {
    let Some((project, kind, name)) = id.parts() else {
        return false;
    };
    id.as_str() == short
        || short == name
        || short
            .split_once('/')
            .is_some_and(|(first, last)| last == name && (first == project || first == kind))
}

/// [`cede_history::JobFilter::search`] has the same meaning for jobs that have ended.
fn has_part(id: &WorkloadId, part: &str) -> bool {
    let name = id.parts().filter(|_| !part.contains('/'));
    let searched = name.map_or(id.as_str(), |(.., name)| name);
    searched.to_ascii_lowercase().contains(part)
}

struct Found {
    id: WorkloadId,
    project: String,
    situation: Situation,
    place: Option<usize>,
    array: Option<FoldedArray>,
}

/// The matching workloads that the reader may see.
async fn in_order(reader: &Reader, filter: &Filter) -> Result<Vec<Found>, Problem> {
    let read = reader.app.runtime.read(|engine, now| {
        let matching = engine.listings().filter(|one| filter.matches(one));
        let found = matching.map(|one| Found {
            id: one.id.clone(),
            project: one.project.into(),
            situation: one.situation,
            place: None,
            array: None,
        });
        (Vec::from_iter(found), engine.line(usize::MAX, now))
    });
    let (mut found, line) = read.await?;
    let projects = BTreeSet::from_iter(found.iter().map(|one| &one.project));
    let projects = Vec::from_iter(projects.into_iter().cloned());
    let scope = reader.scope(projects).await?;
    found.retain(|one| scope.includes(&one.project));
    let places: HashMap<WorkloadId, usize> = line.into_iter().zip(1..).collect();
    for one in &mut found {
        one.place = places.get(&one.id).copied();
    }
    if filter.array.is_some() {
        found.sort_by_cached_key(|one| one.id.element().map(|(_, index)| index));
    }
    found.sort_by_key(|one| one.place.unwrap_or(usize::MAX));
    Ok(found)
}

/// Each array takes the place of its first job, and is shown by the first that has no room.
fn folded(all: Vec<Found>) -> Vec<Found> {
    let (mut rows, mut row_of) = (Vec::<Found>::new(), HashMap::<WorkloadId, usize>::new());
    for one in all {
        let Some((array, _)) = one.id.element() else {
            rows.push(one);
            continue;
        };
        match row_of.entry(array.into()) {
            Entry::Vacant(first) => {
                first.insert(rows.len());
                rows.push(one);
            }
            Entry::Occupied(known) => {
                let row = &mut rows[*known.get()];
                let array = row.array.get_or_insert_with(|| FoldedArray {
                    id: known.key().clone(),
                    jobs: [(row.situation, 1)].into(),
                });
                *array.jobs.entry(one.situation).or_default() += 1;
                if row.situation.has_room() && !one.situation.has_room() {
                    (row.id, row.situation) = (one.id, one.situation);
                }
            }
        }
    }
    rows
}
