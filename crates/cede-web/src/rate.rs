//! Limits on how often one caller may ask.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::extract::{ConnectInfo, Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use cede_runtime::User;

use crate::Problem;
use crate::caller::bearer_token;
use crate::sign_in::credential_in;

/// The least time between one caller's requests, on average.
const INTERVAL: Duration = Duration::from_millis(5);
/// The same between failed sign-ins from one address. Each costs the cluster a TokenReview.
const FAILURE_INTERVAL: Duration = Duration::from_millis(50);
/// How far ahead of its average a caller may get.
const BURST: Duration = Duration::from_secs(5);
const MOST_CALLERS: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Account {
    /// A keyed hash of a token, a cookie or a user's name, or else of a stranger's address.
    Caller(u64),
    Failures(IpAddr),
}

/// For each account, when it will have paid off all that it has asked.
#[derive(Default)]
pub struct Rates {
    paid_off: Mutex<HashMap<Account, Instant>>,
    hasher: RandomState,
}

impl Rates {
    /// Charges `cost` and says true, unless the account is overdrawn.
    fn charge(&self, account: Account, cost: Duration, now: Instant) -> bool {
        let mut paid_off = self.paid_off.lock().unwrap_or_else(PoisonError::into_inner);
        if paid_off.len() >= MOST_CALLERS {
            paid_off.retain(|_, at| *at > now);
            if paid_off.len() >= MOST_CALLERS / 2 {
                paid_off.clear();
            }
        }
        let at = paid_off.entry(account).or_insert(now);
        let allowed = *at < now + BURST;
        if allowed {
            *at = now.max(*at) + cost;
        }
        allowed
    }

    fn knows(&self, account: Account) -> bool {
        self.paid_off
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .contains_key(&account)
    }

    fn forget(&self, account: Account) {
        self.paid_off
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .remove(&account);
    }
}

pub async fn limit(
    State(rates): State<Arc<Rates>>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let user = request.extensions().get::<User>().map(|user| &user.name);
    let headers = request.headers();
    let credential = (bearer_token(headers).ok()).or_else(|| credential_in(headers));
    let peer = request.extensions().get::<ConnectInfo<SocketAddr>>();
    let address = peer.map(|peer| peer.ip());
    let stranger = address.filter(|_| user.is_none() && credential.is_none());
    let caller = Account::Caller(rates.hasher.hash_one((user, credential, stranger)));
    let failures = address.map(Account::Failures);
    let now = Instant::now();
    // A token that has worked is not held back by others' failures from the same address.
    let may_try = rates.knows(caller)
        || failures.is_none_or(|failures| rates.charge(failures, Duration::ZERO, now));
    if !may_try || !rates.charge(caller, INTERVAL, now) {
        let message =
            "too many requests, or too many failed sign-ins from this address; wait a few seconds";
        return Err(Problem::new(
            StatusCode::TOO_MANY_REQUESTS,
            "TooManyRequests",
            message,
        ));
    }
    let response = next.run(request).await;
    if response.status() == StatusCode::UNAUTHORIZED
        && let Some(failures) = failures
    {
        rates.forget(caller);
        rates.charge(failures, FAILURE_INTERVAL, Instant::now());
    }
    Ok(response)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_gets_a_burst_and_then_its_average_and_holds_nobody_else_back() {
        let (rates, start) = (Rates::default(), Instant::now());
        let allowed = |caller, now| {
            (0..5000)
                .filter(|_| rates.charge(Account::Caller(caller), INTERVAL, now))
                .count()
        };
        assert_eq!(allowed(1, start), 1000);
        assert_eq!(allowed(1, start + Duration::from_secs(1)), 200);
        assert_eq!(allowed(2, start + Duration::from_secs(1)), 1000);
        assert_eq!(allowed(1, start + Duration::from_secs(3600)), 1000);
    }
}
