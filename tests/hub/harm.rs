//! The slips that the lab has to notice, so that an empty harm log means something.

use serde_json::Value;

use super::SPOKE;
use crate::support::{Lab, eventually};

fn delete_agent(lab: &Lab, host: &str) {
    lab.on_hub(&[
        "delete",
        SPOKE,
        "agent",
        "--wait=false",
        &format!("--selector=agent-install.openshift.io/bmh={host}"),
    ]);
}

#[track_caller]
fn await_harm(lab: &Lab, words: &str) {
    eventually(words, || lab.read("harm.log").contains(words).then_some(()));
}

#[test]
fn the_lab_logs_each_harm_that_a_hub_can_do() {
    let lab = Lab::with_spoke(&["--git=manifests"]);
    lab.fault("freeze", "cu-worker1");
    // Without the hub's kubeconfig the cluster's own Metal3 installs, and the hub's record goes stale.
    lab.run(&[
        "cu-worker1",
        "--with=spare-1",
        "--keep-name",
        "--inventory",
        &lab.path("hosts.csv"),
        "--yes",
    ])
    .shows(0, &["[hub-record]"]);
    assert_eq!(lab.read("harm.log"), "");
    delete_agent(&lab, "cu-worker1");
    await_harm(&lab, "successor cu-worker1 was deleted");

    lab.on_hub(&[
        "annotate",
        SPOKE,
        "bmh",
        "cu-worker2",
        "bmac.agent-install.openshift.io/remove-agent-and-node-on-delete=true",
    ]);
    std::fs::remove_file(lab.path("git/baremetalhost-cu-worker2.yaml")).unwrap();
    await_harm(&lab, "the data disks of cu-worker2 were cleaned");

    lab.fault("freeze", "cu-master2");
    let mut secret: Value = lab
        .on_hub(&["get", SPOKE, "secret", "cu-master2-bmc-secret", "-o=json"])
        .parse()
        .unwrap();
    secret["metadata"] =
        serde_json::json!({"name": "cu-master2-bmc-secret", "namespace": "test-cluster"});
    lab.on_hub(&[
        "annotate",
        SPOKE,
        "agent",
        "--selector=agent-install.openshift.io/bmh=cu-master2",
        "agent.agent-install.openshift.io/skip-spoke-cleanup=true",
    ]);
    delete_agent(&lab, "cu-master2");
    lab.on_hub(&["delete", SPOKE, "bmh", "cu-master2", "--wait=false"]);
    eventually("the reinstall", || {
        lab.try_kubectl(&[
            "--kubeconfig",
            &lab.path("hub.kubeconfig"),
            "create",
            "-f",
            &lab.file("secret.json", &secret.to_string()),
        ]);
        lab.read("harm.log")
            .contains("while cu-master2 still had its etcd member")
            .then_some(())
    });
    delete_agent(&lab, "cu-master3");
    await_harm(&lab, "was bypassed, while cu-master3");
    lab.control(&["set", "hub", "off"]);
    lab.file("harm.log", "");
}
