//! Which labels and taints were the administrator's, and so come back on the new node.

use super::chain::Chain;
use crate::model::labels::{Labels, Taint};
use crate::model::objects::{Host, Node};
use crate::model::request::Request;
use crate::platform::machine_api::CONTROLLER_DOMAINS;

/// Keys under these domains are set by the kubelet, a cloud, NFD, OVN, the machine config
/// operator or a storage driver, each of which will describe the new node itself.
const OWNED_DOMAINS: [&str; 9] = [
    "beta.kubernetes.io",
    "node.kubernetes.io",
    "volumes.kubernetes.io",
    "cloudprovider.kubernetes.io",
    "node.openshift.io",
    "machineconfiguration.openshift.io",
    "k8s.ovn.org",
    "medik8s.io",
    "replace-node.dev",
];

const OWNED_KEYS: [&str; 11] = [
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "kubernetes.io/arch",
    "node-role.kubernetes.io/master",
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/arbiter",
    "node-role.kubernetes.io/worker",
    "UpdateInProgress",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "topology.topolvm.io/node",
];

fn carried(key: &str, node: Option<&Node>) -> bool {
    // People set this one, though it lies in OVN's domain.
    if key == "k8s.ovn.org/egress-assignable" {
        return true;
    }
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    let under = |owned: &&str| {
        domain
            .strip_suffix(owned)
            .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    };
    let by_nfd = node.and_then(|node| {
        node.meta
            .annotation("nfd.node.kubernetes.io/feature-labels")
    });
    !(OWNED_KEYS.contains(&key)
        || OWNED_DOMAINS.iter().chain(&CONTROLLER_DOMAINS).any(under)
        || by_nfd.is_some_and(|keys| keys.split(',').any(|listed| listed.trim() == key)))
}

/// Whether a label says where a server stands, which another server may not.
pub fn is_location(key: &str) -> bool {
    let name = key.rsplit('/').next().unwrap_or(key);
    ["zone", "region", "rack", "row", "room", "chassis"].contains(&name)
}

pub fn labels(chain: &Chain, request: &Request, new_name: &str) -> Labels {
    let mut labels = chain
        .machine
        .map(|machine| machine.node_labels.clone())
        .unwrap_or_default();
    // A label that repeats the node's name is a driver's topology key, and would be wrong.
    let stale = |value: &String| new_name != chain.name.as_str() && value == chain.name.as_str();
    let own = chain.node.iter().flat_map(|node| node.meta.labels.clone());
    labels.extend(own.filter(|(key, value)| carried(key, chain.node) && !stale(value)));
    labels.retain(|key, _| !request.drop_labels.contains(key));
    labels.extend(request.labels.clone());
    labels
}

pub fn taints(chain: &Chain, request: &Request) -> Vec<Taint> {
    let own = chain
        .node
        .iter()
        .flat_map(|node| &node.taints)
        .filter(|taint| carried(&taint.key, None));
    let kept = own.chain(chain.machine.iter().flat_map(|machine| &machine.taints));
    let mut taints: Vec<Taint> = Vec::new();
    for taint in request
        .taints
        .iter()
        .chain(kept.filter(|t| !request.drop_labels.contains(&t.key)))
    {
        if !taints.iter().any(|earlier| earlier.replaces(taint)) {
            taints.push(taint.clone());
        }
    }
    taints
}

/// The old host's labels, without those by which a GitOps tool would claim or prune the new one.
pub fn host_labels(old: Option<&Host>) -> Labels {
    let mut labels = old.map(|host| host.meta.labels.clone()).unwrap_or_default();
    let claims = [
        "argoproj.io/",
        "app.kubernetes.io/",
        "fluxcd.io/",
        "open-cluster-management.io/",
    ];
    labels.retain(|key, _| !claims.iter().any(|domain| key.contains(domain)));
    labels
}
