//! Pods on a live kubelet: their status, and the end of a graceful deletion.

use crate::{
    api, delay,
    object::{Object, condition, now, set_condition},
    openshift::images,
    server::Server,
    world::{Lab, OPENSHIFT_ETCD},
};
use anyhow::Result;
use serde_json::{Value, json};
use std::sync::Arc;

pub async fn run(lab: Lab, pod: Arc<Value>) -> Result<()> {
    let name = pod.text("spec.nodeName");
    let (Some(server), Some(node)) = (lab.kubelet(name), lab.node(name)) else {
        return Ok(());
    };
    let is_workload = images::is_mirrored(&pod.at("spec.containers")[0]["image"]);
    if pod.deleting() {
        // A router finishes its connections first, which takes about a minute.
        if pod.at("spec.containers")[0]["name"] == "router" {
            delay::play(lab, "router-stop", pod.name(), 3000).await;
        } else if !is_workload {
            delay::play(lab, "pod-stop", pod.name(), 300).await;
        }
        lab.memory().stopped_pods.insert(pod.uid().into());
        return lab.api.delete(api::POD, &pod).await;
    }
    if matches!(pod.text("status.phase"), "Succeeded" | "Failed") {
        return Ok(());
    }
    // Nothing changes for a plain workload that runs, and a replay has hundreds.
    if is_workload
        && pod.is("Ready")
        && pod.text("spec.restartPolicy") == "Always"
        && pod.label("ceph-osd-id").is_none()
    {
        return Ok(());
    }
    let mut status = pod["status"].clone();
    if !status.has("startTime") {
        if !is_workload {
            delay::play(lab, "pod-start", pod.name(), 200).await;
        }
        status["startTime"] = json!(now());
    }
    let containers: Vec<Value> = pod
        .items("spec.containers")
        .iter()
        .map(|c| container(server, &node, &pod, c, &status))
        .collect();
    let all = |path| containers.iter().all(|container| container.has(path));
    let pulling = containers
        .iter()
        .any(|c| c.text("state.waiting.reason") == "ImagePullBackOff");
    let deadline = pod.at("spec.activeDeadlineSeconds").as_i64();
    let phase = if deadline.is_some_and(|seconds| status.age("startTime") >= seconds) {
        status["reason"] = json!("DeadlineExceeded");
        "Failed"
    } else if pulling {
        "Pending"
    } else if all("state.terminated") {
        "Succeeded"
    } else {
        "Running"
    };
    let ready = phase == "Running"
        && crate::ceph::may_run(lab, server, &pod)
        && containers.iter().all(|container| container.flag("ready"));
    for (kind, holds) in [
        ("PodScheduled", true),
        ("Initialized", true),
        ("ContainersReady", ready),
        ("Ready", ready),
    ] {
        let mut condition = condition(kind, holds, "", "");
        condition["lastProbeTime"] = Value::Null;
        set_condition(&mut status, condition);
    }
    if let Some(ip) = server.state().address() {
        (status["hostIP"], status["hostIPs"]) = (json!(ip), json!([{"ip": ip}]));
        if pod.flag("spec.hostNetwork") {
            (status["podIP"], status["podIPs"]) = (json!(ip), json!([{"ip": ip}]));
        }
    }
    status["phase"] = json!(phase);
    status["containerStatuses"] = json!(containers);
    lab.api.set_status(api::POD, &pod, status).await.map(drop)
}

/// How long the container runs, if it is one that ends.
fn lifetime(spec: &Value) -> Option<i64> {
    let words: Vec<_> = spec
        .items("command")
        .iter()
        .chain(spec.items("args"))
        .filter_map(Value::as_str)
        .collect();
    match words.as_slice() {
        [.., program, seconds] if program.ends_with("sleep") => seconds.parse().ok(),
        _ => matches!(spec.text("name"), "installer" | "pruner").then_some(1),
    }
}

fn container(server: &Server, node: &Value, pod: &Value, spec: &Value, status: &Value) -> Value {
    let (name, image, started) = (spec.text("name"), &spec["image"], &status["startTime"]);
    let held = node
        .items("status.images")
        .iter()
        .any(|held| held.items("names").contains(image));
    let held = images::is_mirrored(image) || (held && spec["imagePullPolicy"] != "Always");
    let follows_etcd = matches!(pod.namespace(), OPENSHIFT_ETCD | "kube-system")
        && matches!(name, "etcd" | "guard");
    let (broken, healthy) = {
        let local = &server.state().etcd;
        (local.broken, local.healthy)
    };
    let crashing = follows_etcd && name == "etcd" && broken;
    let ends = pod.text("spec.restartPolicy") != "Always"
        && lifetime(spec).is_some_and(|seconds| status.age("startTime") >= seconds);
    let state = if !held {
        json!({"waiting": {"reason": "ImagePullBackOff", "message": format!("Back-off pulling image {image}")}})
    } else if crashing {
        json!({"waiting": {"reason": "CrashLoopBackOff", "message": "back-off 5m0s restarting failed container=etcd"}})
    } else if ends {
        json!({"terminated": {"exitCode": 0, "reason": "Completed", "startedAt": started, "finishedAt": now()}})
    } else {
        json!({"running": {"startedAt": started}})
    };
    let running = state.has("running");
    json!({
        "name": name, "image": image, "imageID": if held { spec.text("image") } else { "" },
        "state": state, "lastState": {}, "started": running, "restartCount": if crashing { 6 } else { 0 },
        "ready": running && (healthy || !follows_etcd),
    })
}
