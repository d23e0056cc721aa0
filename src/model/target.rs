//! References to cluster objects. `platform` knows where each kind is served.

use std::fmt;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::names::Uid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
pub enum Kind {
    BareMetalHost,
    #[display("Cluster")]
    CapiCluster,
    #[display("MachineHealthCheck")]
    CapiHealthCheck,
    #[display("Machine")]
    CapiMachine,
    #[display("MachineSet")]
    CapiMachineSet,
    CephCluster,
    CertificateSigningRequest,
    ClusterOperator,
    ClusterVersion,
    ConfigMap,
    ControlPlaneMachineSet,
    #[display("CSINode")]
    CsiNode,
    CustomResourceDefinition,
    Deployment,
    #[display("EKS Anywhere Cluster")]
    EksaCluster,
    Etcd,
    Event,
    Hardware,
    Infrastructure,
    Job,
    KubeAPIServer,
    KubeControllerManager,
    KubeScheduler,
    KubeVirt,
    KubeadmControlPlane,
    Klusterlet,
    Lease,
    LocalVolume,
    LocalVolumeDiscovery,
    LocalVolumeSet,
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
    Node,
    NodeHealthCheck,
    NodeNetworkState,
    NodeReplacement,
    PacemakerCluster,
    PersistentVolume,
    PersistentVolumeClaim,
    Pod,
    PodDisruptionBudget,
    Provisioning,
    ReplicaSet,
    Secret,
    SelfSubjectAccessReview,
    Signer,
    StatefulSet,
    StorageCluster,
    Template,
    User,
    VirtualMachineInstance,
    VolumeAttachment,
}

/// One incarnation of an object. A write aimed at it never reaches a later namesake.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
