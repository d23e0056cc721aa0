//! What an operations centre needs: monitoring, notifications, papers, and backups that leave the machine.

mod backups;
mod monitoring;
mod night;

use crate::offline::Ran;
use crate::support::{Lab, Running};

#[track_caller]
fn run_with(lab: &Lab, variables: &[(&str, &str)], args: &[&str]) -> Ran {
    Running::start(lab.command(args).envs(variables.iter().copied())).wait()
}
