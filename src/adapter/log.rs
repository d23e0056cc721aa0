//! One JSON object a line, on stderr.

use std::fmt::Debug;
use std::io::Write;

use kube::runtime::watcher;
use serde_json::{Value, json};
use tracing::field::{Field, Visit};
use tracing::{Event, Metadata};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::{Layer, Registry};

use crate::adapter::process::now;

struct Fields(Value);

impl Visit for Fields {
    /// A value that is written as JSON, such as a number or a list, stays one.
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let text = format!("{value:?}");
        let json = serde_json::from_str(&text)
            .ok()
            .filter(|_| field.name() != "message");
        self.0[field.name()] = json.unwrap_or(Value::String(text));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0[field.name()] = value.into();
    }
}

struct JsonLines;

impl Layer<Registry> for JsonLines {
    /// Other crates' events may quote a credential.
    fn enabled(&self, event: &Metadata, _: Context<Registry>) -> bool {
        event.target().starts_with(env!("CARGO_CRATE_NAME"))
    }

    fn on_event(&self, event: &Event, _: Context<Registry>) {
        let level = event.metadata().level().as_str().to_lowercase();
        let mut fields = Fields(json!({"time": now(), "level": level}));
        event.record(&mut fields);
        // A closed pipe must not stop a run.
        let _ = std::io::stderr().write_all(format!("{}\n", fields.0).as_bytes());
    }
}

pub fn start() {
    let _ = tracing::subscriber::set_global_default(Registry::default().with(JsonLines));
}

pub fn watch_failed(error: &watcher::Error) {
    use watcher::Error::{InitialListFailed, WatchFailed, WatchStartFailed};
    let why = match error {
        // A credential plugin's failure quotes its output, which may hold a token.
        InitialListFailed(kube::Error::Auth(_))
        | WatchStartFailed(kube::Error::Auth(_))
        | WatchFailed(kube::Error::Auth(_)) => "the credentials cannot be used".into(),
        other => other.to_string(),
    };
    tracing::warn!("a watch will be restarted: {why}");
}
