//! The webhook's certificates. Replicas share an authority in a Secret, and each issues its own
//! from it.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use jiff::{Timestamp, ToSpan, tz::TimeZone};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use serde_json::json;

use crate::Error;
use crate::api::Api;
use crate::json::text;
use crate::kinds::Kind;

pub(crate) const AUTHORITY: &str = "cede-authority";
/// A replica issues a new one long before this many days have passed.
const VALID_DAYS: i64 = 30;

#[derive(Clone)]
pub struct Authority {
    /// In PEM, as is the key.
    pub certificate: String,
    key: String,
}

fn authority_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.distinguished_name.push(DnType::CommonName, "cede");
    params
}

fn failed(error: rcgen::Error) -> Error {
    Error::Certificate(error.into())
}

impl Authority {
    fn generate() -> Result<Self, Error> {
        let key = KeyPair::generate().map_err(failed)?;
        Ok(Self {
            certificate: authority_params().self_signed(&key).map_err(failed)?.pem(),
            key: key.serialize_pem(),
        })
    }

    /// The one in the Secret, which the first replica to come makes.
    pub(super) async fn obtain(api: &Api, namespace: &str) -> Result<Self, Error> {
        let secrets = Kind::of("v1", "Secret");
        let refused =
            |failure| Error::request(format!("keep Secret {namespace}/{AUTHORITY}"), failure);
        let stored = match api
            .find(&secrets.path(namespace, AUTHORITY))
            .await
            .map_err(refused)?
        {
            Some(stored) => stored,
            None => {
                let made = Self::generate()?;
                let data = json!({"ca.crt": made.certificate, "ca.key": made.key});
                let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": AUTHORITY}, "stringData": data});
                match api.create(&secrets.path(namespace, ""), &secret).await {
                    Err(failure) if failure.code() == 409 => {
                        api.get(&secrets.path(namespace, AUTHORITY)).await
                    }
                    Err(failure) if failure.code() == 404 => {
                        return Err(Error::NotInstalled {
                            missing: format!("namespace {namespace}"),
                        });
                    }
                    created => created,
                }
                .map_err(refused)?
            }
        };
        let part = |name: &str| {
            String::from_utf8(
                STANDARD
                    .decode(text(&stored["data"][name]))
                    .unwrap_or_default(),
            )
            .unwrap_or_default()
        };
        Ok(Self {
            certificate: part("ca.crt"),
            key: part("ca.key"),
        })
    }

    /// A certificate and its key, in PEM.
    pub(super) fn issue(&self, host: &str, now: Timestamp) -> Result<(String, String), Error> {
        let issuer = Issuer::new(
            authority_params(),
            KeyPair::from_pem(&self.key).map_err(failed)?,
        );
        let day = |offset: i64| {
            let date = TimeZone::UTC
                .to_datetime(now)
                .date()
                .saturating_add(offset.days());
            rcgen::date_time_ymd(
                date.year().into(),
                date.month().unsigned_abs(),
                date.day().unsigned_abs(),
            )
        };
        let mut params = CertificateParams::new([host.to_owned()]).map_err(failed)?;
        (params.not_before, params.not_after) = (day(-1), day(VALID_DAYS));
        let key = KeyPair::generate().map_err(failed)?;
        Ok((
            params.signed_by(&key, &issuer).map_err(failed)?.pem(),
            key.serialize_pem(),
        ))
    }

    /// A secret that all replicas know, another for each purpose.
    pub fn secret(&self, purpose: &str) -> String {
        let digest = ring::hmac::sign(
            &ring::hmac::Key::new(ring::hmac::HMAC_SHA256, self.key.as_bytes()),
            purpose.as_bytes(),
        );
        digest
            .as_ref()
            .iter()
            .take(16)
            .map(|byte| format!("{byte:02x}"))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use rustls::client::WebPkiServerVerifier;
    use rustls::client::danger::ServerCertVerifier;
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, UnixTime};

    use super::*;

    #[test]
    fn a_renewed_certificate_is_trusted_when_the_first_has_run_out() {
        let authority = Authority::generate().unwrap();
        let der = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
        let mut roots = rustls::RootCertStore::empty();
        roots.add(der(&authority.certificate)).unwrap();
        #[allow(deprecated, reason = "only for lacking post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider)
            .build()
            .unwrap();
        let day = |days: i64| 1_800_000_000 + days * 86_400;
        let is_trusted = |issued: i64, at: i64| {
            let (certificate, _) = authority
                .issue(
                    "cede.cede-system.svc",
                    Timestamp::from_second(day(issued)).unwrap(),
                )
                .unwrap();
            let at = UnixTime::since_unix_epoch(Duration::from_secs(day(at).unsigned_abs()));
            verifier
                .verify_server_cert(
                    &der(&certificate),
                    &[],
                    &"cede.cede-system.svc".try_into().unwrap(),
                    &[],
                    at,
                )
                .is_ok()
        };
        assert_eq!(
            [is_trusted(0, 0), is_trusted(0, 400), is_trusted(399, 400)],
            [true, false, true]
        );
    }
}
