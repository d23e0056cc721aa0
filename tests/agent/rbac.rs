//! The shipped grants, beside what the audit log shows the agent to have asked for.

use std::collections::BTreeSet;

use serde_json::Value;

use super::site::{requests, shipped};
use crate::support::Lab;

/// Grants that the audit log cannot be relied on to show, each with its reason.
const EXPLAINED: &[(&str, &str)] = &[
    ("get pacemakerclusters", "only on two nodes with fencing"),
    ("watch pacemakerclusters", "likewise"),
    ("get persistentvolumes", "only for a portable OSD"),
    (
        "list replicas",
        "only with Longhorn; `data` plans as the agent",
    ),
    ("list csidrivers", "only with a volume of an unknown driver"),
    (
        "get configmaps openshift-install-manifests",
        "only where a hub manages the cluster",
    ),
    (
        "list storageclusters",
        "only with Ceph; `storage` plans as the agent",
    ),
    ("list deployments", "likewise"),
    ("list cephblockpools", "likewise"),
    ("list cephfilesystems", "likewise"),
    ("list cephobjectstores", "likewise"),
    ("list persistentvolumeclaims", "likewise"),
    ("get configmaps rook-ceph-mon-endpoints", "likewise"),
    ("get configmaps rook-ceph-pdbstatemap", "likewise"),
    (
        "list virtualmachineinstances",
        "only with KubeVirt; `storage` plans as the agent",
    ),
    (
        "approve signers kubernetes.io/kube-apiserver-client-kubelet",
        "admission checks it when a CSR is approved, and it is no request of its own",
    ),
    ("approve signers kubernetes.io/kubelet-serving", "likewise"),
    (
        "create pods/exec in openshift-etcd",
        "from Kubernetes 1.35 a WebSocket exec needs it as well as `get`",
    ),
    (
        "create pods/exec in openshift-machine-config-operator",
        "likewise",
    ),
    (
        "update secrets in openshift-machine-api",
        "stages a run's credentials again after a lost reply",
    ),
    (
        "patch secrets in openshift-machine-api",
        "rewrites a host's Secret that an interrupted or amended run has left",
    ),
    (
        "get leases replace-node-agent in replace-node",
        "reads the Lease after losing a race for it",
    ),
];

/// Listed only when the node gets a new name, as `checked_first` shows with the agent's rights.
const ON_A_NEW_NAME: &str = "bgpadvertisements bgppeers cronjobs daemonsets ingresscontrollers l2advertisements \
    localvolumesets nodenetworkconfigurationpolicies performanceprofiles ptpconfigs sriovnetworknodepolicies \
    statefulsets tuneds virtualmachines";

struct Grant {
    namespace: String,
    group: String,
    resource: String,
    name: String,
    verb: String,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

/// An absent list stands for one blank entry.
fn texts(list: &Value) -> Vec<String> {
    (list.as_array()).map_or(vec![String::new()], |all| all.iter().map(text).collect())
}

impl Grant {
    fn covers(&self, event: &Value) -> bool {
        let object = &event["objectRef"];
        let resource = format!(
            "{}/{}",
            text(&object["resource"]),
            text(&object["subresource"])
        );
        let within = |own: &str, key| own.is_empty() || object[key] == own;
        event["verb"] == self.verb
            && text(&object["apiGroup"]) == self.group
            && resource.trim_end_matches('/') == self.resource
            && within(&self.namespace, "namespace")
            && within(&self.name, "name")
    }

    fn words(&self) -> String {
        let what = format!("{} {} {}", self.verb, self.resource, self.name);
        match self.namespace.as_str() {
            "" => what.trim().into(),
            namespace => format!("{} in {namespace}", what.trim()),
        }
    }
}

fn grants(lab: &Lab) -> Vec<Grant> {
    let mut grants = Vec::new();
    let applied: Value = lab
        .kubectl(&["get", "-o=json", "-k", &shipped("")])
        .parse()
        .unwrap();
    for role in applied["items"].as_array().unwrap() {
        for rule in role["rules"].as_array().into_iter().flatten() {
            for group in texts(&rule["apiGroups"]) {
                for resource in texts(&rule["resources"]) {
                    for name in texts(&rule["resourceNames"]) {
                        grants.extend(texts(&rule["verbs"]).into_iter().map(|verb| Grant {
                            namespace: text(&role["metadata"]["namespace"]),
                            group: group.clone(),
                            resource: resource.clone(),
                            name: name.clone(),
                            verb,
                        }));
                    }
                }
            }
        }
    }
    grants
}

/// Every request is granted, or is one that any user may make.
pub fn assert_enough(lab: &Lab) {
    let grants = grants(lab);
    let public = |event: &Value| {
        let resource = &event["objectRef"]["resource"];
        // OpenShift's `basic-user` role lets everyone read the user `~`.
        let oneself = resource
            .as_str()
            .is_some_and(|own| own.starts_with("selfsubject"))
            || resource == "users";
        let discovery = event["verb"] == "get" && resource.is_null();
        oneself || (discovery && text(&event["requestURI"]).starts_with("/apis/"))
    };
    let ungranted: BTreeSet<_> = (requests(lab).iter())
        .filter(|event| !public(event) && !grants.iter().any(|grant| grant.covers(event)))
        .map(|event| format!("{} {}", event["verb"], event["requestURI"]))
        .collect();
    assert_eq!(ungranted, BTreeSet::new(), "asked for, and not granted");
}

pub fn assert_least(lab: &Lab) {
    let (grants, requests) = (grants(lab), requests(lab));
    let explained = BTreeSet::from_iter(EXPLAINED.iter().map(|(grant, _)| grant.to_string()));
    let unused: Vec<_> = (grants.iter())
        .filter(|grant| !requests.iter().any(|event| grant.covers(event)))
        .map(Grant::words)
        .filter(|grant| {
            !explained.contains(grant)
                && !ON_A_NEW_NAME
                    .split_whitespace()
                    .any(|kind| *grant == format!("list {kind}"))
        })
        .collect();
    assert_eq!(unused, [""; 0], "granted, never used and not explained");
    let granted = grants.iter().map(Grant::words).collect();
    assert!(explained.is_subset(&granted), "explained, and not granted");
}
