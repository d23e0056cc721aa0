//! Keeps a lab's servers on one processor core while other labs use the others.
//!
//! A request passes through five of a lab's processes. Spread over busy cores, they lose time by
//! waking and interrupting each other. The product is not confined.

use std::path::Path;
use std::process::Command;

use rustix::thread::{CpuSet, sched_getaffinity};

/// `program` and its children on the core of this test. Only nextest says which that is.
pub fn confined(program: &Path) -> Command {
    let Ok(slot) = std::env::var("NEXTEST_TEST_GLOBAL_SLOT") else {
        return Command::new(program);
    };
    let allowed = sched_getaffinity(None).unwrap();
    let cores: Vec<_> = (0..CpuSet::MAX_CPU)
        .filter(|&core| allowed.is_set(core))
        .collect();
    let core = cores[slot.parse::<usize>().unwrap() % cores.len()];
    let mut command = Command::new("taskset");
    command
        .args(["--cpu-list", &core.to_string(), "chrt", "--batch", "0"])
        .arg(program);
    command
}
