//! Runs the commands that need no cluster, in an empty environment.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    /// The result of a run that succeeded.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.code, 0, "{self:#?}");
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// As `says`, for phrases on either stream.
    #[track_caller]
    pub fn shows(&self, code: i32, phrases: &[&str]) {
        let both = format!("{}{}", self.stdout, self.stderr);
        assert_eq!(self.code, code, "{both}");
        for phrase in phrases {
            assert!(both.contains(phrase), "no {phrase:?} in:\n{both}");
        }
    }

    #[track_caller]
    pub fn says(&self, code: i32, phrases: &[&str]) {
        assert_eq!(self.code, code, "{}", self.stderr);
        for phrase in phrases {
            assert!(
                self.stderr.contains(phrase),
                "no {phrase:?} in:\n{}",
                self.stderr
            );
        }
    }
}

pub fn run(args: &[&str], variables: &[(&str, &str)]) -> Ran {
    let mut command = Command::new(env!("CARGO_BIN_EXE_replace-node"));
    command
        .args(args)
        .env_clear()
        .envs(variables.iter().copied());
    let output = command.output().unwrap();
    Ran {
        code: output.status.code().unwrap(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

/// `manifests -o json --show-secrets` on a file.
pub fn manifests(inventory: &Path, more: &[&str]) -> Ran {
    let args = [
        "manifests",
        "-o",
        "json",
        "--show-secrets",
        "--inventory",
        inventory.to_str().unwrap(),
    ];
    run(&[&args, more].concat(), &[])
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("fixtures/inventories")
        .join(name)
}

/// A path in the data that is not ours to ship. A test that needs it is marked `ignore`.
pub fn upstream(path: &str) -> PathBuf {
    let root = std::env::var_os("REPLACE_NODE_UPSTREAM").expect("REPLACE_NODE_UPSTREAM is set");
    let found = Path::new(&root).join(path);
    assert!(found.exists(), "REPLACE_NODE_UPSTREAM has no {path}");
    found
}

/// The rows of a tab-separated file, as objects keyed by its header.
pub fn tsv(path: &Path) -> Vec<Value> {
    let text = std::fs::read_to_string(path).unwrap();
    let mut lines = text.lines().filter(|line| !line.starts_with('#'));
    let header: Vec<_> = lines.next().unwrap().split('\t').collect();
    let rows: Vec<Value> = lines
        .map(|line| header.iter().copied().zip(line.split('\t')).collect())
        .collect();
    assert!(!rows.is_empty());
    rows
}
