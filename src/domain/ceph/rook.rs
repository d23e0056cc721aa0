//! Rook's objects. They are the same under ODF, which adds the removal template.

use serde_json::{Value, json};
use std::collections::BTreeMap;

use crate::domain::objects::kubernetes::HOSTNAME;
use crate::domain::objects::{Parsed, Raw, ip};
use crate::model::{
    Ceph, CephPool, Kind, Mon, Osd, Pod, RUN_ANNOTATION, RemovalJob, RunId, Time, all_of,
};

pub const MON_ENDPOINTS: &str = "rook-ceph-mon-endpoints";
pub const BUDGET_STATE: &str = "rook-ceph-pdbstatemap";
pub const DAEMONS: &str = "app in (rook-ceph-osd,rook-ceph-mon,rook-ceph-floating-mon)";
pub const REMOVAL_TEMPLATE: &str = "ocs-osd-removal";
pub const REMOVAL_JOB: &str = "ocs-osd-removal-job";
const DEFAULT_BUDGET: &str = "rook-ceph-osd";

/// What one CephCluster's namespace holds. A ConfigMap that is not there is null.
#[derive(Default)]
pub struct Objects {
    pub storage_clusters: Vec<Value>,
    pub deployments: Vec<Value>,
    pub claims: Vec<Value>,
    pub budgets: Vec<Value>,
    /// Its CephBlockPools, CephFilesystems and CephObjectStores.
    pub pool_owners: Vec<Value>,
    /// The node of each volume of a portable OSD, if the volume is tied to one.
    pub volume_nodes: BTreeMap<String, String>,
    pub mon_endpoints: Value,
    pub budget_state: Value,
}

pub fn is_daemon(pod: &Pod) -> bool {
    pod.meta
        .labels
        .get("app")
        .is_some_and(|app| app.starts_with("rook-ceph-"))
}
/// No node holds its data.
pub fn is_external(cluster: &Value) -> bool {
    cluster.flag("/spec/external/enable")
}

fn label<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["labels"][key].as_str()
}

fn called<'a>(objects: &'a [Value], name: &str) -> Option<&'a Value> {
    objects.iter().find(|raw| raw["metadata"]["name"] == name)
}

fn pinned_to(deployment: &Value) -> Option<String> {
    deployment.some_text("/spec/template/spec/nodeSelector/kubernetes.io~1hostname")
}

fn is_ready(deployment: &Value) -> bool {
    deployment.at("/status/readyReplicas").as_u64() > Some(0)
}

/// The volumes of the OSDs that no node selector ties to a node.
pub fn portable_volumes(deployments: &[Value], claims: &[Value]) -> Vec<String> {
    let portable = deployments
        .iter()
        .filter(|own| pinned_to(own).is_none() || label(own, "portable") == Some("true"));
    let volume =
        |own| called(claims, label(own, "ceph.rook.io/pvc")?)?.some_text("/spec/volumeName");
    portable.filter_map(volume).collect()
}

/// The one node that a PersistentVolume is tied to.
pub fn node_of_volume(raw: &Value) -> Option<String> {
    let rules = raw
        .items("/spec/nodeAffinity/required/nodeSelectorTerms")
        .iter()
        .flat_map(|term| term.items("/matchExpressions"));
    let by_node = |rule: &&Value| {
        rule["key"] == HOSTNAME
            || rule.text("/key").ends_with("/node")
            || rule.text("/key").ends_with("/nodename")
    };
    rules
        .filter(by_node)
        .find_map(|rule| rule.some_text("/values/0"))
}

fn osd(deployment: &Value, objects: &Objects) -> Parsed<Osd> {
    let name = deployment.text("/metadata/name");
    let id = label(deployment, "ceph-osd-id").filter(|id| id.parse::<u32>().is_ok());
    // Without ODF the domain is not known, and taking each host for one is the stricter guess.
    let kind = objects
        .storage_clusters
        .iter()
        .find_map(|cluster| cluster.some_text("/status/failureDomain"))
        .unwrap_or("host".into());

    let claim = label(deployment, "ceph.rook.io/pvc").and_then(|own| called(&objects.claims, own));
    let volume = claim.and_then(|claim| claim.some_text("/spec/volumeName"));
    // ODF marks some OSDs as portable whose volumes cannot move.
    let pinned = pinned_to(deployment).filter(|_| label(deployment, "portable") != Some("true"));
    let node = pinned.or_else(|| objects.volume_nodes.get(volume.as_ref()?).cloned());
    let slot = |claim: &Value| {
        ["ceph.rook.io/DeviceSet", "ceph.rook.io/setIndex"]
            .map(|key| label(claim, key).map(String::from))
    };
    let is_beside = |other: &&Value| {
        claim.is_some_and(|own| {
            own != *other && slot(own) == slot(other) && !slot(own).contains(&None)
        })
    };
    Ok(Osd {
        more_volumes: objects
            .claims
            .iter()
            .filter(is_beside)
            .filter_map(|claim| claim.some_text("/spec/volumeName"))
            .collect(),
        device_class: label(deployment, "device-class").map(String::from),
        id: id
            .ok_or(format!("Deployment {name} has no ceph-osd-id"))?
            .into(),
        domain: label(deployment, &format!("topology-location-{kind}"))
            .map(String::from)
            .or(node.clone())
            .unwrap_or(name.into()),
        places: deployment
            .meta()
            .labels
            .into_iter()
            .filter(|(key, _)| key.starts_with("topology-location-"))
            .map(|(_, place)| place)
            .collect(),
        node,
        ready: is_ready(deployment),
        since: Time::parse(
            deployment
                .condition("Available")
                .text("/lastTransitionTime"),
        )
        .unwrap_or_default(),
        claim: claim.map(|claim| claim.meta().target(Kind::PersistentVolumeClaim)),
        volume,
    })
}

/// `data` lists the mons. `mapping` may have some that are gone, and lacks a floating one.
/// The mons that Rook's ConfigMap lists, each with its hostname. Nothing is known of their health.
pub fn listed_mons(mon_endpoints: &Value) -> Parsed<Vec<Mon>> {
    mons(
        &Value::Null,
        &Objects {
            mon_endpoints: mon_endpoints.clone(),
            ..Objects::default()
        },
    )
}

fn mons(cluster: &Value, objects: &Objects) -> Parsed<Vec<Mon>> {
    let mapping: Value =
        serde_json::from_str(objects.mon_endpoints.text("/data/mapping")).unwrap_or_default();
    let listed = objects
        .mon_endpoints
        .text("/data/data")
        .split(',')
        .filter_map(|entry| entry.split_once('='));
    let mut names = Vec::from_iter(listed.map(|(name, _)| name.trim()));
    if names.is_empty() {
        return Err(format!("ConfigMap {MON_ENDPOINTS} lists no mons"));
    }
    names.sort_unstable();
    let on_host_network = cluster.text("/spec/network/provider") == "host"
        || cluster.flag("/spec/network/hostNetwork");
    let out: Vec<_> = objects
        .mon_endpoints
        .text("/data/outOfQuorum")
        .split(',')
        .collect();
    let mon = |name: &str| {
        let place = &mapping["node"][name];
        let deployment = called(&objects.deployments, &format!("rook-ceph-mon-{name}"));
        Mon {
            name: name.into(),
            address: ip(place.text("/Address")).filter(|_| on_host_network),
            node: place.some_text("/Hostname"),
            ready: deployment.is_some_and(is_ready) && !out.contains(&name),
        }
    };
    Ok(names.into_iter().map(mon).collect())
}

/// The pools of a CephBlockPool, a CephFilesystem or a CephObjectStore.
fn pools(owner: &Value) -> Vec<CephPool> {
    let (name, spec) = (owner.text("/metadata/name"), &owner["spec"]);
    let data = spec
        .items("/dataPools")
        .iter()
        .enumerate()
        .map(|(index, pool)| {
            (
                format!(
                    "{name}-{}",
                    pool.some_text("/name").unwrap_or(format!("data{index}"))
                ),
                pool,
            )
        });
    let others = [
        (spec.some_text("/name").unwrap_or(name.into()), spec),
        (format!("{name}-metadata"), &spec["metadataPool"]),
        (format!("{name}.rgw.buckets.data"), &spec["dataPool"]),
    ];
    let pool = |(name, spec): (String, &Value)| {
        let number = |pointer| spec.at(pointer).as_u64().filter(|count| *count > 0);
        let coded = number("/erasureCoded/dataChunks")
            .map(|_| number("/erasureCoded/codingChunks").unwrap_or(0));
        Some(CephPool {
            name,
            redundancy: number("/replicated/size").map(|size| size - 1).or(coded)? as usize,
            by_osd: spec["failureDomain"] == "osd",
            device_class: spec.some_text("/deviceClass"),
        })
    };
    data.chain(others).filter_map(pool).collect()
}

/// Rook's budgets are all that the API shows of where Ceph's data stands.
fn held_back(objects: &Objects) -> Option<String> {
    let names = objects
        .budgets
        .iter()
        .map(|budget| budget.text("/metadata/name"));
    let blocking = all_of(names.filter(|name| name.starts_with("rook-ceph-osd-")));
    match called(&objects.budgets, DEFAULT_BUDGET) {
        _ if !blocking.is_empty() => Some(format!(
            "Rook protects the other failure domains with {blocking}"
        )),
        None => Some(format!("there is no budget {DEFAULT_BUDGET}")),
        Some(budget) => (budget.at("/status/disruptionsAllowed").as_u64() < Some(1))
            .then(|| format!("budget {DEFAULT_BUDGET} allows no eviction")),
    }
}

pub fn ceph(cluster: &Value, objects: &Objects) -> Parsed<Ceph> {
    let status = cluster.at("/status/ceph");
    let details = status["details"].as_object().into_iter().flatten();
    let osds = objects
        .deployments
        .iter()
        .filter(|deployment| label(deployment, "app") == Some("rook-ceph-osd"));
    let has_budgets = cluster.flag("/spec/disruptionManagement/managePodBudgets");
    let rules = called(&objects.budgets, DEFAULT_BUDGET)
        .into_iter()
        .flat_map(|budget| budget.items("/spec/selector/matchExpressions"));
    // A CephCluster that has never started has no daemon, and no list of mons.
    let mons = if objects.deployments.is_empty() {
        Vec::new()
    } else {
        mons(cluster, objects)?
    };
    let wanted_mons = cluster
        .at("/spec/mon/count")
        .as_u64()
        .filter(|count| *count > 0);
    Ok(Ceph {
        namespace: cluster.text("/metadata/namespace").into(),
        checked: Time::parse(status.text("/lastChecked")),
        health: status.text("/health").into(),
        codes: details
            .map(|(code, detail)| (code.clone(), detail.text("/message").into()))
            .collect(),
        osds: osds
            .map(|deployment| osd(deployment, objects))
            .collect::<Parsed<_>>()?,
        wanted_mons: wanted_mons.map_or(mons.len(), |count| count as usize),
        mons,
        claims: objects
            .claims
            .iter()
            .map(|claim| claim.meta().uid)
            .collect(),
        held_back: held_back(objects).filter(|_| has_budgets),
        draining: objects
            .budget_state
            .some_text("/data/draining-failure-domain")
            .filter(|_| has_budgets),
        left_out: (rules.filter(|rule| has_budgets && rule["operator"] == "NotIn"))
            .flat_map(|rule| rule.items("/values"))
            .map(|id| id.text("").into())
            .collect(),
        pools: objects.pool_owners.iter().flat_map(pools).collect(),
    })
}

/// The template's job, if it takes the two parameters where they are known to be.
pub fn removal_template(template: &Value) -> Option<Value> {
    let job = template
        .items("/objects")
        .iter()
        .find(|object| object["kind"] == "Job" && object.text("/metadata/name") == REMOVAL_JOB)?;
    let arguments = job.at("/spec/template/spec/containers/0/args").to_string();
    ["${FAILED_OSD_IDS}", "${FORCE_OSD_REMOVAL}"]
        .iter()
        .all(|parameter| arguments.contains(parameter))
        .then(|| job.clone())
}

/// Forced, since with three failure domains Ceph never calls an OSD safe to destroy. It is never
/// tried twice: by then a new OSD may have one of the IDs.
pub fn removal_job(template: &Value, namespace: &str, ids: &[String], run: &RunId) -> Value {
    let mut job = template.clone();
    for argument in job
        .pointer_mut("/spec/template/spec/containers/0/args")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        *argument = argument
            .text("")
            .replace("${FAILED_OSD_IDS}", &ids.join(","))
            .replace("${FORCE_OSD_REMOVAL}", "true")
            .into();
    }
    job["apiVersion"] = json!("batch/v1");
    job["metadata"] =
        json!({"name": REMOVAL_JOB, "namespace": namespace, "annotations": {RUN_ANNOTATION: run}});
    job["spec"]["backoffLimit"] = json!(0);
    job["spec"]["template"]["spec"]["restartPolicy"] = json!("Never");
    job
}

pub fn job(raw: &Value) -> RemovalJob {
    let meta = raw.meta();
    RemovalJob {
        target: meta.target(Kind::Job),
        run: meta.annotation(RUN_ANNOTATION).map(String::from),
        ended: ["Complete", "Failed"]
            .into_iter()
            .find(|end| raw.is(end))
            .map(|end| {
                Time::parse(raw.condition(end).text("/lastTransitionTime")).unwrap_or_default()
            }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plain Rook: no StorageCluster, an OSD on a whole disk, and a mon on a claim.
    fn plain(budget: Value) -> Objects {
        let labels = json!({"app": "rook-ceph-osd", "ceph-osd-id": "4", "topology-location-host": "n1", "topology-location-zone": "east"});
        let pinned =
            json!({"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": "n1"}}}});
        Objects {
            storage_clusters: Vec::new(),
            deployments: vec![
                json!({"metadata": {"name": "rook-ceph-osd-4", "labels": labels}, "spec": pinned, "status": {"readyReplicas": 1}}),
                json!({"metadata": {"name": "rook-ceph-mon-a"}, "status": {"readyReplicas": 1}}),
                json!({"metadata": {"name": "rook-ceph-mon-b"}, "status": {"readyReplicas": 1}}),
            ],
            claims: Vec::new(),
            pool_owners: Vec::new(),
            volume_nodes: BTreeMap::new(),
            budgets: vec![budget],
            mon_endpoints: json!({"data": {"data": "b=192.0.2.2:3300,a=192.0.2.1:3300", "mapping": r#"{"node":{"a":{"Hostname":"n1"},"b":null}}"#, "outOfQuorum": "a"}}),
            budget_state: Value::Null,
        }
    }

    #[test]
    fn plain_rook_has_each_host_as_a_failure_domain() {
        let found = ceph(&json!({"spec": {"mon": {"count": 3}}}), &plain(Value::Null)).unwrap();
        let osd = &found.osds[0];
        assert_eq!(
            (osd.domain.as_str(), osd.ready, &osd.claim),
            ("n1", true, &None)
        );
        assert_eq!(osd.places, ["n1", "east"]);
        let mons = Vec::from_iter(
            found
                .mons
                .iter()
                .map(|mon| (mon.node.as_deref(), mon.ready)),
        );
        assert_eq!(mons, [(Some("n1"), false), (None, true)]);
        assert_eq!(
            (found.wanted_mons, found.checked, found.held_back),
            (3, None, None)
        );
    }

    #[test]
    fn budgets_show_what_the_status_does_not() {
        let cluster = json!({"spec": {"disruptionManagement": {"managePodBudgets": true}}});
        for (name, allowed, operator, expected) in [
            ("rook-ceph-osd", 1, "In", (false, false)),
            ("rook-ceph-osd", 0, "In", (true, false)),
            ("rook-ceph-osd", 1, "NotIn", (false, true)),
            ("rook-ceph-osd-zone-west", 0, "In", (true, false)),
            ("rook-ceph-mon-pdb", 1, "In", (true, false)),
        ] {
            let budget = json!({"metadata": {"name": name}, "spec": {"selector": {"matchExpressions": [{"operator": operator, "values": ["4"]}]}}, "status": {"disruptionsAllowed": allowed}});
            let found = ceph(&cluster, &plain(budget)).unwrap();
            assert_eq!(
                (found.held_back.is_some(), found.left_out == ["4"]),
                expected,
                "{name}"
            );
        }
    }

    #[test]
    fn the_mons_are_those_of_data_whatever_the_mapping_has() {
        let mut objects = plain(Value::Null);
        let mapping = json!({"node": {"a": {"Hostname": "n1", "Address": "192.0.2.1"}, "gone": {"Hostname": "n9"}}});
        objects.mon_endpoints = json!({"data": {"data": "a=192.0.2.1:3300,c=192.0.2.3:3300", "mapping": mapping.to_string()}});
        objects.deployments[2] = json!({"metadata": {"name": "rook-ceph-mon-c", "labels": {"app": "rook-ceph-floating-mon"}}, "status": {"readyReplicas": 1}});
        let mons = |cluster| {
            Vec::from_iter(
                ceph(&cluster, &objects)
                    .unwrap()
                    .mons
                    .into_iter()
                    .map(|mon| (mon.name, mon.ready, mon.address)),
            )
        };
        assert_eq!(
            mons(Value::Null),
            [("a".into(), true, None), ("c".into(), true, None)]
        );
        assert_eq!(
            mons(json!({"spec": {"network": {"provider": "host"}}}))[0].2,
            ip("192.0.2.1")
        );
        assert!(DAEMONS.contains(label(&objects.deployments[2], "app").unwrap()));
    }

    #[test]
    fn a_portable_osd_is_on_the_node_of_its_volume_and_has_the_other_claims_of_its_slot() {
        let mut objects = plain(Value::Null);
        let labels = json!({"app": "rook-ceph-osd", "ceph-osd-id": "4", "portable": "true", "ceph.rook.io/pvc": "data-0"});
        objects.deployments[0] = json!({"metadata": {"labels": labels}});
        let claim = |name: &str, index: &str| {
            json!({
                "metadata": {"name": name, "labels": {"ceph.rook.io/DeviceSet": "set", "ceph.rook.io/setIndex": index}},
                "spec": {"volumeName": format!("pv-{name}")},
            })
        };
        objects.claims = vec![
            claim("data-0", "0"),
            claim("wal-0", "0"),
            claim("wal-1", "1"),
        ];
        assert_eq!(
            portable_volumes(&objects.deployments, &objects.claims),
            ["pv-data-0"]
        );
        objects.volume_nodes.insert("pv-data-0".into(), "n2".into());
        let osd = ceph(&Value::Null, &objects).unwrap().osds.remove(0);
        assert_eq!(
            (osd.node.as_deref(), &osd.more_volumes[..]),
            (Some("n2"), &["pv-wal-0".to_string()][..])
        );
    }

    #[test]
    fn every_kind_of_pool_says_how_many_osds_it_can_lose() {
        let of = |spec| {
            Vec::from_iter(
                pools(&json!({"metadata": {"name": "p"}, "spec": spec}))
                    .into_iter()
                    .map(|pool| (pool.name, pool.redundancy)),
            )
        };
        let copies = |size| json!({"replicated": {"size": size}, "erasureCoded": {"dataChunks": 0, "codingChunks": 0}});
        assert_eq!(of(copies(1)), [("p".into(), 0)]);
        let coded = json!({"erasureCoded": {"dataChunks": 4, "codingChunks": 2}});
        assert_eq!(
            of(json!({"metadataPool": copies(3), "dataPools": [coded]})),
            [("p-data0".into(), 2), ("p-metadata".into(), 2)]
        );
        assert_eq!(
            of(json!({"dataPool": copies(2)})),
            [("p.rgw.buckets.data".into(), 1)]
        );
    }

    #[test]
    fn what_is_not_recognised_is_an_error() {
        let mut objects = plain(Value::Null);
        objects.mon_endpoints = Value::Null;
        assert!(
            ceph(&Value::Null, &objects)
                .unwrap_err()
                .contains("lists no mons")
        );
        objects = plain(Value::Null);
        objects.deployments[0]["metadata"]["labels"]["ceph-osd-id"] = json!("4,5");
        assert!(
            ceph(&Value::Null, &objects)
                .unwrap_err()
                .contains("no ceph-osd-id")
        );
        let job = json!({"kind": "Job", "metadata": {"name": REMOVAL_JOB}, "spec": {"template": {"spec": {"containers": [{"args": ["${FAILED_OSD_IDS}"]}]}}}});
        assert_eq!(removal_template(&json!({"objects": [job]})), None);
    }
}
