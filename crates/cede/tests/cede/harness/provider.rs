//! A real OpenID Connect provider: npm's `oidc-provider`.
//!
//! It is named `localhost` and cede `127.0.0.1`, so that a browser takes them for different sites.

use std::fs;
use std::path::PathBuf;

use reqwest::blocking::Client;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::api::http_client;
use super::browser::Browser;
use super::port::Port;
use super::process::{Daemon, command, scratch_dir};
use super::wait::wait_until;

const SCRIPT: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/cede/harness/provider.mjs"
);

pub struct Provider {
    daemon: Option<Daemon>,
    accounts: Value,
    http: Client,
    /// Its key and certificate, if it serves TLS.
    pem: Option<PathBuf>,
    port: Port,
    directory: TempDir,
}

impl Provider {
    pub const CLIENT_ID: &str = "cede";
    pub const CLIENT_SECRET: &str = "the-client's-secret";

    /// It is down until [`Self::start`].
    pub fn reserve() -> Self {
        let directory = scratch_dir();
        // As Notepad saves it.
        let secret = format!("\u{feff}{}\r\n", Self::CLIENT_SECRET);
        fs::write(directory.path().join("secret"), secret).unwrap();
        Self {
            daemon: None,
            accounts: json!({}),
            http: http_client(Vec::new()).build().unwrap(),
            pem: None,
            port: Port::reserve(),
            directory,
        }
    }

    /// Has it serve TLS under a certificate of its own, and returns that certificate's file.
    pub fn encrypt(&mut self) -> PathBuf {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let [own, public] = ["own.pem", "public.pem"].map(|name| self.directory.path().join(name));
        fs::write(&own, made.signing_key.serialize_pem() + &made.cert.pem()).unwrap();
        fs::write(&public, made.cert.pem()).unwrap();
        let trusted = reqwest::Certificate::from_der(made.cert.der()).unwrap();
        (self.http, self.pem) = (http_client(vec![trusted]).build().unwrap(), Some(own));
        public
    }

    fn url(&self, path: &str) -> String {
        let scheme = if self.pem.is_some() { "https" } else { "http" };
        format!("{scheme}://localhost:{}{path}", self.port.number())
    }

    /// The flags of a cede that accepts its ID tokens.
    pub fn flags(&self) -> Vec<String> {
        vec![
            format!("--oidc-issuer-url={}", self.url("")),
            format!("--oidc-client-id={}", Self::CLIENT_ID),
        ]
    }

    pub fn secret_flag(&self) -> String {
        let file = self.directory.path().join("secret");
        format!("--oidc-client-secret-file={}", file.display())
    }

    /// Starts it with a new key, ending it first if it runs.
    pub fn start(&mut self, console_url: &str) {
        self.daemon = None;
        let callback = format!("{console_url}/login/callback");
        let client = json!({"client_id": Self::CLIENT_ID, "client_secret": Self::CLIENT_SECRET, "redirect_uris": [callback]});
        let modules = std::env::var_os("CEDE_NODE_MODULES").expect("`cargo xtask test` sets it");
        let (mut node, home) = (command("node"), self.directory.path());
        node.env("CEDE_NODE_MODULES", modules)
            .args([SCRIPT, &self.port.number().to_string(), &client.to_string()])
            .arg(home.join("accounts.json"))
            .args(&self.pem);
        let keys = self.url("/jwks");
        let daemon = (self.daemon).insert(Daemon::start(node, &home.join("provider.log")));
        wait_until("the provider answers", || {
            daemon.assert_running();
            self.http.get(&keys).send()
        });
    }

    pub fn stop(&mut self) {
        self.daemon = None;
    }

    /// Has it answer everything with 503, or no longer. Unlike a stop, that keeps its tokens.
    pub fn refuse_service(&self, refuses: bool) {
        let path = if refuses { "/close" } else { "/open" };
        self.http.post(self.url(path)).send().unwrap();
    }

    /// Makes or replaces an account, whose address is verified and whose ID tokens last an hour and
    /// are renewed. `unusual` changes that, by `email_verified`, `token_seconds` and `is_renewed`.
    pub fn set_account(&mut self, name: &str, groups: &[&str], unusual: Value) {
        let mut account = json!({
            "email": format!("{name}@example.com"),
            "email_verified": true,
            "groups": groups,
            "token_seconds": 3600,
            "is_renewed": true,
        });
        json_patch::merge(&mut account, &unusual);
        self.store(name, account);
    }

    pub fn disable_account(&mut self, name: &str) {
        self.store(name, json!(false));
    }

    fn store(&mut self, name: &str, account: Value) {
        self.accounts[name] = account;
        let [draft, file] = ["draft", "accounts.json"].map(|name| self.directory.path().join(name));
        fs::write(&draft, self.accounts.to_string()).unwrap();
        fs::rename(draft, file).unwrap();
    }

    /// An ID token for cede that lasts an hour, unless `claims` say otherwise.
    pub fn token(&self, claims: Value) -> String {
        let mut all = json!({"aud": Self::CLIENT_ID});
        json_patch::merge(&mut all, &claims);
        let request = self.http.post(self.url("/mint"));
        request.json(&all).send().unwrap().text().unwrap()
    }
}

impl Browser {
    /// Goes from cede's sign-in page through the provider's.
    #[track_caller]
    pub fn use_company_account(&self, account: &str) {
        self.click("Use your company account");
        self.fill("Account", account);
        self.click("Allow");
    }
}
