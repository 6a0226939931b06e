//! Stores passes, once each, and only those of the latest scheduler.

use std::collections::BTreeSet;
use std::time::SystemTime;

use cede_engine::Time;
use sqlx::AnyConnection;

use super::sources::Sources;
use super::{UsagePass, census};

/// The last pass that was stored.
struct Last {
    term: Time,
    number: i64,
    /// `None` before the first.
    at: Option<Time>,
}

impl Last {
    /// Waits for any other replica's transaction.
    async fn lock(connection: &mut AnyConnection) -> sqlx::Result<Self> {
        let query = sqlx::query_as::<_, (i64, i64, i64)>(
            "UPDATE usage_writer SET pass = pass RETURNING term, pass, heard",
        );
        let (term, number, heard) = query.fetch_one(connection).await?;
        Ok(Self {
            term: Time(term),
            number,
            at: (number > 0).then_some(Time(heard)),
        })
    }

    /// A later term's census has made up for all that earlier terms had not stored, so their
    /// backlog would count twice.
    fn is_followed_by(&self, pass: &UsagePass) -> bool {
        if self.at.is_some() && pass.term == self.term {
            return pass.number > self.number;
        }
        pass.census.is_some() && (pass.term >= self.term || self.had_a_wrong_clock())
    }

    /// A term that began in the future must not shut out all others until then.
    fn had_a_wrong_clock(&self) -> bool {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        u128::try_from(self.term.0).is_ok_and(|term| term > now.as_millis())
    }
}

pub async fn insert(connection: &mut AnyConnection, passes: &[&UsagePass]) -> sqlx::Result<()> {
    if passes.is_empty() {
        return Ok(());
    }
    let (mut last, mut sources) = (Last::lock(connection).await?, Sources::default());
    if passes.iter().any(|pass| pass.census.is_some()) {
        sources.load_all(connection).await?;
    } else {
        let changes = passes.iter().flat_map(|pass| &pass.changes);
        let names = BTreeSet::from_iter(changes.map(|change| change.source.as_str()));
        sources.load(connection, &Vec::from_iter(names)).await?;
    }
    for pass in passes {
        if !last.is_followed_by(pass) {
            continue;
        }
        match &pass.census {
            Some(census) => census::take(connection, &mut sources, pass, census, last.at).await?,
            None => {
                for change in &pass.changes {
                    sources.apply(change, change.began, pass.at);
                }
            }
        }
        (last.term, last.number, last.at) = (pass.term, pass.number, Some(pass.at));
    }
    sources.store(connection).await?;
    sqlx::query("UPDATE usage_writer SET term = $1, pass = $2, heard = $3")
        .bind(last.term.0)
        .bind(last.number)
        .bind(last.at.unwrap_or_default().0)
        .execute(connection)
        .await
        .map(drop)
}
