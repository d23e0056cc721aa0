//! Spares, passwords and maintenance, with Metal3 on a separate management cluster.

use serde_json::json;

use super::{CLUSTERS, Site};

#[test]
fn spares_passwords_and_maintenance_work_on_another_cluster_s_hosts() {
    let site = Site::up(&[
        "--management=separate",
        "--workers=2",
        "--spares=2",
        "--available=1",
    ]);
    scenario!(passwords(&site));
    scenario!(maintenance(&site));
    scenario!(spares(&site));
}

fn passwords(site: &Site) {
    let password = |server: &str| site.lab.server(server)["bmcPassword"].clone();
    let foreign = |consumer| {
        site.patch(
            "baremetalhost/spare-2",
            &json!({"spec": {"consumerRef": consumer}}),
        )
    };
    foreign(json!({"kind": "Metal3Machine", "name": "of-another-cluster"}));
    site.changes_nothing(
        &["rotate-bmc-password", "spare-2", "--yes"],
        3,
        &["another cluster"],
    );
    let before = ["cu-worker1", "spare-2"].map(password);
    site.run(&["rotate-bmc-password", "--yes"])
        .shows(0, &["cu-worker1", "changed"]);
    assert_ne!(password("cu-worker1"), before[0]);
    assert_eq!(password("spare-2"), before[1]);
    foreign(json!(null));
    assert!(
        !site
            .get(&[CLUSTERS, "secrets"])
            .to_string()
            .contains("next-password")
    );
    site.changes_nothing(&["check"], 0, &[]);
    let bundle = site.lab.path("bundle.tar.gz");
    site.run(&["support-bundle", "--file", &bundle])
        .shows(0, &[]);
    let listed = site
        .lab
        .tool("tar")
        .args(["-tzf", &bundle])
        .output()
        .unwrap()
        .stdout;
    assert!(
        String::from_utf8(listed)
            .unwrap()
            .contains("machines.cluster.x-k8s.io")
    );
}

fn maintenance(site: &Site) {
    let (old, member) = (site.uid("cu-master1"), site.lab.member_id("cu-master1"));
    site.run(&["maintain", "cu-master1", "--yes"])
        .shows(0, &["reports Off", "[etcd-no-redundancy]"]);
    site.changes_nothing(&["status"], 0, &["maintenance"]);
    site.changes_nothing(&["cu-master2", "--yes"], 3, &["[etcd-second-fault]"]);
    site.patch("cluster/test-cluster", &json!({"spec": {"paused": true}}));
    site.changes_nothing(
        &["spare", "remove", "spare-2", "--yes"],
        3,
        &["its Cluster is paused"],
    );
    site.run(&["maintain", "cu-master1", "--done", "--yes"])
        .shows(0, &["3 of 3 voters"]);
    site.unpause();
    assert_eq!(
        (site.uid("cu-master1"), site.lab.member_id("cu-master1")),
        (old, member)
    );
}

fn spares(site: &Site) {
    let lab = &site.lab;
    site.changes_nothing(
        &["cu-worker1", "--any-spare", "--yes"],
        3,
        &["[spare-missing]"],
    );
    for (option, named) in [
        ("--new-board", "Leave out --new-board"),
        ("--root-device=/dev/sdb", "--root-device needs --with"),
        ("--with=spare-9", "spare add spare-9"),
    ] {
        site.changes_nothing(&["cu-worker1", option, "--yes"], 3, &[named]);
    }
    site.run(&[
        "spare",
        "add",
        "spare-1",
        "spare-2",
        "--inventory",
        &lab.path("hosts.csv"),
        "--yes",
    ])
    .shows(0, &[]);
    site.changes_nothing(&["spare", "list"], 0, &["spare-1", "spare-2"]);
    site.run(&["spare", "remove", "spare-2", "--yes"])
        .shows(0, &[]);

    let old = site.uid("cu-worker1");
    lab.fault("freeze", "cu-worker1");
    site.run(&["cu-worker1", "--any-spare", "--yes"])
        .shows(0, &["reports Off", "Ready: spare-1"]);
    site.assert_replaced("spare-1", &old);
    let marks =
        site.get(&[CLUSTERS, "baremetalhost/cu-worker1"])["metadata"]["annotations"].clone();
    assert_eq!(marks["capi.metal3.io/unhealthy"], "removed-by-replace-node");
    assert!(site.get(&[CLUSTERS, "baremetalhost/spare-2"])["spec"]["consumerRef"].is_null());
}
