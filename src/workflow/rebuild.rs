//! The plan for the rebuild that a replacement left for later: purge its lost OSDs, and let Rook
//! make new ones on the new node.

use crate::domain::ceph::{self, lost_osds};
use crate::domain::survey::assessment::{Assessment, Survey};
use crate::domain::survey::chain::Chain;
use crate::model::{
    Choices, Code, Departure, Fence, Installer, Old, Plan, Role, Situation, Step, Steps, Waivers,
    all_of,
};

fn draft(out: &mut Assessment, chain: &Chain, survey: &Survey) -> Option<Plan> {
    let (name, facts) = (&chain.name, &survey.facts);
    let clusters = out.keep(facts.ceph.all())?;
    let Some(run) = survey
        .unrebuilt
        .iter()
        .find(|run| run.plan.new_name() == Some(name))
    else {
        let next = lost_osds::findings(survey).pop().map(|other| other.next);
        out.block(
            Code::StorageUnfit,
            format!("No run on record has installed {name} and left an OSD to purge."),
            next.unwrap_or("To purge an OSD by hand, see docs/guides/storage.md.".into()),
        );
        return None;
    };
    if !chain.alive() {
        out.block(
            Code::TargetDown,
            format!("{name} is not Ready, so it can take no new OSD."),
            "Repair or replace it first.",
        );
    }
    let mut storage = run.plan.storage()?.clone();
    let own = storage.ceph.as_mut()?;
    own.osds = lost_osds::osds(run, facts).into_iter().cloned().collect();
    own.free_volumes = ceph::guards::stale_volumes(Situation::new(run, facts))
        .cloned()
        .collect();
    let cluster = clusters
        .iter()
        .find(|cluster| cluster.namespace == own.namespace)?;
    if let Some(why) = ceph::guards::second_fault(
        &ceph::guards::without(cluster, &own.idle),
        &storage.hostname,
    ) {
        out.block(
            Code::CephUnhealthy,
            format!("Ceph has a second fault: {why}."),
            "Repair that first, and keep the old server's disks until then.",
        );
    }
    out.warn(
        Code::OdfOsds,
        format!(
            "OSD {} lost its disk in run {}. It is purged, which cannot be undone. Ceph copies its data from the other nodes to a new OSD on {name}.",
            all_of(own.osds.iter().map(|osd| &osd.id)),
            run.plan.run
        ),
        "No action is needed.",
    );
    let slot = format!("storage-{}", own.namespace);
    storage.links.clear();
    let old = Old {
        node: None,
        host: None,
        machine: None,
        drain: None,
        fence: Fence::Delegated,
        network: None,
        taken_out: None,
        storage: Some(storage),
        ..run.plan.old()?.clone()
    };
    let choices = Choices {
        installer: Installer::Earlier(name.clone()),
        ..Choices::of(Departure::Earlier(old))
    };
    let steps = Steps::chain([Step::RebuildStorage, Step::AwaitStorage]);
    Some(Plan {
        waivers: Waivers {
            rebuild_storage: true,
            ..Waivers::default()
        },
        ..out.keep(survey.plan((name.as_str(), Role::Worker), slot, choices, steps))?
    })
}

pub fn assess(chain: &Chain, survey: &Survey) -> Assessment {
    Assessment::of(survey, |out| draft(out, chain, survey))
}
