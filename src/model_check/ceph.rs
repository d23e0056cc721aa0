//! Ceph on three racks, one of which is the node that the run takes. The node's workload stands for
//! its OSD and its mon.

use serde_json::json;

use super::controllers::Turns;
use super::parts::{NOW, meta, name};
use super::setup::{SPARE, Setup};
use super::world::{Harm, Workload, World, forbid};
use crate::domain::storage::parse::local_volume;
use crate::model::{
    Action, Ceph, Done, Fact, Facts, Kind, LocalVolume, Mon, Note, Osd, Rebuild, RemovalJob, RunId,
    Target, Time,
};

pub const NAMESPACE: &str = "openshift-storage";

pub fn claim(name: &str) -> Target {
    meta(Kind::PersistentVolumeClaim, NAMESPACE, name, name).target(Kind::PersistentVolumeClaim)
}

pub fn volume(name: &str, node: &str, claim: Option<&str>) -> LocalVolume {
    let here = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    local_volume(&json!({
        "metadata": {"name": name, "uid": name, "annotations": {"storage.openshift.com/device-id": format!("wwn-{name}")}},
        "spec": {
            "claimRef": claim.map(|name| json!({"namespace": NAMESPACE, "name": name})), "storageClassName": "localblock",
            "local": {"path": format!("/mnt/local-storage/localblock/wwn-{name}")},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}},
        },
    })).unwrap().unwrap()
}

/// Three racks. OSD 1 and mon b are on the node that the run takes.
pub fn healthy() -> Ceph {
    let nodes = ["worker-5", "worker-6", "worker-7"];
    let osd = |(id, node): (usize, &str)| Osd {
        id: id.to_string(),
        node: Some(node.into()),
        domain: format!("rack{id}"),
        places: vec![node.into(), format!("rack{id}")],
        ready: true,
        since: Time(NOW.0 - 300),
        claim: Some(claim(&format!("data-{id}"))),
        volume: Some(format!("pv-{id}")),
        more_volumes: Vec::new(),
        device_class: None,
    };
    let mon = |(name, node): (&str, &str)| Mon {
        name: name.into(),
        node: Some(node.into()),
        ready: true,
        address: None,
    };
    let osds: Vec<_> = nodes.into_iter().enumerate().map(osd).collect();
    Ceph {
        namespace: NAMESPACE.into(),
        checked: Some(NOW),
        health: "HEALTH_OK".into(),
        claims: osds
            .iter()
            .flat_map(|osd| osd.claim.clone())
            .map(|claim| claim.uid)
            .collect(),
        osds,
        mons: ["a", "b", "c"].into_iter().zip(nodes).map(mon).collect(),
        wanted_mons: 3,
        ..Ceph::default()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Rook {
    /// Some data lacks the copy of the node's rack.
    pub degraded: bool,
    /// The reinstalled server has the link to its OSD's disk.
    linked: bool,
    has_job: bool,
    /// The OSD and its claim are gone.
    purged: bool,
    volume_deleted: bool,
    has_new_osd: bool,
}

impl World {
    fn old_osd_runs(&self) -> bool {
        let as_before = self.old_runs() && self.workload == Some(Workload::Running);
        !self.rook.purged && (as_before || (self.rook.linked && self.new_node.is_some()))
    }

    fn rack_serves(&self) -> bool {
        self.old_osd_runs() || self.rook.has_new_osd
    }

    pub fn settle_ceph(&mut self) {
        self.rook.degraded |= !self.rack_serves();
    }
}

pub fn turns(turns: &mut Turns, w: &World) {
    let rook = w.rook;
    turns.when(
        rook.has_job && !rook.purged,
        "the removal job purges the OSD",
        |w| w.rook.purged = true,
    );
    turns.when(
        rook.purged && w.new_node.is_some() && !rook.has_new_osd,
        "Rook makes a new OSD",
        |w| w.rook.has_new_osd = true,
    );
    turns.when(
        rook.degraded && w.rack_serves() && !w.trouble.osd_down,
        "Ceph recovers",
        |w| w.rook.degraded = false,
    );
    let is_back = w.old_runs()
        && w.old_node
            .is_some_and(|node| !node.cordoned && !node.out_of_service);
    turns.when(
        is_back && w.workload.is_none(),
        "Rook starts the OSD again",
        |w| w.workload = Some(Workload::Running),
    );
}

/// Judges any action by what it does to Ceph.
pub fn judge(before: &World, after: &World, action: &Action, setup: Setup) -> Result<(), Harm> {
    let is_down = before.trouble.osd_down;
    forbid(
        is_down && before.old_osd_runs() && !after.old_osd_runs(),
        "an OSD is stopped while another rack is down",
    )?;
    let installs = matches!(
        action,
        Action::CreateMachine | Action::AssignHost { .. } | Action::Deploy(_)
    );
    forbid(
        is_down && installs && setup.same_server(),
        "a mon's store is overwritten while the others have no quorum",
    )
}

pub fn perform(w: &mut World, action: &Action, setup: Setup) -> Result<Option<Note>, Harm> {
    forbid(!setup.ceph, "storage is touched on a node that has none")?;
    match action {
        Action::Relink(link) => {
            w.rook.linked = true;
            return Ok(Some(Note::Done(Done::Linked(link.volume.clone()))));
        }
        Action::PurgeOsds(ids) => {
            forbid(*ids != ["1"] || w.rook.purged, "another OSD is purged")?;
            forbid(
                setup.same_server() || w.old_osd_runs(),
                "an OSD is purged that has its disk",
            )?;
            forbid(
                w.trouble.osd_down,
                "an OSD is purged while another rack is down",
            )?;
            w.rook.has_job = true;
        }
        Action::DeleteRemovalJob(_) => w.rook.has_job = false,
        Action::DeleteVolume(volume) => {
            forbid(
                volume.name != "pv-1" || !w.rook.purged,
                "the volume of an OSD is deleted",
            )?;
            w.rook.volume_deleted = true;
        }
        _ => return Err("an action is taken that nothing in this world calls for"),
    }
    Ok(None)
}

pub fn show(w: &World, run: Option<&RunId>, facts: &mut Facts) {
    let (rook, is_down, mut ceph) = (w.rook, w.trouble.osd_down, healthy());
    ceph.osds[1].ready = w.old_osd_runs();
    ceph.mons[1].ready = w.old_osd_runs() || w.new_node.is_some();
    (ceph.osds[2].ready, ceph.mons[2].ready) = (!is_down, !is_down);
    if rook.purged {
        let old = ceph.osds.remove(1);
        ceph.claims.remove(1);
        // Ceph gives the new OSD the ID of the purged one.
        ceph.osds.extend(rook.has_new_osd.then(|| Osd {
            node: Some(name(SPARE)),
            ready: true,
            claim: Some(claim("data-new")),
            volume: Some("pv-new".into()),
            ..old
        }));
    }
    let codes = [
        (rook.degraded || is_down, "PG_DEGRADED"),
        (is_down && !w.rack_serves(), "PG_AVAILABILITY"),
    ];
    ceph.codes.extend(
        crate::model::wanted(codes)
            .into_iter()
            .map(|code| (code.into(), "details".into())),
    );
    ceph.draining = rook.degraded.then(|| "rack1".into());
    facts.ceph = Fact::Present(vec![ceph]);
    let old = (!rook.volume_deleted).then(|| volume("pv-1", "worker-6", Some("data-1")));
    let new = w.new_node.map(|_| {
        volume(
            "pv-new",
            &name(SPARE),
            rook.has_new_osd.then_some("data-new"),
        )
    });
    facts.volumes = Fact::Present(old.into_iter().chain(new).collect());
    facts.rebuild = Fact::Present(Rebuild {
        template: Some(json!({})),
        job: rook.has_job.then(|| RemovalJob {
            target: meta(Kind::Job, NAMESPACE, "ocs-osd-removal-job", 0).target(Kind::Job),
            run: run.map(RunId::to_string),
            ended: rook.purged.then_some(NOW),
        }),
        selectors: Vec::new(),
    });
}
