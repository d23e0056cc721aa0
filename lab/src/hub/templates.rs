//! The objects that a ClusterInstance stands for (stolostron/siteconfig,
//! `internal/templates/assisted-installer/template.go`).

use super::{
    infra_env,
    kinds::{DEPLOYMENT, INFRA_ENV, INSTALL, MANAGED, NMSTATE},
};
use crate::{
    api::{self, Kind},
    object::{Object, entries},
};
use serde_json::{Value, json};

pub const OWNED_BY: &str = "siteconfig.open-cluster-management.io/owned-by";
pub const WAVE: &str = "siteconfig.open-cluster-management.io/sync-wave";

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Apply,
    Suppress,
    Prune,
}

pub struct Rendered {
    pub kind: Kind,
    pub object: Value,
    pub wave: u8,
    pub fate: Fate,
}

pub fn owner(instance: &Value) -> String {
    format!("{}_{}", instance.namespace(), instance.name())
}

/// In the order in which they are applied.
pub fn render(instance: &Value) -> Vec<Rendered> {
    let spec = &instance["spec"];
    let mut all = Vec::new();
    let mut add = |node: &Value, (kind, wave, mut object): (Kind, u8, Value)| {
        let metadata = &mut object["metadata"];
        for (field, extra) in [
            ("annotations", "extraAnnotations"),
            ("labels", "extraLabels"),
        ] {
            let own = Some(&node[extra][kind.name]).filter(|own| !own.is_null());
            for (key, value) in entries(own.unwrap_or(&spec[extra][kind.name])) {
                if metadata[field][key].is_null() {
                    metadata[field][key] = value.clone();
                }
            }
        }
        metadata["annotations"][WAVE] = json!(wave.to_string());
        metadata["labels"][OWNED_BY] = json!(owner(instance));
        let lists = |field, item: Value| {
            [spec, node]
                .iter()
                .any(|own| own.items(field).contains(&item))
        };
        let fate = if lists(
            "pruneManifests",
            json!({"apiVersion": kind.api_version, "kind": kind.name}),
        ) {
            Fate::Prune
        } else if lists("suppressedManifests", json!(kind.name)) {
            Fate::Suppress
        } else {
            Fate::Apply
        };
        all.push(Rendered {
            kind,
            object,
            wave,
            fate,
        });
    };
    cluster(spec)
        .into_iter()
        .for_each(|own| add(&Value::Null, own));
    for entry in spec.items("nodes") {
        node(spec, entry)
            .into_iter()
            .for_each(|own| add(entry, own));
    }
    all.sort_by_key(|own| own.wave);
    all
}

fn or<'a>(value: &'a Value, field: &str, default: &'a str) -> &'a str {
    value[field].as_str().unwrap_or(default)
}

fn cluster(spec: &Value) -> [(Kind, u8, Value); 3] {
    let name = spec.text("clusterName");
    let count = |role| {
        let nodes = spec.items("nodes").iter();
        nodes
            .filter(|node| or(node, "role", "master") == role)
            .count()
    };
    let deployment = json!({"spec": {
        "baseDomain": spec["baseDomain"], "clusterName": name, "pullSecretRef": spec["pullSecretRef"],
        "clusterInstallRef": {"group": INSTALL.group(), "version": "v1beta1", "kind": INSTALL.name, "name": name},
        "platform": {"agentBareMetal": {"agentSelector": {"matchLabels": {"cluster-name": name}}}},
    }});
    let install = json!({"spec": {
        "clusterDeploymentRef": {"name": name}, "imageSetRef": {"name": spec["clusterImageSetNameRef"]},
        "networking": {"machineNetwork": spec.items("machineNetwork")}, "platformType": or(spec, "platformType", ""),
        "provisionRequirements": {
            "controlPlaneAgents": count("master"), "workerAgents": count("worker"), "arbiterAgents": count("arbiter"),
        },
    }});
    let managed = json!({"spec": {"hubAcceptsClient": true}});
    [
        (DEPLOYMENT, 1, DEPLOYMENT.object(name, name, deployment)),
        (INSTALL, 1, INSTALL.object(name, name, install)),
        (MANAGED, 2, MANAGED.object("", name, managed)),
    ]
}

/// The namespace and name of an entry's objects.
pub fn place<'a>(spec: &'a Value, node: &'a Value) -> (&'a str, &'a str) {
    let own = &node["hostRef"];
    (
        or(own, "namespace", spec.text("clusterName")),
        or(own, "name", node.text("hostName")),
    )
}

fn node(spec: &Value, node: &Value) -> Vec<(Kind, u8, Value)> {
    let (cluster, (namespace, name)) = (spec.text("clusterName"), place(spec, node));
    let architecture = or(
        node,
        "cpuArchitecture",
        or(spec, "cpuArchitecture", "x86_64"),
    );
    let env = json!({"spec": {
        "clusterRef": {"name": cluster, "namespace": cluster}, "pullSecretRef": spec["pullSecretRef"],
        "cpuArchitecture": architecture, "nmStateConfigLabelSelector": {"matchLabels": {"nmstate-label": name}},
    }});
    let mut host = json!({
        "metadata": {
            "labels": {infra_env::LABEL: name, "cluster.open-cluster-management.io/backup": "cluster-activation"},
            "annotations": {
                "inspect.metal3.io": node.text("ironicInspect"),
                "bmac.agent-install.openshift.io/hostname": node["hostName"],
                "bmac.agent-install.openshift.io/role": or(node, "role", "master"),
            },
        },
        "spec": {
            "bmc": {
                "address": node["bmcAddress"], "credentialsName": node.at("bmcCredentialsName.name"),
                "disableCertificateVerification": true,
            },
            "bootMACAddress": node["bootMACAddress"], "bootMode": or(node, "bootMode", "UEFI"), "online": true,
            "automatedCleaningMode": or(node, "automatedCleaningMode", "disabled"), "architecture": architecture,
        },
    });
    if node.has("rootDeviceHints") {
        host["spec"]["rootDeviceHints"] = node["rootDeviceHints"].clone();
    }
    for (key, value) in entries(&node["nodeLabels"]) {
        let key = format!("bmac.agent-install.openshift.io.node-label.{key}");
        host["metadata"]["annotations"][key] = value.clone();
    }
    let mut all = vec![(INFRA_ENV, 1, env), (api::HOST, 3, host)];
    if node.has("nodeNetwork") {
        let body =
            json!({"metadata": {"labels": {"nmstate-label": name}}, "spec": node["nodeNetwork"]});
        all.insert(0, (NMSTATE, 1, body));
    }
    let named = |(kind, wave, body): (Kind, _, _)| (kind, wave, kind.object(namespace, name, body));
    all.into_iter().map(named).collect()
}
