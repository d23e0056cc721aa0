//! Troubles that would show only after the old node is gone, unless they are looked for first.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::agent::site::install;
use crate::support::{Lab, MACHINE_API, Running, eventually};

fn dead_webhook() -> Value {
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "policy"},
        "webhooks": [{
            "name": "policy.example.test", "failurePolicy": "Fail", "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "clientConfig": {"url": "https://127.0.0.1:1/"},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "openshift-machine-api"}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["configmaps"]}],
        }],
    })
}

fn a_webhook_that_is_down_is_named(lab: &Lab) {
    let remove = || lab.kubectl(&["delete", "validatingwebhookconfigurations/policy"]);
    lab.apply(&dead_webhook());
    eventually("the webhook", || {
        (lab.run(&["check", "cu-worker1"]).code == 3).then_some(())
    });
    for last in ["--dry-run", "--yes"] {
        lab.changes_nothing(
            &["cu-worker1", last],
            3,
            &["[webhook-down]", "policy.example.test"],
        );
    }
    remove();
    eventually("no webhook", || {
        (lab.run(&["check", "cu-worker1"]).code == 0).then_some(())
    });

    let mut run = lab.spawn(&["cu-worker1", "--yes", "--timeout=8s", "--lease-duration=4s"]);
    run.wait_for("] Drain");
    lab.apply(&dead_webhook());
    let ran = run.wait();
    ran.says(1, &["policy.example.test"]);
    assert!(
        !ran.stderr.contains("API server is not answering"),
        "{ran:?}"
    );
    remove();
    lab.run(&["resume", "--yes", "--lease-duration=4s"])
        .says(0, &[]);
}

fn what_selects_the_old_name_is_named(lab: &Lab) {
    let pod = json!({"metadata": {"labels": {"app": "db"}}, "spec": {
        "nodeSelector": {"kubernetes.io/hostname": "cu-worker2"}, "containers": [{"name": "db", "image": "mirror.example.test/apps/db:1"}],
    }});
    lab.apply(&json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "db", "namespace": "default"},
        "spec": {"replicas": 0, "selector": {"matchLabels": {"app": "db"}}, "template": pod},
    }));
    lab.changes_nothing(
        &[
            "cu-worker2",
            "--with=spare-4",
            "--dry-run",
            "--kubeconfig",
            &lab.path("agent.kubeconfig"),
        ],
        0,
        &["[name-selected]", "Deployment default/db"],
    );
}

fn an_enclosure_gets_a_wrong_password_once(lab: &Lab) {
    let address = lab.inventory("spare-1", "bmc_address");
    let (systems, _) = address.rsplit_once('/').unwrap();
    let rows =
        (1..=4).map(|n| format!("sled-{n},{systems}/{n},root,wrong,00:00:5e:00:53:0{n},true\n"));
    let file = lab.file(
        "sleds.csv",
        &("name,bmc_address,bmc_username,bmc_password,boot_mac,bmc_insecure\n".to_owned()
            + &rows.collect::<String>()),
    );
    lab.changes_nothing(
        &["add", "--inventory", &file, "--yes"],
        3,
        &["[bmc-login-refused]"],
    );
    assert_eq!(lab.server("spare-1")["bmcRefusedLogins"], 1);
}

#[test]
fn webhooks_selectors_and_logins_are_checked_before_any_write() {
    let lab = install(&["--workers=2", "--spares=4", "--available=1"]);
    scenario!(an_enclosure_gets_a_wrong_password_once(&lab));
    scenario!(what_selects_the_old_name_is_named(&lab));
    scenario!(a_webhook_that_is_down_is_named(&lab));
}

fn store_nmstate(lab: &Lab, node: &str, from: &str, to: &str) {
    let secret = [
        MACHINE_API,
        "secret",
        &format!("{node}-network-config-secret"),
    ];
    let text = String::from_utf8(
        STANDARD
            .decode(lab.get(&secret)["data"]["nmstate"].as_str().unwrap())
            .unwrap(),
    )
    .unwrap();
    assert!(text.contains(from), "{text}");
    lab.patch(
        &secret,
        &json!({"stringData": {"nmstate": text.replace(from, to)}}),
    );
}

#[test]
fn settings_that_are_out_of_date_are_found_and_stored_again() {
    let lab = Lab::up(&["--scenario=telco", "--workers=1"]);
    // No other worker could lend its settings.
    let unrecorded = ["check", "cu-worker1", "--inventory", &lab.path("hosts.csv")];
    lab.changes_nothing(
        &unrecorded,
        3,
        &["If cu-worker1 were dead", "onboard --refresh cu-worker1"],
    );
    lab.run(&["onboard", "--yes", "--inventory", &lab.path("hosts.csv")])
        .says(0, &[]);
    lab.changes_nothing(&unrecorded, 0, &[]);
    for node in ["cu-master1", "cu-master2"] {
        store_nmstate(&lab, node, "id: 100", "id: 99");
    }
    lab.changes_nothing(
        &["check", "cu-master1"],
        3,
        &["[network-outdated]", "onboard --refresh cu-master1"],
    );
    lab.run(&["onboard", "--refresh", "cu-master1", "--yes"])
        .shows(0, &["VLAN 100"]);
    lab.changes_nothing(&["check", "cu-master1"], 0, &[]);
    lab.changes_nothing(
        &["onboard", "--refresh", "cu-master1", "--yes"],
        0,
        &["1 unchanged"],
    );

    lab.fault("kill", "cu-master2");
    lab.changes_nothing(
        &["cu-master2", "--yes"],
        3,
        &["[network-outdated]", "VLAN 100"],
    );
    store_nmstate(&lab, "cu-master2", "id: 99", "id: 100");
    store_nmstate(
        &lab,
        "cu-master2",
        "server:\n",
        "server:\n    - fe80::1%br-ex\n",
    );
    lab.changes_nothing(
        &["cu-master2", "--yes"],
        3,
        &["[network-unfit]", "nmstate rejects it"],
    );
}

/// By hand, nothing refuses.
#[test]
fn the_lab_boots_no_server_whose_nmstate_the_library_rejects() {
    let lab = Lab::up(&["--workers=0", "--spares=2"]);
    let manifests = lab
        .run(&[
            "manifests",
            "spare-1",
            "spare-2",
            "--inventory",
            &lab.path("hosts.csv"),
            "--show-secrets",
            "-o=json",
        ])
        .json();
    for (spare, key) in [("spare-1", "dhcp"), ("spare-2", "dchp")] {
        let nmstate = format!(
            "interfaces: [{{name: eno1, type: ethernet, ipv4: {{enabled: true, dhcp: true}}, ipv6: {{enabled: false, {key}: false}}}}]"
        );
        lab.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": spare, "namespace": "openshift-machine-api"}, "stringData": {"nmstate": nmstate}}));
    }
    for mut object in manifests["items"].as_array().unwrap().clone() {
        if object["kind"] == "BareMetalHost" {
            object["spec"]["preprovisioningNetworkDataName"] = object["metadata"]["name"].clone();
        }
        lab.apply(&object);
    }
    let status = |spare| lab.get(&[MACHINE_API, "baremetalhost", spare])["status"].take();
    eventually("an inspection", || {
        (status("spare-1")["provisioning"]["state"] == "available").then_some(())
    });
    eventually("a failed inspection", || {
        (status("spare-2")["errorType"] == "inspection error").then_some(())
    });
}

#[test]
fn a_drain_that_is_given_up_says_that_machines_still_migrate() {
    let lab = Lab::up(&["--workers=2", "--spares=0", "--vms"]);
    lab.patch(
        &["--namespace=vms", "virtualmachineinstances/scratch"],
        &json!({"spec": {"evictionStrategy": "External"}}),
    );
    lab.control(&["set", "pace", "4"]);
    let mut run: Running = lab.spawn(&["maintain", "cu-worker1", "--yes"]);
    run.wait_for("virtual machines are migrating: vms/db");
    run.signal("INT");
    run.wait().shows(1, &["usually deletes them: vms/scratch"]);
    lab.run(&["abort", "--yes"]).shows(0, &["still migrates"]);
}

#[test]
fn a_password_is_not_generated_while_others_hold_the_old_one() {
    let lab = Lab::up(&["--workers=0", "--spares=0", "--hub"]);
    lab.apply(&json!({
        "apiVersion": "fence-agents-remediation.medik8s.io/v1alpha1", "kind": "FenceAgentsRemediationTemplate",
        "metadata": {"name": "fencing", "namespace": "default"},
    }));
    let copies = ["[login-copied]", "default/fencing", "A hub installed"];
    lab.changes_nothing(&["rotate-bmc-password", "cu-master1", "--yes"], 3, &copies);
    let file = lab.file("password", "Another-password-1");
    lab.run(&[
        "rotate-bmc-password",
        "cu-master1",
        "--yes",
        "--new-password-file",
        &file,
    ])
    .shows(0, &copies);
}
