//! Kills the product around its writes, and resumes it.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::support::{Lab, Running, Tap, TappedWrite};

/// What tells one write from another, whichever process makes it. `None` for a write that only
/// moves the lease, of which there is no end.
pub fn identity(write: &TappedWrite) -> Option<String> {
    let what = match write.journal() {
        Some(journal) if write.method == "PUT" => {
            let entries = journal["entries"]
                .as_array()?
                .iter()
                .filter(|entry| entry["kind"] != "run");
            let holds = journal["holds"].as_array()?.len();
            format!(
                "{} {holds} {} {} {}",
                entries.count(),
                journal["done"],
                journal["backup"].is_null(),
                journal["state"]
            )
        }
        Some(_) => write.body["metadata"]["labels"]["replace-node.dev/record"].to_string(),
        None if write.path.ends_with("/events") => {
            write.body["message"].as_str()?.split(':').take(2).collect()
        }
        None if write.method == "PATCH" => format!(
            "{} {}",
            write.body["spec"], write.body["metadata"]["annotations"]
        ),
        None => write.body["metadata"]["labels"]["replace-node.dev/record"].to_string(),
    };
    // Names hold the run's ID, and a run that dies before its journal is begun again.
    let path = write.path.split("replace-node-cu-").next()?;
    Some(format!(
        "{} {} {} {path} {what}",
        write.when, write.target, write.method
    ))
}

pub fn through_tap(lab: &Lab, args: &[&str]) -> Running {
    lab.spawn(
        &[
            args,
            &[
                "--yes",
                "--lease-duration",
                "2s",
                "--kubeconfig",
                &lab.path("tap.kubeconfig"),
            ],
        ]
        .concat(),
    )
}

/// Kills the process just before and just after each of its writes, resuming every time from
/// an empty home folder.
pub fn killed_around_every_write(lab: &Lab, command: &[&str]) -> HashSet<String> {
    killed(lab, (command, &["resume"]), 1)
}

/// The same, with `again` after each kill. It kills at every ninth chance, or with `SWEEP` set
/// at every one.
pub fn killed_around_some_writes(lab: &Lab, command: &[&str], again: &[&str]) -> HashSet<String> {
    let stride = if std::env::var_os("SWEEP").is_some() {
        1
    } else {
        9
    };
    let seen = killed(lab, (command, again), stride);
    println!("{command:?}: {} kills", seen.len() / stride);
    assert!(seen.len() >= 9, "{seen:#?}");
    seen
}

fn killed(lab: &Lab, (command, again): (&[&str], &[&str]), stride: usize) -> HashSet<String> {
    let mut tap = Tap::attach(lab);
    let (mut seen, mut opened) = (HashSet::new(), false);
    let mut run = Some(through_tap(lab, command));
    let deadline = Instant::now() + Duration::from_secs(1500);
    loop {
        assert!(
            Instant::now() < deadline,
            "no end in sight after {} kills",
            seen.len()
        );
        if let Some(write) = tap.next() {
            opened |= write.after() && write.journal().is_some();
            if identity(&write).is_some_and(|identity| seen.insert(identity))
                && seen.len() % stride == 0
            {
                drop(run.take());
                tap.answer("drop");
                run = Some(through_tap(lab, if opened { again } else { command }));
            } else {
                tap.answer("go");
            }
        } else if let Some(ended) = run.take_if(|run| run.ended()) {
            let ran = ended.wait();
            // The dead process's last renewal may land after its successor's first look.
            if ran.code == 3 && ran.stderr.contains("is driving this run") {
                run = Some(through_tap(lab, again));
                continue;
            }
            ran.says(0, &[]);
            return seen;
        }
    }
}
