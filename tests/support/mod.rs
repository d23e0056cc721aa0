//! A lab for one test. It is judged through the API and etcdctl alone, and its harm log must be
//! empty when the test ends.

mod api;
mod etcd;
mod hardware;
pub mod kills;
pub mod peers;
mod pinning;
pub mod readme;
mod replaced;
mod running;
pub mod s3;
pub mod webhook;
#[macro_use]
pub mod scenario;
mod tap;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub use replaced::Before;
pub use running::Running;
pub use tap::{Tap, Write as TappedWrite};

use crate::offline::{Ran, upstream};

pub const MACHINE_API: &str = "--namespace=openshift-machine-api";
pub const OVERRIDE: &str = "useUnsupportedUnsafeNonHANonProductionUnstableEtcd";

pub struct Lab {
    dir: TempDir,
    /// The variables of the lab's `env` file, as a shell reads them.
    variables: Vec<(String, String)>,
    api: api::Api,
}

/// The product's PATH: the system's programs, and ipmitool.
pub fn program_path() -> String {
    std::env::var("IPMI_TOOLS")
        .map(|folder| format!("{folder}:"))
        .unwrap_or_default()
        + "/usr/bin:/bin"
}

/// Whether this is `make sweep`, in which the long tests take every case and not a sample.
pub fn is_sweep() -> bool {
    std::env::var_os("SWEEP").is_some()
}

fn lab_program() -> PathBuf {
    Path::new(env!("CARGO_BIN_EXE_replace-node")).with_file_name("lab")
}

#[track_caller]
fn succeed(command: &mut Command) -> String {
    let output = command
        .output()
        .expect("`make build` builds the lab and fetches its tools");
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// Polls until `probe` gives something.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(300);
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(200));
    }
}

impl Lab {
    /// `lab up` with these options, on the upstream CRDs where they are at hand.
    pub fn up(options: &[&str]) -> Self {
        // If it does not come up, its logs say why.
        let mut dir = tempfile::Builder::new()
            .prefix("lab")
            .disable_cleanup(true)
            .tempdir()
            .unwrap();
        let mut up = pinning::confined(&lab_program());
        up.args([
            "up",
            "--owner-pid",
            &std::process::id().to_string(),
            "--dir",
        ])
        .arg(dir.path())
        .args(options);
        if std::env::var_os("REPLACE_NODE_UPSTREAM").is_some() {
            up.arg("--crds").arg(upstream("crds"));
        }
        succeed(&mut up);
        dir.disable_cleanup(false);
        let exported = succeed(
            Command::new("sh")
                .args(["-c", ". \"$0\" && env"])
                .arg(dir.path().join("env")),
        );
        let variables: Vec<(String, String)> = (exported
            .lines()
            .filter_map(|line| line.split_once('=')))
        .filter(|(name, _)| ["PATH", "KUBECONFIG"].contains(name) || name.starts_with("ETCDCTL_"))
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
        let (_, kubeconfig) = variables
            .iter()
            .find(|(name, _)| name == "KUBECONFIG")
            .unwrap();
        Self {
            api: api::Api::new(kubeconfig),
            dir,
            variables,
        }
    }

    /// A path in the lab's folder, as text for a command line.
    pub fn path(&self, name: &str) -> String {
        self.dir.path().join(name).display().to_string()
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Writes a file in the lab's folder, and gives its path.
    pub fn file(&self, name: &str, content: &str) -> String {
        fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    /// Runs `lab ARGS`, such as `["set", "approver", "off"]`.
    #[track_caller]
    pub fn control(&self, args: &[&str]) -> String {
        succeed(
            Command::new(lab_program())
                .args(args)
                .env("LAB_DIR", self.dir.path()),
        )
    }

    #[track_caller]
    pub fn fault(&self, fault: &str, node: &str) {
        self.control(&["fault", fault, node]);
    }

    /// kubectl, etcdctl or another program, aimed at this lab.
    pub fn tool(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .envs(self.variables.clone())
            .env("HOME", self.dir.path());
        command
    }

    /// kubectl's output, or `None` if it failed, as it does while etcd restarts.
    pub fn try_kubectl(&self, args: &[&str]) -> Option<String> {
        let output = self
            .tool("kubectl")
            .arg("--request-timeout=20s")
            .args(args)
            .output()
            .unwrap();
        output
            .status
            .success()
            .then(|| String::from_utf8(output.stdout).unwrap())
    }

    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> String {
        succeed(self.tool("kubectl").arg("--request-timeout=60s").args(args))
    }

    /// `kubectl get ARGS -o json`; null for an object that does not exist.
    #[track_caller]
    pub fn get(&self, args: &[&str]) -> Value {
        eventually(&format!("get {args:?}"), || self.api.get(args))
    }

    #[track_caller]
    pub fn list(&self, args: &[&str]) -> Vec<Value> {
        self.get(args)["items"]
            .as_array()
            .cloned()
            .unwrap_or_default()
    }

    #[track_caller]
    pub fn apply(&self, object: &Value) {
        self.api.apply(object);
    }

    /// `kubectl patch ARGS` with a merge patch.
    #[track_caller]
    pub fn patch(&self, args: &[&str], patch: &Value) {
        self.api.patch(args, patch);
    }

    /// The product, with nothing but the lab's kubeconfig and a home folder that is new and empty.
    pub fn command(&self, args: &[&str]) -> Command {
        let home = tempfile::Builder::new()
            .prefix("home")
            .tempdir_in(self.dir.path())
            .unwrap()
            .keep();
        let mut command = Command::new(env!("CARGO_BIN_EXE_replace-node"));
        command
            .args(args)
            .env_clear()
            .env("KUBECONFIG", self.path("kubeconfig"));
        command
            .env("PATH", self.path("operator-bin:") + &program_path())
            .env("HOME", &home)
            .current_dir(home)
            .stdin(Stdio::null());
        command
    }

    pub fn spawn(&self, args: &[&str]) -> Running {
        Running::start(&mut self.command(args))
    }

    /// Runs the product to its end. No secret may be in its output.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Ran {
        self.spawn(args).wait()
    }

    /// Every write so far by the operator, to the API server or to a BMC.
    pub fn writes(&self) -> Vec<String> {
        let audit = self.read("audit.log");
        let events = audit
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let api = events
            .filter(|event| {
                event["user"]["username"] == "operator" && event["stage"] != "RequestReceived"
            })
            .map(|event| {
                format!(
                    "{} {}",
                    event["verb"].as_str().unwrap(),
                    event["requestURI"].as_str().unwrap()
                )
            })
            .filter(|write| {
                [
                    "selfsubjectaccessreviews",
                    "selfsubjectreviews",
                    "/portforward",
                    "dryRun=All",
                ]
                .iter()
                .all(|harmless| !write.contains(harmless))
            });
        api.chain(self.power_calls()).collect()
    }

    /// Empties the harm log, and gives its lines once it has `count` of them.
    #[track_caller]
    pub fn take_harm(&self, count: usize) -> String {
        let log = eventually("the harm", || {
            Some(self.read("harm.log")).filter(|log| log.lines().count() >= count)
        });
        assert_eq!(log.lines().count(), count, "{log}");
        self.file("harm.log", "");
        log
    }

    /// For a test that has set the quorum override itself, as a person or release 0.1.0 would. That
    /// restarts the survivors, and no other harm is accepted.
    #[track_caller]
    pub fn take_restarts_under_an_earlier_override(&self) {
        let log = self.read("harm.log");
        assert!(
            log.lines()
                .all(|line| line.contains("needlessly on two voters")),
            "{log}"
        );
        self.file("harm.log", "");
    }

    /// Runs the product, and asserts its exit status, its words, and that it wrote nothing.
    #[track_caller]
    pub fn changes_nothing(&self, args: &[&str], code: i32, phrases: &[&str]) -> Ran {
        let before = self.writes();
        let ran = self.run(args);
        ran.shows(code, phrases);
        assert_eq!(self.writes(), before, "{args:?} wrote");
        ran
    }

    /// The one backup under `folder`.
    pub fn backup_in(folder: &str) -> PathBuf {
        let entries = fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let backups: Vec<_> = entries.filter(|path| path.is_dir()).collect();
        assert_eq!(backups.len(), 1, "{backups:?}");
        backups[0].clone()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let _ = Command::new(lab_program())
            .arg("down")
            .env("LAB_DIR", self.dir.path())
            .output();
        let harm =
            fs::read_to_string(self.path("harm.log")).unwrap_or_else(|error| error.to_string());
        let failed = scenario::take_failed();
        if std::thread::panicking() || !failed.is_empty() {
            self.dir.disable_cleanup(true);
            eprintln!(
                "the lab's logs are in {}; harm: {harm:?}",
                self.dir.path().display()
            );
        }
        if std::thread::panicking() {
            return;
        }
        assert!(failed.is_empty(), "these scenarios failed: {failed:?}");
        assert_eq!(harm, "", "the harm log");
        assert!(
            !self.read("audit.log").contains("lab-secret-"),
            "a secret is in a journal or an event"
        );
    }
}
