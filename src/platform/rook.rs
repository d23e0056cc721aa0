//! Rook's objects. They are the same under ODF, which adds the removal template.

use serde_json::{Value, json};

use super::json::{Parsed, Raw};
use crate::model::{Ceph, Kind, Mon, Osd, Pod, RUN_ANNOTATION, RemovalJob, RunId, Time, all_of};

pub const MON_ENDPOINTS: &str = "rook-ceph-mon-endpoints";
pub const BUDGET_STATE: &str = "rook-ceph-pdbstatemap";
pub const DAEMONS: &str = "app in (rook-ceph-osd,rook-ceph-mon)";
pub const REMOVAL_TEMPLATE: &str = "ocs-osd-removal";
pub const REMOVAL_JOB: &str = "ocs-osd-removal-job";
const DEFAULT_BUDGET: &str = "rook-ceph-osd";

/// What one CephCluster's namespace holds. A ConfigMap that is not there is null.
pub struct Objects {
    pub storage_clusters: Vec<Value>,
    pub deployments: Vec<Value>,
    pub claims: Vec<Value>,
    pub budgets: Vec<Value>,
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

fn osd(deployment: &Value, objects: &Objects) -> Parsed<Osd> {
    let name = deployment.text("/metadata/name");
    let id = label(deployment, "ceph-osd-id").filter(|id| id.parse::<u32>().is_ok());
    // Without ODF the domain is not known, and taking each host for one is the stricter guess.
    let kind = objects
        .storage_clusters
        .iter()
        .find_map(|cluster| cluster.some_text("/status/failureDomain"))
        .unwrap_or("host".into());
    let node = pinned_to(deployment).filter(|_| label(deployment, "portable") != Some("true"));
    let claim = label(deployment, "ceph.rook.io/pvc").and_then(|own| called(&objects.claims, own));
    Ok(Osd {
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
        volume: claim.and_then(|claim| claim.some_text("/spec/volumeName")),
    })
}

fn mons(objects: &Objects) -> Parsed<Vec<Mon>> {
    let mapping: Value =
        serde_json::from_str(objects.mon_endpoints.text("/data/mapping")).unwrap_or_default();
    let listed = mapping["node"]
        .as_object()
        .ok_or(format!("ConfigMap {MON_ENDPOINTS} lists no mons"))?;
    let out: Vec<_> = objects
        .mon_endpoints
        .text("/data/outOfQuorum")
        .split(',')
        .collect();
    let mon = |(name, place): (&String, &Value)| {
        let deployment = called(&objects.deployments, &format!("rook-ceph-mon-{name}"));
        Mon {
            name: name.clone(),
            node: place.some_text("/Hostname"),
            ready: deployment.is_some_and(is_ready) && !out.contains(&name.as_str()),
        }
    };
    Ok(listed.iter().map(mon).collect())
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
    let mut rules = called(&objects.budgets, DEFAULT_BUDGET)
        .into_iter()
        .flat_map(|budget| budget.items("/spec/selector/matchExpressions"));
    // A CephCluster that has never started has no daemon, and no list of mons.
    let mons = if objects.deployments.is_empty() {
        Vec::new()
    } else {
        mons(objects)?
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
        leaves_osds_out: has_budgets && rules.any(|rule| rule["operator"] == "NotIn"),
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
            budgets: vec![budget],
            mon_endpoints: json!({"data": {"mapping": r#"{"node":{"a":{"Hostname":"n1"},"b":null}}"#, "outOfQuorum": "a"}}),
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
            let budget = json!({"metadata": {"name": name}, "spec": {"selector": {"matchExpressions": [{"operator": operator}]}}, "status": {"disruptionsAllowed": allowed}});
            let found = ceph(&cluster, &plain(budget)).unwrap();
            assert_eq!(
                (found.held_back.is_some(), found.leaves_osds_out),
                expected,
                "{name}"
            );
        }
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
