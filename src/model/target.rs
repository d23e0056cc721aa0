//! References to cluster objects. `platform` knows where each kind is served.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::names::Uid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    BareMetalHost,
    CapiCluster,
    CapiHealthCheck,
    CapiMachine,
    CapiMachineSet,
    CephCluster,
    CertificateSigningRequest,
    ClusterOperator,
    ClusterVersion,
    ConfigMap,
    ControlPlaneMachineSet,
    CsiNode,
    CustomResourceDefinition,
    Deployment,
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

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CapiCluster => f.write_str("Cluster"),
            Self::CapiHealthCheck => f.write_str("MachineHealthCheck"),
            Self::CapiMachine => f.write_str("Machine"),
            Self::CapiMachineSet => f.write_str("MachineSet"),
            Self::CsiNode => f.write_str("CSINode"),
            Self::LvmCluster => f.write_str("LVMCluster"),
            Self::EksaCluster => f.write_str("EKS Anywhere Cluster"),
            _ => fmt::Debug::fmt(self, f),
        }
    }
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
