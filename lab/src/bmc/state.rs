//! What a BMC remembers, and the replies that all its parts give.

use super::{boot::Boot, dell::Job, media::Media, profile::Profile};
use crate::{https::reply, pki};
use axum::response::Response;
use http::HeaderMap;
use serde_json::{Value, json};
use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{process::Child, sync::Notify};

#[derive(Default)]
pub struct State {
    pub password: String,
    pub down: bool,
    /// Woken when `down` changes.
    pub switched: Arc<Notify>,
    /// The most requests that were in hand at once.
    pub peak: u32,
    pub in_hand: u32,
    /// Every login that was refused.
    pub refusals: u32,
    /// Those in a row.
    pub failures: u8,
    pub locked_at: Option<Instant>,
    /// By token: how many more requests it is good for.
    pub sessions: HashMap<String, u32>,
    pub profiles: Vec<Profile>,
    pub profiled_at: Option<Instant>,
    pub media: Media,
    pub boot: Boot,
    pub jobs: Vec<Job>,
    pub simulator: Option<Child>,
}

impl State {
    /// An IPMI password has to be short.
    pub fn new(server: &str, short: bool) -> Self {
        let own = if short {
            pki::hex(5)
        } else {
            format!("{server}-{}", pki::hex(6))
        };
        Self {
            password: format!("lab-secret-{own}"),
            ..Self::default()
        }
    }

    pub fn has(&self, profile: Profile) -> bool {
        self.profiles.contains(&profile)
    }

    /// What is left of a profile that lasts for `seconds`.
    pub fn left(&self, profile: Profile, seconds: u64) -> Option<Duration> {
        Duration::from_secs(seconds)
            .checked_sub(self.profiled_at.filter(|_| self.has(profile))?.elapsed())
    }

    /// Ends a profile, and tells whether it had it.
    pub fn take(&mut self, profile: Profile) -> bool {
        let had = self.has(profile);
        self.profiles.retain(|own| *own != profile);
        had
    }
}

pub fn link(path: &str) -> Value {
    json!({"@odata.id": path})
}

pub fn collection(members: &[String]) -> Value {
    json!({"Members": members.iter().map(|path| link(path)).collect::<Vec<_>>(), "Members@odata.count": members.len()})
}

/// The refusal of a PATCH that needs this ETag in If-Match, and lacks it.
pub fn precondition(headers: &HeaderMap, etag: &str) -> Option<Response> {
    let (code, id) = match headers.get("if-match") {
        Some(given) if given == etag || given == "*" => return None,
        Some(_) => (412, "Base.1.12.PreconditionFailed"),
        None => (428, "Base.1.12.PreconditionRequired"),
    };
    Some(error(code, id, "The ETag does not match."))
}

pub fn error(code: u16, id: &str, message: &str) -> Response {
    let info = json!([{"MessageId": id, "Message": message}]);
    reply(
        code,
        json!({"error": {"code": id, "message": message, "@Message.ExtendedInfo": info}}),
    )
}
