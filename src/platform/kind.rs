//! Where the API server keeps each kind.

use crate::model::Kind;

/// Holds hosts, Machines, their Secrets, and our journals.
pub const HOSTS_NAMESPACE: &str = "openshift-machine-api";
pub const ETCD_NAMESPACE: &str = "openshift-etcd";
/// Holds the machine-config-daemon pod of every node.
pub const MACHINE_CONFIG_NAMESPACE: &str = "openshift-machine-config-operator";

pub const MACHINE_GROUP: &str = "machine.openshift.io";
pub const CAPI_GROUP: &str = "cluster.x-k8s.io";
/// Best first. Which of them is served is asked at run time.
pub const CAPI_VERSIONS: [&str; 2] = ["v1beta2", "v1beta1"];

pub struct Resource {
    pub group: &'static str,
    pub version: &'static str,
    pub plural: &'static str,
}

pub fn resource(kind: Kind) -> Resource {
    const CONFIG: &str = "config.openshift.io";
    const OPERATOR: &str = "operator.openshift.io";
    const LATEST: &str = CAPI_VERSIONS[0];
    let (group, version, plural) = match kind {
        Kind::BareMetalHost => ("metal3.io", "v1alpha1", "baremetalhosts"),
        Kind::CapiCluster => (CAPI_GROUP, LATEST, "clusters"),
        Kind::CapiHealthCheck => (CAPI_GROUP, LATEST, "machinehealthchecks"),
        Kind::CapiMachine => (CAPI_GROUP, LATEST, "machines"),
        Kind::CapiMachineSet => (CAPI_GROUP, LATEST, "machinesets"),
        Kind::CertificateSigningRequest => {
            ("certificates.k8s.io", "v1", "certificatesigningrequests")
        }
        Kind::ClusterOperator => (CONFIG, "v1", "clusteroperators"),
        Kind::ClusterVersion => (CONFIG, "v1", "clusterversions"),
        Kind::ConfigMap => ("", "v1", "configmaps"),
        Kind::ControlPlaneMachineSet => (MACHINE_GROUP, "v1", "controlplanemachinesets"),
        Kind::CsiNode => ("storage.k8s.io", "v1", "csinodes"),
        Kind::CustomResourceDefinition => {
            ("apiextensions.k8s.io", "v1", "customresourcedefinitions")
        }
        Kind::EksaCluster => ("anywhere.eks.amazonaws.com", "v1alpha1", "clusters"),
        Kind::Etcd => (OPERATOR, "v1", "etcds"),
        Kind::Event => ("", "v1", "events"),
        Kind::Hardware => ("tinkerbell.org", "v1alpha1", "hardware"),
        Kind::Infrastructure => (CONFIG, "v1", "infrastructures"),
        Kind::KubeAPIServer => (OPERATOR, "v1", "kubeapiservers"),
        Kind::KubeControllerManager => (OPERATOR, "v1", "kubecontrollermanagers"),
        Kind::KubeScheduler => (OPERATOR, "v1", "kubeschedulers"),
        Kind::KubeadmControlPlane => (
            "controlplane.cluster.x-k8s.io",
            LATEST,
            "kubeadmcontrolplanes",
        ),
        Kind::Lease => ("coordination.k8s.io", "v1", "leases"),
        Kind::LocalVolume => ("local.storage.openshift.io", "v1", "localvolumes"),
        Kind::LvmCluster => ("lvm.topolvm.io", "v1alpha1", "lvmclusters"),
        Kind::Machine => (MACHINE_GROUP, "v1beta1", "machines"),
        Kind::MachineAutoscaler => ("autoscaling.openshift.io", "v1beta1", "machineautoscalers"),
        Kind::MachineConfigPool => (
            "machineconfiguration.openshift.io",
            "v1",
            "machineconfigpools",
        ),
        Kind::MachineDeployment => (CAPI_GROUP, LATEST, "machinedeployments"),
        Kind::MachineHealthCheck => (MACHINE_GROUP, "v1beta1", "machinehealthchecks"),
        Kind::MachineSet => (MACHINE_GROUP, "v1beta1", "machinesets"),
        Kind::Metal3MachineTemplate => (
            "infrastructure.cluster.x-k8s.io",
            LATEST,
            "metal3machinetemplates",
        ),
        Kind::Node => ("", "v1", "nodes"),
        Kind::NodeHealthCheck => ("remediation.medik8s.io", "v1alpha1", "nodehealthchecks"),
        Kind::NodeNetworkState => ("nmstate.io", "v1beta1", "nodenetworkstates"),
        Kind::NodeReplacement => ("replace-node.dev", "v1alpha1", "nodereplacements"),
        Kind::PersistentVolume => ("", "v1", "persistentvolumes"),
        Kind::Pod => ("", "v1", "pods"),
        Kind::PodDisruptionBudget => ("policy", "v1", "poddisruptionbudgets"),
        Kind::Provisioning => ("metal3.io", "v1alpha1", "provisionings"),
        Kind::ReplicaSet => ("apps", "v1", "replicasets"),
        Kind::Secret => ("", "v1", "secrets"),
        Kind::SelfSubjectAccessReview => ("authorization.k8s.io", "v1", "selfsubjectaccessreviews"),
        Kind::Signer => ("certificates.k8s.io", "v1", "signers"),
        Kind::StatefulSet => ("apps", "v1", "statefulsets"),
        Kind::User => ("user.openshift.io", "v1", "users"),
        Kind::VolumeAttachment => ("storage.k8s.io", "v1", "volumeattachments"),
    };
    Resource {
        group,
        version,
        plural,
    }
}

impl Resource {
    pub fn api_version(&self) -> String {
        match self.group {
            "" => self.version.into(),
            group => format!("{group}/{}", self.version),
        }
    }

    /// The collection's path. An empty namespace means all of them, or none.
    pub fn path(&self, namespace: &str) -> String {
        let root = if self.group.is_empty() { "api" } else { "apis" };
        let scope = match namespace {
            "" => String::new(),
            namespace => format!("namespaces/{namespace}/"),
        };
        format!("/{root}/{}/{scope}{}", self.api_version(), self.plural)
    }

    pub fn crd_name(&self) -> String {
        format!("{}.{}", self.plural, self.group)
    }
}
