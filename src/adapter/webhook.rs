//! Posts notifications in the background, in order. The URL is a secret, so no message quotes it.

use std::sync::LazyLock;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use parking_lot::Mutex;
use reqwest::{Client, Url};
use serde_json::Value;
use tokio::task::JoinHandle;

use super::api_error::explain;

pub const URL_VARIABLE: &str = "REPLACE_NODE_NOTIFY_URL";
const REPLY_DEADLINE: Duration = Duration::from_secs(10);
/// How long a process waits for its last notification once its work is over.
const LAST_WAIT: Duration = Duration::from_secs(3);

static RECEIVER: LazyLock<Result<Option<Url>, String>> = LazyLock::new(|| {
    let text = std::env::var_os(URL_VARIABLE).unwrap_or_default();
    match text.to_string_lossy().trim() {
        "" => Ok(None),
        text => Url::parse(text)
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()))
            .map(Some)
            .ok_or(format!("{URL_VARIABLE} is not an https:// or http:// URL")),
    }
});

/// The newest notification, which waits for those before it. It gives the last failure.
static NEWEST: Mutex<Option<JoinHandle<Result<(), String>>>> = Mutex::new(None);

pub fn check_url() -> Result<(), String> {
    RECEIVER.clone().map(drop)
}

async fn deliver(url: &Url, body: &Value) -> Result<(), String> {
    let attempt = async || {
        let client = Client::builder()
            .timeout(REPLY_DEADLINE)
            .redirect(reqwest::redirect::Policy::none());
        let is_local = url.host_str().is_some_and(super::proxy::is_loopback);
        let client = if is_local { client.no_proxy() } else { client };
        // Plain HTTP needs no CA bundle, which the machine may lack.
        let client = if url.scheme() == "http" {
            client.tls_certs_only([])
        } else {
            client
        };
        let reply = async { client.build()?.post(url.clone()).json(body).send().await }.await;
        match reply
            .map_err(|error| explain(&error.without_url()))?
            .status()
        {
            status if status.is_success() => Ok(()),
            status => Err(format!("the receiver answered {status}")),
        }
    };
    let pauses = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(250))
        .with_max_times(2);
    attempt
        .retry(pauses)
        .await
        .inspect_err(|why| tracing::warn!("a notification was not delivered: {why}"))
}

/// Returns at once. `body` is called only if there is a receiver.
pub fn post(body: impl FnOnce() -> Value) {
    let Ok(Some(url)) = &*RECEIVER else {
        return;
    };
    let (mut newest, body) = (NEWEST.lock(), body());
    let earlier = newest.take();
    *newest = Some(tokio::spawn(async move {
        let earlier = match earlier {
            Some(earlier) => earlier.await.unwrap_or(Ok(())),
            None => Ok(()),
        };
        deliver(url, &body).await.and(earlier)
    }));
}

/// Waits briefly for what has not been delivered yet. The error says why something was lost.
pub async fn flush() -> Result<(), String> {
    let Some(newest) = NEWEST.lock().take() else {
        return Ok(());
    };
    match tokio::time::timeout(LAST_WAIT, newest).await {
        Ok(result) => result.unwrap_or(Ok(())),
        Err(_) => Err("the receiver did not answer in time".into()),
    }
}
