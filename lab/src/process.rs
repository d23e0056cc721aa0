//! Finding, starting and ending the real programs.

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};
use tokio::process::{Child, Command};

const NEEDED: [&str; 3] = ["etcd", "kube-apiserver", "kube-controller-manager"];

/// The folder that holds etcd and the Kubernetes programs.
pub fn tools() -> Result<PathBuf> {
    let var = |name| {
        env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let cache = var("REPLACE_NODE_CACHE").or_else(|| {
        let base = var("XDG_CACHE_HOME").or_else(|| Some(var("HOME")?.join(".cache")))?;
        Some(base.join("replace-node"))
    });
    let candidates: Vec<PathBuf> = match var("LAB_TOOLS") {
        Some(chosen) => vec![chosen],
        None => cache
            .map(|dir| dir.join("lab-bin"))
            .into_iter()
            .chain(var("KUBEBUILDER_ASSETS"))
            .collect(),
    };
    match candidates
        .iter()
        .find(|dir| NEEDED.iter().all(|tool| dir.join(tool).exists()))
    {
        Some(dir) => Ok(std::path::absolute(dir)?),
        None => bail!(
            "none of {candidates:?} holds {}; run `scripts/tools.sh lab`, or set LAB_TOOLS",
            NEEDED.join(", ")
        ),
    }
}

/// Starts a program in the daemon's process group. Dropping the child kills it.
pub fn spawn(program: &Path, args: &[String], log: &Path) -> Result<Child> {
    let log = fs::File::options().create(true).append(true).open(log)?;
    Command::new(program)
        .args(args)
        // The caller's ETCD_* and proxy settings must not reach the cluster.
        .env_clear()
        // Trades memory for processor time, which is the scarcer in a test run.
        .env("GOGC", "400")
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .kill_on_drop(true)
        .spawn()
        .with_context(|| format!("cannot start {}", program.display()))
}

pub fn signal(pid: u32, signal: Signal) {
    if let Some(pid) = i32::try_from(pid).ok().and_then(Pid::from_raw) {
        // A process that has ended meanwhile needs no signal.
        let _ = kill_process(pid, signal);
    }
}

fn all() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn parent_of(pid: u32) -> Option<u32> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()
}

/// Kills a child and its descendants. Each is stopped first, so that it starts no more.
pub fn end_tree(pid: u32) {
    signal(pid, Signal::STOP);
    let children = Vec::from_iter(all().filter(|&other| parent_of(other) == Some(pid)));
    children.into_iter().for_each(end_tree);
    signal(pid, Signal::KILL);
}

/// The process group of a process that has not ended.
pub fn group_of(pid: u32) -> Option<u32> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    (fields.next()? != "Z").then(|| fields.nth(1)?.parse().ok())?
}

/// The other processes of the lab in `dir`. The working folder guards against a reused ID.
pub fn of_lab(dir: &Path, group: u32) -> Vec<u32> {
    let dir = dir.canonicalize().unwrap_or_else(|_| dir.into());
    let own = group == std::process::id();
    let works_here =
        |pid| fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd.starts_with(&dir));
    all()
        .filter(|&pid| pid != std::process::id() && group_of(pid) == Some(group))
        .filter(|&pid| own || works_here(pid))
        .collect()
}

/// Kills the lab's other processes, stopped ones included, and waits for them to end.
pub fn end_lab(dir: &Path, group: u32) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(20);
    let mut killed = Vec::new();
    loop {
        killed.extend(of_lab(dir, group));
        killed.retain(|&pid| group_of(pid) == Some(group));
        if killed.is_empty() {
            return Ok(());
        }
        if Instant::now() > deadline {
            bail!("processes {killed:?} did not end");
        }
        killed.iter().for_each(|&pid| signal(pid, Signal::KILL));
        std::thread::sleep(Duration::from_millis(30));
    }
}
