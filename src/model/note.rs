//! What a run learns that cannot be observed again, and so is kept in its journal.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use super::finding::Finding;
use super::group::Phase;
use super::hold::Hold;
use super::hub::HubChange;
use super::iso::GoAhead;
use super::names::{HostName, NodeName, RunId, Uid};
use super::time::Time;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BackupRecord {
    /// The computer whose disk holds it.
    pub machine: String,
    pub folder: String,
    pub node: NodeName,
    pub taken: Time,
    pub files: Vec<BackupFile>,
    /// The first release did not record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<BackupOrigin>,
}

/// The cluster that a backup is of.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BackupOrigin {
    pub id: String,
    pub name: String,
    pub api_url: String,
    /// With its z-stream, which a restore has to match.
    pub version: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackupFile {
    pub name: String,
    pub bytes: u64,
    pub sha256: String,
}

/// What a surviving node's NetworkManager profiles say about the network.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerNetwork {
    pub node: NodeName,
    /// What plain DHCP would not give a new node. Empty if it would do.
    pub needs: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evictee {
    pub uid: Uid,
    /// Its owner, or else its name: what a pod that comes back in its place has in common with it.
    pub origin: String,
}

/// Something learned that cannot be observed again.
#[derive(Clone, Debug, PartialEq)]
pub enum Note {
    Backup(BackupRecord),
    PeerNetwork(PeerNetwork),
    EtcdStopped,
    Evicting(Vec<Evictee>),
    Decorated(Uid),
    Done(Done),
    HoldClosed(Hold),
    Settled,
    /// The server is off, and the run waits for a person with no process driving it.
    InMaintenance,
    Spoiled(Finding),
    /// The node is back and no hold is left, so the run ends with this evidence.
    Rebooted(String),
}

/// Work that leaves no trace in the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Done {
    /// A hook was called for one node, or with `None` for the run.
    Hook(Phase, Option<String>),
    /// A batch has finished with this node.
    Node(NodeName),
    /// A pool has made this node for the run.
    Made(NodeName),
    /// `maintain --done` was given.
    Maintenance,
    /// The BMC has accepted this half of a reboot.
    Reboot {
        on: bool,
        at: Time,
    },
    /// The node has come back after that.
    CameBack,
    /// The link of this volume has been made again.
    Linked(String),
    /// The disk of this volume is no longer in the server.
    DiskGone(String),
    /// Ceph was healthy at this check of Rook's.
    CephHealthy(Time),
    /// The present holder has waited for this since then.
    Waiting(Awaited, Time),
    /// Metal3 has counted so many errors on the new host. Once that has stopped the run, only a further
    /// error stops it again.
    InspectionFailed {
        host: Uid,
        errors: u64,
        #[serde(rename = "isReported")]
        is_reported: bool,
    },
    /// The run has listened for the live system at this address. A resume tries it first.
    ServedAt(SocketAddr),
    /// The run has given this go-ahead, or was about to.
    GoAhead {
        given: Box<GoAhead>,
        at: Time,
    },
    /// That go-ahead will have no effect: the guard has refused it, or the run has booted the ISO again.
    GoAheadVoid,
    /// The live system has written the disk. No boot gets a go-ahead after this.
    Written,
    ServerStored,
    /// The present holder has written the patch for this change to Git.
    CommitWritten {
        change: HubChange,
        file: String,
    },
    /// The run has asked the hub for the new host, or was about to.
    HubAsked,
    /// The new server has registered an Agent with these addresses.
    Registered {
        addresses: Vec<IpAddr>,
        at: Time,
    },
}

/// What a run waits for only for a limited time, and then does without.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Awaited {
    ShutGate,
    HostDeletion,
    /// The first report of the ISO that the present holder has booted.
    LiveSystem,
    /// The report that the disk is written.
    Writing,
    /// An answer from the BMC that holds the ISO, in an abort.
    NewBmc,
    /// An answer from the hub, in an abort.
    Hub,
}

/// What a run puts on the old Machine or host, and an abort has to take off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mark {
    Delete,
    Remediate,
    Quarantine,
}

/// What a restore compares with today's servers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct BackupContents {
    /// The machine ID of each control-plane Node.
    pub masters: BTreeMap<NodeName, String>,
    pub hosts: BTreeMap<HostName, Uid>,
    pub open_runs: Vec<RunId>,
}
