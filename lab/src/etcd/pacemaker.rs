//! Pacemaker on two nodes with fencing (resource-agents, `heartbeat/podman-etcd`), and the etcd
//! operator's Jobs that set it up (cluster-etcd-operator, `pkg/tnf`).

use super::{briefly, peer_url};
use crate::{
    api, bmc, delay, machine,
    object::{Object, condition, encode, now},
    openshift::workloads,
    power,
    reconcile::{pause, until},
    server::{Os, Server},
    world::{Lab, OPENSHIFT_ETCD},
};
use anyhow::{Context, Result, bail, ensure};
use etcd_client::{Client, MemberAddOptions};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::{collections::BTreeSet, net::Ipv4Addr};

/// A node of the Corosync configuration. It is one installed system: another on the same server
/// has no key.
#[derive(Clone)]
struct Peer {
    name: String,
    ip: Ipv4Addr,
    server: &'static Server,
    system: String,
    online: bool,
    unclean: bool,
    /// The server that its fence device leads to.
    device: Option<&'static Server>,
}

#[derive(Default)]
pub struct State {
    peers: Vec<Peer>,
    /// The members as Pacemaker has left them.
    members: Option<BTreeSet<u64>>,
    failure: Option<String>,
    /// The Nodes and the operator's pod when the setup failed.
    failed_with: Vec<String>,
}

impl Peer {
    fn of(server: &'static Server) -> Option<Self> {
        let install = server.install()?;
        Some(Self {
            ip: install.ip()?,
            name: install.node,
            server,
            system: install.chassis_id,
            online: true,
            unclean: false,
            device: None,
        })
    }

    fn runs(&self) -> bool {
        let state = self.server.state();
        state.os == Os::Running
            && state
                .install
                .as_ref()
                .is_some_and(|own| own.chassis_id == self.system)
    }
}

fn peers(lab: Lab) -> Vec<Peer> {
    lab.memory().pacemaker.peers.clone()
}

fn change(lab: Lab, index: usize, change: impl FnOnce(&mut Peer)) {
    change(&mut lab.memory().pacemaker.peers[index]);
}

pub fn fencing_secret(server: &Server) -> Value {
    let data = json!({
        "address": encode(&format!("redfish+https://{}:{}{}", server.bmc_ip, bmc::PORT, bmc::system_path(server))),
        "username": encode(bmc::username(server)), "password": encode(&server.state().bmc.password),
        "certificateVerification": encode("Disabled"),
    });
    api::SECRET.object(
        OPENSHIFT_ETCD,
        &format!("fencing-credentials-{}", server.node),
        json!({"data": data}),
    )
}

pub fn starts_etcd(lab: Lab, server: &Server) -> bool {
    peers(lab)
        .iter()
        .any(|peer| peer.server.name == server.name && peer.online && peer.runs())
}

/// What the Etcd resource says of it.
pub fn conditions(lab: Lab) -> Vec<Value> {
    let failure = lab.memory().pacemaker.failure.clone();
    let all = [
        condition("ExternalEtcdHasCompletedTransition", true, "AsExpected", ""),
        condition(
            "TNFJobControllersDegraded",
            failure.is_some(),
            "SetupFailed",
            &failure.unwrap_or_default(),
        ),
    ];
    all.into_iter()
        .filter(|_| lab.options.fencing_pair)
        .collect()
}

pub fn start(lab: Lab) {
    lab.memory().pacemaker.peers = lab.founders().filter_map(Peer::of).collect();
    tokio::spawn(async move {
        loop {
            if lab.memory().ready
                && let Err(error) = step(lab).await
            {
                eprintln!("{} pacemaker: {error:#}", now());
            }
            pause(300).await;
        }
    });
    tokio::spawn(async move {
        loop {
            // A lost report is made up for by the next, which is a minute later on a real cluster.
            let _ = report(lab).await;
            pause(2000).await;
        }
    });
    for (index, server) in lab.founders().enumerate() {
        change(lab, index, |peer| peer.device = Some(server));
    }
}

/// The fencing Job: it logs in with the node's Secret, and does not check whose BMC that is
/// (`pkg/pcs/fencing.go`).
fn device(lab: Lab, peer: &Peer) -> Result<&'static Server> {
    let name = format!("fencing-credentials-{}", peer.name);
    let secret = lab
        .api
        .store
        .get(api::SECRET, OPENSHIFT_ETCD, &name)
        .with_context(|| format!("failed to get fencing secret for node {}", peer.name))?;
    let address = secret.secret("address");
    let at = |server: &&Server| {
        address.contains("redfish")
            && address.ends_with(&format!(
                "://{}:{}{}",
                server.bmc_ip,
                bmc::PORT,
                bmc::system_path(server)
            ))
    };
    let server = lab.servers.iter().find(at);
    if let Some(other) = server.filter(|server| server.name != peer.server.name) {
        lab.harm(format!(
            "the fencing address of {} is stale: it leads to server {}",
            peer.name, other.name
        ));
    }
    let accepts = |server: &&Server| {
        secret.secret("username") == bmc::username(server)
            && secret.secret("certificateVerification") == "Disabled"
            && {
                let own = &server.state().bmc;
                !own.down && secret.secret("password") == own.password
            }
    };
    server.filter(accepts).with_context(|| {
        format!(
            "failed to verify fencing credentials for node {}",
            peer.name
        )
    })
}

fn client(peer: &Peer) -> Result<Client> {
    peer.server
        .state()
        .etcd
        .client
        .clone()
        .context("etcd is not running")
}

/// Restarts etcd as a cluster of one, which takes the API away meanwhile.
async fn force_new_cluster(lab: Lab, survivor: &Peer) -> Result<()> {
    let server = survivor.server;
    lab.memory().pacemaker.members = None;
    {
        let local = &mut server.state().etcd;
        local.force = true;
        local.signal(Signal::TERM);
    }
    // With no quorum, etcd waits for its clients in vain.
    if !until(3, || !server.state().etcd.force).await {
        server.state().etcd.stop();
    }
    let alone = || {
        let forced = !server.state().etcd.force;
        forced && super::members(lab).len() == 1 && server.state().etcd.healthy
    };
    ensure!(until(120, alone).await, "the forced member does not serve");
    Ok(())
}

/// Keeps a learner in the peer's place, but not while its Machine is being deleted, and promotes
/// it once it has started.
async fn keep_members(lab: Lab, survivor: &Peer, peer: &Peer) -> Result<()> {
    let mut etcd = client(survivor)?;
    let listed = briefly(etcd.member_list()).await?;
    let ids = |members: &[etcd_client::Member]| {
        members
            .iter()
            .map(|member| member.id())
            .collect::<BTreeSet<_>>()
    };
    // It stays unknown if a change of our own loses its reply.
    let known = lab.memory().pacemaker.members.take();
    if known.is_some_and(|known| known != ids(listed.members())) {
        lab.harm("etcd's membership was edited, though Pacemaker owns it".into());
    }
    let ip = peer.ip.to_string();
    let deleting = lab.api.store.all(api::MACHINE).iter().any(|machine| {
        machine.deleting()
            && machine.label(machine::ROLE) == Some("master")
            && machine.addresses("InternalIP").contains(&ip.as_str())
    });
    let own = listed
        .members()
        .iter()
        .find(|member| member.peer_urls() == [peer_url(peer.ip)]);
    let left = match own {
        None if !deleting => {
            let learner = MemberAddOptions::new().with_is_learner();
            ids(briefly(etcd.member_add([peer_url(peer.ip)], Some(learner)))
                .await?
                .member_list())
        }
        Some(member) if member.is_learner() && deleting && !peer.online => {
            ids(briefly(etcd.member_remove(member.id())).await?.members())
        }
        Some(member) if member.is_learner() && !member.name().is_empty() => {
            ids(briefly(etcd.member_promote(member.id())).await?.members())
        }
        _ => ids(listed.members()),
    };
    lab.memory().pacemaker.members = Some(left);
    Ok(())
}

/// The `update-setup` Job, which puts a new master in the place of the offline node.
async fn update_setup(lab: Lab, survivor: &Peer, offline: usize) -> Result<()> {
    let (masters, etcd) = (
        lab.masters(),
        lab.api
            .store
            .get(api::ETCD, "", "cluster")
            .unwrap_or_default(),
    );
    let revisions = etcd.items("status.nodeStatuses");
    let is_stable = revisions.len() == 2
        && revisions
            .iter()
            .all(|entry| entry["currentRevision"] == *etcd.at("status.latestAvailableRevision"));
    let newcomer = masters
        .iter()
        .filter(|node| node.name() != survivor.name)
        .find_map(|node| Peer::of(lab.kubelet(node.name())?));
    let ready = masters.len() == 2 && masters.iter().all(|node| node.is("Ready"));
    let Some(newcomer) =
        newcomer.filter(|_| ready && is_stable && workloads::ETCD_OPERATOR.works(lab))
    else {
        return Ok(());
    };
    // The operator gives up, until a Node changes or it restarts (`pkg/tnf/operator/nodehandler.go`).
    let pods = lab.api.store.all(api::POD);
    let operator = pods
        .iter()
        .filter(|pod| pod.namespace() == "openshift-etcd-operator" && !pod.deleting());
    let attempt = Vec::from_iter(
        masters
            .iter()
            .chain(operator)
            .map(|own| own.uid().to_owned()),
    );
    if lab.memory().pacemaker.failed_with == attempt {
        return Ok(());
    }
    let devices = device(lab, &newcomer).and_then(|own| device(lab, survivor).and(Ok(own)));
    lab.memory().pacemaker.failure = devices.as_ref().err().map(|error| error.to_string());
    let device = Some(devices.inspect_err(|_| lab.memory().pacemaker.failed_with = attempt)?);
    delay::play(lab, "update-setup", &newcomer.name, 500).await;
    force_new_cluster(lab, survivor).await?;
    change(lab, offline, |peer| *peer = Peer { device, ..newcomer });
    Ok(())
}

async fn step(lab: Lab) -> Result<()> {
    let all = peers(lab);
    let Some(own) = all.iter().position(|peer| peer.online && peer.runs()) else {
        return Ok(());
    };
    let (survivor, other, peer) = (&all[own], 1 - own, &all[1 - own]);
    for (index, peer) in all
        .iter()
        .enumerate()
        .filter(|(_, peer)| peer.online && peer.runs())
    {
        if let Ok(server) = device(lab, peer) {
            change(lab, index, |peer| peer.device = Some(server));
        }
    }
    match (peer.online, peer.runs()) {
        (true, false) => {
            let Some(server) = peer.device.filter(|server| !server.state().bmc.down) else {
                change(lab, other, |peer| peer.unclean = true);
                bail!("fencing of {} has failed", peer.name);
            };
            // Its action is a reboot, and the boot takes longer than the forcing.
            power::off(lab, server, "Pacemaker");
            change(lab, other, |peer| {
                (peer.online, peer.unclean) = (false, false)
            });
            let forced = force_new_cluster(lab, survivor).await;
            power::on(lab, server);
            forced?;
        }
        (false, true) => {
            // A node that rejoins wipes its data.
            let _ = std::fs::remove_dir_all(peer.server.root.join("var/lib/etcd/member"));
            change(lab, other, |peer| peer.online = true);
        }
        (false, false) => {
            keep_members(lab, survivor, peer).await?;
            return update_setup(lab, survivor, other).await;
        }
        (true, true) => {}
    }
    keep_members(lab, survivor, peer).await
}

/// The status collector (`pkg/pacemaker/statuscollector.go`).
async fn report(lab: Lab) -> Result<()> {
    let all = peers(lab);
    let can_be_fenced = |peer: &Peer| peer.device.is_some_and(|server| !server.state().bmc.down);
    let node = |peer: &Peer| {
        let conditions = [
            ("Online", peer.online),
            ("Clean", !peer.unclean),
            ("FencingAvailable", can_be_fenced(peer)),
        ];
        json!({"nodeName": peer.name, "conditions": conditions.map(|(kind, holds)| condition(kind, holds, "", ""))})
    };
    let healthy = all
        .iter()
        .all(|peer| peer.online && can_be_fenced(peer) && peer.server.state().etcd.healthy);
    let conditions = [
        ("Healthy", healthy),
        ("InService", true),
        ("NodeCountAsExpected", true),
    ];
    let mut cluster = lab
        .api
        .apply(
            api::PACEMAKER,
            &api::PACEMAKER.object("", "cluster", json!({})),
        )
        .await?;
    cluster["status"] = json!({
        "lastUpdated": now(), "nodes": all.iter().map(node).collect::<Vec<_>>(),
        "conditions": conditions.map(|(kind, holds)| condition(kind, holds, "", "")),
    });
    lab.api
        .put(api::PACEMAKER, &cluster, "/status")
        .await
        .map(drop)
}
