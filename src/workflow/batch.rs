//! The plan for many nodes, each of which is planned again when its turn comes.

use crate::domain::storage::stateful;
use crate::domain::survey::assessment::{Assessment, Survey};
use crate::model::{
    Batch, Choices, Code, Departure, Fate, Finding, Hooks, Item, Job, Listed, Node, NodeName, Plan,
    Role, Step, Steps, Waivers, short, wanted,
};

/// Puts the hook steps around a plan's own.
pub fn add_hooks(plan: &mut Plan, hooks: &Hooks) {
    if hooks.before.is_some() {
        let checked = [Step::Stage, Step::Check]
            .into_iter()
            .find(|step| plan.steps.contains(*step));
        plan.steps.put_after(Step::BeforeHook, checked);
    }
    plan.steps
        .extend(hooks.after.is_some().then_some(Step::AfterHook));
    plan.hooks = hooks.clone();
}

/// `batch` has every setting but its nodes and pools, which come from `each`.
pub fn assess(batch: Batch, survey: &Survey, each: Vec<(&Node, Assessment)>) -> Assessment {
    Assessment::of(survey, |out| draft(out, batch, survey, each))
}

fn draft(
    out: &mut Assessment,
    mut batch: Batch,
    survey: &Survey,
    each: Vec<(&Node, Assessment)>,
) -> Option<Plan> {
    let (mut complete, mut shares_sets) = (true, false);
    for (node, assessment) in each {
        for need in assessment.needs {
            out.needs
                .extend((!out.needs.contains(&need)).then_some(need));
        }
        let expected = |code| matches!(code, Code::TargetHealthy);
        assessment
            .findings
            .into_iter()
            .filter(|finding| !expected(finding.code))
            .for_each(|finding| out.add(finding));
        let Some(plan) = assessment.plan else {
            complete = false;
            continue;
        };
        let pool = plan
            .set()
            .map(|own| &own.set)
            .or(plan.group().map(|group| &group.pool))
            .cloned();
        batch
            .pools
            .extend(pool.filter(|pool| !batch.pools.contains(pool)));
        if let Some(old) = plan
            .old()
            .filter(|_| plan.set().is_some_and(|set| set.is_shared))
        {
            shares_sets = true;
            for check in survey.facts.health_checks.all().unwrap_or_default() {
                if check.selects(old) && !batch.health_checks.contains(&check.target) {
                    batch.health_checks.push(check.target.clone());
                }
            }
        }
        batch.nodes.push(Item {
            name: node.name(),
            uid: node.meta.uid.clone(),
            role: node.role,
            has_ceph: plan.ceph().is_some(),
            has_replicas: plan
                .storage()
                .is_some_and(|own| own.data.iter().any(|held| held.fate == Fate::Rebuilt)),
            slot: plan.slot,
        });
    }
    batch.shares_sets = shares_sets;
    stateful::check_batch(out, &batch);
    batch
        .waivers
        .limit_losses(&Waivers::default(), &out.findings);
    // Each removal holds its own pool, whose size it changes.
    let steps = wanted([
        (true, Step::Stage),
        (batch.each != Job::Remove, Step::HoldScaling),
        (batch.each == Job::Drain, Step::CordonAll),
        (true, Step::WorkThrough),
        (true, Step::Release),
    ]);
    let job = batch.job().as_str();
    let choices = Choices::of(Departure::EachInTurn(batch));
    out.or_report(survey.plan(
        (job, Role::Worker),
        format!("batch-{job}"),
        choices,
        Steps::chain(steps),
    ))
    .filter(|_| complete)
}

/// The workers that no row stands for. Any likeness counts as a match, since a miss removes a node.
pub fn workers_not_in(nodes: &[Node], listed: &[Listed]) -> Result<Vec<NodeName>, Finding> {
    let is_listed = |node: &Node| {
        listed.iter().any(|row| {
            let name = row.name.as_str();
            short(name) == short(&node.meta.name)
                || node.provider_id.split('/').skip(3).any(|part| part == name)
                || row
                    .address
                    .is_some_and(|address| node.addresses.contains(&address))
        })
    };
    if !nodes.iter().any(is_listed) {
        let evidence = "The file lists none of this cluster's nodes, by name or by address.";
        return Err(Finding::blocker(
            Code::InventoryForeign,
            evidence,
            "Check the file, and the kubeconfig's context.",
        ));
    }
    Ok(nodes
        .iter()
        .filter(|node| !node.role.runs_etcd() && !is_listed(node))
        .map(Node::name)
        .collect())
}

/// Whether going on with `open` would touch no node but those in `asked`, and miss none that is
/// to be removed. A recycle's selector also matches the nodes that it has made.
pub fn stands_for(open: &Batch, asked: &[NodeName], nodes: &[Node]) -> bool {
    let mut left = open
        .nodes
        .iter()
        .filter(|item| nodes.iter().any(|node| node.meta.uid == item.uid));
    let listed = |name: &NodeName| open.nodes.iter().any(|item| item.name == *name);
    left.all(|item| asked.contains(&item.name))
        && (open.each != Job::Remove || asked.iter().all(listed))
}
