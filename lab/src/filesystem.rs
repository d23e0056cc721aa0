//! The folder that stands for a server's root file system.

use crate::{
    object::Object,
    openshift::images,
    options::Network,
    pki,
    server::Server,
    world::{CLUSTER, Lab},
};
use anyhow::{Context, Result};
use serde_json::{Value, json};
use std::{fs, path::PathBuf};

pub fn erase(server: &Server) -> Result<()> {
    if server.root.exists() {
        fs::remove_dir_all(&server.root)?;
    }
    Ok(())
}

pub fn create(lab: Lab, server: &Server) -> Result<()> {
    for dir in [
        "etc/kubernetes/manifests",
        "home/core",
        "tmp",
        "var/lib/kubelet/pki",
        "var/lib/ovn-ic/etc",
        "var/run/NetworkManager",
        "var/tmp",
    ] {
        fs::create_dir_all(server.root.join(dir))?;
    }
    fs::write(
        server.root.join("var/run/NetworkManager/resolv.conf"),
        format!("search example.test\nnameserver {}\n", lab.ip),
    )?;
    fs::write(server.root.join("var/lib/ovn-ic/etc/ovnsb_db.db"), "")?;
    fs::write(server.root.join(crate::kubelet::certificates::FILE), "")?;
    fs::create_dir_all(server.root.join("dev/disk/by-id"))?;
    for disk in server.disks() {
        fs::write(
            server.root.join(format!(
                "dev/disk/by-id/wwn-{}",
                disk.text("wwnWithExtension")
            )),
            "",
        )?;
        // udev gives a disk several names.
        let wwn = disk.text("wwnWithExtension");
        let other = server.root.join(format!(
            "dev/disk/by-id/scsi-3{}",
            wwn.trim_start_matches("0x")
        ));
        if !other.is_symlink() {
            std::os::unix::fs::symlink(format!("wwn-{wwn}"), other)?;
        }
    }
    // One MachineConfig holds the custom bridges of a whole pool, a file for each node.
    if server.networks.contains(&Network::Bridge) {
        let dir = server.root.join("etc/nmstate/openshift");
        fs::create_dir_all(&dir)?;
        let nodes = lab.servers.iter().filter(|other| other.pool.is_some());
        for name in nodes
            .map(|other| format!("{}.yml", other.name))
            .chain(["applied".into()])
        {
            fs::write(dir.join(name), "")?;
        }
    }
    Ok(())
}

fn manifest_path(server: &Server, operand: &str) -> PathBuf {
    server
        .root
        .join(format!("etc/kubernetes/manifests/{operand}-pod.yaml"))
}

pub fn manifest(server: &Server, operand: &str) -> Option<Value> {
    let text = fs::read(manifest_path(server, operand))
        .or_else(|_| fs::read(kubeadm_path(server, operand)));
    serde_json::from_slice(&text.ok()?).ok()
}

/// The revision of the static pod that the kubelet is asked to run. kubeadm's has only the one.
pub fn revision(server: &Server, operand: &str) -> Option<u64> {
    manifest(server, operand)?
        .label("revision")
        .unwrap_or("1")
        .parse()
        .ok()
}

fn kubeadm_path(server: &Server, operand: &str) -> PathBuf {
    server
        .root
        .join(format!("etc/kubernetes/manifests/{operand}.yaml"))
}

/// kubernetes, `cmd/kubeadm/app/phases/etcd/local.go`.
pub fn install_kubeadm_etcd(server: &Server) -> Result<()> {
    const DATA: &str = "/var/lib/etcd";
    const PKI: &str = "/etc/kubernetes/pki/etcd";
    let install = server.install().context("no operating system")?;
    let (node, ip) = (&install.node, install.ip().unwrap_or(server.ip));
    let (client, peer) = (format!("https://{ip}:2379"), format!("https://{ip}:2380"));
    let command = format!(
        "etcd --advertise-client-urls={client} --cert-file={PKI}/server.crt --client-cert-auth=true
         --data-dir={DATA} --initial-advertise-peer-urls={peer} --initial-cluster={node}={peer}
         --key-file={PKI}/server.key --listen-client-urls=https://127.0.0.1:2379,{client}
         --listen-metrics-urls=http://127.0.0.1:2381 --listen-peer-urls={peer} --name={node}
         --peer-cert-file={PKI}/peer.crt --peer-client-cert-auth=true --peer-key-file={PKI}/peer.key
         --peer-trusted-ca-file={PKI}/ca.crt --snapshot-count=10000 --trusted-ca-file={PKI}/ca.crt"
    );
    let folders = [("etcd-data", DATA), ("etcd-certs", PKI)];
    let mounts = folders.map(|(name, path)| json!({"name": name, "mountPath": path}));
    let volumes = folders.map(|(name, path)| json!({"name": name, "hostPath": {"path": path, "type": "DirectoryOrCreate"}}));
    let pod = json!({
        "kind": "Pod", "apiVersion": "v1",
        "metadata": {
            "name": "etcd", "namespace": "kube-system", "labels": {"component": "etcd", "tier": "control-plane"},
            "annotations": {"kubeadm.kubernetes.io/etcd.advertise-client-urls": client},
        },
        "spec": {
            "containers": [{
                "name": "etcd", "image": images::named("etcd"), "volumeMounts": mounts,
                "command": Vec::from_iter(command.split_whitespace()),
            }],
            "hostNetwork": true, "volumes": volumes,
            "priorityClassName": "system-node-critical", "tolerations": [{"operator": "Exists"}],
        },
    });
    Ok(fs::write(kubeadm_path(server, "etcd"), pod.to_string())?)
}

fn resources(operand: &str, revision: u64) -> String {
    format!("etc/kubernetes/static-pod-resources/{operand}-pod-{revision}")
}

/// A restore forgets the installer pods, so it makes them run again.
fn installer_mark(lab: Lab, server: &Server, operand: &str, revision: u64) -> PathBuf {
    server.root.join(format!(
        "tmp/installed-{operand}-{revision}-{}",
        lab.memory().rebuilt.restores
    ))
}

/// Whether this revision's installer has run here.
pub fn has_revision(lab: Lab, server: &Server, operand: &str, revision: u64) -> bool {
    installer_mark(lab, server, operand, revision).exists()
}

/// Lays out one revision as an installer pod does (library-go, `staticpod/installerpod/cmd.go`).
pub fn install_revision(lab: Lab, server: &Server, operand: &str, revision: u64) -> Result<()> {
    let resources = resources(operand, revision);
    let dir = server.root.join(&resources);
    let mut pod = static_pod(operand, revision, &resources);
    // cluster-etcd-operator, `bindata/etcd/pod.gotpl.yaml`: Pacemaker runs etcd in podman.
    if let Some(containers) = pod["spec"]["containers"]
        .as_array_mut()
        .filter(|_| lab.options.fencing_pair)
    {
        containers.retain(|container| container["name"] != "etcd");
    }
    let pod = pod.to_string();
    let config = dir.join(format!("configmaps/{operand}-pod"));
    fs::create_dir_all(&config)?;
    fs::write(config.join("pod.yaml"), &pod)?;
    fs::write(config.join("version"), lab.options.release())?;
    let secret = if operand == "etcd" {
        "etcd-all-certs"
    } else {
        "serving-cert"
    };
    pki::self_signed(operand, &[])?.save(&dir.join("secrets").join(secret), "tls")?;
    fs::write(dir.join(format!("{operand}-pod.yaml")), &pod)?;
    fs::write(installer_mark(lab, server, operand, revision), "")?;
    if lab.options.encrypt && operand == "kube-apiserver" {
        let secret = dir.join("secrets/encryption-config");
        fs::create_dir_all(&secret)?;
        fs::write(
            secret.join("encryption-config"),
            crate::control_plane::encryption_config(),
        )?;
    }
    if lab.options.ssh && operand == "etcd" {
        crate::ssh::furnish(lab, server)?;
    }
    // By rename, so that the kubelet never reads half a manifest.
    let staged = dir.join("staged");
    fs::write(&staged, &pod)?;
    Ok(fs::rename(staged, manifest_path(server, operand))?)
}

pub fn static_pod(operand: &str, revision: u64, resources: &str) -> Value {
    let (names, image) = match operand {
        "etcd" => (
            vec!["etcdctl", "etcd", "etcd-metrics", "etcd-readyz"],
            "etcd",
        ),
        _ => (vec![operand], "hyperkube"),
    };
    let container = |name: &str| {
        let image = if name == "etcd-readyz" {
            "cluster-etcd-operator"
        } else {
            image
        };
        // cluster-kube-controller-manager-operator, `pkg/operator/targetconfigcontroller`.
        let arguments = (name == "kube-controller-manager")
            .then(|| format!("exec hyperkube {name} --cluster-name={CLUSTER}"));
        json!({ "name": name, "args": Vec::from_iter(arguments), "image": images::named(image), "imagePullPolicy": "IfNotPresent",
            "securityContext": {"privileged": true},
            "volumeMounts": [{"name": "resource-dir", "mountPath": "/etc/kubernetes/static-pod-resources"}],
        })
    };
    json!({
        "kind": "Pod", "apiVersion": "v1",
        "metadata": {
            "name": operand, "namespace": format!("openshift-{operand}"),
            "labels": {"app": operand, "k8s-app": operand, operand: "true", "revision": revision.to_string()},
        },
        "spec": {
            "containers": names.into_iter().map(container).collect::<Vec<_>>(),
            "hostNetwork": true, "priorityClassName": "system-node-critical",
            "tolerations": [{"operator": "Exists"}],
            "volumes": [{"name": "resource-dir", "hostPath": {"path": format!("/{resources}")}}],
        },
    })
}
