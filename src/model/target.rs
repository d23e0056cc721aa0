//! References to cluster objects. `platform` knows where each kind is served.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::names::Uid;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    BareMetalHost,
    CertificateSigningRequest,
    ClusterOperator,
    ClusterVersion,
    ConfigMap,
    ControlPlaneMachineSet,
    CustomResourceDefinition,
    Etcd,
    Event,
    Infrastructure,
    KubeAPIServer,
    KubeControllerManager,
    KubeScheduler,
    Lease,
    Machine,
    MachineAutoscaler,
    MachineConfigPool,
    MachineHealthCheck,
    MachineSet,
    Node,
    NodeHealthCheck,
    NodeReplacement,
    PersistentVolume,
    Pod,
    Provisioning,
    Secret,
    SelfSubjectAccessReview,
    User,
    VolumeAttachment,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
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
