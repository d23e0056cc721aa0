//! A plan as a person reads it.

use super::session::Session;
use super::ui::{self, wrap};
use crate::model::action::some_of;
use crate::model::finding::Finding;
use crate::model::plan::{Fence, Job, New, Old, Plan, Step};
use crate::model::target::Target;

pub fn row(label: &str, text: impl AsRef<str>) -> String {
    wrap(&format!("  {label:<9} "), text.as_ref())
}

fn old_side(plan: &Plan, old: &Old) -> String {
    let name = |target: &Option<Target>| {
        target
            .as_ref()
            .map_or("none", |target| &target.name)
            .to_string()
    };
    let state = match (&old.node, &old.drain, plan.job) {
        (None, ..) => "already deleted",
        (_, Some(_), _) | (_, _, Job::RepairEtcd) => "Ready",
        (Some(_), None, _) => "not Ready",
    };
    let addresses = old.addresses.iter().map(ToString::to_string);
    let facts: Vec<_> = [plan.role.as_str().into(), state.into()]
        .into_iter()
        .chain(addresses)
        .collect();
    let mut text = row("Node", format!("{} ({})", old.name, facts.join(", ")));
    text += &row("Host", name(&old.host));
    text += &row("Machine", name(&old.machine));
    if let Some(pool) = &plan.pool {
        text += &row("Pool", format!("{} ({} replicas)", pool.set, pool.replicas));
    }
    if let Some(etcd) = &plan.etcd {
        let member = if etcd.remove.is_empty() {
            "no member".into()
        } else {
            format!("member {}", some_of(&etcd.remove))
        };
        text += &row(
            "etcd",
            format!("{member}; {} healthy voters stay", etcd.survivors.len()),
        );
    }
    match &old.fence {
        Fence::Redfish(server) => {
            text += &row(
                "Server",
                format!("{}, BMC {}", server.model, server.bmc.authority()),
            );
            text += &row("Proof", &server.proof);
        }
        Fence::Attested { by, .. } => text += &row("Server", format!("off, on the word of {by}")),
        Fence::StopEtcd => {}
    }
    text
}

fn new_side(plan: &Plan, new: &New) -> String {
    let server = match (new.same_server, new.model.as_str()) {
        (true, _) => "the same one, reinstalled",
        (false, "") => "another one",
        (false, model) => model,
    };
    let machine = match (&new.machine, &plan.pool) {
        (Some(name), _) => name.to_string(),
        (None, Some(pool)) => format!("made by {}", pool.set),
        (None, None) => "none".into(),
    };
    let mode = new
        .boot_mode
        .map(|mode| format!(", {mode}"))
        .unwrap_or_default();
    let mut text = row("Node", new.name.as_str());
    text += &row(
        "Host",
        format!(
            "{}{}",
            new.host,
            if new.spare.is_some() {
                " (available)"
            } else {
                ""
            }
        ),
    );
    text += &row("Machine", machine);
    text += &row("Server", server);
    text += &row("BMC", new.bmc.to_string());
    text += &row("Boot NIC", format!("{}{mode}", new.boot_mac));
    text += &row("Root disk", format!("{} (will be overwritten)", new.root));
    text += &row("Network", new.network.to_string());
    let labels: Vec<_> = new
        .labels
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    let taints: Vec<_> = new.taints.iter().map(ToString::to_string).collect();
    for (label, items) in [("Labels", labels), ("Taints", taints)] {
        if !items.is_empty() {
            text += &row(label, items.join(" "));
        }
    }
    text
}

pub fn plan(plan: &Plan, session: &Session, findings: &[Finding]) -> String {
    let cluster = &plan.cluster;
    let mut text = format!("Plan: {} {}\n", plan.job.as_str(), plan.subject());
    text += &row(
        "Cluster",
        format!(
            "{}, OpenShift {}, {}",
            cluster.name,
            cluster.version,
            session.cluster.server()
        ),
    );
    if plan.steps.contains(&Step::Backup) {
        text += &row(
            "Backup in",
            session.run.etcd.backup_dir().display().to_string(),
        );
    }
    if let Some(old) = &plan.old {
        text += if plan.job == Job::RepairEtcd {
            "Stays\n"
        } else {
            "Goes\n"
        };
        text += &old_side(plan, old);
    }
    if let Some(new) = &plan.new {
        text += "Comes\n";
        text += &new_side(plan, new);
    }
    text += "Steps\n";
    for (index, step) in plan.steps.iter().enumerate() {
        let mark = if step.irreversible() {
            "irreversible"
        } else {
            ""
        };
        text += format!("  {:>2}  {:<42}{mark}", index + 1, step.title()).trim_end();
        text.push('\n');
    }
    text + &ui::findings(findings)
}
