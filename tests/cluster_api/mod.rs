//! Cluster API: dead nodes, kubeadm's etcd, and the commands for every day.

mod agent;
mod control_plane;
mod every_day;
mod workers;

use serde_json::{Value, json};

use crate::offline::Ran;
use crate::support::{Lab, eventually};

const CLUSTERS: &str = "--namespace=clusters";
const MACHINES: &str = "machines.cluster.x-k8s.io";
const PAUSE: &str = "cluster.x-k8s.io/paused";

/// A lab, and the kubeconfig of the cluster that has its Machines.
struct Site {
    lab: Lab,
    management: String,
}

impl Site {
    fn up(options: &[&str]) -> Self {
        let lab = Lab::up(&[&["--scenario=capi"], options].concat());
        let is_separate = options.contains(&"--management=separate");
        let management = lab.path(if is_separate {
            "management.kubeconfig"
        } else {
            "kubeconfig"
        });
        Self { lab, management }
    }

    /// `args`, with the management cluster's flag.
    fn args<'a>(&'a self, args: &[&'a str]) -> Vec<&'a str> {
        [args, &["--management-kubeconfig", &self.management]].concat()
    }

    fn run(&self, args: &[&str]) -> Ran {
        let ran = self.lab.run(&self.args(args));
        assert_hints_fit(&ran);
        ran
    }

    #[track_caller]
    fn changes_nothing(&self, args: &[&str], code: i32, phrases: &[&str]) -> Ran {
        let ran = self.lab.changes_nothing(&self.args(args), code, phrases);
        assert_hints_fit(&ran);
        ran
    }

    /// kubectl, on the management cluster.
    fn kubectl(&self, args: &[&str]) -> String {
        self.lab
            .kubectl(&[&["--kubeconfig", &self.management], args].concat())
    }

    fn get(&self, args: &[&str]) -> Value {
        self.kubectl(&[&["get", "-o=json"], args].concat())
            .parse()
            .unwrap()
    }

    fn patch(&self, object: &str, patch: &Value) {
        self.kubectl(&[
            "patch",
            CLUSTERS,
            object,
            "--type=merge",
            "--patch",
            &patch.to_string(),
        ]);
    }

    /// Unpauses the Cluster, and waits until its hosts have followed.
    fn unpause(&self) {
        self.patch("cluster/test-cluster", &json!({"spec": {"paused": false}}));
        eventually("the hosts to be unpaused", || {
            (!self
                .get(&[CLUSTERS, "baremetalhosts"])
                .to_string()
                .contains("metal3.io/paused"))
            .then_some(())
        });
    }

    fn apply(&self, object: &Value) {
        self.kubectl(&[
            "apply",
            "-f",
            &self.lab.file("object.json", &object.to_string()),
        ]);
    }

    fn machines(&self) -> Vec<Value> {
        self.get(&["--all-namespaces", MACHINES])["items"]
            .as_array()
            .unwrap()
            .clone()
    }

    fn machine_of(&self, node: &str) -> Value {
        self.machines()
            .into_iter()
            .find(|own| own["status"]["nodeRef"]["name"] == node)
            .unwrap()
    }

    fn uid(&self, node: &str) -> Value {
        self.lab.get(&["node", node])["metadata"]["uid"].clone()
    }

    /// Asserts that `node` is Ready and new, and that no host or health check has a hold on it.
    #[track_caller]
    fn assert_replaced(&self, node: &str, old: &Value) {
        let new = self.lab.get(&["node", node]);
        assert_ne!(new["metadata"]["uid"], *old);
        assert!(crate::pools::is_ready(&new), "{new}");
        let status = self.run(&["status", "-o=json"]).json();
        assert_eq!(
            (&status["findings"], &status["runs"]),
            (&json!([]), &json!([]))
        );
        self.lab.assert_tidy();
    }

    /// Starts a pod on `node` whose budget allows no eviction.
    fn guarded_pod(&self, node: &str) {
        let labels = json!({"app": node});
        self.lab.apply(&json!({
            "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"},
            "spec": {"replicas": 1, "selector": {"matchLabels": labels}, "template": {
                "metadata": {"labels": labels},
                "spec": {"nodeName": node, "containers": [{"name": "db", "image": "mirror.example.test/apps/db:1"}]},
            }},
        }));
        self.lab.apply(&json!({
            "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "db"},
            "spec": {"minAvailable": 1, "selector": {"matchLabels": labels}},
        }));
        eventually("the pod to be Ready", || {
            (self.lab.get(&["pdb", "db"])["status"]["currentHealthy"] == 1).then_some(())
        });
    }
}

/// No message may name a command that works only on OpenShift.
#[track_caller]
fn assert_hints_fit(ran: &Ran) {
    let text = format!("{} {}", ran.stdout, ran.stderr)
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    let commands = [
        "onboard",
        "take-out",
        "recover",
        "restore",
        "repair-etcd",
        "rebuild-storage",
    ];
    for command in commands
        .map(|own| format!("`replace-node {own}"))
        .iter()
        .chain([&"`oc ".into()])
    {
        assert!(!text.contains(command), "{text}");
    }
}
