//! A GPU exporter on loopback, which says whatever a test tells it to.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use crate::harness::wait_until;

pub struct Exporter {
    pub address: SocketAddr,
    /// `None` hangs up without an answer.
    reply: Arc<Mutex<Option<String>>>,
    scrapes: Arc<AtomicUsize>,
}

impl Exporter {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let exporter = Self { address: listener.local_addr().unwrap(), reply: Arc::default(), scrapes: Arc::default() };
        let (reply, scrapes) = (Arc::downgrade(&exporter.reply), exporter.scrapes.clone());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Some(reply) = reply.upgrade() else { return };
                BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty())
                    .for_each(drop);
                let body = reply.lock().unwrap().clone();
                scrapes.fetch_add(1, Ordering::SeqCst);
                if let Some(body) = body {
                    let head = format!(
                        "HTTP/1.1 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                        body.len()
                    );
                    let _ = stream.write_all((head + &body).as_bytes());
                }
            }
        });
        exporter
    }

    pub fn url(&self) -> String {
        format!("http://{}/metrics", self.address)
    }

    pub fn say(&self, reply: impl Into<Option<String>>) {
        *self.reply.lock().unwrap() = reply.into();
    }

    /// Waits until it has been scraped this many more times.
    pub fn await_scrapes(&self, count: usize) {
        let target = self.scrapes.load(Ordering::SeqCst) + count;
        wait_until("the exporter has been scraped", || self.scrapes.load(Ordering::SeqCst) >= target);
    }
}

/// One sample of AMD's exporter. `holder` is `namespace/pod`.
pub fn amd(metric: &str, node: &str, card: u32, holder: &str, value: u32) -> String {
    let (namespace, pod) = holder.split_once('/').unwrap_or_default();
    format!("{metric}{{hostname=\"{node}\",gpu_id=\"{card}\",namespace=\"{namespace}\",pod=\"{pod}\"}} {value}\n")
}
