//! Kills the product around its writes, and resumes it.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::support::{Lab, Running, Tap, TappedWrite, is_sweep};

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
                // Not what is done, since that may hold the time.
                journal["done"].as_array().map_or(0, Vec::len),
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

/// [`killed_around_writes`], with no write that is always taken.
pub fn killed_around_some_writes(lab: &Lab, command: &[&str], again: &[&str]) {
    killed_around_writes(lab, (command, again), |_| false);
}
/// Kills the process just before and just after its writes, and runs `again` each time from an
/// empty home folder. It takes every ninth chance and those that `always` picks, or in a sweep
/// every one. Returns the chances.
pub fn killed_around_writes(
    lab: &Lab,
    (command, again): (&[&str], &[&str]),
    always: fn(&str) -> bool,
) -> HashSet<String> {
    let stride = if is_sweep() { 1 } else { 9 };
    let mut tap = Tap::attach(lab);
    let (mut seen, mut opened, mut kills) = (HashSet::new(), false, 0);
    let mut run = Some(through_tap(lab, command));
    let deadline = Instant::now() + Duration::from_secs(1500);
    loop {
        assert!(
            Instant::now() < deadline,
            "no end in sight after {kills} kills"
        );
        if let Some(write) = tap.next() {
            opened |= write.after() && write.journal().is_some();
            let first = identity(&write).filter(|identity| seen.insert(identity.clone()));
            if first.is_some_and(|identity| seen.len() % stride == 0 || always(&identity)) {
                kills += 1;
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
            println!("{command:?}: {kills} kills");
            assert!(seen.len() >= 9, "{seen:#?}");
            return seen;
        }
    }
}
