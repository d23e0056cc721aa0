//! What Ceph itself knows, which no object shows.

use crate::{
    api::{self, Kind},
    object::Object,
    server::Server,
    world::Lab,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::net::Ipv4Addr;
use std::{collections::HashSet, time::Instant};

pub const NAMESPACE: &str = "openshift-storage";
pub const CLASS: &str = "localblock";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const STORAGE_LABEL: &str = "cluster.ocs.openshift.io/openshift-storage";
pub const RACK: &str = "topology.rook.io/rack";
pub const CLUSTER: Kind = api::kind("ceph.rook.io/v1", "CephCluster", "cephclusters");
pub const STORAGE_CLUSTER: Kind =
    api::kind("ocs.openshift.io/v1", "StorageCluster", "storageclusters");
pub const VOLUME_SET: Kind = api::kind(
    "local.storage.openshift.io/v1alpha1",
    "LocalVolumeSet",
    "localvolumesets",
);
pub const JOB: Kind = api::kind("batch/v1", "Job", "jobs");
pub const POOL: Kind = api::kind("ceph.rook.io/v1", "CephBlockPool", "cephblockpools");
pub const WATCHED: [Kind; 7] = [
    POOL,
    CLUSTER,
    STORAGE_CLUSTER,
    VOLUME_SET,
    JOB,
    api::VOLUME,
    api::DEPLOYMENT,
];

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Quirk {
    /// Rook's last check of Ceph stays ten minutes old
    Frozen,
    /// The removal job succeeds, and has removed nothing
    JobSkips,
    /// The removal job never ends
    JobHangs,
    /// Recovery takes 60 s, and not 4
    SlowRecovery,
    /// The mons' quorum was once restored, which left two mons in Rook's `mapping`
    Restored,
}

/// A disk that is meant for an OSD.
#[derive(Clone, Copy)]
pub struct Disk {
    pub server: &'static Server,
    bay: usize,
}

#[derive(Clone)]
pub struct Osd {
    pub id: u8,
    pub disk: Disk,
    pub hostname: String,
    pub rack: String,
    pub claim: String,
    pub volume: String,
    pub up: bool,
    /// It was made in place of one that was purged.
    pub is_new: bool,
}

#[derive(Clone)]
pub struct Mon {
    pub name: char,
    pub hostname: String,
    /// On host networking it binds to this, wherever it runs.
    pub address: Option<Ipv4Addr>,
    pub down_since: Option<Instant>,
}

#[derive(Clone, Default)]
pub struct State {
    pub osds: Vec<Osd>,
    pub mons: Vec<Mon>,
    /// The IDs of the disks that have a BlueStore label at their start, which `wipefs` sees.
    pub signed: HashSet<String>,
    /// Those that have the label's copies further in.
    pub labelled: HashSet<String>,
    /// The servers whose OSDs are down in a pod that is ready (rook, `cephosd-start.sh`).
    pub flapping: HashSet<String>,
    /// The servers whose OSD crashes.
    pub crashing: HashSet<String>,
    /// The rack whose copies are missing or out of date, and since when all OSDs are up again.
    pub unclean: Option<(String, Option<Instant>)>,
    pub quirks: Vec<Quirk>,
    /// What has been written without a copy in the store.
    pub published: Value,
}

impl Disk {
    pub fn all(lab: Lab, server: &'static Server) -> impl Iterator<Item = Self> {
        [0, 2]
            .into_iter()
            .take(lab.options.osds.into())
            .map(move |bay| Self { server, bay })
    }

    pub fn id(self) -> String {
        format!("wwn-{}", self.server.disks()[self.bay].text("wwn"))
    }

    pub fn link_path(self) -> String {
        format!("/mnt/local-storage/{CLASS}/{}", self.id())
    }

    /// Where that is on this machine.
    pub fn link(self) -> std::path::PathBuf {
        self.server.root.join(&self.link_path()[1..])
    }
}

impl State {
    pub fn sign(&mut self, disk: Disk) {
        self.signed.insert(disk.id());
        self.labelled.insert(disk.id());
    }
}

pub fn wanted_osds(lab: Lab) -> u8 {
    3 * lab.options.osds
}

/// Whether a pool keeps just one copy of its data.
pub fn has_single_copies(lab: Lab) -> bool {
    lab.api
        .store
        .all(POOL)
        .iter()
        .any(|pool| pool.number("spec.replicated.size") == 1)
}

pub fn is_on_host_network(lab: Lab) -> bool {
    lab.api
        .store
        .all(CLUSTER)
        .iter()
        .any(|cluster| cluster.text("spec.network.provider") == "host")
}

/// An OSD's pod stays in Init unless its volume's link leads to its own disk, and a mon on host
/// networking crashes without its address.
pub fn may_run(lab: Lab, server: &Server, pod: &Value) -> bool {
    let address = server.state().address();
    let ceph = lab.memory().ceph.clone();
    if let Some(mon) = ceph
        .mons
        .iter()
        .find(|mon| pod.label("mon") == Some(&mon.name.to_string()))
    {
        return !is_on_host_network(lab) || mon.address == address;
    }
    let Some(claim) = pod.label("ceph.rook.io/pvc") else {
        return true;
    };
    let is_linked = |disk: Disk| {
        disk.server.name == server.name
            && std::fs::read_link(disk.link()).is_ok_and(|target| target.ends_with(disk.id()))
    };
    ceph.osds
        .iter()
        .any(|osd| osd.claim == claim && is_linked(osd.disk))
        && !ceph.crashing.contains(&server.name)
}

/// Whether a pod with this label works. One on a dead node may still show Ready.
pub fn works(lab: Lab, key: &str, value: &str) -> bool {
    let runs = |pod: &Value| {
        pod.is("Ready") && !pod.deleting() && lab.running(pod.text("spec.nodeName")).is_some()
    };
    lab.api
        .store
        .all(api::POD)
        .iter()
        .any(|pod| pod.label(key) == Some(value) && runs(pod))
}

pub fn operator_runs(lab: Lab) -> bool {
    works(lab, "app", "rook-ceph-operator")
}
