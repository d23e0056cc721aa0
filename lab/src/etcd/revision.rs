//! What an etcd revision is made of, and when there is a new one. Unless another is named, sources
//! are controllers in cluster-etcd-operator's `pkg/operator/`.

use super::{CLIENT_PORT, members, signer, voters};
use crate::{
    api::{self, Kind},
    delay,
    object::{Object, entries},
    reconcile::until,
    timings,
    world::{Lab, OPENSHIFT_ETCD},
};
use anyhow::Result;
use serde_json::{Map, Value, json};
use std::{sync::Arc, time::Instant};

const ENDPOINTS: &str = "etcd-endpoints";
const POD: &str = "etcd-pod";
const INPUTS: [(Kind, &str); 3] = [
    (api::CONFIG_MAP, POD),
    (api::CONFIG_MAP, ENDPOINTS),
    (api::SECRET, signer::ALL_CERTS),
];

fn stored(lab: Lab, kind: Kind, name: &str) -> Option<Arc<Value>> {
    lab.api.store.get(kind, OPENSHIFT_ETCD, name)
}

async fn write(lab: Lab, name: &str, data: Value) -> Result<()> {
    let config = api::CONFIG_MAP.object(OPENSHIFT_ETCD, name, json!({"data": data}));
    lab.api.ensure(api::CONFIG_MAP, &config).await.map(drop)
}

pub fn endpoints(lab: Lab) -> Value {
    stored(lab, api::CONFIG_MAP, ENDPOINTS).unwrap_or_default()["data"].clone()
}

/// `etcdendpointscontroller`: the voters that have started, by hexadecimal ID.
pub fn wanted_endpoints(lab: Lab) -> Value {
    let started = voters(lab)
        .into_iter()
        .filter(|member| !member.name.is_empty());
    Map::from_iter(started.map(|member| (format!("{:x}", member.id), json!(member.ip())))).into()
}

/// From 4.21, the operator lists the Nodes by name if it cannot list the members.
pub async fn publish_endpoints(lab: Lab) -> Result<()> {
    if !lab.memory().two_voters.member_list_failed {
        return write(lab, ENDPOINTS, wanted_endpoints(lab)).await;
    }
    let nodes = lab.etcd_nodes();
    let entry = |node: &Arc<Value>| {
        (
            node.name().into(),
            json!(node.addresses("InternalIP").first()),
        )
    };
    write(
        lab,
        ENDPOINTS,
        Map::from_iter(nodes.iter().map(entry)).into(),
    )
    .await?;
    lab.memory().two_voters.member_list_failed = false;
    Ok(())
}

/// `targetconfigcontroller`. It follows the endpoints a moment later, so a promotion makes two
/// revisions.
pub async fn publish_pod(lab: Lab, etcd: &Value) -> Result<()> {
    let endpoints = endpoints(lab);
    let mut urls = Vec::from_iter(
        entries(&endpoints).map(|(_, ip)| format!("https://{}:{CLIENT_PORT}", ip.text(""))),
    );
    urls.sort();
    let gap = timings::of(lab, "pod-configuration", 2000);
    {
        let seen = &mut lab.memory().etcd_operator.endpoints_seen;
        match seen {
            Some((known, _)) if known.len() >= urls.len() => *seen = Some((urls.clone(), None)),
            Some((known, since)) if since.is_none_or(|since| since.elapsed() < gap) => {
                since.get_or_insert_with(Instant::now);
                urls.clone_from(known)
            }
            _ => *seen = Some((urls.clone(), None)),
        }
    }
    let nodes = lab.etcd_nodes();
    let address = |node: &Arc<Value>| json!({"name": format!("NODE_{}_IP", node.name().replace(['-', '.'], "_")), "value": node.addresses("InternalIP").first()});
    let mut env = vec![json!({"name": "ALL_ETCD_ENDPOINTS", "value": urls.join(",")})];
    env.extend(nodes.iter().map(address));
    let pod = json!({"kind": "Pod", "spec": {"containers": [{"name": "etcd", "env": env}]}});
    let data = json!({"pod.yaml": pod.to_string(), "forceRedeploymentReason": etcd.text("spec.forceRedeploymentReason")});
    write(lab, POD, data).await
}

/// Whether the revision has a copy of each input as it is now.
pub fn is_current(lab: Lab, revision: u64) -> bool {
    INPUTS.iter().all(|&(kind, name)| {
        let copy = stored(lab, kind, &format!("{name}-{revision}"));
        stored(lab, kind, name)
            .zip(copy)
            .is_some_and(|(input, copy)| input["data"] == copy["data"])
    })
}

/// Copies the inputs for `revision`, and says whether all of them exist
/// (library-go, `pkg/operator/revisioncontroller`).
pub async fn make(lab: Lab, revision: u64) -> Result<bool> {
    for (kind, name) in INPUTS {
        let Some(input) = stored(lab, kind, name) else {
            return Ok(false);
        };
        let copy = kind.object(
            OPENSHIFT_ETCD,
            &format!("{name}-{revision}"),
            json!({"data": input["data"]}),
        );
        lab.api.ensure(kind, &copy).await?;
        if kind == api::SECRET && lab.memory().ready {
            lab.memory()
                .certified
                .insert(revision, signer::addresses(&input));
        }
    }
    Ok(true)
}

/// An installer waits 30 s before it writes the manifest (library-go,
/// `pkg/operator/staticpod/installerpod/cmd.go`). A promotion is real work, which the lab cannot
/// shorten, so beside a learner the pause lasts its real time.
pub async fn installer_pause(lab: Lab, server: &crate::server::Server) {
    let is_waiting = || {
        let own = super::member_on(lab, server).is_some_and(|member| !member.learner);
        own && voters(lab).len() < 3 && members(lab).iter().any(|member| member.learner)
    };
    delay::play(lab, "installer-pause", &server.name, 100).await;
    if !lab.options.fencing_pair {
        until(30, || !is_waiting()).await;
    }
}
