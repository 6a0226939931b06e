//! How cede proves itself to a source that an administrator named, and how it checks that source's
//! certificate.

use std::fs::File;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use reqwest::header::HeaderValue;
use reqwest::{Certificate, Client, ClientBuilder, Identity, Url};

use crate::Endpoint;
use crate::fetch::{self, Route};

/// Room for a system's whole bundle of authorities.
const LARGEST_FILE: u64 = 4 << 20;

/// Each file is read again for every look, so that one which is rotated needs no restart.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Credentials {
    /// The authorities to trust instead of the system's, in PEM.
    pub authorities: Option<PathBuf>,
    /// The name that the source's certificate must bear, where that is not its URL's host.
    pub server_name: Option<String>,
    /// cede's own certificate and its key, in PEM.
    pub certificate_and_key: Option<(PathBuf, PathBuf)>,
    pub token_file: Option<PathBuf>,
}

/// The message names the file and the fix, and never quotes the file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadCredentials(String);

impl Credentials {
    /// Reads every file once, so that a wrong path is found when the server starts.
    pub fn check(&self) -> Result<(), BadCredentials> {
        self.authorization().map_err(BadCredentials)?;
        if self.changes_tls() {
            self.client(&[]).map_err(BadCredentials)?;
        }
        Ok(())
    }

    fn changes_tls(&self) -> bool {
        self.authorities.is_some()
            || self.server_name.is_some()
            || self.certificate_and_key.is_some()
    }

    /// The way to `endpoint` for one look. `plain` is used where TLS needs nothing special.
    pub(crate) async fn route(&self, plain: &Client, endpoint: &Endpoint) -> Result<Route, String> {
        let (credentials, plain, url) = (self.clone(), plain.clone(), endpoint.0.clone());
        if credentials == Self::default() {
            return Ok(Route {
                client: plain,
                url,
                authorization: None,
            });
        }
        let reading = tokio::task::spawn_blocking(move || credentials.route_from_files(plain, url));
        reading.await.map_err(|error| error.to_string())?
    }

    fn route_from_files(&self, plain: Client, mut url: Url) -> Result<Route, String> {
        let authorization = self.authorization()?;
        if !self.changes_tls() || url.scheme() != "https" {
            return Ok(Route {
                client: plain,
                url,
                authorization,
            });
        }
        // The request is made to the certificate's name, and that name is made to lead to the URL's
        // own host.
        let mut addresses = Vec::new();
        if let Some(name) = &self.server_name {
            addresses = url
                .socket_addrs(|| None)
                .map_err(|error| error.to_string())?;
            url.set_host(Some(name))
                .map_err(|error| error.to_string())?;
        }
        Ok(Route {
            client: self.client(&addresses)?,
            url,
            authorization,
        })
    }

    /// `addresses` are where [`Self::server_name`] leads.
    fn client(&self, addresses: &[SocketAddr]) -> Result<Client, String> {
        let mut builder = fetch::builder();
        if let Some(path) = &self.authorities {
            builder = builder.tls_certs_only(read_authorities(path)?);
        }
        if let Some((certificate, key)) = &self.certificate_and_key {
            builder = with_identity(builder, certificate, key)?;
        }
        if let Some(name) = &self.server_name {
            builder = builder.resolve_to_addrs(&host_name(name)?, addresses);
        }
        builder.build().map_err(|error| {
            let why = fetch::describe(error);
            format!("the certificates cannot be used ({why}); check each file, and that the key is the certificate's")
        })
    }

    fn authorization(&self) -> Result<Option<HeaderValue>, String> {
        let Some(path) = &self.token_file else {
            return Ok(None);
        };
        let text = read_text(path)?;
        let token = text.trim();
        let is_token = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        match HeaderValue::from_str(&format!("Bearer {token}")) {
            Ok(mut header) if is_token => {
                header.set_sensitive(true);
                Ok(Some(header))
            }
            _ => Err(format!(
                "{} does not hold a token; write the token alone, on one line",
                path.display()
            )),
        }
    }
}

/// `name` as a URL spells it. Anything but a DNS name is refused, since it would send the request
/// elsewhere.
fn host_name(name: &str) -> Result<String, String> {
    match Url::parse(&format!("https://{name}"))
        .ok()
        .as_ref()
        .and_then(Url::domain)
    {
        Some(domain) if domain.eq_ignore_ascii_case(name) => Ok(domain.to_owned()),
        _ => Err(format!(
            "the server name {name:?} is not a DNS name; write it like metrics.example.com"
        )),
    }
}

fn read_authorities(path: &Path) -> Result<Vec<Certificate>, String> {
    match Certificate::from_pem_bundle(read_text(path)?.as_bytes()) {
        Ok(authorities) if !authorities.is_empty() => Ok(authorities),
        _ => Err(format!(
            "{} holds no certificate; give a PEM file with a BEGIN CERTIFICATE line",
            path.display()
        )),
    }
}

fn with_identity(
    builder: ClientBuilder,
    certificate: &Path,
    key: &Path,
) -> Result<ClientBuilder, String> {
    let both = format!("{}\n{}", read_text(certificate)?, read_text(key)?);
    match Identity::from_pem(both.as_bytes()) {
        Ok(identity) => Ok(builder.identity(identity)),
        Err(_) => Err(format!(
            "{} and {} are not a certificate and its key; give PEM files, with no passphrase on the key",
            certificate.display(),
            key.display()
        )),
    }
}

/// The file's text, without the byte-order mark that some editors write.
fn read_text(path: &Path) -> Result<String, String> {
    let read = || -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        File::open(path)?
            .take(LARGEST_FILE + 1)
            .read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    let bytes = read().map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(format!(
            "{} is larger than {} MiB; check the path",
            path.display(),
            LARGEST_FILE >> 20
        ));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
