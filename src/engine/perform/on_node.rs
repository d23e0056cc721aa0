//! The actions that run programs on a node.

use super::{Executor, node};
use crate::adapter::backup::{self, BackupError};
use crate::adapter::node_report::NodeReader;
use crate::adapter::node_shell::NodeShell;
use crate::domain::storage;
use crate::engine::fault::Fault;
use crate::model::{
    Code, Done, Finding, HelperPod, Note, RESUME, Situation, VolumeLink, resume_with,
};

impl Executor<'_> {
    pub(super) async fn backup(&self, s: Situation<'_>, on: &HelperPod) -> Result<Note, Fault> {
        let failed = |why| Fault::Refused(Code::BackupFailed, why);
        let unsaved = |why| {
            let flag = if s.journal.terms.backup_to.is_some() {
                "--backup-to DIR"
            } else {
                "--backup-dir DIR"
            };
            let next = advice![
                "Correct that and run ",
                RESUME,
                ". Or save it in another folder with ",
                resume_with(flag),
                "."
            ];
            Fault::Final(Finding::blocker(
                Code::BackupFailed,
                format!("The backup was not saved: {why}."),
                next,
            ))
        };
        let to = self
            .options
            .destination(&s.plan().cluster, &s.journal.terms)
            .map_err(unsaved)?;
        let node = node(s, &on.node)?;
        let from = (node, on, &s.plan().run);
        let taken = backup::take(
            (self.cluster, self.etcd),
            from,
            (&to, s.facts.now),
            std::future::pending(),
        )
        .await;
        match taken {
            Ok(record) => Ok(Note::Backup(record)),
            Err(BackupError::Source(why)) => Err(failed(why)),
            Err(BackupError::Disk(why)) => Err(unsaved(why)),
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
        Ok(storage::steps::judge_link(
            s.plan(),
            link,
            linked.await.map_err(Fault::Transient)?,
        )?)
    }
}
