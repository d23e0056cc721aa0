//! The nodes that are taken out: listing them, and giving one up.

use serde::Serialize;

use super::context::Service;
use super::failure::{Failure, refusal};
use super::plan::Purpose;
use super::task::TaskResult;
use crate::domain::ledger::claims::Stage;
use crate::domain::storage;
use crate::model::{
    Claim, Facts, Finding, Job, NodeName, Role, RunId, TakenOut, Task, Time, Waivers,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Gap {
    pub name: NodeName,
    /// `None` if its record cannot be read.
    pub role: Option<Role>,
    pub since: Time,
    pub age_seconds: u64,
    pub run: RunId,
}

impl Gap {
    pub(super) fn all(facts: &Facts) -> Vec<Self> {
        let gap = |out: &TakenOut| Self {
            name: out.name.clone(),
            role: out.role(),
            since: out.since,
            age_seconds: facts.now.since(out.since).as_secs(),
            run: out.run.clone(),
        };
        facts
            .taken_out
            .all()
            .unwrap_or_default()
            .iter()
            .map(gap)
            .collect()
    }
}

impl Service {
    /// The record of `node`, if no open run needs it.
    pub async fn unused_record(&self, node: &NodeName) -> Result<TakenOut, Failure> {
        let store = self.store();
        let obstacles = self.operations().await?.obstacles_to_task(
            Task::Forget,
            &[Claim::Name(node.to_string())],
            Stage::Planning,
        );
        if !obstacles.is_empty() {
            return Err(refusal(obstacles));
        }
        let records = store.taken_out().await;
        let record = records.all()?.iter().find(|out| out.name == *node).cloned();
        record.ok_or_else(|| {
            Failure::refused(format!("{node} is not taken out"))
                .hint("`replace-node status` lists the nodes that are")
        })
    }

    /// The data that stays on the server if its record is deleted. Refuses unless its loss is accepted.
    pub async fn abandoned(
        &self,
        out: &TakenOut,
        waivers: &Waivers,
    ) -> Result<Vec<Finding>, Failure> {
        let planning = self
            .planning(Job::TakeOut, None, Purpose::default())
            .await?;
        let findings = storage::checks::abandoned(out, &planning.survey.facts, waivers)?;
        match findings.iter().any(Finding::blocks) {
            true => Err(refusal(findings)),
            false => Ok(findings),
        }
    }

    pub async fn forget(&self, out: &TakenOut) -> Result<(), Failure> {
        let mut deleted = Ok(());
        let work = async {
            deleted = self.store().forget(&out.record).await;
            let results =
                Vec::from_iter(deleted.is_ok().then(|| format!("deleted {}", out.record)));
            TaskResult {
                succeeded: deleted.is_ok(),
                results,
            }
        };
        self.as_task(Task::Forget, vec![Claim::Name(out.name.to_string())], work)
            .await?;
        deleted.map_err(|error| {
            Failure::stopped(format!("{} was not deleted: {error}", out.record))
                .hint("give the same command again")
        })
    }
}
