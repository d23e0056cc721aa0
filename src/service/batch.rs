//! Works through a batch. Each node gets an ordinary run, which names the batch as its parent,
//! so that a resumed batch finds what it had begun.

use std::cell::Cell;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::failure::Failure;
use super::plan::{Planning, Purpose};
use super::runner::Runner;
use crate::domain::ceph::rook;
use crate::engine::{Clock, Event, Stop};
use crate::journal::{Lease, LeaseError, StoreError, Stored};
use crate::model::{
    Batch, Code, Done, Finding, Item, Job, Journal, Note, Plan, RESUME, State, Step, Unknown,
    named, resume_with,
};
use crate::workflow::batch::add_hooks;
use crate::workflow::repeat::relaxed;

/// Why a node's run did not succeed.
enum Setback {
    /// The API is away; the batch tries again.
    Transient(String),
    Stopped(Finding),
}

impl From<StoreError> for Setback {
    fn from(error: StoreError) -> Self {
        LeaseError::from(error).into()
    }
}

impl From<LeaseError> for Setback {
    fn from(error: LeaseError) -> Self {
        if error.is_transient() {
            return Self::Transient(error.to_string());
        }
        if let LeaseError::Claimed(findings) = &error
            && let Some(first) = findings.first()
        {
            return Self::Stopped(first.clone());
        }
        Self::Stopped(Finding::blocker(
            Code::RunInProgress,
            format!("{error}."),
            advice!["Look at `replace-node runs`, then run ", RESUME, "."],
        ))
    }
}

impl From<Unknown> for Setback {
    fn from(unknown: Unknown) -> Self {
        Finding::from(unknown).into()
    }
}
impl From<Finding> for Setback {
    fn from(finding: Finding) -> Self {
        match finding.code.passes_with() {
            // The last node's run may have left this to settle.
            Some(_) => Self::Transient(finding.evidence),
            None => Self::Stopped(finding),
        }
    }
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        match failure.findings.into_iter().find(Finding::blocks) {
            Some(finding) => finding.into(),
            None => Self::Transient(failure.message),
        }
    }
}

impl Runner<'_> {
    /// Opens the node's run. `None` if the node has gone since the batch was planned.
    async fn begin(
        &self,
        parent: &Plan,
        batch: &Batch,
        item: &Item,
        waiting: &dyn Fn(String),
    ) -> Result<Option<Lease>, Setback> {
        let (store, terms) = (
            self.driver.lease.store(),
            self.driver.lease.stored().await.journal.terms,
        );
        let closed = |finding| Finding {
            next: advice![
                "To go on in the next window, run ",
                resume_with("--stop-starting-at TIME"),
                "."
            ],
            ..finding
        };
        terms
            .may_begin(item.name.as_str(), self.driver.now())
            .map_err(closed)?;
        let planning = self
            .service
            .planning(batch.each, Some(&item.name), Purpose::default());
        let Planning {
            planner,
            mut survey,
            ..
        } = planning.await?;
        survey.open.runs.retain(|run| run.plan.run != parent.run);
        let nodes = survey.facts.nodes.all()?;
        if named(nodes, item.name.as_str()).is_none_or(|node| node.meta.uid != item.uid) {
            return Ok(None);
        }
        let assessed = planner
            .assess(batch.each, &batch.request(&item.name), &survey)
            .await;
        let assessment = assessed.map_err(|bad| Setback::Transient(bad.0))?;
        if let Some(blocker) = assessment.findings.iter().find(|finding| finding.blocks()) {
            return Err(blocker.clone().into());
        }
        let mut plan = assessment
            .plan
            .ok_or_else(|| Setback::Transient("no plan could be made".into()))?;
        plan.parent = Some(parent.run.clone());
        let mut pods = survey.facts.pods.all()?.to_vec();
        // They are pinned to the node, and Ceph has a wait of its own.
        pods.retain(|pod| !rook::is_daemon(pod));
        plan.workloads = store.0.workloads_of(&pods).await.all()?.to_vec();
        plan.steps.extend(
            (!plan.workloads.is_empty() || batch.each == Job::Drain)
                .then_some(Step::AwaitWorkloads),
        );
        add_hooks(&mut plan, &parent.hooks);
        let (store, holder) = (store.clone(), self.driver.lease.holder().clone());
        let opened = Lease::open(
            store,
            (plan, terms),
            &assessment.credentials,
            holder,
            waiting,
        );
        Ok(Some(opened.await?))
    }

    /// Sees one node through, from wherever its run stands.
    async fn see_through(
        &self,
        parent: &Plan,
        batch: &Batch,
        item: &Item,
        tally: String,
    ) -> Result<(), Setback> {
        let store = self.driver.lease.store();
        let report = |event| match event {
            Event::Started { step, .. } => (self.driver.report)(Event::Acting(format!(
                "{tally} {}: {}",
                item.name,
                step.title()
            ))),
            Event::Waiting(why) => {
                (self.driver.report)(Event::Waiting(format!("{tally} {}: {why}", item.name)))
            }
            Event::Acting(_) | Event::Done(_) => {}
        };
        let waiting = |why| report(Event::Waiting(why));
        let its = |run: &Journal| {
            run.plan.parent.as_ref() == Some(&parent.run)
                && run.plan.subject() == item.name.as_str()
        };
        let succeeded = |run: Journal| {
            (its(&run) && matches!(run.state, State::Succeeded | State::Degraded)).then_some(())
        };
        let lease = match store
            .open_runs()
            .await?
            .runs
            .into_iter()
            .find(|open| its(&open.journal))
        {
            Some(open) => {
                let plan = relaxed(&open.journal.plan, &batch.request(&item.name));
                let changed = plan != open.journal.plan;
                store.claim(&plan).await.map_err(LeaseError::from)?;
                let lease = self.driver.lease.beside(open, &waiting).await?;
                if changed {
                    lease
                        .write(None, |journal| {
                            journal.amend(plan, "as its batch was", true, self.driver.now())
                        })
                        .await?;
                }
                lease
            }
            None if !store.finished_runs(succeeded).await?.runs.is_empty() => return Ok(()),
            None => match self.begin(parent, batch, item, &waiting).await? {
                Some(lease) => lease,
                None => return Ok(()),
            },
        };
        let driver = self.service.runner(&lease, &report);
        match Box::pin(driver.finish()).await {
            Ok(()) => lease
                .stored()
                .await
                .journal
                .finding
                .map_or(Ok(()), |spoiled| Err(spoiled.into())),
            Err(Stop::Lost(error)) => Err(error.into()),
            Err(Stop::Blocked(finding)) => {
                driver.stop(&finding.evidence, Some(&finding)).await;
                Err(Setback::Stopped(finding))
            }
        }
    }

    /// The open runs of this one's nodes.
    async fn children(&self) -> Result<Vec<Stored>, StoreError> {
        let plan = self.driver.lease.stored().await.journal.plan;
        if plan.batch().is_none() {
            return Ok(Vec::new());
        }
        let mut open = self.driver.lease.store().open_runs().await?.runs;
        open.retain(|run| run.journal.plan.parent.as_ref() == Some(&plan.run));
        Ok(open)
    }

    /// So that a resume need not wait for their leases. If this fails, it waits.
    pub(super) async fn free_children(&self, why: &str) {
        for child in self.children().await.unwrap_or_default() {
            let mut journal = child.journal.clone();
            if journal.holder.as_ref() == Some(self.driver.lease.holder()) && !journal.state.over()
            {
                journal.let_go(State::Stopped, why, self.driver.now());
                let _ = self.driver.lease.store().swap(&child, &journal).await;
            }
        }
    }

    /// A batch can no longer be undone only if one of its nodes' runs has.
    pub(super) async fn abort_children(&self, forget: bool) -> Result<(), Stop> {
        let mut suspended = false;
        for child in self
            .children()
            .await
            .map_err(|error| Stop::Lost(error.into()))?
        {
            let waiting = |why| (self.driver.report)(Event::Waiting(why));
            let lease = self
                .driver
                .lease
                .beside(child, &waiting)
                .await
                .map_err(Stop::Lost)?;
            self.service
                .runner(&lease, self.driver.report)
                .abort(forget)
                .await?;
            suspended |= !lease.stored().await.journal.state.over();
        }
        self.driver
            .record(|journal| journal.committed = suspended)
            .await
    }

    /// Returns when every node is done. The step's deadline counts only the time in which none can be begun.
    pub(super) async fn work_through(&self) -> Result<(), Stop> {
        let (step, driver) = (Step::WorkThrough.declared(), &self.driver);
        let mut clock = Clock::new(step.title, step.deadline, driver.options.timeout);
        loop {
            let journal = driver.lease.stored().await.journal;
            let Some(why) = self.try_nodes(&journal).await? else {
                return Ok(());
            };
            if driver.lease.stored().await.journal.done != journal.done {
                clock.restart();
            }
            let cluster = &self.service.cluster;
            clock.check(
                &why,
                cluster.raw("/version").await.is_ok(),
                cluster.login_refused(),
            )?;
            (driver.report)(Event::Waiting(why));
            tokio::time::sleep(step.poll).await;
        }
    }

    /// Returns when every node is done or, with the reason, when the batch should be tried again.
    /// After a failure no further node is begun, and those under way are seen through.
    async fn try_nodes(&self, journal: &Journal) -> Result<Option<String>, Stop> {
        let Some(batch) = journal.plan.batch() else {
            return Ok(None);
        };
        let numbered = batch.nodes.iter().enumerate();
        let mut pending: Vec<_> = numbered
            .filter(|(_, item)| !journal.finished_with(&item.name))
            .collect();
        // A node that is half done comes before any that has not been begun.
        let begun = match self.children().await {
            Ok(begun) => begun,
            Err(error) => return Ok(Some(error.to_string())),
        };
        pending.sort_by_key(|(_, item)| {
            !begun
                .iter()
                .any(|run| run.journal.plan.subject() == item.name.as_str())
        });
        let halted = &Cell::new(false);
        let (mut running, mut under_way) = (FuturesUnordered::new(), Vec::<&Item>::new());
        let (mut delay, mut setback) = (Duration::ZERO, None);
        loop {
            // A control-plane node always goes alone.
            let fits = |item: &Item| {
                under_way.iter().all(|other| {
                    let shares = other.slot == item.slot
                        || (other.has_ceph && item.has_ceph)
                        || (other.has_replicas && item.has_replicas);
                    !shares && !other.role.runs_etcd() && !item.role.runs_etcd()
                })
            };
            let room = !halted.get() && under_way.len() < batch.max_unavailable;
            if let Some(next) = pending.iter().position(|(_, item)| room && fits(item)) {
                let (index, item) = pending.remove(next);
                under_way.push(item);
                running.push(async move {
                    tokio::time::sleep(delay).await;
                    if halted.get() {
                        return (
                            item,
                            Err(Setback::Transient("another node has stopped".into())),
                        );
                    }
                    let tally = format!("({} of {})", index + 1, batch.nodes.len());
                    (
                        item,
                        self.see_through(&journal.plan, batch, item, tally).await,
                    )
                });
                continue;
            }
            let Some((item, result)) = running.next().await else {
                break;
            };
            under_way.retain(|other| other.uid != item.uid);
            halted.set(halted.get() || result.is_err());
            delay = Duration::from_secs(batch.delay_seconds);
            match result {
                Ok(()) => {
                    self.driver
                        .record(|journal| {
                            journal
                                .note(Note::Done(Done::Node(item.name.clone())), self.driver.now())
                        })
                        .await?
                }
                Err(Setback::Stopped(finding)) => {
                    let evidence = format!("At {}: {}", item.name, finding.evidence);
                    setback = Some(Setback::Stopped(Finding {
                        evidence,
                        ..finding
                    }));
                }
                Err(transient) => setback = setback.or(Some(transient)),
            }
        }
        match setback {
            None => Ok(None),
            Some(Setback::Transient(why)) => Ok(Some(why)),
            Some(Setback::Stopped(finding)) => Err(finding.into()),
        }
    }
}
