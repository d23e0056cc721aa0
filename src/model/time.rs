//! Instants and spans, in whole seconds.

use std::time::Duration;

use derive_more::Display;
use k8s_openapi::jiff::Timestamp;
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// Seconds since the Unix epoch, written as RFC 3339.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{}", self.format("%Y-%m-%dT%H:%M:%SZ"))]
#[derive(SerializeDisplay, DeserializeFromStr, derive_more::Debug)]
#[debug("{self}")]
pub struct Time(pub i64);

impl Time {
    pub fn parse(text: &str) -> Option<Self> {
        text.parse::<Timestamp>().ok().map(|t| Self(t.as_second()))
    }

    /// The time since `earlier`; zero if the clocks disagree.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_secs(u64::try_from(self.0 - earlier.0).unwrap_or(0))
    }

    /// Formats in UTC with strftime directives.
    pub fn format(self, pattern: &str) -> String {
        let timestamp = Timestamp::from_second(self.0).unwrap_or_default();
        timestamp.strftime(pattern).to_string()
    }
}

impl std::str::FromStr for Time {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text).ok_or("that is not a time")
    }
}

pub const fn minutes(count: u64) -> Duration {
    Duration::from_secs(count * 60)
}

/// A span as people say it: `8s`, `3m05s`, `1h20m`, `3d04h`.
pub fn span(duration: Duration) -> String {
    match duration.as_secs() {
        s @ 0..60 => format!("{s}s"),
        s @ 60..3600 => format!("{}m{:02}s", s / 60, s % 60),
        s @ 3600..172_800 => format!("{}h{:02}m", s / 3600, s % 3600 / 60),
        s => format!("{}d{:02}h", s / 86_400, s % 86_400 / 3600),
    }
}

/// Parses `90s`, `45m` or `1h30m`.
pub fn parse_span(text: &str) -> Result<Duration, String> {
    let signed = text.parse::<k8s_openapi::jiff::SignedDuration>().ok();
    (signed.and_then(|signed| Duration::try_from(signed).ok()))
        .filter(|span| (Duration::from_secs(1)..=minutes(60 * 24 * 365)).contains(span))
        .ok_or_else(|| "write a time of a second or more, such as 90s, 45m or 1h30m".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_need_a_unit_and_a_length() {
        assert_eq!(parse_span("1h30m").map(span).unwrap(), "1h30m");
        assert_eq!(parse_span("185s").map(span).unwrap(), "3m05s");
        for bad in ["30", "0s", "-5s", "soon", "999999999h"] {
            assert!(parse_span(bad).is_err(), "{bad}");
        }
    }
}
