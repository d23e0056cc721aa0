//! What a BMC says is wrong with a server. These are warnings, since a broken server has to be fenced too.

use std::time::Duration;

use crate::model::{Code, Disk, Finding, RootHints, System, Time, all_of};

/// Most servers have old critical entries, such as an open lid.
const RECENT: Duration = Duration::from_secs(30 * 24 * 3600);

/// `whose` is a node's name or other words for the server. The whole log is of interest if it `is_down`.
pub fn faults(whose: &str, system: &System, is_down: bool, now: Time) -> Vec<Finding> {
    let (faults, mut findings) = (system.health.faults(), Vec::new());
    let recent = |time: Time| time <= now && now.since(time) < RECENT;
    let log = system
        .health
        .log
        .iter()
        .filter(|entry| is_down || !faults.is_empty() || entry.time.is_some_and(recent));
    if !faults.is_empty() {
        findings.push(Finding::warning(
            Code::HardwareFault,
            format!("The BMC of {whose} reports: {}.", faults.join("; ")),
            "An installation does not repair hardware. Have the server checked, or use another.",
        ));
    }
    let log = all_of(log);
    if !log.is_empty() {
        findings.push(Finding::warning(
            Code::BmcLog,
            format!("The last critical entries in the BMC log of {whose} are {log}."),
            "See whether they explain a fault. They may be old, and the BMC's clock may be wrong.",
        ));
    }
    if !system.gaps.is_empty() {
        let evidence = format!(
            "The BMC of {whose} could not be read in full, so a failed part may be missed: {}.",
            system.gaps.join("; ")
        );
        findings.push(Finding::warning(
            Code::BmcReply,
            evidence,
            "If that matters, look at the BMC's own pages.",
        ));
    }
    if system.read_only {
        findings.push(Finding::warning(
            Code::BmcReadOnly,
            format!(
                "The BMC account for {whose} has the role ReadOnly, so it may not change the power."
            ),
            "Use an account with the Operator or Administrator role.",
        ));
    }
    findings
}

/// `disk` is what `hint` is known to pick.
pub fn root_disk(system: &System, hint: &RootHints, disk: Option<&Disk>) -> Option<Finding> {
    let identifiers = hint.identifiers();
    let same_serial =
        |a: &Option<String>, b: &str| a.as_ref().is_some_and(|a| a.eq_ignore_ascii_case(b));
    let is_root = |listed: &&Disk| match disk {
        Some(disk) => {
            listed.is_same(disk)
                || disk
                    .serial
                    .as_ref()
                    .is_some_and(|serial| same_serial(&listed.serial, serial))
        }
        None if identifiers.is_empty() => system.disks.len() == 1 && system.disks[0] == **listed,
        None => identifiers.matches(listed),
    };
    let members: Vec<_> = system
        .disks
        .iter()
        .filter(is_root)
        .flat_map(|volume| &volume.members)
        .collect();
    let failed = system.health.failed_disks.iter().find(|failed| {
        is_root(failed)
            || members
                .iter()
                .any(|member| same_serial(&failed.serial, member))
    })?;
    Some(Finding::warning(
        Code::RootDiskFailed,
        format!(
            "The root device {hint} is on a disk that has failed or is about to, says the BMC: {failed}."
        ),
        "Change the disk first, or name another with --root-device.",
    ))
}
