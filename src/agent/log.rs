//! One JSON object a line, on stderr.

use std::io::Write;

use kube::runtime::watcher;
use serde_json::{Value, json};

use crate::adapter::process::now;

fn write(level: &str, message: &str, mut fields: Value) {
    (fields["time"], fields["level"]) = (json!(now()), json!(level));
    fields["message"] = json!(message);
    // A closed pipe must not stop a run.
    let _ = std::io::stderr().write_all(format!("{fields}\n").as_bytes());
}

pub fn info(message: &str, fields: Value) {
    write("info", message, fields);
}

pub fn warn(message: &str, fields: Value) {
    write("warn", message, fields);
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
    warn(&format!("a watch will be restarted: {why}"), json!({}));
}
