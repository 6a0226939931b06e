//! The engine's state at a scrape. Every label comes from what administrators write or nodes
//! advertise, and none from a user, so the number of series is bounded.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;

use cede_engine::{AccountKind, AccountView, CapacityV2, Closure, Cost, Gpus, ReservationView};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::{Labels, labels};
use crate::{Handle, NotScheduling};

type Levels = Family<Labels, Gauge<f64, AtomicU64>>;

/// What a scrape shows of the engine.
pub struct Snapshot {
    capacity: CapacityV2,
    closed_gpus: BTreeMap<Closure, Gpus>,
    reservations: Vec<ReservationView>,
    projects: Vec<AccountView>,
    tenants: Vec<AccountView>,
    waiters: BTreeMap<(String, &'static str), usize>,
}

impl Snapshot {
    /// Locks the engine once for each part, so that a plan waits for one part at most.
    pub async fn take(handle: &Handle) -> Result<Self, NotScheduling> {
        let accounts = |kind| handle.read(move |engine, now| engine.accounts(kind, now));
        Ok(Self {
            capacity: handle
                .read(|engine, now| engine.capacity_v2(now, 1))
                .await?,
            closed_gpus: handle
                .read(|engine, now| engine.closed_gpus_v2(now))
                .await?,
            reservations: handle.read(|engine, now| engine.reservations(now)).await?,
            projects: accounts(AccountKind::Project).await?,
            tenants: accounts(AccountKind::Tenant).await?,
            waiters: handle.waiters_by_reason().await?,
        })
    }

    pub(super) fn register(&self, registry: &mut Registry) {
        register_capacity(registry, self);
        register_accounts(registry, AccountKind::Project, &self.projects);
        register_accounts(registry, AccountKind::Tenant, &self.tenants);
        register_waiting(registry, self);
    }
}

fn register_levels(
    registry: &mut Registry,
    name: &str,
    help: &str,
    levels: impl IntoIterator<Item = (Labels, f64)>,
) {
    let family = Levels::default();
    for (labels, level) in levels {
        family.get_or_create(&labels).set(level);
    }
    registry.register(name, help, family);
}

fn register_capacity(registry: &mut Registry, snapshot: &Snapshot) {
    let gpus = snapshot
        .capacity
        .by_model
        .iter()
        .flat_map(|(model, figures)| {
            let figures = figures.exact;
            let states = [
                ("installed", figures.installed),
                ("healthy", figures.healthy),
                ("allocated", figures.allocated),
                ("reserved", figures.reserved),
                ("free", figures.free),
                ("deployable", figures.deployable),
            ];
            states.map(|(state, count)| {
                (labels([("model", model), ("state", state)]), count.as_f64())
            })
        });
    register_levels(registry, "gpus", "GPUs by model. The states overlap", gpus);
    let closed = snapshot
        .closed_gpus
        .iter()
        .map(|(why, gpus)| (labels([("cause", why.name())]), gpus.as_f64()));
    register_levels(
        registry,
        "closed_gpus",
        "GPUs of nodes that are cordoned, down or under maintenance",
        closed,
    );
    let shortfalls = snapshot.reservations.iter().map(|reservation| {
        (
            labels([("reservation", &reservation.name)]),
            reservation.shortfall as f64,
        )
    });
    register_levels(
        registry,
        "reservation_shortfall_gpus",
        "GPUs promised that no healthy card backs",
        shortfalls,
    );
}

/// An account's gauges of one name, each with its labels but for the account's own.
type Readings = Vec<(Labels, f64)>;

fn register_accounts(registry: &mut Registry, kind: AccountKind, accounts: &[AccountView]) {
    let workloads = match kind {
        AccountKind::Project => "workloads".into(),
        _ => format!("{}_workloads", kind.name()),
    };
    let kind = kind.name();
    let mut register = |name: String, help: &str, read: fn(&AccountView) -> Readings| {
        let levels = accounts.iter().flat_map(|account| {
            let whose = labels([(kind, &account.name)]);
            let readings = read(account).into_iter();
            readings.map(move |(rest, level)| ([whose.clone(), rest].concat(), level))
        });
        register_levels(registry, &name, &format!("A {kind}'s {help}"), levels);
    };
    register(format!("{kind}_gpus"), "quota, limit and use", gpus);
    register(
        format!("{kind}_model_gpus"),
        "quota, limit and use of each model that its quota or limit names",
        gpus_by_model,
    );
    register(
        format!("{kind}_month_gpu_seconds"),
        "GPU time this month",
        month,
    );
    register(
        format!("{kind}_recent_borrowing_gpu_seconds"),
        "decayed GPU time above its quota, while fair share is on",
        |account| {
            Vec::from_iter(
                account
                    .recent_borrowing
                    .map(|cost| (Labels::new(), seconds(cost))),
            )
        },
    );
    register(
        format!("{kind}_weight"),
        "weight in fair share",
        |account| vec![(Labels::new(), account.weight as f64 / 1000.0)],
    );
    register(workloads, "workloads", |account| {
        let counts = [("running", account.running), ("waiting", account.waiting)];
        by_state(counts.map(|(state, count)| (state, Some(count as f64))))
    });
}

fn by_state<const N: usize>(levels: [(&str, Option<f64>); N]) -> Readings {
    let known = |(state, level): (&str, Option<f64>)| Some((labels([("state", state)]), level?));
    levels.into_iter().filter_map(known).collect()
}

fn gpus(account: &AccountView) -> Readings {
    let or_zero = |gpus: Option<Gpus>| Some(gpus.unwrap_or_default().as_f64());
    by_state([
        ("quota", or_zero(account.exact_quota.gpus)),
        ("used", or_zero(account.exact_used.gpus)),
        ("held", or_zero(account.exact_held.gpus)),
        ("borrowed", or_zero(account.exact_borrowed.gpus)),
        ("limit", account.exact_limit.gpus.map(Gpus::as_f64)),
    ])
}

fn gpus_by_model(account: &AccountView) -> Readings {
    let mut readings = Readings::new();
    for (model, used) in &account.exact_used.models {
        let [quota, held, borrowed, limit] = [
            &account.exact_quota,
            &account.exact_held,
            &account.exact_borrowed,
            &account.exact_limit,
        ]
        .map(|rations| rations.models.get(model).map(|gpus| gpus.as_f64()));
        let states = by_state([
            ("quota", quota),
            ("used", Some(used.as_f64())),
            ("held", held),
            ("borrowed", quota.map(|_| borrowed.unwrap_or(0.0))),
            ("limit", limit),
        ]);
        for (state, level) in states {
            readings.push(([labels([("model", model)]), state].concat(), level));
        }
    }
    readings
}

fn month(account: &AccountView) -> Readings {
    by_state([
        ("used", Some(seconds(account.month_used))),
        ("budget", account.month_budget.map(seconds)),
    ])
}

fn seconds(cost: Cost) -> f64 {
    cost.gpu_seconds() as f64
}

fn register_waiting(registry: &mut Registry, snapshot: &Snapshot) {
    let waiting = snapshot.waiters.iter().map(|((project, reason), count)| {
        (
            labels([("project", project), ("reason", reason)]),
            *count as f64,
        )
    });
    register_levels(
        registry,
        "waiting_workloads",
        "Waiting workloads by their main reason",
        waiting,
    );
}
