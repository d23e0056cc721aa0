//! An incoming webhook that keeps what it is sent.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::Value;

pub const VARIABLE: &str = "REPLACE_NODE_NOTIFY_URL";

pub struct Webhook {
    /// Its path looks like the lab's secrets, so every test would notice it in the output.
    pub url: String,
    bodies: Arc<Mutex<Vec<String>>>,
}

impl Webhook {
    /// One that does not `answer` reads each request, and then keeps the connection open.
    pub fn start(answers: bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!(
            "http://{}/services/lab-secret-hook",
            listener.local_addr().unwrap()
        );
        let bodies = Arc::<Mutex<Vec<String>>>::default();
        let kept = bodies.clone();
        std::thread::spawn(move || {
            let mut open = Vec::new();
            for socket in listener.incoming().flatten() {
                let (mut reader, mut body) = (BufReader::new(socket), String::new());
                let head = Vec::from_iter(
                    reader
                        .by_ref()
                        .lines()
                        .map_while(Result::ok)
                        .take_while(|line| !line.is_empty()),
                );
                let length = head
                    .iter()
                    .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                let _ = reader
                    .by_ref()
                    .take(length.unwrap_or(0))
                    .read_to_string(&mut body);
                kept.lock().unwrap().push(body);
                if answers {
                    let _ = reader
                        .get_mut()
                        .write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok");
                }
                open.push(reader);
            }
        });
        Self { url, bodies }
    }

    /// What has arrived so far. None of it may contain a secret.
    pub fn received(&self) -> Vec<Value> {
        let bodies = self.bodies.lock().unwrap();
        assert!(
            bodies.iter().all(|body| !body.contains("lab-secret-")),
            "{bodies:?}"
        );
        bodies
            .iter()
            .map(|body| serde_json::from_str(body).unwrap())
            .collect()
    }

    pub fn events(&self) -> Vec<String> {
        self.received()
            .iter()
            .map(|body| body["event"].as_str().unwrap().into())
            .collect()
    }
}
