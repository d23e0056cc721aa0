//! Purges the OSDs that have lost their disks, has Rook make new ones, and waits for Ceph to recover.

use std::time::Duration;

use itertools::Itertools;

use super::guards::{
    self, POOL, current, has_claim, has_recovered, lost, may_purge, unfit_to_purge,
};
use crate::domain::objects::kubernetes::HOSTNAME;
use crate::model::{
    Action, Ceph, Code, Decision, Done, Guard, Kind, Note, Pending, PlannedOsd, Rebuild,
    RemovalJob, Situation, act, all_of, blocked, named, wait,
};

/// The job and its effect are read at slightly different moments.
const JOB_GRACE: Duration = Duration::from_secs(10);

/// The IDs that these OSDs have now. One that has been purged has none.
fn current_ids(ceph: &Ceph, osds: &[&PlannedOsd]) -> Vec<String> {
    osds.iter()
        .filter_map(|osd| current(ceph, osd))
        .map(|osd| osd.id.clone())
        .collect()
}

/// The job's own success proves nothing, so only its effect counts.
fn follow(s: Situation, job: &RemovalJob, lost: &[&PlannedOsd]) -> Result<(), Pending> {
    let (ceph, target) = (&guards::of(s)?.1, &job.target);
    let oc = |verb| format!("`oc -n {} {verb} job/{}`", target.namespace, target.name);
    if job.run.as_deref() != Some(s.plan().run.as_str()) {
        return blocked(
            Code::StorageUnfit,
            format!("{target} exists, and this run did not make it."),
            format!("Once it has ended, run {}.", oc("delete")),
        );
    }
    let left = all_of(current_ids(ceph, lost));
    let claim = lost
        .iter()
        .find(|osd| has_claim(ceph, osd))
        .and_then(|osd| osd.claim.as_ref());
    match (job.ended, claim) {
        (Some(ended), _) if !left.is_empty() && s.facts.now.since(ended) > JOB_GRACE => blocked(
            Code::StorageUnfit,
            format!("{target} has ended, and OSD {left} is still there."),
            format!("Read {}. To try again, run {}.", oc("logs"), oc("delete")),
        ),
        (Some(_), None) if left.is_empty() => act(Action::DeleteRemovalJob(target.clone())),
        (Some(_), Some(claim)) if left.is_empty() => wait(format!(
            "waiting for {claim} to be deleted; see {}",
            oc("logs")
        )),
        _ => wait(format!("waiting for {target}")),
    }
}

fn purge(s: Situation, rebuild: &Rebuild, lost: &[&PlannedOsd]) -> Result<(), Pending> {
    if let Some(job) = &rebuild.job {
        return follow(s, job, lost);
    }
    let left = current_ids(&guards::of(s)?.1, lost);
    if left.is_empty() {
        return Ok(());
    }
    // Before the advice below, which may lead someone to wipe a disk.
    Guard::OsdsLost.ask(|| may_purge(s, &left))?;
    let name = s.new_name()?.to_string();
    let volumes = s.facts.volumes.all()?;
    let classes: Vec<_> = volumes
        .iter()
        .filter(|volume| {
            lost.iter()
                .flat_map(|osd| osd.volumes())
                .any(|own| own.uid == volume.uid)
        })
        .map(|volume| &volume.class)
        .collect();
    let free: Vec<_> = volumes
        .iter()
        .filter(|volume| {
            volume.claim.is_none()
                && volume.nodes.contains(&name)
                && classes.contains(&&volume.class)
        })
        .collect();
    // Under the same name, Rook could bind a new OSD to a disk of the old server.
    if let Some(stale) =
        guards::stale_volumes(s).find(|stale| free.iter().any(|volume| volume.uid == stale.uid))
    {
        return act(Action::DeleteVolume(stale.clone()));
    }
    for (class, needed) in classes.into_iter().counts().into_iter().sorted() {
        let free = free.iter().filter(|volume| volume.class == *class).count();
        if free < needed {
            return wait(format!(
                "{name} has {free} free local volumes of class {class}, and needs {needed} before an OSD is purged; only a disk with no signature becomes one"
            ));
        }
    }
    act(Action::PurgeOsds(left))
}

pub fn rebuild(s: Situation) -> Decision {
    let (lost, (plan, ref ceph)) = (lost(s), guards::of(s)?);
    if lost.is_empty() {
        return Ok("every OSD has its disk, so none is purged".into());
    }
    let rebuild = s.facts.rebuild.present("the rebuild's objects")?;
    unfit_to_purge(&lost, rebuild).map_or(Ok(()), Err)?;
    let (old, new) = (guards::hostname(s), s.new_name()?.as_str());
    // A LocalVolume names its disks, and on another server those names may be other disks.
    let mut selectors = rebuild
        .selectors
        .iter()
        .filter(|selector| selector.target.kind != Kind::LocalVolume);
    if let Some(selector) = selectors.find(|selector| old != new && selector.names(old)) {
        return act(Action::SelectNewNode(selector.target.clone()));
    }
    purge(s, rebuild, &lost)?;
    if let Some(claim) = lost
        .iter()
        .find(|osd| has_claim(ceph, osd))
        .and_then(|osd| osd.claim.as_ref())
    {
        return wait(format!("waiting for {claim} to be deleted"));
    }
    let volumes = s.facts.volumes.all()?;
    let mut released = lost.iter().flat_map(|osd| osd.volumes());
    if let Some(volume) = released.find(|own| volumes.iter().any(|volume| volume.uid == own.uid)) {
        return act(Action::DeleteVolume(volume.clone()));
    }
    if ceph.osds.len() < plan.osd_count {
        return wait(format!(
            "waiting for Rook to make new OSDs; if this lasts, restart it: `oc -n {} delete pod -l app=rook-ceph-operator`. It skips a disk that once had an OSD until `ceph-bluestore-tool zap-device` has wiped it",
            plan.namespace
        ));
    }
    Ok(format!(
        "purged OSD {}, and Rook has made new ones",
        all_of(lost.iter().map(|osd| &osd.id))
    ))
}

/// How to finish without `--rebuild-storage`.
fn left_to_do(s: Situation, ceph: &Ceph, osds: &[&PlannedOsd]) -> String {
    let (namespace, old) = (&ceph.namespace, guards::hostname(s));
    let ids = osds
        .iter()
        .map(|osd| current(ceph, osd).map_or(&osd.id, |own| &own.id))
        .join(",");
    if let Some(new) = s
        .plan()
        .successor()
        .filter(|_| osds.iter().all(|osd| osd.claim.is_some()))
    {
        return format!(
            "Ceph stays degraded, since OSD {ids} did not come back. Left to do: `replace-node rebuild-storage {}`",
            new.name
        );
    }
    let volumes = osds.iter().flat_map(|osd| osd.volumes());
    let volumes = volumes.map(|volume| &volume.name).join(" ");
    let renamed = s.plan().successor().filter(|new| new.name.as_str() != old);
    let steps = [
        renamed.map(|new| {
            format!(
                "put {} in place of {old} in the LocalVolumeSet's node selector",
                new.name
            )
        }),
        Some("see that every other OSD is up".into()),
        Some(format!(
            "purge with `oc -n {namespace} process ocs-osd-removal -p FAILED_OSD_IDS={ids} -p FORCE_OSD_REMOVAL=true | oc -n {namespace} create -f -`, or with Rook's osd-purge job"
        )),
        (!volumes.is_empty()).then(|| format!("run `oc delete pv {volumes}`")),
    ];
    let numbered = steps.into_iter().flatten().zip(1..);
    let steps = numbered.map(|(step, n)| format!("{n}. {step}")).join("; ");
    format!("Ceph stays degraded, since OSD {ids} did not come back. Left to do: {steps}")
}

pub fn await_ceph(s: Situation) -> Decision {
    let ((plan, ref ceph), mut left) = (guards::of(s)?, lost(s));
    left.retain(|osd| has_claim(ceph, osd) && !current(ceph, osd).is_some_and(|own| own.ready));
    // A pool chooses the server by itself. If it has chosen the same one, the OSDs may yet start.
    let mut hostnames = s
        .facts
        .nodes
        .all()?
        .iter()
        .filter_map(|node| node.meta.labels.get(HOSTNAME));
    let may_return = s.plan().scope().is_some() && hostnames.any(|own| own == guards::hostname(s));
    if !left.is_empty() && !may_return {
        return Ok(left_to_do(s, ceph, &left));
    }
    if s.plan().waivers.no_wait_storage
        && s.plan().parent.is_none()
        && let Ok(name) = s.new_name()
    {
        let hostname = named(s.facts.nodes.all()?, name.as_str()).map_or("", |node| {
            node.meta.labels.get(HOSTNAME).unwrap_or(&node.meta.name)
        });
        let up = ceph.osds_on(hostname).filter(|osd| osd.ready).count();
        if up >= plan.osds.len() {
            return Ok("its OSDs are up. Ceph may still be recovering: take no other storage node until it is healthy".into());
        }
    }
    let lost_pools = s
        .plan()
        .storage()
        .into_iter()
        .flat_map(|storage| &storage.data)
        .filter_map(|own| own.name.strip_prefix(POOL));
    let advice = match all_of(lost_pools) {
        pools if pools.is_empty() => pools,
        pools => format!(
            "; these pools had their only copy on the node, so delete them and create them again: {pools}"
        ),
    };
    has_recovered(ceph, plan, s.facts.now)
        .or_else(|why| wait(format!("waiting for Ceph to recover: {why}{advice}")))?;
    // Rook's first check may come before Ceph has noticed what the new OSD lacks.
    let (started, checked) = (
        ceph.osds.iter().map(|osd| osd.since).max(),
        ceph.checked.unwrap_or_default(),
    );
    let earlier = s.journal.done.iter().find_map(|done| match done {
        Done::CephHealthy(time) if Some(*time) > started => Some(*time),
        _ => None,
    });
    match earlier {
        Some(time) if time < checked => Ok(format!(
            "Ceph has recovered: {}, with {} OSDs and {} mons",
            ceph.health,
            ceph.osds.len(),
            ceph.mons.len()
        )),
        None if Some(checked) > started => {
            Err(Pending::Record(Note::Done(Done::CephHealthy(checked))))
        }
        _ => wait("Ceph seems to have recovered; waiting for Rook's next check"),
    }
}
