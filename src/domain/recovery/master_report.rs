//! What the output of a master's inspection means.

use std::collections::BTreeMap;
use std::net::IpAddr;

use itertools::Itertools;
use serde_json::Value;

use crate::domain::objects::{ETCD_NAMESPACE, Parsed, Raw, url_ip};
use crate::model::{
    ApiServer, Container, EtcdManifest, Fingerprint, Master, MasterReport, NodeName,
    RecordedIndexes, Script, ScriptState, Time,
};

/// From the controller manager's manifest, on a master or in a backup.
pub fn fingerprint(manifest: &str) -> Option<Fingerprint> {
    let pod: Value = serde_saphyr::from_str(manifest).ok()?;
    let containers = pod.items("/spec/containers");
    let mut words = containers
        .iter()
        .flat_map(|container| container.items("/args"))
        .flat_map(|argument| argument.text("").split_whitespace());
    Some(Fingerprint {
        cluster: words
            .find_map(|word| word.strip_prefix("--cluster-name="))?
            .into(),
        images: containers
            .iter()
            .map(|container| container.text("/image").into())
            .collect(),
    })
}

/// From lines such as `export NODE_m_1_IP="192.0.2.1"`. A voter whose Node has gone has no name.
fn masters<'a>(env: impl Iterator<Item = &'a str>) -> Vec<Master> {
    let pair = |line: &'a str| line.strip_prefix("export ")?.split_once('=');
    let env: BTreeMap<_, _> = env
        .filter_map(pair)
        .map(|(key, value)| (key, value.trim_matches(['"', '[', ']'])))
        .collect();
    let voters: Vec<_> = env
        .get("ALL_ETCD_ENDPOINTS")
        .into_iter()
        .flat_map(|all| all.split(','))
        .filter_map(url_ip)
        .collect();
    let named = env.iter().filter_map(|(key, name)| {
        let address = env.get(format!("{}_IP", key.strip_suffix("_ETCD_NAME")?).as_str())?;
        Some((address.parse().ok()?, name.parse().ok()?))
    });
    let mut all: BTreeMap<IpAddr, NodeName> = voters
        .iter()
        .map(|address| (*address, NodeName::trusted(address.to_string())))
        .collect();
    all.extend(named);
    all.into_iter()
        .map(|(address, name)| Master {
            name,
            address,
            voter: voters.contains(&address),
            destination: address.to_string(),
            server: None,
            machine_id: None,
        })
        .collect()
}

fn recorded(text: &str) -> Option<RecordedIndexes> {
    let raw: Value = serde_json::from_str(text).ok()?;
    let entries = raw["raftIndex"].as_object()?.iter();
    Some(RecordedIndexes {
        cluster_id: raw["clusterId"].as_u64()?,
        // Go writes it as `2026-01-02 15:04:05.123 +0000 UTC`.
        created: raw
            .text("/created")
            .get(..19)
            .and_then(|time| Time::parse(&format!("{time}Z"))),
        by_address: entries
            .filter_map(|(url, index)| url_ip(url).zip(index.as_u64()))
            .collect(),
    })
}

/// `None` if the container runtime has not answered.
fn containers(text: &str) -> Option<Vec<Container>> {
    let raw: Value = serde_json::from_str(text).ok()?;
    let container = |own: &Value| {
        let label = |key: &str| {
            own["labels"][format!("io.kubernetes.{key}")]
                .text("")
                .to_owned()
        };
        Container {
            id: own.text("/id").into(),
            name: label("container.name"),
            namespace: label("pod.namespace"),
            pod: label("pod.name"),
        }
    };
    Some(
        raw["containers"]
            .as_array()?
            .iter()
            .map(container)
            .collect(),
    )
}

/// OpenShift's scripts wait for containers by name alone, and with no time limit.
fn is_foreign(container: &Container, has_scripts: bool) -> bool {
    match container.name.as_str() {
        "etcd" | "etcdctl" | "etcd-metrics" | "etcd-readyz" | "etcd-rev" => {
            container.namespace != ETCD_NAMESPACE
        }
        name @ ("kube-apiserver" | "kube-controller-manager" | "kube-scheduler") => {
            !has_scripts && container.namespace != format!("openshift-{name}")
        }
        _ => false,
    }
}

pub fn report(output: &str) -> Parsed<MasterReport> {
    let all = |key: &'static str| {
        output
            .lines()
            .filter_map(move |line| line.strip_prefix(key)?.strip_prefix('='))
    };
    let one = |key| all(key).next().unwrap_or_default().trim();
    let whole = |key| all(key).join("\n");
    let bytes = |key| {
        one(key)
            .parse::<u64>()
            .ok()
            .map(|kilobytes| kilobytes.saturating_mul(1024))
    };
    if one("end") != "yes" {
        return Err("its answer was cut short".into());
    }
    let state = |script: &Script| match one(script.as_str()) {
        "" => None,
        "0" => Some((*script, ScriptState::Succeeded)),
        "running" => Some((*script, ScriptState::Running)),
        _ => Some((*script, ScriptState::Failed)),
    };
    let (containers, has_scripts) = (containers(&whole("containers")), one("scripts") == "yes");
    let may_run = |name: &str| {
        let is_own =
            |own: &Container| own.name == name && own.namespace == format!("openshift-{name}");
        containers.as_ref().is_none_or(|all| all.iter().any(is_own))
    };
    let text = |key| Some(whole(key)).filter(|text| !text.is_empty());
    Ok(MasterReport {
        api: match one("api") {
            "running" => ApiServer::Running,
            _ if may_run("kube-apiserver") => ApiServer::Stopping,
            "aside" => ApiServer::Stopped,
            _ => ApiServer::Absent,
        },
        foreign: containers
            .iter()
            .flatten()
            .filter(|own| is_foreign(own, has_scripts))
            .cloned()
            .collect(),
        machine_id: text("machine"),
        kubelet_renewed: one("renewed").parse().ok().map(Time),
        has_etcd_disk: one("disk") == "own",
        open_recovery: text("recovery"),
        addresses: one("addresses")
            .split_whitespace()
            .flat_map(str::parse)
            .collect(),
        uuid: one("uuid").parse().ok(),
        version: one("release")
            .trim_matches(|c: char| !c.is_ascii_digit())
            .parse()
            .ok(),
        masters: masters(all("env")),
        manifest: match one("manifest") {
            "ordinary" => EtcdManifest::Ordinary,
            "restoring" => EtcdManifest::Restoring,
            "aside" => EtcdManifest::SetAside,
            _ => EtcdManifest::Missing,
        },
        may_run: may_run("etcd"),
        kubelet: one("kubelet") == "active",
        data_bytes: bytes("data"),
        free_bytes: bytes("free").unwrap_or_default(),
        recorded: recorded(&whole("recorded")),
        leftovers: all("leftover").map(String::from).collect(),
        has_scripts,
        is_in_pair: one("pacemaker") == "yes",
        fingerprint: fingerprint(&whole("controller")),
        scripts: Script::ALL.iter().filter_map(state).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masters_are_read_from_the_operators_variables() {
        let output = r#"env=export ALL_ETCD_ENDPOINTS="https://[2001:db8::1]:2379,https://[2001:db8::3]:2379"
env=export NODE_m_1_example_test_ETCD_NAME="m-1.example.test"
env=export NODE_m_1_example_test_IP="[2001:db8::1]"
env=export NODE_m_2_ETCD_NAME="m-2"
env=export NODE_m_2_IP="[2001:db8::2]"
release=OPENSHIFT_VERSION="4.16"
force=running
stop=1
end=yes"#;
        let found = report(output).unwrap();
        let listed = Vec::from_iter(
            found
                .masters
                .iter()
                .map(|master| (master.name.as_str(), master.voter)),
        );
        assert_eq!(
            listed,
            [
                ("m-1.example.test", true),
                ("m-2", false),
                ("2001:db8::3", true)
            ]
        );
        assert_eq!(found.version, "4.16".parse().ok());
        assert_eq!(
            found.scripts,
            [
                (Script::Stop, ScriptState::Failed),
                (Script::Force, ScriptState::Running)
            ]
            .into()
        );
        assert!(
            !found.is_stopped(),
            "a runtime that does not answer proves nothing"
        );
        assert!(report(output.trim_end_matches("end=yes")).is_err());
    }
}
