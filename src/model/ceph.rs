//! Ceph, as Rook's objects show it, and what a plan knows of its daemons on the node.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::names::Uid;
use super::target::Target;
use super::time::Time;

/// A CephCluster whose daemons run in this cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ceph {
    pub namespace: String,
    /// When Rook last asked Ceph. It stands still while the operator is down.
    pub checked: Option<Time>,
    pub health: String,
    /// Ceph's health codes, each with its message.
    pub codes: BTreeMap<String, String>,
    pub osds: Vec<Osd>,
    pub mons: Vec<Mon>,
    /// `mons` has one more during a failover.
    pub wanted_mons: usize,
    /// The UIDs of the claims in its namespace.
    pub claims: Vec<Uid>,
    /// Why its budgets show that data is not yet where it belongs, if they do.
    pub held_back: Option<String>,
    /// The failure domain that Rook waits for, from its first OSD going down until all data is clean.
    pub draining: Option<String>,
    /// The OSDs that its default budget leaves out. Rook does that to those that are down while all
    /// data is clean without them.
    pub left_out: Vec<String>,
    pub pools: Vec<CephPool>,
}

impl Ceph {
    pub fn osds_on(&self, hostname: &str) -> impl Iterator<Item = &Osd> {
        self.osds
            .iter()
            .filter(move |osd| osd.node.as_deref() == Some(hostname))
    }

    pub fn mons_on(&self, hostname: &str) -> impl Iterator<Item = &Mon> {
        self.mons
            .iter()
            .filter(move |mon| mon.node.as_deref() == Some(hostname))
    }
}
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CephPool {
    /// As Ceph and the CSI driver know it.
    pub name: String,
    /// How many OSDs it can lose at once.
    pub redundancy: usize,
    /// Its failure domain is `osd`, so all the copies of some data may be on one node.
    pub by_osd: bool,
    /// It uses only the OSDs of this class.
    pub device_class: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Osd {
    /// Ceph gives the ID of a purged OSD to the next new one.
    pub id: String,
    /// The hostname that it is pinned to. `None` if its volume can move.
    pub node: Option<String>,
    pub domain: String,
    /// Its host, rack and zone. Without ODF, any of them may be the failure domain.
    pub places: Vec<String>,
    pub ready: bool,
    /// When `ready` last changed.
    pub since: Time,
    /// `None` if it uses a disk directly.
    pub claim: Option<Target>,
    pub volume: Option<String>,
    /// The volumes of its metadata and WAL claims. It is lost with any of them.
    pub more_volumes: Vec<String>,
    pub device_class: Option<String>,
}

impl Osd {
    pub fn volumes(&self) -> impl Iterator<Item = &String> {
        self.volume.iter().chain(&self.more_volumes)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mon {
    pub name: String,
    pub node: Option<String>,
    pub ready: bool,
    /// On host networking, the address that it has to keep.
    pub address: Option<IpAddr>,
}

/// What a rebuild needs besides.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rebuild {
    /// The job of ODF's removal template, if there is one.
    pub template: Option<Value>,
    pub job: Option<RemovalJob>,
    pub selectors: Vec<DiskSelector>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RemovalJob {
    pub target: Target,
    /// The run that made it.
    pub run: Option<String>,
    pub ended: Option<Time>,
}

/// An object of the Local Storage Operator that names its nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct DiskSelector {
    pub target: Target,
    pub hostnames: Vec<String>,
}

impl DiskSelector {
    pub fn names(&self, hostname: &str) -> bool {
        self.hostnames.iter().any(|own| own == hostname)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CephPlan {
    pub namespace: String,
    /// Those that are pinned to the node.
    pub osds: Vec<PlannedOsd>,
    /// The node's volumes of the OSDs' class that nothing has claimed.
    pub free_volumes: Vec<Target>,
    /// The whole cluster's, which it has again once it has recovered.
    pub osd_count: usize,
    pub mon_count: usize,
    /// The IDs of OSDs that were down before the run, with all data clean without them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub idle: Vec<String>,
    /// The address that the node's mon has to keep.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mon_address: Option<IpAddr>,
    /// Some pool has its only copy on the node.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_only_copies: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PlannedOsd {
    pub id: String,
    /// What identifies it, since its ID may pass to another.
    pub claim: Option<Target>,
    pub volume: Option<Target>,
    /// Its volume is reached through a link that cannot be made again.
    pub unlinkable: bool,
    /// Those of its metadata and WAL claims.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub more_volumes: Vec<Target>,
}

impl PlannedOsd {
    pub fn volumes(&self) -> impl Iterator<Item = &Target> {
        self.volume.iter().chain(&self.more_volumes)
    }
}
