//! The web server of a run: the ISO for the BMC, and the go-ahead for the guard in the live system.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use http::{HeaderMap, StatusCode, header};
use parking_lot::Mutex;
use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::Notify;
use tokio::task::{JoinHandle, spawn_blocking};

use super::image::Image;
use crate::adapter::process::Moment;
use crate::domain::iso::{contents, parse};
use crate::model::{BmcAddress, Fact, GoAhead, LiveStage, LiveSystem, ServeAddress, SystemUuid};

/// A fixed port lets a firewall be opened beforehand.
pub const USUAL_PORT: u16 = 6190;
/// The guard reports again a second after each answer, and gives up on a request after 10 s.
/// So this allows for two requests that are lost.
const SILENCE: Duration = Duration::from_secs(30);
/// The same for one request, with no answer held back before it.
const FIRST_REPORT: Duration = Duration::from_secs(12);
/// How long a request waits for a go-ahead, and how long a go-ahead waits for a request.
const HOLD: Duration = Duration::from_secs(3);

/// The address from which this machine reaches the BMC. No packet is sent.
async fn facing(bmc: &BmcAddress) -> io::Result<IpAddr> {
    let host = bmc.host();
    let mut found = tokio::net::lookup_host((host.trim_matches(['[', ']']), 443)).await?;
    let peer = found.next().ok_or(io::ErrorKind::NotFound)?;
    let any = if peer.is_ipv4() {
        IpAddr::from(Ipv4Addr::UNSPECIFIED)
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(peer).await?;
    Ok(socket.local_addr()?.ip())
}

/// Listens where the run did `before`, if `given` allows that, so that a booted server finds it again.
pub async fn listen(
    given: Option<ServeAddress>,
    before: Option<SocketAddr>,
    bmc: &BmcAddress,
) -> Result<TcpListener, String> {
    let is_allowed = |own: &SocketAddr| {
        given.is_none_or(|given| {
            given.ip == own.ip() && given.port.is_none_or(|port| port == own.port())
        })
    };
    if let Some(before) = before.filter(is_allowed)
        && let Ok(listener) = TcpListener::bind(before).await
    {
        return Ok(listener);
    }
    let ip = match given {
        Some(given) => given.ip,
        None => facing(bmc).await.map_err(|error| {
            format!(
                "this machine has no route to the BMC at {}: {error}",
                bmc.authority()
            )
        })?,
    };
    let port = given.and_then(|given| given.port);
    let bound = match TcpListener::bind((ip, port.unwrap_or(USUAL_PORT))).await {
        Err(error) if port.is_none() && error.kind() == io::ErrorKind::AddrInUse => {
            TcpListener::bind((ip, 0)).await
        }
        bound => bound,
    };
    bound.map_err(|error| {
        format!(
            "this machine cannot listen at {}: {error}",
            ServeAddress { ip, port }
        )
    })
}

#[derive(Default)]
struct Heard {
    report: Option<(LiveSystem, Moment)>,
    stray: Option<String>,
    go_ahead: Option<(GoAhead, Moment)>,
}

struct Site {
    image: Arc<Image>,
    /// What a report must say of its ISO and its server.
    expected: (String, SystemUuid),
    heard: Mutex<Heard>,
    was_read: AtomicBool,
    news: Notify,
    allowed: Notify,
}

async fn iso(State(site): State<Arc<Site>>, headers: HeaderMap) -> Response {
    site.was_read.store(true, Relaxed);
    let length = site.image.length;
    let asked = headers
        .get(header::RANGE)
        .and_then(|range| http_range_header::parse_range_header(range.to_str().ok()?).ok());
    let mut reply = Response::builder()
        .header(header::ACCEPT_RANGES, "bytes")
        .header(header::CONTENT_TYPE, "application/octet-stream");
    let (start, end) = match asked
        .map(|ranges| ranges.validate(length))
        .as_ref()
        .map(Result::as_deref)
    {
        Some(Err(_)) => {
            return (
                StatusCode::RANGE_NOT_SATISFIABLE,
                [(header::CONTENT_RANGE, format!("bytes */{length}"))],
            )
                .into_response();
        }
        Some(Ok([one])) => {
            let range = format!("bytes {}-{}/{length}", one.start(), one.end());
            reply = reply
                .status(StatusCode::PARTIAL_CONTENT)
                .header(header::CONTENT_RANGE, range);
            (*one.start(), one.end() + 1)
        }
        // HTTP lets a server ignore any range.
        Some(Ok(_)) | None => (0, length),
    };
    let blocks = futures::stream::try_unfold(start, move |offset| {
        let image = site.image.clone();
        async move {
            if offset >= end {
                return io::Result::Ok(None);
            }
            let bytes = spawn_blocking(move || image.read(offset, end)).await??;
            let next = offset + bytes.len() as u64;
            Ok(Some((bytes, next)))
        }
    });
    let reply = reply
        .header(header::CONTENT_LENGTH, end - start)
        .body(Body::from_stream(blocks));
    reply.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

impl Site {
    /// The answer is given once, and only to the boot that it is for.
    fn take_go_ahead(&self, boot: &str) -> Option<String> {
        let mut heard = self.heard.lock();
        let (given, _) = heard
            .go_ahead
            .take_if(|(given, at)| given.boot == boot && at.age() < HOLD)?;
        heard.report = None;
        Some(contents::answer(&given))
    }
}

async fn report(State(site): State<Arc<Site>>, body: Bytes) -> Result<String, StatusCode> {
    const WAIT: &str = "wait\n";
    let parse::Report {
        image,
        uuid,
        system,
    } = parse::report(&body).ok_or(StatusCode::BAD_REQUEST)?;
    if !uuid.parse().is_ok_and(|own| site.expected.1.same(&own)) {
        site.heard.lock().stray = Some(uuid);
        site.news.notify_one();
        return Ok(WAIT.into());
    }
    if image != site.expected.0 {
        return Ok(WAIT.into());
    }
    let allowed = site.allowed.notified();
    let earlier = site
        .heard
        .lock()
        .report
        .replace((system.clone(), Moment::now()));
    if earlier.is_none_or(|(earlier, at)| earlier != system || at.age() > SILENCE) {
        site.news.notify_one();
    }
    if system.stage != LiveStage::Waiting {
        return Ok(WAIT.into());
    }
    if let Some(answer) = site.take_go_ahead(&system.boot) {
        return Ok(answer);
    }
    let _ = tokio::time::timeout(HOLD, allowed).await;
    Ok(site.take_go_ahead(&system.boot).unwrap_or(WAIT.into()))
}

/// It stops listening when it is dropped.
pub struct Served {
    site: Arc<Site>,
    /// When it began to listen, if a live system may be running from before.
    since: Option<Moment>,
    task: JoinHandle<io::Result<()>>,
}

impl Drop for Served {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Served {
    /// Serves the ISO at `paths.0`, if that is given, and takes reports at `paths.1`.
    pub fn start(
        listener: TcpListener,
        image: Arc<Image>,
        paths: (Option<&str>, &str),
        expected: (String, SystemUuid),
        is_resumed: bool,
    ) -> Self {
        let site = Arc::new(Site {
            image,
            expected,
            heard: Mutex::default(),
            was_read: AtomicBool::new(false),
            news: Notify::new(),
            allowed: Notify::new(),
        });
        let mut routes = Router::new().route(paths.1, post(report));
        if let Some(path) = paths.0 {
            routes = routes.route(path, get(iso));
        }
        let task =
            tokio::spawn(axum::serve(listener, routes.with_state(site.clone())).into_future());
        Self {
            site,
            since: is_resumed.then(Moment::now),
            task,
        }
    }

    pub fn image(&self) -> Arc<Image> {
        self.site.image.clone()
    }

    pub fn live_system(&self) -> Fact<LiveSystem> {
        match &self.site.heard.lock().report {
            Some((system, at)) if at.age() < SILENCE => Fact::Present(system.clone()),
            _ if self.since.is_some_and(|since| since.age() < FIRST_REPORT) => {
                Fact::Unknown("listening for a report from the live system".into())
            }
            _ => Fact::Absent,
        }
    }

    pub fn stray(&self) -> Option<String> {
        self.site.heard.lock().stray.clone()
    }

    pub fn was_read(&self) -> bool {
        self.site.was_read.load(Relaxed)
    }

    pub fn allow(&self, given: &GoAhead) {
        self.site.heard.lock().go_ahead = Some((given.clone(), Moment::now()));
        self.site.allowed.notify_waiters();
    }

    /// For a server whose power has been changed.
    pub fn forget_report(&self) {
        self.site.heard.lock().report = None;
    }

    /// Returns once a report differs from the one before.
    pub async fn news(&self) {
        self.site.news.notified().await;
    }
}
