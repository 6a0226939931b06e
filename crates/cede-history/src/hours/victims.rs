//! What victims held when they were stopped, which says whose their lost work is.

use std::collections::BTreeMap;

use cede_engine::{Gpus, PreemptionId, Time, Victim, WorkloadId};
use sqlx::{AnyConnection, AnyPool};

use super::pass::{Party, stored_model};
use crate::store::{json, text};

/// What a victim held when it was stopped.
#[derive(Clone, Debug)]
pub struct VictimGpus {
    pub(super) preemption: PreemptionId,
    pub(super) victim: WorkloadId,
    pub(super) party: Party,
    /// By model.
    pub(super) gpus: Vec<(String, Gpus)>,
}

pub async fn insert(connection: &mut AnyConnection, held: &VictimGpus) -> sqlx::Result<()> {
    let all = held
        .gpus
        .iter()
        .map(|(_, gpus)| *gpus)
        .sum::<Gpus>()
        .as_f64();
    let part = |(model, gpus): &(String, Gpus)| (stored_model(model), gpus.as_f64() / all);
    // A victim with no row is taken for one of an earlier release, and all its loss would count.
    let parts = if all > 0.0 {
        held.gpus.iter().map(part).collect()
    } else {
        vec![(String::new(), 0.0)]
    };
    for (model, part) in parts {
        sqlx::query(
            "INSERT INTO victim_gpus (preemption, victim, model, tenants, submitter, part, gpus)
             VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING",
        )
        .bind(&held.preemption.0)
        .bind(text(held.victim.as_str()))
        .bind(model)
        .bind(json(&held.party.tenants)?)
        .bind(&held.party.user)
        .bind(part)
        .bind(all)
        .execute(&mut *connection)
        .await?;
    }
    Ok(())
}

/// The victims of a period whose GPUs a decision has rounded up, by preemption and workload.
pub struct OnParts(BTreeMap<(String, String), Gpus>);

impl OnParts {
    pub fn gpus_of(&self, preemption: &str, victim: &Victim) -> Gpus {
        let key = (preemption.to_owned(), victim.workload.to_string());
        let whole = Gpus::whole(victim.gpus);
        self.0.get(&key).copied().unwrap_or(whole)
    }
}

pub async fn on_parts(pool: &AnyPool, since: Time, until: Time) -> sqlx::Result<OnParts> {
    let query = sqlx::query_as::<_, (String, String, f64)>(
        "SELECT g.preemption, g.victim, g.gpus FROM preemption_victims v
         JOIN victim_gpus g ON g.preemption = v.preemption AND g.victim = v.workload
         WHERE v.stopped >= $1 AND v.stopped < $2 AND g.gpus <> ROUND(g.gpus)",
    );
    let rows = query.bind(since.0).bind(until.0).fetch_all(pool).await?;
    let exact = |(preemption, victim, gpus)| ((preemption, victim), Gpus::from_f64(gpus));
    Ok(OnParts(rows.into_iter().map(exact).collect()))
}
