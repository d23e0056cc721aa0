//! What a later command changes in an open run.

use super::context::{Notice, Service};
use super::failure::{Failure, refusal};
use super::plan::{Planning, Purpose};
use crate::journal::Lease;
use crate::model::Job;
use crate::model::{Credentials, Journal, Phase, Plan, Request, Situation, State};
use crate::workflow::refence;
use crate::workflow::repeat;
use crate::workflow::replace::changes;

pub struct Amended {
    pub plan: Plan,
    pub credentials: Credentials,
    pub changes: Vec<String>,
    pub installing: bool,
}

impl Service {
    /// A hook is a step of the plan, so only those that the run started with are called.
    fn check_hooks(&self, plan: &Plan) -> Result<(), Failure> {
        let given = &self.options.hooks;
        if plan.hooks.is_empty() && !given.is_empty() {
            return Err(Failure::bad_input(
                "this run was started with no hooks, and cannot gain any",
            ));
        }
        for phase in Phase::ALL {
            if given.program(*phase).is_some() && plan.hooks.program(*phase).is_none() {
                self.tell(format!(
                    "--{phase}-hook will not be called: this run was started without it."
                ));
            }
        }
        Ok(())
    }

    /// What `request` would change in an open run, under the checks that its plan passed at first.
    pub async fn amendment(
        &self,
        request: Option<&Request>,
        journal: &Journal,
    ) -> Result<Option<Amended>, Failure> {
        self.check_hooks(&journal.plan)?;
        if let Some(hub) = journal
            .plan
            .hub()
            .filter(|_| journal.needs_hub() && self.cluster.spoke().is_none())
        {
            return Err(
                Failure::bad_input("this run has steps left on the cluster's hub").hint(format!(
                    "add --hub-kubeconfig FILE --cluster {}",
                    hub.cluster
                )),
            );
        }
        let Some(request) = request else {
            return Ok(None);
        };
        let staged = self
            .store()
            .credentials(&journal.plan)
            .await
            .map_err(|error| self.unreadable(error))?;
        let (assessment, installing) = if refence::is_asked_for(request, &journal.plan) {
            let Planning {
                planner, survey, ..
            } = self
                .planning(journal.plan.job(), None, Purpose::default())
                .await?;
            (
                planner
                    .amend_fence(request, journal, &staged, &survey)
                    .await,
                true,
            )
        } else if journal.plan.scope().is_some() {
            (
                repeat::of_pool(request, &journal.plan, &staged, &self.cluster.nodes().await),
                true,
            )
        } else {
            // A node that is added from an ISO is planned from what a replacement reads.
            let job = journal
                .plan
                .iso()
                .map_or(journal.plan.job(), |_| Job::Replace);
            let planning = self.planning(job, None, Purpose::default());
            let Planning {
                planner, survey, ..
            } = planning.await?;
            let installing = Situation::new(journal, &survey.facts).installing();
            (
                planner.amend(request, journal, &staged, &survey).await,
                installing,
            )
        };
        let blocked = assessment.blocked();
        let (credentials, findings) = (assessment.credentials, assessment.findings);
        let Some(mut plan) = assessment.plan.filter(|_| !blocked) else {
            return Err(refusal(findings));
        };
        repeat::limit_losses(&mut plan, journal, &findings);
        if !findings.is_empty() {
            (self.notify)(Notice::Findings(findings));
        }
        let changes = changes::differences((&journal.plan, &staged), (&plan, &credentials));
        Ok((!changes.is_empty()).then_some(Amended {
            plan,
            credentials,
            changes,
            installing,
        }))
    }

    /// Puts an amendment in force, if the run still stands as it was `seen`.
    pub async fn amend(
        &self,
        lease: &Lease,
        seen: &Journal,
        amended: Amended,
    ) -> Result<(), Failure> {
        let unsaved = |why: String| {
            Failure::stopped(format!("the amendment was not saved: {why}"))
                .hint("give the same command again")
        };
        let current = lease.stored().await.journal;
        if (&current.finished, &current.plan) != (&seen.finished, &seen.plan) {
            return Err(unsaved("the run has advanced since it was checked".into()));
        }
        let (store, plan, changes) = (self.store(), amended.plan, amended.changes.join("; "));
        if let Err(error) = store.claim(&plan).await {
            // A run that is left as running would be resumed with the plan that was to be corrected.
            let state = if seen.state == State::Running {
                State::Stopped
            } else {
                seen.state
            };
            let put_back = |journal: &mut Journal| {
                journal.finding.clone_from(&seen.finding);
                journal.let_go(state, "the amendment was refused", self.cluster.now());
            };
            let _ = lease.write(None, put_back).await;
            return Err(self.unclaimed(error));
        }
        let staged = store.stage(&plan, &amended.credentials).await;
        staged.map_err(|error| unsaved(error.to_string()))?;
        let now = self.cluster.now();
        let amend = |journal: &mut Journal| journal.amend(plan, &changes, amended.installing, now);
        let written = lease.write(None, amend).await;
        written
            .map(drop)
            .map_err(|error| unsaved(error.to_string()))
    }
}
