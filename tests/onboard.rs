//! `onboard` in the lab. A lab is dear, so each test takes one through several checks in turn.

use std::fs;

use serde_json::{Value, json};

use crate::offline::{Ran, fixture, run};
use crate::support::{Lab, MACHINE_API, Tap, TappedWrite};

fn assisted(more: &[&str]) -> Lab {
    Lab::up(&[&["--scenario", "assisted"], more].concat())
}

fn host(lab: &Lab, name: &str) -> Value {
    lab.get(&[MACHINE_API, "baremetalhost", name])
}

fn secret(lab: &Lab, host: &str) -> Value {
    lab.get(&[MACHINE_API, "secret", &format!("{host}-bmc-secret")])
}

/// A server's BMC as `HOST:PORT`.
fn bare(lab: &Lab, server: &str) -> String {
    lab.inventory(server, "bmc_address")
        .split('/')
        .nth(2)
        .unwrap()
        .into()
}

/// An inventory that gives each name the bare address and the login of a server.
fn inventory(lab: &Lab, rows: &[(&str, &str)]) -> String {
    let row = |(name, server): &(&str, &str)| {
        let [username, password] =
            ["bmc_username", "bmc_password"].map(|column| lab.inventory(server, column));
        format!("{name},{},{username},{password},true\n", bare(lab, server))
    };
    let rows: String = rows.iter().map(row).collect();
    lab.file(
        "given.csv",
        &format!("name,bmc_address,bmc_username,bmc_password,bmc_insecure\n{rows}"),
    )
}

/// Each row of a JSON result as `NAME RESULT`, with the codes of its findings.
#[track_caller]
fn results(ran: &Ran, code: i32) -> Vec<String> {
    assert_eq!(ran.code, code, "{}{}", ran.stdout, ran.stderr);
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    let row = |row: &Value| {
        let codes = row["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(|finding| &finding["code"]);
        let words = [&row["name"], &row["result"]].into_iter().chain(codes);
        words
            .map(|word| word.as_str().unwrap())
            .collect::<Vec<_>>()
            .join(" ")
    };
    report["hosts"]
        .as_array()
        .unwrap()
        .iter()
        .map(row)
        .collect()
}

fn onboard(lab: &Lab, args: &[&str]) -> Ran {
    lab.run(&[&["onboard", "--yes", "-o", "json"], args].concat())
}

/// Onboards one host while `verdict` decides the fate of each of its writes.
fn tapped(lab: &Lab, args: &[&str], mut verdict: impl FnMut(&TappedWrite) -> &'static str) -> Ran {
    let (kubeconfig, hosts) = (lab.path("tap.kubeconfig"), lab.path("hosts.csv"));
    let mut tap = Tap::attach(lab);
    let common = [
        "onboard",
        "--yes",
        "-o",
        "json",
        "--kubeconfig",
        &kubeconfig,
        "--inventory",
        &hosts,
    ];
    let mut running = lab.spawn(&[&common, args].concat());
    while !running.ended() {
        if let Some(write) = tap.next() {
            tap.answer(verdict(&write));
        }
    }
    running.wait()
}

/// Asserts, straight after a run, that Metal3 has accepted the host's present Secret.
#[track_caller]
fn assert_onboarded(lab: &Lab, name: &str) {
    let host = host(lab, name);
    assert_eq!(
        host["status"]["provisioning"]["state"],
        "externally provisioned"
    );
    assert_eq!(
        host["spec"]["bmc"]["address"],
        lab.inventory(name, "bmc_address")
    );
    let accepted = &host["status"]["goodCredentials"]["credentialsVersion"];
    assert_eq!(*accepted, secret(lab, name)["metadata"]["resourceVersion"]);
}

/// The API server, with strict validation, takes what `manifests` prints and keeps all of it.
fn assert_manifests_are_valid(lab: &Lab) {
    let create = |text: &str| {
        let file = lab.file("manifests.yaml", text);
        lab.try_kubectl(&[
            "create",
            "--dry-run=server",
            "--validate=strict",
            "-o",
            "json",
            "-f",
            &file,
        ])
    };
    for name in ["everything.yaml", "hosts.csv"] {
        let inventory = fixture(name);
        let print = |more: &[&str]| {
            run(
                &[
                    &["manifests", "--inventory", inventory.to_str().unwrap()],
                    more,
                ]
                .concat(),
                &[],
            )
        };
        let yaml = print(&["--show-secrets"]).stdout;
        let stored = create(&yaml).expect("valid manifests");
        let stored: Vec<Value> = serde_json::Deserializer::from_str(&stored)
            .into_iter()
            .map(Result::unwrap)
            .collect();
        let meant = print(&["--show-secrets", "-o", "json"]).json();
        assert_eq!(stored.len(), meant["items"].as_array().unwrap().len());
        for (stored, meant) in stored.iter().zip(meant["items"].as_array().unwrap()) {
            assert_eq!(stored["data"], meant["data"]);
            assert_eq!(stored["metadata"]["labels"], meant["metadata"]["labels"]);
            for (key, value) in meant["spec"].as_object().into_iter().flatten() {
                assert_eq!(stored["spec"][key], *value, "{key}");
            }
        }
        assert_eq!(
            create(&yaml.replace("rootDeviceHints", "rootDeviceHint")),
            None,
            "validation is strict"
        );
        assert_eq!(
            create(&print(&[]).stdout),
            None,
            "a withheld Secret cannot be applied"
        );
    }
}

#[test]
fn only_proved_and_safe_hosts_are_written() {
    let lab = assisted(&["--workers", "2"]);
    let hosts = lab.path("hosts.csv");
    let from_hosts = |code, more: &[&str], phrases: &[&str]| {
        lab.changes_nothing(
            &[&["onboard", "--inventory", &hosts], more].concat(),
            code,
            phrases,
        )
    };
    from_hosts(3, &[], &["no terminal"]);
    from_hosts(2, &["--yes", "cu-mastre1"], &["the nearest are cu-master1"]);
    from_hosts(
        3,
        &["--yes", "--kubeconfig", &lab.path("viewer.kubeconfig")],
        &["permission"],
    );
    from_hosts(
        0,
        &["--dry-run"],
        &[
            "5 planned, 2 skipped",
            "proved by UUID",
            "credentialsName: cu-worker2-bmc-secret",
        ],
    );
    from_hosts(0, &["--dry-run", "--output-dir", &lab.path("saved")], &[]);
    assert_eq!(fs::read_dir(lab.path("saved")).unwrap().count(), 11);

    let swapped = inventory(
        &lab,
        &[("cu-master1", "cu-master3"), ("cu-master3", "cu-master1")],
    );
    let phrases = ["belongs to cu-master3", "belongs to cu-master1"];
    lab.changes_nothing(&["onboard", "--yes", "--inventory", &swapped], 3, &phrases);

    let ipmi = [
        "onboard",
        "--yes",
        "cu-master1",
        "--bmc-address",
        "ilo5://127.0.0.1:1",
        "--bmc-username",
        "u",
    ];
    let wrong = lab.file("wrong", "not the password");
    let ipmi = [&ipmi[..], &["--bmc-password-file", &wrong]].concat();
    lab.changes_nothing(&ipmi, 3, &["BLOCKER [bmc-ipmi]", "BLOCKER [bmc-scheme]"]);
    lab.patch(
        &["provisioning", "provisioning-configuration"],
        &json!({"spec": {"provisioningNetwork": "Unmanaged"}}),
    );
    lab.changes_nothing(
        &[
            &ipmi[..4],
            &["ipmi://127.0.0.1:1"],
            &ipmi[5..],
            &["--allow-ipmi", "--dry-run"],
        ]
        .concat(),
        0,
        &["not proved"],
    );

    let verified = lab.file(
        "verified.csv",
        &lab.read("hosts.csv").replace(",true", ",false"),
    );
    let verified = [
        "onboard",
        "--dry-run",
        "cu-master1",
        "--inventory",
        &verified,
    ];
    lab.changes_nothing(&verified, 3, &["BLOCKER [bmc-certificate]"]);
    let pin = lab.path("pki/bmc-cu-master1.crt");
    lab.changes_nothing(
        &[&verified[..], &["--bmc-ca", &pin]].concat(),
        0,
        &["disableCertificateVerification: false"],
    );

    // Three hosts are unfit, each in its own way, and the other two go through.
    lab.patch(
        &[MACHINE_API, "baremetalhost", "cu-worker1"],
        &json!({"spec": {"online": false}}),
    );
    lab.patch(
        &[MACHINE_API, "baremetalhost", "cu-worker2"],
        &json!({"metadata": {"annotations": {"reboot.metal3.io": ""}}}),
    );
    let stale = lab
        .read("hosts.csv")
        .replace(&lab.inventory("cu-master3", "bmc_password"), "stale");
    let (before, logins) = (host(&lab, "cu-master1"), || {
        lab.read("bmc.log")
            .matches("cu-master3 GET /redfish/v1/Systems")
            .count()
    });
    let (writes, tried) = (lab.writes().len(), logins());
    let ran = onboard(&lab, &["--inventory", &lab.file("stale.csv", &stale)]);
    assert_eq!(
        results(&ran, 1),
        [
            "cu-master1 onboarded",
            "cu-master2 onboarded",
            "cu-master3 refused bmc-login-refused",
            "cu-worker1 refused host-unsafe",
            "cu-worker2 refused host-unsafe",
            "spare-1 skipped",
            "spare-2 skipped",
        ]
    );
    assert_onboarded(&lab, "cu-master1");
    assert_onboarded(&lab, "cu-master2");
    assert_eq!(logins() - tried, 1, "a wrong password is tried once");
    // The ConfigMaps are the ledger and the command's own record.
    let changes_since = |count: usize| {
        lab.writes()[count..]
            .iter()
            .filter(|write| !write.contains("/configmaps"))
            .count()
    };
    assert_eq!(changes_since(writes), 4, "two Secrets and two patches");
    let mut after = host(&lab, "cu-master1")["spec"].clone();
    after["bmc"] = before["spec"]["bmc"].clone();
    let root = after
        .as_object_mut()
        .unwrap()
        .remove("rootDeviceHints")
        .unwrap();
    assert_eq!(root["wwn"], lab.server("cu-master1")["disks"][1]["wwn"]);
    assert_eq!(
        after, before["spec"],
        "only the BMC and the root hint change"
    );

    from_hosts(0, &["--yes", "cu-master1", "cu-master2"], &["2 unchanged"]);

    let changed = lab.file("changed", "lab-secret-changed\n");
    lab.control(&["set", "bmc-password", "cu-master1", &changed]);
    lab.changes_nothing(
        &["onboard", "--yes", "cu-master1"],
        3,
        &["bmc-login-refused"],
    );
    let (username, writes) = (
        lab.inventory("cu-master1", "bmc_username"),
        lab.writes().len(),
    );
    let ran = onboard(
        &lab,
        &[
            "cu-master1",
            "--bmc-username",
            &username,
            "--bmc-password-file",
            &changed,
        ],
    );
    assert_eq!(results(&ran, 0), ["cu-master1 updated"]);
    assert_onboarded(&lab, "cu-master1");
    assert_eq!(changes_since(writes), 1, "only the Secret");

    assert_manifests_are_valid(&lab);
    assert_eq!(lab.power_calls(), Vec::<String>::new());
    assert!(
        lab.server("cu-master1")["bmcPeakRequests"]
            .as_u64()
            .unwrap()
            <= 2
    );
}

#[test]
fn on_4_10_bmcs_are_paired_by_identity_and_writes_may_go_wrong() {
    let lab = assisted(&["--workers", "3", "--openshift", "4.10"]);

    // The names are all wrong, and --match does not read them.
    let shuffled = inventory(
        &lab,
        &[
            ("cu-master1", "cu-master2"),
            ("cu-master2", "spare-1"),
            ("other", "cu-master1"),
        ],
    );
    let ran = onboard(&lab, &["--inventory", &shuffled, "--match"]);
    let onboarded = results(&ran, 0)
        .into_iter()
        .filter(|row| !row.ends_with("skipped"));
    assert_eq!(
        onboarded.collect::<Vec<_>>(),
        ["cu-master1 onboarded", "cu-master2 onboarded"]
    );
    assert_onboarded(&lab, "cu-master1");
    assert_onboarded(&lab, "cu-master2");

    // One login for several BMCs, one of them a stranger to the cluster.
    let common = lab.file("common", "lab-secret-common");
    for server in ["cu-master3", "spare-1"] {
        lab.control(&["set", "bmc-password", server, &common]);
    }
    let (stranger, username) = (
        bare(&lab, "spare-1"),
        lab.inventory("cu-master3", "bmc_username"),
    );
    let login = [
        "--bmc-username",
        &username,
        "--bmc-password-file",
        &common,
        "--bmc-insecure",
    ];
    let ran = onboard(
        &lab,
        &[
            &["--match", &stranger, &bare(&lab, "cu-master3")],
            &login[..],
        ]
        .concat(),
    );
    assert_eq!(
        results(&ran, 1)[..2],
        [
            format!("{stranger} refused bmc-unproven"),
            "cu-master3 onboarded".into()
        ]
    );
    assert_onboarded(&lab, "cu-master3");
    let moved = [
        &["onboard", "--yes", "cu-master3", "--bmc-address", &stranger],
        &login[..],
    ]
    .concat();
    lab.changes_nothing(&moved, 3, &["bmc-address-locked"]);

    // The reply to each kind of write is lost once.
    let mut lost = Vec::new();
    let ran = tapped(&lab, &["cu-worker1"], |write| {
        let first = write.after() && !lost.contains(&write.method);
        lost.extend(first.then(|| write.method.clone()));
        if first { "drop" } else { "go" }
    });
    assert_eq!(results(&ran, 0), ["cu-worker1 onboarded"]);
    assert_eq!(lost, ["POST", "PATCH", "DELETE"]);
    assert_onboarded(&lab, "cu-worker1");

    // Someone sets online: false between the plan and the patch.
    let ran = tapped(&lab, &["cu-worker2"], |write| {
        if write.method == "PATCH" && !write.after() {
            lab.patch(
                &[MACHINE_API, "baremetalhost", "cu-worker2"],
                &json!({"spec": {"online": false}}),
            );
        }
        "go"
    });
    assert_eq!(results(&ran, 1), ["cu-worker2 failed write-rejected"]);
    assert_eq!(host(&lab, "cu-worker2")["spec"]["bmc"]["address"], "");
    assert_eq!(
        secret(&lab, "cu-worker2"),
        Value::Null,
        "its Secret is taken back"
    );

    // The password changes after we have tried it: the host says OK at first, and then fails.
    let ran = tapped(&lab, &["cu-worker3"], |_| {
        lab.control(&["set", "bmc-password", "cu-worker3", &common]);
        "go"
    });
    assert_eq!(results(&ran, 1), ["cu-worker3 failed host-error"]);
    let ran = onboard(&lab, &[&["cu-worker3"], &login[..]].concat());
    assert_eq!(results(&ran, 0), ["cu-worker3 onboarded"]);
    assert_onboarded(&lab, "cu-worker3");

    assert_manifests_are_valid(&lab);
    assert_eq!(lab.power_calls(), Vec::<String>::new());
}

#[test]
fn a_status_of_ok_is_not_done() {
    let lab = assisted(&["--workers", "0", "--without", "metal3"]);
    let args = ["cu-master1", "--inventory", &lab.path("hosts.csv")];
    let set = |status: Value| {
        lab.patch(
            &[
                MACHINE_API,
                "baremetalhost",
                "cu-master1",
                "--subresource=status",
            ],
            &json!({"status": status}),
        )
    };
    set(json!({"operationalStatus": "OK", "provisioning": {"state": "registering"}}));
    let briefly = [&args[..], &["--timeout", "1s"]].concat();
    assert_eq!(
        results(&onboard(&lab, &briefly), 1),
        ["cu-master1 failed timed-out"]
    );

    let accepted = |version: &Value| json!({"credentials": {"name": "cu-master1-bmc-secret"}, "credentialsVersion": version});
    set(
        json!({"provisioning": {"state": "externally provisioned"}, "goodCredentials": accepted(&json!("1"))}),
    );
    assert_eq!(
        results(&onboard(&lab, &briefly), 1),
        ["cu-master1 failed timed-out"]
    );

    let mut running = lab.spawn(&[&["onboard", "--yes"], &args[..]].concat());
    running.wait_for("Waiting for Metal3");
    set(
        json!({"goodCredentials": accepted(&secret(&lab, "cu-master1")["metadata"]["resourceVersion"])}),
    );
    running.wait().says(0, &[]);
}
