//! What was observed at one moment. A failed read is Unknown, and Unknown proves nothing.

use super::capacity::Tuning;
use super::iso::{LiveSystem, VirtualCd};
use std::collections::BTreeSet;
use std::net::IpAddr;

use super::ceph::{Ceph, Rebuild};
use super::data::Replica;
use super::group::{Pool, Workload};
use super::hub::Hub;
use super::names::{MemberId, NodeName};
use super::objects::{
    Autoscaler, Budget, ConfigPool, Csr, EtcdOperator, HealthCheck, Host, Machine, Node, Operator,
    Pod, RemediationLease, Rollout, Secret,
};
use super::pacemaker::{FencingSecret, Pacemaker};
use super::storage::LocalVolume;
use super::system::SystemStatus;
use super::taken_out::TakenOut;
use super::time::Time;
use super::virtual_machine::VirtualMachine;

#[derive(Clone, Debug, PartialEq)]
pub enum Fact<T> {
    Present(T),
    Absent,
    Unknown(String),
}

/// Why a fact is not known.
#[derive(Clone, Debug, PartialEq)]
pub struct Unknown(pub String);

impl<T> Default for Fact<T> {
    fn default() -> Self {
        Self::Unknown("it was not read".into())
    }
}

impl<T> Fact<T> {
    /// The value, or `None` if it is known to be absent.
    pub fn known(&self) -> Result<Option<&T>, Unknown> {
        match self {
            Self::Present(value) => Ok(Some(value)),
            Self::Absent => Ok(None),
            Self::Unknown(why) => Err(Unknown(why.clone())),
        }
    }

    pub fn map<U>(&self, view: impl FnOnce(&T) -> U) -> Fact<U> {
        match self {
            Self::Present(value) => Fact::Present(view(value)),
            Self::Absent => Fact::Absent,
            Self::Unknown(why) => Fact::Unknown(why.clone()),
        }
    }

    /// The value of something that has to exist.
    pub fn present(&self, what: &str) -> Result<&T, Unknown> {
        self.known()?
            .ok_or_else(|| Unknown(format!("{what} does not exist")))
    }
}

impl<T> Fact<Vec<T>> {
    /// The list. A kind that the cluster does not serve has no objects.
    pub fn all(&self) -> Result<&[T], Unknown> {
        Ok(self.known()?.map_or(&[], Vec::as_slice))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub id: MemberId,
    /// `None` until the member has started once.
    pub name: Option<NodeName>,
    pub addresses: Vec<IpAddr>,
    pub learner: bool,
    /// `None` if it has just answered a linearizable read as itself.
    pub trouble: Option<String>,
}

impl Member {
    pub fn healthy_voter(&self) -> bool {
        !self.learner && self.trouble.is_none()
    }

    /// Whether this is the member of the node with that name or one of those addresses.
    pub fn is_of(&self, name: &NodeName, addresses: &[IpAddr]) -> bool {
        match &self.name {
            Some(own) => own == name,
            None => self.addresses.iter().any(|own| addresses.contains(own)),
        }
    }

    pub fn label(&self) -> String {
        let name = self.name.as_ref().map_or("unstarted", NodeName::as_str);
        format!("{} ({name})", self.id)
    }
}

/// The membership, as a quorum has just confirmed it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Etcd {
    pub members: Vec<Member>,
    pub leader: Option<MemberId>,
    /// Such as NOSPACE or CORRUPT, each with the member that raised it. Writes fail while one stands.
    pub alarms: Vec<(String, MemberId)>,
}

impl Etcd {
    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| !member.learner)
    }

    /// The alarms in words, if there are any.
    pub fn alarmed(&self) -> Option<String> {
        let describe = |(alarm, id): &(String, MemberId)| {
            let member = self.members.iter().find(|member| member.id == *id);
            format!(
                "member {} has raised the alarm {alarm}",
                member.map_or(id.to_string(), Member::label)
            )
        };
        let all: Vec<_> = self.alarms.iter().map(describe).collect();
        (!all.is_empty()).then(|| all.join("; "))
    }
}

/// The voters that one revision of etcd's configuration lists.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Endpoints {
    /// Early releases key them by address, and give no ID.
    pub voters: Vec<(Option<MemberId>, IpAddr)>,
}

impl Endpoints {
    pub fn lists(&self, member: &Member) -> bool {
        self.voters.iter().any(|(id, address)| {
            id.map_or(member.addresses.contains(address), |id| id == member.id)
        })
    }
}

/// What the etcd operator would make its next revision from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RevisionInputs {
    /// The ConfigMaps and Secrets that differ from the latest revision's copies.
    pub changed: Vec<String>,
    /// The nodes that have certificates in `etcd-all-certs`.
    pub certified: Vec<NodeName>,
    /// Of those, the nodes whose own Secret exists and has the same certificate.
    pub up_to_date: Vec<NodeName>,
    /// The members' addresses in the pod's configuration. `None` if it lists none.
    pub pod_endpoints: Option<Vec<IpAddr>>,
}

macro_rules! facts {
    ($($(#[$doc:meta])* $read:ident $field:ident: $value:ty,)*) => {
        /// Everything a step may decide on. What the step does not declare stays Unknown.
        #[derive(Clone, Debug, Default)]
        pub struct Facts {
            pub now: Time,
            $($(#[$doc])* pub $field: Fact<$value>,)*
        }

        /// Names one of the [`Facts`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Read {
            $($read,)*
        }

        impl Facts {
            /// Exchanges one fact with that of `other`.
            pub fn swap(&mut self, read: Read, other: &mut Self) {
                match read {
                    $(Read::$read => std::mem::swap(&mut self.$field, &mut other.$field),)*
                }
            }
        }
    };
}

pub type Reads = BTreeSet<Read>;

facts! {
    /// In a run, these and the hosts, Machines and their Secrets are only those that concern it.
    Nodes nodes: Vec<Node>,
    /// Every Node, to see that none has the new one's name or address.
    AllNodes all_nodes: Vec<Node>,
    Hosts hosts: Vec<Host>,
    Machines machines: Vec<Machine>,
    Pools pools: Vec<Pool>,
    Workloads workloads: Vec<Workload>,
    Autoscalers autoscalers: Vec<Autoscaler>,
    HealthChecks health_checks: Vec<HealthCheck>,
    /// The Leases by which remediators claim a node.
    RemediationLeases remediation_leases: Vec<RemediationLease>,
    ConfigPools config_pools: Vec<ConfigPool>,
    Budgets budgets: Vec<Budget>,
    Tunings tunings: Vec<Tuning>,
    Volumes volumes: Vec<LocalVolume>,
    /// Longhorn's.
    Replicas replicas: Vec<Replica>,
    Ceph ceph: Vec<Ceph>,
    Rebuild rebuild: Rebuild,
    VirtualMachines virtual_machines: Vec<VirtualMachine>,
    /// The Secrets beside the hosts.
    HostSecrets host_secrets: Vec<Secret>,
    Etcd etcd: Etcd,
    EtcdOperator etcd_operator: EtcdOperator,
    /// Of the operator's latest revision.
    EtcdEndpoints etcd_endpoints: Endpoints,
    RevisionInputs revision_inputs: RevisionInputs,
    EtcdSecrets etcd_secrets: Vec<Secret>,
    EtcdPods etcd_pods: Vec<Pod>,
    /// Of the API server, the controller manager and the scheduler.
    Rollouts rollouts: Vec<Rollout>,
    Operators operators: Vec<Operator>,
    Csrs csrs: Vec<Csr>,
    /// The pods on the old node.
    Pods pods: Vec<Pod>,
    /// The volumes attached to the old node.
    Attachments attachments: Vec<String>,
    Pacemaker pacemaker: Pacemaker,
    /// The new node's.
    Fencing fencing: FencingSecret,
    /// The nodes that `take-out` has removed, and that are still to come back.
    TakenOut taken_out: Vec<TakenOut>,
    /// What the old server's BMC says.
    Server server: SystemStatus,
    /// What the BMC of a server that is installed from an ISO says.
    VirtualCd virtual_cd: VirtualCd,
    /// Absent once the guard in the ISO has been silent for some seconds.
    LiveSystem live_system: LiveSystem,
    /// Absent if no hub was given.
    Hub hub: Hub,
    /// The hosts of all the hub's clusters.
    AllHubHosts all_hub_hosts: Vec<Host>,
}
