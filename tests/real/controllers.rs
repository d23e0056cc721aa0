//! What the real Metal3, machine and machine-config controllers do, and how a run stops.

use serde_json::{Value, json};

use crate::servers::scripted::{Reply, Scripted, enclosure};
use crate::support::{Lab, MACHINE_API, eventually};
use crate::workers::deploy;

const HOST: [&str; 3] = [MACHINE_API, "baremetalhost", "cu-worker1"];

fn annotate(lab: &Lab, key: &str, value: Value) {
    lab.patch(
        &HOST,
        &json!({"metadata": {"annotations": {format!("baremetalhost.metal3.io/{key}"): value}}}),
    );
}

fn name_secret(lab: &Lab, name: &str) {
    lab.patch(&HOST, &json!({"spec": {"bmc": {"credentialsName": name}}}));
}

fn await_status(lab: &Lab, pointer: &str, wanted: &str) {
    eventually(wanted, || {
        (lab.get(&HOST)["status"].pointer(pointer)? == wanted).then_some(())
    });
}

#[test]
fn a_host_that_metal3_holds_on_to_is_refused_or_freed() {
    let lab = Lab::up(&[
        "--scenario=ipi",
        "--workers-in=machines",
        "--workers=1",
        "--quirk=cu-worker1=arm",
    ]);
    let replace = ["cu-worker1", "--yes", "--inventory", &lab.path("hosts.csv")];
    annotate(&lab, "paused", json!(""));
    lab.changes_nothing(&replace, 3, &["[host-unsafe]", "is paused"]);
    annotate(&lab, "paused", Value::Null);

    // With no Secret it does not detach.
    name_secret(&lab, "absent");
    await_status(&lab, "/operationalStatus", "error");
    annotate(&lab, "detached", json!(r#"{"deleteAction":"delay"}"#));
    lab.changes_nothing(&replace, 3, &["[host-error]", "never detach"]);
    assert_eq!(lab.get(&HOST)["status"]["operationalStatus"], "error");

    // Its first Secret keeps Metal3's finalizer for ever, and its deletion is now held back.
    let data = lab.get(&[MACHINE_API, "secret", "cu-worker1-bmc-secret"])["data"].take();
    lab.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "rotated", "namespace": "openshift-machine-api"}, "data": data}));
    name_secret(&lab, "rotated");
    await_status(&lab, "/operationalStatus", "detached");

    lab.apply(&json!({
        "apiVersion": "machineconfiguration.openshift.io/v1", "kind": "MachineConfigPool", "metadata": {"name": "infra"},
        "spec": {"configuration": {"name": "rendered-infra-1"}, "nodeSelector": {"matchLabels": {"node-role.kubernetes.io/infra": ""}}},
    }));
    lab.fault("config-degraded", "cu-worker1");
    lab.kubectl(&[
        "label",
        "node",
        "cu-worker1",
        "node-role.kubernetes.io/infra=",
    ]);

    // The old Node is deleted while it is Ready, and the new one is Ready before its Machine has an address.
    lab.control(&["set", "node-grace", "600s"]);
    lab.control(&["set", "instances", "off"]);
    let mut run = lab.spawn(&replace);
    run.wait_for("restart nodelink");
    lab.control(&["set", "instances", "on"]);
    let machine = eventually("the Machine's addresses", || {
        let machines = lab.list(&[MACHINE_API, "machines.machine.openshift.io"]);
        machines
            .into_iter()
            .find(|machine| machine["status"]["phase"] == "Provisioned")
    });
    assert!(
        machine["status"]["addresses"]
            .to_string()
            .contains(r#""address":"""#),
        "{machine}"
    );
    assert!(!run.ended());
    lab.kubectl(&[
        "delete",
        MACHINE_API,
        "pod",
        "--selector=k8s-app=controller",
    ]);
    run.wait()
        .says(0, &["[machine-config-stuck]", "failed to drain node"]);

    let node = lab.get(&["node", "cu-worker1"]);
    assert_eq!(
        node["metadata"]["annotations"]["machineconfiguration.openshift.io/currentConfig"],
        "rendered-infra-1"
    );
    assert_eq!(node["metadata"]["labels"]["kubernetes.io/arch"], "arm64");
}

fn a_denied_write_stops_the_run_at_once(lab: &Lab) {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"]});
    let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "freeze"}, "spec": spec});
    let validation = json!({"expression": "request.userInfo.username != 'operator'", "message": "changes are frozen"});
    lab.apply(&object(
        "ValidatingAdmissionPolicy",
        json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}),
    ));
    lab.apply(&object(
        "ValidatingAdmissionPolicyBinding",
        json!({"policyName": "freeze", "validationActions": ["Deny"]}),
    ));
    let allowed = || {
        lab.try_kubectl(&["label", "node", "cu-worker1", "a=b", "--dry-run=server"])
            .is_some()
    };
    eventually("the policy", || (!allowed()).then_some(()));
    let tries = || {
        lab.writes()
            .iter()
            .filter(|write| write.contains("/nodes/cu-worker1?fieldManager=replace-node"))
            .count()
    };
    lab.run(&["cu-worker1", "--yes"]).says(
        1,
        &[
            "[write-rejected]",
            "changes are frozen",
            "resume cu-worker1 --yes --amend",
        ],
    );
    assert_eq!(tries(), 1);
    lab.kubectl(&["delete", "validatingadmissionpolicybinding", "freeze"]);
    eventually("the policy's end", || allowed().then_some(()));
}

fn a_login_that_stops_working_is_tried_once_more(lab: &Lab) -> String {
    deploy(lab, "db", &["cu-worker1"], 1, 1);
    let mut run = lab.spawn(&["resume", "--yes"]);
    run.wait_for("cannot yet evict");
    let rotated = lab.file("rotated", "lab-secret-rotated");
    lab.control(&["set", "bmc-password", "cu-worker1", &rotated]);

    lab.kubectl(&["delete", "pdb", "db-budget"]);
    run.wait().says(
        1,
        &["[bmc-login-refused]", "resume cu-worker1 --yes --amend"],
    );
    assert_eq!(lab.server("cu-worker1")["bmcRefusedLogins"], 2);
    rotated
}

fn a_damaged_record_stands_in_the_way_of_its_own_slot_alone(lab: &Lab) {
    for (name, record) in [
        ("replace-node-run-old", "audit"),
        ("replace-node-control-plane", "journal"),
    ] {
        lab.apply(&json!({
            "apiVersion": "v1", "kind": "ConfigMap", "data": {"journal.json": "{"},
            "metadata": {"name": name, "namespace": "openshift-machine-api", "labels": {"replace-node.dev/record": record}},
        }));
    }
    lab.changes_nothing(&["runs"], 0, &["succeeded", "replace-node-run-old"]);
    lab.changes_nothing(
        &["cu-master1", "--dry-run"],
        3,
        &[
            "BLOCKER [record-damaged]",
            "delete configmap replace-node-control-plane",
        ],
    );
    lab.changes_nothing(&["check", "cu-worker1"], 0, &["warning [record-damaged]"]);
}

fn huge_replies_from_many_bmcs_take_bounded_memory(lab: &Lab) {
    let huge = json!({"Oem": vec![json!({"a": [0]}); 390_000], "Model": "padded"}).to_string();
    assert!(huge.len() > 3_900_000);
    let bmc = |_| {
        let huge = huge.clone();
        Scripted::start(move |request| match request.path.contains("/Systems/A") {
            true => Reply::ok(&huge),
            false => enclosure(request),
        })
    };
    let bmcs: Vec<_> = (0..20).map(bmc).collect();
    let password = lab.file("password", "example");
    let mut args = vec![
        "onboard",
        "--dry-run",
        "--bmc-insecure",
        "--bmc-username=admin",
        "--bmc-password-file",
        &password,
        "--match",
    ];
    args.extend(bmcs.iter().map(|bmc| bmc.address.as_str()));
    let peak = lab.spawn(&args).peak_megabytes();
    assert!(bmcs.iter().all(|bmc| {
        bmc.requests()
            .iter()
            .any(|request| request.path.contains("/Systems/A"))
    }));
    assert!((1..128).contains(&peak), "{peak} MB");
}

fn an_alarm_is_named_and_is_not_lost_quorum(lab: &Lab) {
    use etcd_client::{AlarmAction, AlarmOptions, AlarmType};
    let mut member = AlarmOptions::new();
    member.with_member(u64::from_str_radix(&lab.member_id("cu-master3"), 16).unwrap());
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut client = lab.etcd_client("cu-master3").await;
        client
            .alarm(AlarmAction::Activate, AlarmType::Nospace, Some(member))
            .await
            .unwrap();
    });
    let ran = lab.changes_nothing(
        &["cu-master1", "--dry-run"],
        3,
        &["[etcd-alarm]", "(cu-master3) has raised the alarm NOSPACE"],
    );
    assert!(!ran.stderr.contains("etcd-no-quorum"), "{}", ran.stderr);
}

#[test]
fn refusals_in_mid_run_stop_it_at_once_and_damage_is_contained() {
    let lab = Lab::up(&["--workers=1"]);
    scenario!(a_denied_write_stops_the_run_at_once(&lab));
    let password = a_login_that_stops_working_is_tried_once_more(&lab);
    let user = lab.inventory("cu-worker1", "bmc_username");
    lab.run(&[
        "resume",
        "--yes",
        "--amend",
        "--bmc-username",
        &user,
        "--bmc-password-file",
        &password,
    ])
    .says(0, &[]);
    scenario!(a_damaged_record_stands_in_the_way_of_its_own_slot_alone(
        &lab
    ));
    scenario!(huge_replies_from_many_bmcs_take_bounded_memory(&lab));
    scenario!(an_alarm_is_named_and_is_not_lost_quorum(&lab));
}
