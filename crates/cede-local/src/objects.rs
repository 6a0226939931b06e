//! Projects, tenants, reservations and settings, in the database.

use cede_engine::{AccountId, Event, Fact, WorkloadId};
use cede_runtime::{CheckedV2, KindV2, Object, StoreError, StoreV2};
use futures::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::database::{ObjectRow, json};
use crate::machine::{News, now, unstored};
use crate::{Change, Machine};

fn object(row: ObjectRow) -> Object {
    Object {
        version: format!("{}-{}", row.created.0, row.version),
        name: row.name,
        spec: row.spec,
    }
}

/// What the engine should hear of an object.
fn told(kind: KindV2, row: &ObjectRow) -> CheckedV2 {
    CheckedV2::new(kind, &row.name, &row.spec, row.created)
        .unwrap_or_else(|fault| CheckedV2::broken(kind, &row.name, &fault))
}

/// The meter or the booking that is stored beside an object.
fn state<T: DeserializeOwned>(row: &ObjectRow) -> Option<T> {
    T::deserialize(row.state.as_ref()?).ok()
}

impl Machine {
    /// The facts and the events that restore everything stored but the jobs.
    pub(crate) async fn stored(&self) -> sqlx::Result<(Vec<Fact>, Vec<Event>)> {
        let (mut facts, mut events) = (Vec::new(), Vec::new());
        for kind in KindV2::ALL {
            for row in self.database.objects(kind.name()).await? {
                let told = told(*kind, &row);
                facts.extend(told.facts);
                events.extend(told.event);
                let meter = |account| Some(Fact::RestoreMeter(account, state(&row)?));
                match kind {
                    KindV2::Project => facts.extend(meter(AccountId::project(&row.name))),
                    KindV2::Tenant => facts.extend(meter(AccountId::tenant(&row.name))),
                    KindV2::Reservation => {
                        let booking = state(&row);
                        events.extend(booking.map(|one| Event::RestoreBooking(row.name, one)));
                    }
                    _ => {}
                }
            }
        }
        events.extend(self.classes().await?.into_iter().map(Event::Class));
        Ok((facts, events))
    }

    async fn row(&self, kind: KindV2, name: &str) -> Result<Option<ObjectRow>, StoreError> {
        self.database
            .object(kind.name(), name)
            .await
            .map_err(unstored)
    }

    async fn announce(&self, kind: KindV2, name: &str) -> Result<Object, StoreError> {
        let row = self
            .row(kind, name)
            .await?
            .ok_or_else(|| missing(kind, name))?;
        self.tell(News::Object(told(kind, &row).into()));
        Ok(object(row))
    }

    async fn change_live(
        &self,
        id: &WorkloadId,
        change: Change,
        user: Option<&str>,
    ) -> Result<(), StoreError> {
        if !self.change_one(id, change, user).await? {
            return Err(StoreError::NotFound(format!(
                "no workload {id} waits or runs; `cede queue` lists them"
            )));
        }

        Ok(())
    }
}

fn missing(kind: KindV2, name: &str) -> StoreError {
    StoreError::NotFound(format!("there is no {kind} named {name}"))
}

fn changed(kind: KindV2, name: &str) -> StoreError {
    StoreError::Conflict(format!(
        "{kind} {name} has changed since it was read; read it again"
    ))
}

impl StoreV2 for Machine {
    fn list(&self, kind: KindV2) -> BoxFuture<'_, Result<Vec<Object>, StoreError>> {
        Box::pin(async move {
            Ok(self
                .database
                .objects(kind.name())
                .await
                .map_err(unstored)?
                .into_iter()
                .map(object)
                .collect())
        })
    }

    fn get<'a>(
        &'a self,
        kind: KindV2,
        name: &'a str,
    ) -> BoxFuture<'a, Result<Option<Object>, StoreError>> {
        Box::pin(async move { Ok(self.row(kind, name).await?.map(object)) })
    }

    fn create<'a>(
        &'a self,
        kind: KindV2,
        name: &'a str,
        spec: Value,
    ) -> BoxFuture<'a, Result<Object, StoreError>> {
        Box::pin(async move {
            if kind == KindV2::Settings
                && let Some(other) = self.list(kind).await?.first()
                && other.name != name
            {
                return Err(StoreError::Conflict(format!(
                    "there is a Settings object already; name this one {}",
                    other.name
                )));
            }
            let query = sqlx::query(
                "INSERT OR IGNORE INTO objects (kind, name, version, created, spec) VALUES ($1, $2, 1, $3, $4)",
            );
            let done = query
                .bind(kind.name())
                .bind(name)
                .bind(now().0)
                .bind(json(&spec))
                .execute(&self.database.0)
                .await
                .map_err(unstored)?;
            if done.rows_affected() == 0 {
                return Err(StoreError::Conflict(format!(
                    "{kind} {name} exists already"
                )));
            }
            self.announce(kind, name).await
        })
    }

    fn replace(&self, kind: KindV2, new: Object) -> BoxFuture<'_, Result<Object, StoreError>> {
        Box::pin(async move {
            let sql = "UPDATE objects SET spec = $1, version = version + 1 WHERE kind = $2 AND name = $3 AND created || '-' || version = $4";
            let query = sqlx::query(sql)
                .bind(json(&new.spec))
                .bind(kind.name())
                .bind(&new.name)
                .bind(&new.version);
            if query
                .execute(&self.database.0)
                .await
                .map_err(unstored)?
                .rows_affected()
                == 0
            {
                return Err(changed(kind, &new.name));
            }
            self.announce(kind, &new.name).await
        })
    }

    fn delete<'a>(
        &'a self,
        kind: KindV2,
        name: &'a str,
        version: Option<&'a str>,
    ) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(async move {
            self.row(kind, name)
                .await?
                .ok_or_else(|| missing(kind, name))?;
            let sql = "DELETE FROM objects WHERE kind = $1 AND name = $2 AND ($3 IS NULL OR created || '-' || version = $3)";
            if sqlx::query(sql)
                .bind(kind.name())
                .bind(name)
                .bind(version)
                .execute(&self.database.0)
                .await
                .map_err(unstored)?
                .rows_affected()
                == 0
            {
                return Err(changed(kind, name));
            }
            self.tell(News::Object(CheckedV2::gone(kind, name).into()));
            Ok(())
        })
    }

    fn suspend<'a>(&'a self, workload: &'a WorkloadId) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(self.change_live(workload, Change::Suspend, None))
    }

    fn suspend_for<'a>(
        &'a self,
        workload: &'a WorkloadId,
        user: &'a str,
    ) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(self.change_live(workload, Change::Suspend, Some(user)))
    }

    fn resume<'a>(&'a self, workload: &'a WorkloadId) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(self.change_live(workload, Change::Resume, None))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use cede_engine::Span;
    use cede_runtime::Driver;
    use cede_telemetry::{Monitor, Scraper};
    use serde_json::json;

    use super::*;
    use crate::{Cards, LocalDriver};

    #[tokio::test]
    async fn the_settings_of_moves_reach_the_engine_at_the_start_and_at_each_change() {
        let directory = tempfile::tempdir().unwrap();
        let machine = Machine::open(directory.path()).await.unwrap();
        let spec = json!({"protection": {"moves": false}});
        let mut project = machine.create(KindV2::Project, "a", spec).await.unwrap();
        let spec = json!({"moveMaxLoss": 0});
        machine
            .create(KindV2::Settings, "cede", spec)
            .await
            .unwrap();
        // As after a restart, only what is stored is left.
        while machine.inbox.lock().await.try_recv().is_ok() {}

        let interval = Duration::from_secs(3600);
        let (monitor, scraper) = (Monitor::default(), Scraper::new(interval));
        let mut driver = LocalDriver::new(
            machine.clone(),
            Cards::pretend(1),
            String::new(),
            monitor,
            scraper,
            interval,
        );
        let mut next_facts = async || {
            driver.observe().await.unwrap();
            let mut facts = driver.take_facts();
            facts.retain(|fact| matches!(fact, Fact::MoveMaxLoss(_) | Fact::RefusesMoves { .. }));
            facts
        };
        let refusal = |refuses| Fact::RefusesMoves {
            project: "a".into(),
            refuses,
        };
        let of_default = Fact::RefusesMoves {
            project: "default".into(),
            refuses: false,
        };
        assert_eq!(
            next_facts().await,
            [Fact::MoveMaxLoss(Span::ZERO), refusal(true), of_default]
        );
        project.spec = json!({});
        machine.replace(KindV2::Project, project).await.unwrap();
        assert_eq!(next_facts().await, [refusal(false)]);
        machine
            .delete(KindV2::Settings, "cede", None)
            .await
            .unwrap();
        assert_eq!(
            next_facts().await,
            [Fact::MoveMaxLoss(Fact::DEFAULT_MOVE_MAX_LOSS)]
        );
    }

    #[tokio::test]
    async fn one_object_is_made_read_changed_and_deleted_without_reading_any_other() {
        let directory = tempfile::tempdir().unwrap();
        let (machine, kind) = (
            Machine::open(directory.path()).await.unwrap(),
            KindV2::Project,
        );
        // From here on, whatever reads another row fails.
        let damage = sqlx::query("UPDATE objects SET spec = 'not JSON'");
        damage.execute(&machine.database.0).await.unwrap();
        assert!(machine.list(kind).await.is_err());

        let mut object = machine.create(kind, "speech", json!({})).await.unwrap();
        object.spec = json!({"description": "Speech"});
        machine.replace(kind, object.clone()).await.unwrap();
        let stored = machine.get(kind, "speech").await.unwrap().unwrap();
        assert_eq!(stored.spec, object.spec);
        machine.delete(kind, "speech", None).await.unwrap();
        assert!(machine.get(kind, "speech").await.unwrap().is_none());
    }
}
