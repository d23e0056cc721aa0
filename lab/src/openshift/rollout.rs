//! Static-pod revisions and their rollout, one node at a time
//! (library-go, `pkg/operator/staticpod/controller/{installer,node}`).

use crate::{
    api::{self, Kind},
    delay, etcd, filesystem,
    object::{Object, condition, set_condition, unset},
    server::Server,
    world::Lab,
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
pub async fn operate(lab: Lab, operand: &'static Operand) -> Result<()> {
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
    let known = lab.memory().revision_inputs.get(operand.name).cloned();
    let is_new = known.is_some_and(|known| known != inputs);
    let latest = resource.number("status.latestAvailableRevision") + u64::from(is_new);
    advance(lab, operand, &resource, latest, Vec::new()).await?;
    lab.memory().revision_inputs.insert(operand.name, inputs);
    Ok(())
}

/// Takes one step towards the revision `latest`.
pub async fn advance(
    lab: Lab,
    operand: &'static Operand,
    resource: &Value,
    latest: u64,
    conditions: Vec<Value>,
) -> Result<()> {
    let mut status = resource["status"].clone();
    let masters = if operand.kind == api::ETCD {
        lab.etcd_nodes()
    } else {
        lab.masters()
    };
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
        roll(lab, operand, &mut nodes, latest);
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
    lab.api
        .set_status(operand.kind, resource, status)
        .await
        .map(drop)
}

/// Whether the node's pod is ready at this revision.
fn ready(lab: Lab, operand: &Operand, entry: &Value, revision: u64) -> bool {
    lab.kubelet(entry.text("nodeName")).is_some_and(|server| {
        if operand.kind != api::ETCD {
            return filesystem::revision(server, operand.name) == Some(revision);
        }
        let is_installed = server.state().etcd.revision == Some(revision);
        is_installed && (lab.options.fencing_pair || etcd::is_ready(lab, server))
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

fn roll(lab: Lab, operand: &'static Operand, nodes: &mut [Value], latest: u64) {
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
        return;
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
        let installer = (operand.name, entry.text("nodeName").to_owned(), target);
        if lab.memory().installers.insert(installer.clone()) {
            tokio::spawn(async move {
                if let Err(error) = install(lab, operand, server, (&installer.1, target)).await {
                    eprintln!("installer on {}: {error:#}", server.name);
                }
                lab.memory().installers.remove(&installer);
                lab.api.store.wake();
            });
        }
    }
}

/// An installer pod. It writes nothing if a newer one has been started for its node meanwhile.
async fn install(
    lab: Lab,
    operand: &Operand,
    server: &Server,
    (node, revision): (&str, u64),
) -> Result<()> {
    delay::play(
        lab,
        &format!("installing {}", operand.name),
        &server.name,
        200,
    )
    .await;
    if operand.kind == api::ETCD {
        etcd::installer_pause(lab, server).await;
    }
    let resource = lab
        .api
        .store
        .get(operand.kind, "", "cluster")
        .unwrap_or_default();
    let is_wanted =
        |entry: &Value| entry["nodeName"] == node && entry.number("targetRevision") == revision;
    if resource.items("status.nodeStatuses").iter().any(is_wanted) && server.state().runs_as(node) {
        filesystem::install_revision(lab, server, operand.name, revision)?;
    }
    Ok(())
}
