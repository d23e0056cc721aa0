//! A plan as a person reads it.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::impact;
use super::setting::Setting;
use super::ui::{self, row, wrap};
use crate::domain::hub::commits;
use crate::domain::objects::kubernetes::CARRIED;
use crate::domain::objects::{Raw, render};
use crate::model::{
    Batch, Code, Fence, Finding, Group, HostedPlan, HubPlan, HubRoute, Job, Labels, New, Old, Plan,
    Step, Taint, Target, Time, all_of, span,
};
use crate::service::order;

fn old_side(plan: &Plan, old: &Old, findings: &[Finding], now: Time) -> String {
    let is_down = findings
        .iter()
        .any(|finding| finding.code == Code::TargetDown);
    let name = |target: &Option<Target>| {
        target
            .as_ref()
            .map_or("none", |target| &target.name)
            .to_string()
    };
    if old.node.is_none() && plan.is_left_to_pool() {
        return row(
            "Machine",
            format!("{} (it has no Node and no server)", old.name),
        );
    }
    let state = match (&old.node, &old.drain, plan.job()) {
        (None, ..) if old.taken_out.is_some() => "taken out",
        (None, ..) => "already deleted",
        (_, Some(_), _) => "Ready",
        (_, _, Job::RepairEtcd) if !is_down => "Ready",
        (Some(_), None, _) => "not Ready",
    };
    let addresses = old.addresses.iter().map(|ip| format!(", {ip}")).join("");
    let facts = format!("{}, {state}{addresses}", plan.role);
    let mut text = row("Node", format!("{} ({facts})", old.name));
    text.extend(
        old.down_since
            .map(|since| row("Down", format!("not Ready for {}", span(now.since(since))))),
    );
    text.extend(impact::reboot(plan).map(|line| row("Reboot", line)));
    if plan.departure().only_drains() {
        return text;
    }
    text.extend(
        old.taken_out
            .iter()
            .map(|out| row("Out since", out.since.to_string())),
    );
    text += &row("Host", name(&old.host));
    text += &row("Machine", name(&old.machine));
    if let Some(pool) = plan.set() {
        text += &row("Pool", format!("{} ({} replicas)", pool.set, pool.replicas));
    }
    if plan.is_in_pair() {
        text += &row(
            "Pacemaker",
            "it fences the node, and changes etcd's membership",
        );
    } else if let Some(etcd) = plan.etcd() {
        let member = if etcd.remove.is_empty() {
            "no member".into()
        } else {
            format!("member {}", all_of(&etcd.remove))
        };
        text += &row(
            "etcd",
            match etcd.survivors.len() {
                1 => format!("{member}; 1 healthy voter remains"),
                count => format!("{member}; {count} healthy voters remain"),
            },
        );
        if plan.is_left_to_pool() {
            text += &row(
                "",
                "KubeadmControlPlane removes the member, and kubeadm adds the new one",
            );
        } else if etcd.quorum_override {
            text += &row("", "the etcd operator's quorum guard is off during the run");
            if impact::restarts_stop_api(plan) {
                text += &row(
                    "",
                    "the API stops for about a minute at each restart of a member",
                );
            }
        } else if plan.relies_on_gate() && etcd.survivors.len() < 3 {
            text += &row(
                "",
                "they do not restart until the new member votes; ClusterOperator etcd may be Degraded until then",
            );
        }
    }
    match &old.fence {
        Fence::Bmc(server) => {
            text += &row(
                "Server",
                format!("{}, BMC {}", server.model, server.bmc.authority()),
            );
            text += &row(
                "Proof",
                format!("the BMC is this node's, by {}", server.proof),
            );
        }
        Fence::Attested { by, .. } => {
            text += &row("Server", format!("not checked; {by} states that it is off"))
        }
        Fence::StopEtcd | Fence::Delegated => {}
    }
    text
}

fn new_side(plan: &Plan, new: &New) -> String {
    let server = match (new.same_server, new.model.as_str()) {
        (true, _) => "the same one, reinstalled",
        (false, "") => "another one",
        (false, model) => model,
    };
    let machine = match (&new.machine, plan.set()) {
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
            new.iso
                .as_ref()
                .filter(|_| new.host_manifest.is_none())
                .map_or(new.host.as_str(), |_| "none"),
            match (&new.spare, new.inspects_again) {
                (None, _) if new.hub.is_some() => " (on the hub)",
                (None, _) if new.iso.is_some() && new.host_manifest.is_some() =>
                    " (unmanaged, with no BMC)",
                (None, _) => "",
                (Some(_), true) => " (available; it is booted and inspected again)",
                (Some(_), false) => " (available, and running)",
            }
        ),
    );
    text += &row("Machine", machine);
    text += &row("Server", server);
    if let Some(comparison) = &new.comparison {
        text += &match comparison.differences.as_deref() {
            None if new.hub.is_some() => row(
                "Hardware",
                "not compared, since the hub installs the server as soon as it has booted",
            ),
            None if new.iso.is_some() => row(
                "Hardware",
                "its CPUs and memory are checked once it has booted the ISO",
            ),
            None => row(
                "Hardware",
                "compared with the old server's once it is inspected",
            ),
            Some([]) => row(
                "Hardware",
                "the same as the old server's, as far as both are known",
            ),
            Some(all) => all
                .iter()
                .enumerate()
                .map(|(index, own)| row(if index == 0 { "Hardware" } else { "" }, own.to_string()))
                .collect(),
        };
    }
    if let Some(why) = order::why_late(plan) {
        text += &row(
            "Inspected",
            format!("only after the old node is deleted, because {why}"),
        );
    } else if plan.inspects_first() {
        let when = if plan.boots_after_fence() {
            "once the old server is off"
        } else {
            "at once"
        };
        text += &row(
            "Inspected",
            format!("{when}; nothing is deleted until it has passed"),
        );
    }
    text += &row("BMC", new.bmc.to_string());
    if let Some(iso) = &new.iso {
        text.extend(
            iso.base
                .iter()
                .map(|base| row("ISO", format!("{} ({})", base.place, base.architecture))),
        );
        text += &row(
            "Served by",
            format!("{}; the BMC and the server have to reach it", iso.serving),
        );
    }
    text += &row("Boot NIC", format!("{}{mode}", new.boot_mac));
    let given = new
        .root_given
        .as_ref()
        .map(|given| format!(", which is {given}"))
        .unwrap_or_default();
    text += &row(
        "Root disk",
        format!("{}{given} (will be overwritten)", new.root),
    );
    text += &row("Network", new.network.to_string());
    text.extend(
        render::yaml(new.nmstate.as_slice())
            .lines()
            .map(|line| format!("{:12}{line}\n", "")),
    );
    text += &metadata(&new.labels, &new.taints);
    if let Some(keys) = new.annotations.get(CARRIED) {
        text += &row("Annotated", keys.replace(',', " "));
    }
    if !new.left_labels.is_empty() {
        text += &row(
            "Left out",
            format!(
                "{} (labels that controllers wrote)",
                new.left_labels.join(" ")
            ),
        );
    }
    text
}

fn metadata(labels: &Labels, taints: &[Taint]) -> String {
    let labels = labels
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .join(" ");
    let rows = [("Labels", labels), ("Taints", taints.iter().join(" "))];
    let shown = rows.iter().filter(|(_, text)| !text.is_empty());
    shown.map(|(label, text)| row(label, text)).collect()
}

fn hosted_side(hosted: &HostedPlan) -> String {
    let agents = hosted
        .spares
        .iter()
        .map(|own| format!("{} ({})", own.agent.name, own.hostname));
    format!(
        "New node\n{}{}{}",
        row(
            "Made by",
            format!("{}, in place of {}", hosted.pool, hosted.machine)
        ),
        row("Agent", agents.format(" or ").to_string()),
        metadata(&hosted.labels, &hosted.taints)
    )
}

fn hub_side(plan: &Plan, hub: &HubPlan) -> String {
    let host = hub.host.iter().map(|host| format!("host {}", host.name));
    let deleted = all_of(host.chain(hub.agents.iter().chain(&hub.parts).map(Target::to_string)));
    let mut text = format!("On the hub, in namespace {}\n", hub.namespace)
        + &row(
            if plan.hosted().is_some() {
                "Kept off"
            } else {
                "Deleted"
            },
            if deleted.is_empty() {
                "nothing"
            } else {
                &deleted
            },
        );
    if let HubRoute::Instance { instance, .. } = &hub.route {
        text += &row("Changed", instance.to_string());
    }
    text += &row(
        "Git",
        match hub.route.git() {
            Some(git) => format!(
                "the run writes a patch for each of these commits, and waits until you have pushed it to {git}: {}",
                all_of(commits::changes(plan))
            ),
            None => "no commit is needed".into(),
        },
    );
    text.extend(
        plan.set()
            .filter(|_| plan.successor().is_some())
            .map(|own| {
                row(
                    "Pool",
                    format!(
                        "{} ends with one replica less, since the hub's new Machine has no owner",
                        own.set
                    ),
                )
            }),
    );
    text
}

pub fn pool_change(group: &Group) -> String {
    match (&group.set_manifest, group.from, group.to) {
        (Some(_), _, to) => format!("{} is created, with a count of {to}", group.pool),
        (None, from, to) if from == to => format!("{} stays at {to}", group.pool),
        (None, from, to) => format!("{} goes from {from} to {to}", group.owner),
    }
}

fn group_side(group: &Group) -> String {
    let mut text = format!("Pool\n{}", row("Count", pool_change(group)));
    if group.arrivals == 0 {
        return text;
    }
    text += "New nodes\n";
    for host in &group.hosts {
        let origin = match &host.manifest {
            Some(manifest) => format!("new, at {}", manifest.text("/spec/bmc/address")),
            None => "available".into(),
        };
        text += &row(
            "Host",
            match &host.root {
                Some(root) => format!(
                    "{} ({origin}); root disk {root} will be overwritten",
                    host.name
                ),
                None => format!("{}, reinstalled", host.name),
            },
        );
    }
    if group.hosts.is_empty() {
        text += &row(
            "Servers",
            format!("{}, chosen by the pool's provider", group.arrivals),
        );
    }
    text + &metadata(&group.labels, &group.taints)
}

fn batch_side(batch: &Batch) -> String {
    let mut text = format!(
        "{}Nodes, in this order and at most {} at a time\n",
        wrap("", impact::each_node(batch)),
        batch.max_unavailable
    );
    for (index, item) in batch.nodes.iter().enumerate() {
        text += &format!("  {:>2}  {} ({})\n", index + 1, item.name, item.role);
    }
    text
}

pub fn plan(plan: &Plan, setting: &Setting, findings: &[Finding]) -> String {
    with_steps_done(plan, setting, findings, &BTreeSet::new())
}

/// The plan of a run that has finished the steps in `done`.
pub fn open_plan(plan: &Plan, setting: &Setting, done: &BTreeSet<Step>) -> String {
    with_steps_done(plan, setting, &plan.warnings, done)
}

fn was_done_by_take_out(plan: &Plan, step: Step) -> bool {
    let is_gone = |old: &Old| {
        old.taken_out.is_some()
            && [&old.node, &old.host, &old.machine]
                .iter()
                .all(|target| target.is_none())
    };
    matches!(
        step,
        Step::RemoveMember
            | Step::Redeploy
            | Step::DeleteSecrets
            | Step::DeleteOld
            | Step::AwaitRollout
    ) && plan.old().is_some_and(is_gone)
        && plan.etcd().is_none_or(|etcd| etcd.remove.is_empty())
}

fn with_steps_done(
    plan: &Plan,
    setting: &Setting,
    findings: &[Finding],
    done: &BTreeSet<Step>,
) -> String {
    let mut text = format!("Plan: {}\n", plan.title()) + &impact::cluster(plan, &setting.server);
    if plan.backs_up() {
        text += &row("Backup in", setting.backup_place());
    }
    text += &row("Time", setting.duration());
    text.extend(setting.window().map(|window| row("Window", window)));
    text.extend(setting.terms.notes().map(|(label, note)| row(label, note)));
    if let Some(old) = plan.old() {
        text += match plan.job() {
            Job::Replace | Job::RebuildStorage => "Old node\n",
            Job::Remove | Job::TakeOut => "Node to remove\n",
            Job::Maintain => "Node to shut down\n",
            Job::RepairEtcd => "Node to repair\n",
            Job::Drain | Job::Add | Job::Recycle => "Node to drain\n",
        };
        text += &old_side(plan, old, findings, setting.now);
    }
    if let Some(new) = plan.successor() {
        text += "New node\n";
        text += &new_side(plan, new);
    }
    text.extend(plan.hosted().map(hosted_side));
    text.extend(plan.hub().map(|hub| hub_side(plan, hub)));
    text.extend(plan.group().map(group_side));
    text.extend(plan.batch().map(batch_side));
    text += "Steps\n";
    for (index, step) in plan.steps.iter().enumerate() {
        let mark = if done.contains(&step) {
            "done"
        } else if was_done_by_take_out(plan, step) {
            "done by take-out"
        } else if step.declared().irreversible {
            "irreversible"
        } else {
            ""
        };
        text += format!(
            "  {:>2}  {:<42}{:>7}  {mark}",
            index + 1,
            step.title(),
            setting.step_duration(step)
        )
        .trim_end();
        text.push('\n');
    }
    text + &ui::findings(findings)
}
