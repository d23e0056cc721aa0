//! What `crictl` and `systemctl` show on a master, and what `systemctl` does to its kubelet.

use crate::{
    api, filesystem, kubelet, object::Object, openshift::rollout::OPERANDS, server::Server,
    world::Lab,
};
use std::fs;

fn carry_out_requests(server: &Server) {
    for verb in ["stop", "start", "restart"] {
        let request = server.root.join(format!("run/kubelet-{verb}"));
        if request.exists() {
            server.state().kubelet_stopped = verb == "stop";
            if verb != "stop" {
                kubelet::restart(server);
            }
            let _ = fs::remove_file(request);
        }
    }
}

/// Each container's name, namespace and pod.
fn containers(lab: Lab, server: &Server, etcd_runs: bool) -> Vec<[String; 3]> {
    let node = server
        .install()
        .map(|install| install.node)
        .unwrap_or_default();
    let operands = server
        .state()
        .operands
        .clone()
        .into_iter()
        .chain(etcd_runs.then_some("etcd"));
    let mut all = Vec::from_iter(operands.map(|name| {
        [
            name.into(),
            format!("openshift-{name}"),
            format!("{name}-{node}"),
        ]
    }));
    for pod in lab.api.store.all(api::POD) {
        if pod.text("spec.nodeName") == node
            && pod.text("status.phase") == "Running"
            && pod.annotation("kubernetes.io/config.mirror").is_none()
        {
            let own = pod.items("spec.containers").iter();
            all.extend(own.map(|container| {
                [container.text("name"), pod.namespace(), pod.name()].map(String::from)
            }));
        }
    }
    all
}

pub fn show_processes(lab: Lab, server: &Server, etcd_runs: bool) {
    carry_out_requests(server);
    let (stopped, marker) = (
        server.state().kubelet_stopped,
        server.root.join("run/kubelet-stopped"),
    );
    let _ = if stopped {
        fs::write(marker, "")
    } else {
        fs::remove_file(marker)
    };
    // A stopped kubelet leaves the containers as they are.
    if !stopped {
        let others = OPERANDS
            .iter()
            .map(|operand| operand.name)
            .filter(|name| *name != "etcd");
        let wanted = others
            .filter(|name| filesystem::manifest(server, name).is_some())
            .collect();
        server.state().operands = wanted;
    }
    let lines = containers(lab, server, etcd_runs)
        .into_iter()
        .zip(0xc0ffee..)
        .map(|(own, id): (_, u32)| format!("{id:x} {}\n", own.join(" ")));
    let staged = server.root.join("tmp/containers");
    let _ = fs::write(&staged, String::from_iter(lines))
        .and_then(|()| fs::rename(staged, server.root.join("run/containers")));
}
