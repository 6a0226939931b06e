//! A session's life: it begins, its ID token is renewed, and it expires or is ended.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use cede_engine::{Span, Time};
use cede_history::{History, StoredSession};
use cede_runtime::Denied;
use serde::{Deserialize, Serialize};

use super::claims::Claims;
use super::now;
use super::provider::{Grant, Provider};
use super::seal::Secret;
use super::table::Table;
use crate::Problem;

const WORKING_DAY: Span = Span::hours(10);
/// How long before its end an ID token is renewed, unless it lasts less than twice this.
const MARGIN: Span = Span::secs(60);
const BETWEEN_RENEWALS: Duration = Duration::from_secs(3);

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Credentials {
    /// The bearer token for this server.
    token: String,
    /// Whether that is an ID token that this server got from the provider.
    is_by_provider: bool,
    refresh_token: Option<String>,
    /// The tokens that the user has given for other clusters. They go by URL, so that none follows a
    /// cluster's name to another server.
    of_clusters: BTreeMap<String, String>,
}

/// A session, opened by its cookie.
#[derive(Clone)]
pub(crate) struct Session {
    row: StoredSession,
    secret: Secret,
    credentials: Credentials,
}

impl Session {
    pub fn id(&self) -> &str {
        &self.row.id
    }

    /// Who it was when it began. It is for showing, and decides no right.
    pub fn user(&self) -> &str {
        &self.row.user
    }

    pub fn token(&self) -> &str {
        &self.credentials.token
    }

    pub fn token_given_for(&self, url: &str) -> Option<&str> {
        self.credentials.of_clusters.get(url).map(String::as_str)
    }

    pub fn id_token(&self) -> Option<&str> {
        Some(self.token()).filter(|_| self.credentials.is_by_provider)
    }

    /// How long its ID token has left, and the margin within which that is renewed.
    fn term(&self) -> Option<(Span, Span)> {
        let claims = Claims::unverified(self.id_token()?)?;
        let whole = claims.expires() - claims.issued();
        Some((claims.expires() - now(), MARGIN.min(Span(whole.0 / 2))))
    }

    fn is_due_for_renewal(&self) -> bool {
        self.credentials.refresh_token.is_some()
            && self.term().is_some_and(|(left, margin)| left < margin)
    }
}

#[derive(Clone)]
pub(crate) struct Sessions {
    pub table: Table,
    pub lifetime: Span,
}

fn ended() -> Problem {
    Denied::Unknown("your session has ended; sign in again".into()).into()
}

impl Sessions {
    pub fn new(history: History) -> Self {
        Self {
            table: Table::new(history),
            lifetime: WORKING_DAY,
        }
    }

    pub(super) async fn begin_by_token(&self, user: &str, token: &str) -> Result<Secret, Problem> {
        let credentials = Credentials {
            token: token.into(),
            ..Credentials::default()
        };
        (self.begin(user, "Token", now() + self.lifetime, &credentials)).await
    }

    /// Without a refresh token nothing would tell of a change to the account, so the session then
    /// ends with its ID token.
    pub(super) async fn begin_by_provider(
        &self,
        user: &str,
        grant: Grant,
    ) -> Result<Secret, Problem> {
        let mut expires = now() + self.lifetime;
        if let (None, Some(claims)) = (&grant.refresh_token, Claims::unverified(&grant.id_token)) {
            expires = expires.min(claims.expires());
        }
        let credentials = Credentials {
            token: grant.id_token,
            is_by_provider: true,
            refresh_token: grant.refresh_token,
            of_clusters: BTreeMap::new(),
        };
        self.begin(user, "Provider", expires, &credentials).await
    }

    async fn begin(
        &self,
        user: &str,
        method: &str,
        expires: Time,
        credentials: &Credentials,
    ) -> Result<Secret, Problem> {
        let (secret, mut row) = (Secret::new()?, StoredSession::default());
        (row.id, row.sealed) = (secret.id(), secret.seal(credentials)?);
        (row.user, row.method) = (user.into(), method.into());
        (row.began, row.expires) = (now(), expires);
        self.table.add(&row).await;
        Ok(secret)
    }

    async fn open(&self, secret: &Secret) -> Result<Session, Problem> {
        let row = self.table.get(&secret.id()).await?.ok_or_else(ended)?;
        Ok(Session {
            credentials: secret.open(&row.sealed).ok_or_else(ended)?,
            secret: secret.clone(),
            row,
        })
    }

    /// The session of a cookie, with an ID token that holds if it has one.
    pub(super) async fn resume(
        &self,
        cookie: &str,
        provider: Option<&Provider>,
    ) -> Result<Session, Problem> {
        let secret = Secret::of_cookie(cookie).ok_or_else(ended)?;
        let session = self.open(&secret).await?;
        let Some((left, margin)) = session.term() else {
            return Ok(session);
        };
        let provider = provider.ok_or_else(ended)?;
        if !session.is_due_for_renewal() {
            return Ok(session);
        }
        // A refresh token may work only once, so its successor is stored even if the caller hangs up.
        let renewal = tokio::spawn(self.clone().renew(session.clone(), provider.clone()));
        if left > Span(margin.0 / 2) {
            return Ok(session);
        }
        let _ = renewal.await;
        let session = self.open(&secret).await?;
        if session.term().is_some_and(|(left, _)| left <= Span(0)) {
            return Err(Problem::unavailable(
                "your sign-in is due for renewal, and the provider cannot be reached; wait until it can, or give a token at /login",
            ));
        }
        Ok(session)
    }

    async fn renew(self, session: Session, provider: Provider) -> Result<(), Problem> {
        let turn = self.table.turn(&session.row);
        let mut failed = turn.lock().await;
        let mut session = self.open(&session.secret).await?;
        let is_too_soon = failed.is_some_and(|at| at.elapsed() < BETWEEN_RENEWALS);
        let is_wanted = session.is_due_for_renewal() && !is_too_soon;
        let Some(refresh_token) = (session.credentials.refresh_token.clone()).filter(|_| is_wanted)
        else {
            return Ok(());
        };
        match provider.renew(session.token(), refresh_token).await {
            Ok(grant) => {
                session.credentials.token = grant.id_token;
                session.credentials.refresh_token = grant.refresh_token;
                self.save(&session).await?;
            }
            Err(Denied::Unavailable(_)) => {}
            Err(why) => {
                tracing::info!(user = ?session.user(), "a session has ended: {why}");
                self.table.end(std::slice::from_ref(&session.row)).await;
            }
        }
        *failed = session.is_due_for_renewal().then(Instant::now);
        Ok(())
    }

    /// Keeps a token for the cluster at `url`, or forgets it.
    pub async fn set_token_for(
        &self,
        session: &Session,
        url: &str,
        token: Option<&str>,
    ) -> Result<(), Problem> {
        let turn = self.table.turn(&session.row);
        let _turn = turn.lock().await;
        let mut session = self.open(&session.secret).await?;
        let tokens = &mut session.credentials.of_clusters;
        match token {
            Some(token) => tokens.insert(url.into(), token.into()),
            None => tokens.remove(url),
        };
        self.save(&session).await
    }

    async fn save(&self, session: &Session) -> Result<(), Problem> {
        let sealed = session.secret.seal(&session.credentials)?;
        self.table.reseal(&session.row, sealed).await;
        Ok(())
    }

    pub(super) async fn end_by_cookie(&self, cookie: &str) -> Result<(), Problem> {
        if let Some(secret) = Secret::of_cookie(cookie)
            && let Some(row) = self.table.get(&secret.id()).await?
        {
            self.table.end(&[row]).await;
        }
        Ok(())
    }
}
