//! A GPU exporter on loopback, which says whatever a test tells it to.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};

use crate::assert_has;
use crate::harness::{cede, crypto, scratch_dir, wait_until, wait_until_eq};
use crate::machine::Lab;

pub struct Exporter {
    pub address: SocketAddr,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    /// `None` hangs up without an answer.
    reply: Mutex<Option<String>>,
    scrapes: AtomicUsize,
    /// The `Authorization` header of the last scrape.
    authorization: Mutex<Option<String>>,
}

impl State {
    fn answer(&self, mut stream: impl Read + Write) {
        let lines = BufReader::new(&mut stream).lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        // A handshake that fails is no scrape.
        if head.is_empty() {
            return;
        }
        let authorization = head
            .iter()
            .find_map(|line| line.strip_prefix("authorization: "));
        *self.authorization.lock().unwrap() = authorization.map(String::from);
        let body = self.reply.lock().unwrap().clone();
        self.scrapes.fetch_add(1, Ordering::SeqCst);
        if let Some(body) = body {
            let head = format!(
                "HTTP/1.1 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                body.len()
            );
            let _ = stream.write_all((head + &body).as_bytes());
        }
    }
}

impl Exporter {
    pub fn start() -> Self {
        Self::with_tls(None)
    }

    fn with_tls(tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let exporter = Self {
            address: listener.local_addr().unwrap(),
            state: Arc::default(),
        };
        let state = Arc::downgrade(&exporter.state);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let Some(state) = state.upgrade() else { return };
                match &tls {
                    Some(tls) => state.answer(StreamOwned::new(
                        ServerConnection::new(tls.clone()).unwrap(),
                        stream,
                    )),
                    None => state.answer(stream),
                }
            }
        });
        exporter
    }

    pub fn authorization(&self) -> Option<String> {
        self.state.authorization.lock().unwrap().clone()
    }

    pub fn url(&self) -> String {
        format!("http://{}/metrics", self.address)
    }

    pub fn say(&self, reply: impl Into<Option<String>>) {
        *self.state.reply.lock().unwrap() = reply.into();
    }

    /// Waits until it has been scraped this many more times.
    pub fn await_scrapes(&self, count: usize) {
        let target = self.state.scrapes.load(Ordering::SeqCst) + count;
        wait_until("the exporter has been scraped", || {
            self.state.scrapes.load(Ordering::SeqCst) >= target
        });
    }
}

/// One sample of AMD's exporter. `holder` is `namespace/pod`.
pub fn amd(metric: &str, node: &str, card: u32, holder: &str, value: u32) -> String {
    let (namespace, pod) = holder.split_once('/').unwrap_or_default();
    format!(
        "{metric}{{hostname=\"{node}\",gpu_id=\"{card}\",namespace=\"{namespace}\",pod=\"{pod}\"}} {value}\n"
    )
}

/// As AMD's exporter is served behind kube-rbac-proxy: with a certificate for its Service's name.
#[test]
fn an_exporter_behind_tls_gets_the_client_certificate_and_each_new_token_once_it_is_trusted() {
    let issue = |name: &str| rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
    // The name is one that leads to loopback even if it were looked up.
    let (server, client, stranger) = (
        issue("exporter.localhost"),
        issue("cede"),
        issue("exporter.localhost"),
    );
    let provider = Arc::new(crypto());
    let mut clients = RootCertStore::empty();
    clients.add(client.cert.der().clone()).unwrap();
    let verifier = WebPkiClientVerifier::builder_with_provider(clients.into(), provider.clone())
        .build()
        .unwrap();
    let tls = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap();
    let key = PrivateKeyDer::Pkcs8(server.signing_key.serialize_der().into());
    let tls = tls
        .with_client_cert_verifier(verifier)
        .with_single_cert(vec![server.cert.der().clone()], key)
        .unwrap();
    let exporter = Exporter::with_tls(Some(tls.into()));
    exporter.say(amd("gpu_gfx_activity", "local", 0, "", 50));

    let directory = scratch_dir();
    let write = |name: &str, content: &str| {
        let (draft, path) = (directory.path().join("draft"), directory.path().join(name));
        std::fs::write(&draft, content)
            .and_then(|()| std::fs::rename(&draft, &path))
            .unwrap();
        format!("--gpu-metrics-{name}={}", path.display())
    };
    let flags = [
        write("token-file", "first\n"),
        write("ca", &stranger.cert.pem()),
        write("certificate", &client.cert.pem()),
        write("key", &client.signing_key.serialize_pem()),
        "--gpu-metrics-server-name=exporter.localhost".into(),
        "--gpu-metrics-interval=100ms".into(),
        format!("--gpu-metrics-url=https://{}", exporter.address),
    ];
    assert_has(
        &cede(&["serve", "--kubernetes", &flags[0]]).failure(),
        "--gpu-metrics-url",
    );
    let lab = Lab::with(1, &flags.each_ref().map(String::as_str), |_| ());
    wait_until("the certificate is refused", || {
        lab.daemon.log().contains("invalid peer certificate")
    });
    assert_eq!(exporter.authorization(), None);

    write("ca", &server.cert.pem());
    wait_until("the readings arrive", || {
        lab.daemon.log().contains("are back")
    });
    assert_eq!(exporter.authorization().as_deref(), Some("Bearer first"));
    write("token-file", "second");
    wait_until_eq("the token", Some("Bearer second".to_owned()), || {
        exporter.authorization()
    });
}
