//! An agent that sends its backups to S3, and tells a webhook what it does.

use serde_json::json;

use super::site::{Ask, Replica, install, manifest, shipped};
use crate::support::peers::{age_key, assert_promtool_accepts};
use crate::support::s3::S3;
use crate::support::webhook::{VARIABLE, Webhook};
use crate::support::{Lab, Running, eventually};

fn the_component_takes_the_volume_out(lab: &Lab) {
    assert!(
        lab.tool("cp")
            .args(["-r", &shipped(""), &lab.path("manifests")])
            .status()
            .unwrap()
            .success()
    );
    lab.file(
        "manifests/kustomization.yaml",
        &(lab.read("manifests/kustomization.yaml") + "components: [s3]\n"),
    );
    let built = lab.kubectl(&["kustomize", &lab.path("manifests")]);
    assert!(
        built.contains("--backup-to=s3://") && built.contains("mountPath: /trust"),
        "{built}"
    );
    assert!(
        !built.contains("claimName") && !built.contains("mountPath: /backups"),
        "{built}"
    );
}

#[test]
fn a_dead_master_is_rebooted_first_and_its_backup_goes_to_s3() {
    let (lab, s3, hook) = (
        install(&["--scenario=ipi", "--workers=0"]),
        S3::start(),
        Webhook::start(true),
    );
    scenario!(the_component_takes_the_volume_out(&lab));
    let (key, public) = age_key(&lab, "key");
    let variables = [&s3.variables()[..], &[(VARIABLE, &hook.url)]].concat();
    let flags = [
        "--backup-to=s3://backups/agent",
        "--encrypt-to",
        &public,
        "--backup-claim=absent",
    ];
    let replica = Replica::start_with(&lab, "cu-master1", &flags, &variables);

    lab.fault("kill", "cu-master2");
    let reboot = Ask::apply(
        &lab,
        &manifest(
            "reboot",
            json!({"nodeName": "cu-master2", "rebootFirst": true}),
        ),
    );
    reboot.go_ahead();
    reboot.until("Succeeded", "was not replaced");

    let before = lab.before("cu-master2");
    lab.fault("kill", "cu-master2");
    let mut request = manifest(
        "replace",
        json!({"nodeName": "cu-master2", "ticket": "INC-2"}),
    );
    request["metadata"]["annotations"] = json!({"replace-node.dev/approved-by": "operator"});
    let ask = Ask::apply(&lab, &request);
    ask.go_ahead();
    let done = ask.until("Succeeded", "s3://backups/agent/");
    lab.assert_master_replaced(&before, "cu-master2");
    let mut verify = lab.command(&[
        "backup",
        "verify",
        done["backup"].as_str().unwrap(),
        "--identity",
        &key,
    ]);
    Running::start(verify.envs(s3.variables()))
        .wait()
        .shows(0, &[".db.age"]);
    assert!(!std::fs::exists(lab.path("backups")).unwrap());
    lab.changes_nothing(&["audit"], 0, &["INC-2", "approved by operator"]);

    eventually("the last notification", || {
        (hook
            .events()
            .iter()
            .filter(|event| *event == "ended")
            .count()
            == 2)
            .then_some(())
    });
    let mut events = hook.events();
    events.dedup();
    assert_eq!(events, ["awaiting-approval", "started", "ended"].repeat(2));
    let page = replica.reports("outcome=\"rebooted\"} 1");
    assert!(!page.contains("lab-secret-"));
    assert_promtool_accepts(&lab, page.split_once("\r\n\r\n").unwrap().1);
    replica.stop();
}
