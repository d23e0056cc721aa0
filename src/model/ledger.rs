//! The ledger, in which every operation takes its claims before it changes anything.

use derive_more::{Display, From};
use serde::{Deserialize, Serialize};

use super::claim::Claim;
use super::journal::{DamagedRecord, Holder, Journal, State};
use super::lists::some_of;
use super::names::RunId;
use super::recovery::Recovery;
use super::request::Job;
use super::time::Time;

named_enum! {
    /// An operation that is not a run, and so has no journal in a slot.
    Task {
        Onboard = "onboard",
        Rotate = "rotate-bmc-password",
        /// `spare add` and `spare remove`.
        Spare = "spare",
        /// `take-out --forget`.
        Forget = "forget",
        /// The deletion of old backups.
        Prune = "prune-backups",
        Recover = "recover",
        Restore = "restore",
    }
}

/// Every kind of operation.
#[derive(Clone, Copy, Debug, PartialEq, Display, From, Serialize)]
#[serde(untagged)]
pub enum Operation {
    Run(Job),
    Task(Task),
}

/// The process that works on a task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskLease {
    #[serde(flatten)]
    pub holder: Holder,
    /// By the API server's clock.
    pub renewed: Time,
    /// With this, another process on the same machine can see that the holder has ended.
    pub process: Option<String>,
}

/// A task: in the ledger while it is open, and afterwards as an audit record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskRecord {
    pub run: RunId,
    pub task: Task,
    pub state: State,
    pub claims: Vec<Claim>,
    pub started: Time,
    pub started_by: String,
    pub ended: Option<Time>,
    /// `None` if no process works on it.
    pub lease: Option<TaskLease>,
    /// What became of each host or folder.
    pub results: Vec<String>,
    /// The journal of `recover` and `restore`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovery: Option<Box<Recovery>>,
}

impl TaskRecord {
    pub fn new(
        run: RunId,
        task: Task,
        claims: Vec<Claim>,
        started_by: String,
        started: Time,
    ) -> Self {
        Self {
            run,
            task,
            state: State::Running,
            claims,
            started,
            started_by,
            ended: None,
            lease: None,
            results: Vec::new(),
            recovery: None,
        }
    }

    pub fn of_recovery(run: &Recovery) -> Self {
        let task = if run.plan.backup.is_some() {
            Task::Restore
        } else {
            Task::Recover
        };
        Self {
            recovery: Some(run.clone().into()),
            ..Self::new(
                run.plan.run.clone(),
                task,
                run.claims(),
                run.started_by.clone(),
                run.started,
            )
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.claims.iter().filter_map(Claim::name)
    }

    /// What it works on, in a few words.
    pub fn subject(&self) -> String {
        match (&self.recovery, self.names().next()) {
            (Some(recovery), _) => recovery.plan.cluster.name.clone(),
            (None, Some(_)) => some_of(self.names()),
            (None, None) => some_of(&self.claims),
        }
    }

    pub fn title(&self) -> String {
        format!("{} {}", self.task, self.subject())
    }

    /// Whether `wanted` is its ID or the name of one of its nodes. `None` matches every task.
    pub fn concerns(&self, wanted: Option<&str>) -> bool {
        wanted.is_none_or(|wanted| {
            self.run.as_str() == wanted || self.names().any(|name| name == wanted)
        })
    }

    pub fn end(&mut self, state: State, now: Time) {
        (self.state, self.lease, self.ended) = (state, None, Some(now));
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunClaims {
    pub run: RunId,
    pub claims: Vec<Claim>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// An entry counts for as long as its run has an open journal.
    pub runs: Vec<RunClaims>,
    pub tasks: Vec<TaskRecord>,
}

impl Ledger {
    pub fn open_tasks(&self) -> impl Iterator<Item = &TaskRecord> {
        self.tasks.iter().filter(|task| task.ended.is_none())
    }

    /// Makes `recovery` the only open task.
    pub fn seize(&mut self, recovery: TaskRecord, now: Time) {
        self.tasks.retain(|task| task.run != recovery.run);
        for task in self.tasks.iter_mut().filter(|task| task.ended.is_none()) {
            task.results.push(format!("ended by run {}", recovery.run));
            task.end(State::Aborted, now);
        }
        self.tasks.push(recovery);
    }

    pub fn recovery(&self) -> Option<(&TaskRecord, &Recovery)> {
        self.open_tasks()
            .find_map(|task| Some((task, task.recovery.as_deref()?)))
    }
}

/// Everything that is open in a cluster.
#[derive(Clone, Debug, Default)]
pub struct Operations {
    pub ledger: Ledger,
    pub runs: Vec<Journal>,
    /// Those of `runs` whose holder is alive.
    pub driven: Vec<RunId>,
    /// The open journals that cannot be read.
    pub damaged: Vec<DamagedRecord>,
    /// Set if the ledger cannot be read. It then says nothing of any task.
    pub damaged_ledger: Option<DamagedRecord>,
}
