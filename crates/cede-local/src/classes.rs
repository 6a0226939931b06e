//! Priority classes, which on Kubernetes are the cluster's own objects.

use cede_api::text::check_name;
use cede_engine::{Event, PriorityClass};
use cede_runtime::{Handle, StoreError};
use serde_json::{Value, json};

use crate::Machine;
use crate::database::{delete_object, put_object};
use crate::machine::{News, now, unstored};

const KIND: &str = "PriorityClass";

fn class(name: &str, manifest: &Value) -> Option<PriorityClass> {
    Some(PriorityClass {
        name: name.into(),
        value: manifest["value"].as_i64()?.try_into().ok()?,
        preempts: manifest["preemptionPolicy"] != "Never",
        global_default: manifest["globalDefault"] == true,
    })
}

fn audited(class: &PriorityClass) -> Value {
    json!({"value": class.value, "preempts": class.preempts, "globalDefault": class.global_default})
}

impl Machine {
    pub(crate) async fn classes(&self) -> sqlx::Result<Vec<PriorityClass>> {
        Ok(self
            .database
            .objects(KIND)
            .await?
            .iter()
            .filter_map(|row| class(&row.name, &row.spec))
            .collect())
    }

    /// Creates or changes the class, or deletes it if there is no manifest. Returns what happened,
    /// in kubectl's word.
    pub(crate) async fn set_class(
        &self,
        runtime: &Handle,
        user: &str,
        name: &str,
        manifest: Option<Value>,
    ) -> Result<&'static str, StoreError> {
        let invalid = || StoreError::Invalid("value: write a whole number, like 100".into());
        let after = manifest
            .as_ref()
            .map(|manifest| class(name, manifest).ok_or_else(invalid))
            .transpose()?;
        if manifest.is_some() {
            check_name(name)
                .map_err(|fault| StoreError::Invalid(format!("metadata.name: {fault}")))?;
        }
        let before = self
            .classes()
            .await
            .map_err(unstored)?
            .into_iter()
            .find(|class| class.name == name);
        let outcome = match (&before, &after) {
            (None, None) => {
                return Err(StoreError::NotFound(format!(
                    "no PriorityClass {name} has been applied"
                )));
            }
            _ if before == after => return Ok("unchanged"),
            (None, _) => "created",
            (_, None) => "deleted",
            _ => "configured",
        };
        let query = match &manifest {
            None => delete_object(KIND, name),
            Some(manifest) => put_object(KIND, name, now(), manifest),
        };
        query.execute(&self.database.0).await.map_err(unstored)?;
        runtime.record_other(
            user,
            KIND,
            name,
            before.as_ref().map(audited),
            after.as_ref().map(audited),
        );
        self.tell(News::Event(
            after
                .map_or_else(|| Event::ClassGone(name.into()), Event::Class)
                .into(),
        ));
        Ok(outcome)
    }
}
