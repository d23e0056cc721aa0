//! Follows the links of a BMC's Redfish tree, within limits and with patience.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures::future::join_all;
use itertools::Itertools;
use serde_json::Value;

use super::transport::Transport;
use crate::adapter::bmc::error::BmcError;
use crate::model::text_of;

pub const MAX_PAGES: usize = 100;
const MAX_MEMBERS: usize = 1024;
const MAX_REQUESTS: usize = 4096;
const MAX_TEXT: usize = 200;
const ATTEMPTS: usize = 3;

/// How long a BMC may keep saying that it is busy.
const BUSY_FOR: Duration = Duration::from_secs(30);

pub fn link(value: &Value) -> Option<&str> {
    value["@odata.id"].as_str()
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Each distinct link of an array. Some BMCs repeat one dozens of times.
pub fn links(value: &Value) -> Vec<String> {
    items(value).filter_map(link).unique().map_into().collect()
}

/// A field as one short line, so that it cannot pose as other output.
pub fn text(value: &Value) -> Option<String> {
    let line = text_of(value)?.replace('\n', " ");
    Some(line.chars().take(MAX_TEXT).collect())
}

/// Turns "there is no such resource" into an empty answer. Other errors stay errors.
pub fn or_absent<T: Default>(reply: Result<T, BmcError>) -> Result<T, BmcError> {
    match reply {
        Err(BmcError::Status {
            code: 404 | 405 | 501,
            ..
        }) => Ok(T::default()),
        reply => reply,
    }
}

/// Repeats a read that failed for a passing reason. Silence has had its time already, and the
/// transport keeps the pause that a busy BMC asks for.
pub async fn patiently<T, F: Future<Output = Result<T, BmcError>>>(
    read: impl Fn() -> F,
) -> Result<T, BmcError> {
    let (started, mut tries) = (Instant::now(), 0);
    loop {
        tries += 1;
        match read().await {
            Err(BmcError::Status { busy: true, .. }) if started.elapsed() < BUSY_FOR => {}
            Err(error @ (BmcError::Silent(_) | BmcError::Status { busy: true, .. })) => {
                return Err(error);
            }
            Err(error) if error.is_transient() && tries < ATTEMPTS => {
                tokio::time::sleep(Duration::from_millis(250)).await
            }
            reply => return reply,
        }
    }
}

pub struct Walk<'a> {
    pub transport: &'a Transport,
    requests: AtomicUsize,
}

impl<'a> Walk<'a> {
    pub fn new(transport: &'a Transport) -> Self {
        Self {
            transport,
            requests: AtomicUsize::new(0),
        }
    }

    /// What `value` links to. Null if it is no link, or nothing is there.
    pub async fn follow(&self, value: &Value) -> Result<Value, BmcError> {
        match link(value) {
            Some(path) => or_absent(self.get(path).await),
            None => Ok(Value::Null),
        }
    }

    pub async fn get(&self, path: &str) -> Result<Value, BmcError> {
        if self.requests.fetch_add(1, Relaxed) >= MAX_REQUESTS {
            return Err(BmcError::Limit(format!(
                "more than {MAX_REQUESTS} resources"
            )));
        }
        patiently(|| self.transport.get(path)).await
    }

    /// The links of a collection, over all its pages.
    pub async fn members(&self, collection: &str) -> Result<Vec<String>, BmcError> {
        let mut members = Vec::new();
        let mut page = self.get(collection).await?;
        for _ in 0..MAX_PAGES {
            members.extend(links(&page["Members"]));
            members = members.into_iter().unique().collect();
            if members.len() > MAX_MEMBERS {
                return Err(BmcError::Limit(format!(
                    "a list has over {MAX_MEMBERS} members"
                )));
            }
            let Some(next) = text_of(&page["Members@odata.nextLink"]) else {
                return Ok(members);
            };
            // A missing page must not pass for a missing collection.
            page = or_absent(self.get(&next).await)?;
            if page.is_null() {
                return Err(BmcError::Reply(format!(
                    "a page of {collection} is missing"
                )));
            }
        }
        Err(BmcError::Limit(format!(
            "a list has over {MAX_PAGES} pages"
        )))
    }

    /// Reads two at a time, so that a BMC that falls silent costs one time-out and not many.
    pub async fn each(&self, paths: &[String]) -> Result<Vec<Value>, BmcError> {
        let mut resources = Vec::new();
        for pair in paths.chunks(2) {
            for reply in join_all(pair.iter().map(|path| self.get(path))).await {
                resources.extend(or_absent(reply.map(Some))?);
            }
        }
        Ok(resources)
    }

    pub async fn linked(&self, collection: &Value) -> Result<Vec<String>, BmcError> {
        match link(collection) {
            Some(path) => or_absent(self.members(path).await),
            None => Ok(Vec::new()),
        }
    }

    pub async fn collection(&self, collection: &Value) -> Result<Vec<Value>, BmcError> {
        self.each(&self.linked(collection).await?).await
    }
}
