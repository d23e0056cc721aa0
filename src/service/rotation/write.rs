//! The writes, in the one order that never loses the working password.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::plan::{AT_ONCE, Rotation, RotationRow, RotationStatus, Work};
use crate::adapter::Cluster;
use crate::adapter::bmc::{Bmc, BmcError};
use crate::domain::host::manifest::bmc_secret;
use crate::domain::host::registration::{
    Registration, attach_after_rotation, detach_for_rotation, registration, secret_version,
    stored_login,
};
use crate::domain::objects::metal3::ROTATING;
use crate::domain::objects::patch::Patch;
use crate::model::{
    BmcAccount, Code, Finding, Kind, Login, Object, Target, Task, Unknown, all_of, span,
};
use crate::service::context::Service;
use crate::service::failure::Failure;
use crate::service::onboard::write::{create, retried};
use crate::service::task::TaskResult;
use crate::workflow::onboard::{Fleet, is_done};
use crate::workflow::rotation::{self, Account};

/// Some BMCs take a while to accept a new password, and three failures can lock the account.
const SECOND_TRY_AFTER: Duration = Duration::from_secs(60);

struct Writer<'a> {
    service: &'a Service,
    namespace: &'a str,
    account: &'a Account<'a>,
    work: &'a Work,
    timeout: Duration,
}

impl Writer<'_> {
    fn cluster(&self) -> &Cluster {
        &self.service.cluster
    }

    fn unfinished(&self, why: impl std::fmt::Display) -> Finding {
        Finding::blocker(
            Code::RotationUnfinished,
            format!(
                "{why}. The host may be detached. Either its own Secret or {} holds the password that works.",
                self.account.spare_name
            ),
            format!(
                "Give the same command again for {}.",
                self.account.hosts[0].name()
            ),
        )
    }

    async fn edit_hosts(&self, edit: fn(&Value) -> Patch) -> Result<(), Finding> {
        for subject in self.account.managed() {
            let target = subject.host().target();
            retried(async || self.cluster().edit(&target, None, edit).await)
                .await
                .map_err(|error| self.unfinished(format!("{target}: {error}")))?;
        }
        Ok(())
    }

    /// Whether every host has become `ready`, which is also given the host's Secret.
    async fn await_hosts(&self, ready: fn(&Registration, &Value) -> bool) -> bool {
        let started = Instant::now();
        for subject in self.account.managed() {
            let look = async || {
                let get = async |kind, name| {
                    self.cluster()
                        .get(kind, self.namespace, name)
                        .await
                        .ok()
                        .flatten()
                };
                let now = registration(&get(Kind::BareMetalHost, subject.name()).await?).ok()?;
                Some(ready(
                    &now,
                    &get(Kind::Secret, subject.host().bmc_secret.as_deref()?).await?,
                ))
            };
            while look().await != Some(true) {
                if started.elapsed() > self.timeout {
                    return false;
                }
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }
        true
    }

    /// Attaches the hosts and deletes the spare Secret, once their own Secrets are right.
    async fn tidy(&self) -> Result<(), Finding> {
        if self.work.on_bmc.is_some() || !self.account.is_attached() {
            self.edit_hosts(attach_after_rotation).await?;
        }
        let spare = &self.account.spare_name;
        let delete = async || self.cluster().delete_secret(self.namespace, spare).await;
        retried(delete)
            .await
            .map_err(|error| self.unfinished(error))
    }

    fn client(&self, login: &Login) -> Result<Bmc, BmcError> {
        Bmc::new(self.account.address, login.clone(), &self.work.trust)
    }

    /// By a fresh login, since a session may outlive its password.
    async fn works(&self, login: &Login) -> bool {
        async { self.client(login)?.account().await }
            .await
            .is_ok_and(|account| account.is_some())
    }

    async fn change_on_bmc(&self, on_bmc: &BmcAccount) -> Result<(), Finding> {
        let (account, new) = (self.account, &self.work.new);
        let (bmc, resumed) = (account.address.authority(), account.spare.is_some());
        if !resumed {
            let mut spare = bmc_secret(&account.spare_name, self.namespace, new);
            spare["metadata"]["annotations"] = json!({ROTATING: "true"});
            retried(async || create(self.cluster(), Kind::Secret, &spare).await)
                .await
                .map_err(|error| self.unfinished(error))?;
        }
        // Ironic polls with the old password, and would lock the account.
        self.edit_hosts(detach_for_rotation).await?;
        if !self.await_hosts(|now, _| now.host.detached).await {
            return Err(self.unfinished(format!(
                "Metal3 has not detached the host in {}",
                span(self.timeout)
            )));
        }
        let asked = async {
            self.client(account.login)?
                .set_password(on_bmc, &new.password)
                .await
        }
        .await;
        // Any other failure may have come after the change.
        let refused = matches!(&asked, Err(BmcError::Status { code: 400..500, .. }));
        if !refused || resumed {
            if self.works(new).await {
                return Ok(());
            }
            self.service.tell(format!(
                "The BMC at {bmc} does not take the new password yet; trying once more in {}.",
                span(SECOND_TRY_AFTER)
            ));
            tokio::time::sleep(SECOND_TRY_AFTER).await;
            if self.works(new).await {
                return Ok(());
            }
        }
        let why = asked.err().map_or(
            "accepted the new password, and then refused it at login".into(),
            |error| error.to_string(),
        );
        // Always tried: a success clears the BMC's count of failed logins, and the next run adds one.
        let old_works = self.works(account.login).await;
        if !(refused && old_works) {
            return Err(self.unfinished(format!("The BMC at {bmc} {why}")));
        }
        self.tidy().await?;
        Err(Finding::blocker(
            Code::PasswordRefused,
            format!("The BMC at {bmc} {why}. The old password still works, and is kept."),
            "Look at the BMC's password rules and the account's rights. Some BMCs allow one change a day.",
        ))
    }

    /// Another command may have changed a login between the plan and the claim.
    async fn check_unchanged(&self) -> Result<(), Finding> {
        for planned in &self.account.secrets {
            let Target {
                kind,
                namespace,
                name,
                ..
            } = &rotation::secret_target(planned);
            let now = retried(async || self.cluster().get(*kind, namespace, name).await).await;
            let now = now.map_err(|error| Unknown(error.to_string()))?;
            if now.and_then(|raw| stored_login(&raw).login) != planned.login {
                let evidence = format!(
                    "Secret {name} has changed since the plan was made. Nothing of this host was changed."
                );
                return Err(Finding::blocker(
                    Code::PlanChanged,
                    evidence,
                    "Give the same command again.",
                ));
            }
        }
        Ok(())
    }

    async fn run(&self) -> Result<Option<Finding>, Finding> {
        self.check_unchanged().await?;
        if let Some(on_bmc) = &self.work.on_bmc {
            self.change_on_bmc(on_bmc).await?;
        }
        let data = json!({"data": bmc_secret("", "", &self.work.new)["data"]});
        for secret in self.account.written() {
            let target = rotation::secret_target(secret);
            let written = retried(async || {
                self.cluster()
                    .edit(&target, None, |_| Ok(data.clone()))
                    .await
            })
            .await;
            written.map_err(|error| self.unfinished(format!("{target}: {error}")))?;
        }
        self.tidy().await?;
        let accepted = self
            .await_hosts(|now, secret| is_done(now, &secret_version(secret)))
            .await;
        Ok((!accepted).then(|| {
            Finding::warning(
                Code::TimedOut,
                format!(
                    "The new password works, but Metal3 has not accepted it in {}.",
                    span(self.timeout)
                ),
                "Look at the host's status.errorMessage.",
            )
        }))
    }
}

impl Service {
    /// Does what is planned. Each account succeeds or fails by itself.
    pub async fn rotate(
        &self,
        Rotation {
            rows,
            fleet,
            namespace,
            ..
        }: &mut Rotation,
        timeout: Duration,
    ) -> Result<(), Failure> {
        let planned = rows.iter().filter(|row| row.work.is_some());
        let accounts =
            planned.filter_map(|row| rotation::account(fleet, fleet.find(&row.hosts[0])?).ok());
        let claims = accounts.flat_map(|account| account.claims()).collect();
        let work = async {
            self.rotate_accounts(rows, (fleet, namespace), timeout)
                .await;
            TaskResult {
                succeeded: rows.iter().all(|row| row.status != RotationStatus::Failed),
                results: rows
                    .iter()
                    .map(|row| format!("{}: {}", row.hosts.join(", "), row.status))
                    .collect(),
            }
        };
        self.as_task(Task::Rotate, claims, work).await
    }

    async fn rotate_accounts(
        &self,
        rows: &mut [RotationRow],
        (fleet, namespace): (&Fleet, &str),
        timeout: Duration,
    ) {
        let each = stream::iter(rows).for_each_concurrent(AT_ONCE, async |row| {
            let account = fleet
                .find(&row.hosts[0])
                .and_then(|subject| rotation::account(fleet, subject).ok());
            let (Some(work), Some(account)) = (&row.work, &account) else {
                return;
            };
            let outcome = Writer {
                service: self,
                namespace,
                account,
                work,
                timeout,
            }
            .run()
            .await;
            let secrets = all_of(account.written().map(rotation::secret_target));
            (row.status, row.detail) = match outcome {
                Ok(_) if secrets.is_empty() => (
                    RotationStatus::Changed,
                    "the BMC has the new password; put it in the source of the hub's Secret".into(),
                ),
                Ok(_) => (
                    RotationStatus::Changed,
                    format!("the password is in {secrets}"),
                ),
                Err(_) => (RotationStatus::Failed, "see below".into()),
            };
            row.findings.extend(outcome.unwrap_or_else(Some));
        });
        each.await;
    }
}
