//! Carries out one permitted action of a recovery. Each can be repeated.

use std::path::Path;

use serde_json::{Value, json};

use super::data;
use super::observe::Observer;
use crate::adapter::ApiError;
use crate::adapter::backup::BackupError;
use crate::adapter::bmc::Reset;
use crate::domain::objects::patch::{self, Patch};
use crate::domain::objects::{Raw, metal3};
use crate::domain::recovery::guards::{RecoveryPermit, Scene};
use crate::domain::recovery::on_master;
use crate::engine::fault::Fault;
use crate::journal::{Store, Stored, local};
use crate::model::{
    Change, Code, Finding, Hold, Journal, Milestone, NodeName, Recovery, RecoveryAction, RunId,
    State, Target, TaskLease,
};

fn unsaved(error: BackupError) -> Fault {
    match error {
        BackupError::Source(why) => Fault::Transient(why),
        BackupError::Disk(why) => Fault::Final(Finding::blocker(
            Code::BackupFailed,
            format!("The data could not be copied: {why}."),
            "Make room on this machine, or correct the folder's permissions.",
        )),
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
        bmc.reset(status, reset).await.map_err(|error| {
            match s
                .master(name)
                .ok()
                .and_then(|seen| seen.master.server.as_ref())
            {
                Some(server) if error.is_refusal() => error.finding(&server.bmc).into(),
                _ => format!("the BMC of {name} {error}").into(),
            }
        })
    }

    /// Lets another machine take the recovery over while no API server runs.
    async fn leave_journal(&self, run: &Recovery, name: &NodeName) -> Result<(), String> {
        let text = local::to_text(run).map_err(|error| error.to_string())?;
        self.access(name)?
            .send("leave the journal", &on_master::leave_journal(), &text)
            .await
    }

    pub async fn start_api(&self, run: &Recovery, name: &NodeName) -> Result<(), String> {
        let is_rejoining =
            run.serving().is_some() && run.chosen().is_some_and(|(chosen, _)| chosen != name);
        let script = on_master::start_api(&run.plan.run, is_rejoining && !run.plan.has_scripts);
        self.access(name)?
            .as_root("start the API server", &script)
            .await
            .map(drop)
    }

    /// Changes the journal of an open run, whoever holds it. That holder's next write then fails.
    async fn seize(
        &self,
        run: &RunId,
        change: impl FnOnce(&mut Journal),
    ) -> Result<Option<Stored>, Fault> {
        let store = Store(self.cluster().clone());
        let Some(open) = store
            .open_runs()
            .await?
            .runs
            .into_iter()
            .find(|open| open.journal.plan.run == *run)
        else {
            return Ok(None);
        };
        let mut journal = open.journal.clone();
        change(&mut journal);
        Ok(Some(store.swap(&open, &journal).await?))
    }

    async fn close(&self, run: &RunId, release: &[Hold], by: &RunId) -> Result<(), Fault> {
        for hold in release {
            self.edit(&hold.target, |raw| patch::release(hold, raw, run))
                .await?;
        }
        let close = |journal: &mut Journal| {
            journal
                .holds
                .retain(|open| !release.contains(&open.hold) && open.hold.change != Change::Paused);
            journal.epoch += 1;
            journal.let_go(
                State::Aborted,
                &format!("closed by run {by}"),
                self.cluster().now(),
            );
        };
        match self.seize(run, close).await? {
            Some(over) => Ok(Store(self.cluster().clone()).close(&over).await?),
            None => Ok(()),
        }
    }

    /// An object that has gone needs nothing.
    pub async fn edit(
        &self,
        target: &Target,
        edit: impl Fn(&Value) -> Patch,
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
        lease: TaskLease,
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
                                path: saved.map_err(unsaved)?,
                            }));
                        }
                    }
                }
                return Ok(Some(
                    match access.copy_data(folder).await.map_err(unsaved)? {
                        Ok(path) => Milestone::Saved { master, path },
                        Err(why) => Milestone::Unsaved { master, why },
                    },
                ));
            }
            Upload(name) => {
                self.access(name)?
                    .upload(
                        run,
                        plan.backup
                            .as_ref()
                            .ok_or("there is no backup".to_string())?,
                    )
                    .await
                    .map_err(unsaved)?;
                return Ok(Some(Milestone::Uploaded));
            }
            Run(script, name) => {
                self.leave_journal(s.run, name).await?;
                let launch = on_master::launch(*script, run, plan.has_scripts);
                self.access(name)?
                    .as_root(&format!("start the {script} script"), &launch)
                    .await?;
            }
            StopApi(name) => {
                self.leave_journal(s.run, name).await?;
                self.access(name)?
                    .as_root("stop the API server", &on_master::stop_api())
                    .await?;
            }
            StartApi(name) => self.start_api(s.run, name).await?,
            Capture(names) => {
                let sources =
                    Vec::from_iter(s.masters().filter(|seen| names.contains(seen.name())));
                let (_, today) = data::newest(self, &sources, folder)
                    .await
                    .map_err(|unread| unread.why)?;
                let (survivor, _) = s.run.chosen().ok_or("no survivor is chosen".to_string())?;
                self.access(survivor)?.leave_today(run, &today).await?;
                return Ok(Some(Milestone::Captured));
            }
            Rewrite(name) => {
                return Ok(Some(data::rewrite(self.access(name)?, s.run, lease).await?));
            }
            // The API server writes an object that it finds unencrypted again, even with no change.
            Encrypt(objects) => {
                for object in objects {
                    self.edit(object, |_| Ok(json!({}))).await?;
                }
                return Ok(Some(Milestone::Encrypted));
            }
            RestartKubelet(name) => {
                self.access(name)?
                    .as_root("restart the kubelet", &on_master::restart_kubelet())
                    .await?;
                return Ok(Some(Milestone::KubeletRestarted {
                    master: name.clone(),
                }));
            }
            ResetKubelet(name) => {
                self.access(name)?
                    .as_root("reset the kubelet", &on_master::reset_kubelet(run))
                    .await?;
                return Ok(Some(Milestone::KubeletReset {
                    master: name.clone(),
                }));
            }
            Approve(_, csr) => drop(
                self.cluster()
                    .edit(csr, Some("approval"), |raw| patch::approve(raw, run))
                    .await?,
            ),
            ResetNetwork(name) => {
                self.access(name)?
                    .as_root("reset OVN", &on_master::reset_network(run))
                    .await?;
                return Ok(Some(Milestone::NetworkReset {
                    master: name.clone(),
                }));
            }
            RestartNetwork(pods) => {
                for pod in pods {
                    self.cluster().delete(pod, None).await?;
                }
                return Ok(Some(Milestone::NetworkRestarted));
            }
            RedeployOperand(kind) => {
                let operator = self.cluster().singleton(*kind).await?.meta().target(*kind);
                self.edit(&operator, |_| {
                    Ok(patch::force_redeployment(&format!("replace-node-{run}")))
                })
                .await?
            }
            Adopt { run, voters } => {
                let adopted = self
                    .seize(run, |journal| {
                        journal.adopt(s.run, voters, self.cluster().now())
                    })
                    .await?;
                return Ok(adopted.map(|open| Milestone::Adopted {
                    run: run.clone(),
                    node: NodeName::trusted(open.journal.plan.subject()),
                }));
            }
            Close {
                run: other,
                release,
            } => {
                self.close(other, release, run).await?;
                return Ok(Some(Milestone::Closed { run: other.clone() }));
            }
            Unpause(host) => {
                self.edit(host, |_| Ok(patch::annotate(metal3::PAUSED, Value::Null)))
                    .await?
            }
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
