//! What can be seen of the masters with no API: over SSH, from etcd and at their BMCs.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::facts::Fact;
use super::hardware::SystemUuid;
use super::names::{NodeName, short};
use super::objects::Host;
use super::old::ProvedServer;
use super::system::{Power, SystemStatus};
use super::time::Time;
use super::version::Version;

/// How the system's `ssh` is run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[command(next_help_heading = "SSH")]
pub struct SshOptions {
    /// Log in to the masters as this user [default: core, or what --ssh-config says]
    #[arg(long = "ssh-user", value_name = "NAME")]
    pub user: Option<String>,
    /// Use this private key, as well as those of your agent
    #[arg(long = "ssh-key", value_name = "FILE")]
    pub key: Option<PathBuf>,
    /// Use this file in place of ~/.ssh/config
    #[arg(long = "ssh-config", value_name = "FILE")]
    pub config: Option<PathBuf>,
}

/// A control-plane node, as the etcd operator has listed it on the masters' disks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Master {
    pub name: NodeName,
    pub address: IpAddr,
    pub voter: bool,
    /// What `ssh` is given.
    pub destination: String,
    pub server: Option<ProvedServer>,
    /// `/etc/machine-id`, which changes with each installation.
    #[serde(default, rename = "machineId", skip_serializing_if = "Option::is_none")]
    pub machine_id: Option<String>,
}

impl Master {
    pub fn is_called(&self, name: &str) -> bool {
        match name.parse::<IpAddr>() {
            Ok(address) => address == self.address,
            Err(_) => short(name) == short(self.name.as_str()),
        }
    }

    pub fn host<'a>(&self, hosts: &'a [Host]) -> Option<&'a Host> {
        let named = hosts.iter().find(|host| self.is_called(&host.meta.name));
        named.or_else(|| {
            hosts.iter().find(|host| {
                host.consumer.is_some() && host.hardware.addresses.contains(&self.address)
            })
        })
    }
}

named_enum! {
    /// What is run on a master, detached and at most once.
    Script {
        Stop = "stop",
        Force = "force",
        Restore = "restore",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ScriptState {
    Running,
    Succeeded,
    /// Also one that a reboot has cut short.
    Failed,
}

/// The etcd static pod that the kubelet is asked to run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum EtcdManifest {
    Ordinary,
    /// It makes a cluster of one member.
    Restoring,
    /// Moved to where OpenShift's scripts put it.
    SetAside,
    #[default]
    Missing,
}

/// Whose controller manager a manifest is, and of which release.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fingerprint {
    pub cluster: String,
    pub images: Vec<String>,
}

/// `revision.json`. It is written every 10 s, with only the members that have answered.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RecordedIndexes {
    pub cluster_id: u64,
    pub by_address: BTreeMap<IpAddr, u64>,
    pub created: Option<Time>,
}

/// How the API server's static pod stands on a master.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ApiServer {
    Running,
    /// It has no manifest, and its container has not ended.
    Stopping,
    /// A recovery has set its manifest aside.
    Stopped,
    #[default]
    Absent,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Container {
    pub id: String,
    pub name: String,
    pub namespace: String,
    pub pod: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MasterReport {
    pub addresses: Vec<IpAddr>,
    pub uuid: Option<SystemUuid>,
    pub version: Option<Version>,
    pub masters: Vec<Master>,
    pub manifest: EtcdManifest,
    /// It is one of two nodes with fencing.
    pub is_in_pair: bool,
    /// Also set if the container runtime does not answer.
    pub may_run: bool,
    pub kubelet: bool,
    /// When the kubelet got its client certificate.
    pub kubelet_renewed: Option<Time>,
    pub machine_id: Option<String>,
    pub api: ApiServer,
    /// Containers of other pods that have a name for which OpenShift's scripts wait.
    pub foreign: Vec<Container>,
    /// etcd's folder is on another file system than `/var/lib`.
    pub has_etcd_disk: bool,
    /// The journal that an open recovery has left here.
    pub open_recovery: Option<String>,
    /// `None` if it has no etcd data.
    pub data_bytes: Option<u64>,
    pub free_bytes: u64,
    pub recorded: Option<RecordedIndexes>,
    /// What else lies in etcd's folder.
    pub leftovers: Vec<String>,
    /// It has the scripts of 4.18 and later.
    pub has_scripts: bool,
    /// `None` on an arbiter.
    pub fingerprint: Option<Fingerprint>,
    pub scripts: BTreeMap<Script, ScriptState>,
}

impl MasterReport {
    pub fn is_stopped(&self) -> bool {
        !self.may_run
            && matches!(
                self.manifest,
                EtcdManifest::SetAside | EtcdManifest::Missing
            )
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reach {
    Up(Box<MasterReport>),
    /// Its system is alive, but cannot be used from here.
    Barred(String),
    Silent(String),
}

/// A member that was restarted with no quorum gives none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MemberStatus {
    pub cluster_id: u64,
    pub index: u64,
    pub revision: i64,
    pub learner: bool,
    /// It has answered a linearizable read, which takes a quorum.
    pub serving: bool,
}

/// One look at one master.
#[derive(Clone, Debug, PartialEq)]
pub struct Sighting {
    pub master: Master,
    pub reach: Reach,
    pub member: Option<MemberStatus>,
    pub server: Fact<SystemStatus>,
}

impl Sighting {
    pub fn name(&self) -> &NodeName {
        &self.master.name
    }

    pub fn report(&self) -> Option<&MasterReport> {
        match &self.reach {
            Reach::Up(report) => Some(report),
            Reach::Barred(_) | Reach::Silent(_) => None,
        }
    }

    pub fn is_serving(&self) -> bool {
        self.member.is_some_and(|member| member.serving)
    }

    pub fn has_data(&self) -> bool {
        self.report()
            .is_some_and(|report| report.data_bytes.is_some())
    }

    /// What its BMC says, unless another server answers there now.
    pub fn power(&self) -> Result<Power, String> {
        let proved = self
            .master
            .server
            .as_ref()
            .ok_or("no BMC is proved to be its own")?;
        let status = self
            .server
            .present("its BMC")
            .map_err(|unknown| unknown.0)?;
        match (status.uuid, &status.serial) == (proved.uuid, &proved.serial) {
            true => Ok(status.power),
            false => Err("another server answers at its BMC now".into()),
        }
    }
}
