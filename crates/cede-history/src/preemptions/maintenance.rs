//! The preemptions that cleared nodes for maintenance.

use cede_engine::{Cost, Gpus, Step, Time};

use crate::hours::victims;
use crate::store::from_json;
use crate::{Error, History};

pub struct MaintenanceStop {
    pub project: String,
    pub gpus: Gpus,
    /// The nodes that the run was on.
    pub nodes: Vec<String>,
    pub lost: Cost,
}

/// Maintenance is the reservation that has no project.
const STOPS: &str = "
    SELECT v.preemption, v.workload, COALESCE(v.lost, 0), e.step
    FROM preemption_victims v
    JOIN preemptions p ON p.id = v.preemption
    JOIN preemption_entries e ON e.preemption = v.preemption AND e.kind = 'Decided'
    WHERE v.stopped >= $1 AND v.stopped < $2 AND v.cause = 'Reservation' AND p.project = ''";

impl History {
    /// From `since` up to but not including `until`.
    pub(crate) async fn maintenance_stops(
        &self,
        since: Time,
        until: Time,
    ) -> Result<Vec<MaintenanceStop>, Error> {
        let query = sqlx::query_as::<_, (String, String, i64, String)>(STOPS)
            .bind(since.0)
            .bind(until.0);
        let (pool, mut stops) = (self.pool().await?, Vec::new());
        let exact = victims::on_parts(pool, since, until).await?;
        for (preemption, workload, lost, step) in query.fetch_all(pool).await? {
            let Step::Decided(decision) = from_json(&step)? else {
                continue;
            };
            let Some(victim) = decision
                .victims
                .iter()
                .find(|one| one.workload.as_str() == workload)
            else {
                continue;
            };
            stops.push(MaintenanceStop {
                project: victim.project.clone(),
                gpus: exact.gpus_of(&preemption, victim),
                nodes: decision.nodes.clone(),
                lost: Cost(lost.unsigned_abs()),
            });
        }
        Ok(stops)
    }
}
