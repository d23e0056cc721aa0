//! The permissions that a run needs for a pool's objects.

use crate::domain::pool::cluster_api::has_cleanup_hook;
use crate::model::{Facts, Group, Job, Kind, Machine, Need, Object, Pool, wanted};

/// The permissions that a run on `pool` needs for the objects that it changes, early or late.
pub fn needs(
    job: Job,
    (group, pool): (&Group, &Pool),
    old: Option<&Machine>,
    facts: &Facts,
) -> Vec<Need> {
    let remediates = pool.control_plane && !old.is_some_and(has_cleanup_hook);
    const EDIT: &[&str] = &["get", "patch"];
    let namespace = &pool.target.namespace;
    let machine = group.scope.machine_kind();
    let hosts = facts.hosts.all().unwrap_or_default();
    let edits_hosts = !group.hosts.is_empty() || (job == Job::Remove && !hosts.is_empty());
    let creates_hosts = group.hosts.iter().any(|host| host.manifest.is_some());
    let autoscaled = facts
        .autoscalers
        .all()
        .unwrap_or_default()
        .iter()
        .any(|own| own.set == pool.target.name);
    wanted([
        (
            job == Job::Remove || remediates,
            Need::new(EDIT, machine, namespace),
        ),
        (
            (job == Job::Replace && !remediates) || old.is_some_and(Machine::is_vacant),
            Need::new(&["delete"], machine, namespace),
        ),
        (
            job != Job::Replace && group.set_manifest.is_none(),
            Need::new(EDIT, pool.owner.kind, &pool.owner.namespace).named(&pool.owner.name),
        ),
        (
            group.set_manifest.is_some(),
            Need::new(&["create"], Kind::MachineSet, namespace),
        ),
        (
            !pool.scalers.is_empty(),
            Need::new(EDIT, pool.target.kind, namespace).named(&pool.target.name),
        ),
        (
            autoscaled,
            Need::new(EDIT, Kind::MachineAutoscaler, namespace),
        ),
        (
            edits_hosts,
            Need::new(
                EDIT,
                hosts.first().map_or(Kind::BareMetalHost, Object::kind),
                namespace,
            ),
        ),
        (
            creates_hosts,
            Need::new(&["create"], Kind::BareMetalHost, namespace),
        ),
        (
            creates_hosts,
            Need::new(&["get", "create"], Kind::Secret, namespace),
        ),
    ])
}
