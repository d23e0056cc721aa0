//! Finding runs, starting one, and taking one up.

use std::time::Duration;

use super::context::Service;
use super::failure::{Failure, refusal};
use super::recovery::recovery_is_open;
use crate::adapter::{process, retry};
use crate::journal::{Lease, LeaseError, Records, StoreError, Stored};
use crate::model::{Holder, Journal, all_of};
use crate::workflow::Cleared;

fn concerns(journal: &Journal, wanted: Option<&str>) -> bool {
    wanted.is_none_or(|name| {
        journal.plan.subject() == name
            || journal.plan.names().contains(&name)
            || journal.plan.run.as_str() == name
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
    /// Every run, open or finished, oldest first.
    pub async fn runs(&self) -> Result<Vec<Journal>, Failure> {
        let (finished, open) = tokio::join!(self.finished_runs(|_| true), self.open_runs());
        let mut runs = [finished?, open?].concat();
        runs.sort_by_key(|journal| (journal.started, journal.plan.run.clone()));
        runs.dedup_by(|a, b| a.plan.run == b.plan.run);
        Ok(runs)
    }

    /// The latest run, open or finished, that has this ID or is on this node.
    pub async fn latest_run(&self, wanted: Option<&str>) -> Result<Option<Journal>, Failure> {
        Ok(self
            .runs()
            .await?
            .into_iter()
            .rfind(|journal| concerns(journal, wanted)))
    }

    /// The one open run that is meant. An API outage is waited out, since runs cause them, unless
    /// it is what this machine's open recovery has yet to end.
    pub async fn open_run(
        &self,
        wanted: Option<&str>,
        waiting: &dyn Fn(String),
    ) -> Result<Option<Stored>, Failure> {
        let waiting = |why| waiting(format!("{}: {why}", self.cluster.server()));
        let recovery = self.open_recovery().ok().flatten();
        let recovery = recovery.filter(|open| open.serving().is_none());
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

    fn holder(&self, who: String) -> Holder {
        Holder {
            id: process::token() + &process::token(),
            who,
            lease_seconds: self.lease.as_secs(),
        }
    }

    /// Opens the journal of a new run, for `who` to drive.
    pub async fn start(
        &self,
        new: Cleared<'_>,
        who: String,
        waiting: &dyn Fn(String),
    ) -> Result<Lease, LeaseError> {
        let (store, plan) = (self.store(), new.plan());
        if let Ok(Some(earlier)) = store.read(&plan.slot).await {
            self.file_if_over(&earlier).await?;
        }
        Lease::open(
            store,
            plan.clone(),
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

    pub async fn take_up(
        &self,
        run: Stored,
        who: String,
        waiting: &dyn Fn(String),
    ) -> Result<Lease, LeaseError> {
        Lease::acquire(self.store(), run, self.holder(who), waiting).await
    }
}
