//! `spare remove`: frees a spare, or deletes its host.

use std::cell::Cell;

use serde_json::{Value, json};

use super::add::rejected;
use crate::domain::objects::{metal3, patch};
use crate::model::{Claim, Code, Finding, Host, HostName, Kind, Object, SPARE_CONSUMER, Task};
use crate::service::context::Service;
use crate::service::failure::Failure;
use crate::service::task::TaskResult;

impl Service {
    pub async fn find_spare(&self, name: &HostName) -> Result<Host, Failure> {
        let surveyor = self.managed().await?;
        if surveyor.is_on_cluster_api() {
            self.require_metal3(&surveyor.pools_and_nodes().await)
                .await?;
        }
        let namespace = surveyor.hosts_namespace();
        let host = self
            .cluster
            .one(
                Kind::BareMetalHost,
                (namespace, name.as_str()),
                metal3::host,
            )
            .await;
        match host.known()? {
            Some(host) if host.is_spare() => self
                .lacks_for_spares(namespace)
                .await
                .map_or(Ok(host.clone()), |missing| Err(missing.into())),
            Some(host) => Err(Finding::blocker(
                Code::SpareMissing,
                format!("{name} is not a spare: {}.", host.condition()),
                "`replace-node spare list` shows the spares.",
            )
            .into()),
            None => Err(Failure::bad_input(format!("there is no host {name}"))
                .hint("`replace-node spare list` shows the spares")),
        }
    }

    async fn give_up_spare(&self, host: &Host, deletes: bool) -> Result<(), Finding> {
        // A run may have taken the host since it was read.
        let edit = |raw: &Value| {
            let mut change = match deletes {
                true => patch::if_unclaimed(raw, Some(SPARE_CONSUMER), json!({}))?,
                false => patch::consumer(raw, SPARE_CONSUMER, None)?,
            };
            change["spec"]["online"] = json!(false);
            patch::unless_installed(raw, change)
        };
        self.cluster
            .edit(&host.target(), None, edit)
            .await
            .map_err(rejected)?;
        if deletes {
            self.cluster
                .delete(&host.target(), None)
                .await
                .map_err(rejected)?;
            self.await_deletion((&host.meta.namespace, &host.name()))
                .await?;
        }
        Ok(())
    }

    pub async fn remove_spare(&self, host: &Host, deletes: bool) -> Result<(), Failure> {
        let (name, failed) = (&host.meta.name, Cell::new(None));
        let work = async {
            let finding = self.give_up_spare(host, deletes).await.err();
            let line = finding
                .as_ref()
                .map_or(format!("{name} is no longer a spare"), |finding| {
                    finding.evidence.clone()
                });
            let result = TaskResult {
                succeeded: finding.is_none(),
                results: vec![line],
            };
            failed.set(finding);
            result
        };
        self.as_task(Task::Spare, Claim::of_onboarding(name, host.bmc()), work)
            .await?;
        failed.take().map_or(Ok(()), |finding| {
            Err(Failure::stopped(format!("{name} has not been removed")).findings([finding]))
        })
    }
}
