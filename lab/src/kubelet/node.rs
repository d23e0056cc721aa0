//! The Node object and its lease, as a kubelet and the daemons beside it keep them.

use crate::{
    api, capi, etcd, network,
    network::Uplink,
    object::{ARBITER, MASTER, Object, condition, entries, owner_reference, set_condition},
    openshift::{images, machine_config},
    reconcile::pause,
    server::{Install, Server, runs_etcd},
    world::Lab,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::sync::Arc;

const CHASSIS: &str = "k8s.ovn.org/node-chassis-id";

pub fn object(lab: Lab, server: &Server, install: &Install, ready: bool) -> Value {
    if !lab.is_openshift() {
        let mut node = capi::kubeadm::node(lab, server, install);
        node["status"] = status(lab, server, install, &Value::Null, ready);
        return node;
    }
    let (name, pool) = (&install.node, &install.pool);
    let uplink = install
        .uplink
        .clone()
        .unwrap_or_else(|| network::installed(server));
    let (ip, (_, architecture)) = (uplink.ip, server.architecture());
    let gateway = json!({"default": {
        "mode": "shared", "bridge-id": "br-ex", "mac-address": uplink.mac(server),
        "ip-addresses": [format!("{ip}/24")], "next-hops": [lab.ip],
    }});
    let config = machine_config::rendered(lab, pool);
    let mut node = json!({
        "metadata": {
            "labels": {
                "beta.kubernetes.io/arch": architecture, "beta.kubernetes.io/os": "linux",
                "kubernetes.io/arch": architecture, "kubernetes.io/os": "linux",
                "kubernetes.io/hostname": name, "node.openshift.io/os_id": "rhcos",
                format!("node-role.kubernetes.io/{pool}"): "",
            },
            "annotations": {
                CHASSIS: install.chassis_id,
                "k8s.ovn.org/l3-gateway-config": gateway.to_string(),
                "k8s.ovn.org/node-primary-ifaddr": json!({"ipv4": format!("{ip}/24")}).to_string(),
                "k8s.ovn.org/node-subnets": json!({"default": [format!("10.128.{}.0/24", ip.octets()[3])]}).to_string(),
                "machineconfiguration.openshift.io/currentConfig": config,
                "machineconfiguration.openshift.io/desiredConfig": config,
                "machineconfiguration.openshift.io/state": "Done",
                "volumes.kubernetes.io/controller-managed-attach-detach": "true",
            },
        },
        "spec": {},
        "status": status(lab, server, install, &Value::Null, ready),
    });
    if pool == "master" {
        // machine-config-operator, `pkg/controller/node`, with `mastersSchedulable`.
        if lab.options.compact {
            node["metadata"]["labels"]["node-role.kubernetes.io/worker"] = json!("");
        } else {
            node["spec"]["taints"] = json!([{"key": MASTER, "effect": "NoSchedule"}]);
        }
        if lab.since(12) {
            node["metadata"]["labels"]["node-role.kubernetes.io/control-plane"] = json!("");
        }
    }
    if pool == "arbiter" {
        // machine-config-operator, `templates/arbiter/01-arbiter-kubelet/on-prem`.
        node["spec"]["taints"] =
            json!([MASTER, ARBITER].map(|key| json!({"key": key, "effect": "NoSchedule"})));
    }
    api::NODE.object("", name, node)
}

fn status(lab: Lab, server: &Server, install: &Install, old: &Value, ready: bool) -> Value {
    let kubernetes = match lab.options.minor() {
        _ if !lab.is_openshift() => &capi::KUBERNETES[1..],
        10 => "1.23.5",
        14 => "1.27.6",
        _ => "1.35.2",
    };
    let (system, runtime) = match lab.is_openshift() {
        true => (
            "Red Hat Enterprise Linux CoreOS",
            format!("cri-o://{kubernetes}"),
        ),
        false => ("Ubuntu 24.04 LTS", "containerd://2.1.4".into()),
    };
    // The root file system has all of its disk but the boot partitions.
    let disk = server
        .disks()
        .iter()
        .find(|disk| disk["name"] == install.disk.as_str());
    let storage = disk.map_or(0, |disk| (disk.number("sizeBytes") >> 10) - 760_000);
    let resources = json!({"cpu": "64", "memory": "256Gi", "pods": "250", "ephemeral-storage": format!("{storage}Ki")});
    let ips = install.uplink.iter().flat_map(Uplink::addresses);
    let mut addresses: Vec<_> = ips
        .map(|ip| json!({"type": "InternalIP", "address": ip}))
        .collect();
    addresses.push(json!({"type": "Hostname", "address": install.node}));
    let own = json!({
        "addresses": addresses,
        "capacity": resources, "allocatable": resources, "images": images::held(&install.pool),
        "daemonEndpoints": {"kubeletEndpoint": {"Port": super::PORT}},
        "nodeInfo": {
            "architecture": server.architecture().1, "operatingSystem": "linux", "kernelVersion": "5.14.0",
            "bootID": server.state().boot_id, "machineID": install.machine_id(),
            "systemUUID": server.board().uuid, "osImage": system,
            "containerRuntimeVersion": runtime,
            "kubeletVersion": format!("v{kubernetes}"), "kubeProxyVersion": "",
        },
    });
    let mut status = old.clone();
    entries(&own).for_each(|(key, value)| status[key] = value.clone());
    for (kind, reason) in [
        ("MemoryPressure", "KubeletHasSufficientMemory"),
        ("DiskPressure", "KubeletHasNoDiskPressure"),
        ("PIDPressure", "KubeletHasSufficientPID"),
    ] {
        set_condition(&mut status, condition(kind, false, reason, ""));
    }
    let (reason, message) = match ready {
        true => ("KubeletReady", "kubelet is posting ready status"),
        false => (
            "KubeletNotReady",
            "container runtime network not ready: NetworkPluginNotReady",
        ),
    };
    set_condition(&mut status, condition("Ready", ready, reason, message));
    status
}

pub async fn report(lab: Lab, node: Arc<Value>) -> Result<()> {
    let Some((server, install)) = lab
        .kubelet(node.name())
        .and_then(|server| Some((server, server.install()?)))
    else {
        return Ok(());
    };
    // The chassis ID cannot change, so a reinstall under the old Node gets no pod network
    // (ovn-kubernetes, `go-controller/pkg/ovnwebhook/nodeadmission.go`).
    let ready = node
        .annotation(CHASSIS)
        .is_none_or(|id| id == install.chassis_id);
    let same_boot = node.text("status.nodeInfo.bootID") == server.state().boot_id;
    if node.is("Ready") != ready || !same_boot {
        lab.api
            .set_status(
                api::NODE,
                &node,
                status(lab, server, &install, &node["status"], ready),
            )
            .await?;
    }
    if runs_etcd(&install.pool) {
        etcd::mirror_pod(lab, server, &node).await?;
    }
    Ok(())
}

pub async fn renew_leases(lab: Lab) {
    loop {
        for node in lab
            .api
            .store
            .all(api::NODE)
            .iter()
            .filter(|node| lab.kubelet(node.name()).is_some())
        {
            let time = k8s_openapi::jiff::Timestamp::now()
                .strftime("%Y-%m-%dT%H:%M:%S%.6fZ")
                .to_string();
            let body = json!({
                "metadata": {"ownerReferences": [owner_reference(node)]},
                "spec": {"holderIdentity": node.name(), "leaseDurationSeconds": 40, "renewTime": time},
            });
            // The next round makes up for a missed renewal.
            let _ = lab
                .api
                .apply(
                    api::LEASE,
                    &api::LEASE.object("kube-node-lease", node.name(), body),
                )
                .await;
            pause(100).await;
        }
        pause(10_000).await;
    }
}
