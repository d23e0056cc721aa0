//! An HTTPS server that answers as its test says, and remembers what it was asked.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub has_login: bool,
    pub body: String,
}

pub struct Reply {
    status: u16,
    headers: String,
    body: String,
}

impl Reply {
    pub fn status(status: u16) -> Self {
        Self {
            status,
            headers: String::new(),
            body: String::new(),
        }
    }

    pub fn ok(body: impl ToString) -> Self {
        Self {
            body: body.to_string(),
            ..Self::status(200)
        }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }
}

/// The answer of an enclosure with two sleds, paged lists and a placeholder UUID.
pub fn enclosure(request: &Request) -> Reply {
    let tree: Value =
        serde_json::from_str(include_str!("../../fixtures/bmc/enclosure.json")).unwrap();
    (tree.get(request.path.trim_end_matches('/'))).map_or(Reply::status(404), Reply::ok)
}

#[derive(Default)]
struct Log {
    requests: Mutex<Vec<Request>>,
    in_flight: AtomicUsize,
    peak: AtomicUsize,
}

pub struct Scripted {
    /// `127.0.0.1:PORT`.
    pub address: String,
    /// Like a factory certificate, it is its own authority and does not name the address.
    pub certificate: String,
    log: Arc<Log>,
}

impl Scripted {
    pub fn start(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let key = rcgen::KeyPair::generate().unwrap();
        let mut params = rcgen::CertificateParams::new(["bmc.example.test".to_string()]).unwrap();
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        let certificate = params.self_signed(&key).unwrap();
        let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let tls = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth();
        let tls = Arc::new(
            tls.with_single_cert(vec![certificate.der().clone()], key)
                .unwrap(),
        );
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            address: listener.local_addr().unwrap().to_string(),
            certificate: certificate.pem(),
            log: Arc::default(),
        };
        let (log, answer) = (server.log.clone(), Arc::new(answer));
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (log, answer, tls) = (log.clone(), answer.clone(), tls.clone());
                thread::spawn(move || serve(socket, tls, &log, &*answer));
            }
        });
        server
    }

    pub fn requests(&self) -> Vec<Request> {
        self.log.requests.lock().unwrap().clone()
    }

    /// The most requests that were ever being answered at once.
    pub fn peak(&self) -> usize {
        self.log.peak.load(SeqCst)
    }
}

fn serve(
    socket: TcpStream,
    tls: Arc<ServerConfig>,
    log: &Log,
    answer: &dyn Fn(&Request) -> Reply,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut stream = BufReader::new(StreamOwned::new(
        ServerConnection::new(tls).unwrap(),
        socket,
    ));
    let (mut request, mut length) = (Request::default(), 0);
    for line in stream.by_ref().lines() {
        let line = line?;
        let mut words = line.split(' ');
        match (words.next().unwrap_or_default(), words.next()) {
            (_, None) => break,
            (method @ ("GET" | "POST"), Some(path)) => {
                (request.method, request.path) = (method.into(), path.into())
            }
            ("Authorization:", _) => request.has_login = true,
            ("Content-Length:", Some(number)) => length = number.parse().unwrap(),
            _ => {}
        }
    }
    stream
        .by_ref()
        .take(length)
        .read_to_string(&mut request.body)?;
    log.requests.lock().unwrap().push(request.clone());
    log.peak
        .fetch_max(log.in_flight.fetch_add(1, SeqCst) + 1, SeqCst);
    let Reply {
        status,
        headers,
        body,
    } = answer(&request);
    log.in_flight.fetch_sub(1, SeqCst);
    let reply = format!(
        "HTTP/1.1 {status} X\r\n{headers}Content-Length: {}\r\n\r\n{body}",
        body.len()
    );
    stream.get_mut().write_all(reply.as_bytes())?;
    stream.get_mut().flush()
}
