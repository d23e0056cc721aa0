//! Workers of a hosted cluster.

use serde_json::Value;

use super::is_beside_hub_write;
use crate::support::Lab;
use crate::support::kills::killed_around_writes;

const STOCK: &str = "--namespace=hardware-inventory";

fn agent_of(lab: &Lab, server: &str) -> Value {
    let is_own =
        |agent: &Value| agent["metadata"]["labels"]["agent-install.openshift.io/bmh"] == server;
    lab.hub_objects(STOCK, "agents")
        .into_iter()
        .find(is_own)
        .unwrap()
}

#[track_caller]
fn assert_replaced(lab: &Lab, old: &str, new: &str) {
    assert!(lab.get(&["node", old]).is_null());
    assert_eq!(
        lab.get(&["node", new])["spec"]["providerID"],
        format!(
            "agent://{}",
            agent_of(lab, new)["metadata"]["name"].as_str().unwrap()
        )
    );
    assert_eq!(lab.server(old)["power"], "Off");
    assert!(agent_of(lab, old)["spec"]["clusterDeploymentName"].is_null());
    lab.assert_tidy();
}

#[test]
fn a_worker_is_replaced_by_the_agent_that_is_named_and_its_server_is_not_chosen_again() {
    let lab = Lab::with_hub(
        &["--scenario=hosted"],
        "replace-node-hosted",
        &["clusters", "clusters-test-cluster", "hardware-inventory"],
    );
    let hub = lab.hub_flag();
    let own = [hub.as_str(), "--cluster=test-cluster"];
    lab.kubectl(&["label", "node", "cu-worker1", "example.test/rack=7"]);
    lab.changes_nothing(&["check", &hub], 0, &["test-cluster"]);
    lab.fault("freeze", "cu-worker1");
    lab.changes_nothing(
        &[&["cu-worker1", "--with=spare-9", "--yes"], &own[..]].concat(),
        3,
        &["[host-missing]", "spare-2"],
    );
    assert_eq!(lab.hub_writes(), 0);

    // The pool would take the first Agent by name, so the last one is asked for.
    let mut spares = ["spare-1", "spare-2"].map(|server| {
        (
            agent_of(&lab, server)["metadata"]["name"]
                .as_str()
                .unwrap()
                .to_string(),
            server,
        )
    });
    spares.sort();
    let [(_, other), (agent, named)] = &spares;
    killed_around_writes(
        &lab,
        (
            &[&["cu-worker1", "--with", agent], &own[..]].concat(),
            &[&["resume"], &own[..]].concat(),
        ),
        is_beside_hub_write,
    );
    assert_replaced(&lab, "cu-worker1", named);
    assert_eq!(
        lab.get(&["node", named])["metadata"]["labels"]["example.test/rack"],
        "7"
    );
    assert_eq!(
        agent_of(&lab, other)["metadata"]["labels"]["pool"],
        "workers"
    );

    lab.through_hub(&["rotate-bmc-password", "cu-worker2", "--yes"])
        .wait()
        .shows(0, &["the hub's Secret"]);
    lab.through_hub(&["cu-worker2", "--yes"])
        .wait()
        .shows(0, &["spec.online"]);
    assert!(
        lab.get(&["node", "cu-worker1"]).is_null() && lab.get(&["node", "cu-worker2"]).is_null()
    );
    assert_eq!(
        [
            lab.server("cu-worker1")["power"].clone(),
            lab.server("cu-worker2")["power"].clone()
        ],
        ["Off", "Off"]
    );
    lab.assert_least_rights("replace-node-hosted", &["list applications"]);
}
