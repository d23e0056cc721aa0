//! `--replay`: a real cluster's objects, from gzipped JSON Lists, loaded onto the lab's nodes.

use super::{patiently, put, put_status};
use crate::{
    api::{self, Kind},
    object::{MASTER, Object, entries, unset},
    world::{Lab, OPENSHIFT_ETCD},
};
use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
};

/// Owners come before what they own.
const KINDS: [Kind; 13] = [
    api::NAMESPACE,
    api::CLUSTER_OPERATOR,
    api::POOL,
    api::HEALTH_CHECK,
    api::CSI_NODE,
    api::kind(
        "operators.coreos.com/v1alpha1",
        "CatalogSource",
        "catalogsources",
    ),
    api::kind("batch/v1", "CronJob", "cronjobs"),
    api::kind("batch/v1", "Job", "jobs"),
    api::DEPLOYMENT,
    api::kind("apps/v1", "ReplicaSet", "replicasets"),
    api::DAEMON_SET,
    api::kind("apps/v1", "StatefulSet", "statefulsets"),
    api::BUDGET,
];
const PRIORITY_CLASS: Kind = api::kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses");

/// Pairs of the recorded name of a node and its name in the lab.
type Names = [(String, String)];

/// A kind with no file has no objects.
fn read(dir: &Path, kind: Kind, names: &Names) -> Result<Vec<Value>> {
    let path = dir.join(format!("{}.json.gz", kind.plural));
    if kind != api::NODE && !path.exists() {
        return Ok(Vec::new());
    }
    let unreadable = || format!("cannot read {}", path.display());
    let file = std::fs::File::open(&path).with_context(unreadable)?;
    let text =
        std::io::read_to_string(flate2::read::GzDecoder::new(file)).with_context(unreadable)?;
    let text = names
        .iter()
        .fold(text, |text, (old, new)| text.replace(old, new));
    let list: Value = serde_json::from_str(&text).with_context(unreadable)?;
    Ok(list.items("items").to_vec())
}

/// The masters' names and the workers', each in order.
fn nodes(dir: &Path) -> Result<[Vec<String>; 2]> {
    let mut nodes = read(dir, api::NODE, &[])?;
    nodes.sort_by(|a, b| a.name().cmp(b.name()));
    Ok([true, false].map(|master| {
        let own = nodes
            .iter()
            .filter(|node| node.label(MASTER).is_some() == master);
        own.map(|node| node.name().to_owned()).collect()
    }))
}

/// How many masters and workers the lab needs.
pub fn size(dir: &Path) -> Result<(u8, u8)> {
    let [masters, workers] = nodes(dir)?.map(|names| names.len());
    ensure!(
        (3..=5).contains(&masters) && workers <= 220,
        "--replay needs 3 to 5 masters and at most 220 workers, and this has {masters} and {workers}"
    );
    Ok((masters as u8, workers as u8))
}

/// The lab's UIDs, by kind, namespace and name.
#[derive(Default)]
struct Owners(HashMap<[String; 3], Value>);

impl Owners {
    fn add(&mut self, object: &Value) {
        let key = [object.text("kind"), object.namespace(), object.name()].map(String::from);
        self.0.insert(key, object.at("metadata.uid").clone());
    }

    fn uid(&self, namespace: &str, reference: &Value) -> Option<&Value> {
        let key = |namespace| {
            [reference.text("kind"), namespace, reference.text("name")].map(String::from)
        };
        self.0.get(&key(namespace)).or_else(|| self.0.get(&key("")))
    }

    /// The object as it can be created. An owner that the recording lacks is left out, since the
    /// garbage collector would take it for deleted.
    fn fresh(&self, kind: Kind, recorded: &Value) -> Value {
        let mut spec = recorded["spec"].clone();
        match kind.name {
            "Pod" => make_playable(&mut spec),
            "Deployment" | "ReplicaSet" => make_playable(&mut spec["template"]["spec"]),
            // Their pods have the revision hashes of another Kubernetes.
            "DaemonSet" | "StatefulSet" => {
                make_playable(&mut spec["template"]["spec"]);
                spec["updateStrategy"] = json!({"type": "OnDelete"});
            }
            "Job" => spec["manualSelector"] = json!(true),
            _ => {}
        }
        let known = recorded
            .items("metadata.ownerReferences")
            .iter()
            .filter_map(|reference| {
                let mut own = reference.clone();
                own["uid"] = self.uid(recorded.namespace(), reference)?.clone();
                Some(own)
            });
        let mut metadata =
            json!({"ownerReferences": known.collect::<Vec<_>>(), "labels": {}, "annotations": {}});
        for field in ["labels", "annotations"] {
            entries(&recorded["metadata"][field])
                .for_each(|(key, value)| metadata[field][key] = value.clone());
        }
        if kind == api::NAMESPACE {
            metadata["labels"]["pod-security.kubernetes.io/enforce"] = json!("privileged");
        }
        kind.object(
            recorded.namespace(),
            recorded.name(),
            json!({"metadata": metadata, "spec": spec}),
        )
    }
}

/// Gives a pod an image that the lab's nodes can pull, and leaves its priority to admission.
fn make_playable(spec: &mut Value) {
    for container in spec["containers"].as_array_mut().into_iter().flatten() {
        container["image"] = json!("mirror.example.test/apps/replay:1");
    }
    unset(spec, "priority");
    unset(spec, "preemptionPolicy");
}

/// Creates an object, in place of the lab's own of that name.
async fn create(lab: Lab, kind: Kind, recorded: &Value, owners: &Owners) -> Result<Value> {
    let object = owners.fresh(kind, recorded);
    // Their selectors cannot be changed.
    if [api::DEPLOYMENT, api::DAEMON_SET].contains(&kind) {
        let delete = || {
            lab.api.send(
                lab.api
                    .request(reqwest::Method::DELETE, &kind.path_of(&object)),
            )
        };
        patiently(async || api::tolerate(404, delete().await)).await?;
    }
    let stored = put(lab, kind, object.namespace(), object.name(), object.clone()).await?;
    match kind.name {
        "ClusterOperator" => put_status(lab, kind, &stored, recorded["status"].clone()).await,
        "Pod" if recorded.text("status.phase") == "Succeeded" => {
            put_status(lab, kind, &stored, json!({"phase": "Succeeded"})).await
        }
        _ => Ok(stored),
    }
}

async fn create_all(
    lab: Lab,
    kind: Kind,
    recorded: &[Value],
    owners: &Owners,
) -> Result<Vec<Value>> {
    let creations: Vec<_> = recorded
        .iter()
        .map(|object| create(lab, kind, object, owners))
        .collect();
    stream::iter(creations).buffered(8).try_collect().await
}

pub async fn load(lab: Lab, dir: &Path) -> Result<()> {
    let own = lab.servers.iter().filter(|server| server.pool.is_some());
    let mut names: Vec<_> = nodes(dir)?
        .concat()
        .into_iter()
        .zip(own.map(|server| server.node.clone()))
        .collect();
    // One name may be the start of another.
    names.sort_by_key(|(old, _)| std::cmp::Reverse(old.len()));

    let mut owners = Owners::default();
    owners.add(
        &patiently(|| {
            lab.api
                .get("/apis/config.openshift.io/v1/clusterversions/version")
        })
        .await?,
    );
    for node in read(dir, api::NODE, &names)? {
        let metadata = json!({"labels": node.at("metadata.labels"), "annotations": node.at("metadata.annotations")});
        let patch = json!({"metadata": metadata});
        patiently(|| lab.api.merge(api::NODE, &node, "lab", &patch)).await?;
        let path = api::NODE.path_of(&node);
        owners.add(&patiently(|| lab.api.get(&path)).await?);
    }
    let mut pods = read(dir, api::POD, &names)?;
    // The lab's own etcd has these.
    pods.retain(|pod| {
        pod.namespace() != OPENSHIFT_ETCD
            || pod.controller().is_none_or(|owner| owner["kind"] != "Node")
    });
    let classes: BTreeMap<_, _> = pods
        .iter()
        .map(|pod| {
            (
                pod.text("spec.priorityClassName"),
                pod.number("spec.priority"),
            )
        })
        .collect();
    for (name, value) in classes
        .into_iter()
        .filter(|(name, _)| !name.is_empty() && !name.starts_with("system-"))
    {
        put(lab, PRIORITY_CLASS, "", name, json!({"value": value})).await?;
    }
    for kind in KINDS {
        let recorded = read(dir, kind, &names)?;
        // A must-gather has some objects of namespaces that it leaves out.
        for name in recorded
            .iter()
            .map(Object::namespace)
            .filter(|name| !name.is_empty())
        {
            if owners
                .uid("", &json!({"kind": api::NAMESPACE.name, "name": name}))
                .is_none()
            {
                owners.add(&put(lab, api::NAMESPACE, "", name, json!({})).await?);
            }
        }
        let created = create_all(lab, kind, &recorded, &owners).await?;
        created.iter().for_each(|object| owners.add(object));
    }
    // The recording has no ConfigMaps, and installer and pruner pods belong to some.
    for pod in &pods {
        for owner in pod.items("metadata.ownerReferences") {
            if owner["kind"] == api::CONFIG_MAP.name && owners.uid(pod.namespace(), owner).is_none()
            {
                owners.add(
                    &put(
                        lab,
                        api::CONFIG_MAP,
                        pod.namespace(),
                        owner.text("name"),
                        json!({}),
                    )
                    .await?,
                );
            }
        }
    }
    create_all(lab, api::POD, &pods, &owners).await?;
    let returning = pods.iter().filter_map(|pod| successor(pod, &pods));
    let returning: Vec<_> = returning.map(|pod| owners.fresh(api::POD, &pod)).collect();
    lab.memory().returning.extend(returning);
    Ok(())
}

/// What an operator makes when this pod is gone: a catalog anywhere, and the pruner of the latest
/// revision on the same node.
fn successor(pod: &Value, all: &[Value]) -> Option<Value> {
    let owner = |pod: &Value| pod.at("metadata.ownerReferences")[0].clone();
    let revision = |pod: &Value| {
        owner(pod)
            .text("name")
            .strip_prefix("revision-status-")?
            .parse::<u64>()
            .ok()
    };
    let mut successor = pod.clone();
    if owner(pod)["kind"] == "CatalogSource" {
        unset(&mut successor["spec"], "nodeName");
        return Some(successor);
    }
    let latest = all
        .iter()
        .filter(|other| other.namespace() == pod.namespace())
        .filter_map(revision)
        .max();
    (pod.label("app") == Some("pruner") && revision(pod) == latest).then_some(successor)
}
