//! Single requests to a BMC: deadlines, redirects, size limits and the one-login rule.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use reqwest::header::{ACCEPT, LOCATION, RETRY_AFTER};
use reqwest::{Client, Url, redirect};
use secrecy::ExposeSecret;
use serde_json::Value;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{sleep, timeout};

use super::error::BmcError;
use super::reply::{Body, read};
use super::tls;
use crate::adapter::log::Call;
use crate::adapter::proxy::{self, BmcRoute};
use crate::model::{BmcAddress, Login, Trust};

pub const ROOT: &str = "/redfish/v1/";
/// How long a BMC has to show any sign of life.
const FIRST_ANSWER: Duration = Duration::from_secs(8);
/// How long a request may take after that. Real BMCs have needed 20 s.
const SLOW_ANSWER: Duration = Duration::from_secs(60);
/// How long a first request waits before the service root is asked for a sign of life.
const PROBE_AFTER: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

const MAX_REDIRECTS: usize = 5;
const MAX_IN_FLIGHT: usize = 2;

pub struct Transport {
    client: Client,
    origin: Url,
    login: Login,
    slots: Semaphore,
    /// Whether the login has worked. Locked during a request until it has, so that a wrong
    /// password is never on the wire twice.
    accepted: Mutex<bool>,
    refused: AtomicBool,
    alive: AtomicBool,
}

impl Transport {
    pub fn new(address: &BmcAddress, login: Login, trust: &Trust) -> Result<Self, BmcError> {
        let origin = Url::parse(&address.origin());
        let origin = origin.map_err(|why| BmcError::Unreachable(why.to_string()))?;
        let mut builder = Client::builder()
            .user_agent(concat!("replace-node/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .retry(reqwest::retry::never())
            // BMCs reset connections that are reused, and some match header names by case.
            .pool_max_idle_per_host(0)
            .http1_title_case_headers();
        builder = match proxy::for_bmcs().map_err(BmcError::Unreachable)? {
            BmcRoute::Through(proxy) => builder.proxy(*proxy),
            BmcRoute::Shared if !address.is_loopback() => builder,
            BmcRoute::Shared | BmcRoute::Direct => builder.no_proxy(),
        };
        builder = if address.is_cleartext() {
            builder.tls_certs_only([])
        } else {
            tls::configure(builder, trust)?
        };
        let no_roots = |_| BmcError::Certificate("this machine has no CA certificates".into());
        Ok(Self {
            client: builder.build().map_err(no_roots)?,
            origin,
            login,
            slots: Semaphore::new(MAX_IN_FLIGHT),
            accepted: Mutex::new(false),
            refused: AtomicBool::new(false),
            alive: AtomicBool::new(false),
        })
    }

    /// Reads the service root, which needs no login. So the password goes only to a server that
    /// has answered as a BMC, or asked for it.
    pub async fn root(&self) -> Result<Value, BmcError> {
        let deadline = if self.alive.load(SeqCst) {
            SLOW_ANSWER
        } else {
            FIRST_ANSWER
        };
        match within(deadline, self.exchange(ROOT, None, false)).await {
            Err(BmcError::Status { code: 401, .. }) => self.get(ROOT).await,
            reply => reply?.object(ROOT),
        }
    }

    pub async fn get(&self, path: &str) -> Result<Value, BmcError> {
        self.send(path, None).await?.object(path)
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<(), BmcError> {
        self.send(path, Some(body)).await.map(drop)
    }

    async fn send(&self, path: &str, body: Option<&Value>) -> Result<Body, BmcError> {
        let _slot = self.slots.acquire().await;
        let first = Some(self.accepted.lock().await).filter(|accepted| !**accepted);
        let reply = tokio::select! {
            reply = within(SLOW_ANSWER, self.exchange(path, body, true)) => reply,
            silence = self.silence() => Err(silence),
        };
        if let (Some(mut accepted), Ok(_)) = (first, &reply) {
            *accepted = true;
        }
        reply
    }

    /// Ends only if the BMC has never answered and its service root does not either. That tells
    /// a dead BMC from a slow one.
    async fn silence(&self) -> BmcError {
        sleep(PROBE_AFTER).await;
        if !self.alive.load(SeqCst) {
            let _ = timeout(FIRST_ANSWER - PROBE_AFTER, self.exchange(ROOT, None, false)).await;
        }
        if self.alive.load(SeqCst) {
            std::future::pending::<()>().await;
        }
        BmcError::Silent(FIRST_ANSWER.as_secs())
    }

    /// Resolves a link, which must not lead the login away from this BMC.
    fn resolve(&self, base: &Url, link: &str) -> Result<Url, BmcError> {
        let own =
            |url: &Url| url.origin() == self.origin.origin() && !url.authority().contains('@');
        (base.join(link).ok().filter(own)).ok_or_else(|| {
            BmcError::Reply("it points to another host, which is not followed".into())
        })
    }

    async fn exchange(
        &self,
        path: &str,
        body: Option<&Value>,
        log_in: bool,
    ) -> Result<Body, BmcError> {
        let mut url = self.resolve(&self.origin, path)?;
        for _ in 0..=MAX_REDIRECTS {
            if self.refused.load(SeqCst) {
                return Err(BmcError::LoginRefused);
            }
            let mut request = match body {
                Some(body) => self.client.post(url.clone()).json(body),
                None => self.client.get(url.clone()),
            };
            if log_in {
                let password = self.login.password.expose_secret();
                request = request.basic_auth(&self.login.username, Some(password));
            }
            let request = request.header(ACCEPT, "application/json");
            let (method, origin) = (
                body.map_or("GET", |_| "POST"),
                url.origin().ascii_serialization(),
            );
            let call = Call::new("bmc", format!("{method} {origin}{}", url.path()));
            let response = request
                .header("OData-Version", "4.0")
                .send()
                .await
                .map_err(BmcError::from);
            match &response {
                Ok(response) => call.ended(response.status().as_u16()),
                Err(error) => call.ended(error),
            }
            let response = response?;
            self.alive.store(true, SeqCst);
            let header = |name| response.headers().get(name)?.to_str().ok();
            match (response.status().as_u16(), header(LOCATION)) {
                (200..=299, _) => return read(response).await,
                (301 | 302 | 307 | 308, Some(location)) => url = self.resolve(&url, location)?,
                (401, _) if log_in => {
                    self.refused.store(true, SeqCst);
                    return Err(BmcError::LoginRefused);
                }
                (code, _) => {
                    let pause = header(RETRY_AFTER).and_then(|seconds| seconds.parse().ok());
                    let pause = Duration::from_secs(pause.unwrap_or(1)).min(LONGEST_PAUSE);
                    let body = read(response).await.unwrap_or_default();
                    // An iDRAC that is still starting says so with a 400.
                    let starting = String::from_utf8_lossy(&body.bytes).contains("SWC0700");
                    let busy = (matches!(code, 429 | 503) || starting).then_some(pause);
                    let path = url.path().into();
                    return Err(BmcError::Status { code, path, busy });
                }
            }
        }
        Err(BmcError::Limit(format!(
            "more than {MAX_REDIRECTS} redirects"
        )))
    }
}

async fn within<T>(
    deadline: Duration,
    request: impl Future<Output = Result<T, BmcError>>,
) -> Result<T, BmcError> {
    (timeout(deadline, request).await).unwrap_or(Err(BmcError::Silent(deadline.as_secs())))
}
