//! Single requests to a BMC: deadlines, redirects, and the pauses that it asks for.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use hyper_util::client::proxy::matcher::Matcher;
use parking_lot::Mutex;
use reqwest::header::{ACCEPT, HeaderMap, IF_MATCH};
use reqwest::{Client, Method, Url, redirect};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::reply::{Body, read};
use super::tls;
use crate::adapter::bmc::error::BmcError;
use crate::adapter::log::Call;
use crate::adapter::proxy::{self, BmcRoute};
use crate::model::{BmcAddress, Login, Trust};

pub const ROOT: &str = "/redfish/v1/";
/// How long a BMC has to accept a TCP connection.
const CONNECT: Duration = Duration::from_secs(8);
/// How long one that does has to show any other sign of life.
const FIRST_ANSWER: Duration = Duration::from_secs(30);
/// How long a request may take after that. Real BMCs have needed 20 s.
const SLOW_ANSWER: Duration = Duration::from_secs(60);
/// How long a first request waits before the BMC is asked for a sign of life.
const PROBE_AFTER: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 5;
/// An iDRAC or an iLO that is still starting says so with a 400.
const STARTING: [&str; 2] = ["SWC0700", "ResourceNotReadyRetry"];

#[derive(Clone, Copy)]
pub enum Auth<'a> {
    None,
    Basic(&'a Login),
    Token(&'a SecretString),
}

#[derive(Clone)]
pub struct Request<'a> {
    pub method: Method,
    pub path: &'a str,
    pub body: Option<&'a Value>,
    pub if_match: Option<&'a str>,
}

impl<'a> Request<'a> {
    pub fn get(path: &'a str) -> Self {
        Self {
            method: Method::GET,
            path,
            body: None,
            if_match: None,
        }
    }

    pub fn write(method: Method, path: &'a str, body: &'a Value) -> Self {
        Self {
            method,
            body: Some(body),
            ..Self::get(path)
        }
    }
}

pub struct Reply {
    pub status: u16,
    headers: HeaderMap,
    pub body: Body,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn offers_basic(&self) -> bool {
        let offers = self.headers.get_all("www-authenticate").iter();
        offers
            .filter_map(|offer| offer.to_str().ok())
            .any(|offer| offer.to_lowercase().contains("basic"))
    }

    fn is_busy(&self) -> bool {
        let says = |id| String::from_utf8_lossy(&self.body.bytes).contains(id);
        matches!(self.status, 429 | 503) || (self.status >= 400 && STARTING.into_iter().any(says))
    }

    pub fn checked(self, request: &Request) -> Result<Self, BmcError> {
        if (200..300).contains(&self.status) {
            return Ok(self);
        }
        if self.status == 403
            && String::from_utf8_lossy(&self.body.bytes).contains("PasswordChangeRequired")
        {
            return Err(BmcError::PasswordExpired);
        }
        // A BMC quotes the value that it rejects.
        let may_quote = request.body.is_none_or(|body| body["Password"].is_null());
        Err(BmcError::Status {
            code: self.status,
            path: request.path.replace(char::is_control, " "),
            busy: self.is_busy(),
            reason: self
                .body
                .reason(may_quote)
                .map(|reason| format!(": {reason}"))
                .unwrap_or_default(),
        })
    }
}

pub struct Connection {
    client: Client,
    origin: Url,
    /// Behind a proxy, nothing shows whether the BMC has accepted the connection.
    direct: bool,
    alive: AtomicBool,
    quiet_until: Mutex<Instant>,
}

impl Connection {
    pub fn new(address: &BmcAddress, trust: &Trust) -> Result<Self, BmcError> {
        let origin =
            Url::parse(&address.origin()).map_err(|why| BmcError::Unreachable(why.to_string()))?;
        let builder = Client::builder()
            .user_agent(concat!("replace-node/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .retry(reqwest::retry::never())
            // BMCs reset connections that are reused, and some match header names by case.
            .pool_max_idle_per_host(0)
            .http1_only()
            .http1_title_case_headers();
        let (builder, direct) = match proxy::for_bmcs().map_err(BmcError::Unreachable)? {
            BmcRoute::Through(proxy) => (builder.proxy(*proxy), false),
            BmcRoute::Shared if !address.is_loopback() => (
                builder,
                origin
                    .as_str()
                    .parse()
                    .is_ok_and(|uri| Matcher::from_env().intercept(&uri).is_none()),
            ),
            BmcRoute::Shared | BmcRoute::Direct => (builder.no_proxy(), true),
        };
        let builder = if address.is_cleartext() {
            builder.tls_certs_only([])
        } else {
            tls::configure(builder, trust)?
        };
        let no_roots = |_| BmcError::Certificate("this machine has no CA certificates".into());
        Ok(Self {
            client: builder.build().map_err(no_roots)?,
            origin,
            direct,
            alive: AtomicBool::new(false),
            quiet_until: Mutex::new(Instant::now()),
        })
    }

    /// Gives the reply whatever its status.
    pub async fn ask(&self, request: &Request<'_>, auth: Auth<'_>) -> Result<Reply, BmcError> {
        let until = *self.quiet_until.lock();
        sleep_until(until).await;
        let reply = tokio::select! {
            reply = timeout(SLOW_ANSWER, self.exchange(request, auth)) => reply.unwrap_or(Err(BmcError::Silent(SLOW_ANSWER.as_secs())))?,
            silence = self.silence(request.path != ROOT) => return Err(silence),
        };
        if reply.is_busy() {
            let seconds = reply
                .header("retry-after")
                .and_then(|seconds| seconds.parse().ok());
            *self.quiet_until.lock() = Instant::now()
                + Duration::from_secs(seconds.unwrap_or(1).max(1)).min(LONGEST_PAUSE);
        }
        Ok(reply)
    }

    async fn connects(&self) -> bool {
        let host = self
            .origin
            .host_str()
            .unwrap_or_default()
            .trim_matches(['[', ']']);
        let port = self.origin.port_or_known_default().unwrap_or_default();
        !self.direct
            || matches!(
                timeout(CONNECT - PROBE_AFTER, TcpStream::connect((host, port))).await,
                Ok(Ok(_))
            )
    }

    /// Ends only if the BMC has never answered and its service root does not either. That tells
    /// a dead BMC from a slow one.
    async fn silence(&self, ask_root: bool) -> BmcError {
        let (started, mut limit) = (Instant::now(), CONNECT);
        sleep(PROBE_AFTER).await;
        if !self.alive.load(SeqCst) && self.connects().await {
            limit = FIRST_ANSWER;
            if ask_root {
                let _ = timeout_at(
                    started + limit,
                    self.exchange(&Request::get(ROOT), Auth::None),
                )
                .await;
            }
        }
        sleep_until(started + limit).await;
        if self.alive.load(SeqCst) {
            std::future::pending::<()>().await;
        }
        BmcError::Silent(limit.as_secs())
    }

    /// Resolves a link, which must not lead the login away from this BMC.
    fn resolve(&self, base: &Url, link: &str) -> Result<Url, BmcError> {
        let own =
            |url: &Url| url.origin() == self.origin.origin() && !url.authority().contains('@');
        (base.join(link).ok().filter(own)).ok_or_else(|| {
            BmcError::Reply("it points to another host, which is not followed".into())
        })
    }

    async fn exchange(&self, asked: &Request<'_>, auth: Auth<'_>) -> Result<Reply, BmcError> {
        let mut url = self.resolve(&self.origin, asked.path)?;
        for _ in 0..=MAX_REDIRECTS {
            let mut request = self.client.request(asked.method.clone(), url.clone());
            request = request
                .header(ACCEPT, "application/json")
                .header("OData-Version", "4.0");
            request = match auth {
                Auth::None => request,
                Auth::Basic(login) => {
                    request.basic_auth(&login.username, Some(login.password.expose_secret()))
                }
                Auth::Token(token) => request.header("X-Auth-Token", token.expose_secret()),
            };
            if let Some(body) = asked.body {
                request = request.json(body);
            }
            if let Some(etag) = asked.if_match {
                request = request.header(IF_MATCH, etag);
            }
            // Some BMCs name a session after its token.
            let shown = if asked.method == Method::DELETE {
                " (the session)"
            } else {
                url.path()
            };
            let call = Call::new(
                "bmc",
                format!(
                    "{} {}{shown}",
                    asked.method,
                    url.origin().ascii_serialization()
                ),
            );
            let response = request.send().await.map_err(BmcError::from);
            match &response {
                Ok(response) => call.ended(response.status().as_u16()),
                Err(error) => call.ended(error),
            }
            let response = response?;
            self.alive.store(true, SeqCst);
            let mut reply = Reply {
                status: response.status().as_u16(),
                headers: response.headers().clone(),
                body: Body::default(),
            };
            match (reply.status, reply.header("location")) {
                (301 | 302 | 307 | 308, Some(location)) => {
                    url = self.resolve(&url, location)?;
                    continue;
                }
                (200..=299, _) => reply.body = read(response).await?,
                _ => reply.body = read(response).await.unwrap_or_default(),
            }
            return Ok(reply);
        }
        Err(BmcError::Limit(format!(
            "more than {MAX_REDIRECTS} redirects"
        )))
    }
}
