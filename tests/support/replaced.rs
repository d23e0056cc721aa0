//! What must be true of the cluster after a replacement.

use serde_json::Value;

use super::{Lab, MACHINE_API, succeed};

/// What a replacement has to change, read before it.
pub struct Before {
    pub node: String,
    pub uids: Vec<Value>,
    pub member: Value,
    pub voters: usize,
    pub etcd_spec: Value,
}

impl Lab {
    /// A cluster without the baremetal capability does not serve them.
    fn hosts(&self) -> Vec<Value> {
        match self.get(&["customresourcedefinitions", "baremetalhosts.metal3.io"]) {
            Value::Null => Vec::new(),
            _ => self.list(&[MACHINE_API, "baremetalhosts"]),
        }
    }

    /// The Node, its host, its Machine and, for a master, its three etcd Secrets.
    fn uids(&self, name: &str) -> Vec<Value> {
        let machines = self.list(&[MACHINE_API, "machines.machine.openshift.io"]);
        let machine = machines
            .into_iter()
            .find(|machine| machine["status"]["nodeRef"]["name"] == name);
        let mut objects = vec![
            self.get(&["node", name]),
            self.hosts()
                .into_iter()
                .find(|host| host["metadata"]["name"] == name)
                .unwrap_or_default(),
            machine.unwrap_or_default(),
        ];
        let secrets =
            ["peer", "serving", "serving-metrics"].map(|kind| format!("etcd-{kind}-{name}"));
        objects.extend(self.list(&[
            "--namespace=openshift-etcd",
            "secret",
            &secrets[0],
            &secrets[1],
            &secrets[2],
        ]));
        objects
            .iter()
            .map(|object| object["metadata"]["uid"].clone())
            .filter(|uid| !uid.is_null())
            .collect()
    }

    pub fn before(&self, node: &str) -> Before {
        let members = self.members();
        Before {
            node: node.into(),
            uids: self.uids(node),
            member: members
                .iter()
                .find(|member| member["name"] == node)
                .map_or(Value::Null, |m| m["ID"].clone()),
            voters: members.len(),
            etcd_spec: self.get(&["etcd", "cluster"])["spec"].clone(),
        }
    }

    /// Asserts that the master in `before` is gone, and that `name` stands whole in its place.
    #[track_caller]
    pub fn assert_master_replaced(&self, before: &Before, name: &str) {
        self.assert_member_replaced(before, name);
        assert_ne!(
            self.get(&["etcd", "cluster"])["spec"]["forceRedeploymentReason"],
            before.etcd_spec["forceRedeploymentReason"]
        );
    }

    /// The same, whether or not a redeployment was forced.
    #[track_caller]
    pub fn assert_member_replaced(&self, before: &Before, name: &str) {
        let members = self.members();
        assert_eq!(members.len(), before.voters, "{members:?}");
        assert!(
            members
                .iter()
                .all(|m| m["ID"] != before.member && m["isLearner"] != true),
            "{members:?}"
        );
        assert!(
            members.iter().any(|member| member["name"] == name),
            "{members:?}"
        );
        let urls: Vec<_> = members
            .iter()
            .map(|member| member["clientURLs"][0].as_str().unwrap())
            .collect();
        succeed(
            self.tool("etcdctl")
                .env("ETCDCTL_ENDPOINTS", urls.join(","))
                .args(["endpoint", "health", "--command-timeout=20s"]),
        );

        let uids = self.uids(name);
        let has_machines = !self
            .list(&[MACHINE_API, "machines.machine.openshift.io"])
            .is_empty();
        let has_hosts = !self.hosts().is_empty();
        assert_eq!(
            uids.len(),
            4 + usize::from(has_hosts) + usize::from(has_machines),
            "a Node, a host, three Secrets and a Machine"
        );
        assert!(
            uids.iter().all(|uid| !before.uids.contains(uid)),
            "{uids:?} and {:?}",
            before.uids
        );
        if name != before.node {
            assert_eq!(self.uids(&before.node), Vec::<Value>::new());
        }
        let spec = &self.get(&["etcd", "cluster"])["spec"];
        assert_eq!(
            spec["unsupportedConfigOverrides"],
            before.etcd_spec["unsupportedConfigOverrides"]
        );
        self.assert_tidy();
    }

    /// Asserts that no member has restarted on two voters, and that no rollout follows.
    #[track_caller]
    pub fn assert_no_outage(&self) {
        let latest = || self.get(&["etcd", "cluster"])["status"]["latestAvailableRevision"].clone();
        let done = latest();
        // Longer than the played operator's cache, and than its gap between two revisions.
        std::thread::sleep(std::time::Duration::from_secs(3));
        assert_eq!(latest(), done);
        assert!(!self.read("delays.log").contains("outage "));
        assert!(
            !self
                .read("audit.log")
                .contains(&format!("\"{}\":true", super::OVERRIDE))
        );
    }

    /// Asserts that no run has left its journal, its credentials or its pod behind.
    #[track_caller]
    pub fn assert_tidy(&self) {
        let ours = "--selector=app.kubernetes.io/managed-by=replace-node,replace-node.dev/record notin (audit,backup,left-to-do)";
        assert_eq!(
            self.list(&["--all-namespaces", "configmaps,secrets,pods", ours]),
            Vec::<Value>::new()
        );
    }
}
