//! Whether Ceph can spare a node, may lose its OSDs for good, or has recovered.

use crate::model::{
    Ceph, CephPlan, CephPool, Check, Code, Decision, Done, Fact, Finding, Guard, Mon, Osd, Pending,
    Plan, PlannedOsd, Power, Rebuild, Situation, Target, Time, all_of, minutes, span, wait,
};
use std::net::IpAddr;
use std::time::Duration;

/// Starts the name of a Ceph pool in the account of a node's data.
pub const POOL: &str = "pool:";

/// With one of these, some data has no copy left or cannot be read.
const DATA_AT_RISK: [&str; 3] = [UNAVAILABLE, "PG_DAMAGED", "OBJECT_UNFOUND"];
const UNAVAILABLE: &str = "PG_AVAILABILITY";
/// Rook reports this in place of a health code when the mons do not answer.
const UNREACHABLE: &str = "error";
const FRESH: Duration = minutes(3);

fn first(troubles: impl IntoIterator<Item = Option<String>>) -> Result<(), String> {
    troubles.into_iter().flatten().next().map_or(Ok(()), Err)
}

fn listed(items: impl Iterator<Item = String>) -> Option<String> {
    Some(all_of(items)).filter(|list| !list.is_empty())
}

/// Why the status proves nothing, if it does not.
pub fn stale(ceph: &Ceph, now: Time) -> Option<String> {
    match ceph.checked.map(|checked| now.since(checked)) {
        None => Some("Rook has never reported Ceph's health".into()),
        Some(age) if age >= FRESH => Some(format!(
            "Ceph's health is unknown: Rook last checked it {} ago",
            span(age)
        )),
        Some(_) => ceph
            .codes
            .get(UNREACHABLE)
            .map(|why| format!("Ceph's health is unknown: {why}")),
    }
}

fn reported(ceph: &Ceph, counts: impl Fn(&str) -> bool) -> Option<String> {
    listed(
        ceph.codes
            .iter()
            .filter(|(code, _)| counts(code))
            .map(|(code, message)| format!("{code} ({message})")),
    )
}

/// Other codes only warn.
pub fn is_serious(code: &str) -> bool {
    code.starts_with("PG_") && !code.ends_with("SCRUBBED")
        || code.ends_with("FULL")
        || ["OSD_DOWN", "MON_DOWN", "OBJECT_UNFOUND"].contains(&code)
}

fn down<'a>(osds: impl Iterator<Item = &'a Osd>) -> Option<String> {
    listed(
        osds.filter(|osd| !osd.ready)
            .map(|osd| format!("OSD {} in {} is down", osd.id, osd.domain)),
    )
}

/// Every daemon is up, and all data has all its copies.
fn is_whole(ceph: &Ceph, now: Time) -> Result<(), String> {
    let mons = listed(
        ceph.mons
            .iter()
            .filter(|mon| !mon.ready)
            .map(|mon| format!("mon {} is down", mon.name)),
    );
    first([
        down(ceph.osds.iter()),
        mons,
        stale(ceph, now),
        reported(ceph, is_serious),
        ceph.held_back.clone(),
    ])
}

/// The pools that would have no copy of some data without the node's OSDs.
pub fn only_copies<'a>(ceph: &'a Ceph, hostname: &str) -> Vec<&'a CephPool> {
    let is_exposed = |pool: &&CephPool| {
        let fits = |osd: &&Osd| {
            pool.device_class.is_none()
                || osd.device_class.is_none()
                || osd.device_class == pool.device_class
        };
        let own = ceph.osds_on(hostname).filter(fits).count();
        own > pool.redundancy && (pool.by_osd || pool.redundancy == 0)
    };
    ceph.pools.iter().filter(is_exposed).collect()
}

/// The OSDs that are down while Ceph shows all data to be clean without them.
pub fn idle(ceph: &Ceph, now: Time) -> Vec<String> {
    let is_clean = stale(ceph, now).is_none() && reported(ceph, is_serious).is_none();
    // Ceph needs a moment to notice that an OSD has stopped.
    let is_noticed = |osd: &Osd| {
        ceph.checked
            .is_some_and(|checked| checked.since(osd.since) >= minutes(10))
    };
    let is_idle = |osd: &&Osd| {
        !osd.ready && (ceph.left_out.contains(&osd.id) || (is_clean && is_noticed(osd)))
    };
    ceph.osds
        .iter()
        .filter(is_idle)
        .map(|osd| osd.id.clone())
        .collect()
}

/// `ceph` without those of the `idle` OSDs that are still down.
pub fn without(ceph: &Ceph, idle: &[String]) -> Ceph {
    let mut working = ceph.clone();
    working
        .osds
        .retain(|osd| osd.ready || !idle.contains(&osd.id));
    working.left_out.retain(|id| !idle.contains(id));
    working
}

fn down_elsewhere(ceph: &Ceph, hostname: &str) -> Option<String> {
    let own: Vec<_> = ceph.osds_on(hostname).map(|osd| &osd.domain).collect();
    down(ceph.osds.iter().filter(|osd| !own.contains(&&osd.domain))).filter(|_| !own.is_empty())
}

/// Ceph's own word that data is out of reach. A pool whose only copy is on the node explains that.
fn at_risk(ceph: &Ceph, hostname: &str) -> Option<String> {
    let is_explained =
        ceph.osds_on(hostname).any(|osd| !osd.ready) && !only_copies(ceph, hostname).is_empty();
    reported(ceph, |code| {
        DATA_AT_RISK.contains(&code) && !(is_explained && code == UNAVAILABLE)
    })
}

/// The Deployments do not depend on Rook's operator. But a pod is ready even while its OSD is down,
/// and only Ceph's health shows that.
pub fn second_fault(ceph: &Ceph, hostname: &str) -> Option<String> {
    down_elsewhere(ceph, hostname)
        .or_else(|| at_risk(ceph, hostname).filter(|_| ceph.osds_on(hostname).count() > 0))
}

/// Why Ceph may still depend on a node whose kubelet is silent, if it may. Its daemons can run on
/// without the kubelet.
pub fn may_depend_on(ceph: &Ceph, hostname: &str, now: Time) -> Option<String> {
    let is_fresh = ceph
        .checked
        .is_some_and(|checked| now.since(checked) < FRESH);
    let says = |code: &str| is_fresh && ceph.codes.contains_key(code);
    if says(UNREACHABLE) {
        return None;
    }
    let mons = no_quorum_without(ceph, hostname).filter(|_| ceph.mons_on(hostname).count() > 0);
    mons.or_else(|| down_elsewhere(ceph, hostname).filter(|_| !says(UNAVAILABLE)))
}

/// Why the mons that `counted` picks are no majority, if they are not.
fn no_quorum(ceph: &Ceph, counted: impl Fn(&Mon) -> bool) -> Option<String> {
    let voting = ceph
        .mons
        .iter()
        .filter(|mon| mon.ready && counted(mon))
        .count();
    (voting * 2 <= ceph.mons.len())
        .then(|| format!("only {voting} of {} mons would be up", ceph.mons.len()))
}

fn no_quorum_without(ceph: &Ceph, hostname: &str) -> Option<String> {
    no_quorum(ceph, |mon| mon.node.as_deref() != Some(hostname))
}

/// Ceph can read all its data without the node's failure domain.
fn holds_without(ceph: &Ceph, hostname: &str, now: Time) -> Result<(), String> {
    first([
        down_elsewhere(ceph, hostname),
        stale(ceph, now),
        at_risk(ceph, hostname),
    ])
}

/// Whether a live node may be taken. Once the run has `begun` to stop its daemons, Ceph is expected
/// to be degraded, and what counts is everything else.
pub fn spares(ceph: &Ceph, hostname: &str, now: Time, begun: bool) -> Result<(), String> {
    let osds = || ceph.osds_on(hostname);
    let own_down = osds().any(|osd| !osd.ready) || ceph.mons_on(hostname).any(|mon| !mon.ready);
    let nothing_to_lose = osds().count() > 0 && osds().all(|osd| !osd.ready);
    if !own_down {
        is_whole(ceph, now)?;
    } else if !begun && !nothing_to_lose {
        // The codes that its own daemons cause are excused, but not degraded data.
        first([reported(ceph, |code| {
            is_serious(code) && !code.ends_with("_DOWN")
        })])?;
    }
    holds_without(ceph, hostname, now)?;
    // Its OSDs may be up again, and still lack what was written while they were down.
    let behind = ceph
        .draining
        .as_ref()
        .filter(|domain| osds().any(|osd| !osd.places.contains(domain)));
    first([
        no_quorum_without(ceph, hostname),
        behind.map(|domain| format!("{domain} has not recovered yet")),
    ])
}

pub fn has_recovered(ceph: &Ceph, plan: &CephPlan, now: Time) -> Result<(), String> {
    let short =
        |what, have: usize, had| (have < had).then(|| format!("it has {have} of its {had} {what}"));
    first([
        short("OSDs", ceph.osds.len(), plan.osd_count),
        short("mons", ceph.mons.len(), plan.mon_count),
    ])?;
    is_whole(ceph, now)?;
    first([
        ceph.draining
            .as_ref()
            .map(|domain| format!("Rook still counts {domain} as drained")),
        (!ceph.left_out.is_empty()).then(|| "Rook's budget leaves out OSDs that are down".into()),
    ])
}

/// The plan's part, and that CephCluster as it is now, without the OSDs that it did not need.
pub fn of(s: Situation<'_>) -> Result<(&CephPlan, Ceph), Pending> {
    let Some(plan) = s.plan().ceph() else {
        return wait("the plan has no Ceph cluster");
    };
    match s
        .facts
        .ceph
        .all()?
        .iter()
        .find(|ceph| ceph.namespace == plan.namespace)
    {
        Some(ceph) => Ok((plan, without(ceph, &plan.idle))),
        None => wait(format!("there is no CephCluster in {}", plan.namespace)),
    }
}

pub fn hostname(s: Situation<'_>) -> &str {
    s.plan().storage().map_or("", |storage| &storage.hostname)
}

/// Whether [`can_spare`] has anything to ask. A server that is off runs no daemon.
pub fn guards(s: Situation) -> bool {
    let off = s.journal.old_server_is_fenced() || s.journal.server_is_shut_down();
    let is_on = matches!(&s.facts.server, Fact::Present(server) if server.power != Power::Off);
    !off && s.plan().ceph().is_some() && (s.plan().drains() || is_on)
}

pub fn has_claim(ceph: &Ceph, osd: &PlannedOsd) -> bool {
    osd.claim
        .as_ref()
        .is_none_or(|claim| ceph.claims.contains(&claim.uid))
}

/// A volume goes only if it is a free one of the old server, or if the claim of its lost OSD has gone.
pub fn may_delete_volume(s: Situation, volume: &Target) -> Decision {
    let is_free = s
        .facts
        .volumes
        .all()?
        .iter()
        .any(|own| own.uid == volume.uid && own.claim.is_none());
    if is_free && stale_volumes(s).any(|stale| stale == volume) {
        return Ok("it is a volume of the old server, and has no claim".into());
    }
    let ceph = &of(s)?.1;
    match lost(s)
        .into_iter()
        .find(|osd| osd.volumes().any(|own| own == volume))
    {
        Some(osd) if !has_claim(ceph, osd) => Ok(format!(
            "OSD {} has lost its disk, and its claim is deleted",
            osd.id
        )),
        _ => wait(format!(
            "{volume} is not the volume of an OSD that has been purged"
        )),
    }
}

pub const STORAGE_SPARES: Check = Check(Guard::StorageSpares, can_spare);

pub fn can_spare(s: Situation) -> Decision {
    if !guards(s) {
        return Ok(String::new());
    }
    if !s.plan().drains() {
        return match may_depend_on(&of(s)?.1, hostname(s), s.facts.now) {
            Some(why) => wait(format!(
                "Ceph may still depend on the node, whose server is on: {why}"
            )),
            None => Ok(String::new()),
        };
    }
    spares(
        &of(s)?.1,
        hostname(s),
        s.facts.now,
        !s.journal.evicting.is_empty(),
    )
    .or_else(|why| wait(format!("Ceph cannot spare the node: {why}")))?;
    Ok("Ceph can spare the node".into())
}

/// The names under which `--accept-data-loss` accepts the loss of the node's mon stores.
pub fn mon_stores(ceph: &Ceph, hostname: &str) -> Vec<String> {
    ceph.mons_on(hostname)
        .map(|mon| format!("mon:{}", mon.name))
        .collect()
}

/// Why a reinstall would overwrite a mon's store that nothing could rebuild, if it would. A mon's
/// pod is ready even while it has no quorum, so Ceph has to answer too.
pub fn mon_store_at_risk(ceph: &Ceph, hostname: &str) -> Option<String> {
    let silent = || {
        ceph.codes
            .get(UNREACHABLE)
            .map(|why| format!("Ceph does not answer ({why})"))
    };
    let why = no_quorum_without(ceph, hostname)
        .or_else(silent)
        .filter(|_| ceph.mons_on(hostname).count() > 0)?;
    Some(format!(
        "the root disk of {hostname} holds a mon's store, and the other mons cannot rebuild it: {why}"
    ))
}

/// Whether [`mon_store_kept`] has anything to ask.
pub fn guards_install(s: Situation) -> bool {
    let same_server = s.successor().is_ok_and(|new| new.same_server);
    s.step == s.plan().installation() && same_server && s.plan().ceph().is_some()
}

pub fn mon_store_kept(s: Situation) -> Result<(), Pending> {
    if !guards_install(s) {
        return Ok(());
    }
    let (ceph, hostname) = (of(s)?.1, hostname(s));
    let mut stores = mon_stores(&ceph, hostname);
    stores.retain(|name| !s.plan().waivers.accepts_loss(name));
    let unknown = || {
        stale(&ceph, s.facts.now)
            .map(|why| format!("the root disk of {hostname} holds a mon's store, and {why}"))
    };
    match mon_store_at_risk(&ceph, hostname)
        .or_else(unknown)
        .filter(|_| !stores.is_empty())
    {
        Some(why) => wait(format!(
            "{why}; repair that, or resume with --accept-data-loss={}",
            stores.join(",")
        )),
        None => Ok(()),
    }
}

/// On host networking, a mon neither starts nor moves on a node that has its name and another address.
pub fn mon_address_kept(plan: &Plan, addresses: &[IpAddr]) -> Option<Finding> {
    let (address, new) = (plan.ceph()?.mon_address?, plan.successor()?);
    (new.name.as_str() == plan.subject() && !addresses.is_empty() && !addresses.contains(&address)).then(|| {
Finding::blocker(
Code::AddressUnfit,
format!("A Ceph mon on {} uses host networking at {address}, and the new node would have {}. That mon would never start again.", new.name, all_of(addresses)),
format!("Give the new node the address {address}, or another name with --new-name."),
)
})
}

/// The old node's unclaimed volumes whose disks have not come back.
pub fn stale_volumes(s: Situation<'_>) -> impl Iterator<Item = &Target> {
    let all = s
        .plan()
        .ceph()
        .into_iter()
        .flat_map(|ceph| &ceph.free_volumes);
    all.filter(move |volume| {
        !s.plan().keeps_disks()
            || s.journal
                .done
                .contains(&Done::DiskGone(volume.name.clone()))
    })
}
/// The plan's OSDs whose disks have not come back.
pub fn lost(s: Situation<'_>) -> Vec<&PlannedOsd> {
    let gone = |osd: &PlannedOsd| {
        osd.volumes().any(|volume| {
            s.journal
                .done
                .contains(&Done::DiskGone(volume.name.clone()))
        })
    };
    let all = s.plan().ceph().into_iter().flat_map(|ceph| &ceph.osds);
    all.filter(|osd| {
        !s.plan().keeps_disks() || gone(osd) || (osd.unlinkable && s.plan().successor().is_some())
    })
    .collect()
}

/// The OSD that has this one's claim, whatever its ID.
pub fn current<'a>(ceph: &'a Ceph, planned: &PlannedOsd) -> Option<&'a Osd> {
    ceph.osds
        .iter()
        .find(|osd| planned.claim.is_some() && osd.claim == planned.claim)
}

/// What makes a purge impossible, however healthy Ceph is.
pub fn unfit_to_purge(osds: &[&PlannedOsd], rebuild: &Rebuild) -> Option<Finding> {
    let evidence = if rebuild.template.is_none() {
        "There is no ocs-osd-removal template in a known form. Plain Rook has none."
    } else if osds.iter().any(|osd| osd.claim.is_none()) {
        "An OSD has no claim, so nothing would tell it from a new OSD with its ID."
    } else {
        return None;
    };
    Some(Finding::blocker(
        Code::StorageUnfit,
        evidence,
        "Give --no-rebuild-storage, and purge the OSDs by hand once the node is back.",
    ))
}
/// The removal job is forced, so it checks nothing itself but that an OSD is down.
pub fn may_purge(s: Situation, ids: &[String]) -> Decision {
    let (ceph, lost) = (&of(s)?.1, lost(s));
    if !s.plan().waivers.rebuild_storage {
        return wait("--rebuild-storage was not given");
    }
    for id in ids {
        let mut with_id = ceph.osds.iter().filter(|osd| osd.id == *id);
        let is_lost = |osd: &Osd| {
            !osd.ready
                && lost
                    .iter()
                    .any(|planned| current(ceph, planned) == Some(osd))
        };
        if !with_id.next().is_some_and(is_lost) || with_id.next().is_some() {
            return wait(format!("OSD {id} is up, or is not one whose disk has gone"));
        }
    }
    holds_without(ceph, hostname(s), s.facts.now)
        .and_then(|()| first([no_quorum(ceph, |_| true)]))
        .or_else(|why| wait(format!("no OSD is purged while this holds: {why}")))?;
    Ok("every OSD in the other failure domains is up, the mons have quorum, and all data can be read".into())
}

pub fn is_osd_volume(plan: &Plan, volume: &str) -> bool {
    let mut osds = plan.ceph().into_iter().flat_map(|ceph| &ceph.osds);
    osds.any(|osd| osd.volumes().any(|own| own.name == volume))
}
