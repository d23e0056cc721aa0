//! Which labels, annotations and taints were the administrator's, and so come back on the new node.

use crate::domain::objects::kubernetes::CARRIED;
use crate::domain::objects::machine_api::CONTROLLER_DOMAINS;
use crate::domain::survey::chain::Chain;
use crate::model::{Decoration, Host, Labels, Node, Request, Taint};
use itertools::Itertools;

/// KubeVirt's `schedulable` label turns false when a node dies. If it were copied, the new node
/// would run no virtual machine.
const KUBEVIRT: &str = "kubevirt.io";
/// Keys under these domains are set by the kubelet, a cloud, NFD, OVN, the machine config
/// operator, KubeVirt or a storage driver, each of which will describe the new node itself.
const OWNED_DOMAINS: [&str; 11] = [
    KUBEVIRT,
    "hypershift.openshift.io",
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

const OWNED_KEYS: [&str; 12] = [
    "cpumanager",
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

fn is_under(key: &str, owner: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    domain
        .strip_suffix(owner)
        .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

fn carried(key: &str, node: Option<&Node>) -> bool {
    // People set this one, though it lies in OVN's domain.
    if key == "k8s.ovn.org/egress-assignable" {
        return true;
    }
    let under = |owned: &&str| is_under(key, owned);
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

/// The old Node's labels that a controller or a storage driver wrote, beyond the known ones.
pub fn left_labels(chain: &Chain, topology_keys: &[String]) -> Vec<String> {
    let Some(node) = chain.node else {
        return Vec::new();
    };
    let by_controller = |key: &String| {
        // A label for a role or a location is copied to the new node, whoever wrote it.
        let needed = is_under(key, "node-role.kubernetes.io")
            || [
                "topology.rook.io/rack",
                "cluster.ocs.openshift.io/openshift-storage",
            ]
            .contains(&key.as_str());
        let by_driver = topology_keys.contains(key) && !is_under(key, "topology.kubernetes.io");
        !needed && (by_driver || node.controller_labels.contains(key))
    };
    let keys = node.meta.labels.keys();
    keys.filter(|key| carried(key, Some(node)) && by_controller(key))
        .cloned()
        .collect()
}

/// What the old Machine kept in force on its Node, as the request changes it. Nodelink writes
/// these again at every change, so nothing else is put there.
pub fn on_machine(chain: &Chain, request: &Request) -> Decoration {
    let Some(machine) = chain.machine else {
        return Decoration::default();
    };
    let kept =
        |key: &String| !request.metadata.drop_labels.contains(key) && !is_under(key, KUBEVIRT);
    let label = |(key, value): (&String, &String)| {
        (
            key.clone(),
            request.metadata.labels.get(key).unwrap_or(value).clone(),
        )
    };
    let taint = |own: &Taint| {
        request
            .metadata
            .taints
            .iter()
            .find(|given| given.replaces(own))
            .unwrap_or(own)
            .clone()
    };
    Decoration {
        labels: machine
            .node_labels
            .iter()
            .filter(|(key, _)| kept(key))
            .map(label)
            .collect(),
        taints: machine
            .taints
            .iter()
            .filter(|own| kept(&own.key))
            .map(taint)
            .collect(),
    }
}

/// All the new node's labels. `left` are those of [`left_labels`].
pub fn labels(chain: &Chain, request: &Request, new_name: &str, left: &[String]) -> Labels {
    // A label that repeats the node's name is a driver's topology key, and would be wrong.
    let stale = |value: &String| new_name != chain.name.as_str() && value == chain.name.as_str();
    let mut labels = chain
        .node
        .map(|node| node.meta.labels.clone())
        .unwrap_or_default();
    labels.retain(|key, value| {
        carried(key, chain.node)
            && !stale(value)
            && !left.contains(key)
            && !request.metadata.drop_labels.contains(key)
    });
    labels.extend(on_machine(chain, request).labels);
    labels.extend(request.metadata.labels.clone());
    labels
}

pub fn annotations(chain: &Chain, request: &Request) -> Labels {
    let Some(node) = chain.node else {
        return Labels::new();
    };
    let mut annotations = node.meta.annotations.clone();
    annotations.retain(|key, _| {
        node.administered.contains(key)
            && carried(key, None)
            && !request.metadata.drop_labels.contains(key)
    });
    if !annotations.is_empty() {
        annotations.insert(CARRIED.into(), annotations.keys().join(","));
    }
    annotations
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
        .metadata
        .taints
        .iter()
        .chain(kept.filter(|t| !request.metadata.drop_labels.contains(&t.key)))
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
