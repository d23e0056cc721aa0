//! What a `recover` or `restore` command asks for: a new run, or a change to the open one.

use std::path::PathBuf;
use std::time::Duration;

use super::{check_names, unwatched};
use crate::domain::survey::assessment::Assessment;
use crate::model::{
    Code, Finding, Recovery, RecoveryPlan, RecoveryRequest, SshOptions, all_of, minutes, span,
};

/// The flags as they were given, with no default filled in.
#[derive(Clone, Default)]
pub struct RecoveryFlags {
    pub request: RecoveryRequest,
    pub no_restart: bool,
    /// The folder of the backup to go back to.
    pub backup: Option<PathBuf>,
}

impl RecoveryFlags {
    /// The request of a new run. A restore restarts no server.
    pub fn into_request(self) -> RecoveryRequest {
        let restarts = !self.no_restart && self.backup.is_none();
        let boot = self.request.boot_seconds.unwrap_or(minutes(15).as_secs());
        RecoveryRequest {
            boot_seconds: restarts.then_some(boot),
            ..self.request
        }
    }

    /// Whether they are of the same command as the open run.
    pub fn repeat(&self, open: &RecoveryPlan) -> bool {
        // On another machine the backup has another path, and the same name.
        open.backup.as_ref().map(|own| own.folder.file_name())
            == self.backup.as_ref().map(|folder| folder.file_name())
    }
}

pub struct Amendment {
    pub plan: RecoveryPlan,
    pub changes: Vec<String>,
    pub findings: Vec<Finding>,
}

/// A flag that is left out keeps its value.
pub fn amend(run: &Recovery, flags: &RecoveryFlags) -> Amendment {
    const ABANDON: &str = "Leave that flag out. Or end the run with --abandon, and start again.";
    let (open, given) = (&run.plan, &flags.request);
    let (mut plan, mut changes, mut out) = (open.clone(), Vec::new(), Assessment::default());
    let own = &mut plan.request;
    check_names(&mut out, &open.masters, given);
    let called = |name: &String| open.masters.iter().find(|master| master.is_called(name));

    let attested = open.masters.iter().filter(|master| {
        !open.is_attested(master) && given.assume_off.iter().any(|name| master.is_called(name))
    });
    let attested = Vec::from_iter(attested.map(|master| master.name.to_string()));
    if !attested.is_empty() {
        changes.push(format!("assume to be off: {}", all_of(&attested)));
        out.add(unwatched(&attested));
        own.assume_off.extend(attested);
    }

    if let Some(wanted) = given.survivor.as_ref().and_then(called) {
        // A restore has checked the backup against its master, and copies it there first.
        let planned = open.survivor.as_ref().filter(|_| open.backup.is_some());
        match planned.or(run.chosen().map(|(name, _)| name)) {
            Some(fixed) if *fixed != wanted.name => {
                let evidence = format!("The run has chosen {fixed}, and --survivor names another.");
                out.block(Code::AmendRefused, evidence, ABANDON);
            }
            None if open.survivor.is_none() => {
                let evidence = "The run's plan only restarts, so --survivor would have no effect.";
                out.block(Code::AmendRefused, evidence, ABANDON);
            }
            None if own.survivor.as_ref().and_then(called) != Some(wanted) => {
                changes.push(format!("start from {}", wanted.name));
                own.survivor.clone_from(&given.survivor);
            }
            _ => {}
        }
    }

    match (own.boot_seconds, given.boot_seconds) {
        (Some(_), _) if flags.no_restart => {
            changes.push("restart no member and no server".into());
            own.boot_seconds = None;
        }
        (Some(old), Some(new)) if old != new => {
            let limit = span(Duration::from_secs(new));
            changes.push(format!("give restarted servers {limit}"));
            own.boot_seconds = Some(new);
        }
        // It may have fenced a server since, which must stay off.
        (None, Some(_)) => out.block(
            Code::AmendRefused,
            "The run has --no-restart, so --boot-timeout would have no effect.",
            ABANDON,
        ),
        _ => {}
    }

    for name in given
        .end_maintenance
        .iter()
        .filter(|name| called(name).is_some_and(|master| open.is_in_maintenance(&master.name)))
    {
        changes.push(format!("the work on {name} is over"));
        own.end_maintenance.push(name.clone());
    }
    if given.no_reinstall && !own.no_reinstall {
        changes.push("install no dead master again".into());
        own.no_reinstall = true;
    }
    // With no names it would accept what no plan has shown.
    for name in given.accept_data_loss.iter().flatten() {
        let accepted = own.accept_data_loss.get_or_insert_default();
        if !accepted.contains(name) {
            changes.push(format!("accept the loss of {name}"));
            accepted.push(name.clone());
        }
    }
    let ssh = SshOptions {
        user: given.ssh.user.clone().or(own.ssh.user.clone()),
        key: given.ssh.key.clone().or(own.ssh.key.clone()),
        config: given.ssh.config.clone().or(own.ssh.config.clone()),
    };
    if ssh != own.ssh {
        changes.push("use the SSH flags that are given".into());
        own.ssh = ssh;
    }
    if given.trust.is_some() && given.trust != own.trust {
        changes.push("trust the BMCs as given, in the runs on the dead masters".into());
        own.trust.clone_from(&given.trust);
    }
    if !given.inventory.is_empty() && given.inventory != own.inventory {
        changes.push("use this inventory in the runs on the dead masters".into());
        own.inventory.clone_from(&given.inventory);
    }
    if given.iso.is_some() && given.iso != own.iso {
        changes.push("install the dead masters from this ISO".into());
        own.iso.clone_from(&given.iso);
    }
    plan.warnings.extend(out.warnings());
    Amendment {
        plan,
        changes,
        findings: out.findings,
    }
}
