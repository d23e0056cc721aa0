//! Which labels and taints come back on the new node.

use crate::domain::objects::kubernetes::{CARRIED, SCALE_DOWN_DISABLED, node};
use crate::model::{Code, Fact, Taint};
use crate::model_check::asserts::{mentions, object, warning};
use crate::model_check::fixture::Fixture;
use crate::model_check::parts::labels;
use crate::model_check::setup::{Replacement, Setup, Subject};
use serde_json::json;

const ADMINISTRATORS: [(&str, &str); 5] = [
    ("cluster.ocs.openshift.io/openshift-storage", ""),
    ("topology.example.test/rack", "r4"),
    ("k8s.ovn.org/egress-assignable", ""),
    ("node-role.kubernetes.io/infra", ""),
    ("notnode.kubernetes.io/own", "yes"),
];

const OTHERS: [(&str, &str); 7] = [
    ("kubernetes.io/hostname", "worker-6"),
    ("beta.kubernetes.io/arch", "amd64"),
    ("node-role.kubernetes.io/worker", ""),
    ("node.openshift.io/os_id", "rhcos"),
    ("feature.node.kubernetes.io/cpu-cpuid.AVX", "true"),
    ("vendor.example.test/by-nfd", "true"),
    ("k8s.ovn.org/zone-name", "global"),
];

fn taints(texts: &[&str]) -> Vec<Taint> {
    texts.iter().map(|text| text.parse().unwrap()).collect()
}

fn labelled(setup: Setup) -> Fixture {
    let mut f = Fixture::new(setup);
    let node = object(&mut f.survey.facts.nodes, "worker-6");
    node.meta.labels = labels(&[&ADMINISTRATORS[..], &OTHERS].concat());
    node.meta.annotations = labels(&[(
        "nfd.node.kubernetes.io/feature-labels",
        "cpu-cpuid.AVX,vendor.example.test/by-nfd",
    )]);
    node.taints = taints(&[
        "node.kubernetes.io/unreachable:NoExecute",
        "example.test/gpu=a:NoSchedule",
        "UpdateInProgress:PreferNoSchedule",
    ]);
    f
}

#[test]
fn the_administrators_labels_and_taints_come_back_and_no_others() {
    let new = labelled(Setup::SET_WORKER)
        .plan()
        .successor()
        .cloned()
        .unwrap();
    assert_eq!(new.labels, labels(&ADMINISTRATORS));
    assert_eq!(new.taints, taints(&["example.test/gpu=a:NoSchedule"]));
}

#[test]
fn flags_add_replace_and_drop() {
    let mut f = labelled(Setup::SET_WORKER);
    f.request.metadata.labels = labels(&[("topology.example.test/rack", "r5")]);
    f.request.metadata.taints = taints(&["example.test/gpu=b:NoSchedule"]);
    f.request.metadata.drop_labels = vec!["node-role.kubernetes.io/infra".into()];
    let new = f.plan().successor().cloned().unwrap();
    assert_eq!(new.labels["topology.example.test/rack"], "r5");
    assert!(!new.labels.contains_key("node-role.kubernetes.io/infra"));
    assert_eq!(new.taints, f.request.metadata.taints);
}

#[test]
fn a_location_label_on_another_server_is_warned_of() {
    let f = labelled(Setup::SET_WORKER.onto(Replacement::Spare));
    mentions(
        &warning(&f, Code::LabelsLocated).evidence,
        &["topology.example.test/rack"],
    );
}

#[test]
fn a_label_that_repeats_the_old_name_does_not_pass_to_a_new_name() {
    let mut f = Fixture::new(Setup::SET_WORKER.onto(Replacement::Spare));
    object(&mut f.survey.facts.nodes, "worker-6").meta.labels =
        labels(&[("csi.example.test/id", "worker-6"), ("tier", "a")]);
    assert_eq!(
        f.plan().successor().cloned().unwrap().labels,
        labels(&[("tier", "a")])
    );
}

/// Nodelink would put anything on the Machine back on the Node at every change.
#[test]
fn the_new_machine_gets_only_what_the_old_one_had() {
    let with_tier = |setup| {
        let mut f = labelled(setup);
        let machine = object(&mut f.survey.facts.machines, "machine-6");
        machine.node_labels = labels(&[("tier", "gold"), ("kubevirt.io/schedulable", "false")]);
        f
    };
    let own = with_tier(Setup::DEAD_MASTER.subject(Subject::MachineWorker))
        .plan()
        .successor()
        .cloned()
        .unwrap();
    let spec = &own.machine_manifest.unwrap()["spec"];
    assert_eq!(
        spec["metadata"]["labels"],
        serde_json::json!({"tier": "gold"})
    );
    assert_eq!(spec["taints"].as_array().map_or(0, Vec::len), 0);
    assert_eq!(own.labels["topology.example.test/rack"], "r4");

    let run = with_tier(Setup::SET_WORKER)
        .start()
        .until(|run| run.world.new_machine.is_some_and(|m| m.host.is_some()));
    assert!(run.world.new_machine.unwrap().decorated);
}

#[test]
fn labels_that_a_controller_or_a_storage_driver_wrote_are_left_to_it() {
    let written = [
        ("virt-controller", "kubevirt.io/schedulable"),
        ("ancient-changes", "cpu-model.node.kubevirt.io/Icelake"),
        ("ancient-changes", "example.test/old"),
        ("ancient-changes", "csi.example.test/pool"),
        ("gpu-operator", "example.test/driver"),
        ("gpu-operator", "example.test/shared"),
        ("kubectl-label", "example.test/shared"),
        ("nodelink-controller", "example.test/from-machine"),
    ];
    let entry = |(manager, key): (&str, &str)| {
        serde_json::json!({
            "manager": manager, "fieldsV1": {"f:metadata": {"f:labels": {format!("f:{key}"): {}}}},
        })
    };
    let raw = serde_json::json!({"metadata": {"managedFields": written.map(entry)}});
    let mut f = Fixture::new(Setup::SET_WORKER);
    let node = object(&mut f.survey.facts.nodes, "worker-6");
    node.meta.labels = labels(&written.map(|(_, key)| (key, "x")));
    node.controller_labels = crate::domain::objects::kubernetes::node(&raw)
        .unwrap()
        .controller_labels;
    f.node.topology_keys = Fact::Present(vec!["csi.example.test/pool".into()]);
    let carried: Vec<_> = f
        .plan()
        .successor()
        .cloned()
        .unwrap()
        .labels
        .into_keys()
        .collect();
    assert_eq!(
        carried,
        [
            "example.test/from-machine",
            "example.test/old",
            "example.test/shared"
        ]
    );
}

#[test]
fn only_an_administrators_annotations_come_back_and_they_do_so_every_time() {
    let written = |manager, key| json!({"manager": manager, "fieldsV1": {"f:metadata": {"f:annotations": {format!("f:{key}"): {}}}}});
    let carried = |metadata| {
        let seen = node(&json!({"metadata": metadata})).unwrap();
        let mut f = Fixture::new(Setup::SET_WORKER);
        let own = object(&mut f.survey.facts.nodes, "worker-6");
        (own.meta.annotations, own.administered) = (seen.meta.annotations, seen.administered);
        f.plan().successor().unwrap().annotations.clone()
    };
    let first = carried(json!({
        "annotations": {"owner": "db", "projectcalico.org/IPv4Address": "192.0.2.6/24", SCALE_DOWN_DISABLED: "true", "machine.openshift.io/machine": "old"},
        "managedFields": [
            written("kubectl-annotate", "owner"), written("calico-node", "projectcalico.org/IPv4Address"),
            written("replace-node", SCALE_DOWN_DISABLED), written("oc", "machine.openshift.io/machine"),
        ],
    }));
    assert_eq!(first, labels(&[("owner", "db"), (CARRIED, "owner")]));
    assert_eq!(carried(json!({"annotations": first})), first);
}
