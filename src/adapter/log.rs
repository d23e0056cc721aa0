//! The log: every call to the API server, etcd and BMCs, with its time. Headers and bodies are
//! never given to it, so it holds no secret.

use std::fmt::{Debug, Display};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Instant;

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata};
use tracing_subscriber::Registry;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

/// Of what is logged before there is a run.
const MAX_EARLY_BYTES: usize = 4 << 20;
/// A run may wait for days.
const MAX_RUN_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Stderr {
    Nothing,
    /// The calls, for a person.
    Calls,
    /// The agent's log, which has the calls only if it is verbose.
    Json {
        verbose: bool,
    },
}

struct Sinks {
    stderr: Stderr,
    file: Option<File>,
    /// The run's own file, and how much more it takes.
    run: Option<(File, u64)>,
    early: Vec<u8>,
}

static SINKS: Mutex<Sinks> = Mutex::new(Sinks {
    stderr: Stderr::Nothing,
    file: None,
    run: None,
    early: Vec::new(),
});

fn append(path: &Path) -> io::Result<File> {
    File::options()
        .create(true)
        .append(true)
        .mode(0o600)
        .open(path)
}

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

/// One JSON object a line, down to this level.
struct JsonLines(Level);

impl Layer<Registry> for JsonLines {
    /// Other crates' events may quote a credential.
    fn enabled(&self, event: &Metadata, _: Context<Registry>) -> bool {
        event.target().starts_with(env!("CARGO_CRATE_NAME")) && *event.level() <= self.0
    }

    fn on_event(&self, event: &Event, _: Context<Registry>) {
        let (level, now) = (event.metadata().level(), Timestamp::now());
        let mut fields =
            Fields(json!({"time": format!("{now:.0}"), "level": level.as_str().to_lowercase()}));
        event.record(&mut fields);
        let (line, is_call) = (format!("{}\n", fields.0), *level == Level::DEBUG);
        let sinks = &mut *SINKS.lock();
        // A closed pipe or a full disk must not stop a run.
        let _ = match sinks.stderr {
            Stderr::Json { verbose } if verbose || !is_call => {
                io::stderr().write_all(line.as_bytes())
            }
            Stderr::Calls if is_call => {
                let [system, call, outcome] = ["system", "message", "outcome"]
                    .map(|key| fields.0[key].as_str().unwrap_or_default().escape_debug());
                let time = now.strftime("%H:%M:%S%.3f");
                writeln!(
                    io::stderr(),
                    "{time} {system} {call}: {outcome} ({} ms)",
                    fields.0["ms"]
                )
            }
            _ => Ok(()),
        };
        let _ = sinks
            .file
            .as_mut()
            .map(|file| file.write_all(line.as_bytes()));
        match &mut sinks.run {
            Some((_, 0)) => {}
            Some((file, left)) => {
                *left = left.saturating_sub(line.len() as u64);
                let _ = file.write_all(line.as_bytes());
            }
            None if matches!(sinks.stderr, Stderr::Json { .. })
                || sinks.early.len() > MAX_EARLY_BYTES => {}
            None => sinks.early.extend(line.as_bytes()),
        }
    }
}

pub fn start(stderr: Stderr, file: Option<&Path>) -> io::Result<()> {
    let file = file.map(append).transpose()?;
    let quiet = stderr == Stderr::Json { verbose: false } && file.is_none();
    let mut sinks = SINKS.lock();
    (sinks.stderr, sinks.file) = (stderr, file);
    let layer = JsonLines(if quiet { Level::INFO } else { Level::DEBUG });
    let _ = tracing::subscriber::set_global_default(Registry::default().with(layer));
    Ok(())
}

/// Adds the log, from this process's start on, to a run's own file.
pub fn keep_in(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    let (mut file, mut sinks) = (append(path)?, SINKS.lock());
    file.write_all(&std::mem::take(&mut sinks.early))?;
    let left = MAX_RUN_BYTES.saturating_sub(file.metadata()?.len());
    sinks.run = Some((file, left));
    Ok(())
}

pub fn is_on_stderr() -> bool {
    SINKS.lock().stderr != Stderr::Nothing
}

/// One call. It is logged when it is dropped, so one that is given up is logged too.
pub struct Call {
    system: &'static str,
    what: String,
    outcome: String,
    started: Instant,
}

impl Call {
    pub fn new(system: &'static str, what: String) -> Self {
        Self {
            system,
            what,
            outcome: "no answer".into(),
            started: Instant::now(),
        }
    }

    pub fn ended(mut self, outcome: impl Display) {
        self.outcome = outcome.to_string();
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let ms = self.started.elapsed().as_millis();
        tracing::debug!(
            system = self.system,
            outcome = self.outcome,
            ms,
            "{}",
            self.what
        );
    }
}
