//! Each user's default project.

use cede_runtime::StoreError;

use crate::database::put_object;
use crate::identity::Rights;
use crate::machine::{now, unreadable, unstored};
use crate::{DEFAULT_PROJECT, Machine};

/// In the table of objects, where the user is the name and the project is the spec.
const KIND: &str = "DefaultProject";

impl Machine {
    pub(crate) async fn default_project(&self, user: &str) -> Result<String, StoreError> {
        let row = self.database.object(KIND, user).await.map_err(unreadable)?;
        let chosen = row.as_ref().and_then(|row| row.spec.as_str());
        Ok(chosen.unwrap_or(DEFAULT_PROJECT).into())
    }

    pub(crate) async fn set_default_project(
        &self,
        rights: &Rights,
        project: &str,
    ) -> Result<(), StoreError> {
        if project != DEFAULT_PROJECT {
            self.project_for(rights, project).await?;
        }
        let query = put_object(KIND, &rights.user.name, now(), &project);
        query
            .execute(&self.database.0)
            .await
            .map(drop)
            .map_err(unstored)
    }
}
