//! What becomes of the volumes that live on the node.

use super::chain::Chain;
use super::survey::{Assessment, Survey};
use crate::model::{
    Code, Disk, Labels, LocalVolume, New, NodeName, Version, Waivers, all_of, is_on_disk,
    root_identifiers,
};
use crate::safety::storage::{data_loss, listed, lvms_claims};

pub fn labels(chain: &Chain) -> Labels {
    chain
        .node
        .map(|node| node.meta.labels.clone())
        .unwrap_or_default()
}

fn volumes<'a>(chain: &Chain, survey: &'a Survey) -> Vec<&'a LocalVolume> {
    let (all, labels) = (
        survey.facts.volumes.all().unwrap_or_default(),
        labels(chain),
    );
    all.iter()
        .filter(|volume| volume.is_on(&chain.name, &labels))
        .collect()
}

/// What goes when the node is taken out.
pub fn taken_out(out: &mut Assessment, chain: &Chain, survey: &Survey, waivers: Waivers) {
    let all = out.keep(survey.facts.volumes.all()).unwrap_or_default();
    if chain.node.is_some() {
        out.findings
            .extend(lvms_claims(&chain.name, &labels(chain), all, waivers));
    }
    let osds = survey
        .facts
        .ceph
        .all()
        .unwrap_or_default()
        .iter()
        .flat_map(|ceph| &ceph.osds);
    let of_osds: Vec<_> = osds.filter_map(|osd| osd.volume.as_ref()).collect();
    let others = all_of(
        volumes(chain, survey)
            .into_iter()
            .filter(|volume| !volume.lvms && !of_osds.contains(&&volume.name))
            .map(LocalVolume::describe),
    );
    if !others.is_empty() {
        out.warn(
            Code::LocalVolumes,
            format!("These volumes live on {}: {others}. Those on its root disk, or on a server that is replaced, are lost. Those on other disks of a server that is reinstalled are kept.", chain.name),
            "Afterwards, delete only the claims that are lost, so that their pods can start elsewhere: the disk of a released volume is erased.",
        );
    }
}

/// What a new node, installed on `root`, would wipe of the volumes of node `old`.
pub fn installed(
    out: &mut Assessment,
    survey: &Survey,
    (old, labels): (&NodeName, &Labels),
    (new, root): (&New, Option<&Disk>),
    waivers: Waivers,
) {
    let all = survey.facts.volumes.all().unwrap_or_default().iter();
    let own: Vec<_> = all.filter(|volume| volume.is_on(old, labels)).collect();
    // A selector may pick the node by its old labels, which come back, or by its new name.
    let mut coming = labels.clone();
    coming.extend(new.labels.clone());
    coming.insert("kubernetes.io/hostname".into(), new.name.to_string());
    // LVMS notes by name which nodes it has wiped, and from 4.20 forgets one whose Node is deleted.
    let forgotten = new.name != *old || survey.profile.identity.version >= Version(4, 20);
    let wipes = out.keep(survey.forced_wipes.all()).unwrap_or_default();
    for wipe in wipes
        .iter()
        .filter(|wipe| wipe.selects(&coming) && (!wipe.lvms || forgotten))
    {
        let volumes = match listed(
            own.iter()
                .copied()
                .filter(|volume| volume.class == wipe.class),
        ) {
            none if none.is_empty() => "It has no volume on the old node.".into(),
            volumes => format!("Its volumes on the old node are: {volumes}."),
        };
        let evidence = format!(
            "{} has forceWipeDevicesAndDestroyAllData for {}, and would wipe the disks of {} when it joins. {volumes}",
            wipe.owner, wipe.class, new.name
        );
        out.add(data_loss(
            evidence,
            "Turn that setting off first, or copy out what you need.",
            waivers,
        ));
    }

    let hint = &new.root;
    let identifiers = root_identifiers(hint, root);
    let unidentified = new.same_server && identifiers.is_empty() && hint.device_name.is_some();
    let on_root = |volume: &&LocalVolume| {
        (volume.device_id.as_ref())
            .is_some_and(|id| unidentified || identifiers.iter().any(|own| is_on_disk(id, own)))
    };
    let overwritten = listed(own.iter().copied().filter(on_root));
    if !overwritten.is_empty() {
        let verb = if unidentified { "may be" } else { "is" };
        let evidence = format!("The root device {hint} {verb} the disk of {overwritten}.");
        out.add(data_loss(
            evidence,
            "Name the root disk by its serial number or WWN, with --root-device.",
            waivers,
        ));
    }
}
