//! Where runs are kept: a ConfigMap for each slot, one for each finished run, and a Secret for
//! the credentials that a resume needs.

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::{format, secret};
use crate::adapter::{ApiError, Cluster, Query, node_shell};
use crate::domain::objects::Raw;
use crate::model::{
    Credentials, DamagedRecord, Journal, Kind, Meta, Plan, RUN_ANNOTATION, RunId, State, Target,
    Time,
};

pub const RECORD: &str = "replace-node.dev/record";
pub const KEY: &str = "journal.json";
/// An audit record with this key is that of a task.
pub(super) const TASK_KEY: &str = "task.json";

/// A journal with what is needed to replace exactly this version of it.
#[derive(Clone, Debug)]
pub struct Stored {
    pub journal: Journal,
    pub object: Target,
    pub version: String,
    /// When the slot was taken, by the API server's clock.
    pub created: Time,
    /// When it was last written, by the same clock.
    pub written: Option<Time>,
}

/// A journal is many times the size of other objects.
const RECORDS_A_PAGE: usize = 10;

/// One damaged record must not hide the others.
#[derive(Clone, Debug)]
pub struct Records<T = Stored> {
    /// Oldest first.
    pub runs: Vec<T>,
    pub damaged: Vec<DamagedRecord>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("{}", .0.finding(true).evidence)]
    Unreadable(Box<DamagedRecord>),
}

impl StoreError {
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Api(error) if error.is_outage())
    }
}
#[derive(Clone)]
pub struct Store(pub Cluster);

pub(super) fn metadata(home: &str, name: String, record: &str, plan: &Plan) -> Value {
    json!({
        "name": name,
        "namespace": home,
        "labels": {"app.kubernetes.io/managed-by": "replace-node", RECORD: record, RUN_ANNOTATION: plan.run},
    })
}

fn config_map(home: &str, name: String, record: &str, journal: &Journal) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata(home, name, record, &journal.plan),
        "data": {KEY: format::write(journal)},
    })
}

fn slot_name(slot: &str) -> String {
    format!("replace-node-{slot}")
}

fn secret_name(plan: &Plan) -> String {
    format!("replace-node-{}", plan.run)
}

pub fn stored(raw: &Value) -> Result<Stored, StoreError> {
    parsed(raw).map_err(StoreError::Unreadable)
}

fn parsed(raw: &Value) -> Result<Stored, Box<DamagedRecord>> {
    let meta = raw.meta();
    let object = meta.target(Kind::ConfigMap);
    let open = meta
        .labels
        .get(RECORD)
        .is_none_or(|record| record != "audit");
    match format::read(raw.at("/data")[KEY].as_str().unwrap_or_default()) {
        Ok(journal) => Ok(Stored {
            journal,
            object,
            version: raw.text("/metadata/resourceVersion").into(),
            created: meta.created,
            written: (raw.items("/metadata/managedFields").iter())
                .filter_map(|entry| Time::parse(entry.text("/time")))
                .max(),
        }),
        Err(why) => Err(Box::new(DamagedRecord {
            object,
            slot: open.then(|| meta.name.trim_start_matches(&slot_name("")).into()),
            run: meta.labels.get(RUN_ANNOTATION).map(RunId::trusted),
            why,
        })),
    }
}

pub(super) fn records(home: &str, kind: Kind, record: &str) -> Query {
    Query::all(kind, home).labels(format!("{RECORD}={record}"))
}

impl Stored {
    /// Whether its holder has renewed the lease in time.
    pub fn is_driven(&self, now: Time) -> bool {
        let holder = self
            .journal
            .holder
            .as_ref()
            .filter(|_| self.journal.state == State::Running);
        holder.is_some_and(|holder| {
            self.written
                .is_none_or(|written| now.since(written).as_secs() <= holder.lease_seconds)
        })
    }
    /// Whether a credentials Secret goes with this run: its own, or that of an earlier one which
    /// died before it had a journal. A later one may be the next run's.
    fn leaves(&self, secret: &Meta) -> bool {
        let plan = &self.journal.plan;
        secret.name == secret_name(plan)
            || (secret.annotation(RECORD) == Some(&plan.slot) && secret.created <= self.created)
    }
}

impl Store {
    async fn list<T>(
        &self,
        record: &str,
        view: impl Fn(Stored) -> Option<T>,
    ) -> Result<Records<T>, StoreError> {
        let query =
            records(self.0.home().await?, Kind::ConfigMap, record).in_pages_of(RECORDS_A_PAGE);
        let look = |raw: &Value| {
            let is_run = raw["data"].get(TASK_KEY).is_none();
            is_run.then(|| parsed(raw).map(|run| (run.journal.started, view(run))))
        };
        let (mut runs, mut damaged) = (Vec::new(), Vec::new());
        for listed in self.0.list(&query, look).await?.into_iter().flatten() {
            match listed {
                Ok(run) => runs.push(run),
                Err(record) => damaged.push(*record),
            }
        }
        runs.sort_by_key(|(started, _)| *started);
        let runs = runs.into_iter().filter_map(|(_, run)| run).collect();
        Ok(Records { runs, damaged })
    }

    /// The runs that hold a slot.
    pub async fn open_runs(&self) -> Result<Records, StoreError> {
        self.list("journal", Some).await
    }

    /// Keeps only what `view` makes of each, so that memory does not grow with the records.
    pub async fn finished_runs<T>(
        &self,
        view: impl Fn(Journal) -> Option<T>,
    ) -> Result<Records<T>, StoreError> {
        self.list("audit", |run| view(run.journal)).await
    }

    /// The last few finished runs that can be read.
    pub async fn newest_runs(&self) -> Result<Vec<Journal>, ApiError> {
        let home = self.0.home().await?;
        let mut all = self
            .0
            .list(
                &records(home, Kind::ConfigMap, "audit").metadata_only(),
                Raw::meta,
            )
            .await?;
        all.sort_by_key(|record| std::cmp::Reverse(record.created));
        let read = all.iter().take(2 * RECORDS_A_PAGE).map(async |record| {
            let raw = self.0.get(Kind::ConfigMap, home, &record.name).await?;
            Ok::<_, ApiError>(raw.and_then(|raw| Some(parsed(&raw).ok()?.journal)))
        });
        let runs: Vec<_> = stream::iter(read).buffered(4).collect().await;
        runs.into_iter().filter_map(Result::transpose).collect()
    }

    pub async fn read(&self, slot: &str) -> Result<Option<Stored>, StoreError> {
        let raw = self
            .0
            .get(Kind::ConfigMap, self.0.home().await?, &slot_name(slot))
            .await?;
        raw.as_ref().map(stored).transpose()
    }

    /// Takes the slot. `Conflict` means that it has a journal already.
    pub async fn create(&self, journal: &Journal) -> Result<Stored, StoreError> {
        let object = config_map(
            self.0.home().await?,
            slot_name(&journal.plan.slot),
            "journal",
            journal,
        );
        stored(&self.0.create(Kind::ConfigMap, &object).await?)
    }

    /// Compare-and-swap: writes `journal` only if `previous` is still what is stored.
    pub async fn swap(&self, previous: &Stored, journal: &Journal) -> Result<Stored, StoreError> {
        let mut object = config_map(
            &previous.object.namespace,
            previous.object.name.clone(),
            "journal",
            journal,
        );
        object["metadata"]["resourceVersion"] = json!(previous.version);
        object["metadata"]["uid"] = json!(previous.object.uid);
        stored(&self.0.replace(Kind::ConfigMap, &object).await?)
    }

    /// Writes the audit record of a run that is over, and deletes its Secret and its pods.
    pub(super) async fn file_run(&self, over: &Stored) -> Result<(), ApiError> {
        let (plan, home) = (&over.journal.plan, &over.object.namespace);
        let record = config_map(
            home,
            format!("replace-node-run-{}", plan.run),
            "audit",
            &over.journal,
        );
        match self.0.create(Kind::ConfigMap, &record).await {
            Ok(_) | Err(ApiError::Conflict(_)) => {}
            Err(error) => return Err(error),
        }
        self.file_follow_ups(&over.journal).await?;
        if plan.scope().is_none() {
            node_shell::sweep(&self.0, &plan.run)
                .await
                .map_err(ApiError::Unavailable)?;
        }

        let staged = self
            .0
            .list(
                &records(home, Kind::Secret, "credentials").metadata_only(),
                Raw::meta,
            )
            .await?;
        for secret in staged.iter().filter(|secret| over.leaves(secret)) {
            self.0.delete(&secret.target(Kind::Secret), None).await?;
        }
        Ok(())
    }

    /// Writes the run's Secret. Metal3 deletes a host's own Secrets along with it.
    pub async fn stage(&self, plan: &Plan, credentials: &Credentials) -> Result<Target, ApiError> {
        let mut metadata = metadata(self.0.home().await?, secret_name(plan), "credentials", plan);
        metadata["annotations"] = json!({RECORD: plan.slot});
        self.put_secret(metadata, credentials).await
    }

    pub(super) async fn put_secret(
        &self,
        metadata: Value,
        credentials: &Credentials,
    ) -> Result<Target, ApiError> {
        let data = secret::write(credentials);
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data});
        self.put(Kind::Secret, &secret).await
    }

    /// Creates an object of our own, or overwrites it.
    pub async fn put(&self, kind: Kind, object: &Value) -> Result<Target, ApiError> {
        let written = match self.0.create(kind, object).await {
            Err(ApiError::Conflict(_)) => self.0.replace(kind, object).await,
            created => created,
        };
        Ok(written?.meta().target(kind))
    }

    pub async fn credentials(&self, plan: &Plan) -> Result<Credentials, ApiError> {
        let secret = self
            .0
            .get(Kind::Secret, self.0.home().await?, &secret_name(plan))
            .await?;
        Ok(secret::read(&secret.unwrap_or_default()))
    }

    /// Leaves a Kubernetes Event on the journal. The audit record does not depend on it.
    pub async fn announce(
        &self,
        run: &Stored,
        reason: &str,
        message: &str,
        warning: bool,
        now: Time,
    ) {
        let plan = &run.journal.plan;
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": metadata(&run.object.namespace, format!("replace-node-{}.{}.{}", plan.run, run.journal.beat, reason.to_lowercase()), "event", plan),
            "involvedObject": {
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "namespace": run.object.namespace,
                "name": run.object.name,
                "uid": run.object.uid,
            },
            "type": if warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": format!("{}: {message}", plan.title()),
            "source": {"component": "replace-node"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        let _ = tokio::time::timeout(
            std::time::Duration::from_secs(2),
            self.0.create(Kind::Event, &event),
        )
        .await;
    }
}
