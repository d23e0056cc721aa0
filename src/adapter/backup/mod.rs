//! A backup that OpenShift's `cluster-restore.sh` accepts: the snapshot and the static-pod archive.

mod checksum;
mod cipher;
mod folder;
mod layout;
mod listing;
mod place;
mod verify;

use std::time::Duration;

use folder::Draft;
use futures::{Stream, stream};
use layout::COMPONENTS;

use super::etcd::{EtcdAccess, describe};
use super::node_shell::NodeShell;
use crate::adapter::{ApiError, Cluster, Query};
use crate::domain::objects::openshift::{
    backup_origin, is_restoring, newest_revision_folder, revision_folder,
};
use crate::domain::objects::{HOSTS_NAMESPACE, Raw};
use crate::model::{
    BackupContents, BackupOrigin, BackupRecord, HostName, Kind, Node, NodeName, RUN_ANNOTATION,
    RunId, Time,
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
    let archive = run(&command).await?;
    verify::archive(archive.as_slice())?;
    Ok(archive)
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

/// Saves one backup of `node`'s member in a new folder under `to`.
pub async fn take(
    cluster: &Cluster,
    etcd: &EtcdAccess,
    shell: &NodeShell<'_>,
    node: &Node,
    to: &Destination,
    now: Time,
) -> Result<BackupRecord, BackupError> {
    let run = async |words: &[&str]| shell.run(words).await;
    save(
        (etcd.snapshot(node), run),
        async {
            let (origin, contents) = tokio::join!(origin(cluster), contents(cluster));
            Ok((origin?, contents.ok()))
        },
        (node.name(), now),
        to,
    )
    .await
}

/// The same, from any member's snapshot and any way to `run` a program on its node.
pub(super) async fn save(
    (source, run): (
        impl Future<Output = Result<etcd_client::SnapshotStreaming, String>>,
        impl AsyncFn(&[&str]) -> Result<Vec<u8>, String>,
    ),
    origin: impl Future<Output = Result<(BackupOrigin, Option<BackupContents>), BackupError>>,
    (node, now): (NodeName, Time),
    to: &Destination,
) -> Result<BackupRecord, BackupError> {
    let draft = Draft::create(to, now)?;
    let snapshot = async {
        draft
            .snapshot(chunks(source.await.map_err(BackupError::Source)?))
            .await
    };
    let archive = async { archive(run).await.map_err(BackupError::Source) };
    let saved = match tokio::try_join!(snapshot, archive, origin) {
        Ok((snapshot, archive, (origin, contents))) => {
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
