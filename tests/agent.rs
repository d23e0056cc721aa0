//! The in-cluster agent, under the shipped manifests.

mod no_volume;
mod rbac;
pub mod site;

use serde_json::{Value, json};

use crate::support::{Lab, MACHINE_API, eventually};

use site::{Ask, OWN, Replica, changes, condition, install, manifest, shipped};

fn uid(lab: &Lab, node: &str) -> Value {
    lab.get(&["node", node])["metadata"]["uid"].clone()
}

#[track_caller]
fn assert_new_and_ready(lab: &Lab, node: &str, old: &Value) {
    let new = lab.get(&["node", node]);
    assert_ne!(new["metadata"]["uid"], *old);
    assert_eq!(condition(&new["status"], "Ready")["status"], "True");
    assert_ne!(new["spec"]["unschedulable"], true);
    lab.assert_tidy();
}

/// Puts a pod on `node` that its budget will not let go, so that a run waits in its drain.
fn hold_up(lab: &Lab, node: &str) {
    let (labels, budget) = (json!({"app": node}), format!("{node}-budget"));
    lab.apply(&json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": node},
        "spec": {"replicas": 1, "selector": {"matchLabels": labels}, "template": {
            "metadata": {"labels": labels},
            "spec": {
                "nodeSelector": {"kubernetes.io/hostname": node},
                "containers": [{"name": "web", "image": "mirror.example.test/apps/web:1"}],
            },
        }},
    }));
    lab.apply(&json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": budget},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": labels}},
    }));
    eventually("the pod to be Ready", || {
        (lab.get(&["pdb", &budget])["status"]["currentHealthy"] == 1).then_some(())
    });
}

fn let_go(lab: &Lab, node: &str) {
    lab.kubectl(&["delete", "pdb", &format!("{node}-budget")]);
}

const HELD_UP: &str = "cannot yet evict";

/// What kubectl says as the API server refuses.
fn refusal(lab: &Lab, args: &[&str]) -> String {
    let output = lab.tool("kubectl").args(args).output().unwrap();
    assert!(!output.status.success(), "{args:?} was accepted");
    String::from_utf8(output.stderr).unwrap()
}

/// The resource that a health check makes of the example's template. The lab does not play that.
fn from_template(lab: &Lab, namespace: &str, mut metadata: Value) -> Value {
    let template = lab.get(&["-n", namespace, "nodereplacementtemplate/reinstall"]);
    let mut object = manifest("", template["spec"]["template"]["spec"].clone());
    metadata["namespace"] = json!(namespace);
    object["metadata"] = metadata;
    object
}

/// With the example's own arguments, and only the agent's rights.
fn the_backup_cron_job_works(lab: &Lab, replica: &Replica) {
    lab.kubectl(&["apply", "-f", &shipped("examples/backup-cronjob.yaml")]);
    let job = lab.get(&[OWN, "cronjob/replace-node-backup"]);
    let args = job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"][0]["args"]
        .as_array()
        .unwrap();
    let args: Vec<_> = args
        .iter()
        .map(|arg| arg.as_str().unwrap().replace("/backups", &lab.path("cron")))
        .collect();
    let mut command = lab.command(&["--output=json"]);
    let saved = crate::support::Running::start(
        command
            .args(args)
            .env("KUBECONFIG", lab.path("agent.kubeconfig")),
    )
    .wait()
    .json();
    let taken: k8s_openapi::jiff::Timestamp = saved["taken"].as_str().unwrap().parse().unwrap();
    replica.reports(&format!(
        "replace_node_last_backup_timestamp_seconds {}",
        taken.as_second()
    ));
}
fn a_dead_master_waits_for_approval_and_outlives_its_replica(lab: &Lab) -> Replica {
    let mut replicas = ["cu-master1", "cu-master3"].map(|node| Replica::start(lab, node, &[]));
    let before = lab.before("cu-master2");
    crate::recovery::add_health_check(lab);
    lab.fault("kill", "cu-master2");
    let ask = Ask::node(lab, "cu-master2");
    let first = ask.until("Planned", &lab.member_id("cu-master2"));
    let table = lab.kubectl(&[OWN, "get", "nodereplacements"]);
    assert!(table.contains(first["planDigest"].as_str().unwrap()));
    for spec in [r#"{"nodeName":"cu-master1"}"#, r#"{"assumeOff":true}"#] {
        let patch = format!(r#"--patch={{"spec":{spec}}}"#);
        let args = [&["patch", "--type=merge", &patch], &ask.args()[..]].concat();
        assert!(refusal(lab, &args).contains("is immutable"));
    }

    lab.kubectl(&["label", "node", "cu-master2", "example.test/rack=r7"]);
    ask.approve(&first);
    let second = ask.until("Planned", "StaleDigest");
    assert_ne!(second["planDigest"], first["planDigest"]);
    assert_eq!(changes(lab), [""; 0], "changed without approval");

    lab.control(&["set", "promotion", "off"]);
    ask.approve(&second);
    eventually("the old objects to go", || {
        let there = |replica: &Replica| replica.0.progress().contains("inspect the new host");
        replicas.iter().any(there).then_some(())
    });
    let journal = lab.get(&[MACHINE_API, "configmap/replace-node-control-plane"]);
    let journal = journal["data"]["journal.json"].as_str().unwrap();
    let journal: Value = serde_json::from_str(journal).unwrap();
    let holder = journal["holder"]["who"].as_str().unwrap();
    if holder.contains("on cu-master3") {
        replicas.reverse();
    }
    let [killed, survivor] = replicas;
    drop(killed);
    survivor.reports("replace_node_hold_taken_timestamp_seconds{");
    lab.control(&["set", "promotion", "on"]);
    let done = ask.until("Succeeded", "");
    assert_eq!(condition(&done, "Succeeded")["status"], "True");
    lab.assert_master_replaced(&before, "cu-master2");
    (lab.run(&["backup", "verify", done["backup"].as_str().unwrap()])).says(0, &[]);
    lab.changes_nothing(&["audit"], 0, &["taken over by NodeReplacement", holder]);

    // Git applies the same text again after the resource was lost.
    ask.delete();
    let so_far = changes(lab);
    let spec = json!({"nodeName": "cu-master2", "approvedPlan": second["planDigest"]});
    let again = Ask::apply(lab, &manifest("cu-master2", spec));
    let status = eventually("a verdict", || {
        Some(again.get()["status"].clone()).filter(|status| !status.is_null())
    });
    assert_eq!(condition(&status, "Approved")["status"], "False");
    again.delete();
    assert_eq!(changes(lab), so_far);
    the_backup_cron_job_works(lab, &survivor);
    survivor
}

fn a_machine_health_check_has_a_dead_worker_replaced(lab: &Lab) {
    let old = uid(lab, "cu-worker1");
    let machines = lab.list(&[MACHINE_API, "machines.machine.openshift.io"]);
    let own = |machine: &&Value| machine["status"]["nodeRef"]["name"] == "cu-worker1";
    let machine = &machines.iter().find(own).unwrap()["metadata"];
    let owner = json!({
        "apiVersion": "machine.openshift.io/v1beta1", "kind": "Machine",
        "name": machine["name"], "uid": machine["uid"],
    });
    lab.fault("kill", "cu-worker1");
    let metadata = json!({"name": machine["name"], "ownerReferences": [owner]});
    let ask = Ask::apply(lab, &from_template(lab, "openshift-machine-api", metadata));
    ask.approve(&ask.until("Planned", "Goes: worker cu-worker1"));
    // It is deleted along with its Machine, which must not call the run off.
    eventually("the run to end", || ask.get().is_null().then_some(()));
    assert_new_and_ready(lab, "cu-worker1", &old);
}

fn deleting_the_resource_aborts_its_run(lab: &Lab) {
    let (old, power_calls) = (uid(lab, "cu-worker2"), lab.power_calls());
    hold_up(lab, "cu-worker2");
    let ask = Ask::node(lab, "cu-worker2");
    ask.go_ahead();
    ask.until("Running", HELD_UP);
    let node = || lab.get(&["node", "cu-worker2"]);
    assert_eq!(node()["spec"]["unschedulable"], true);
    ask.delete();
    assert_eq!(uid(lab, "cu-worker2"), old);
    assert_ne!(node()["spec"]["unschedulable"], true);
    assert_eq!(lab.power_calls(), power_calls);
    lab.assert_tidy();
}

#[test]
fn a_master_and_a_worker_are_replaced_with_just_the_shipped_rights() {
    let lab = install(&["--scenario", "ipi"]);
    eventually("two pods on different masters", || {
        let pods = lab.list(&[OWN, "pods"]);
        let on = |index: usize| pods.get(index)?["spec"]["nodeName"].as_str();
        assert_ne!(on(0)?, on(1)?);
        Some(())
    });
    lab.control(&["set", "approver", "off"]);
    for example in ["machine-health-check", "node-health-check"] {
        lab.kubectl(&["apply", "-f", &shipped(&format!("examples/{example}.yaml"))]);
    }
    let set = "test-cluster-xkmdh-worker-0";
    lab.apply(&json!({
        "apiVersion": "autoscaling.openshift.io/v1beta1", "kind": "MachineAutoscaler",
        "metadata": {"name": "workers", "namespace": "openshift-machine-api"},
        "spec": {"minReplicas": 1, "maxReplicas": 4, "scaleTargetRef": {"kind": "MachineSet", "name": set}},
    }));

    let replica = a_dead_master_waits_for_approval_and_outlives_its_replica(&lab);
    scenario!(a_machine_health_check_has_a_dead_worker_replaced(&lab));
    scenario!(deleting_the_resource_aborts_its_run(&lab));
    let spec = json!({"nodeName": "cu-worker2", "networkDataSecretRef": {"name": "absent"}});
    Ask::apply(&lab, &manifest("no-secret", spec)).until("Blocked", "request-invalid");

    replica.reports("runs_total{command=\"replace\",outcome=\"aborted\"} 1");
    let page = replica.reports("replace_node_open_holds 0");
    for sample in [
        "runs_total{command=\"replace\",outcome=\"succeeded\"} 2",
        "step_duration_seconds_count{step=\"fence\"} 2",
        "\nreplace_node_last_backup_timestamp_seconds 1",
    ] {
        assert!(page.contains(sample), "no {sample} in {page}");
    }
    assert!(replica.get("/healthz").contains("200 OK"));
    replica.stop();
    rbac::assert_enough(&lab);
    rbac::assert_least(&lab);
}

fn the_command_line_finishes_the_agents_run(lab: &Lab) {
    let old = uid(lab, "cu-worker1");
    hold_up(lab, "cu-worker1");
    let replica = Replica::start(lab, "cu-master1", &[]);
    let ask = Ask::node(lab, "cu-worker1");
    ask.go_ahead();
    ask.until("Running", HELD_UP);

    let pod = ["bare", "--image=mirror.example.test/apps/web:1"];
    let there = r#"--overrides={"spec":{"nodeName":"cu-worker1"}}"#;
    lab.kubectl(&["run", pod[0], pod[1], there]);
    ask.until("Blocked", "drain-blocked");
    lab.kubectl(&["delete", "pod", "bare"]);
    lab.kubectl(
        &[
            &["annotate"],
            &ask.args()[..],
            &["replace-node.dev/retry=1"],
        ]
        .concat(),
    );
    ask.until("Running", HELD_UP);

    drop(replica);
    let mut resume = lab.spawn(&["resume", "--yes", "--lease-duration=4s"]);
    resume.wait_for(HELD_UP);
    let_go(lab, "cu-worker1");
    resume.wait().says(0, &[]);
    assert_new_and_ready(lab, "cu-worker1", &old);

    let so_far = lab.power_calls();
    let replica = Replica::start(lab, "cu-master1", &[]);
    ask.until("Succeeded", "");
    replica.stop();
    assert_eq!(lab.power_calls(), so_far);
}

fn the_agent_finishes_the_command_lines_run_but_not_from_that_node(lab: &Lab) {
    let (old, so_far) = (uid(lab, "cu-worker2"), lab.power_calls());
    hold_up(lab, "cu-worker2");
    let mut run = lab.spawn(&["cu-worker2", "--yes", "--lease-duration=4s"]);
    run.wait_for(HELD_UP);
    drop(run);
    lab.run(&["resume", "--dry-run", "--after-hook=/bin/true"])
        .says(2, &["cannot gain any"]);
    let_go(lab, "cu-worker2");

    let on_target = Replica::start(lab, "cu-worker2", &[]);
    let renamed = json!({"nodeName": "cu-worker2", "newName": "cu-worker9"});
    let other = Ask::apply(lab, &manifest("renamed", renamed));
    assert!(other.until("Blocked", "run-in-progress")["run"].is_null());
    other.delete();
    let ask = Ask::node(lab, "cu-worker2");
    ask.approve(&ask.until("Planned", "started by operator"));
    ask.until("Blocked", "agent-on-target");
    assert_eq!(lab.power_calls(), so_far);
    let elsewhere = Replica::start(lab, "cu-master1", &[]);
    ask.until("Succeeded", "");
    assert_new_and_ready(lab, "cu-worker2", &old);
    assert!(!on_target.0.progress().contains("\"acting\""));
    on_target.stop();
    elsewhere.stop();
}

fn a_deletion_past_the_point_of_no_return_suspends_the_run(lab: &Lab) {
    let old = uid(lab, "cu-worker1");
    let host = [MACHINE_API, "baremetalhost/cu-worker1"];
    let edit = |change: Value| {
        let patch = format!("--patch={}", json!([change]));
        lab.kubectl(&[&["patch", "--type=json", &patch], &host[..]].concat());
    };
    edit(json!({"op": "add", "path": "/metadata/finalizers/-", "value": "example.test/keep"}));
    lab.fault("kill", "cu-worker1");
    let replica = Replica::start(lab, "cu-master1", &[]);
    let ask = |name| Ask::apply(lab, &manifest(name, json!({"nodeName": "cu-worker1"})));
    let first = ask("first");
    first.go_ahead();
    eventually("the host's deletion", || {
        let metadata = &lab.get(&host)["metadata"];
        let kept = metadata["finalizers"] == json!(["example.test/keep"]);
        (kept && metadata["deletionTimestamp"].is_string()).then_some(())
    });
    first.delete();
    replica.reports("state=\"suspended\"");

    edit(json!({"op": "remove", "path": "/metadata/finalizers"}));
    let second = ask("second");
    second.approve(&second.until("Planned", "is suspended"));
    second.until("Succeeded", "");
    assert_new_and_ready(lab, "cu-worker1", &old);
    replica.stop();
}

#[test]
fn the_agent_and_the_command_line_finish_each_others_runs() {
    let lab = install(&[]);
    scenario!(the_command_line_finishes_the_agents_run(&lab));
    scenario!(the_agent_finishes_the_command_lines_run_but_not_from_that_node(&lab));
    scenario!(a_deletion_past_the_point_of_no_return_suspends_the_run(
        &lab
    ));
    rbac::assert_enough(&lab);
}

fn a_login_goes_only_to_the_bmc_that_its_secret_names(lab: &Lab) {
    let cell = |server, column| lab.inventory(server, column);
    let authority = |server| {
        cell(server, "bmc_address")
            .split('/')
            .nth(2)
            .map(String::from)
    };
    let secret = |namespace: &str, name: &str, kind: &str, server| {
        lab.apply(&json!({
            "apiVersion": "v1", "kind": "Secret", "type": kind,
            "metadata": {"namespace": namespace, "name": name},
            "stringData": {
                "address": authority(server), "insecure": "true",
                "username": cell(server, "bmc_username"), "password": cell(server, "bmc_password"),
            },
        }));
    };
    let spec = |secret: &str| {
        json!({
            "nodeName": "cu-worker1", "bmcAddress": authority("spare-1"),
            "bmcSecretRef": {"name": secret}, "bootMac": cell("spare-1", "boot_mac"),
            "rootDevice": cell("spare-1", "root_device"), "dhcp": true,
        })
    };
    const LOGIN: &str = "replace-node.dev/bmc-login";
    secret("replace-node", "for-another", LOGIN, "spare-2");
    secret("replace-node", "not-offered", "Opaque", "spare-1");
    secret("openshift-machine-api", "next-door", LOGIN, "spare-1");
    for (name, words) in [
        ("for-another", "does not name"),
        ("not-offered", "must name a Secret of type"),
        ("next-door", "must name a Secret of type"),
    ] {
        let ask = Ask::apply(lab, &manifest(name, spec(name)));
        ask.until("Blocked", words);
        ask.delete();
    }
    assert!(!lab.read("bmc.log").contains("spare-1"));

    secret("replace-node", "own", LOGIN, "spare-1");
    let ask = Ask::apply(lab, &manifest("own", spec("own")));
    let status = ask.until("Planned", "on another server");
    assert!(lab.read("bmc.log").contains("spare-1"));
    assert!(!status.to_string().contains("lab-secret-"));
    ask.delete();
}

fn an_approval_holds_for_one_outage_and_can_be_kept_to_approvers(lab: &Lab) {
    lab.kubectl(&["apply", "-f", &shipped("examples/approvers.yaml")]);
    for user in ["requester", "approver"] {
        let role = format!("--clusterrole=replace-node-{user}");
        lab.kubectl(&[OWN, "create", "rolebinding", user, &role, "--user", user]);
    }
    lab.fault("kubelet-stop", "cu-worker1");
    // The policy leaves alone a request that chooses anything.
    let spec = json!({"nodeName": "cu-worker1", "dhcp": true});
    let ask = Ask::apply(lab, &manifest("flapping", spec));
    let first = ask.until("Planned", "not Ready");
    let patch = json!({"spec": {"approvedPlan": first["planDigest"]}}).to_string();
    let approve = [&["patch", "--type=merge", "-p", &patch], &ask.args()[..]].concat();
    let by_requester = [&approve[..], &["--as=requester", "--dry-run=server"]].concat();
    eventually("the admission policy", || {
        lab.try_kubectl(&by_requester).is_none().then_some(())
    });
    assert!(refusal(lab, &by_requester).contains("needs the verb `approve`"));

    lab.fault("thaw", "cu-worker1");
    lab.fault("kubelet-stop", "cu-worker1");
    lab.kubectl(&[&approve[..], &["--as=approver"]].concat());
    let second = ask.until("Planned", "StaleDigest");
    assert_eq!(second["summary"], first["summary"]);
    ask.delete();
    lab.fault("thaw", "cu-worker1");
}

#[test]
fn a_request_gets_only_what_its_secrets_approvers_and_policy_allow() {
    let lab = install(&[]);
    for example in ["reinstall", "new-server"] {
        let file = shipped(&format!("examples/{example}.yaml"));
        lab.kubectl(&["apply", "--dry-run=server", "-f", &file]);
    }
    let replica = Replica::start(&lab, "cu-master1", &["--auto-approve=dead-workers"]);
    scenario!(a_login_goes_only_to_the_bmc_that_its_secret_names(&lab));
    scenario!(an_approval_holds_for_one_outage_and_can_be_kept_to_approvers(&lab));
    let alive = Ask::node(&lab, "cu-worker2");
    alive.until("Planned", "AwaitingApproval");
    alive.delete();
    assert_eq!(changes(&lab), [""; 0]);

    lab.kubectl(&["apply", "-f", &shipped("examples/node-health-check.yaml")]);
    let old = uid(&lab, "cu-worker2");
    lab.fault("kill", "cu-worker2");
    let named = json!({"remediation.medik8s.io/node-name": "cu-worker2"});
    let metadata = json!({"name": "cu-worker2-x7k2p", "annotations": named});
    let ask = Ask::apply(&lab, &from_template(&lab, "replace-node", metadata));
    ask.until("Succeeded", "PolicyApproved");
    assert_new_and_ready(&lab, "cu-worker2", &old);
    replica.stop();

    let password = lab.file("password", "changed");
    lab.control(&["set", "bmc-password", "cu-worker1", &password]);
    let flags = ["--check-interval=2s", "--auto-approve=dead-workers"];
    let replica = Replica::start(&lab, "cu-master1", &flags);
    let page = replica.reports("check_failed{node=\"cu-worker1\",code=\"bmc-login-refused\"} 1");
    let alerts = std::fs::read_to_string(shipped("monitoring/alerts.yaml")).unwrap();
    let (alerts, _) = alerts
        .split_once("name: replace-node-command-line")
        .unwrap();
    let words = alerts.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    for metric in words.filter(|word| word.starts_with("replace_node_")) {
        assert!(page.contains(&format!("# TYPE {metric} ")), "{metric}");
    }

    // The policy covers neither a node that was replaced today, nor a master.
    for node in ["cu-worker2", "cu-master2"] {
        lab.fault("kill", node);
        let ask = Ask::apply(
            &lab,
            &manifest(&format!("late-{node}"), json!({"nodeName": node})),
        );
        ask.until("Planned", "AwaitingApproval");
    }
    replica.stop();
    rbac::assert_enough(&lab);
}
