//! A receiver of webhooks on loopback. The first step of a path says how it answers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::api::elements;
use super::wait::wait_until;

type Posts = Mutex<Vec<(String, Value)>>;

pub struct Receiver {
    address: SocketAddr,
    posts: Arc<Posts>,
}

impl Receiver {
    /// Every URL has this in it, and every answer echoes it.
    pub const KEY: &str = "k3y-of-the-hook";

    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
        let (address, posts) = (listener.local_addr().expect("a port"), Arc::default());
        let shared = Arc::clone(&posts);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let posts = Arc::clone(&shared);
                std::thread::spawn(move || answer(&stream, &posts));
            }
        });
        Self { address, posts }
    }

    /// `hangs` never answers, `gone` answers 404, `moved` redirects to `elsewhere`, and `flaky`
    /// answers 503 to its first post. Any other takes what it is sent.
    pub fn url(&self, name: &str) -> String {
        format!("http://{}/{name}/{}", self.address, Self::KEY)
    }

    pub fn posts(&self, name: &str) -> Vec<Value> {
        let posts = self.posts.lock().expect("no thread panics");
        let its = posts.iter().filter(|(to, _)| to == name);
        its.map(|(_, body)| body.clone()).collect()
    }

    /// The items of one event, from posts in the JSON format.
    pub fn items(&self, name: &str, event: &str) -> Vec<Value> {
        let posts = self.posts(name);
        let its = posts.iter().filter(|post| post["event"] == event);
        Vec::from_iter(its.flat_map(|post| elements(&post["items"])).cloned())
    }

    /// Waits for an item of this event whose `field` has this value.
    #[track_caller]
    pub fn await_item(&self, name: &str, event: &str, field: &str, value: &str) -> Value {
        wait_until(&format!("{name} hears of {event} with {value}"), || {
            let mut items = self.items(name, event).into_iter();
            let found = items.find(|item| item[field] == value);
            found.ok_or_else(|| self.posts(name))
        })
    }
}

fn answer(mut stream: &TcpStream, posts: &Posts) -> Option<()> {
    let mut reader = BufReader::new(stream);
    let lines = (&mut reader).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let path = head.first()?.split(' ').nth(1)?;
    let length = (head.iter()).find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body).ok()?;
    let name = path.split('/').nth(1)?;
    let is_first = {
        let mut posts = posts.lock().ok()?;
        posts.push((
            name.into(),
            serde_json::from_slice(&body).unwrap_or_default(),
        ));
        posts.iter().filter(|(to, _)| to == name).count() == 1
    };
    let status = match name {
        "hangs" => return reader.read_to_end(&mut body).ok().map(drop),
        "gone" => 404,
        "moved" => 307,
        "flaky" if is_first => 503,
        _ => 200,
    };
    let length = path.len();
    let head = format!("Location: /elsewhere\r\nContent-Length: {length}\r\nConnection: close");
    let whole = format!("HTTP/1.1 {status} {path}\r\n{head}\r\n\r\n{path}");
    stream.write_all(whole.as_bytes()).ok()
}
