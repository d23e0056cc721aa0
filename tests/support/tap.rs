//! `lab tap`: each of the product's writes, held just before and just after it commits.

use std::io::{BufRead, BufReader, Write as _};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::{Lab, lab_program};

#[derive(Debug, Deserialize)]
pub struct Write {
    pub when: String,
    pub target: String,
    pub method: String,
    pub path: String,
    pub body: Value,
}

impl Write {
    pub fn after(&self) -> bool {
        self.when == "after"
    }

    /// The journal that it stores, if it stores one.
    pub fn journal(&self) -> Option<Value> {
        serde_json::from_str(self.body["data"]["journal.json"].as_str()?).ok()
    }
}

pub struct Tap {
    child: Child,
    lines: Receiver<String>,
}

impl Tap {
    pub fn attach(lab: &Lab) -> Self {
        let mut tap = Command::new(lab_program());
        tap.args(["tap", "--dir", &lab.path("")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut child = tap.spawn().unwrap();
        let (sender, lines) = channel();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        std::thread::spawn(move || {
            stdout
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        assert!(
            lines
                .recv_timeout(Duration::from_secs(60))
                .unwrap()
                .contains("ready")
        );
        Self { child, lines }
    }

    /// The next write, if one comes soon. It is held until [`Tap::answer`].
    pub fn next(&self) -> Option<Write> {
        let line = self.lines.recv_timeout(Duration::from_millis(100)).ok()?;
        Some(serde_json::from_str(&line).unwrap())
    }

    /// `go` or `drop`.
    pub fn answer(&mut self, verdict: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{verdict}").unwrap();
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let _ = self.child.wait();
    }
}
