//! The actions on the hub, and the files for Git.

use std::io::Write;
use std::path::PathBuf;

use super::Executor;
use crate::domain::hub::commits::{self, Commit};
use crate::domain::hub::manifests::{self, Manifests};
use crate::engine::fault::Fault;
use crate::engine::old_server::staged;
use crate::model::{
    Code, Done, FORGET, Finding, HubChange, HubRoute, Kind, Note, Situation, lacks, resume_with,
};

impl Executor<'_> {
    fn hub_manifests(&self, s: Situation) -> Result<Manifests, Fault> {
        let lost = || {
            Finding::blocker(
                Code::CredentialsLost,
                "The run's Secret is gone, and with it the manifests for the hub.",
                advice!["Run ", FORGET, ", and replace the node again."],
            )
        };
        match s.plan().successor() {
            Some(_) => Ok(Manifests::staged(self.credentials).ok_or_else(lost)?),
            None => Ok(Manifests::default()),
        }
    }

    pub(super) async fn create_on_hub(&self, s: Situation<'_>, kind: Kind) -> Result<(), Fault> {
        let manifest = match kind {
            Kind::HubSecret => manifests::secret(
                s.plan(),
                staged(
                    self.credentials.new.as_ref(),
                    "the new BMC's login",
                    "--bmc-username and --bmc-password-file",
                )?,
            ),
            Kind::NMStateConfig => Some(self.hub_manifests(s)?.network),
            _ => Some(self.hub_manifests(s)?.host),
        };
        self.create(kind, &manifest).await
    }

    pub(super) async fn change_instance(
        &self,
        s: Situation<'_>,
        change: HubChange,
    ) -> Result<(), Fault> {
        let HubRoute::Instance { instance, .. } = &s.hub_plan()?.route else {
            return Err(lacks("hub").into());
        };
        let (old, entry) = (s.old()?.name.as_str(), self.hub_manifests(s)?.entry);
        self.edit(instance, |raw| commits::edit(raw, change, old, &entry))
            .await
    }

    pub(super) fn write_commit(&self, s: Situation<'_>, change: HubChange) -> Result<Note, Fault> {
        let (plan, old) = (s.plan(), s.old()?.name.as_str());
        let place = s
            .hub()?
            .instance
            .as_ref()
            .and_then(|own| Some(own.entry(old)?.0));
        let Commit { file_name, text } =
            commits::commit(plan, change, &self.hub_manifests(s)?, place)
                .ok_or_else(|| lacks("hub"))?;
        let folder = self
            .options
            .output_dir
            .clone()
            .unwrap_or_else(|| PathBuf::from(format!("{}-commits", plan.run)));
        let write = || {
            std::fs::create_dir_all(&folder)?;
            // It appears whole, and only its owner can read it.
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            file.write_all(text.as_bytes())?;
            let path = std::path::absolute(folder.join(&file_name))?;
            file.persist(&path)?;
            Ok::<_, std::io::Error>(path.display().to_string())
        };
        let file = write().map_err(|error| {
            let evidence = format!(
                "The patch for Git cannot be written to {}: {}.",
                folder.display(),
                error.kind()
            );
            Finding::blocker(
                Code::WriteRejected,
                evidence,
                advice![
                    "Name another folder: ",
                    resume_with("--output-dir DIR"),
                    "."
                ],
            )
        })?;
        Ok(Note::Done(Done::CommitWritten { change, file }))
    }
}
