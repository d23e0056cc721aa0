//! References to cluster objects. `domain::objects` knows where each kind is served.

use std::fmt;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::names::Uid;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, Display,
)]
pub enum Kind {
    Agent,
    AgentMachine,
    Application,
    BareMetalHost,
    #[display("BGPAdvertisement")]
    BgpAdvertisement,
    #[display("BGPPeer")]
    BgpPeer,
    /// Tinkerbell's record of a BMC.
    #[display("BMC Machine")]
    BmcMachine,
    #[display("Cluster")]
    CapiCluster,
    #[display("MachineHealthCheck")]
    CapiHealthCheck,
    #[display("Machine")]
    CapiMachine,
    #[display("MachineSet")]
    CapiMachineSet,
    CephBlockPool,
    CephCluster,
    CephFilesystem,
    CephObjectStore,
    CertificateSigningRequest,
    ClusterDeployment,
    ClusterInstance,
    ClusterOperator,
    ClusterVersion,
    /// A server at its BMC. Only a hold names one.
    #[display("the server at")]
    ComputerSystem,
    ConfigMap,
    ControlPlaneMachineSet,
    CronJob,
    #[display("CSIDriver")]
    CsiDriver,
    #[display("CSINode")]
    CsiNode,
    CustomResourceDefinition,
    DaemonSet,
    Deployment,
    #[display("EKS Anywhere Cluster")]
    EksaCluster,
    Etcd,
    Event,
    FenceAgentsRemediationTemplate,
    Hardware,
    HostedCluster,
    #[display("the hub's host")]
    HubHost,
    #[display("Machine")]
    HubMachine,
    #[display("the hub's Secret")]
    HubSecret,
    InfraEnv,
    Infrastructure,
    IngressController,
    Job,
    Klusterlet,
    KubeadmControlPlane,
    KubeAPIServer,
    KubeControllerManager,
    KubeScheduler,
    KubeVirt,
    L2Advertisement,
    Lease,
    LocalVolume,
    LocalVolumeDiscovery,
    LocalVolumeSet,
    #[display("Replica")]
    LonghornReplica,
    #[display("LVMCluster")]
    LvmCluster,
    Machine,
    MachineAutoscaler,
    MachineConfigPool,
    MachineDeployment,
    MachineDrainRule,
    MachineHealthCheck,
    MachineSet,
    Metal3MachineTemplate,
    MutatingWebhookConfiguration,
    NMStateConfig,
    Node,
    NodeHealthCheck,
    NodeNetworkConfigurationPolicy,
    NodeNetworkState,
    NodePool,
    NodeReplacement,
    PacemakerCluster,
    PerformanceProfile,
    PersistentVolume,
    PersistentVolumeClaim,
    Pod,
    PodDisruptionBudget,
    Provisioning,
    PtpConfig,
    ReplicaSet,
    Secret,
    SelfSubjectAccessReview,
    SelfSubjectReview,
    Signer,
    SriovNetworkNodePolicy,
    StatefulSet,
    StorageCluster,
    Template,
    Tuned,
    User,
    ValidatingWebhookConfiguration,
    VirtualMachine,
    VirtualMachineInstance,
    VolumeAttachment,
}

impl Kind {
    /// Whether its objects are on the hub, and not in the cluster itself.
    pub fn is_on_hub(self) -> bool {
        use Kind::*;
        matches!(
            self,
            Agent
                | AgentMachine
                | Application
                | ClusterDeployment
                | ClusterInstance
                | HostedCluster
                | HubHost
                | HubMachine
                | HubSecret
                | InfraEnv
                | NMStateConfig
                | NodePool
        )
    }
}

/// One incarnation of an object. A write aimed at it never reaches a later namesake.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Target {
    pub kind: Kind,
    /// Empty for a cluster-scoped object.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
    pub uid: Uid,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.kind == Kind::Pod {
            write!(f, "Pod {}/{}", self.namespace, self.name)
        } else {
            write!(f, "{} {}", self.kind, self.name)
        }
    }
}
