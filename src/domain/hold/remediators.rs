//! Another remediator that is at work on the node. A pause does not end what has begun, and a
//! remediator may power a fenced server on again.

use crate::domain::objects::patch::pause_reason;
use crate::model::{
    ABORT, Code, Command, Facts, Finding, HealthCheck, Journal, Kind, Labels, Machine, NodeName,
    Remediation, RunId, Unknown, Waivers,
};

pub fn competitor(
    node: &NodeName,
    facts: &Facts,
    waivers: &Waivers,
) -> Result<Option<Finding>, Unknown> {
    let checks = facts.health_checks.all()?;
    let ours = |remediation: &Remediation| remediation.kind == Kind::NodeReplacement.to_string();
    let mut begun = checks.iter().flat_map(|check| {
        check
            .remediations
            .iter()
            .map(move |remediation| (check, remediation))
    });
    let found = |evidence: String, next: String| {
        let finding = Finding::blocker(Code::RemediationRunning, evidence, next);
        Ok(Some(finding.unless_waived(
            waivers.ignore_remediation,
            "--ignore-remediation",
        )))
    };
    if let Some((check, other)) =
        begun.find(|(_, remediation)| remediation.node == *node && !ours(remediation))
    {
        let Remediation {
            kind,
            namespace,
            name,
            ..
        } = other;
        return found(
            format!(
                "{} is remediating {node} through {kind} {namespace}/{name}, which could power the server on again.",
                check.target
            ),
            format!(
                "Let it finish; or pause {} and run `oc -n {namespace} delete {kind} {name}`.",
                check.target
            ),
        );
    }
    // Cluster API's check keeps no list. It makes a remediation for each Machine that has failed.
    let mut external = checks
        .iter()
        .filter(|check| check.target.kind == Kind::CapiHealthCheck && check.external);
    let has_begun = |check: &&HealthCheck| {
        let mut machines = facts.machines.all().unwrap_or_default().iter();
        machines.any(|own| {
            own.node.as_ref() == Some(node)
                && own.has_failed_health_check
                && check.selector.matches(&own.meta.labels)
        })
    };
    if let Some(check) = external.find(has_begun) {
        return found(
            format!(
                "{} has handed the Machine of {node} to its remediation template, which could power the server on again.",
                check.target
            ),
            format!(
                "Let it finish; or pause {}, and delete the remediation that has the Machine's name.",
                check.target
            ),
        );
    }
    // A NodeHealthCheck takes the Lease on behalf of the remediator that it has asked, which may
    // be this tool.
    let asked_us = |check: &HealthCheck, holder: &str| {
        holder == format!("{}-{}", check.target.kind, check.target.name)
            && check
                .remediations
                .iter()
                .any(|remediation| remediation.node == *node)
    };
    let held = facts.remediation_leases.all()?.iter().find(|lease| {
        lease.node == *node
            && lease.expires > facts.now
            && !checks.iter().any(|check| asked_us(check, &lease.holder))
    });
    match held {
        Some(lease) => found(
            format!(
                "{} holds Lease {} on {node} until {}, and could power the server on again.",
                lease.holder, lease.name, lease.expires
            ),
            "Wait until it has finished, or end its work on the node.".into(),
        ),
        None => Ok(None),
    }
}

/// A health check that has deleted the Machine is about to have its server wiped or released.
pub fn machine_deleted(node: &NodeName, machine: Option<&Machine>) -> Option<Finding> {
    machine
        .is_none_or(|machine| machine.meta.deleting)
        .then(|| {
            Finding::blocker(
                Code::RemediationRunning,
                format!("The Machine of {node} has been deleted, so the node would not come back."),
                advice![
                    "If a run is open, end it with ",
                    ABORT,
                    ". Then replace the node."
                ],
            )
        })
}

/// A MachineHealthCheck can hold only one pause. If that is another run's, the check starts again
/// when that run ends, while this server is still off.
pub fn borrowed_pause(
    labels: &Labels,
    run: &RunId,
    facts: &Facts,
) -> Result<Option<Finding>, Unknown> {
    let (own, any) = (pause_reason(run), pause_reason(&RunId::default()));
    let mut checks = facts.health_checks.all()?.iter().filter(|check| {
        check.target.kind != Kind::NodeHealthCheck && check.selector.matches(labels)
    });
    Ok(checks.find_map(|check| {
        let by = check.paused_by.iter().find(|by| by.starts_with(&any) && **by != own)?;
        Some(Finding::blocker(
            Code::RunInProgress,
            format!("{} is paused by {by}. When that run ends, the check would delete this node's Machine.", check.target),
            "Finish that run first; `replace-node status` shows it.",
        ))
    }))
}

/// With its health checks running again, a node that has not come back would be remediated at once.
pub fn may_abort(open: &Journal, forget: bool) -> Result<(), Finding> {
    if forget || !open.is_out_for_work() {
        return Ok(());
    }
    let name = open.plan.subject();
    Err(Finding::blocker(
        Code::NodeInMaintenance,
        format!(
            "{name} has not come back from maintenance. An abort would let health checks delete its Machine."
        ),
        advice![
            "To bring it back, run ",
            Command::EndMaintenance(NodeName::trusted(name)),
            ". To give up and replace it, run ",
            Command::Other(format!("abort {name} --forget")),
            "."
        ],
    ))
}
