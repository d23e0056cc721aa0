//! The two pods that make a cluster of one member, and the harm that they can do
//! (cluster-etcd-operator, `bindata/etcd/{quorum-,}restore-pod.yaml`).

use super::{members, peer_url};
use crate::{
    control_plane, filesystem, pki,
    server::{Os, Server},
    world::Lab,
};
use anyhow::{Result, ensure};
use serde_json::{Map, Value, json};
use std::{fs, net::Ipv4Addr, time::Duration};

/// Stands for the revision label of those pods, which is no number.
pub const REBUILDING: u64 = 0;

/// Five minutes or more on hardware.
pub const BOOT: Duration = Duration::from_secs(15);
#[derive(Default)]
pub struct Rebuilt {
    /// The voters of the cluster that was given up, by server and member ID.
    former: Vec<(&'static Server, u64)>,
    /// A new cluster has begun, and no probe has seen it yet.
    pub fresh: bool,
    /// No API server has used the new cluster yet.
    unseen: bool,
    pub highest_revision: i64,
    /// How often a snapshot was restored.
    pub restores: u32,
}

async fn restore(lab: Lab, server: &Server, node: &str, ip: Ipv4Addr) -> Result<()> {
    let (data, kept) = (
        server.root.join("var/lib/etcd"),
        server.root.join("var/lib/etcd-backup"),
    );
    ensure!(
        fs::read_dir(&data)?.next().is_none(),
        "the restore pod needs an empty /var/lib/etcd"
    );
    let recorded: Value =
        serde_json::from_slice(&fs::read(kept.join("revision.json")).unwrap_or_default())
            .unwrap_or_default();
    let bump = recorded["maxRaftIndex"]
        .as_u64()
        .map_or(1_000_000_000, |index| index * 6 / 5);
    // 4.14 raises the revision only when it is asked to, and 4.10 cannot.
    let asked = filesystem::manifest(server, "etcd")
        .is_some_and(|pod| pod.to_string().contains("BUMP=true"));
    let bump = match lab.since(18) || (lab.since(14) && asked) {
        true => format!("--mark-compacted --bump-revision={bump}"),
        false => String::new(),
    };
    lab.memory().rebuilt.restores += 1;
    let flags = format!(
        "--name={node} --initial-cluster={node}={0} --initial-advertise-peer-urls={0} --initial-cluster-token={1} {bump}",
        peer_url(ip),
        pki::hex(8)
    );
    let mut etcdutl = tokio::process::Command::new(lab.tools.join("etcdutl"));
    etcdutl
        .args(["snapshot", "restore"])
        .arg(kept.join("snapshot.db"))
        .args(flags.split_whitespace())
        .arg("--data-dir")
        .arg(data.join("restored"));
    let ended = etcdutl.output().await?;
    ensure!(
        ended.status.success(),
        "{}",
        String::from_utf8_lossy(&ended.stderr)
    );
    fs::rename(data.join("restored/member"), data.join("member"))?;
    fs::remove_dir(data.join("restored"))?;
    Ok(fs::remove_file(kept.join("snapshot.db"))?)
}

/// Does what the pod does before etcd starts, and gives etcd's further flags. Each restart of the
/// first pod forces again, and the second then fails.
pub async fn prepare(lab: Lab, server: &Server, node: &str, ip: Ipv4Addr) -> Result<&'static str> {
    let forces = filesystem::manifest(server, "etcd")
        .is_some_and(|pod| pod.to_string().contains("force-new-cluster"));
    let others = || lab.servers.iter().filter(|other| other.name != server.name);
    let own = server.state().etcd.index;
    if !forces {
        restore(lab, server, node, ip).await?;
    } else if let Some(newer) = others().find(|other| {
        let state = other.state();
        state.os == Os::Running && state.etcd.index > own
    }) {
        lab.harm(format!(
            "{} was forced, though {} has newer data",
            server.name, newer.name
        ));
    }
    let members = members(lab);
    let id = |other: &Server| {
        other.state().etcd.id.filter(|id| {
            members
                .iter()
                .any(|member| member.id == *id && !member.learner)
        })
    };
    let former = others()
        .filter_map(|other| Some((other, id(other)?)))
        .collect();
    lab.servers
        .iter()
        .for_each(|own| own.state().etcd.index = 0);
    lab.memory().rebuilt.former = former;
    lab.memory().rebuilt.fresh = true;
    lab.memory().rebuilt.unseen = true;
    judge(lab, Duration::ZERO);
    Ok(if forces { "--force-new-cluster" } else { "" })
}

/// Old members that cannot reach the new cluster elect a leader of their own, so any majority of
/// them that may run counts. A server that was powered on since gets `boot` to reach its etcd.
pub fn judge(lab: Lab, boot: Duration) {
    let former = lab.memory().rebuilt.former.clone();
    let may_run = |(server, id): &&(&Server, u64)| {
        let holds_data = {
            let state = server.state();
            state.os != Os::Down
                && state.booted.is_some_and(|at| at.elapsed() >= boot)
                && state.etcd.id == Some(*id)
        };
        holds_data && filesystem::revision(server, "etcd").is_some()
    };
    if former.iter().filter(may_run).count() > former.len().div_ceil(2) {
        lab.harm("two etcd clusters could accept writes".into());
    }
}

/// A revision that falls does harm only once an API server shows it.
pub fn note_revision(lab: Lab, revision: i64) {
    if !control_plane::has_apiserver(lab) {
        return;
    }
    let first = std::mem::take(&mut lab.memory().rebuilt.unseen);
    let highest = lab.memory().rebuilt.highest_revision;
    if first && revision < highest {
        lab.harm(format!("etcd's revision fell from {highest} to {revision}"));
    }
    lab.memory().rebuilt.highest_revision = highest.max(revision);
}

/// The `etcd-rev` container, from 4.18. It lists only the members that answer, and runs on beside
/// an etcd that has crashed (cluster-etcd-operator, `pkg/cmd/rev`).
pub fn record_indexes(lab: Lab) {
    let answering = Vec::from_iter(
        lab.servers
            .iter()
            .filter(|server| server.state().etcd.answers),
    );
    let Some(cluster_id) = answering
        .first()
        .map(|server| server.state().etcd.cluster_id)
    else {
        return;
    };
    let entry = |server: &&Server| {
        (
            format!("https://{}:2379", server.ip),
            json!(server.state().etcd.index),
        )
    };
    let indexes: Map<_, _> = answering.iter().map(entry).collect();
    let created = k8s_openapi::jiff::Timestamp::now()
        .strftime("%Y-%m-%d %H:%M:%S%.f +0000 UTC")
        .to_string();
    let record = json!({"clusterId": cluster_id, "created": created, "maxRaftIndex": indexes.values().filter_map(Value::as_u64).max(), "raftIndex": indexes});
    for server in lab.servers.iter().filter(|server| {
        server.state().os == Os::Running
            && filesystem::revision(server, "etcd").is_some_and(|revision| revision != REBUILDING)
    }) {
        let staged = server.root.join("tmp/revision.json");
        let _ = fs::write(&staged, record.to_string())
            .and_then(|()| fs::rename(staged, server.root.join("var/lib/etcd/revision.json")));
    }
}
