//! What a plan does to servers and users, for the last screen before a confirmation and for a change board.

use std::time::Duration;

use itertools::Itertools;

use super::setting::Setting;
use super::ui::{row, wrap};
use crate::model::{Batch, Code, Fence, Job, Journal, Plan, Step, all_of, some_of, span};
use crate::service::reboot::obstacle;

const POWER_OFF: &str = "Power off";

pub fn cluster(plan: &Plan, server: &str) -> String {
    let cluster = &plan.cluster;
    row(
        "Cluster",
        format!("{}, {}, {server}", cluster.name, cluster.version.titled()),
    )
}

pub fn each_node(batch: &Batch) -> &'static str {
    match batch.each {
        Job::Replace => {
            "Each node is drained, powered off and reinstalled. That erases its root disk."
        }
        Job::Remove => "Each node is drained, and removed from the cluster.",
        _ => "Each node is cordoned and drained. No disk is erased.",
    }
}

/// The reboot that the plan tries, or the offer of one.
pub fn reboot(plan: &Plan) -> Option<String> {
    match plan.old()?.reboot_seconds {
        Some(seconds) => Some(format!(
            "tried first; if the node is back in {}, it is not replaced",
            span(Duration::from_secs(seconds))
        )),
        None => (plan.job() == Job::Replace
            && obstacle(plan).is_none()
            && plan.warnings.iter().all(|own| own.code != Code::NewBoard))
        .then(|| "not tried; add --reboot-first to try one before the replacement".into()),
    }
}

/// The servers that are powered off, and the disks that are erased. Each line has a label.
pub fn on_servers(plan: &Plan) -> Vec<(&'static str, String)> {
    let mut lines = Vec::new();
    if let Some(old) = plan.old() {
        match &old.fence {
            Fence::Bmc(server) => lines.push((
                POWER_OFF,
                format!(
                    "{}: {}, BMC {}",
                    old.name,
                    server.model,
                    server.bmc.authority()
                ),
            )),
            Fence::Attested { .. } => lines.push((
                POWER_OFF,
                format!("{}: not checked; you state that it is off", old.name),
            )),
            Fence::StopEtcd | Fence::Delegated => {}
        }
    }
    if let Some(new) = plan.successor() {
        let server = if new.same_server {
            "the same server".into()
        } else {
            format!("the server of {}", new.host)
        };
        lines.push((
            "Erase",
            format!("disk {} of {server}, BMC {}", new.root, new.bmc.authority()),
        ));
    }
    lines.extend(plan.hosted().map(|own| {
        (
            "Erase",
            format!(
                "the installation disk of {}",
                own.spares
                    .iter()
                    .map(|spare| spare.hostname.as_str())
                    .collect::<Vec<_>>()
                    .join(" or ")
            ),
        )
    }));
    let hosts = plan.hosts().iter().map(|host| match &host.root {
        Some(root) => format!("disk {root} of {}", host.name),
        None => format!("the root disk of {}", host.name),
    });
    match plan.group().filter(|group| group.arrivals > 0) {
        Some(group) if group.hosts.is_empty() => lines.push((
            "Erase",
            "the root disk of each server that the pool chooses".into(),
        )),
        Some(_) => lines.push(("Erase", some_of(hosts))),
        None => {}
    }
    if let Some(batch) = plan.batch() {
        lines.push((
            "Nodes",
            format!(
                "{}. {}",
                some_of(batch.nodes.iter().map(|item| &item.name)),
                each_node(batch)
            ),
        ));
    }
    lines
}

/// The same, for what an open run has still to do.
pub fn ahead(plan: &Plan, run: &Journal) -> String {
    let is_done = |label| match label {
        POWER_OFF => run.old_server_is_fenced() || run.server_is_shut_down(),
        _ => [Step::Install, Step::AwaitNodes, Step::AwaitAgent]
            .iter()
            .any(|step| run.finished.contains(step)),
    };
    on_servers(plan)
        .iter()
        .filter(|(label, _)| !is_done(label))
        .map(|(label, line)| row(label, line))
        .collect()
}

/// Whether members restart while etcd has only two voters.
pub fn restarts_stop_api(plan: &Plan) -> bool {
    plan.etcd()
        .is_some_and(|etcd| etcd.quorum_override && etcd.survivors.len() < 3)
        && plan.departure().is_deleted_by_run()
        && !plan.adds_member_first()
}

/// What users of the cluster notice.
pub fn on_users(plan: &Plan) -> Vec<(&'static str, String)> {
    let workloads = match (plan.old(), plan.batch()) {
        (Some(old), _) if old.drain.is_some() => format!(
            "The pods of {} are evicted, within their disruption budgets.",
            old.name
        ),
        (Some(old), _) if old.down_since.is_some() => format!(
            "{} is down already, so no running pod is stopped.",
            old.name
        ),
        (_, Some(batch)) => format!(
            "Pods are evicted within their disruption budgets, and the number of nodes at a time is at most {}.",
            batch.max_unavailable
        ),
        _ => "No node is drained.".into(),
    };
    let is_warned = |code| plan.warnings.iter().any(|own| own.code == code);
    let has_master = plan.is_on_master() || plan.items().iter().any(|item| item.role.runs_etcd());
    let api = match (is_warned(Code::EtcdOutage), restarts_stop_api(plan)) {
        (true, _) => "The API stops twice, for about a minute each time.",
        (_, true) => "The API stops for about a minute at each restart of an etcd member.",
        _ if has_master => "No API outage is planned.",
        _ => "The control plane is not touched.",
    };
    let etcd = match plan.etcd().map(|etcd| etcd.survivors.len()) {
        Some(_) if plan.adds_member_first() => {
            Some("The new member votes before the old one is removed.".into())
        }
        Some(..3) => Some(
            "While the node is away, etcd cannot lose another member. That would stop the API."
                .into(),
        ),
        Some(count) => Some(format!(
            "While the node is away, etcd has {count} healthy voters."
        )),
        None => has_master.then(|| "While a master is away, etcd has one voter less.".into()),
    };
    [("Workloads", workloads), ("API", api.into())]
        .into_iter()
        .chain(etcd.map(|line| ("etcd", line)))
        .collect()
}

/// The first step that `abort` cannot undo.
pub fn point_of_no_return(plan: &Plan) -> Option<Step> {
    plan.steps.iter().find(|step| step.declared().irreversible)
}

/// The plan has scrolled away by the time that the operator is asked.
pub fn recap(lead: &str, plan: &Plan, setting: &Setting) -> String {
    let mut text = format!("\n{lead} {}.\n", plan.title()) + &cluster(plan, &setting.server);
    text.extend(
        on_servers(plan)
            .iter()
            .map(|(label, line)| row(label, line)),
    );
    text.extend(reboot(plan).map(|line| row("Reboot", line)));
    text += &row("Time", setting.duration());
    let codes = Vec::from_iter(plan.warnings.iter().map(|own| own.code).unique());
    text.extend(
        (!codes.is_empty()).then(|| row("Warnings", format!("{} (see above)", all_of(codes)))),
    );
    let last = point_of_no_return(plan).map(|step| {
        format!(
            "From step {}, \"{}\", the run cannot be undone.",
            plan.steps.number(step),
            step.title()
        )
    });
    text.extend(last.map(|line| wrap("", &line)));
    text
}
