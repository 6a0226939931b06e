//! The console's sessions, which are kept here so that they outlast a server and replicas share them.

use cede_engine::Time;

use crate::store::text;
use crate::{Error, History};

/// Beyond either of these, the oldest sessions end.
const MOST_OF_ONE_USER: i64 = 50;
const MOST: i64 = 100_000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredSession {
    pub id: String,
    pub user: String,
    /// How the user signed in.
    pub method: String,
    pub began: Time,
    pub expires: Time,
    /// The credentials, which the database cannot read.
    pub sealed: String,
}

type Row = (String, String, String, i64, i64, String);

fn of_row((id, user, method, began, expires, sealed): Row) -> StoredSession {
    StoredSession {
        id,
        user,
        method,
        began: Time(began),
        expires: Time(expires),
        sealed,
    }
}

const ADD: &str = "
    INSERT INTO sessions (id, holder, method, began, expires, sealed) VALUES ($1, $2, $3, $4, $5, $6)
    ON CONFLICT (id) DO UPDATE SET sealed = excluded.sealed";
const PRUNE: &str = "
    DELETE FROM sessions WHERE expires <= $1
      OR (holder = $2 AND id NOT IN (SELECT id FROM sessions WHERE holder = $2 AND expires > $1 ORDER BY began DESC LIMIT $3))
      OR began <= (SELECT began FROM sessions ORDER BY began DESC LIMIT 1 OFFSET $4)";
const ONE: &str = "SELECT id, holder, method, began, expires, sealed FROM sessions WHERE id = $1";
const LIVE: &str = "
    SELECT id, holder, method, began, expires, '' FROM sessions
    WHERE expires > $1 AND ($2 IS NULL OR holder = $2)";

impl History {
    /// Also removes the sessions that had expired when this one began, and those that are too many.
    pub async fn add_session(&self, session: &StoredSession) -> Result<(), Error> {
        let (pool, user) = (self.pool().await?, text(&session.user));
        let add = sqlx::query(ADD)
            .bind(&session.id)
            .bind(&user)
            .bind(&session.method)
            .bind(session.began.0)
            .bind(session.expires.0)
            .bind(&session.sealed);
        add.execute(pool).await?;
        let prune = sqlx::query(PRUNE).bind(session.began.0).bind(&user);
        let prune = prune.bind(MOST_OF_ONE_USER).bind(MOST);
        prune.execute(pool).await?;
        Ok(())
    }

    /// Replaces the credentials. A session that has been removed stays so.
    pub async fn reseal_session(&self, id: &str, sealed: &str) -> Result<(), Error> {
        let update = sqlx::query("UPDATE sessions SET sealed = $1 WHERE id = $2");
        let update = update.bind(sealed).bind(id);
        update.execute(self.pool().await?).await?;
        Ok(())
    }

    pub async fn remove_session(&self, id: &str) -> Result<(), Error> {
        let delete = sqlx::query("DELETE FROM sessions WHERE id = $1").bind(id);
        delete.execute(self.pool().await?).await?;
        Ok(())
    }

    /// It may have expired.
    pub async fn session(&self, id: &str) -> Result<Option<StoredSession>, Error> {
        let query = sqlx::query_as(ONE).bind(text(id));
        Ok(query.fetch_optional(self.pool().await?).await?.map(of_row))
    }

    /// One user's sessions or everyone's, in no order and without their credentials.
    pub async fn sessions(
        &self,
        user: Option<&str>,
        now: Time,
    ) -> Result<Vec<StoredSession>, Error> {
        let query = sqlx::query_as(LIVE).bind(now.0).bind(user.map(text));
        let rows = query.fetch_all(self.pool().await?).await?;
        Ok(rows.into_iter().map(of_row).collect())
    }
}
