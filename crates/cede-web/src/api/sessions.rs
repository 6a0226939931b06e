//! Listing and ending sessions. Users manage their own, and administrators anyone's.

use axum::Json;
use axum::http::Method;
use axum::response::NoContent;
use cede_history::StoredSession;
use cede_runtime::Right;
use serde_json::json;

use super::edits::to_the_end;
use crate::caller::Reader;
use crate::input::{Params, Segments};
use crate::openapi::Routes;
use crate::problem::Problem;
use crate::wire::{EndSessionsQuery, Page, SessionRow, SessionsQuery};

pub fn add_routes(routes: Routes) -> Routes {
    routes
        .add(
            Method::GET,
            "/sessions",
            "The console's sessions, newest first",
            list,
        )
        .add(
            Method::DELETE,
            "/sessions",
            "End all of one user's sessions",
            end_all,
        )
        .add(Method::DELETE, "/sessions/{id}", "End one session", end_one)
}

/// It refuses alike whether or not there is such a user.
async fn must_manage(reader: &Reader, user: Option<&str>) -> Result<(), Problem> {
    if user == Some(&reader.user.name) {
        return Ok(());
    }
    reader.must(&Right::Administer).await
}

async fn list(
    reader: Reader,
    Params(query): Params<SessionsQuery>,
) -> Result<Json<Page<SessionRow>>, Problem> {
    let user = match query.user.as_deref() {
        None if !reader.may(&Right::Administer).await? => Some(reader.user.name.as_str()),
        user => must_manage(&reader, user).await.map(|()| user)?,
    };
    let row = |stored: StoredSession| SessionRow {
        id: stored.id,
        user: stored.user,
        method: stored.method,
        began: stored.began,
        expires: stored.expires,
    };
    let read = async {
        let stored = reader.app.sessions.table.list(user).await?;
        Ok(stored.into_iter().map(row).collect())
    };
    let (list, after) = (format!("sessions of {user:?}"), query.after.as_deref());
    reader.page(list, query.limit, after, read).await.map(Json)
}

async fn end_one(reader: Reader, Segments(id): Segments<String>) -> Result<NoContent, Problem> {
    let session = reader.app.sessions.table.get(&id).await?;
    must_manage(&reader, session.as_ref().map(|one| one.user.as_str())).await?;
    let session =
        session.ok_or_else(|| Problem::not_found("there is no such session; it may have ended"))?;
    end(reader, vec![session]).await
}

async fn end_all(
    reader: Reader,
    Params(query): Params<EndSessionsQuery>,
) -> Result<NoContent, Problem> {
    must_manage(&reader, query.user.as_deref()).await?;
    let user = (query.user)
        .ok_or_else(|| Problem::malformed("user: name the user whose sessions are to end"))?;
    let table = reader.app.sessions.table.clone();
    // Those that work without the database end first, so that its outage keeps nobody signed in.
    let NoContent = end(reader.clone(), table.remembered(&user)).await?;
    end(reader, table.list(Some(&user)).await?).await
}

async fn end(reader: Reader, sessions: Vec<StoredSession>) -> Result<NoContent, Problem> {
    to_the_end(async move {
        let Reader { app, user } = &reader;
        for session in &sessions {
            let before = json!({"method": session.method, "began": session.began});
            (app.runtime).record_other(&user.name, "Session", &session.user, Some(before), None);
        }
        let ending = app.sessions.table.end(&sessions);
        tokio::join!(ending, app.runtime.flush_history());
        Ok(NoContent)
    })
    .await
}
