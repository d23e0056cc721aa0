//! One look at one resource: plan it, start its run, or follow the run that it has.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;
use tracing::info;

use super::planning;
use super::replica::{Agent, Planned};
use super::request::choices;
use super::resource::{FINALIZER, Phase, RETRY, Replacement, Status};
use super::status::{Approval, difference};
use crate::adapter::ApiError;
use crate::adapter::process::now;
use crate::domain::objects::Raw;
use crate::journal::{LeaseError, Records, StoreError, Stored};
use crate::model::{Journal, Kind, NodeName, Plan, minutes};
use crate::service::{self, Cleared, Course, LastRuns, course, digest, on_target};

const FOLLOW: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Lease(#[from] LeaseError),
    #[error("{0}")]
    Other(String),
}

/// When to look again, if nothing changes before then.
pub type Next = Result<Option<Duration>, Trouble>;

/// Sends one notification for each plan that has not awaited approval before.
fn ask_for_approval(resource: &Replacement, status: &Status, plan: &Plan) {
    if (resource.status.phase, &resource.status.plan_digest) != (status.phase, &status.plan_digest)
    {
        service::notification::awaiting_approval(plan, &resource.key(), &status.message);
    }
}

impl Agent {
    async fn save(&self, resource: &Replacement, status: &Status) -> Result<(), Trouble> {
        let stored = &resource.status;
        // The stored plan has lost its nulls, so the two are compared as patches.
        let (before, after) = (json!(stored), json!(status));
        if difference(&after, &before) == difference(&before, &after) {
            return Ok(());
        }
        let patch = |raw: &Value| match raw.text("/status/phase") {
            "Succeeded" | "Failed" => Err("it has finished".into()),
            _ => Ok(json!({"status": difference(raw.at("/status"), &after)})),
        };
        self.cluster()
            .edit(&resource.target(), Some("status"), patch)
            .await?;
        if (stored.phase, &stored.plan_digest) != (status.phase, &status.plan_digest) {
            let (phase, run) = (&after["phase"], &after["run"]);
            info!(resource = resource.key(), %phase, %run, "{}", status.message);
        }
        Ok(())
    }

    /// Putting the finalizer on also proves that the request stands as it was read.
    async fn guard(&self, resource: &Replacement, on: bool) -> Result<(), Trouble> {
        let patch = |raw: &Value| {
            let ended = matches!(raw.text("/status/phase"), "Succeeded" | "Failed");
            if on && (ended || raw["metadata"]["generation"] != resource.generation) {
                return Err("it has changed since it was read".into());
            }
            let mut finalizers = raw.meta().finalizers;
            finalizers.retain(|name| name != FINALIZER);
            finalizers.extend(on.then(|| FINALIZER.into()));
            Ok(json!({"metadata": {"finalizers": finalizers}}))
        };
        self.cluster().edit(&resource.target(), None, patch).await?;
        Ok(())
    }

    async fn release(&self, resource: &Replacement) -> Next {
        self.planned.borrow_mut().remove(&resource.meta.uid);
        if resource.guarded() {
            self.guard(resource, false).await?;
        }
        Ok(None)
    }

    async fn conclude(&self, resource: &Replacement, status: &Status) -> Next {
        self.save(resource, status).await?;
        self.release(resource).await
    }

    /// If the plan is for this replica's own node, says so, and makes way for another replica.
    fn stands_aside(&self, plan: &Plan, status: &mut Status) -> bool {
        let own = on_target(plan, &self.settings.node);
        own.inspect(|finding| status.block("AgentOnTarget", finding, now()))
            .is_some()
    }

    async fn make_way(&self, resource: &Replacement, status: &Status) -> Next {
        self.save(resource, status).await?;
        if self.runs.borrow().is_empty() {
            self.resign.notify_waiters();
        }
        Ok(Some(self.service.lease))
    }

    pub(super) async fn reconcile(self: &Rc<Self>, namespace: &str, name: &str) -> Next {
        if !self.leading() {
            return Ok(None);
        }
        // The watch's copy may be from before our own last write.
        let Some(raw) = self
            .cluster()
            .get(Kind::NodeReplacement, namespace, name)
            .await?
        else {
            return Ok(None);
        };
        let resource = &Replacement::parse(&raw).map_err(Trouble::Other)?;
        if resource.finished() {
            return self.release(resource).await;
        }
        let mut status = Status {
            observed_generation: Some(resource.generation),
            observed_retry: resource.meta.annotation(RETRY).map(String::from),
            ..resource.status.clone()
        };
        let node = match planning::node(&self.service, resource).await {
            Ok(node) => node,
            Err(_) if resource.meta.deleting => return self.release(resource).await,
            Err(finding) => {
                status.proposed(&finding.into(), Approval::Awaited, now());
                self.save(resource, &status).await?;
                return Ok(Some(minutes(1)));
            }
        };
        status.node_name = Some(node.to_string());
        let tied = (status.run.clone()).unwrap_or_else(|| resource.run_id(&node).to_string());
        let is_tied = |journal: &Journal| journal.plan.run.as_str() == tied;
        // Another's run may do just what this resource asks for.
        let asked = choices(&resource.spec, &node).ok();
        let asked = asked.filter(|_| resource.status.run.is_none());
        let answers = |run: &Journal| {
            (asked.as_ref())
                .is_some_and(|asked| service::answers(run, asked, resource.meta.created))
        };

        // A run is filed before its slot is freed, so in this order it cannot be missed.
        let store = self.service.store();
        let Records { runs, damaged } = store.open_runs().await?;
        // Its run is not over just because the journal cannot be read.
        if let Some(own) = damaged
            .into_iter()
            .find(|record| record.run.as_ref().is_some_and(|run| run.as_str() == tied))
        {
            return Err(StoreError::Unreadable(Box::new(own)).into());
        }
        let own = runs.iter().find(|run| is_tied(&run.journal));
        if let Some(run) = own.or(runs.iter().find(|run| answers(&run.journal))) {
            return self.follow(resource, status, &node, run).await;
        }
        if let Some(left) = self
            .still_planned(resource)
            .filter(|_| !resource.withdrawn())
        {
            return Ok(Some(left));
        }
        let ended = RefCell::new(LastRuns::default());
        let concerned = store.finished_runs(|run| {
            ended.borrow_mut().note(&run);
            Some(run).filter(|run| is_tied(run) || answers(run))
        });
        let past = concerned.await?.runs;
        if let Some(run) = past.iter().find(|run| is_tied(run)).or(past.first()) {
            status.mirror(run, None, now());
        } else if status.run.is_some() {
            let message = format!("The journal of run {tied} has been deleted.");
            status.enter(Phase::Failed, "JournalLost", message, now());
        } else if resource.withdrawn() {
            status.enter(Phase::Failed, "Withdrawn", resource.withdrawal(), now());
        } else {
            return self
                .plan(resource, status, &node, &ended.into_inner())
                .await;
        }
        self.conclude(resource, &status).await
    }

    fn remember(&self, resource: &Replacement, span: Duration) {
        let planned = Planned {
            generation: resource.generation,
            annotations: resource.meta.annotations.clone(),
            until: Instant::now() + span,
        };
        self.planned
            .borrow_mut()
            .insert(resource.meta.uid.clone(), planned);
    }

    fn still_planned(&self, resource: &Replacement) -> Option<Duration> {
        let mut planned = self.planned.borrow_mut();
        planned.retain(|_, last| last.until > Instant::now());
        let last = planned.get(&resource.meta.uid)?;
        let same =
            last.generation == resource.generation && last.annotations == resource.meta.annotations;
        same.then(|| last.until.saturating_duration_since(Instant::now()))
    }

    /// A run only ever starts from the plan that this very call has made.
    async fn plan(
        self: &Rc<Self>,
        resource: &Replacement,
        mut status: Status,
        node: &NodeName,
        past: &LastRuns,
    ) -> Next {
        // One at a time, so that each plan sees the runs that the others have opened.
        let _turn = self.planning.lock().await;
        let proposal = self.propose(resource, node).await;
        let cleared = proposal.assessment.cleared();
        let allowed = |cleared: Cleared| {
            self.settings
                .policy
                .allows(resource.plain(), cleared.plan(), past, now())
        };
        let approval = match Approval::of(resource, proposal.digest.as_deref()) {
            Approval::Awaited if cleared.is_some_and(allowed) => Approval::ByPolicy,
            approval => approval,
        };
        status.proposed(&proposal, approval, now());
        let Some(cleared) = cleared.filter(|_| approval.granted()) else {
            self.save(resource, &status).await?;
            cleared.inspect(|cleared| ask_for_approval(resource, &status, cleared.plan()));
            self.remember(resource, proposal.shelf_life());
            return Ok(Some(proposal.shelf_life()));
        };
        if !self.leading() {
            return Ok(None);
        }
        let plan = cleared.plan();
        if self.stands_aside(plan, &mut status) {
            self.remember(resource, self.service.lease);
            return self.make_way(resource, &status).await;
        }
        self.guard(resource, true).await?;
        self.save(resource, &status).await?;
        let open = self
            .service
            .start((cleared, resource.terms()), self.who(resource), &drop);
        // Waiting out an outage here would start the run from a plan that is no longer fresh.
        let lease = tokio::time::timeout(self.service.lease.max(minutes(1)), open).await;
        let lease =
            lease.map_err(|_| Trouble::Other("the journal could not be opened".into()))??;
        self.start(resource, plan.run.clone(), async move { Ok(lease) });
        Ok(Some(FOLLOW))
    }

    async fn follow(
        self: &Rc<Self>,
        resource: &Replacement,
        mut status: Status,
        node: &NodeName,
        run: &Stored,
    ) -> Next {
        let (journal, id) = (&run.journal, &run.journal.plan.run);
        self.planned.borrow_mut().remove(&resource.meta.uid);
        let driven = self.runs.borrow().get(id).cloned();
        if journal.state.over() && driven.is_some() {
            return Ok(Some(FOLLOW));
        }
        if self.service.file_if_over(run).await? {
            status.mirror(journal, None, now());
            return self.conclude(resource, &status).await;
        }
        status.mirror(journal, driven.as_ref().and_then(|run| run.doing()), now());
        if *id != resource.run_id(node) {
            let digest = digest(&resource.meta.uid, &journal.plan, &Value::Null);
            let approval = Approval::of(resource, Some(&digest));
            status.approval(approval, now());
            status.plan_digest = Some(digest.clone());
            if !approval.granted() && driven.as_ref().is_none_or(|run| !run.serves(resource)) {
                let message = format!(
                    "Run {id}, started by {}, is {}. To let the agent finish it, set spec.approvedPlan to {digest}.",
                    journal.started_by, journal.state,
                );
                status.enter(Phase::Planned, "AwaitingApproval", message, now());
                ask_for_approval(resource, &status, &journal.plan);
                return self.conclude(resource, &status).await;
            }
        }
        if !resource.guarded() && !resource.meta.deleting {
            self.guard(resource, true).await?;
        }

        // Approving another's run is a request to go on with it, whatever it stopped for.
        let retry = status.observed_retry != resource.status.observed_retry
            || resource.status.phase == Some(Phase::Planned);
        let (abort, wanted) = match course(journal, resource.withdrawn_by(), retry) {
            Course::Leave => return self.conclude(resource, &status).await,
            Course::Abort => (true, true),
            Course::Finish => (false, true),
            Course::AwaitRetry => (false, false),
        };
        match driven {
            Some(driven) => {
                // A retry that comes while the driver is still stopping is heeded afterwards.
                status.observed_retry = resource.status.observed_retry.clone();
                if abort {
                    driven.call_off(resource);
                }
            }
            None if wanted && self.abandoned(run) => {
                if !abort && self.stands_aside(&journal.plan, &mut status) {
                    status.observed_retry = resource.status.observed_retry.clone();
                    return self.make_way(resource, &status).await;
                }
                let (agent, seen, who) = (self.clone(), run.clone(), self.who(resource));
                let acquire = async move { agent.service.take_up(seen, who, abort, &drop).await };
                let driven = self.start(resource, id.clone(), acquire);
                if abort {
                    driven.call_off(resource);
                }
            }
            None => {}
        }
        self.save(resource, &status).await?;
        Ok(wanted.then_some(FOLLOW))
    }
}
