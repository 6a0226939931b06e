//! What the driver and the socket's routes tell each other about the cards.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::routing::{get, put};
use axum::{Extension, Json, Router};
use cede_runtime::{Handle, Identity, Scope, StoreError, User};
use cede_telemetry::Monitor;
use serde::Deserialize;
use tokio::sync::{Mutex, watch};

use super::service::{Disabled, Target};
use super::{CardHolder, CardState, CardStatus, Cards, Gpu, OutOfService, OutsideUse};
use crate::Machine;
use crate::commands::{Answer, must_administer, uninterrupted};
use crate::machine::now;

#[derive(Clone, Default)]
pub(crate) struct Desk {
    /// From the driver, once it has begun.
    pub seen: watch::Sender<Option<Arc<Seen>>>,
    /// From the routes, once it is stored.
    pub disabled: watch::Sender<Disabled>,
    pub(super) writing: Arc<Mutex<()>>,
}

pub(crate) struct Seen {
    pub cards: Arc<Cards>,
    pub monitor: Monitor,
    /// By the device's name.
    pub uses: BTreeMap<String, Use>,
}

/// What goes on on one device.
#[derive(Clone, Default)]
pub(crate) struct Use {
    pub holder: Option<CardHolder>,
    pub outside: Vec<OutsideUse>,
    pub activity: Option<u8>,
    pub memory_used: Option<u64>,
    pub fault: Option<String>,
}

impl Use {
    pub fn state(&self, is_disabled: bool) -> CardState {
        match (&self.holder, is_disabled) {
            (Some(_), true) => CardState::Draining,
            (Some(_), false) => CardState::Held,
            (None, true) => CardState::Disabled,
            _ if self.fault.is_some() => CardState::Unhealthy,
            _ if !self.outside.is_empty() => CardState::Outside,
            _ => CardState::Free,
        }
    }
}

impl Desk {
    fn seen(&self) -> Result<Arc<Seen>, StoreError> {
        let unread =
            || StoreError::Unavailable("the cards have not been read yet; try again".into());
        self.seen.borrow().clone().ok_or_else(unread)
    }

    fn describe<'a>(
        &self,
        seen: &Seen,
        gpus: impl IntoIterator<Item = &'a Gpu>,
        scope: &Scope,
    ) -> Vec<CardStatus> {
        let readings = seen.monitor.cards(now()).into_iter();
        let readings = readings.map(|card| ((card.node.clone(), card.id.clone()), card));
        let (readings, disabled) = (BTreeMap::from_iter(readings), self.disabled.borrow());
        let describe = |gpu: &Gpu| {
            let mut used = seen.uses.get(&gpu.name).cloned().unwrap_or_default();
            let strays = used.outside.iter_mut().flat_map(|one| &mut one.job);
            for job in strays.chain(&mut used.holder) {
                let id = job.workload.as_ref().and_then(|id| id.parts());
                if !id.is_some_and(|(project, ..)| scope.includes(project)) {
                    *job = CardHolder::default();
                }
            }
            // Only an exporter knows the activity of a part, or of a virtual GPU.
            let read = readings.get(&(seen.cards.node_of(gpu), gpu.id().to_string()));
            let out_of_service = disabled.of(gpu).cloned();
            CardStatus {
                card: seen.cards.label(gpu),
                name: gpu.name.clone(),
                model: gpu.model.clone(),
                state: used.state(out_of_service.is_some()),
                holder: used.holder,
                activity: used.activity.or_else(|| read?.activity),
                memory_used: used.memory_used.or_else(|| read?.memory_used),
                memory_total: gpu.bytes.or_else(|| read?.memory_total),
                outside: used.outside,
                out_of_service,
                fault: used.fault,
            }
        };
        gpus.into_iter().map(describe).collect()
    }
}

pub(crate) fn routes() -> Router<Machine> {
    Router::new()
        .route("/cards", get(list))
        .route("/cards/{card}/out-of-service", put(disable).delete(enable))
}

async fn list(
    State(machine): State<Machine>,
    Extension(user): Extension<User>,
) -> Answer<Vec<CardStatus>> {
    let scope = machine.readable(&user, Default::default()).await;
    let scope = scope.map_err(|denied| StoreError::Unavailable(denied.to_string()))?;
    let seen = machine.card_desk.seen()?;
    let cards = machine.card_desk.describe(&seen, &seen.cards.gpus, &scope);
    Ok(Json(cards))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Request {
    reason: Option<String>,
    stop: bool,
}

async fn disable(
    State(machine): State<Machine>,
    Extension(runtime): Extension<Handle>,
    Extension(user): Extension<User>,
    Path(card): Path<String>,
    Json(Request { reason, stop }): Json<Request>,
) -> Answer<Vec<CardStatus>> {
    must_administer(&user, "take a card out of service")?;
    let record = OutOfService {
        by: user.name.clone(),
        since: now(),
        reason: reason.filter(|reason| !reason.trim().is_empty()),
        stop,
    };
    uninterrupted(change(machine, runtime, user, card, Some(record))).await
}

async fn enable(
    State(machine): State<Machine>,
    Extension(runtime): Extension<Handle>,
    Extension(user): Extension<User>,
    Path(card): Path<String>,
) -> Answer<Vec<CardStatus>> {
    must_administer(&user, "put a card back in service")?;
    uninterrupted(change(machine, runtime, user, card, None)).await
}

/// Returns the devices that `card` names, as they are afterwards.
async fn change(
    machine: Machine,
    runtime: Handle,
    user: User,
    card: String,
    record: Option<OutOfService>,
) -> Result<Vec<CardStatus>, StoreError> {
    let desk = &machine.card_desk;
    let cards = desk.seen()?.cards.clone();
    let target = Target::find(&cards, &card)?;
    (machine.set_service(&runtime, &user.name, &target, record)).await?;
    Ok(desk.describe(&*desk.seen()?, target.gpus, &Scope::All))
}
