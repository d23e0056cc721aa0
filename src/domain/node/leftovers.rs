//! What is left unfinished: holds that nobody is working to release, nodes that are taken out, and
//! Nodes that nothing manages.

use crate::domain::hold::paused_hosts::paused_by_restore;
use crate::domain::ledger::claims::run_in_progress;
use crate::domain::objects::metal3::{PAUSED, ROTATING, kept_off_by};
use crate::domain::objects::openshift::QUORUM_OVERRIDE;
use crate::domain::objects::patch::pause_reason;
use crate::domain::survey::assessment::Assessment;
use crate::domain::survey::chain::{self, Chain};
use crate::domain::survey::references::Links;
use crate::model::{
    Claim, Code, Facts, Finding, Journal, Node, Object, Operations, Role, RunId, Severity, State,
    TakenOut, Time, Uid, all_of, span,
};

/// The holds of runs that have stopped.
pub fn of_stopped_runs(runs: &[Journal]) -> Vec<Finding> {
    let idle = runs
        .iter()
        .filter(|run| run.state != State::Running && !run.holds.is_empty());
    let finding = |run: &Journal| {
        let holds: Vec<_> = run.holds.iter().map(|open| open.hold.to_string()).collect();
        let subject = run.plan.subject();
        if run.state == State::Maintenance {
            return Finding::warning(
                Code::NodeInMaintenance,
                format!("{subject} has been in maintenance since {}.", run.started),
                format!("When the work is finished, run `replace-node maintain {subject} --done`."),
            );
        }
        Finding::warning(
            Code::HoldLeftBehind,
            format!(
                "Run {} is {}, and holds: {}.",
                run.plan.run,
                run.state,
                holds.join("; ")
            ),
            run_in_progress(run).next,
        )
    };
    idle.map(finding).collect()
}

/// Changes that look like holds, and that no open run accounts for.
pub fn orphaned(facts: &Facts, open: &Operations) -> Vec<Finding> {
    let (runs, recovery) = (
        &open.runs,
        open.ledger.recovery().map(|(_, recovery)| recovery),
    );
    let held = |uid: &Uid| {
        let of_runs = runs
            .iter()
            .flat_map(|run| &run.holds)
            .map(|open| &open.hold);
        of_runs
            .chain(recovery.iter().flat_map(|recovery| &recovery.holds))
            .any(|hold| hold.target.uid == *uid)
    };
    // A task that is shown as open has its own advice.
    let in_task = |name: &str| {
        open.ledger.open_tasks().any(|task| {
            task.claims.contains(&Claim::Cluster) || task.names().any(|own| own == name)
        })
    };
    let left =
        |evidence: String, next: String| Finding::warning(Code::HoldLeftBehind, evidence, next);
    let mut findings = Vec::new();
    if let Ok(Some(operator)) = facts.etcd_operator.known()
        && operator.overridden()
        && !held(&operator.meta.uid)
    {
        findings.push(left(
            "etcd's quorum guard is overridden, and no run holds it.".into(),
            format!("With three healthy voters, remove spec.unsupportedConfigOverrides.{QUORUM_OVERRIDE} by `oc edit etcd cluster`."),
        ));
    }
    let ours = pause_reason(&RunId::default());
    for check in facts.health_checks.all().unwrap_or_default() {
        if let Some(reason) = check
            .paused_by
            .iter()
            .find(|by| by.starts_with(&ours) && !held(&check.target.uid))
        {
            findings.push(left(
                format!("{} is still paused by {reason}.", check.target),
                "Remove that pause from it.".into(),
            ));
        }
    }
    for host in facts
        .hosts
        .all()
        .unwrap_or_default()
        .iter()
        .filter(|host| !held(&host.meta.uid) && !in_task(&host.meta.name))
    {
        let unused = !host.deploying
            && runs
                .iter()
                .all(|run| !run.plan.names().contains(&host.meta.name.as_str()));
        if host
            .consumer
            .as_ref()
            .is_some_and(|name| name.starts_with("reserved-"))
            && unused
        {
            findings.push(left(
                format!(
                    "{} is still reserved by a run that has ended.",
                    host.target()
                ),
                "Remove its spec.consumerRef.".into(),
            ));
        }
        if host
            .meta
            .annotation(PAUSED)
            .is_some_and(|by| by.starts_with(&ours))
        {
            findings.push(paused_by_restore(host));
        }
        if let keys @ [_, ..] = &kept_off_by(host)[..] {
            let (namespace, name) = (&host.meta.namespace, &host.meta.name);
            findings.push(left(
                format!("{} is still kept off by a run that has ended.", host.target()),
                format!("Once its server may start, run `kubectl -n {namespace} annotate bmh {name} {}-`.", keys.join("- ")),
            ));
        }
        if host.meta.annotation(ROTATING).is_some() {
            findings.push(Finding::warning(
        Code::RotationUnfinished,
        format!("The BMC password of {} is being changed, so its Secret may be out of date.", host.meta.name),
        format!("If that command has stopped, finish it with `replace-node rotate-bmc-password {}`.", host.meta.name),
    ));
        } else if host.detach_asked {
            let evidence = format!(
                "{} is detached, so Metal3 does not manage it.",
                host.target()
            );
            findings.push(left(
                evidence,
                "If that is not meant, remove the annotation. Never do so on a host that is being deleted, which would erase its disks."
                    .into(),
            ));
        }
    }
    findings
}

/// Nodes with neither a host nor a Machine, in a cluster that has those. That is how a server
/// which was replaced comes back.
pub fn unmanaged_nodes(links: &Links) -> Vec<Finding> {
    let facts = links.facts;
    let (Ok(nodes), Ok(hosts), Ok(machines)) =
        (facts.nodes.all(), facts.hosts.all(), facts.machines.all())
    else {
        return Vec::new();
    };
    let alone = |node: &&Node| {
        chain::follow(&node.name(), links)
            .is_ok_and(|chain| chain.host.is_none() && chain.machine.is_none())
    };
    let names = all_of(nodes.iter().filter(alone).map(|node| &node.meta.name));
    let managed = !hosts.is_empty() || !machines.is_empty();
    Vec::from_iter((managed && !names.is_empty()).then(|| {
        Finding::warning(
            Code::NodeUnmanaged,
            format!("These Nodes have no host and no Machine: {names}."),
            "If one is a server that was replaced, power it off and run `oc delete node NAME`.",
        )
    }))
}

pub fn unreadable(out: &TakenOut) -> Option<Finding> {
    Some(Finding::blocker(
        Code::RecordDamaged,
        format!(
            "{} is taken out, and {} cannot be read: {}.",
            out.name,
            out.record,
            out.former.as_ref().err()?
        ),
        format!(
            "If no newer replace-node wrote it, save a copy and run `replace-node take-out {} --forget`.",
            out.name
        ),
    ))
}

fn gap(out: &TakenOut, now: Time) -> Finding {
    let name = &out.name;
    let role = out.role().map_or("node", Role::as_str);
    Finding::warning(
        Code::NodeTakenOut,
        format!(
            "The {role} {name} was taken out {} ago, by run {}.",
            span(now.since(out.since)),
            out.run
        ),
        format!(
            "Bring it back with `replace-node {name}`. If it will not come back, run `replace-node take-out {name} --forget`."
        ),
    )
}

/// For a workflow that has nothing to do for a node that is taken out.
pub fn not_taken_out(out: &mut Assessment, chain: &Chain, now: Time) -> Option<()> {
    let refusal = |record| {
        Err(Finding {
            severity: Severity::Blocker,
            ..gap(record, now)
        })
    };
    out.or_report(chain.taken_out.map_or(Ok(()), refusal))
}

/// One warning for each node that is taken out.
pub fn gaps(links: &Links) -> Vec<Finding> {
    let facts = links.facts;
    let finding = |out: &TakenOut| {
        let (name, plain) = (&out.name, gap(out, facts.now));
        match chain::follow(name, links) {
            Ok(chain) if chain.taken_out.is_none() => Finding::warning(
                Code::NodeTakenOut,
                format!("{name} is in the cluster, but is still recorded as taken out."),
                format!("If no run on it is open, run `replace-node take-out {name} --forget`."),
            ),
            Ok(chain) if chain.alive() => Finding {
                evidence: format!(
                    "{} Its old server is running, and has registered a Node again.",
                    plain.evidence
                ),
                ..plain
            },
            _ => unreadable(out).map_or(plain, Finding::into_warning),
        }
    };
    match facts.taken_out.all() {
        Ok(all) => all.iter().map(finding).collect(),
        Err(unknown) => vec![Finding::from(unknown).into_warning()],
    }
}
