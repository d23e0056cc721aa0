//! Which pods a drain evicts, leaves or will not touch: kubectl's filters for users' pods, and
//! those of OpenShift's own drains for the platform's.

use std::collections::BTreeSet;

use super::kubevirt::{is_hotplug, is_launcher};
use crate::domain::ceph::rook;
use crate::model::{
    Budget, Code, Decision, DrainOptions, Evictee, Facts, Finding, Node, Object, Pending, Pod,
    RESUME, Situation, Time, Uid, all_of, blocked, wait,
};

const REGISTRY_VOLUME: &str = "registry-storage";

/// Every update of the cluster evicts these, emptyDir and all, and their operators bring them back.
fn is_platform(pod: &Pod) -> bool {
    pod.meta.namespace.starts_with("openshift-")
}

/// Whether a static-pod operator has put it on this very node, which no cordon prevents.
fn is_static_pod_job(pod: &Pod, app: &str) -> bool {
    is_platform(pod)
        && pod.meta.labels.get("app").is_some_and(|own| own == app)
        && pod
            .meta
            .owners
            .iter()
            .any(|owner| owner.kind == "ConfigMap")
}

/// It is left to finish: evicted, it would only be started again.
pub fn is_installer(pod: &Pod) -> bool {
    is_static_pod_job(pod, "installer")
}

/// Static and DaemonSet pods belong to the node, and go with it. So do pruners, which come back
/// when they are deleted, and installers that have finished.
pub fn belongs_to_node(pod: &Pod) -> bool {
    let daemon = pod
        .meta
        .controller()
        .is_some_and(|owner| owner.kind == "DaemonSet");
    pod.mirror
        || (daemon && !pod.finished)
        || is_static_pod_job(pod, "pruner")
        || (is_installer(pod) && pod.finished)
}

/// The pods that have to be gone before the node counts as drained.
pub fn remaining<'a>(pods: &'a [Pod], options: &DrainOptions, now: Time) -> Vec<&'a Pod> {
    let given_up = |pod: &Pod| {
        let limit = options
            .skip_wait_for_delete_timeout
            .filter(|limit| *limit > 0);
        (limit.zip(pod.deletion_due))
            .is_some_and(|(limit, due)| now.since(due).as_secs() > limit.into())
    };
    pods.iter()
        .filter(|pod| !belongs_to_node(pod) && !given_up(pod))
        .collect()
}

pub fn evictee(pod: &Pod) -> Evictee {
    let owner = pod.meta.controller().or(pod.meta.owners.first());
    Evictee {
        uid: pod.meta.uid.clone(),
        origin: owner.map_or(pod.target().to_string(), |owner| owner.uid.to_string()),
    }
}

/// Whether it has taken the place of a pod that was evicted. It would do so again without end.
fn has_returned(s: Situation, pod: &Pod) -> bool {
    let (own, taken) = (evictee(pod), &s.journal.evicting);
    taken.iter().all(|known| known.uid != own.uid)
        && taken.iter().any(|known| known.origin == own.origin)
}

/// The pods that the run's drain is still waiting for, and those that have come back.
fn split(s: Situation<'_>) -> Result<(Vec<&Pod>, Vec<&Pod>), Pending> {
    let Some(options) = &s.old()?.drain else {
        return Ok(Default::default());
    };
    let pods = remaining(s.facts.pods.all()?, options, s.facts.now);
    Ok(pods.into_iter().partition(|pod| !has_returned(s, pod)))
}

pub fn leaving(s: Situation<'_>) -> Result<Vec<&Pod>, Pending> {
    Ok(split(s)?.0)
}

/// Whether a pod is still within its grace period, which for a router is an hour.
pub fn in_grace_period(s: Situation) -> bool {
    let due = |pod: &&Pod| {
        pod.deletion_due
            .is_some_and(|due| s.facts.now.0 < due.0 + 60)
    };
    leaving(s).is_ok_and(|pods| pods.iter().any(due))
}

fn is_live(pod: &Pod) -> bool {
    !pod.finished && !pod.meta.deleting
}

/// Their emptyDir volumes hold sockets and the like, and their data is elsewhere.
fn has_only_scratch(pod: &Pod) -> bool {
    is_launcher(pod) || is_hotplug(pod) || rook::is_daemon(pod)
}
fn covering<'a>(budgets: &'a [Budget], pod: &Pod) -> Vec<&'a Budget> {
    budgets
        .iter()
        .filter(|budget| pod.running && is_live(pod) && budget.covers(pod))
        .collect()
}

fn budget_name(budget: &&Budget) -> String {
    format!("{}/{}", budget.meta.namespace, budget.meta.name)
}

/// Why `pods` cannot all be evicted as the options stand.
pub fn objections(pods: &[&Pod], budgets: &[Budget], options: &DrainOptions) -> Vec<Finding> {
    let users = || pods.iter().filter(|pod| is_live(pod) && !is_platform(pod));
    let bare = users().filter(|pod| !options.force && pod.meta.controller().is_none());
    let has_images = |pod: &&&Pod| {
        is_live(pod)
            && is_platform(pod)
            && pod.empty_dirs.iter().any(|name| name == REGISTRY_VOLUME)
    };
    let scratch = users()
        .filter(|pod| !pod.empty_dirs.is_empty() && !has_only_scratch(pod))
        .chain(pods.iter().filter(has_images))
        .filter(|_| !options.delete_emptydir_data);
    let problems = [
        (
            all_of(bare.map(|pod| pod.target())),
            "Nothing would recreate",
            "--force",
        ),
        (
            all_of(scratch.map(|pod| pod.target())),
            "emptyDir data would be lost from",
            "--delete-emptydir-data",
        ),
    ];
    let (evidence, flags): (Vec<_>, Vec<_>) = (problems.iter())
        .filter(|(pods, ..)| !pods.is_empty())
        .map(|(pods, problem, flag)| (format!("{problem} {pods}."), *flag))
        .unzip();
    let next = format!("Save what matters, then add {}.", flags.join(" and "));
    let lost =
        (!flags.is_empty()).then(|| Finding::blocker(Code::DrainBlocked, evidence.join(" "), next));
    let doubled = all_of(pods.iter().filter_map(|pod| {
        let own = covering(budgets, pod);
        (own.len() > 1)
            .then(|| format!("{} ({})", pod.target(), all_of(own.iter().map(budget_name))))
    }));
    let doubled = (!doubled.is_empty()).then(|| {
        let evidence = format!(
            "The API server never evicts a pod that several disruption budgets cover: {doubled}."
        );
        Finding::blocker(
            Code::DrainBlocked,
            evidence,
            "Change or delete budgets until each pod has only one.",
        )
    });
    lost.into_iter().chain(doubled).collect()
}

/// The budgets that would hold a drain up if it began now.
pub fn exhausted_budgets(pods: &[&Pod], budgets: &[Budget]) -> Option<Finding> {
    let holds = |budget: &&Budget| {
        budget.disruptions_allowed == 0 && pods.iter().any(|pod| is_live(pod) && budget.covers(pod))
    };
    let names = all_of(
        budgets
            .iter()
            .filter(holds)
            .map(|budget| budget_name(&budget)),
    );
    (!names.is_empty()).then(|| {
        let evidence = format!("These disruption budgets allow no eviction now, and the drain will wait for them: {names}.");
        Finding::warning(Code::DrainBlocked, evidence, "Look at `oc get poddisruptionbudgets -A`.")
    })
}

/// The platform's emptyDir volumes that hold something which does not come back.
pub fn platform_losses(pods: &[Pod]) -> Vec<Finding> {
    let losses = [
        (
            ("prometheus-", "-db"),
            "Prometheus's metrics history",
            "To keep it in future, give cluster monitoring persistent storage.",
        ),
        (
            (REGISTRY_VOLUME, ""),
            "The image registry's images",
            "Push them again afterwards, and give the registry persistent storage.",
        ),
    ];
    let finding = |((start, end), what, next): ((&str, &str), &str, &str)| {
        let has = |pod: &&Pod| {
            is_platform(pod)
                && pod
                    .empty_dirs
                    .iter()
                    .any(|name| name.starts_with(start) && name.ends_with(end))
        };
        let holders = all_of(pods.iter().filter(has).map(Object::target));
        let evidence = format!("{what} in the emptyDir of {holders} will be lost with the node.");
        (!holders.is_empty()).then(|| Finding::warning(Code::EmptyDirLost, evidence, next))
    };
    losses.into_iter().filter_map(finding).collect()
}

pub fn drained(s: Situation, node: &Node) -> Decision {
    let name = &node.meta.name;
    if !node.cordoned {
        return wait(format!("{name} is not cordoned"));
    }
    let (leaving, mut returned) = split(s)?;
    if !leaving.is_empty() {
        return wait(format!(
            "waiting for {} to stop",
            all_of(leaving.iter().map(|pod| pod.target()))
        ));
    }
    returned.retain(|pod| is_live(pod));
    if returned.is_empty() {
        return Ok(format!("{name} is cordoned and drained"));
    }
    let pods = all_of(returned.iter().map(|pod| pod.target()));
    let mut budgets = s.facts.budgets.all()?.iter();
    // A node that is silent may still run it. Only a drain that powers nothing off can pass that by.
    let serves = node.ready || !s.plan().departure().only_drains();
    match budgets.find(|budget| serves && returned.iter().any(|pod| budget.covers(pod))) {
        Some(budget) => blocked(
            Code::DrainBlocked,
            format!(
                "{pods} came back to {name} despite the cordon, and disruption budget {} protects it.",
                budget_name(&budget)
            ),
            advice![
                "Scale its owner down, or keep it off this node, then run ",
                RESUME,
                "."
            ],
        ),
        None => Ok(format!(
            "{name} is cordoned and drained; warning: {pods} came back despite the cordon, and is not evicted again"
        )),
    }
}

/// The old node's pods that no disruption budget holds back.
pub fn evictable(facts: &Facts) -> BTreeSet<Uid> {
    let Ok(budgets) = facts.budgets.all() else {
        return BTreeSet::new();
    };
    let spent = Vec::from_iter(budgets.iter().filter(|own| own.disruptions_allowed == 0));
    (facts.pods.all().unwrap_or_default().iter())
        .filter(|pod| !pod.meta.deleting && !spent.iter().any(|budget| budget.covers(pod)))
        .map(|pod| pod.meta.uid.clone())
        .collect()
}

/// Whether the budget of that name covers one of the old node's pods.
pub fn is_guarding(facts: &Facts, namespace: &str, name: &str) -> bool {
    let pods = facts.pods.all().unwrap_or_default();
    (facts.budgets.all().unwrap_or_default().iter())
        .filter(|budget| budget.meta.namespace == namespace && budget.meta.name == name)
        .any(|budget| pods.iter().any(|pod| budget.covers(pod)))
}
