//! Objects that Git manages, and that a run changes. A sync would undo the change.

use super::assessment::Assessment;
use crate::domain::objects::metal3::gitops_owner;
use crate::model::{Code, Facts, Finding, Kind, Meta, Object, Plan, Target, all_of, pinned};

fn owned(target: &Target, meta: &Meta) -> Option<String> {
    Some(format!("{} owns {target}", gitops_owner(meta)?))
}

/// A controller's objects have the labels of its template, but are not in Git themselves.
fn deleted<T: Object>(all: Result<&[T], impl Sized>, target: &Option<Target>) -> Option<String> {
    let object = pinned(all.ok()?, target)?;
    let is_made = object
        .meta()
        .controller()
        .is_some_and(|owner| owner.kind == "MachineSet");
    owned(&object.target(), object.meta()).filter(|_| !is_made)
}

/// The objects that the run deletes, or whose count or limits it changes.
fn undone(facts: &Facts, plan: &Plan) -> Vec<String> {
    let mut found = Vec::new();
    if let Some(old) = plan.old().filter(|_| plan.deletes_old_objects()) {
        found.extend(deleted(facts.hosts.all(), &old.host));
        found.extend(deleted(facts.machines.all(), &old.machine));
        found.extend(deleted(facts.nodes.all(), &old.node));
    }
    let resized = plan
        .group()
        .filter(|group| group.from != group.to)
        .map(|group| &group.pool);
    let target = plan.set().map(|own| &own.set).or(resized);
    if let Some(pool) = pinned(facts.pools.all().unwrap_or_default(), target) {
        found.extend(owned(&pool.target, &pool.meta));
        let autoscalers = facts.autoscalers.all().unwrap_or_default().iter();
        found.extend(
            autoscalers
                .filter(|own| own.set == pool.target.name)
                .filter_map(|own| owned(&own.target(), &own.meta)),
        );
    }
    found
}

/// The objects to which the run only adds a field. A sync leaves that alone, unless it replaces them.
fn added_to(facts: &Facts, plan: &Plan) -> Option<Vec<String>> {
    let old = plan.old().filter(|_| plan.pauses_health_checks())?;
    let checks = facts
        .health_checks
        .all()
        .ok()?
        .iter()
        .filter(|check| check.selects(old));
    let mut found = Vec::from_iter(checks.filter_map(|check| {
        Some(format!(
            "{} owns {}",
            check.git_owner.as_ref()?,
            check.target
        ))
    }));
    if let (Ok(Some(operator)), true) = (facts.etcd_operator.known(), plan.redeploys_etcd()) {
        found.extend(owned(&operator.meta.target(Kind::Etcd), &operator.meta));
    }
    Some(found).filter(|found| !found.is_empty())
}

pub fn check(out: &mut Assessment, facts: &Facts, plan: &Plan) {
    let undone = undone(facts, plan);
    if !undone.is_empty() {
        let finding = Finding::blocker(
            Code::GitopsOwner,
            format!(
                "{}. The run deletes or resizes that, and a sync would undo it. The run would then stop half way, or a Machine would install a free host.",
                all_of(undone)
            ),
            "In Git, in this order: 1. turn off self-heal and pruning; 2. remove the old host and its Secret; 3. after the run, add the new ones as `--dry-run --output-dir` writes them, and correct any count; 4. turn sync on again.",
        );
        out.add(finding.unless_waived(plan.waivers.ignore_gitops, "--ignore-gitops"));
    }
    if let Some(found) = added_to(facts, plan) {
        out.warn(
            Code::GitopsOwner,
            format!(
                "{}. The run adds a field to that, and adds it again if a sync removes it.",
                all_of(found)
            ),
            "Do not sync it with Replace=true or force during the run.",
        );
    }
}
