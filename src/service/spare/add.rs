//! `spare add`: proves each server's BMC, and has it registered, reserved and inspected.

use std::cell::RefCell;

use futures::future::join_all;
use serde::Serialize;
use serde_json::Value;

use crate::adapter::{ApiError, Query, retry};
use crate::domain::host::spares;
use crate::domain::ledger::claims::Stage;
use crate::domain::objects::{Raw, patch};
use crate::domain::survey::assessment::Assessment;
use crate::model::nearest;
use crate::model::{
    Claim, Code, Finding, Host, HostName, HostState, Kind, Request, SPARE_CONSUMER, Target, Task,
    minutes,
};
use crate::service::context::Service;
use crate::service::failure::Failure;
use crate::service::task::TaskResult;
use crate::workflow::spare::{Preparation, SparePlan};

pub struct SpareAddition {
    pub plans: Vec<SparePlan>,
    pub findings: Vec<Finding>,
    pub is_warm: bool,
}

#[derive(Serialize)]
pub struct SpareResult {
    pub name: HostName,
    pub succeeded: bool,
    pub findings: Vec<Finding>,
}

impl SpareAddition {
    fn claims(&self) -> Vec<Claim> {
        let own =
            |plan: &SparePlan| Claim::of_onboarding(plan.name.as_str(), Some(plan.bmc.clone()));
        self.plans.iter().flat_map(own).collect()
    }
}

pub(super) fn rejected(error: ApiError) -> Finding {
    Finding::blocker(
        Code::WriteRejected,
        format!("The API server did not take a change: {error}."),
        "Correct that, and give the same command again.",
    )
}

impl Service {
    /// Changes nothing.
    pub async fn plan_spares(
        &self,
        names: &[HostName],
        request: &Request,
        is_warm: bool,
    ) -> Result<SpareAddition, Failure> {
        let mut planning = self.survey_for_spares().await?;
        let namespace = &planning.planner.surveyor.hosts_namespace().to_owned();
        if planning.planner.surveyor.is_on_cluster_api() {
            self.require_metal3(&planning.survey.facts).await?;
            planning.survey.facts.host_secrets = self
                .cluster
                .secrets(Query::all(Kind::Secret, namespace))
                .await;
        }
        let (survey, mut out) = (&planning.survey, Assessment::default());
        let mut plans = Vec::new();
        for candidate in join_all(
            names
                .iter()
                .map(|name| planning.planner.spare(name, request, survey)),
        )
        .await
        {
            let candidate = candidate?;
            if candidate.host.is_none() && candidate.row.is_none() {
                let why = format!(
                    "{} is neither a host nor a row of the inventory",
                    candidate.name
                );
                let rows = request.inventory.iter().map(|row| row.name.as_str());
                let hint = match nearest(candidate.name.as_str(), rows)[..] {
                    [] => "describe the server in a file, and give that with --inventory".into(),
                    ref near => format!("the nearest rows are {}", near.join(", ")),
                };
                return Err(Failure::bad_input(why).hint(hint));
            }
            plans.extend(candidate.assess(&mut out, (request, survey), (namespace, is_warm)));
        }
        let mut addition = SpareAddition {
            plans,
            findings: out.findings,
            is_warm,
        };
        let obstacles =
            survey
                .open
                .obstacles_to_task(Task::Spare, &addition.claims(), Stage::Planning);
        let (missing, webhook) =
            tokio::join!(self.lacks_for_spares(namespace), planning.admission());
        addition
            .findings
            .extend(obstacles.into_iter().chain(missing).chain(webhook));
        Ok(addition)
    }

    /// A Secret of this name is one that an earlier `spare add` wrote.
    async fn write_for_spare(&self, object: &Value) -> Result<(), ApiError> {
        if object["kind"] != "Secret" {
            return self
                .cluster
                .create(Kind::BareMetalHost, object)
                .await
                .map(drop);
        }
        let write = async || {
            match self
                .cluster
                .get(
                    Kind::Secret,
                    object.text("/metadata/namespace"),
                    object.text("/metadata/name"),
                )
                .await?
                .map(|raw| raw.meta())
            {
                None => self.cluster.create(Kind::Secret, object).await.map(drop),
                // It belongs to the host that has just been deleted.
                Some(meta) if meta.deleting || !meta.owners.is_empty() => Err(ApiError::Conflict(
                    format!("Secret {} is still being deleted", meta.name),
                )),
                Some(meta) => self
                    .cluster
                    .edit(&meta.target(Kind::Secret), None, |_| Ok(object.clone()))
                    .await
                    .map(drop),
            }
        };
        retry(
            minutes(2),
            |error: &ApiError| !error.is_final(),
            &drop,
            write,
        )
        .await
    }

    async fn reserve_and_inspect(&self, host: &Target, is_warm: bool) -> Result<(), ApiError> {
        let edit = |raw: &Value| {
            let mut change = patch::unless_installed(raw, patch::inspect(is_warm))?;
            patch::merge(
                &mut change,
                &patch::consumer(raw, SPARE_CONSUMER, Some(SPARE_CONSUMER))?,
            );
            Ok(change)
        };
        self.cluster.edit(host, None, edit).await.map(drop)
    }

    async fn prepare_spare(&self, plan: &SparePlan, is_warm: bool) -> Result<(), Finding> {
        let name = &plan.name;
        let own = (plan.namespace.as_str(), name);
        let mut earlier_errors = 0;
        match &plan.preparation {
            Preparation::Inspect(host) => {
                earlier_errors = self
                    .await_host(own, "Read the spare", |host| {
                        Ok(host.map_or(0, |host| host.errors))
                    })
                    .await?;
                self.reserve_and_inspect(host, is_warm)
                    .await
                    .map_err(rejected)?
            }
            Preparation::Create { outdated, objects } => {
                if let Some(host) = outdated {
                    self.cluster.delete(host, None).await.map_err(rejected)?;
                    self.await_deletion(own).await?;
                }
                for object in objects {
                    self.write_for_spare(object).await.map_err(rejected)?;
                }
            }
        }
        let has_ended = |host: Option<&Host>| {
            let host = host.ok_or_else(|| format!("host {name} does not exist"))?;
            let is_done = host.state == HostState::Available
                && !host.inspection_asked
                && host.powered_on == is_warm;
            let has_failed = host.errors > 0 && host.errors != earlier_errors;
            if is_done || has_failed {
                Ok(host.clone())
            } else {
                Err(host.condition())
            }
        };
        let host = self.await_host(own, "Inspect the spare", has_ended).await?;
        spares::fault(&host, self.cluster.nodes().await.all()?).map_or(Ok(()), Err)
    }

    pub async fn add_spares(&self, addition: &SpareAddition) -> Result<Vec<SpareResult>, Failure> {
        let all = RefCell::new(Vec::new());
        let one = async |plan: &SparePlan| {
            let findings = Vec::from_iter(self.prepare_spare(plan, addition.is_warm).await.err());
            SpareResult {
                name: plan.name.clone(),
                succeeded: findings.is_empty(),
                findings,
            }
        };
        let work = async {
            let results = join_all(addition.plans.iter().map(one)).await;
            let line = |own: &SpareResult| {
                own.findings
                    .first()
                    .map_or(format!("{} is a spare", own.name), |finding| {
                        finding.evidence.clone()
                    })
            };
            let result = TaskResult {
                succeeded: results.iter().all(|own| own.succeeded),
                results: results.iter().map(line).collect(),
            };
            all.replace(results);
            result
        };
        self.as_task(Task::Spare, addition.claims(), work).await?;
        Ok(all.into_inner())
    }
}
