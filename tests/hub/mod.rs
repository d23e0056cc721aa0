//! Clusters that are reached, and changed, through their hub. Every run has only the shipped rights there.

mod git;
mod harm;
mod hosted;
mod spoke;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::Lab;

const ACCOUNT: &str = "system:serviceaccount:default:replace-node";
const RIGHTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/hub/rbac.yaml");
const SPOKE: &str = "--namespace=test-cluster";

/// Whether a write to the journal comes just before or just after a write to the hub.
fn is_beside_hub_write(write: &str) -> bool {
    ["hub", "ClusterInstance", "Agent", "for Git"]
        .iter()
        .any(|word| write.contains(word))
}

impl Lab {
    /// A lab whose `limited.kubeconfig` has `role` in each of `namespaces`.
    fn with_hub(options: &[&str], role: &str, namespaces: &[&str]) -> Self {
        let lab = Self::up(options);
        let account = "--serviceaccount=default:replace-node";
        lab.on_hub(&["apply", "-f", RIGHTS]);
        lab.on_hub(&["create", "serviceaccount", "replace-node", "-n", "default"]);
        lab.on_hub(&[
            "create",
            "clusterrolebinding",
            "finder",
            "--clusterrole=replace-node-hub-finder",
            account,
        ]);
        for namespace in namespaces {
            lab.on_hub(&[
                "create",
                "rolebinding",
                role,
                "--clusterrole",
                role,
                account,
                "-n",
                namespace,
            ]);
        }
        let mut config: Value = lab
            .on_hub(&["config", "view", "--flatten", "--minify", "-o=json"])
            .parse()
            .unwrap();
        config["users"][0]["user"] = json!({"token": lab.on_hub(&["create", "token", "replace-node", "-n", "default"]).trim()});
        lab.file("limited.kubeconfig", &config.to_string());
        lab
    }

    fn with_spoke(options: &[&str]) -> Self {
        Self::with_hub(
            &[&["--scenario=hub"], options].concat(),
            "replace-node-hub",
            &["test-cluster"],
        )
    }

    /// kubectl as the hub's administrator.
    #[track_caller]
    fn on_hub(&self, args: &[&str]) -> String {
        self.kubectl(&[&["--kubeconfig", &self.path("hub.kubeconfig")], args].concat())
    }

    fn hub_objects(&self, namespace: &str, kind: &str) -> Vec<Value> {
        let listed: Value = self
            .on_hub(&["get", kind, namespace, "-o=json"])
            .parse()
            .unwrap();
        listed["items"].as_array().unwrap().clone()
    }

    fn hub_flag(&self) -> String {
        format!("--hub-kubeconfig={}", self.path("limited.kubeconfig"))
    }

    /// The product with only the hub's kubeconfig.
    fn through_hub(&self, args: &[&str]) -> crate::support::Running {
        let mut command =
            self.command(&[args, &[&self.hub_flag(), "--cluster=test-cluster"]].concat());
        crate::support::Running::start(command.env_remove("KUBECONFIG"))
    }

    /// Each request that the product has made of the hub, as its verb and its resource.
    fn hub_requests(&self) -> Vec<(String, String)> {
        let log = self.read("hub-audit.log");
        let events = log
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|event| event["user"]["username"] == ACCOUNT);
        let of_object = |event: Value| {
            Some((
                event["verb"].as_str()?.into(),
                event["objectRef"]["resource"]
                    .as_str()
                    .filter(|own| !own.starts_with("selfsubject"))?
                    .into(),
            ))
        };
        events.filter_map(of_object).collect()
    }

    fn hub_writes(&self) -> usize {
        self.hub_requests()
            .iter()
            .filter(|(verb, _)| !["get", "list", "watch"].contains(&verb.as_str()))
            .count()
    }

    /// Asserts that the audit log shows each grant of `role` in use, but for those in `unused`.
    #[track_caller]
    fn assert_least_rights(&self, role: &str, unused: &[&str]) {
        let used = BTreeSet::from_iter(
            self.hub_requests()
                .iter()
                .map(|(verb, resource)| format!("{verb} {resource}")),
        );
        let mut granted = BTreeSet::new();
        for role in ["replace-node-hub-finder", role] {
            let role: Value = self
                .on_hub(&["get", "clusterrole", role, "-o=json"])
                .parse()
                .unwrap();
            let texts = |rule: &Value, key: &str| {
                serde_json::from_value::<Vec<String>>(rule[key].clone()).unwrap()
            };
            for rule in role["rules"].as_array().unwrap() {
                granted.extend(texts(rule, "verbs").iter().flat_map(|verb| {
                    texts(rule, "resources")
                        .into_iter()
                        .map(move |resource| format!("{verb} {resource}"))
                }));
            }
        }
        assert_eq!(
            Vec::from_iter(granted.difference(&used)),
            unused,
            "granted and not used"
        );
    }

    /// Asserts that the hub has one host and one Agent for `node`, both of `server`.
    #[track_caller]
    fn assert_true_record(&self, node: &str, server: &str) {
        let of_node = |kind, pointer: &str| {
            Vec::from_iter(
                self.hub_objects(SPOKE, kind)
                    .into_iter()
                    .filter(|own| own.pointer(pointer) == Some(&json!(node))),
            )
        };
        let (hosts, agents) = (
            of_node(
                "baremetalhosts",
                "/metadata/annotations/bmac.agent-install.openshift.io~1hostname",
            ),
            of_node("agents", "/spec/hostname"),
        );
        let ([host], [agent]) = (&hosts[..], &agents[..]) else {
            panic!("{hosts:#?} {agents:#?}")
        };
        assert_eq!(
            agent["metadata"]["name"],
            self.get(&["node", node])["status"]["nodeInfo"]["systemUUID"]
        );
        assert_eq!(agent["status"]["progress"]["currentStage"], "Done");
        assert_eq!(
            host["spec"]["bootMACAddress"],
            self.inventory(server, "boot_mac")
        );
        assert!(
            agent["metadata"]["annotations"]["agent.agent-install.openshift.io/skip-spoke-cleanup"]
                .is_null()
        );
    }
}
