//! The etcd static pod of one server: a real process, started and restarted as its manifest asks.

use super::{
    CLIENT_PORT, REBUILDING, briefly, certificate, connect, front, member_on, members, peer_url,
    rebuild, two_voters, voters,
};
use crate::{
    api, delay, filesystem,
    object::{Object, owner_reference},
    options::{Optional, Timings},
    process,
    reconcile::{pause, until},
    server::{Os, Server},
    world::Lab,
};
use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use rustix::process::Signal;
use serde_json::{Value, json};
use std::{fs, net::Ipv4Addr, path::PathBuf};

#[derive(Default)]
pub struct Local {
    process: Option<tokio::process::Child>,
    pub(super) client: Option<etcd_client::Client>,
    /// The member whose data is on the disk.
    pub id: Option<u64>,
    pub(super) cluster_id: u64,
    pub(super) answers: bool,
    /// The Raft index that it was last seen at.
    pub(super) index: u64,
    /// Probes failed in a row.
    pub(super) misses: u8,
    pub healthy: bool,
    pub leads: bool,
    /// The revision of the pod, if there is one.
    pub revision: Option<u64>,
    /// The data is damaged, so etcd crashes until that is moved aside.
    pub broken: bool,
    /// Pacemaker has it start next as a cluster of one.
    pub(super) force: bool,
}

impl Local {
    pub fn stop(&mut self) {
        (self.process, self.client) = (None, None);
        (self.answers, self.healthy, self.leads) = (false, false, false);
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(pid) = self.process.as_ref().and_then(|child| child.id()) {
            process::signal(pid, signal);
        }
    }

    pub(super) fn runs(&mut self) -> bool {
        self.process
            .as_mut()
            .is_some_and(|child| matches!(child.try_wait(), Ok(None)))
    }
}

fn data_dir(server: &Server) -> PathBuf {
    server.root.join("var/lib/etcd")
}

pub async fn supervise(lab: Lab, server: &'static Server, ip: Ipv4Addr) {
    loop {
        if server.state().os == Os::Running
            && let Err(error) = step(lab, server, ip).await
        {
            eprintln!("etcd on {}: {error:#}", server.name);
        }
        if lab.options.ssh {
            let runs = server.state().etcd.runs();
            crate::ssh::show_processes(lab, server, runs);
        }
        pause(200).await;
    }
}

async fn step(lab: Lab, server: &Server, ip: Ipv4Addr) -> Result<()> {
    let wanted = filesystem::revision(server, "etcd");
    let current = server.state().etcd.revision;
    if wanted != current && server.state().kubelet_stopped {
        return Ok(());
    }
    if wanted != current {
        if server.state().etcd.runs() && !lab.options.fencing_pair {
            hand_over(lab, server).await;
            // The kubelet asks first. That matters before a forcing: a killed etcd has not written how much of
            // its log is committed, and the forced one would drop entries that it has already applied.
            if wanted.is_none() && lab.options.ssh {
                server.state().etcd.signal(Signal::TERM);
                until(30, || !server.state().etcd.runs()).await;
            }
            let is_update = wanted.is_some_and(|wanted| wanted != REBUILDING);
            let on_two = is_update && two_voters::note_restart(lab, server);
            server.state().etcd.stop();
            let began = Timestamp::now();
            delay::play(lab, "etcd-restart", &server.name, 800).await;
            if on_two {
                delay::record(lab, "outage", &server.name, began);
            }
        }
        server.state().etcd.revision = wanted;
        lab.api.store.wake();
    }
    let has_data = data_dir(server).join("member").exists();
    {
        let local = &mut server.state().etcd;
        if local.runs() {
            return Ok(());
        }
        local.stop();
        if !has_data {
            (local.broken, local.id) = (false, None);
        }
        if local.broken {
            return Ok(());
        }
    }
    let node = server.install().context("no operating system")?.node;
    let certified = |revision| {
        !lab.is_openshift()
            || !lab.options.plays(Optional::EtcdOperator)
            || lab
                .memory()
                .certified
                .get(&revision)
                .is_some_and(|nodes| nodes.get(&node) == Some(&ip.to_string()))
    };
    if lab.options.fencing_pair && !super::pacemaker::starts_etcd(lab, server) {
        return Ok(());
    }
    if std::mem::take(&mut server.state().etcd.force) {
        let flags = format!("{node}={} --force-new-cluster", peer_url(ip));
        launch(lab, server, &node, ip, "existing", &flags).await?;
    } else if wanted == Some(REBUILDING) {
        let flags = rebuild::prepare(lab, server, &node, ip).await?;
        launch(
            lab,
            server,
            &node,
            ip,
            "existing",
            &format!("{node}={} {flags}", peer_url(ip)),
        )
        .await?;
    } else if wanted.is_some_and(certified)
        && let Some((state, peers)) = initial_cluster(lab, server, &node, has_data)?
    {
        if !has_data && state == "existing" && lab.options.timings == Timings::Hardware {
            delay::play(lab, "learner-start", &server.name, 0).await;
        }
        launch(lab, server, &node, ip, state, &peers).await?;
        // Like the kubelet's back-off, this keeps a failing etcd from spinning.
        pause(500).await;
    }
    Ok(())
}

/// A leader that is asked to stop passes the lead on first (etcd, `etcdserver/server.go`).
pub async fn hand_over(lab: Lab, server: &Server) {
    let (client, id) = {
        let local = &server.state().etcd;
        (local.client.clone().filter(|_| local.leads), local.id)
    };
    let heir = voters(lab)
        .into_iter()
        .find(|member| Some(member.id) != id && member.healthy(lab));
    if let (Some(mut client), Some(heir)) = (client, heir) {
        let _ = briefly(client.move_leader(heir.id)).await;
    }
}

/// Decides whether etcd may start, and with which peers
/// (openshift/etcd, `openshift-tools/pkg/discover-etcd-initial-cluster/initial-cluster.go`).
fn initial_cluster(
    lab: Lab,
    server: &Server,
    node: &str,
    has_data: bool,
) -> Result<Option<(&'static str, String)>> {
    let members = members(lab);
    if members.is_empty() {
        let founders = lab.founders();
        let peers: Vec<_> = founders
            .map(|s| format!("{}={}", s.node, peer_url(s.ip)))
            .collect();
        return Ok(Some(("new", peers.join(","))));
    }
    // With no member at its address it waits to be added.
    let Some(own) = member_on(lab, server) else {
        return Ok(None);
    };
    let id = server.state().etcd.id;
    if !own.name.is_empty() && !has_data {
        // A wiped host whose old member is still listed never starts.
        return Ok(None);
    }
    if own.name.is_empty() && has_data && id != Some(own.id) {
        // A removed member that was added again archives its old data. So does a learner that is
        // restarted before it has joined, which can happen more than once.
        let archive = format!("var/lib/etcd/member-removed-archive-{}", crate::pki::hex(8));
        fs::rename(data_dir(server).join("member"), server.root.join(archive))?;
    }
    let peers = members.iter().map(|member| {
        let name = if member.id == own.id {
            node
        } else {
            &member.name
        };
        format!("{name}={}", member.peer_url)
    });
    Ok(Some(("existing", peers.collect::<Vec<_>>().join(","))))
}

async fn launch(
    lab: Lab,
    server: &Server,
    node: &str,
    ip: Ipv4Addr,
    state: &str,
    peers: &str,
) -> Result<()> {
    let name = &server.name;
    certificate(lab, &ip.to_string())?.save(&lab.dir.join("pki"), &format!("etcd-{name}"))?;
    let (peer, socket) = (peer_url(ip), front::socket_of(server));
    let flags = format!(
        "--name={node} --data-dir=servers/{name}/var/lib/etcd --unsafe-no-fsync --logger=zap
         --listen-client-urls=https://{ip}:{CLIENT_PORT},unix://{socket}
         --advertise-client-urls=https://{ip}:{CLIENT_PORT}
         --listen-peer-urls={peer} --initial-advertise-peer-urls={peer}
         --initial-cluster={peers} --initial-cluster-state={state}
         --quota-backend-bytes=8589934592 --snapshot-count=10000
         --heartbeat-interval=200 --election-timeout=1000 --log-level=warn
         --cert-file=pki/etcd-{name}.crt --key-file=pki/etcd-{name}.key
         --peer-cert-file=pki/etcd-{name}.crt --peer-key-file=pki/etcd-{name}.key
         --client-cert-auth --trusted-ca-file=pki/etcd-ca.crt
         --peer-client-cert-auth --peer-trusted-ca-file=pki/etcd-ca.crt"
    );
    let args: Vec<String> = flags.split_whitespace().map(String::from).collect();
    let client = connect(server).await?;
    let mut state = server.state();
    if state.os == Os::Running {
        let log = lab.dir.join(format!("logs/etcd-{name}.log"));
        state.etcd.process = Some(process::spawn(&lab.tools.join("etcd"), &args, &log)?);
        state.etcd.client = Some(client);
    }
    drop(state);
    if lab.options.ssh {
        crate::ssh::show_processes(lab, server, true);
    }
    Ok(())
}

/// Keeps the API's copy of the static pod in step (kubernetes, `pkg/kubelet/pod/mirror_client.go`).
pub async fn mirror_pod(lab: Lab, server: &Server, node: &Value) -> Result<()> {
    let name = format!("etcd-{}", node.name());
    let revision = server
        .state()
        .etcd
        .revision
        .map(|revision| revision.to_string());
    match (
        lab.api.store.get(api::POD, lab.etcd_namespace(), &name),
        revision,
    ) {
        (Some(pod), revision)
            if pod.annotation("kubernetes.io/config.mirror") != revision.as_deref() =>
        {
            lab.api.delete(api::POD, &pod).await
        }
        (None, Some(revision)) => {
            let Some(mut pod) = filesystem::manifest(server, "etcd") else {
                return Ok(());
            };
            let mut owner = owner_reference(node);
            owner["controller"] = json!(true);
            pod["metadata"]["name"] = json!(name);
            pod["metadata"]["ownerReferences"] = json!([owner]);
            let annotations = &mut pod["metadata"]["annotations"];
            annotations["kubernetes.io/config.mirror"] = json!(revision);
            annotations["kubernetes.io/config.source"] = json!("file");
            if !lab.is_openshift() {
                annotations["kubernetes.io/config.hash"] = json!(revision);
                annotations["kubernetes.io/config.seen"] = json!(Timestamp::now().to_string());
            }
            pod["spec"]["nodeName"] = json!(node.name());
            lab.api.create(api::POD, &pod).await
        }
        _ => Ok(()),
    }
}
