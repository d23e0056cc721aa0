//! Clusters at edge sites: installed with no Metal3 or by a hub, or of two nodes.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::planned::override_writes;
use crate::support::{Lab, MACHINE_API, eventually};

const ETCD: &str = "--namespace=openshift-etcd";

#[test]
fn with_no_metal3_one_command_turns_it_on_and_then_a_master_is_replaced() {
    let lab = Lab::up(&[
        "--scenario=no-metal3",
        "--hub",
        "--workers=0",
        "--network=static",
    ]);
    let inventory = lab.path("hosts.csv");
    let enable = [
        "onboard",
        "--enable-metal3",
        "--inventory",
        &inventory,
        "--yes",
    ];
    lab.changes_nothing(
        &["cu-master2", "--inventory", &inventory, "--yes"],
        3,
        &["[metal3-unavailable]", "--enable-metal3"],
    );

    let capabilities = |enabled: Value| {
        let status = json!({"status": {"capabilities": {"enabledCapabilities": enabled}}});
        lab.patch(&["clusterversion/version", "--subresource=status"], &status)
    };
    capabilities(json!(["MachineAPI"]));
    lab.changes_nothing(&enable, 3, &["baremetal", "additionalEnabledCapabilities"]);
    capabilities(json!(["baremetal", "MachineAPI"]));

    // With no BMC proved, Metal3 stays off.
    let foreign = [
        "onboard",
        "--enable-metal3",
        "cu-master1",
        "--bmc-address",
        &lab.inventory("cu-master2", "bmc_address"),
        "--bmc-insecure",
        "--yes",
    ];
    let mut command = lab.command(&foreign);
    command
        .env("BMC_USERNAME", lab.inventory("cu-master2", "bmc_username"))
        .env("BMC_PASSWORD", lab.inventory("cu-master2", "bmc_password"));
    crate::support::Running::start(&mut command)
        .wait()
        .shows(3, &["[bmc-wrong-server]"]);
    lab.changes_nothing(
        &[&enable[..], &["--dry-run"]].concat(),
        0,
        &[
            "kind: Provisioning",
            "externallyProvisioned: true",
            "rootDeviceHints",
        ],
    );
    assert_eq!(lab.list(&["provisionings"]), [Value::Null; 0]);

    lab.run(&enable).shows(0, &["Metal3 runs", "3 onboarded"]);
    let hosts = lab.list(&[MACHINE_API, "baremetalhosts"]);
    assert_eq!(
        Vec::from_iter(
            hosts
                .iter()
                .map(|host| &host["status"]["provisioning"]["state"])
        ),
        ["externally provisioned"; 3]
    );
    lab.changes_nothing(&enable, 0, &["3 unchanged"]);
    assert_eq!(lab.power_calls(), [""; 0]);

    let (before, address) = (
        lab.before("cu-master2"),
        lab.server("cu-master2")["ip"].clone(),
    );
    lab.fault("kill", "cu-master2");
    let hub = ["[hub-record]", "edge-7/cu-master2", "suppressedManifests"];
    lab.run(&["cu-master2", "--yes"]).shows(0, &hub);
    lab.assert_master_replaced(&before, "cu-master2");
    assert_eq!(lab.server("cu-master2")["ip"], address);
}

#[test]
fn a_dead_arbiter_and_then_a_dead_master_beside_it_are_replaced() {
    let lab = Lab::up(&["--arbiter", "--workers=0", "--scenario=ipi"]);
    // Its name comes first, but it has no API server whose files a backup could hold.
    let backups = lab.path("backups");
    lab.run(&["backup", "--backup-dir", &backups]).says(0, &[]);
    lab.changes_nothing(&["backup", "verify", &backups], 0, &["ok: "]);

    let before = lab.before("cu-arbiter1");
    lab.fault("kill", "cu-arbiter1");
    lab.changes_nothing(
        &["cu-master2", "--yes"],
        3,
        &["[etcd-second-fault]", "cu-arbiter1"],
    );
    lab.run(&["cu-arbiter1", "--yes"]).says(0, &[]);
    lab.assert_master_replaced(&before, "cu-arbiter1");
    let labels = &lab.get(&["node/cu-arbiter1"])["metadata"]["labels"];
    assert!(
        labels["node-role.kubernetes.io/arbiter"] == ""
            && labels["node-role.kubernetes.io/master"].is_null()
    );
    let role = "--selector=machine.openshift.io/cluster-api-machine-role=arbiter";
    assert_eq!(
        lab.list(&[MACHINE_API, "machines.machine.openshift.io", role])[0]["status"]["nodeRef"]["name"],
        "cu-arbiter1"
    );

    let before = lab.before("cu-master2");
    lab.fault("kill", "cu-master2");
    lab.run(&["cu-master2", "--yes"]).says(0, &[]);
    lab.assert_master_replaced(&before, "cu-master2");
    assert_eq!(override_writes(&lab), 0);
}

#[test]
fn the_dead_node_of_a_fencing_pair_is_replaced_on_new_hardware() {
    let lab = Lab::up(&["--fencing-pair", "--scenario=ipi"]);
    let inventory = lab.path("hosts.csv");
    let command = [
        "cu-master2",
        "--with=spare-1",
        "--new-name=cu-master2",
        "--inventory",
        &inventory,
        "--yes",
    ];
    lab.changes_nothing(&["check"], 0, &[]);
    lab.changes_nothing(&command, 3, &["[target-healthy]", "shut it down"]);
    lab.changes_nothing(
        &["maintain", "cu-master2", "--yes"],
        3,
        &["[topology-unsupported]"],
    );

    // Pacemaker restarts the server, which has nothing left to boot.
    let (before, stale) = (
        lab.before("cu-master2"),
        lab.get(&[ETCD, "secret/fencing-credentials-cu-master2"])["data"].clone(),
    );
    lab.fault("new-disk", "cu-master2");
    eventually("one voter and an unstarted learner", || {
        let ran = lab.run(&[&command[..], &["--dry-run"]].concat());
        let said = ran.stdout + &ran.stderr;
        (said.contains("[server-powered-on]")
            && !said.contains("[voter-unfenced]")
            && lab.members().len() == 2)
            .then_some(())
    });
    lab.changes_nothing(&command, 3, &["[server-powered-on]", "Power it off"]);
    lab.reset_by_hand("cu-master2", "ForceOff");
    eventually("the server to be off", || {
        (lab.server("cu-master2")["power"] == "Off").then_some(())
    });

    let calls = lab.power_calls();
    let mut run = lab.spawn(&command);
    run.wait_for("] Approve");
    let secret = [ETCD, "secret/fencing-credentials-cu-master2"];
    let sound = lab.get(&secret)["data"].take();
    lab.patch(&secret, &json!({"stringData": {"password": "mistyped"}}));
    run.wait().says(
        1,
        &["[pair-setup-failed]", "delete pod -l app=etcd-operator"],
    );
    lab.patch(&secret, &json!({"data": sound}));
    lab.kubectl(&[
        "-n=openshift-etcd-operator",
        "delete",
        "pod",
        "-l",
        "app=etcd-operator",
    ]);
    lab.run(&["resume", "--yes"])
        .says(0, &["both nodes are online and can be fenced"]);
    lab.assert_member_replaced(&before, "cu-master2");
    assert_eq!(lab.server("spare-1")["node"], "cu-master2");
    assert_eq!(lab.power_calls(), calls);
    assert_eq!(lab.get(&["etcd", "cluster"])["spec"], before.etcd_spec);
    assert_eq!(
        lab.get(&[MACHINE_API, "baremetalhost/cu-master2"])["status"]["operationalStatus"],
        "detached"
    );
    let secret = lab.get(&[ETCD, "secret/fencing-credentials-cu-master2"]);
    let address = STANDARD
        .decode(secret["data"]["address"].as_str().unwrap())
        .unwrap();
    let spare = lab.server("spare-1")["bmcAddress"]
        .as_str()
        .unwrap()
        .replace("idrac-virtualmedia", "redfish+https");
    assert_eq!(String::from_utf8(address).unwrap(), spare);
    assert_eq!(lab.read("harm.log"), "");

    // The lab would have noticed either mistake.
    lab.patch(
        &[ETCD, "secret/fencing-credentials-cu-master2"],
        &json!({"data": {"address": stale["address"]}}),
    );
    assert!(
        lab.take_harm(1)
            .contains("fencing address of cu-master2 is stale")
    );
    eventually("a new learner", || {
        let added = lab
            .etcdctl("cu-master1")
            .args([
                "member",
                "add",
                "extra",
                "--learner",
                "--peer-urls=https://127.0.0.1:9",
            ])
            .output();
        added.unwrap().status.success().then_some(())
    });
    assert!(lab.take_harm(1).contains("membership was edited"));
}
