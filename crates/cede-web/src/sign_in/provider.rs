//! The OpenID Connect provider. Nothing is asked of it until a user needs it.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use cede_engine::Time;
use cede_runtime::{Denied, User};
use openidconnect::core::{
    CoreAuthPrompt, CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod,
    CoreErrorResponseType, CoreIdToken, CoreIdTokenVerifier, CoreJwsSigningAlgorithm,
    CoreProviderMetadata, CoreRequestTokenError,
};
use openidconnect::{
    AuthType, AuthorizationCode, ClaimsVerificationError, ClientId, ClientSecret, CsrfToken,
    EndpointMaybeSet, EndpointNotSet, EndpointSet, IssuerUrl, Nonce, NonceVerifier,
    OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RefreshToken,
    RequestTokenError, Scope, TokenResponse,
};
use reqwest::Certificate;
use serde::{Deserialize, Serialize};

use super::by_provider::CALLBACK;
use super::claims::{Claims, Naming};
use super::now;
use super::transport::Transport;
use crate::outbound::{SecureUrl, causes, is_secure};

const SLOWEST_ANSWER: Duration = Duration::from_secs(10);
/// Anyone can send a token with an unknown key, so fetches are at least this far apart.
const BETWEEN_FETCHES: Duration = Duration::from_secs(3);
/// A key that the provider has withdrawn is trusted for about this long.
const KEYS_LAST: Duration = Duration::from_secs(600);
const MOST_VERIFIED: usize = 10_000;
const OFFLINE_ACCESS: &str = "offline_access";
const USUAL_SCOPES: [&str; 4] = ["email", "profile", "groups", OFFLINE_ACCESS];

#[non_exhaustive]
pub struct ProviderSettings {
    pub issuer: SecureUrl,
    pub client_id: String,
    pub naming: Naming,
    /// `None` for a public client.
    pub client_secret: Option<String>,
    /// Where browsers reach the console. Without it the server accepts ID tokens, but signs nobody in.
    pub console_url: Option<SecureUrl>,
    /// Beside `openid`. `None` asks for those of the usual ones that the provider offers.
    pub scopes: Option<Vec<String>>,
    /// Trusted to sign the provider's certificate, beside the system's.
    pub authorities: Vec<Certificate>,
}

impl ProviderSettings {
    pub fn new(issuer: SecureUrl, client_id: String, naming: Naming) -> Self {
        Self {
            issuer,
            client_id,
            naming,
            client_secret: None,
            console_url: None,
            scopes: None,
            authorities: Vec::new(),
        }
    }
}

/// What the provider has given for a user.
pub struct Grant {
    pub id_token: String,
    pub refresh_token: Option<String>,
}

/// What ties the provider's answer to the browser that asked.
#[derive(Serialize, Deserialize)]
pub struct Challenge {
    pub state: String,
    nonce: Nonce,
    verifier: PkceCodeVerifier,
}

/// The provider's addresses and keys, as fetched at one time.
struct Discovery {
    metadata: CoreProviderMetadata,
    fetched: Instant,
    /// By their hashes, the tokens that these keys have verified. One page takes many requests.
    verified: Mutex<HashMap<Vec<u8>, (User, Time)>>,
}

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;
type Fetched = Result<Arc<Discovery>, Denied>;

#[derive(Clone)]
pub(crate) struct Provider(Arc<Shared>);

struct Shared {
    settings: ProviderSettings,
    issuer: IssuerUrl,
    transport: Transport,
    latest: Mutex<Option<Arc<Discovery>>>,
    /// Held during a fetch.
    last_fetch: tokio::sync::Mutex<Option<(Instant, Fetched)>>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The cause goes to the log, since strangers see the message.
fn unavailable(cause: impl std::fmt::Display) -> Denied {
    tracing::warn!("cannot use the provider of --oidc-issuer-url: {cause}");
    Denied::Unavailable(
        "the sign-in provider cannot be used just now, and cede's log says why; try again, or use a token".into(),
    )
}

fn of_exchange(fault: CoreRequestTokenError<io::Error>) -> Denied {
    match fault {
        RequestTokenError::ServerResponse(answer) => match answer.error() {
            CoreErrorResponseType::InvalidGrant => {
                Denied::Unknown("the provider no longer accepts this sign-in; sign in again".into())
            }
            error => unavailable(format!(
                "it answers {:?}; check --oidc-client-id and the client's secret",
                error.as_ref()
            )),
        },
        RequestTokenError::Request(fault) => unavailable(fault),
        // The cause could quote a token.
        RequestTokenError::Parse(fault, _) => {
            unavailable(format!("its answer cannot be read at {}", fault.path()))
        }
        RequestTokenError::Other(why) => unavailable(why),
    }
}

impl Provider {
    pub fn new(settings: ProviderSettings) -> Result<Self, String> {
        let issuer = IssuerUrl::new(settings.issuer.text.clone());
        let http = (settings.issuer).client(&settings.authorities, SLOWEST_ANSWER);
        let http = http.map_err(|fault| format!("cannot set up TLS: {}", causes(&fault)))?;
        Ok(Self(Arc::new(Shared {
            issuer: issuer.map_err(|fault| fault.to_string())?,
            settings,
            transport: Transport(http),
            latest: Mutex::default(),
            last_fetch: tokio::sync::Mutex::default(),
        })))
    }

    pub fn console_url(&self) -> Option<&SecureUrl> {
        self.0.settings.console_url.as_ref()
    }

    /// Whether a token claims to be this provider's, and for this client.
    pub fn is_judge_of(&self, token: &str) -> bool {
        let settings = &self.0.settings;
        Claims::unverified(token)
            .is_some_and(|claims| claims.is_meant_for(&settings.issuer.text, &settings.client_id))
    }

    /// The user of an ID token.
    pub async fn user(&self, token: &str) -> Result<User, Denied> {
        let discovery = self.discovery().await?;
        let hash = ring::digest::digest(&ring::digest::SHA256, token.as_bytes());
        if let Some((user, expires)) = locked(&discovery.verified).get(hash.as_ref())
            && *expires > now()
        {
            return Ok(user.clone());
        }
        // Only the server that asked for a token knows its nonce.
        let claims = self.verify(token, None).await?;
        let user = self.0.settings.naming.user(&claims)?;
        let mut verified = locked(&discovery.verified);
        if verified.len() >= MOST_VERIFIED {
            verified.clear();
        }
        verified.insert(hash.as_ref().into(), (user.clone(), claims.expires()));
        Ok(user)
    }

    /// Where to send a browser to sign in.
    pub(super) async fn invitation(&self) -> Result<(String, Challenge), Denied> {
        // Fetched anew, so that nobody is sent to a provider that is down.
        let discovery = self.fetch().await?;
        let (client, scopes) = (self.client(&discovery)?, self.scopes(&discovery));
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let flow = CoreAuthenticationFlow::AuthorizationCode;
        let mut request = client.authorize_url(flow, CsrfToken::new_random, Nonce::new_random);
        // A provider may ignore that scope unless the user is asked.
        if scopes.iter().any(|scope| scope == OFFLINE_ACCESS) {
            request = request.add_prompt(CoreAuthPrompt::Consent);
        }
        let request = request.add_scopes(scopes.into_iter().map(Scope::new));
        let (url, state, nonce) = request.set_pkce_challenge(challenge).url();
        if !is_secure(&url) {
            return Err(unavailable("its authorization_endpoint is not https"));
        }
        let challenge = Challenge {
            state: state.into_secret(),
            nonce,
            verifier,
        };
        Ok((url.into(), challenge))
    }

    /// Trades the code that a browser has come back with.
    pub(super) async fn redeem(
        &self,
        code: String,
        challenge: Challenge,
    ) -> Result<(User, Grant), Denied> {
        let client = self.client(&*self.discovery().await?)?;
        let request = client.exchange_code(AuthorizationCode::new(code));
        let request = (request.map_err(unavailable)?).set_pkce_verifier(challenge.verifier);
        let answer = (request.request_async(&self.0.transport).await).map_err(of_exchange)?;
        let id_token = answer.id_token().map(ToString::to_string);
        let id_token = id_token.ok_or_else(|| unavailable("it gives no ID token"))?;
        let claims = self.verify(&id_token, Some(&challenge.nonce)).await?;
        let grant = Grant {
            id_token,
            refresh_token: answer.refresh_token().map(|token| token.secret().clone()),
        };
        Ok((self.0.settings.naming.user(&claims)?, grant))
    }

    /// The successor of the ID token `old`, which is verified each time that it is used.
    pub(super) async fn renew(&self, old: &str, refresh_token: String) -> Result<Grant, Denied> {
        let client = self.client(&*self.discovery().await?)?;
        let refresh_token = RefreshToken::new(refresh_token);
        let request = (client.exchange_refresh_token(&refresh_token)).map_err(unavailable)?;
        let answer = (request.request_async(&self.0.transport).await).map_err(of_exchange)?;
        let subject = |token: &str| Some(Claims::unverified(token)?.subject()?.to_owned());
        let id_token = answer.id_token().map(ToString::to_string);
        let id_token = id_token.filter(|new| subject(new) == subject(old));
        let next = answer.refresh_token().unwrap_or(&refresh_token);
        Ok(Grant {
            id_token: id_token.ok_or_else(|| {
                Denied::Unknown("the provider gives no new ID token for this user".into())
            })?,
            refresh_token: Some(next.secret().clone()),
        })
    }

    async fn verify(&self, token: &str, nonce: Option<&Nonce>) -> Result<Claims, Denied> {
        let refused = |why: &str| Denied::Unknown(format!("this ID token {why}; sign in again"));
        let unreadable = || refused("cannot be read");
        let parsed: CoreIdToken = token.parse().map_err(|_| unreadable())?;
        let check = |discovery: &Discovery| {
            let is_ours = |given: Option<&Nonce>| nonce.map_or(Ok(()), |ours| ours.verify(given));
            parsed.claims(&self.verifier(discovery), is_ours).map(drop)
        };
        let mut checked = check(&*self.discovery().await?);
        if let Err(ClaimsVerificationError::SignatureVerification(_)) = checked {
            checked = check(&*self.fetch().await?);
        }
        checked.map_err(|fault| {
            refused(match fault {
                ClaimsVerificationError::Expired(_) => "has expired",
                ClaimsVerificationError::InvalidNonce(_) => "answers another sign-in",
                ClaimsVerificationError::SignatureVerification(_) => {
                    "is not signed with any of the provider's public keys"
                }
                _ => "is not one that the provider issues for cede",
            })
        })?;
        Claims::unverified(token).ok_or_else(unreadable)
    }

    /// It is never given the secret, so it takes no symmetric signature, and every cluster can check
    /// what this one can.
    fn verifier(&self, discovery: &Discovery) -> CoreIdTokenVerifier<'static> {
        let (metadata, issuer) = (&discovery.metadata, self.0.issuer.clone());
        let client_id = ClientId::new(self.0.settings.client_id.clone());
        let algorithms = metadata.id_token_signing_alg_values_supported().iter();
        let algorithms = algorithms.filter(|one| **one != CoreJwsSigningAlgorithm::None);
        CoreIdTokenVerifier::new_public_client(client_id, issuer, metadata.jwks().clone())
            .set_allowed_algs(algorithms.cloned())
            .set_other_audience_verifier_fn(|_| true)
    }

    fn client(&self, discovery: &Discovery) -> Result<Client, Denied> {
        let (settings, metadata) = (&self.0.settings, &discovery.metadata);
        let console = (self.console_url()).ok_or_else(|| unavailable("it needs --console-url"))?;
        let callback = RedirectUrl::new(console.with(CALLBACK)).map_err(unavailable)?;
        let takes_header = (metadata.token_endpoint_auth_methods_supported())
            .is_none_or(|all| all.contains(&CoreClientAuthMethod::ClientSecretBasic));
        let client = CoreClient::from_provider_metadata(
            metadata.clone(),
            ClientId::new(settings.client_id.clone()),
            settings.client_secret.clone().map(ClientSecret::new),
        );
        Ok(client
            .set_redirect_uri(callback)
            .set_auth_type(if takes_header {
                AuthType::BasicAuth
            } else {
                AuthType::RequestBody
            }))
    }

    fn scopes(&self, discovery: &Discovery) -> Vec<String> {
        let offered = discovery.metadata.scopes_supported();
        let is_offered =
            |scope: &&str| offered.is_none_or(|all| all.iter().any(|one| one.as_str() == *scope));
        let usual = || Vec::from_iter(USUAL_SCOPES.into_iter().filter(is_offered).map(Into::into));
        let mut scopes = self.0.settings.scopes.clone().unwrap_or_else(usual);
        scopes.retain(|scope| scope != "openid");
        scopes
    }

    /// Old keys serve until new ones have come, so a provider that is down holds up no request.
    async fn discovery(&self) -> Fetched {
        let Some(latest) = locked(&self.0.latest).clone() else {
            return self.fetch().await;
        };
        if latest.fetched.elapsed() > KEYS_LAST && self.0.last_fetch.try_lock().is_ok() {
            tokio::spawn(self.clone().fetch_in_turn());
        }
        Ok(latest)
    }

    /// In a task of its own, so that callers who hang up cannot start one fetch after another.
    async fn fetch(&self) -> Fetched {
        let fetched = tokio::spawn(self.clone().fetch_in_turn()).await;
        fetched.map_err(unavailable)?
    }

    async fn fetch_in_turn(self) -> Fetched {
        let mut last = self.0.last_fetch.lock().await;
        if let Some((at, fetched)) = &*last
            && at.elapsed() < BETWEEN_FETCHES
        {
            return fetched.clone();
        }
        let found = CoreProviderMetadata::discover_async(self.0.issuer.clone(), &self.0.transport);
        let found = found.await.map_err(|fault| unavailable(causes(&fault)));
        let fetched = found.map(|metadata| {
            Arc::new(Discovery {
                metadata,
                fetched: Instant::now(),
                verified: Mutex::default(),
            })
        });
        if let Ok(discovery) = &fetched {
            *locked(&self.0.latest) = Some(discovery.clone());
        }
        *last = Some((Instant::now(), fetched.clone()));
        fetched
    }
}
