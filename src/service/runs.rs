//! Finding runs, starting one, and taking one up.

use std::time::Duration;

use super::context::{Notice, Service};
use super::failure::{Failure, refusal};
use super::record::Recorded;
use super::recovery::recovery_is_open;
use crate::adapter::retry;
use crate::domain::survey::assessment::Cleared;
use crate::journal::{ClaimError, Lease, LeaseError, Records, StoreError, Stored};
use crate::model::{Journal, Terms, all_of, minutes, short, some_of, span};

fn concerns(journal: &Journal, wanted: Option<&str>) -> bool {
    wanted.is_none_or(|name| {
        let names = journal
            .plan
            .names()
            .into_iter()
            .chain([journal.plan.subject(), journal.plan.run.as_str()]);
        { names }.any(|own| own == name || short(own) == name)
    })
}

pub fn no_such_run() -> Failure {
    Failure::bad_input("there is no such run").hint("`replace-node runs` lists them")
}
pub fn nothing_open(wanted: Option<&str>) -> Failure {
    let scope = wanted
        .map(|name| format!(" for {name}"))
        .unwrap_or_default();
    Failure::refused(format!("no run is open{scope}"))
        .hint("`replace-node runs` lists the finished ones")
}

impl Service {
    /// Every operation, open or finished, oldest first.
    pub async fn history(&self) -> Result<Vec<Recorded>, Failure> {
        let store = self.store();
        let (open, runs, tasks) = tokio::join!(
            self.operations(),
            self.finished_runs(|_| true),
            store.finished_tasks()
        );
        let open = open?;
        for record in open.damaged.iter().chain(&open.damaged_ledger) {
            (self.notify)(Notice::Findings(vec![record.finding(false)]));
        }
        // A task may have been filed when it only seemed to have stopped, so its open form comes first.
        let runs = runs?
            .into_iter()
            .chain(open.runs)
            .map(|run| Recorded::Run(run.into()));
        let tasks = open
            .ledger
            .tasks
            .into_iter()
            .chain(self.readable(tasks)?)
            .map(|task| Recorded::Task(task.into()));
        let mut all = Vec::from_iter(runs.chain(tasks));
        all.sort_by_cached_key(|own| (own.overview().started, own.overview().run.clone()));
        all.dedup_by(|a, b| a.overview().run == b.overview().run);
        Ok(all)
    }

    /// The latest operation that has this ID. A node's name stands for its latest run, or if it
    /// has had none, for the latest task on it.
    pub async fn latest(&self, wanted: Option<&str>) -> Result<Option<Recorded>, Failure> {
        let meant = self.history().await?.into_iter().filter(|own| match own {
            Recorded::Run(journal) => concerns(journal, wanted),
            Recorded::Task(task) => task.concerns(wanted),
        });
        Ok(meant.max_by_key(|own| match own {
            Recorded::Run(journal) => (true, journal.last_entry()),
            Recorded::Task(task) => (wanted.is_none(), task.ended.unwrap_or(self.cluster.now())),
        }))
    }

    /// The one open run that is meant. An API outage is waited out, since runs cause them, unless
    /// it is what this machine's open recovery has yet to end.
    pub async fn open_run(
        &self,
        wanted: Option<&str>,
        waiting: &dyn Fn(String),
    ) -> Result<Option<Stored>, Failure> {
        let waiting = |why| waiting(format!("{}: {why}", self.cluster.server()));
        let recovery = self.local_recovery().ok().flatten();
        let recovery = recovery.filter(|open| !open.uses_api());
        let patience = recovery.as_ref().map_or(Duration::MAX, |_| Duration::ZERO);
        let limit = self.options.timeout.unwrap_or(patience);
        let list = async || self.store().open_runs().await;
        let read = retry(limit, StoreError::is_outage, &waiting, list).await;
        let Records {
            runs: mut open,
            damaged,
        } = read.map_err(|error| match &recovery {
            Some(recovery) if error.is_outage() => Failure {
                message: format!(
                    "{error}, and recovery {} is open; nothing was changed",
                    recovery.plan.run
                ),
                ..recovery_is_open(recovery)
            },
            _ => self.unreadable(error),
        })?;
        open.retain(|stored| concerns(&stored.journal, wanted));
        // A batch takes up its nodes' runs itself, unless one of those is asked for by name.
        let plans = open.iter().map(|stored| &stored.journal.plan);
        let runs: Vec<_> = plans
            .map(|plan| (plan.run.clone(), plan.parent.clone()))
            .collect();
        open.retain(|Stored { journal, .. }| match wanted {
            None => runs
                .iter()
                .all(|(run, _)| Some(run) != journal.plan.parent.as_ref()),
            Some(_) => runs
                .iter()
                .all(|(_, parent)| parent.as_ref() != Some(&journal.plan.run)),
        });
        if open.len() > 1 {
            let names = all_of(open.iter().map(|stored| stored.journal.plan.subject()));
            return Err(
                Failure::bad_input(format!("several runs are open: {names}"))
                    .hint("name the node of the one that you mean"),
            );
        }
        // The run that is meant may be the one that cannot be read.
        if open.is_empty() && !damaged.is_empty() {
            return Err(refusal(
                damaged.iter().map(|record| record.finding(true)).collect(),
            ));
        }
        Ok(open.pop())
    }

    /// The latest finished run that is meant.
    pub async fn last_run(&self, wanted: Option<&str>) -> Result<Option<Journal>, Failure> {
        Ok(self
            .finished_runs(|journal| concerns(journal, wanted))
            .await?
            .pop())
    }

    /// Why a finished run does not show that the job which is meant has been done, if it does not.
    pub async fn outdated(
        &self,
        last: &Journal,
        wanted: Option<&str>,
    ) -> Result<Option<String>, Failure> {
        if wanted == Some(last.plan.run.as_str()) {
            return Ok(None);
        }
        let (nodes, age) = (
            self.cluster.nodes().await,
            self.cluster.now().since(last.last_entry()),
        );
        let is_meant = |name: &str| wanted.is_none() || last.plan.names().contains(&name);
        let down = some_of(
            nodes
                .all()?
                .iter()
                .filter(|node| !node.ready)
                .map(|node| &*node.meta.name)
                .filter(|name| is_meant(name)),
        );
        Ok(match down.is_empty() {
            false => Some(format!("{down} is not Ready")),
            true => (age > minutes(15)).then(|| format!("it ended {} ago", span(age))),
        })
    }

    /// Opens the journal of a new run, for `who` to drive.
    pub async fn start(
        &self,
        (new, terms): (Cleared<'_>, Terms),
        who: String,
        waiting: &dyn Fn(String),
    ) -> Result<Lease, LeaseError> {
        let (store, plan) = (self.store(), new.plan());
        if let Ok(Some(earlier)) = store.read(&plan.slot).await {
            self.file_if_over(&earlier).await?;
        }
        Lease::open(
            store,
            (plan.clone(), self.options.terms.with(&terms)),
            new.credentials(),
            self.holder(who),
            waiting,
        )
        .await
    }

    /// A run that ended without being filed still holds its slot. Says whether this was one.
    pub async fn file_if_over(&self, run: &Stored) -> Result<bool, StoreError> {
        if run.journal.state.over() {
            self.store().close(run).await?;
        }
        Ok(run.journal.state.over())
    }

    /// Takes up a run, with its claims unless it is only to be aborted.
    pub async fn take_up(
        &self,
        run: Stored,
        who: String,
        to_abort: bool,
        waiting: &dyn Fn(String),
    ) -> Result<Lease, LeaseError> {
        let store = self.store();
        if !to_abort {
            let claim = async || store.claim(&run.journal.plan).await;
            retry(Duration::MAX, ClaimError::is_outage, waiting, claim).await?;
        }
        Lease::acquire(self.store(), run, self.holder(who), waiting).await
    }
}
