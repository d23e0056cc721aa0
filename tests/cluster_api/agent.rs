//! The agent, under the shipped components for Cluster API.

use std::process::Command;

use serde_json::{Value, json};

use super::{CLUSTERS, Site};
use crate::agent::site::{Ask, OWN, Replica, shipped};
use crate::support::Lab;

/// Writes a kubeconfig with nothing but the token of the agent's ServiceAccount in that cluster.
fn log_in(lab: &Lab, kubeconfig: &str, name: &str) -> String {
    let kubectl = |args: &[&str]| lab.kubectl(&[&["--kubeconfig", kubeconfig], args].concat());
    let token = kubectl(&[OWN, "create", "token", "replace-node-agent"]);
    let mut config: Value = kubectl(&["config", "view", "--flatten", "--minify", "-o=json"])
        .parse()
        .unwrap();
    config["users"][0]["user"] = json!({"token": token.trim()});
    lab.file(name, &config.to_string())
}

#[test]
fn the_agent_replaces_a_dead_control_plane_node_with_the_shipped_rights() {
    let site = Site::up(&["--management=separate", "--workers=1", "--spares=0"]);
    let (lab, copy) = (&site.lab, site.lab.path("manifests"));
    assert!(
        Command::new("cp")
            .args(["-r", &shipped(""), &copy])
            .status()
            .unwrap()
            .success()
    );
    let components = "components: [cluster-api, cluster-api/separate]\n";
    lab.file(
        "manifests/kustomization.yaml",
        &(lab.read("manifests/kustomization.yaml") + components),
    );
    lab.kubectl(&["apply", "-f", &shipped("backups.yaml")]);
    lab.kubectl(&["apply", "-k", &copy]);
    lab.kubectl(&[
        "wait",
        "--for=condition=Established",
        "-f",
        &shipped("crds.yaml"),
    ]);
    let pod = lab.get(&[OWN, "deployment/replace-node-agent"])["spec"]["template"]["spec"].clone();
    assert_eq!(
        pod["nodeSelector"],
        json!({"node-role.kubernetes.io/control-plane": ""})
    );
    assert!(
        pod["containers"][0]["args"]
            .to_string()
            .contains("--management-kubeconfig")
    );

    site.kubectl(&["create", "namespace", "replace-node"]);
    site.kubectl(&[OWN, "create", "serviceaccount", "replace-node-agent"]);
    site.kubectl(&[
        "apply",
        CLUSTERS,
        "-f",
        &shipped("cluster-api/management.yaml"),
    ]);
    log_in(lab, &lab.path("kubeconfig"), "agent.kubeconfig");
    let management = log_in(lab, &site.management, "agent-management.kubeconfig");

    let replica = Replica::start(
        lab,
        "cu-master1",
        &[
            "--management-kubeconfig",
            &management,
            "--check-interval=2s",
        ],
    );
    replica.reports("check_failing_nodes 0");
    let old = site.uid("cu-master2");
    lab.fault("freeze", "cu-master2");
    let ask = Ask::node(lab, "cu-master2");
    ask.go_ahead();
    ask.until("Succeeded", "");
    site.assert_replaced("cu-master2", &old);
    Lab::backup_in(&lab.path("backups"));
    replica.stop();
}
