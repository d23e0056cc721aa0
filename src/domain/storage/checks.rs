//! The account of the node's data, as a plan shows it.

use super::data::{Disks, Holder, losses};
use super::guards::disks;
use crate::domain::objects::kubernetes::HOSTNAME;
use crate::domain::survey::assessment::{Assessment, Survey};
use crate::domain::survey::chain::Chain;
use crate::model::{
    Code, Facts, Fate, Finding, ForcedWipe, Holding, Labels, Multipath, Plan, TakenOut, Version,
    Waivers, all_of,
};
use std::collections::BTreeSet;

pub fn labels(chain: &Chain) -> Labels {
    chain
        .node
        .map(|node| node.meta.labels.clone())
        .unwrap_or_default()
}

/// The forced wipes that would fire on the plan's new node.
fn wipes<'a>(out: &mut Assessment, survey: &'a Survey, plan: &Plan) -> Option<Vec<&'a ForcedWipe>> {
    let (old, new) = (plan.old()?, plan.successor()?);
    // A selector may pick the node by its old labels, which come back, or by its new name.
    let mut coming = old.node_labels.clone();
    coming.extend(new.labels.clone());
    coming.insert(HOSTNAME.into(), new.name.to_string());
    // LVMS notes by name which nodes it has wiped. On 4.15, and from 4.20, the note goes with the Node.
    let version = survey.profile.identity.version;
    let forgotten = new.name != old.name || !(Version(4, 16)..Version(4, 20)).contains(&version);
    let all = out.or_report(survey.forced_wipes.all())?.iter();
    Some(
        all.filter(|wipe| wipe.selects(&coming) && (!wipe.lvms || forgotten))
            .collect(),
    )
}

/// Says what survives. Ceph's own finding covers the OSDs.
fn describe(out: &mut Assessment, plan: &Plan, account: &[Holding], of_osds: &[&String]) {
    let others = account.iter().filter(|own| {
        own.volume
            .as_ref()
            .is_some_and(|volume| !of_osds.contains(&volume))
    });
    for (fate, verb, next) in [
        (
            Fate::Kept,
            "kept",
            "Do not delete these claims: the disk of a released volume is erased.",
        ),
        (
            Fate::Rebuilt,
            "rebuilt",
            "Work on no node that has one of those copies until the rebuild has ended.",
        ),
    ] {
        let listed = all_of(
            others
                .clone()
                .filter(|own| own.fate == fate)
                .map(|own| format!("{}, since {}", own.describe(), own.why)),
        );
        if !listed.is_empty() {
            out.warn(
                Code::LocalVolumes,
                format!("This data on {} is {verb}: {listed}.", plan.subject()),
                next,
            );
        }
    }
}

/// Lists the node's data, and blocks on what would not survive. Also gives the CSI drivers that
/// may keep data on the node.
pub fn account(
    out: &mut Assessment,
    survey: &Survey,
    plan: &Plan,
) -> Option<(Vec<Holding>, Vec<String>)> {
    let (old, facts, seen) = (plan.old()?, &survey.facts, out.seen.clone());
    let disks = disks(plan, facts, seen.root.as_ref())?;
    let wipes = wipes(out, survey, plan).unwrap_or_default();
    let holder = Holder {
        name: &old.name,
        labels: &old.node_labels,
        addresses: &old.addresses,
        has_node: old.node.is_some(),
        drivers: seen.drivers.as_deref(),
        multipath: &seen.multipath,
        // A recovery has to take every dead master out before it can install any.
        disks: if seen.is_recovery && plan.kept().is_some() {
            Disks::Untouched
        } else {
            disks
        },
        wipes: &wipes,
    };
    let clusters = out.or_report(facts.ceph.all())?;
    let account = out.or_report(holder.account(facts, &facts.nodes, clusters))?;
    out.findings
        .extend(losses(&old.name, &account, &plan.waivers));
    let of_osds = clusters
        .iter()
        .flat_map(|cluster| &cluster.osds)
        .flat_map(|osd| osd.volumes());
    describe(out, plan, &account, &Vec::from_iter(of_osds));

    let volumes = facts
        .volumes
        .all()
        .ok()?
        .iter()
        .filter(|volume| holder.disks != Disks::Untouched && holder.runs_driver_of(volume));
    let drivers = BTreeSet::from_iter(volumes.filter_map(|volume| volume.driver()));
    Some((account, drivers.into_iter().map(String::from).collect()))
}

/// What is lost if a node that is taken out never comes back.
pub fn abandoned(
    out: &TakenOut,
    facts: &Facts,
    waivers: &Waivers,
) -> Result<Vec<Finding>, Finding> {
    let former = out.former.as_ref().ok();
    let node = former.and_then(|former| former.node.as_ref());
    let holder = Holder {
        name: &out.name,
        labels: &node
            .map(|node| node.meta.labels.clone())
            .unwrap_or_default(),
        addresses: node.map_or(&[], |node| &node.addresses),
        has_node: false,
        drivers: former.and_then(|former| former.kept.drivers.as_deref()),
        multipath: &Multipath::new(),
        disks: Disks::Left,
        wipes: &[],
    };
    let account = holder.account(facts, &facts.nodes, facts.ceph.all()?)?;
    Ok(losses(&out.name, &account, waivers))
}
