//! The operators' Deployments. A played controller works only while its pod does.

use super::images;
use crate::{
    api,
    object::{MASTER, Object},
    options::{Optional, Platform},
    world::{Lab, MACHINE_API, OPENSHIFT_ETCD},
};
use serde_json::{Map, Value, json};
use std::sync::Arc;

pub struct Workload {
    pub name: &'static str,
    namespace: &'static str,
    labels: &'static [(&'static str, &'static str)],
    container: &'static str,
}

const PART: &str = "baremetal.openshift.io/cluster-baremetal-operator";

pub const IRONIC: Workload = Workload {
    name: "metal3",
    namespace: MACHINE_API,
    labels: &[("k8s-app", "metal3"), (PART, "metal3-state")],
    container: "metal3-ironic",
};
const BAREMETAL_OPERATOR: Workload = Workload {
    name: "metal3-baremetal-operator",
    namespace: MACHINE_API,
    labels: &[("k8s-app", "metal3"), (PART, "metal3-baremetal-operator")],
    container: "metal3-baremetal-operator",
};
pub const CLUSTER_BAREMETAL: Workload = Workload {
    name: "cluster-baremetal-operator",
    namespace: MACHINE_API,
    labels: &[("k8s-app", "cluster-baremetal-operator")],
    container: "cluster-baremetal-operator",
};
pub const MACHINE_CONTROLLERS: Workload = Workload {
    name: "machine-api-controllers",
    namespace: MACHINE_API,
    labels: &[("api", "clusterapi"), ("k8s-app", "controller")],
    container: "machine-controller",
};
pub const ETCD_OPERATOR: Workload = Workload {
    name: "etcd-operator",
    namespace: "openshift-etcd-operator",
    labels: &[("app", "etcd-operator")],
    container: "etcd-operator",
};
pub const APPROVER: Workload = Workload {
    name: "machine-approver",
    namespace: "openshift-cluster-machine-approver",
    labels: &[("app", "machine-approver")],
    container: "machine-approver-controller",
};

/// Where baremetal-operator and its webhook run: on 4.10, in the `metal3` pod.
pub fn baremetal_operator(lab: Lab) -> &'static Workload {
    if lab.since(14) {
        &BAREMETAL_OPERATOR
    } else {
        &IRONIC
    }
}

/// What cluster-baremetal-operator makes for a Provisioning.
pub fn metal3(lab: Lab) -> impl Iterator<Item = &'static Workload> {
    [&IRONIC]
        .into_iter()
        .chain(lab.since(14).then_some(&BAREMETAL_OPERATOR))
}

/// Those that the cluster was installed with.
pub fn all(lab: Lab) -> impl Iterator<Item = &'static Workload> {
    let capable = lab.options.plays(Optional::BaremetalCapability);
    capable
        .then_some(&CLUSTER_BAREMETAL)
        .into_iter()
        .chain([&ETCD_OPERATOR, &APPROVER])
        // machine-api-operator, `pkg/operator/config.go`.
        .chain((lab.options.platform != Platform::None).then_some(&MACHINE_CONTROLLERS))
        .chain(metal3(lab).filter(|_| lab.options.has_metal3()))
        .filter(|_| !lab.options.is_hosted())
}

impl Workload {
    /// A pod on a dead node still shows Running, but does nothing. Outside OpenShift, Metal3 is
    /// played with no pods.
    pub fn works(&self, lab: Lab) -> bool {
        !lab.is_openshift() || self.pod(lab).is_some()
    }

    pub fn pod(&self, lab: Lab) -> Option<Arc<Value>> {
        lab.api.store.all(api::POD).into_iter().find(|pod| {
            pod.namespace() == self.namespace
                && self
                    .labels
                    .iter()
                    .all(|(key, value)| pod.label(key) == Some(value))
                && pod.text("status.phase") == "Running"
                && lab.running(pod.text("spec.nodeName")).is_some()
        })
    }

    /// Tolerations as in cluster-baremetal-operator, `provisioning/baremetal_pod.go`.
    pub fn deployment(&self) -> Value {
        let briefly = |key: &str| json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 120});
        let spec = json!({
            "nodeSelector": {MASTER: ""}, "priorityClassName": "system-node-critical",
            "containers": [{"name": self.container, "image": images::named("operators")}],
            "tolerations": [
                {"key": MASTER, "operator": "Exists", "effect": "NoSchedule"},
                briefly("node.kubernetes.io/not-ready"), briefly("node.kubernetes.io/unreachable"),
            ],
        });
        let labels: Map<_, _> = self
            .labels
            .iter()
            .map(|&(key, value)| (key.into(), json!(value)))
            .collect();
        deployment(self.namespace, self.name, 1, labels.into(), spec)
    }
}

fn deployment(namespace: &str, name: &str, replicas: u8, labels: Value, spec: Value) -> Value {
    let body = json!({
        "metadata": {"labels": labels},
        "spec": {
            "replicas": replicas, "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": spec},
        },
    });
    api::DEPLOYMENT.object(namespace, name, body)
}

pub fn guard_spec() -> Value {
    let tolerate = |key: &str| json!({"key": key, "operator": "Exists"});
    json!({
        "containers": [{"name": "guard", "image": images::named("cluster-etcd-operator")}],
        "priorityClassName": "system-cluster-critical", "terminationGracePeriodSeconds": 3,
        "tolerations": [
            tolerate(MASTER), tolerate("node.kubernetes.io/not-ready"),
            tolerate("node.kubernetes.io/unreachable"),
        ],
    })
}

/// 4.10 guards etcd with a Deployment, one pod to a master.
pub fn quorum_guard(masters: u8) -> Value {
    let labels = json!({"k8s-app": "etcd-quorum-guard", "name": "etcd-quorum-guard"});
    let mut spec = guard_spec();
    spec["nodeSelector"] = json!({MASTER: ""});
    spec["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] = json!([{"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"}]);
    deployment(OPENSHIFT_ETCD, "etcd-quorum-guard", masters, labels, spec)
}
