//! Static-pod revisions and their rollout, one node at a time
//! (library-go, `pkg/operator/staticpod/controller/{installer,node}`).

use crate::{
    api::{self, Kind},
    delay, etcd, filesystem,
    object::{Object, condition, set_condition, unset},
    world::{Lab, OPENSHIFT_ETCD},
};
use anyhow::Result;
use serde_json::{Value, json};

pub struct Operand {
    pub name: &'static str,
    pub kind: Kind,
    /// The revision that a new lab is at.
    pub first_revision: u64,
}

impl Operand {
    /// An arbiter runs only etcd.
    pub fn runs_on(&self, pool: &str) -> bool {
        pool == "master" || (pool == "arbiter" && self.kind == api::ETCD)
    }
}

pub const ETCD: Operand = Operand {
    name: "etcd",
    kind: api::ETCD,
    first_revision: 8,
};

pub static OPERANDS: [Operand; 4] = [
    ETCD,
    Operand {
        name: "kube-apiserver",
        kind: api::KUBE_APISERVER,
        first_revision: 11,
    },
    Operand {
        name: "kube-controller-manager",
        kind: api::KUBE_CONTROLLER_MANAGER,
        first_revision: 7,
    },
    Operand {
        name: "kube-scheduler",
        kind: api::KUBE_SCHEDULER,
        first_revision: 6,
    },
];

/// The operator of an operand other than etcd. The API server's configuration lists the voters.
pub async fn operate(lab: Lab, operand: &Operand) -> Result<()> {
    let endpoints = etcd::operator::endpoints(lab);
    let Some(resource) = lab
        .api
        .store
        .get(operand.kind, "", "cluster")
        .filter(|_| !endpoints.is_null())
    else {
        return Ok(());
    };
    let endpoints = (operand.kind == api::KUBE_APISERVER).then_some(endpoints);
    let inputs =
        json!({"reason": resource.text("spec.forceRedeploymentReason"), "endpoints": endpoints});
    advance(lab, operand, &resource, Some(inputs), Vec::new()).await
}

/// Takes one step. `inputs` is what a revision is made of; None while none may be made.
pub async fn advance(
    lab: Lab,
    operand: &Operand,
    resource: &Value,
    inputs: Option<Value>,
    conditions: Vec<Value>,
) -> Result<()> {
    let mut status = resource["status"].clone();
    let masters = if operand.kind == api::ETCD {
        lab.etcd_nodes()
    } else {
        lab.masters()
    };
    let mut latest = status.number("latestAvailableRevision");
    let known = lab.memory().revision_inputs.get(operand.name).cloned();
    if known.is_some() && inputs.is_some() && known != inputs {
        latest += 1;
        if operand.kind == api::ETCD {
            lab.memory().certified.insert(
                latest,
                masters.iter().map(|node| node.name().into()).collect(),
            );
        }
    }

    if let Some(inputs) = inputs
        .as_ref()
        .filter(|inputs| operand.kind == api::ETCD && known.as_ref() != Some(inputs))
    {
        let name = format!("etcd-endpoints-{latest}");
        let copy =
            api::CONFIG_MAP.object(OPENSHIFT_ETCD, &name, json!({"data": inputs["endpoints"]}));
        lab.api.apply(api::CONFIG_MAP, &copy).await?;
    }
    // Entries are keyed by name, so a Node that is replaced unseen inherits the old one's.
    let mut nodes = status.items("nodeStatuses").to_vec();
    nodes.retain(|entry| masters.iter().any(|node| entry["nodeName"] == node.name()));
    let mut listed = true;
    for node in &masters {
        if !nodes.iter().any(|entry| entry["nodeName"] == node.name()) {
            nodes.push(json!({"nodeName": node.name()}));
            listed = false;
        }
    }
    // The CRD refuses a revision on an entry that is new in the same write.
    if listed {
        roll(lab, operand, &mut nodes, latest).await?;
    }

    let behind = nodes
        .iter()
        .filter(|entry| entry.number("currentRevision") != latest)
        .count();
    let progress = format!(
        "{} of {} nodes are at revision {latest}",
        nodes.len() - behind,
        nodes.len()
    );
    let unready: Vec<_> = masters
        .iter()
        .filter(|node| !node.is("Ready"))
        .map(|node| format!("node {:?} not ready", node.name()))
        .collect();
    let message = match unready.as_slice() {
        [] => "All master nodes are ready".into(),
        _ => format!("The master nodes not ready: {}", unready.join(", ")),
    };
    let own = [
        condition("StaticPodsAvailable", true, "", &progress),
        condition(
            "NodeInstallerProgressing",
            behind > 0,
            if behind > 0 {
                ""
            } else {
                "AllNodesAtLatestRevision"
            },
            &progress,
        ),
        condition("NodeInstallerDegraded", false, "", ""),
        condition(
            "NodeControllerDegraded",
            !unready.is_empty(),
            "MasterNodesReady",
            &message,
        ),
    ];
    own.into_iter()
        .chain(conditions)
        .for_each(|condition| set_condition(&mut status, condition));
    status["latestAvailableRevision"] = json!(latest);
    status["nodeStatuses"] = json!(nodes);
    lab.api.set_status(operand.kind, resource, status).await?;
    if let Some(inputs) = inputs {
        lab.memory().revision_inputs.insert(operand.name, inputs);
    }
    Ok(())
}

/// Whether the node's pod is ready at this revision.
fn ready(lab: Lab, operand: &Operand, entry: &Value, revision: u64) -> bool {
    lab.kubelet(entry.text("nodeName")).is_some_and(|server| {
        if operand.kind != api::ETCD {
            return filesystem::revision(server, operand.name) == Some(revision);
        }
        let local = &server.state().etcd;
        local.revision == Some(revision) && (local.healthy || lab.options.fencing_pair)
    })
}

/// On a fencing pair, an installer pod of a former node of this name keeps new ones from running.
fn has_stale_installer(lab: Lab, node: &str) -> bool {
    let created = lab
        .node(node)
        .unwrap_or_default()
        .age("metadata.creationTimestamp");
    lab.options.fencing_pair
        && lab.api.store.all(api::POD).iter().any(|pod| {
            pod.label("app") == Some("installer")
                && pod.text("spec.nodeName") == node
                && pod.age("metadata.creationTimestamp") > created + 2
        })
}
async fn roll(lab: Lab, operand: &Operand, nodes: &mut [Value], latest: u64) -> Result<()> {
    let Some(entry) = nodes
        .iter_mut()
        .find(|entry| entry.number("targetRevision") != 0)
    else {
        // `nodeToStartRevisionWith`: unready nodes go first, so a dead one stalls the rollout.
        let behind = nodes
            .iter_mut()
            .filter(|entry| entry.number("currentRevision") != latest);
        let order = |entry: &&mut Value| {
            let current = entry.number("currentRevision");
            (ready(lab, operand, entry, current), current)
        };
        if let Some(entry) = behind.min_by_key(order) {
            entry["targetRevision"] = json!(latest);
        }
        return Ok(());
    };
    let target = entry.number("targetRevision");
    if ready(lab, operand, entry, target) {
        entry["currentRevision"] = json!(target);
        unset(entry, "targetRevision");
    } else if target < latest {
        entry["targetRevision"] = json!(latest);
    } else if let Some(server) = lab.kubelet(entry.text("nodeName"))
        && !filesystem::has_revision(lab, server, operand.name, target)
        && !has_stale_installer(lab, entry.text("nodeName"))
    {
        delay::play(
            lab,
            &format!("installing {}", operand.name),
            &server.name,
            300,
        )
        .await;
        filesystem::install_revision(lab, server, operand.name, target)?;
        lab.api.store.wake();
    }
    Ok(())
}
