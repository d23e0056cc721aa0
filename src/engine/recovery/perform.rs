//! Carries out one permitted action of a recovery. Each can be repeated.

use std::path::Path;

use derive_more::From;

use super::observe::Observer;
use crate::adapter::ApiError;
use crate::adapter::backup::BackupError;
use crate::adapter::bmc::Reset;
use crate::model::{Change, Code, Finding, Hold, Milestone, NodeName, RecoveryAction, Target};
use crate::platform::on_master;
use crate::platform::patch::{self, Patch};
use crate::safety::recovery::{RecoveryPermit, Scene};

#[derive(From)]
pub enum Fault {
    #[from]
    Transient(String),
    #[from]
    Final(Finding),
}

impl From<BackupError> for Fault {
    fn from(error: BackupError) -> Self {
        match error {
            BackupError::Source(why) => Self::Transient(why),
            BackupError::Disk(why) => Self::Final(Finding::blocker(
                Code::BackupFailed,
                format!("The data could not be copied: {why}."),
                "Put that right on this machine.",
            )),
        }
    }
}

impl From<ApiError> for Fault {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::Forbidden(why) => Self::Final(Finding::blocker(
                Code::WriteRejected,
                format!("A permission is missing: {why}."),
                "Use the installer's kubeconfig.",
            )),
            error => Self::Transient(error.to_string()),
        }
    }
}

impl Observer {
    async fn reset(&self, s: Scene<'_>, name: &NodeName, reset: Reset) -> Result<(), Fault> {
        let status = s
            .master(name)?
            .server
            .present("its BMC")
            .map_err(|unknown| unknown.0)?;
        let bmc = self.bmcs.get(name).ok_or(format!("{name} has no BMC"))?;
        Ok(bmc
            .reset(status, reset)
            .await
            .map_err(|error| format!("the BMC of {name} {error}"))?)
    }

    /// An object that has gone needs nothing.
    pub async fn edit(
        &self,
        target: &Target,
        edit: impl Fn(&serde_json::Value) -> Patch,
    ) -> Result<(), ApiError> {
        match self.cluster().edit(target, None, edit).await {
            Ok(_) | Err(ApiError::NotFound(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// `folder` takes the saved data.
    pub async fn perform(
        &self,
        permit: &RecoveryPermit,
        s: Scene<'_>,
        folder: &Path,
    ) -> Result<Option<Milestone>, Fault> {
        use RecoveryAction::*;
        let (plan, run) = (s.plan(), &s.plan().run);
        match permit.action() {
            StartMember(name) => {
                self.access(name)?
                    .as_root("start etcd", &on_master::start_member())
                    .await?;
                return Ok(Some(Milestone::Started {
                    master: name.clone(),
                }));
            }
            PowerOn(name) => {
                self.reset(s, name, Reset::On).await?;
                return Ok(Some(Milestone::Started {
                    master: name.clone(),
                }));
            }
            PowerOff(name) => self.reset(s, name, Reset::ForceOff).await?,
            Save(name) => {
                let (access, seen) = (self.access(name)?, s.master(name)?);
                let (master, answers) = (
                    name.clone(),
                    seen.member.is_some_and(|member| !member.learner),
                );
                // A snapshot is better, but takes the static pods too, which may have been moved.
                if answers {
                    match access.back_up(&plan.cluster, folder, s.facts.now).await {
                        Err(BackupError::Source(why)) => {
                            tracing::info!("no snapshot of {name}: {why}")
                        }
                        saved => {
                            return Ok(Some(Milestone::Saved {
                                master,
                                path: saved?,
                            }));
                        }
                    }
                }
                return Ok(Some(match access.copy_data(folder).await? {
                    Ok(path) => Milestone::Saved { master, path },
                    Err(why) => Milestone::Unsaved { master, why },
                }));
            }
            Upload(name) => {
                self.access(name)?
                    .upload(
                        run,
                        plan.backup
                            .as_ref()
                            .ok_or("there is no backup".to_string())?,
                    )
                    .await?;
                return Ok(Some(Milestone::Uploaded));
            }
            Run(script, name) => drop(
                self.access(name)?
                    .as_root(
                        &format!("start the {script} script"),
                        &on_master::launch(*script, run),
                    )
                    .await?,
            ),
            Take(hold) => {
                self.edit(&hold.target, |raw| patch::take(hold, raw, run))
                    .await?
            }
            Release(hold) => {
                self.edit(&hold.target, |raw| patch::release(hold, raw, run))
                    .await?
            }
            Detach(host) => {
                self.edit(host, |raw| {
                    patch::take(&Hold::new(host.clone(), Change::Detached), raw, run)
                })
                .await?
            }
            ForceDelete(_, pods) => {
                for pod in pods {
                    self.cluster().delete(pod, Some(0)).await?;
                }
            }
            DeleteHelper(pod) => self.cluster().delete(pod, None).await?,
            Redeploy(operator) => {
                self.edit(operator, |_| {
                    Ok(patch::force_redeployment(&format!("replace-node-{run}")))
                })
                .await?
            }
        }
        Ok(None)
    }
}
