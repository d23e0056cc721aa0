//! `recover` and `restore`, over a real SSH server on each master.

mod open_run;
mod recover;
mod restore;
mod together;

use serde_json::{Value, json};

use crate::offline::Ran;
use crate::pools::program;
use crate::support::kills::identity;
use crate::support::{Lab, Running, Tap, eventually, is_sweep, program_path};

/// A recovery's journal is a local file, so all its commands share one folder.
fn command(lab: &Lab, args: &[&str]) -> std::process::Command {
    let mut command = lab.command(args);
    if args[0] != "resume" && args[0] != "backup" {
        command.args(["--ssh-config", &lab.path("ssh_config")]);
    }
    command.env("XDG_STATE_HOME", lab.path("state"));
    command
}

fn run(lab: &Lab, args: &[&str]) -> Ran {
    Running::start(&mut command(lab, args)).wait()
}

/// As `Ran::says`, in the result or in the progress.
#[track_caller]
fn shows(ran: &Ran, code: i32, phrases: &[&str]) {
    let both = Ran {
        code: ran.code,
        stdout: String::new(),
        stderr: format!("{}{}", ran.stderr, ran.stdout),
    };
    both.says(code, phrases);
}
/// The scripts that have forced or restored etcd.
fn scripts(lab: &Lab) -> String {
    std::fs::read_to_string(lab.path("scripts.log")).unwrap_or_default()
}

/// Asserts that nothing was done to a BMC or a master.
#[track_caller]
fn changes_nothing(lab: &Lab, args: &[&str], code: i32, phrases: &[&str]) -> Ran {
    let masters = || {
        let touched = lab
            .tool("find")
            .arg(lab.path("servers"))
            .args(["-name", "replace-node", "-o", "-name", "etcd-pod.yaml"])
            .output();
        (touched.unwrap().stdout, lab.power_calls(), scripts(lab))
    };
    let (before, ran) = (masters(), run(lab, args));
    shows(&ran, code, phrases);
    assert_eq!(masters(), before);
    ran
}

#[track_caller]
fn by_hand(lab: &Lab, master: &str, line: &str) {
    let ssh = lab
        .tool("ssh")
        .args(["-F", &lab.path("ssh_config"), master, line])
        .output()
        .unwrap();
    assert!(ssh.status.success(), "{ssh:?}");
}

fn write(lab: &Lab, name: &str) {
    lab.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}));
}

fn exists(lab: &Lab, name: &str) -> bool {
    !lab.get(&["configmap", name]).is_null()
}

fn etcd(lab: &Lab, master: &str, args: &[&str]) -> Option<Value> {
    let output = lab
        .etcdctl(master)
        .args(args)
        .args(["-w", "json", "--command-timeout=3s"])
        .output()
        .unwrap();
    serde_json::from_slice(&output.stdout)
        .ok()
        .filter(|_| output.status.success())
}

/// Waits until each of these has every write so far.
fn await_copies(lab: &Lab, masters: &[&str]) {
    for master in masters {
        eventually(master, || etcd(lab, master, &["get", "health"]));
    }
}

/// A plan has this proof only if the BMC has accepted the password in the host's Secret.
#[track_caller]
fn assert_login_works(lab: &Lab, node: &str) {
    let ran = lab.run(&["maintain", node, "--dry-run"]);
    shows(&ran, ran.code, &["the BMC is this node's"]);
}

#[track_caller]
fn assert_whole(lab: &Lab, voters: usize) {
    let members = lab.members();
    assert_eq!(
        members
            .iter()
            .filter(|member| member["isLearner"] != true)
            .count(),
        voters,
        "{members:?}"
    );
    await_copies(
        lab,
        &Vec::from_iter(
            members
                .iter()
                .map(|member| member["name"].as_str().unwrap()),
        ),
    );
    assert_eq!(
        lab.get(&["etcd", "cluster"])["spec"]["unsupportedConfigOverrides"],
        Value::Null
    );
    lab.assert_tidy();
}

/// Kills its caller just before a command that changes a master, and the next time just after.
const KILLING_SSH: &str = r#"#!/bin/bash
case "${*: -1}" in
  *systemd-run*|*sha256sum*|*' mv '*|*'tar -'*) mark=$0.$(echo "${*: -2}" | cksum | tr -d ' ') ;;
  *) exec /usr/bin/ssh "$@" ;;
esac
if mkdir "$mark.before" 2>/dev/null; then kill -9 $PPID; exit; fi
/usr/bin/ssh "$@"; status=$?
if mkdir "$mark.after" 2>/dev/null; then kill -9 $PPID; fi
exit $status
"#;

fn path_with_killing_ssh(lab: &Lab) -> String {
    std::fs::create_dir_all(lab.path("bin")).unwrap();
    program(lab, "bin/ssh", KILLING_SSH);
    format!("{}:{}", lab.path("bin"), program_path())
}

/// Kills a recovery before and after each of its actions on a master, a BMC and the API, and
/// resumes it. Of the ordinary runs within it, only a sweep takes every write. Gives the last
/// process's output, and the number of kills.
fn killed_around_actions(lab: &Lab, args: &[&str]) -> (Ran, usize) {
    let path = path_with_killing_ssh(lab);
    let start = |args: &[&str]| {
        let mut command = command(lab, args);
        command.args([
            "--yes",
            "--lease-duration=2s",
            "--kubeconfig",
            &lab.path("tap.kubeconfig"),
        ]);
        Running::start(command.env("PATH", &path))
    };
    let (mut tap, mut running) = (Tap::attach(lab), Some(start(args)));
    let (mut seen, mut kills, mut delegated) = (std::collections::HashSet::new(), 0, false);
    loop {
        if let Some(write) = tap.next() {
            delegated |= write.path.contains("/secrets") || write.journal().is_some();
            let first = identity(&write).is_some_and(|identity| seen.insert(identity));
            if !first || (delegated && !is_sweep() && seen.len() % 71 != 0) {
                tap.answer("go");
                continue;
            }
            drop(running.take());
            tap.answer("drop");
        } else if let Some(ended) = running.take_if(|running| running.ended()) {
            let ran = ended.wait();
            if ran.code != -1 && !ran.stderr.contains("is driving this run.") {
                return (ran, kills);
            }
        } else {
            continue;
        }
        kills += 1;
        running = Some(start(&["resume"]));
    }
}
