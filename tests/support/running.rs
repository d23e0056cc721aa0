//! The product as a child process, whose output can be read while it runs.

use std::fs;
use std::process::{Child, Command};

use tempfile::NamedTempFile;

use super::eventually;
use crate::offline::Ran;

pub struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    shows_secrets: bool,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let shows_secrets = command.get_args().any(|arg| arg == "--show-secrets");
        let child = command
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .spawn()
            .unwrap();
        Self {
            child,
            stdout,
            stderr,
            shows_secrets,
        }
    }

    pub fn progress(&self) -> String {
        fs::read_to_string(self.stderr.path()).unwrap()
    }

    /// What it has printed on stdout so far.
    pub fn result(&self) -> String {
        fs::read_to_string(self.stdout.path()).unwrap()
    }

    pub fn ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits until it has said `phrase` on stderr.
    #[track_caller]
    pub fn wait_for(&mut self, phrase: &str) {
        eventually(phrase, || {
            let (ended, progress) = (self.ended(), self.progress());
            assert!(
                progress.contains(phrase) || !ended,
                "it ended without {phrase:?}:\n{progress}"
            );
            progress.contains(phrase).then_some(())
        });
    }

    /// Waits for its end, and gives the most memory that it was seen to have.
    pub fn peak_megabytes(&mut self) -> u64 {
        let mut peak = 0;
        while !self.ended() {
            let status =
                fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap_or_default();
            let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
            peak = line.map_or(peak, |line| {
                line.trim_end_matches("kB").trim().parse().unwrap()
            });
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        peak / 1000
    }

    /// Sends a signal, such as `TERM`.
    pub fn signal(&self, name: &str) {
        let kill = Command::new("sh")
            .args([
                "-c",
                "kill -s \"$0\" \"$1\"",
                name,
                &self.child.id().to_string(),
            ])
            .status();
        assert!(kill.unwrap().success());
    }

    #[track_caller]
    pub fn wait(mut self) -> Ran {
        let status = eventually("the command to end", || self.child.try_wait().unwrap());
        let ran = Ran {
            code: status.code().unwrap_or(-1),
            stdout: self.result(),
            stderr: self.progress(),
        };
        // The second is how the first begins in base64.
        for secret in ["lab-secret-", "bGFiLXNlY3JldC", "PRIVATE KEY"] {
            assert!(!ran.stderr.contains(secret), "{}", ran.stderr);
            assert!(
                self.shows_secrets || !ran.stdout.contains(secret),
                "{}",
                ran.stdout
            );
        }
        ran
    }
}

/// Dropping it sends SIGKILL.
impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("the product's progress:\n{}", self.progress());
        }
    }
}
