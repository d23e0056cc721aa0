//! Which pods a drain evicts, leaves or will not touch: kubectl's filters.

use crate::model::action::{Decision, some_of, wait};
use crate::model::finding::{Code, Finding};
use crate::model::objects::{Node, Object, Pod};
use crate::model::request::DrainOptions;
use crate::model::situation::Situation;
use crate::model::time::Time;

/// Static and DaemonSet pods belong to the node, and go with it.
pub fn belongs_to_node(pod: &Pod) -> bool {
    let daemon = pod
        .meta
        .controller()
        .is_some_and(|owner| owner.kind == "DaemonSet");
    pod.mirror || (daemon && !pod.finished)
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

/// What evicting `pods` would lose for good, unless the options accept it.
pub fn objection(pods: &[&Pod], options: &DrainOptions) -> Option<Finding> {
    let live = || {
        pods.iter()
            .filter(|pod| !pod.finished && !pod.meta.deleting)
    };
    // OpenShift's operators make these again by themselves.
    let guard = |pod: &Pod| {
        pod.meta.namespace.starts_with("openshift-")
            && pod.meta.labels.get("app").is_some_and(|app| app == "guard")
    };
    let bare =
        live().filter(|pod| !options.force && pod.meta.controller().is_none() && !guard(pod));
    let scratch = live().filter(|pod| !options.delete_emptydir_data && pod.empty_dir);
    let problems = [
        (
            some_of(bare.map(|pod| pod.target())),
            "Nothing would recreate",
            "--force",
        ),
        (
            some_of(scratch.map(|pod| pod.target())),
            "emptyDir data would be lost from",
            "--delete-emptydir-data",
        ),
    ];
    let (evidence, flags): (Vec<_>, Vec<_>) = (problems.iter())
        .filter(|(pods, ..)| !pods.is_empty())
        .map(|(pods, problem, flag)| (format!("{problem} {pods}."), *flag))
        .unzip();
    let next = format!("Save what matters, then add {}.", flags.join(" and "));
    (!flags.is_empty()).then(|| Finding::blocker(Code::DrainBlocked, evidence.join(" "), next))
}

pub fn drained(s: Situation, node: &Node, options: &DrainOptions) -> Decision {
    if !node.cordoned {
        return wait(format!("{} is not cordoned", node.meta.name));
    }
    match remaining(s.facts.pods.all()?, options, s.facts.now)[..] {
        [] => Ok(format!("{} is cordoned and drained", node.meta.name)),
        ref pods => wait(format!(
            "waiting for {} to stop",
            some_of(pods.iter().map(|p| p.target()))
        )),
    }
}
