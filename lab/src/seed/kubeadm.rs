//! What KubeadmControlPlane and kubeadm leave behind: Secrets and the cluster's configuration.

use super::put;
use crate::{
    api,
    capi::{self, CLUSTER_LABEL, KUBERNETES},
    etcd,
    object::{Object, controller_reference, encode},
    pki::{self, Authority},
    world::{API_PORT, Lab},
};
use anyhow::Result;
use serde_json::{Value, json};
use std::fs;

const PKI: &str = "/etc/kubernetes/pki";

fn external_etcd(lab: Lab) -> Value {
    json!({"external": {
        "endpoints": [etcd::external_url(lab)], "caFile": format!("{PKI}/etcd/ca.crt"),
        "certFile": format!("{PKI}/apiserver-etcd-client.crt"), "keyFile": format!("{PKI}/apiserver-etcd-client.key"),
    }})
}

/// As the providers' templates have it. Those with a stacked etcd say nothing of etcd.
pub fn config_spec(lab: Lab) -> Value {
    let (name, value) = match lab.options.infrastructure {
        crate::options::Infrastructure::Metal3 => {
            ("node-labels", "metal3.io/uuid={{ ds.meta_data.uuid }}")
        }
        crate::options::Infrastructure::Tinkerbell => ("provider-id", "PROVIDER_ID"),
    };
    let arguments = |name: &str, value: &str| match capi::is_v1beta1(lab) {
        true => json!({name: value}),
        false => json!([{"name": name, "value": value}]),
    };
    let registration = json!({"nodeRegistration": {"kubeletExtraArgs": arguments(name, value)}});
    let mut spec = json!({
        "format": "cloud-config", "initConfiguration": registration, "joinConfiguration": registration,
        "clusterConfiguration": {"apiServer": {"extraArgs": arguments("profiling", "false")}},
        "preKubeadmCommands": ["systemctl enable --now containerd kubelet"],
    });
    if lab.options.external_etcd {
        spec["clusterConfiguration"]["etcd"] = external_etcd(lab);
    }
    spec
}

/// cluster-api, `util/secret/certificates.go`. It owns only those that it has generated.
pub async fn secrets(lab: Lab, plane: &Value) -> Result<()> {
    let cluster = plane.label(CLUSTER_LABEL).unwrap_or_default();
    let pair = |cert: &str, key: &str| json!({"tls.crt": encode(cert), "tls.key": encode(key)});
    let whole = |own: &pki::Pair| pair(&own.cert, &own.key);
    let accounts = fs::read_to_string(lab.dir.join("pki/accounts.key"))?;
    let kubeconfig = fs::read_to_string(lab.dir.join("kubeconfig"))?;
    let mut all = vec![
        ("kubeconfig", json!({"value": encode(&kubeconfig)}), true),
        ("ca", whole(&lab.ca.pair), true),
        ("proxy", whole(&Authority::new("kubernetes")?.pair), true),
        ("sa", pair(&pki::public_key(&accounts)?, &accounts), true),
    ];
    if lab.options.external_etcd {
        all.push((
            "etcd",
            json!({"tls.crt": encode(&lab.etcd_ca.pair.cert)}),
            false,
        ));
        all.push(("apiserver-etcd-client", whole(&lab.etcd_client), false));
    } else {
        all.push(("etcd", whole(&lab.etcd_ca.pair), true));
    }
    for (purpose, data, generated) in all {
        let owners = Vec::from_iter(generated.then(|| controller_reference(plane)));
        let body = json!({
            "metadata": {"labels": {CLUSTER_LABEL: cluster}, "ownerReferences": owners},
            "type": "cluster.x-k8s.io/secret", "data": data,
        });
        let name = format!("{cluster}-{purpose}");
        put(lab, api::SECRET, plane.namespace(), &name, body).await?;
    }
    Ok(())
}

/// kubernetes, `cmd/kubeadm/app/phases/uploadconfig`.
pub async fn upload_config(lab: Lab, cluster: &str) -> Result<()> {
    let etcd = match lab.options.external_etcd {
        true => external_etcd(lab),
        false => json!({"local": {"dataDir": "/var/lib/etcd"}}),
    };
    let config = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration", "clusterName": cluster,
        "apiServer": {"extraArgs": [{"name": "profiling", "value": "false"}]},
        "caCertificateValidityPeriod": "87600h0m0s", "certificateValidityPeriod": "8760h0m0s",
        "certificatesDir": PKI, "controlPlaneEndpoint": format!("{}:{API_PORT}", lab.ip),
        "controllerManager": {}, "dns": {}, "proxy": {}, "scheduler": {}, "etcd": etcd,
        "encryptionAlgorithm": "RSA-2048", "imageRepository": "registry.k8s.io", "kubernetesVersion": KUBERNETES,
        "networking": {"dnsDomain": "cluster.local", "podSubnet": "10.128.0.0/14", "serviceSubnet": "172.30.0.0/16"},
    });
    let body = json!({"data": {"ClusterConfiguration": serde_saphyr::to_string(&config)?}});
    put(lab, api::CONFIG_MAP, "kube-system", "kubeadm-config", body)
        .await
        .map(drop)
}
