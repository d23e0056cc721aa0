//! A lab with the shipped manifests applied. The lab runs no containers, so each replica is a
//! process here, with nothing but the ServiceAccount's token.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::support::{Lab, Running, eventually};

pub const ACCOUNT: &str = "system:serviceaccount:replace-node:replace-node-agent";
pub const OWN: &str = "--namespace=replace-node";

pub fn shipped(path: &str) -> String {
    format!("{}/manifests/{path}", env!("CARGO_MANIFEST_DIR"))
}

pub fn install(options: &[&str]) -> Lab {
    let lab = Lab::up(options);
    lab.kubectl(&["apply", "-f", &shipped("backups.yaml")]);
    lab.kubectl(&["apply", "-k", &shipped("")]);
    let crds = shipped("crds.yaml");
    lab.kubectl(&["wait", "--for=condition=Established", "-f", &crds]);
    let token = lab.kubectl(&[OWN, "create", "token", "replace-node-agent"]);
    let config = lab.kubectl(&["config", "view", "--flatten", "--minify", "-o=json"]);
    let mut config: Value = serde_json::from_str(&config).unwrap();
    config["users"][0]["user"] = json!({"token": token.trim()});
    lab.file("agent.kubeconfig", &config.to_string());
    lab
}

pub struct Replica(pub Running);

impl Replica {
    /// Starts a replica that takes itself to be on `node`, and waits until it is ready.
    pub fn start(lab: &Lab, node: &str, flags: &[&str]) -> Self {
        Self::start_with(lab, node, flags, &[])
    }

    pub fn start_with(lab: &Lab, node: &str, flags: &[&str], variables: &[(&str, &str)]) -> Self {
        let mut command = lab.command(&["agent", "--listen=127.0.0.1:0", "--lease-duration=4s"]);
        command.args(flags).envs(variables.iter().copied());
        command.arg("--backup-dir").arg(lab.path("backups"));
        command.env("KUBECONFIG", lab.path("agent.kubeconfig"));
        let mut replica = Self(Running::start(command.env("NODE_NAME", node)));
        replica.0.wait_for("\"started\"");
        eventually("readiness", || {
            replica.get("/readyz").contains("200 OK").then_some(())
        });
        replica
    }

    pub fn get(&self, path: &str) -> String {
        let log = self.0.progress();
        let started: Value = serde_json::from_str(log.lines().next().unwrap()).unwrap();
        let mut stream = TcpStream::connect(started["listen"].as_str().unwrap()).unwrap();
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        reply
    }

    /// Waits until `/metrics` has `sample`, and gives the page.
    #[track_caller]
    pub fn reports(&self, sample: &str) -> String {
        eventually(sample, || {
            Some(self.get("/metrics")).filter(|page| page.contains(sample))
        })
    }

    /// Ends it as the kubelet does. Its log must be JSON, and hold no secret.
    pub fn stop(self) {
        self.0.signal("TERM");
        let ran = self.0.wait();
        ran.says(0, &["\"stopped\""]);
        for line in ran.stderr.lines() {
            let entry: Value = serde_json::from_str(line).expect(line);
            assert!(entry["time"].is_string() && entry["message"].is_string());
        }
    }
}

/// One NodeReplacement.
pub struct Ask<'a> {
    lab: &'a Lab,
    args: [String; 2],
}

pub fn manifest(name: &str, spec: Value) -> Value {
    json!({
        "apiVersion": "replace-node.dev/v1alpha1", "kind": "NodeReplacement",
        "metadata": {"name": name, "namespace": "replace-node"}, "spec": spec,
    })
}

pub fn condition(status: &Value, kind: &str) -> Value {
    let mut all = status["conditions"].as_array().into_iter().flatten();
    all.find(|c| c["type"] == kind).cloned().unwrap_or_default()
}

impl<'a> Ask<'a> {
    pub fn apply(lab: &'a Lab, object: &Value) -> Self {
        lab.apply(object);
        let text = |key| object["metadata"][key].as_str().unwrap();
        let args = [
            format!("--namespace={}", text("namespace")),
            format!("nodereplacement/{}", text("name")),
        ];
        Self { lab, args }
    }

    pub fn node(lab: &'a Lab, node: &str) -> Self {
        Self::apply(lab, &manifest(node, json!({"nodeName": node})))
    }

    pub fn args(&self) -> [&str; 2] {
        [&self.args[0], &self.args[1]]
    }

    pub fn get(&self) -> Value {
        self.lab.get(&self.args())
    }

    /// Waits for a status that answers the current spec, and fails early on a final one.
    #[track_caller]
    pub fn until(&self, phase: &str, words: &str) -> Value {
        eventually(&format!("{phase}: {words}"), || {
            let object = self.get();
            let status = &object["status"];
            let current = status["observedGeneration"] == object["metadata"]["generation"];
            if current && status["phase"] == phase && status.to_string().contains(words) {
                return Some(status.clone());
            }
            assert!(
                status["phase"] != "Succeeded" && status["phase"] != "Failed",
                "waiting for {phase} with {words:?}: {status:#}"
            );
            None
        })
    }

    pub fn approve(&self, status: &Value) {
        assert!(status["planDigest"].is_string(), "{status:#}");
        let patch = json!({"spec": {"approvedPlan": status["planDigest"]}});
        self.lab.patch(&self.args(), &patch);
    }

    /// Waits for the plan, and approves it.
    #[track_caller]
    pub fn go_ahead(&self) {
        self.approve(&self.until("Planned", "AwaitingApproval"));
    }

    pub fn delete(&self) {
        let args = [&["delete", "--wait=false"], &self.args()[..]].concat();
        self.lab.kubectl(&args);
        eventually("its deletion", || self.get().is_null().then_some(()));
    }
}

/// The agent's requests, from the API server's audit log.
pub fn requests(lab: &Lab) -> Vec<Value> {
    let log = lab.read("audit.log");
    let lines = log.lines().filter(|line| line.contains(ACCOUNT));
    let events = lines.filter_map(|line| serde_json::from_str::<Value>(line).ok());
    (events.filter(|event| event["user"]["username"] == ACCOUNT)).collect()
}

/// What the agent has written to BMCs and to the cluster, but for its status and its heartbeat.
pub fn changes(lab: &Lab) -> Vec<String> {
    let changes = requests(lab).into_iter().filter(|event| {
        let (verb, object) = (event["verb"].as_str().unwrap(), &event["objectRef"]);
        let own = match object["resource"].as_str().unwrap_or_default() {
            "leases" | "selfsubjectaccessreviews" | "selfsubjectreviews" => true,
            "nodereplacements" => object["subresource"] == "status",
            _ => false,
        };
        !own && !["get", "list", "watch"].contains(&verb)
    });
    let changes = changes.map(|event| format!("{} {}", event["verb"], event["requestURI"]));
    changes.chain(lab.power_calls()).collect()
}
