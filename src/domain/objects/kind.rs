//! Where the API server keeps each kind.

use crate::model::Kind;

/// Holds hosts, Machines, their Secrets, and our journals.
pub const HOSTS_NAMESPACE: &str = "openshift-machine-api";
pub const ETCD_NAMESPACE: &str = "openshift-etcd";
/// Holds the static pods of a kubeadm cluster, and our journals on any cluster with no Machine API.
pub const SYSTEM_NAMESPACE: &str = "kube-system";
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
    use Kind::*;
    const ASSISTED: &str = "agent-install.openshift.io";
    const HYPERSHIFT: &str = "hypershift.openshift.io";
    const CONFIG: &str = "config.openshift.io";
    const OPERATOR: &str = "operator.openshift.io";
    const LATEST: &str = CAPI_VERSIONS[0];
    let (group, version, plural) = match kind {
        Agent => (ASSISTED, "v1beta1", "agents"),
        AgentMachine => (
            "capi-provider.agent-install.openshift.io",
            "v1beta1",
            "agentmachines",
        ),
        Application => ("argoproj.io", "v1alpha1", "applications"),
        BareMetalHost | HubHost => ("metal3.io", "v1alpha1", "baremetalhosts"),
        BgpAdvertisement => ("metallb.io", "v1beta1", "bgpadvertisements"),
        BgpPeer => ("metallb.io", "v1beta2", "bgppeers"),
        BmcMachine => ("bmc.tinkerbell.org", "v1alpha1", "machines"),
        CapiCluster => (CAPI_GROUP, LATEST, "clusters"),
        CapiHealthCheck => (CAPI_GROUP, LATEST, "machinehealthchecks"),
        CapiMachine | HubMachine => (CAPI_GROUP, LATEST, "machines"),
        CapiMachineSet => (CAPI_GROUP, LATEST, "machinesets"),
        CephBlockPool => ("ceph.rook.io", "v1", "cephblockpools"),
        CephCluster => ("ceph.rook.io", "v1", "cephclusters"),
        CephFilesystem => ("ceph.rook.io", "v1", "cephfilesystems"),
        CephObjectStore => ("ceph.rook.io", "v1", "cephobjectstores"),
        CertificateSigningRequest => ("certificates.k8s.io", "v1", "certificatesigningrequests"),
        ClusterDeployment => ("hive.openshift.io", "v1", "clusterdeployments"),
        ClusterInstance => (
            "siteconfig.open-cluster-management.io",
            "v1alpha1",
            "clusterinstances",
        ),
        ClusterOperator => (CONFIG, "v1", "clusteroperators"),
        ClusterVersion => (CONFIG, "v1", "clusterversions"),
        // Redfish serves it, and no API server does.
        ComputerSystem => ("redfish.dmtf.org", "v1", "systems"),
        ConfigMap => ("", "v1", "configmaps"),
        ControlPlaneMachineSet => (MACHINE_GROUP, "v1", "controlplanemachinesets"),
        CronJob => ("batch", "v1", "cronjobs"),
        CsiDriver => ("storage.k8s.io", "v1", "csidrivers"),
        CsiNode => ("storage.k8s.io", "v1", "csinodes"),
        CustomResourceDefinition => ("apiextensions.k8s.io", "v1", "customresourcedefinitions"),
        DaemonSet => ("apps", "v1", "daemonsets"),
        Deployment => ("apps", "v1", "deployments"),
        EksaCluster => ("anywhere.eks.amazonaws.com", "v1alpha1", "clusters"),
        Etcd => (OPERATOR, "v1", "etcds"),
        Event => ("", "v1", "events"),
        FenceAgentsRemediationTemplate => (
            "fence-agents-remediation.medik8s.io",
            "v1alpha1",
            "fenceagentsremediationtemplates",
        ),
        Hardware => ("tinkerbell.org", "v1alpha1", "hardware"),
        HostedCluster => (HYPERSHIFT, "v1beta1", "hostedclusters"),
        InfraEnv => (ASSISTED, "v1beta1", "infraenvs"),
        Infrastructure => (CONFIG, "v1", "infrastructures"),
        IngressController => ("operator.openshift.io", "v1", "ingresscontrollers"),
        Job => ("batch", "v1", "jobs"),
        Klusterlet => ("operator.open-cluster-management.io", "v1", "klusterlets"),
        KubeadmControlPlane => (
            "controlplane.cluster.x-k8s.io",
            LATEST,
            "kubeadmcontrolplanes",
        ),
        KubeAPIServer => (OPERATOR, "v1", "kubeapiservers"),
        KubeControllerManager => (OPERATOR, "v1", "kubecontrollermanagers"),
        KubeScheduler => (OPERATOR, "v1", "kubeschedulers"),
        KubeVirt => ("kubevirt.io", "v1", "kubevirts"),
        L2Advertisement => ("metallb.io", "v1beta1", "l2advertisements"),
        Lease => ("coordination.k8s.io", "v1", "leases"),
        LocalVolume => ("local.storage.openshift.io", "v1", "localvolumes"),
        LocalVolumeDiscovery => (
            "local.storage.openshift.io",
            "v1alpha1",
            "localvolumediscoveries",
        ),
        LocalVolumeSet => ("local.storage.openshift.io", "v1alpha1", "localvolumesets"),
        LonghornReplica => ("longhorn.io", "v1beta2", "replicas"),
        LvmCluster => ("lvm.topolvm.io", "v1alpha1", "lvmclusters"),
        Machine => (MACHINE_GROUP, "v1beta1", "machines"),
        MachineAutoscaler => ("autoscaling.openshift.io", "v1beta1", "machineautoscalers"),
        MachineConfigPool => (
            "machineconfiguration.openshift.io",
            "v1",
            "machineconfigpools",
        ),
        MachineDeployment => (CAPI_GROUP, LATEST, "machinedeployments"),
        MachineDrainRule => (CAPI_GROUP, LATEST, "machinedrainrules"),
        MachineHealthCheck => (MACHINE_GROUP, "v1beta1", "machinehealthchecks"),
        MachineSet => (MACHINE_GROUP, "v1beta1", "machinesets"),
        Metal3MachineTemplate => (
            "infrastructure.cluster.x-k8s.io",
            LATEST,
            "metal3machinetemplates",
        ),
        MutatingWebhookConfiguration => (
            "admissionregistration.k8s.io",
            "v1",
            "mutatingwebhookconfigurations",
        ),
        NMStateConfig => (ASSISTED, "v1beta1", "nmstateconfigs"),
        Node => ("", "v1", "nodes"),
        NodeHealthCheck => ("remediation.medik8s.io", "v1alpha1", "nodehealthchecks"),
        NodeNetworkConfigurationPolicy => ("nmstate.io", "v1", "nodenetworkconfigurationpolicies"),
        NodeNetworkState => ("nmstate.io", "v1beta1", "nodenetworkstates"),
        NodePool => (HYPERSHIFT, "v1beta1", "nodepools"),
        NodeReplacement => ("replace-node.dev", "v1alpha1", "nodereplacements"),
        PacemakerCluster => ("etcd.openshift.io", "v1", "pacemakerclusters"),
        PerformanceProfile => ("performance.openshift.io", "v2", "performanceprofiles"),
        PersistentVolume => ("", "v1", "persistentvolumes"),
        PersistentVolumeClaim => ("", "v1", "persistentvolumeclaims"),
        Pod => ("", "v1", "pods"),
        PodDisruptionBudget => ("policy", "v1", "poddisruptionbudgets"),
        Provisioning => ("metal3.io", "v1alpha1", "provisionings"),
        PtpConfig => ("ptp.openshift.io", "v1", "ptpconfigs"),
        ReplicaSet => ("apps", "v1", "replicasets"),
        Secret | HubSecret => ("", "v1", "secrets"),
        SelfSubjectAccessReview => ("authorization.k8s.io", "v1", "selfsubjectaccessreviews"),
        SelfSubjectReview => ("authentication.k8s.io", "v1", "selfsubjectreviews"),
        Signer => ("certificates.k8s.io", "v1", "signers"),
        SriovNetworkNodePolicy => (
            "sriovnetwork.openshift.io",
            "v1",
            "sriovnetworknodepolicies",
        ),
        StatefulSet => ("apps", "v1", "statefulsets"),
        StorageCluster => ("ocs.openshift.io", "v1", "storageclusters"),
        Template => ("template.openshift.io", "v1", "templates"),
        Tuned => ("tuned.openshift.io", "v1", "tuneds"),
        User => ("user.openshift.io", "v1", "users"),
        ValidatingWebhookConfiguration => (
            "admissionregistration.k8s.io",
            "v1",
            "validatingwebhookconfigurations",
        ),
        VirtualMachine => ("kubevirt.io", "v1", "virtualmachines"),
        VirtualMachineInstance => ("kubevirt.io", "v1", "virtualmachineinstances"),
        VolumeAttachment => ("storage.k8s.io", "v1", "volumeattachments"),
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

/// Annotations under other domains are anyone's, and `kubectl apply` keeps whole objects in one.
pub const KNOWN_DOMAINS: [&str; 6] = [
    "openshift.io",
    "metal3.io",
    "k8s.ovn.org",
    "cluster.x-k8s.io",
    "medik8s.io",
    "replace-node.dev",
];
