//! A backup: the snapshot, and an archive of what else a restore needs. OpenShift's
//! `cluster-restore.sh` accepts that of an OpenShift cluster.

mod checksum;
mod cipher;
mod folder;
mod kubeadm;
mod layout;
mod listing;
mod place;
mod verify;

use std::time::Duration;

use folder::Draft;
use futures::{Stream, stream};
use layout::{ArchiveKind, COMPONENTS};

use super::etcd::{EtcdAccess, describe};
use super::node_shell::NodeShell;
use crate::adapter::{ApiError, Cluster, Query};
use crate::domain::objects::openshift::{
    backup_origin, is_restoring, newest_revision_folder, revision_folder,
};
use crate::domain::objects::{HOSTS_NAMESPACE, Raw};
use crate::model::{
    BackupContents, BackupOrigin, BackupRecord, HelperPod, HostName, Kind, Node, NodeName,
    RUN_ANNOTATION, RunId, Time,
};

pub use checksum::{Checksum, Summed, sha256};
pub use cipher::{Identities, Recipients};
pub use folder::{Destination, UNFINISHED, lock_backups, private_file, private_folder};
pub use layout::{BackupError, RECORD_FILE};
pub use listing::{Listed, list, record};
pub use place::Place;
pub use verify::{Restorable, Verified, for_restore, is_at_hand, unpack, verify, verify_all};

async fn archive(run: impl AsyncFn(&[&str]) -> Result<Vec<u8>, String>) -> Result<Vec<u8>, String> {
    let folder = async |component: &str| {
        let path = format!("/etc/kubernetes/manifests/{component}-pod.yaml");
        let manifest = run(&["cat", &path]).await?;
        let manifest = String::from_utf8_lossy(&manifest);
        let folder = match revision_folder(component, &manifest) {
            None if is_restoring(&manifest) => {
                let all = run(&["ls", "/etc/kubernetes/static-pod-resources"]).await?;
                newest_revision_folder(component, &String::from_utf8_lossy(&all))
            }
            named => named,
        };
        folder.ok_or_else(|| format!("{path} names no revision folder"))
    };
    let folders = futures::future::try_join_all(COMPONENTS.map(folder)).await?;
    let mut command = vec!["tar", "-cpzf", "-", "-C", "/etc/kubernetes"];
    command.extend(folders.iter().map(String::as_str));
    run(&command).await
}

async fn origin(cluster: &Cluster) -> Result<BackupOrigin, BackupError> {
    let read = tokio::try_join!(
        cluster.get(Kind::ClusterVersion, "", "version"),
        cluster.get(Kind::Infrastructure, "", "cluster")
    );
    let (version, infrastructure) = read.map_err(|error| BackupError::Source(error.to_string()))?;
    Ok(backup_origin(
        &version.unwrap_or_default(),
        &infrastructure.unwrap_or_default(),
        cluster.server(),
    ))
}
/// A backup does not fail without this, since a restore can read it from the snapshot too.
async fn contents(cluster: &Cluster) -> Result<BackupContents, ApiError> {
    let masters = Query::all(Kind::Node, "").labels("node-role.kubernetes.io/master");
    let hosts = Query::all(Kind::BareMetalHost, HOSTS_NAMESPACE).metadata_only();
    let runs = Query::all(Kind::ConfigMap, HOSTS_NAMESPACE)
        .labels("replace-node.dev/record=journal")
        .metadata_only();
    let (masters, hosts, runs) = tokio::try_join!(
        cluster.list(&masters, |raw| (
            NodeName::trusted(raw.meta().name),
            raw.text("/status/nodeInfo/machineID").to_owned()
        )),
        cluster.list(&hosts, Raw::meta),
        cluster.list(&runs, Raw::meta),
    )?;
    Ok(BackupContents {
        masters: masters.into_iter().collect(),
        hosts: hosts
            .into_iter()
            .map(|host| (HostName::trusted(host.name), host.uid))
            .collect(),
        open_runs: runs
            .iter()
            .filter_map(|run| run.labels.get(RUN_ANNOTATION))
            .map(RunId::trusted)
            .collect(),
    })
}

fn chunks(
    source: etcd_client::SnapshotStreaming,
) -> impl Stream<Item = Result<impl AsRef<[u8]>, String>> {
    struct Chunk(etcd_client::SnapshotResponse);
    impl AsRef<[u8]> for Chunk {
        fn as_ref(&self) -> &[u8] {
            self.0.blob()
        }
    }
    // `remaining_bytes` is zero on two messages, so only the stream's end says that it is whole.
    stream::try_unfold(source, |mut source| async move {
        let message = tokio::time::timeout(Duration::from_secs(60), source.message()).await;
        let message = message.map_err(|_| "the snapshot stalled".to_string())?;
        let message =
            message.map_err(|e| format!("the snapshot was truncated: {}", describe(&e)))?;
        Ok(message.map(|message| (Chunk(message), source)))
    })
}

/// Saves one backup of `node`'s member in a new folder under `to`, unless `interrupted` ends first.
/// On OpenShift that takes a pod, which is named after `run`.
pub async fn take(
    (cluster, etcd): (&Cluster, &EtcdAccess),
    (node, on, run): (&Node, &HelperPod, &RunId),
    (to, now): (&Destination, Time),
    interrupted: impl Future<Output = ()>,
) -> Result<BackupRecord, BackupError> {
    let (source, taken) = (etcd.snapshot(node), (node.name(), now));
    let interrupted = async {
        interrupted.await;
        Err(BackupError::Source("interrupted".into()))
    };
    if let Some(own) = etcd.kubeadm() {
        let rest = async {
            let (archive, origin) = kubeadm::archive(cluster, &own, now)
                .await
                .map_err(BackupError::Source)?;
            Ok((archive, origin, None))
        };
        return tokio::select! {
            saved = save_parts(source, (ArchiveKind::Kubeadm, rest), taken, to) => saved,
            stopped = interrupted => stopped,
        };
    }
    let shell = NodeShell::open(cluster, on, run, false)
        .await
        .map_err(BackupError::Source)?;
    let described = async {
        let (origin, contents) = tokio::join!(origin(cluster), contents(cluster));
        Ok((origin?, contents.ok()))
    };
    let saved = tokio::select! {
        saved = save((source, async |words: &[&str]| shell.run(words).await), described, taken, to) => saved,
        stopped = interrupted => stopped,
    };
    shell.close().await;
    saved
}

/// A backup of OpenShift, from any member's snapshot and any way to `run` a program on its node.
pub(super) async fn save(
    (source, run): (
        impl Future<Output = Result<etcd_client::SnapshotStreaming, String>>,
        impl AsyncFn(&[&str]) -> Result<Vec<u8>, String>,
    ),
    origin: impl Future<Output = Result<(BackupOrigin, Option<BackupContents>), BackupError>>,
    taken: (NodeName, Time),
    to: &Destination,
) -> Result<BackupRecord, BackupError> {
    let rest = async {
        let archive = async { archive(run).await.map_err(BackupError::Source) };
        let (archive, (origin, contents)) = tokio::try_join!(archive, origin)?;
        Ok((archive, origin, contents))
    };
    save_parts(source, (ArchiveKind::StaticPods, rest), taken, to).await
}

async fn save_parts(
    source: impl Future<Output = Result<etcd_client::SnapshotStreaming, String>>,
    (kind, rest): (
        ArchiveKind,
        impl Future<Output = Result<(Vec<u8>, BackupOrigin, Option<BackupContents>), BackupError>>,
    ),
    (node, now): (NodeName, Time),
    to: &Destination,
) -> Result<BackupRecord, BackupError> {
    let draft = Draft::create(to, kind, now)?;
    let snapshot = async {
        draft
            .snapshot(chunks(source.await.map_err(BackupError::Source)?))
            .await
    };
    let rest = async {
        let parts = rest.await?;
        verify::archive(kind, parts.0.as_slice()).map_err(BackupError::Source)?;
        Ok(parts)
    };
    let saved = match tokio::try_join!(snapshot, rest) {
        Ok((snapshot, (archive, origin, contents))) => {
            draft
                .publish((origin, node), (snapshot, archive), contents)
                .await
        }
        Err(error) => Err(error),
    };
    if saved.is_err() {
        draft.discard().await;
    }
    saved
}
