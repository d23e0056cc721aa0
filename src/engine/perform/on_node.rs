//! The actions that run programs on a node.

use super::{Executor, node};
use crate::adapter::backup::{self, BackupError};
use crate::adapter::node_report::{Linked, NodeReader};
use crate::adapter::node_shell::NodeShell;
use crate::engine::fault::Fault;
use crate::model::{
    Code, Done, Finding, HelperPod, Note, RESUME, Situation, VolumeLink, resume_with,
};

impl Executor<'_> {
    pub(super) async fn backup(&self, s: Situation<'_>, on: &HelperPod) -> Result<Note, Fault> {
        let failed = |why| Fault::Refused(Code::BackupFailed, why);
        let node = node(s, &on.node)?;
        let shell = NodeShell::open(self.cluster, on, &s.plan().run, false)
            .await
            .map_err(failed)?;
        let taken = backup::take(
            self.cluster,
            self.etcd,
            &shell,
            node,
            &self.options.backups_of(&s.plan().cluster),
            s.facts.now,
        )
        .await;
        shell.close().await;
        match taken {
            Ok(record) => Ok(Note::Backup(record)),
            Err(BackupError::Source(why)) => Err(failed(why)),
            Err(BackupError::Disk(why)) => Err(Fault::Final(Finding::blocker(
                Code::BackupFailed,
                format!("The backup was not saved: {why}."),
                advice![
                    "Free some space, or run ",
                    resume_with("--backup-dir DIR"),
                    "."
                ],
            ))),
        }
    }

    pub(super) async fn on_node(
        &self,
        s: Situation<'_>,
        on: &HelperPod,
        stop_etcd: bool,
    ) -> Result<Note, Fault> {
        let run = &s.plan().run;
        let code = if stop_etcd {
            Code::WriteRejected
        } else {
            Code::NetworkUnknown
        };
        let shell = NodeShell::open(self.cluster, on, run, stop_etcd)
            .await
            .map_err(|why| Fault::Refused(code, why))?;
        let note = if stop_etcd {
            shell.set_etcd_aside(run).await.map(|()| Note::EtcdStopped)
        } else {
            shell.network().await.map(Note::PeerNetwork)
        };
        shell.close().await;
        note.map_err(|why| Fault::Refused(code, why))
    }

    pub(super) async fn relink(&self, s: Situation<'_>, link: &VolumeLink) -> Result<Done, Fault> {
        let node = node(s, &s.successor()?.name)?;
        let linked = async {
            NodeReader::find(self.cluster, node)
                .await?
                .relink(link)
                .await
        };
        let (plan, gone) = (s.plan(), Done::DiskGone(link.volume.clone()));
        let mut osds = plan.ceph().into_iter().flat_map(|ceph| &ceph.osds);
        let of_osd = osds.any(|osd| osd.volumes().any(|own| own.name == link.volume));
        let held = plan
            .storage()
            .into_iter()
            .flat_map(|storage| &storage.data)
            .find(|own| own.volume.as_ref() == Some(&link.volume));
        let name = held.map_or(&link.volume, |own| &own.name);
        // A pool with one copy has nothing to be rebuilt from.
        let is_rebuilt = plan.waivers.rebuild_storage
            && of_osd
            && !plan.ceph().is_some_and(|ceph| ceph.has_only_copies);
        match linked.await.map_err(Fault::Transient)? {
            Linked::Once => Ok(Done::Linked(link.volume.clone())),
            Linked::Twice(other) => Err(Fault::Final(Finding::blocker(
                Code::StorageUnfit,
                format!(
                    "Disk {} of volume {} has a second link, {other}. The Local Storage Operator offers that as a free volume, and erases the disk once a claim has released it.",
                    link.device_id, link.volume
                ),
                advice![
                    format!(
                        "Delete the PersistentVolume whose path is {other} before anything claims it, remove that link on the node, and run "
                    ),
                    RESUME,
                    "."
                ],
            ))),
            Linked::DiskGone if !link.claimed || is_rebuilt || plan.waivers.accepts_loss(name) => {
                Ok(gone)
            }
            Linked::DiskGone => Err(Fault::Final(Finding {
                losses: vec![name.clone()],
                ..Finding::blocker(
                    Code::DataLoss,
                    format!(
                        "Disk {} of volume {} is not in the server.",
                        link.device_id, link.volume
                    ),
                    advice![
                        format!(
                            "If it can be put back, or has another name now, link {} to it and run ",
                            link.path
                        ),
                        RESUME,
                        ". If not, run ",
                        resume_with("--accept-data-loss"),
                        if of_osd {
                            advice![", or on ODF ", resume_with("--rebuild-storage"), "."]
                        } else {
                            ".".into()
                        }
                    ],
                )
            })),
        }
    }
}
