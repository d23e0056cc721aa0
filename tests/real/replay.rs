//! The pods, budgets and operators of a real six-node cluster.

use super::check;
use crate::offline::upstream;
use crate::support::{Lab, eventually};

#[test]
#[ignore = "needs REPLACE_NODE_UPSTREAM"]
fn on_metal_6_every_node_is_replaceable_with_no_flag() {
    let recording = upstream("clusters/metal-6");
    let lab = Lab::up(&["--replay", recording.to_str().unwrap()]);
    let running = || {
        lab.list(&[
            "--all-namespaces",
            "pods",
            "--field-selector=status.phase=Running",
        ])
    };
    // The lab has no static pods but etcd's to bring back on a new node.
    let workloads = || {
        running()
            .iter()
            .filter(|pod| pod["metadata"]["ownerReferences"][0]["kind"] != "Node")
            .count()
    };
    let at_first = eventually("the pruners to end", || {
        let pods = running();
        pods.iter()
            .all(|pod| pod["metadata"]["ownerReferences"][0]["kind"] != "ConfigMap")
            .then(workloads)
    });
    assert!(at_first > 160, "{at_first}");

    assert_eq!(
        check(
            &lab,
            &[
                "cu-master1",
                "cu-master2",
                "cu-master3",
                "cu-worker1",
                "cu-worker2"
            ],
            5
        ),
        [""; 0]
    );
    lab.changes_nothing(
        &["check"],
        3,
        &[
            "cu-worker3  NO",
            "--delete-emptydir-data",
            "Prometheus's metrics history",
            "The image registry's images",
        ],
    );

    for (node, dead) in [("cu-master2", true), ("cu-master1", false)] {
        let before = lab.before(node);
        if dead {
            lab.fault("kill", node);
        }
        lab.run(&[node, "--yes"]).says(0, &[]);
        lab.assert_master_replaced(&before, node);
    }
    let uid = || lab.get(&["node", "cu-worker3"])["metadata"]["uid"].take();
    let old = uid();
    lab.run(&["cu-worker3", "--yes", "--delete-emptydir-data"])
        .says(0, &["evict Pod openshift-", "[empty-dir-lost]"]);
    assert!(uid().is_string() && uid() != old);
    eventually("every pod to come back", || {
        (workloads() == at_first).then_some(())
    });
}
