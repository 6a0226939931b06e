//! What cede would do now, given a cluster's objects. Nothing is written.

mod controllers;
mod dump;
mod lineage;
mod observer;
mod omissions;
mod outlook;
mod scope;

use std::collections::BTreeMap;

use cede_api::manifest::{Document, ManifestError};
use cede_api::memory::{self, Watch};
use cede_api::{TicketStatus, WorkloadKind, from_value};
use cede_engine::{Engine, Event, Standing, Time, WorkloadId};
use serde::Serialize;

use self::controllers::Controllers;
use self::dump::{Dump, Entry};
use self::lineage::Lineage;
pub use self::observer::Observer;
pub use self::omissions::{Note, PassedOver};
pub use self::outlook::{Move, Outlook, Preempt, Start, Wait};
use self::scope::Scope;
use crate::json::text;
use crate::pseudonyms::Bearers;
use crate::translate::{Changes, Cluster, ticket_subject};

/// The part of the memory, in percent, that the translated objects may take. The engine and the
/// outlook need the rest.
const MEMORY_FOR_OBJECTS: u8 = 40;

/// An [`Outlook`], with all that it leaves out or had to assume.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Forecast {
    #[serde(flatten)]
    pub outlook: Outlook,
    pub moves: Vec<Move>,
    pub passed_over: Vec<PassedOver>,
    pub notes: Vec<Note>,
    /// What bears on the admission of pods and cannot be worked out from a dump, a sentence each.
    pub unseen_admission: Vec<String>,
}

/// The resources that bear on a plan, as `kubectl api-resources -o name` writes them.
pub fn resources() -> Vec<String> {
    Scope::new(&WorkloadKind::built_in()).resources()
}

/// The outlook of [`forecast`] alone.
pub fn plan(documents: &[Document], now: Time) -> Result<Outlook, ManifestError> {
    Ok(forecast(documents, now)?.outlook)
}

/// The plan for a dump. `now` also stands in for times that it leaves out.
pub fn forecast(documents: &[Document], now: Time) -> Result<Forecast, ManifestError> {
    let mut memory = Watch::percent(MEMORY_FOR_OBJECTS);
    let dump = Dump::read(documents, now)?;
    let mut cluster = Cluster::new(false);
    cluster.set_time(now);
    // The Settings say how other kinds are read.
    apply(
        &mut cluster,
        dump.entries().filter(|entry| entry.key.kind == "Settings"),
        &mut memory,
    )?;
    let scope = Scope::new(cluster.kinds());

    // A volume, a budget or a project makes the translation look again at all the work in its
    // namespace, so those come while there is none.
    let rest = dump
        .entries()
        .filter(|entry| entry.key.kind != "Settings" && scope.translates(&entry.key));
    let (work, mut surroundings): (Vec<_>, Vec<_>) =
        rest.partition(|entry| scope.is_work(&entry.key));
    // So that each node is told of once, with its devices.
    surroundings.sort_by_key(|entry| entry.key.kind != "ResourceSlice");
    apply(&mut cluster, surroundings, &mut memory)?;
    for entry in &work {
        for claim in controllers::new_claims(entry) {
            cluster
                .apply(&claim)
                .map_err(|fault| entry.document.error(fault))?;
        }
    }
    let Changes {
        mut events, later, ..
    } = cluster.take_changes();
    events.extend(later);
    let standings = standings(&dump, &cluster)?;
    for (id, standing) in &standings {
        cluster.note_standing(id, standing);
    }
    apply(&mut cluster, work, &mut memory)?;

    let mut lineage = Lineage::of(&dump);
    let mut notes = omissions::missing_owners(&dump, &lineage, &scope, &cluster);
    let nodes = events.iter().filter_map(|event| {
        if let Event::Node(node) = event {
            Some(node)
        } else {
            None
        }
    });
    let made = Controllers::new(&dump, nodes.collect(), memory).run(&mut cluster, &mut lineage)?;
    notes.extend(made.notes);

    let changes = cluster.take_changes();
    notes.extend(omissions::uncounted_claims(&cluster));
    refuse_faulty_manifests(&dump, &lineage, &cluster)?;
    events.extend(changes.events.into_iter().chain(changes.later));
    let mut engine = Engine::default();
    for fact in cluster.take_facts() {
        engine.observe(now, fact);
    }
    for event in events {
        engine.apply(now, event);
    }
    notes.extend(omissions::account_warnings(&engine, now));
    let (outlook, moves, abridged) = outlook::decide(&engine, &mut cluster, &standings, now);
    notes.extend(abridged);
    Ok(Forecast {
        outlook,
        moves,
        passed_over: omissions::passed_over(&dump, &lineage, &scope, &cluster, &made.at_rest),
        notes,
        unseen_admission: cluster.unseen_admission(),
    })
}

fn apply<'a>(
    cluster: &mut Cluster,
    entries: impl IntoIterator<Item = &'a Entry<'a>>,
    memory: &mut Watch,
) -> Result<(), ManifestError> {
    for entry in entries {
        if memory.is_spent() {
            let problem = "there is no memory to plan it beside the other objects";
            return Err(entry.document.error(format!("{problem}; {}", memory::FIX)));
        }
        cluster
            .apply_written(&entry.object())
            .map_err(|fault| entry.document.error(fault))?;
    }
    Ok(())
}

/// What the dump's Tickets remember.
fn standings(
    dump: &Dump,
    cluster: &Cluster,
) -> Result<BTreeMap<WorkloadId, Standing>, ManifestError> {
    let tickets = dump
        .entries()
        .filter(|entry| entry.is(cede_api::GROUP, "Ticket"));
    let tickets = Vec::from_iter(tickets.map(|entry| &entry.document));
    let identities = tickets.iter().map(|one| {
        (
            ticket_subject(&one.value),
            text(&one.value["spec"]["identity"]),
        )
    });
    let (bearers, mut standings) = (Bearers::among(cluster, identities), BTreeMap::new());
    for document in tickets {
        let status: TicketStatus = from_value(&document.value["status"], "status")
            .map_err(|fault| document.error(fault))?;
        let mut standing = status.stored().map_err(|fault| document.error(fault))?;
        standing.rename(|id| bearers.of(id));
        standings.insert(ticket_subject(&document.value), standing);
    }
    Ok(standings)
}

/// A fault in a manifest is its author's to mend. An object that a cluster already holds waits with
/// its fault as the reason, as it does there, so that one user's mistake does not keep everyone
/// from a plan.
fn refuse_faulty_manifests(
    dump: &Dump,
    lineage: &Lineage,
    cluster: &Cluster,
) -> Result<(), ManifestError> {
    let is_malformed = |id| {
        cluster
            .tracked(id)
            .is_some_and(|tracked| tracked.handling.is_malformed)
    };
    for unit in cluster
        .units()
        .filter(|unit| unit.ended.is_none() && is_malformed(&unit.workload.id))
    {
        let Some(fault) = &unit.workload.fault else {
            continue;
        };
        let written = lineage
            .upwards(&unit.root.key)
            .find_map(|key| dump.get(key));
        if let Some(entry) =
            written.filter(|entry| text(&entry.document.value["metadata"]["uid"]).is_empty())
        {
            return Err(entry.document.error(fault));
        }
    }
    Ok(())
}
