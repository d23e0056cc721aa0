//! What Ceph itself knows, which no object shows.

use crate::{
    api::{self, Kind},
    object::Object,
    server::Server,
    world::Lab,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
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
pub const WATCHED: [Kind; 6] = [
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
}

#[derive(Clone)]
pub struct Osd {
    pub id: u8,
    /// It is on this server's first disk.
    pub server: &'static Server,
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
    pub down_since: Option<Instant>,
}

#[derive(Clone, Default)]
pub struct State {
    pub osds: Vec<Osd>,
    pub mons: Vec<Mon>,
    /// The servers whose first disk has a BlueStore signature.
    pub signed: HashSet<String>,
    /// The servers whose OSD crashes.
    pub crashing: HashSet<String>,
    /// The rack whose copies are missing or out of date, and since when all OSDs are up again.
    pub unclean: Option<(String, Option<Instant>)>,
    pub quirks: Vec<Quirk>,
    /// What has been written without a copy in the store.
    pub published: Value,
}

pub fn device_id(server: &Server) -> String {
    format!("wwn-{}", server.disks()[0].text("wwn"))
}

pub fn link_path(server: &Server) -> String {
    format!("/mnt/local-storage/{CLASS}/{}", device_id(server))
}

/// An OSD's pod stays in Init unless its volume's link leads to its own disk.
pub fn may_run(lab: Lab, server: &Server, pod: &Value) -> bool {
    let Some(claim) = pod.label("ceph.rook.io/pvc") else {
        return true;
    };
    let ceph = &lab.memory().ceph;
    let link = std::fs::read_link(server.root.join(&link_path(server)[1..]));
    ceph.osds
        .iter()
        .any(|osd| osd.claim == claim && osd.server.name == server.name)
        && link.is_ok_and(|disk| disk.ends_with(device_id(server)))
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
