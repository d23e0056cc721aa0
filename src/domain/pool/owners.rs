//! Cluster API's pools, and the objects above them that hold their counts.

use serde_json::{Value, json};

use super::cluster_api::PAUSED;
use super::control_plane;
use crate::domain::objects::patch::Patch;
use crate::domain::objects::{Parsed, Raw};
use crate::model::{Kind, Labels, Meta, OnDelete, Pool, Selector, all_of, parse_label};

const SKIP_PREFLIGHT: &str = "machineset.cluster.x-k8s.io/skip-preflight-checks";
const SCALERS: [&str; 2] = [
    "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size",
    "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size",
];
const TOPOLOGY_NAME: &str = "topology.cluster.x-k8s.io/deployment-name";
const TOPOLOGY_GROUPS: &str = "/spec/topology/workers/machineDeployments";
const EKSA_GROUPS: &str = "/spec/workerNodeGroupConfigurations";

/// The raw objects above a cluster's Machines.
pub struct Owners<'a> {
    pub cluster: &'a Value,
    pub deployments: &'a [Value],
    pub sets: &'a [Value],
    pub control_planes: &'a [Value],
    pub eks_anywhere: &'a [Value],
    pub templates: &'a [Value],
}

fn groups(kind: Kind) -> (&'static str, &'static str) {
    match kind {
        Kind::EksaCluster => (EKSA_GROUPS, "count"),
        _ => (TOPOLOGY_GROUPS, "replicas"),
    }
}

/// A pool's count in its owner's list. An autoscaled pool has none there.
fn listed_count(kind: Kind, owner: &Value, entry: &str) -> Option<u32> {
    let (list, key) = groups(kind);
    let group = owner
        .items(list)
        .iter()
        .find(|group| group["name"] == entry)?;
    let autoscaled = group["autoscalingConfiguration"].is_object();
    u32::try_from(group[key].as_u64().filter(|_| !autoscaled)?).ok()
}

impl Owners<'_> {
    /// Why a MachineSet would make no Machine: the preflight checks of Cluster API 1.9 and later.
    fn stalled(&self, set: &Value) -> Option<String> {
        let meta = set.meta();
        let skipped: Vec<_> = meta
            .annotation(SKIP_PREFLIGHT)
            .unwrap_or_default()
            .split(',')
            .map(str::trim)
            .collect();
        let control_plane = self
            .control_planes
            .first()
            .filter(|_| !skipped.contains(&"All"))?;
        let (wanted, own) = (
            control_plane.some_text("/spec/version")?,
            set.text("/spec/template/spec/version"),
        );
        let differs = |other: &str| !other.is_empty() && other != wanted;
        let minor = |version: &str| version.split('.').nth(1)?.parse::<i64>().ok();
        let behind = minor(&wanted)
            .zip(minor(own))
            .map_or(0, |(wanted, own)| wanted - own);
        let topology = self.cluster.text("/spec/topology/version");
        let kubeadm =
            set.text("/spec/template/spec/bootstrap/configRef/kind") == "KubeadmConfigTemplate";
        let upgrading = differs(control_plane.text("/status/version")) || differs(topology);
        let checks = [
            ("ControlPlaneIsStable", upgrading),
            ("KubernetesVersionSkew", !(0..=3).contains(&behind)),
            ("KubeadmVersionSkew", kubeadm && behind != 0),
            (
                "ControlPlaneVersionSkew",
                !topology.is_empty() && differs(own),
            ),
        ];
        let (check, _) = checks
            .into_iter()
            .find(|(check, fails)| *fails && !skipped.contains(check))?;
        Some(match check {
            "ControlPlaneIsStable" => format!("the control plane is being upgraded ({check})"),
            _ => format!("it has version {own} and the control plane has {wanted} ({check})"),
        })
    }

    fn host_selector(&self, pool: &Value) -> Parsed<Selector> {
        let places = ["template/spec", "machineTemplate", "machineTemplate/spec"];
        let name = places
            .iter()
            .find_map(|place| pool.some_text(&format!("/spec/{place}/infrastructureRef/name")));
        let template = self
            .templates
            .iter()
            .find(|template| template.some_text("/metadata/name") == name);
        template.map_or(Ok(Selector::default()), |template| {
            template.typed("/spec/template/spec/hostSelector")
        })
    }

    fn pool(&self, kind: Kind, raw: &Value) -> Parsed<Pool> {
        let meta = raw.meta();
        let named = |why| format!("{}: {why}", meta.target(kind));
        let paused = |meta: &Meta| meta.annotations.contains_key(PAUSED);
        let scaler = |key: &&str| Some((key.to_string(), meta.annotation(key)?.to_string()));
        let obstacle = if self.cluster.flag("/spec/paused") || paused(&self.cluster.meta()) {
            Some("its Cluster is paused".into())
        } else {
            paused(&meta).then(|| "it is paused".into())
        };
        let is_control_plane = kind == Kind::KubeadmControlPlane;
        let obstacle =
            obstacle.or(control_plane::rollout(self.cluster, raw).filter(|_| is_control_plane));
        Ok(Pool {
            target: meta.target(kind),
            // A MachineDeployment passes its version and annotations on to its set.
            stalled: self.stalled(raw).filter(|_| !is_control_plane),
            deferred: None,
            on_delete: None,
            unsaved_file: control_plane::unsaved_keys(raw),
            control_plane: is_control_plane,
            owns: vec![meta.uid.clone()],
            owner: meta.target(kind),
            entry: None,
            count: raw
                .typed::<Option<u32>>("/spec/replicas")
                .map_err(named)?
                .unwrap_or(1),
            obstacle,
            scalers: SCALERS.iter().filter_map(scaler).collect(),
            host_selector: self.host_selector(raw).map_err(named)?,
            bare_metal: false,
            user_data: String::new(),
            labels: declared_labels(raw),
            taints: Vec::new(),
            meta,
        })
    }

    /// The object above a MachineDeployment that would put its count back, with the pool's name there.
    fn true_owner(&self, deployment: &Meta) -> Option<(Kind, &Value, String)> {
        if deployment
            .labels
            .contains_key("topology.cluster.x-k8s.io/owned")
        {
            let entry = deployment.labels.get(TOPOLOGY_NAME)?;
            return Some((Kind::CapiCluster, self.cluster, entry.clone()));
        }
        let name = self.cluster.text("/metadata/name");
        let eksa = self
            .eks_anywhere
            .iter()
            .find(|eksa| eksa.text("/metadata/name") == name)?;
        let entry = deployment.name.strip_prefix(name)?.strip_prefix('-')?;
        Some((Kind::EksaCluster, eksa, entry.into()))
    }

    fn deployment(&self, raw: &Value) -> Parsed<Pool> {
        let mut pool = self.pool(Kind::MachineDeployment, raw)?;
        let owned = |set: &&Value| {
            set.meta()
                .owners
                .iter()
                .any(|owner| owner.uid == pool.meta.uid)
        };
        let sets: Vec<_> = self.sets.iter().filter(owned).collect();
        let busy = Vec::from_iter(sets.iter().copied().filter(|set| {
            ["/spec/replicas", "/status/replicas"]
                .iter()
                .any(|count| set.typed::<u32>(count) != Ok(0))
        }));
        // v1beta1's place for the strategy, then v1beta2's.
        let is_on_delete = ["/spec/strategy/type", "/spec/rollout/strategy/type"]
            .iter()
            .any(|place| raw.text(place) == "OnDelete");
        let (template, is_mixed) = (described_template(raw), busy.len() > 1);
        let outdated = Vec::from_iter(
            busy.iter()
                .filter(|set| described_template(set) != template)
                .map(|set| set.meta().uid),
        );
        pool.on_delete = (is_on_delete && (is_mixed || !outdated.is_empty())).then_some(OnDelete {
            template,
            outdated,
            is_mixed,
        });
        let mut obstacles = vec![
            (is_mixed && !is_on_delete).then(|| "it is in the middle of a rollout".to_string()),
        ];
        obstacles.push(
            sets.iter()
                .any(|set| set.meta().annotations.contains_key(PAUSED))
                .then(|| "its MachineSet is paused".into()),
        );
        pool.owns.extend(sets.iter().map(|set| set.meta().uid));
        let entry = pool.meta.labels.get(TOPOLOGY_NAME);
        let mut declared = self
            .cluster
            .items(TOPOLOGY_GROUPS)
            .iter()
            .filter(|group| entry.is_some_and(|entry| group["name"] == entry.as_str()));
        let autoscaled = declared.any(|group| {
            SCALERS
                .iter()
                .any(|key| group["metadata"]["annotations"][key].is_string())
        });
        obstacles.push(autoscaled.then(|| "its Cluster's topology would put the autoscaler's annotations back; take them off there for now".into()));
        if let Some((kind, owner, entry)) = self.true_owner(&pool.meta)
            && let Some(count) = listed_count(kind, owner, &entry)
        {
            let (meta, own) = (owner.meta(), pool.count);
            let paused = meta
                .annotations
                .contains_key("anywhere.eks.amazonaws.com/paused");
            obstacles.push(paused.then(|| "its EKS Anywhere Cluster is paused".into()));
            obstacles.push((count != own).then(|| {
                format!(
                    "it has {own} replicas, where {} says {count}",
                    meta.target(kind)
                )
            }));
            // The topology controller leaves a MachineDeployment alone until its upgrade begins.
            let (has, wanted) = (
                raw.text("/spec/template/spec/version"),
                owner.text("/spec/topology/version"),
            );
            pool.deferred = (!wanted.is_empty() && has != wanted).then(|| {
                format!("it has version {has}, and its upgrade to {wanted} is pending or deferred")
            });
            (pool.owner, pool.entry, pool.count) = (meta.target(kind), Some(entry), count);
        }
        pool.obstacle = pool.obstacle.or(obstacles.into_iter().flatten().next());
        Ok(pool)
    }

    pub fn pools(&self) -> Parsed<Vec<Pool>> {
        let lone_sets = self.sets.iter().filter(|set| {
            set.meta()
                .controller()
                .is_none_or(|o| o.kind != "MachineDeployment")
        });
        (self.deployments.iter().map(|raw| self.deployment(raw)))
            .chain(lone_sets.map(|raw| self.pool(Kind::CapiMachineSet, raw)))
            .chain(
                self.control_planes
                    .iter()
                    .map(|raw| self.pool(Kind::KubeadmControlPlane, raw)),
            )
            .collect()
    }
}

/// What the Machines of a MachineDeployment or a MachineSet are made from.
fn described_template(raw: &Value) -> String {
    let spec = raw.at("/spec/template/spec");
    let references = [
        spec.at("/infrastructureRef"),
        spec.at("/bootstrap/configRef"),
    ];
    let named = references
        .iter()
        .filter(|own| own.is_object())
        .map(|own| format!("{} {}", own.text("/kind"), own.text("/name")));
    all_of(
        named.chain(
            spec.some_text("/version")
                .map(|version| format!("Kubernetes {version}")),
        ),
    )
}

/// Labels that a pool tells the autoscaler its nodes have. That puts them on no node.
fn declared_labels(raw: &Value) -> Labels {
    let meta = raw.meta();
    let declared = meta
        .annotation("capacity.cluster-autoscaler.kubernetes.io/labels")
        .unwrap_or_default();
    declared
        .split(',')
        .filter_map(|label| parse_label(label.trim()).ok())
        .collect()
}

/// Changes a pool's count from `from` to `to`, on the pool itself or in its owner's list.
pub fn resize(kind: Kind, raw: &Value, entry: Option<&str>, from: u32, to: u32) -> Patch {
    let Some(entry) = entry else {
        return crate::domain::objects::patch::replicas(raw, from, to);
    };
    if !listed_count(kind, raw, entry).is_some_and(|now| now == from || now == to) {
        return Err(format!("someone else has changed the count of {entry}"));
    }
    let (list, key) = groups(kind);
    let mut items = raw.items(list).to_vec();
    for group in items.iter_mut().filter(|group| group["name"] == entry) {
        group[key] = to.into();
    }
    // A merge patch replaces a whole list; the resourceVersion keeps the others as they are.
    Ok(list
        .rsplit('/')
        .filter(|part| !part.is_empty())
        .fold(Value::from(items), |inner, part| json!({part: inner})))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Why a MachineSet of `version` stalls beside a stable control plane of v1.34.1.
    fn stalled(version: &str, bootstrap: &str, cluster: Value) -> Option<String> {
        let owners = Owners {
            cluster: &cluster,
            deployments: &[],
            sets: &[],
            control_planes: &[json!({"spec": {"version": "v1.34.1"}})],
            eks_anywhere: &[],
            templates: &[],
        };
        let spec = json!({"version": version, "bootstrap": {"configRef": {"kind": bootstrap}}});
        owners.stalled(&json!({"spec": {"template": {"spec": spec}}}))
    }

    #[test]
    fn each_version_skew_that_stalls_a_machine_set_is_named() {
        let topology = json!({"spec": {"topology": {"version": "v1.34.1"}}});
        let (kubeadm, other, plain) = ("KubeadmConfigTemplate", "Other", json!({}));
        for (stalls, passes, bootstrap, cluster, check) in [
            ("v1.30.0", "v1.31.0", other, &plain, "KubernetesVersionSkew"),
            ("v1.35.0", "v1.34.9", other, &plain, "KubernetesVersionSkew"),
            ("v1.33.0", "v1.34.0", kubeadm, &plain, "KubeadmVersionSkew"),
            (
                "v1.34.0",
                "v1.34.1",
                other,
                &topology,
                "ControlPlaneVersionSkew",
            ),
        ] {
            let why = stalled(stalls, bootstrap, cluster.clone()).unwrap_or_default();
            assert!(why.contains(check), "{stalls}: {why}");
            assert_eq!(stalled(passes, bootstrap, cluster.clone()), None);
        }
    }
}
