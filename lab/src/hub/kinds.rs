//! The kinds that a hub serves.

use crate::{
    api::{self, Kind, kind},
    capi,
    object::Object,
    options::Git,
    world::Lab,
};
use serde_json::Value;

const ASSISTED: &str = "agent-install.openshift.io/v1beta1";
const HYPERSHIFT: &str = "hypershift.openshift.io/v1beta1";
const PROVIDER: &str = "capi-provider.agent-install.openshift.io/v1beta1";

pub const AGENT: Kind = kind(ASSISTED, "Agent", "agents");
pub const INFRA_ENV: Kind = kind(ASSISTED, "InfraEnv", "infraenvs");
pub const NMSTATE: Kind = kind(ASSISTED, "NMStateConfig", "nmstateconfigs");
pub const DEPLOYMENT: Kind = kind(
    "hive.openshift.io/v1",
    "ClusterDeployment",
    "clusterdeployments",
);
pub const INSTALL: Kind = kind(
    "extensions.hive.openshift.io/v1beta1",
    "AgentClusterInstall",
    "agentclusterinstalls",
);
pub const MANAGED: Kind = kind(
    "cluster.open-cluster-management.io/v1",
    "ManagedCluster",
    "managedclusters",
);
pub const INSTANCE: Kind = kind(
    "siteconfig.open-cluster-management.io/v1alpha1",
    "ClusterInstance",
    "clusterinstances",
);
pub const APPLICATION: Kind = kind("argoproj.io/v1alpha1", "Application", "applications");
pub const HOSTED_CLUSTER: Kind = kind(HYPERSHIFT, "HostedCluster", "hostedclusters");
pub const NODE_POOL: Kind = kind(HYPERSHIFT, "NodePool", "nodepools");
pub const AGENT_MACHINE: Kind = kind(PROVIDER, "AgentMachine", "agentmachines");
pub const AGENT_TEMPLATE: Kind = kind(PROVIDER, "AgentMachineTemplate", "agentmachinetemplates");

/// The custom kinds, and Secrets.
pub fn watched(lab: Lab) -> Vec<Kind> {
    let mut all = vec![
        api::SECRET,
        api::HOST,
        AGENT,
        INFRA_ENV,
        NMSTATE,
        DEPLOYMENT,
        INSTALL,
        MANAGED,
    ];
    if lab.options.is_hosted() {
        let capi = capi::kinds(lab);
        all.extend([HOSTED_CLUSTER, NODE_POOL, AGENT_MACHINE, AGENT_TEMPLATE]);
        all.extend([capi.cluster, capi.deployment, capi.set, capi.machine]);
    } else {
        all.push(INSTANCE);
        all.extend((lab.options.git() != Git::None).then_some(APPLICATION));
    }
    all
}

pub fn of(lab: Lab, object: &Value) -> Option<Kind> {
    let is_own = |kind: &Kind| {
        kind.name == object.text("kind") && kind.api_version == object.text("apiVersion")
    };
    watched(lab).into_iter().find(is_own)
}
