//! The ledger as a ConfigMap. Every change to it is a compare-and-swap, and it exists only while
//! something is open.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::store::{RECORD, Records, Store, StoreError, Stored, TASK_KEY, records};
use crate::adapter::{ApiError, Query, process};
use crate::domain::objects::metal3::{self, ROTATING};
use crate::domain::objects::{HOSTS_NAMESPACE, Raw};
use crate::model::Scope;
use crate::model::{
    Claim, DamagedRecord, Finding, Holder, Kind, Ledger, Operations, Plan, RUN_ANNOTATION, RunId,
    State, Task, TaskLease, TaskRecord, Time, sorted,
};

pub const LEDGER: &str = "replace-node-ledger";
const KEY: &str = "ledger.json";
const FORMAT: u32 = 1;
/// Two machines may read the API server's clock this differently.
const CLOCK_ERROR: Duration = Duration::from_secs(5);
/// Each lost race means that another writer has won, so few are lost in a row.
const TRIES: usize = 20;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Versioned<T> {
    format_version: u32,
    #[serde(flatten)]
    content: T,
}

fn to_text(content: impl Serialize) -> String {
    sorted(Versioned {
        format_version: FORMAT,
        content,
    })
    .to_string()
}

fn from_config_map<T: DeserializeOwned>(raw: &Value, key: &str) -> Result<T, DamagedRecord> {
    let read = || {
        let text = raw["data"][key].as_str().unwrap_or_default();
        let stored: Versioned<Value> =
            serde_json::from_str(text).map_err(|error| format!("it cannot be read: {error}"))?;
        if stored.format_version > FORMAT {
            return Err("a newer replace-node wrote it".into());
        }
        serde_json::from_value(stored.content)
            .map_err(|error| format!("it cannot be read: {error}"))
    };
    read().map_err(|why| DamagedRecord {
        object: raw.meta().target(Kind::ConfigMap),
        slot: None,
        run: None,
        why,
    })
}

pub fn read(raw: &Value) -> Result<Ledger, DamagedRecord> {
    from_config_map(raw, KEY)
}

pub fn config_map(home: &str, ledger: &Ledger) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": LEDGER, "namespace": home, "labels": {"app.kubernetes.io/managed-by": "replace-node", RECORD: "ledger"}},
        "data": {KEY: to_text(ledger)},
    })
}

fn is_alive(lease: &TaskLease, now: Time) -> bool {
    now.since(lease.renewed) <= Duration::from_secs(lease.holder.lease_seconds) + CLOCK_ERROR
        && !lease.process.as_deref().is_some_and(process::has_ended)
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ClaimError {
    #[error("{}", .0.first().map_or("", |finding| &finding.evidence))]
    Refused(Vec<Finding>),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<ApiError> for ClaimError {
    fn from(error: ApiError) -> Self {
        Self::Store(error.into())
    }
}

impl ClaimError {
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Store(error) if error.is_outage())
    }
}

impl Store {
    async fn raw_ledger(&self) -> Result<Option<Value>, ApiError> {
        self.0
            .get(Kind::ConfigMap, self.0.home().await?, LEDGER)
            .await
    }

    /// The ledger as it is stored, with no look at who is alive.
    pub async fn ledger(&self) -> Result<Ledger, StoreError> {
        let ledger = self.raw_ledger().await?.as_ref().map(read).transpose();
        Ok(ledger
            .map_err(|record| StoreError::Unreadable(record.into()))?
            .unwrap_or_default())
    }

    /// The claims on the hosts that a rotation has left detached, and on their BMCs.
    async fn left_by_rotations(&self) -> Result<Vec<Claim>, ApiError> {
        let scope = match self.0.home().await? {
            HOSTS_NAMESPACE => Scope::MachineApi,
            _ => self.0.plain_scope().await?,
        };
        let hosts = match scope.cluster_api_namespace() {
            // They may be in another cluster, so "not served" does not show that there are none.
            Some(namespace) => self
                .0
                .read(&Query::all(Kind::BareMetalHost, namespace), metal3::host)
                .await
                .map_err(|error| self.0.of_management(error))?,
            None => {
                self.0
                    .if_served(
                        Query::all(Kind::BareMetalHost, HOSTS_NAMESPACE),
                        metal3::host,
                    )
                    .await?
            }
        };
        let marked = hosts
            .iter()
            .filter(|host| host.meta.annotation(ROTATING).is_some());
        Ok(marked
            .flat_map(|host| {
                host.bmc()
                    .map(Claim::Bmc)
                    .into_iter()
                    .chain([Claim::Name(host.meta.name.clone())])
            })
            .collect())
    }

    /// A task whose process has ended keeps only the claims on what it has left unfinished.
    async fn note_stopped(
        &self,
        ledger: &mut Ledger,
        asker: Option<&Holder>,
    ) -> Result<(), ApiError> {
        let now = self.0.now();
        for task in ledger.tasks.iter_mut().filter(|task| task.ended.is_none()) {
            if task
                .lease
                .as_ref()
                .is_some_and(|lease| Some(&lease.holder) == asker || is_alive(lease, now))
            {
                continue;
            }
            (task.state, task.lease) = (State::Stopped, None);
            let unfinished = match task.task {
                Task::Recover | Task::Restore => continue,
                Task::Rotate => self.left_by_rotations().await?,
                Task::Onboard | Task::Spare | Task::Forget | Task::Prune => Vec::new(),
            };
            match task
                .claims
                .iter()
                .any(|claim| claim.name().is_some() && unfinished.contains(claim))
            {
                true => task.claims.retain(|claim| unfinished.contains(claim)),
                false => task.end(State::Stopped, now),
            }
        }
        Ok(())
    }

    async fn operations_in(
        &self,
        raw: Option<&Value>,
        open: Records,
        asker: Option<&Holder>,
    ) -> Result<Operations, ApiError> {
        let (mut ledger, damaged_ledger) = match raw.map(read).transpose() {
            Ok(ledger) => (ledger.unwrap_or_default(), None),
            Err(record) => (Ledger::default(), Some(record)),
        };
        self.note_stopped(&mut ledger, asker).await?;
        let driven = open.runs.iter().filter(|run| run.is_driven(self.0.now()));
        Ok(Operations {
            ledger,
            damaged_ledger,
            driven: driven.map(|run| run.journal.plan.run.clone()).collect(),
            runs: open.runs.into_iter().map(|run| run.journal).collect(),
            damaged: open.damaged,
        })
    }

    pub async fn operations(&self) -> Result<Operations, StoreError> {
        let (raw, open) = tokio::join!(self.raw_ledger(), self.open_runs());
        Ok(self.operations_in(raw?.as_ref(), open?, None).await?)
    }

    async fn file(&self, task: &TaskRecord) -> Result<(), ApiError> {
        let labels = json!({"app.kubernetes.io/managed-by": "replace-node", RECORD: "audit", RUN_ANNOTATION: task.run});
        let record = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": format!("replace-node-run-{}", task.run), "namespace": self.0.home().await?, "labels": labels},
            "data": {TASK_KEY: to_text(task)},
        });
        match task.task {
            // It follows every scheduled backup, and its records would hide all others.
            Task::Prune => Ok(()),
            Task::Recover | Task::Restore => {
                self.put(Kind::ConfigMap, &record).await?;
                self.0
                    .delete_secret(self.0.home().await?, &format!("replace-node-{}", task.run))
                    .await
            }
            Task::Onboard | Task::Spare | Task::Rotate | Task::Forget => {
                self.put(Kind::ConfigMap, &record).await.map(drop)
            }
        }
    }

    /// Stores `ledger`, if `seen` is still what is stored.
    async fn swap_ledger(&self, seen: Option<&Value>, ledger: &Ledger) -> Result<(), ApiError> {
        let (mut object, is_empty) = (
            config_map(self.0.home().await?, ledger),
            *ledger == Ledger::default(),
        );
        match seen {
            None if is_empty => Ok(()),
            None => self.0.create(Kind::ConfigMap, &object).await.map(drop),
            Some(seen) if is_empty => self.0.delete_unchanged(Kind::ConfigMap, seen).await,
            Some(seen) if seen["data"] == object["data"] => Ok(()),
            Some(seen) => {
                for key in ["uid", "resourceVersion"] {
                    object["metadata"][key] = seen["metadata"][key].clone();
                }
                self.0.replace(Kind::ConfigMap, &object).await.map(drop)
            }
        }
    }

    /// Changes the ledger by `edit`, files the tasks that have ended, and drops the claims of runs
    /// that are over. The `asker` is alive, however long ago it has renewed its lease.
    pub async fn update_ledger(
        &self,
        asker: Option<&Holder>,
        edit: impl Fn(&mut Operations) -> Result<(), Vec<Finding>>,
    ) -> Result<(), ClaimError> {
        for _ in 0..TRIES {
            // A journal is made before its entry, so in this order no entry seems to lack one.
            let raw = self.raw_ledger().await?;
            let mut open = self
                .operations_in(raw.as_ref(), self.open_runs().await?, asker)
                .await?;
            if let Some(record) = &open.damaged_ledger {
                return Err(ClaimError::Refused(vec![record.finding(true)]));
            }
            edit(&mut open).map_err(ClaimError::Refused)?;
            open.ledger.runs.retain(|entry| {
                open.runs
                    .iter()
                    .any(|run| run.plan.run == entry.run && !run.state.over())
                    || open
                        .damaged
                        .iter()
                        .any(|record| record.run.as_ref() == Some(&entry.run))
            });
            for task in Vec::from_iter(
                open.ledger
                    .tasks
                    .extract_if(.., |task| task.ended.is_some()),
            ) {
                self.file(&task).await?;
            }
            match self.swap_ledger(raw.as_ref(), &open.ledger).await {
                Err(ApiError::Conflict(_) | ApiError::NotFound(_)) => {}
                swapped => return Ok(swapped?),
            }
        }
        Err(ApiError::Throttled("other commands keep changing the ledger".into()).into())
    }

    /// Takes the claims of a run whose journal exists, or sees that it has them.
    pub async fn claim(&self, plan: &Plan) -> Result<(), ClaimError> {
        self.update_ledger(None, |open| open.claim_for_run(plan))
            .await
    }

    /// Removes from the ledger whatever has ended. A ledger that cannot be read is left as it is.
    pub async fn tidy_ledger(&self) -> Result<(), ApiError> {
        match self.update_ledger(None, |_| Ok(())).await {
            Err(ClaimError::Store(StoreError::Api(error))) => Err(error),
            Ok(()) | Err(ClaimError::Refused(_) | ClaimError::Store(StoreError::Unreadable(_))) => {
                Ok(())
            }
        }
    }

    /// Files a run that is over, and frees its claims and its slot. Anyone may do so, any number of times.
    pub async fn close(&self, over: &Stored) -> Result<(), ApiError> {
        self.file_run(over).await?;
        self.tidy_ledger().await?;
        self.0.delete(&over.object, None).await
    }

    pub async fn finished_tasks(&self) -> Result<Records<TaskRecord>, StoreError> {
        let query = records(self.0.home().await?, Kind::ConfigMap, "audit").in_pages_of(10);
        let task = |raw: &Value| {
            raw["data"]
                .get(TASK_KEY)
                .map(|_| from_config_map(raw, TASK_KEY))
        };
        let (runs, damaged) = itertools::Itertools::partition_result(
            self.0.list(&query, task).await?.into_iter().flatten(),
        );
        Ok(Records { runs, damaged })
    }

    pub async fn filed_task(&self, run: &RunId) -> Result<Option<TaskRecord>, StoreError> {
        let raw = self
            .0
            .get(
                Kind::ConfigMap,
                self.0.home().await?,
                &format!("replace-node-run-{run}"),
            )
            .await?;
        raw.map(|raw| from_config_map(&raw, TASK_KEY))
            .transpose()
            .map_err(|record| StoreError::Unreadable(record.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ledger_is_read_as_it_was_written_and_a_newer_one_is_refused() {
        let claims = vec![
            Claim::Name("a".into()),
            Claim::Bmc("redfish://bmc-a".parse().unwrap()),
            Claim::Cluster,
        ];
        let task = TaskRecord::new(
            RunId::trusted("r"),
            Task::Rotate,
            claims,
            "me".into(),
            Time(5),
        );
        let ledger = Ledger {
            tasks: vec![task],
            ..Ledger::default()
        };
        let mut raw = config_map("home", &ledger);
        assert_eq!(read(&raw), Ok(ledger));
        raw["data"][KEY] = raw["data"][KEY]
            .text("")
            .replace("\"formatVersion\":1", "\"formatVersion\":2")
            .into();
        assert!(read(&raw).unwrap_err().why.contains("newer"));
    }
}
