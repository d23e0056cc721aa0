//! Small read-only views of cluster objects. `platform` makes them from the raw JSON.

use super::capacity::{Capacity, InspectedPort};
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use derive_more::Display;
use serde_json::Value;

use super::bmc::BmcAddress;
use super::hardware::{BootMode, Disk, Mac, RootHints, SystemUuid};
use super::labels::{Labels, Selector, Taint, includes};
use super::names::{HostName, MachineName, NodeName, RunId, Uid};
use super::network::{Gateway, Nic};
use super::target::{Kind, Target};
use super::time::Time;

/// Marks an object as made by a run, so that the run knows it after a lost reply.
pub const RUN_ANNOTATION: &str = "replace-node.dev/run";
/// Which amendment of the plan a Secret was written for.
pub const AMENDMENT_ANNOTATION: &str = "replace-node.dev/amendment";
/// The `consumerRef` name that keeps Machines off a spare.
pub const SPARE_CONSUMER: &str = "replace-node-spare";
/// Says of a host that its node was seen to need no network data.
pub const DHCP_ANNOTATION: &str = "replace-node.dev/dhcp";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Meta {
    pub namespace: String,
    pub name: String,
    pub uid: Uid,
    pub created: Time,
    pub deleting: bool,
    pub labels: Labels,
    pub annotations: BTreeMap<String, String>,
    pub finalizers: Vec<String>,
    pub owners: Vec<Owner>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Owner {
    pub kind: String,
    pub name: String,
    pub uid: Uid,
    pub controller: bool,
}

impl Meta {
    pub fn target(&self, kind: Kind) -> Target {
        Target {
            kind,
            namespace: self.namespace.clone(),
            name: self.name.clone(),
            uid: self.uid.clone(),
        }
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    pub fn made_by(&self, run: &RunId) -> bool {
        self.annotation(RUN_ANNOTATION) == Some(run.as_str())
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.owners.iter().find(|owner| owner.controller)
    }
}

/// A view that can be looked up and aimed at.
pub trait Object {
    fn kind(&self) -> Kind;
    fn meta(&self) -> &Meta;

    fn target(&self) -> Target {
        self.meta().target(self.kind())
    }
}

macro_rules! objects {
    ($($view:ty => $kind:ident,)*) => {$(
        impl Object for $view {
            fn kind(&self) -> Kind {
                Kind::$kind
            }

            fn meta(&self) -> &Meta {
                &self.meta
            }
        }
    )*};
}

objects! {
    Node => Node,
    Machine => Machine,
    Autoscaler => MachineAutoscaler,
    Pod => Pod,
    Secret => Secret,
    Csr => CertificateSigningRequest,
}

impl Object for Host {
    fn kind(&self) -> Kind {
        match self.state {
            HostState::Hardware => Kind::Hardware,
            _ => Kind::BareMetalHost,
        }
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

pub fn named<'a, T: Object>(objects: &'a [T], name: &str) -> Option<&'a T> {
    objects.iter().find(|object| object.meta().name == name)
}

/// The very object that `target` was made from, if there is one and it still exists.
pub fn pinned<'a, 'b, T: Object>(
    objects: &'a [T],
    target: impl Into<Option<&'b Target>>,
) -> Option<&'a T> {
    let uid = &target.into()?.uid;
    objects.iter().find(|object| object.meta().uid == *uid)
}

named_enum! {
    /// Its name is also that of its MachineConfigPool.
    #[derive(Default)]
    Role {
        Master = "master",
        Arbiter = "arbiter",
        #[default]
        Worker = "worker",
    }
}

impl Role {
    pub fn runs_etcd(self) -> bool {
        self != Self::Worker
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub meta: Meta,
    pub role: Role,
    pub ready: bool,
    /// When `ready` last changed.
    pub since: Time,
    pub cordoned: bool,
    pub config: NodeConfig,
    /// The labels that only controllers have written, and that they will write again.
    pub controller_labels: BTreeSet<String>,
    /// The annotations that a person's tool has written.
    pub administered: BTreeSet<String>,
    /// The size of the file system that holds `/var`.
    pub storage_bytes: Option<u64>,
    pub capacity: Capacity,
    pub gateway: Gateway,
    pub addresses: Vec<IpAddr>,
    pub uuid: Option<SystemUuid>,
    pub provider_id: String,
    pub machine: Option<MachineName>,
    pub host: Option<HostName>,
    pub taints: Vec<Taint>,
}

/// How the machine-config daemon stands on a node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeConfig {
    pub state: String,
    pub reason: String,
    pub current: String,
    pub desired: String,
}

impl NodeConfig {
    /// It stays like this until someone fixes the cause.
    pub fn stuck(&self) -> bool {
        ["Degraded", "Unreconcilable"].contains(&self.state.as_str())
    }

    /// An update is under way, which includes a reboot.
    pub fn updating(&self) -> bool {
        self.state == "Working" || (self.current != self.desired && !self.stuck())
    }
}

/// A MachineConfigPool.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ConfigPool {
    pub name: String,
    /// `None` selects no node.
    pub selector: Option<Selector>,
    pub paused: bool,
    pub config: String,
}

impl ConfigPool {
    /// The pool of a node with these labels: a control-plane pool wins, then a custom one.
    pub fn of<'a>(pools: &'a [Self], labels: &Labels) -> Option<&'a Self> {
        let selects = |pool: &&Self| {
            pool.selector
                .as_ref()
                .is_some_and(|own| own.matches(labels))
        };
        pools
            .iter()
            .filter(selects)
            .min_by_key(|pool| match pool.name.as_str() {
                "master" | "arbiter" => 0,
                "worker" => 2,
                _ => 1,
            })
    }
}

impl Node {
    pub fn name(&self) -> NodeName {
        NodeName::trusted(&self.meta.name)
    }

    pub fn wears(&self, labels: &Labels, taints: &[Taint]) -> bool {
        includes(&self.meta.labels, labels)
            && taints.iter().all(|taint| self.taints.contains(taint))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Display)]
#[display(rename_all = "lowercase")]
pub enum HostState {
    Unmanaged,
    #[default]
    Registering,
    Available,
    Provisioning,
    Provisioned,
    #[display("externally provisioned")]
    ExternallyProvisioned,
    /// It is Tinkerbell's Hardware, which has no state.
    Hardware,
    Other(String),
}

impl HostState {
    /// Metal3 honours the detach annotation only in these states.
    pub fn can_detach(&self) -> bool {
        matches!(
            self,
            Self::Available | Self::Provisioned | Self::ExternallyProvisioned
        )
    }
}

/// What inspection, or the installer, found in a server.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hardware {
    pub hostname: String,
    pub capacity: Capacity,
    /// The BIOS version.
    pub firmware: Option<String>,
    pub ports: Vec<InspectedPort>,
    pub model: Option<String>,
    pub nics: Vec<Nic>,
    pub serial: Option<String>,
    pub macs: Vec<Mac>,
    pub addresses: Vec<IpAddr>,
    pub disks: Vec<Disk>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Host {
    pub meta: Meta,
    pub state: HostState,
    /// As written, since Metal3 accepts addresses that we would not.
    pub bmc_address: Option<String>,
    pub bmc_secret: Option<String>,
    pub bmc_insecure: bool,
    pub boot_mac: Option<Mac>,
    pub boot_mode: Option<BootMode>,
    pub root: Option<RootHints>,
    /// The hint that Metal3 installed it with, even if that was the default.
    pub installed_root: Option<RootHints>,
    pub network_secret: Option<String>,
    pub meta_data_secret: Option<String>,
    pub architecture: Option<String>,
    pub disable_power_off: bool,
    pub has_raid: bool,
    pub has_firmware: bool,
    /// Metal3 does nothing for it, not even detach or delete it.
    pub paused: bool,
    /// The name in `consumerRef`, unless that only keeps the host for `reuse`.
    pub consumer: Option<String>,
    /// The value of Cluster API's node-reuse label. One pool takes the host first, and no other.
    pub reuse: Option<String>,
    pub externally_provisioned: bool,
    pub cleans_disks: bool,
    /// An installation has been asked for.
    pub deploying: bool,
    pub detach_asked: bool,
    pub detached: bool,
    /// Its detach annotation has a value, which can make Metal3 hold its deletion back.
    pub detach_has_options: bool,
    /// The last error, with its type and count.
    pub error: Option<String>,
    /// How many times in a row Metal3 has failed on it.
    pub errors: u64,
    /// The last of those errors was in an inspection.
    pub inspection_failed: bool,
    pub inspection_asked: bool,
    /// When its last inspection ended.
    pub inspected: Option<Time>,
    pub online: bool,
    pub powered_on: bool,
    pub hardware: Hardware,
}

impl Host {
    /// Its BMC's address, if it has one that Metal3 can read.
    pub fn bmc(&self) -> Option<BmcAddress> {
        BmcAddress::from_cluster(self.bmc_address.as_ref()?).ok()
    }

    pub fn name(&self) -> HostName {
        HostName::trusted(&self.meta.name)
    }

    /// Whether any Machine that needs a host could take this one, now or after inspection.
    pub fn claimable(&self) -> bool {
        let in_use = self.externally_provisioned || self.deploying;
        self.consumer.is_none() && !in_use && !self.meta.deleting && self.bmc_address.is_some()
    }

    /// Whether `spare add` has reserved it.
    pub fn is_spare(&self) -> bool {
        self.consumer.as_deref() == Some(SPARE_CONSUMER)
            && !self.deploying
            && !self.externally_provisioned
    }

    /// Whether Metal3 keeps it running in the ramdisk that inspected it.
    pub fn is_warm(&self) -> bool {
        self.state == HostState::Available && self.online && self.powered_on
    }

    /// Its state, with the error if it has one.
    pub fn condition(&self) -> String {
        let state = format!("host {} is {}", self.meta.name, self.state);
        match &self.error {
            Some(error) => format!("{state}: {error}"),
            None => state,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine {
    pub meta: Meta,
    pub role: Role,
    pub phase: String,
    pub node: Option<NodeName>,
    pub host: Option<HostName>,
    /// The name of its Metal3Machine or TinkerbellMachine, which is its host's consumer.
    pub infrastructure: Option<String>,
    pub addresses: Vec<IpAddr>,
    pub hooks: Vec<String>,
    pub error: Option<String>,
    /// A condition that reports an error in making it, and since when that has been False.
    pub failing: Option<(String, Time)>,
    /// What its controller says that its deletion waits for.
    pub awaits: Option<String>,
    /// Marked to go first when its set shrinks.
    pub marked: bool,
    pub has_failed_health_check: bool,
    /// What the Machine puts on its Node.
    pub node_labels: Labels,
    pub node_annotations: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
}

impl Machine {
    pub fn failed(&self) -> bool {
        self.phase == "Failed"
    }

    /// Whether it has neither a Node nor a server.
    pub fn is_vacant(&self) -> bool {
        self.node.is_none() && self.host.is_none() && self.addresses.is_empty()
    }

    pub fn belongs_to(&self, set: &Target) -> bool {
        self.meta.owners.iter().any(|owner| owner.uid == set.uid)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Autoscaler {
    pub meta: Meta,
    pub set: String,
    pub min: u32,
    pub max: u32,
}

/// A MachineHealthCheck or a NodeHealthCheck.
#[derive(Clone, Debug, PartialEq)]
pub struct HealthCheck {
    pub target: Target,
    pub selector: Selector,
    /// Who has asked for a pause. It is paused if anyone has.
    pub paused_by: Vec<String>,
    /// It hands an unhealthy Machine to a remediation template, and does not delete it.
    pub external: bool,
    /// `maxUnhealthy`, as a count or a percentage.
    pub limit: Option<String>,
    /// `unhealthyRange`, which outranks the limit.
    pub range: Option<(usize, usize)>,
    /// What it has begun. A pause does not end these.
    pub remediations: Vec<Remediation>,
    /// The GitOps application that manages it.
    pub git_owner: Option<String>,
}

impl HealthCheck {
    /// A MachineHealthCheck has room for one pause only, so someone else's has to do.
    pub fn needs_pause(&self, reason: &String) -> bool {
        self.paused_by.is_empty()
            || (self.target.kind == Kind::NodeHealthCheck && !self.paused_by.contains(reason))
    }

    pub fn new(target: Target, selector: Selector, paused_by: Vec<String>) -> Self {
        Self {
            target,
            selector,
            paused_by,
            external: false,
            limit: None,
            range: None,
            remediations: Vec::new(),
            git_owner: None,
        }
    }

    /// Whether it would act with `unhealthy` of its `total` Machines unhealthy.
    pub fn allows(&self, unhealthy: usize, total: usize) -> bool {
        if let Some((least, most)) = self.range {
            return (least..=most).contains(&unhealthy);
        }
        let most = match self
            .limit
            .as_deref()
            .map(|limit| (limit, limit.strip_suffix('%')))
        {
            None => Ok(total),
            Some((_, Some(percent))) => percent
                .parse()
                .map(|percent: usize| total.saturating_mul(percent) / 100),
            Some((count, None)) => count.parse(),
        };
        most.is_ok_and(|most| unhealthy <= most)
    }
}

/// The resource that a NodeHealthCheck has made for a remediator.
#[derive(Clone, Debug, PartialEq)]
pub struct Remediation {
    pub node: NodeName,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RemediationLease {
    /// The namespace and name.
    pub name: String,
    pub node: NodeName,
    pub holder: String,
    pub expires: Time,
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Budget {
    pub meta: Meta,
    /// `None` selects no pod.
    pub selector: Option<Selector>,
    pub disruptions_allowed: u32,
}

impl Budget {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.meta.namespace == pod.meta.namespace
            && self
                .selector
                .as_ref()
                .is_some_and(|own| own.matches(&pod.meta.labels))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub meta: Meta,
    pub node: NodeName,
    pub running: bool,
    pub finished: bool,
    pub ready: bool,
    pub mirror: bool,
    /// The names of its emptyDir volumes.
    pub empty_dirs: Vec<String>,
    /// When its grace period ends, if it is being deleted.
    pub deletion_due: Option<Time>,
    /// The image of etcd, if it has a container that runs it or its tools.
    pub etcd_image: Option<String>,
    /// Why a container is not running.
    pub waiting: Option<String>,
}

impl Pod {
    /// Deleting it again would change nothing.
    pub fn held_by_finalizer(&self) -> bool {
        self.meta.deleting && !self.meta.finalizers.is_empty()
    }
}

/// A Secret without its values.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Secret {
    pub meta: Meta,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Csr {
    pub meta: Meta,
    pub signer: String,
    pub requester: String,
    pub groups: Vec<String>,
    pub usages: Vec<String>,
    pub approved: bool,
    /// What the approver has written into the approval.
    pub approval: String,
    pub denied: bool,
    /// `None` if it cannot be parsed or its signature is wrong.
    pub request: Option<CertificateRequest>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CertificateRequest {
    pub common_names: Vec<String>,
    pub organizations: Vec<String>,
    pub dns_names: Vec<String>,
    pub addresses: Vec<IpAddr>,
    /// It has an email, URI or other kind of alternative name.
    pub other_names: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Operator {
    pub name: String,
    pub available: bool,
    pub degraded: bool,
    pub progressing: bool,
    pub message: String,
}

impl Operator {
    pub fn healthy(&self) -> bool {
        self.available && !self.degraded
    }
}

/// How far a static-pod operator has rolled out its latest revision.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rollout {
    pub component: String,
    pub latest: u64,
    pub nodes: Vec<NodeRevision>,
    /// A condition by which the operator says that it has not settled.
    pub unsettled: Option<String>,
}

impl Rollout {
    pub fn entry(&self, node: &NodeName) -> Option<&NodeRevision> {
        self.nodes.iter().find(|entry| entry.node == *node)
    }

    /// Whether any node is behind the latest revision. The etcd operator's gate is open then.
    pub fn is_under_way(&self) -> bool {
        self.nodes.iter().any(|entry| entry.current != self.latest)
    }

    pub fn is_behind_on(&self, node: &NodeName) -> bool {
        self.entry(node)
            .is_some_and(|entry| entry.current != self.latest)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeRevision {
    pub node: NodeName,
    pub current: u64,
    pub installing: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EtcdOperator {
    pub meta: Meta,
    pub rollout: Rollout,
    pub quorum_override: Option<Value>,
    pub redeployment_reason: String,
    /// Since when it has reported that its quorum gate is shut, so that it makes no revision.
    pub gate_shut: Option<Time>,
    /// It has handed etcd's membership over to Pacemaker.
    pub handed_over: bool,
    /// Why its Jobs could not set Pacemaker up.
    pub setup_failure: Option<(String, Time)>,
}

impl EtcdOperator {
    /// The operator also reads the key as a string.
    pub fn overridden(&self) -> bool {
        let value = self.quorum_override.as_ref();
        value.is_some_and(|value| *value == true || *value == "true")
    }
}
