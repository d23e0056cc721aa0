//! Planning, as `check`, a dry run, a real run and the agent all do it. Nothing here writes.

use std::sync::Arc;

use tokio::sync::OnceCell;

use super::backup::writable;
use super::context::Service;
use super::failure::{Failure, not_managed, not_openshift, refusal};
use super::saved_plan::SavedPlan;
use crate::adapter::{ApiError, Query, admission};
use crate::domain::ledger::claims::run_in_progress;
use crate::domain::objects::{Raw, kubernetes};
use crate::domain::survey::assessment::{Assessment, Survey};
use crate::engine::{IsoSurveys, Planner};
use crate::model::IsoRequest;
use crate::model::{
    Batch, Code, Done, Finding, Job, Journal, Kind, Listed, Need, Node, NodeName, Plan, Request,
    RunId, State, Time, all_of, full_name, minutes, named, span,
};
use crate::workflow::add::Addition;
use crate::workflow::batch;
use crate::workflow::one_node::{BadRequest, unknown_node};
use crate::workflow::repeat::supplied;

/// A script that repeats its command after a lost exit status must not wipe the node twice.
fn just_replaced(recent: &[Journal], node: &NodeName, now: Time) -> Option<Finding> {
    recent.iter().rev().find_map(|journal| {
        let (plan, age) = (&journal.plan, now.since(journal.last_entry()));
        let made = match plan.successor() {
            Some(new) => new.name == *node,
            None => journal.done.contains(&Done::Made(node.clone())),
        };
        (made && !journal.state.is_called_off()).then(|| {
            let evidence = format!(
                "{node} is Ready, and run {} made it {} ago.",
                plan.run,
                span(age)
            );
            Finding::blocker(
                Code::JustReplaced,
                evidence,
                "To replace it once more, add --again.",
            )
        })
    })
}

#[derive(Clone, Default)]
pub struct Purpose {
    /// With `apply`, the only plan that may run.
    pub saved: Option<Arc<SavedPlan>>,
    /// Nothing will be started.
    pub dry_run: bool,
    /// A node that a run has only just made may be replaced.
    pub again: bool,
}

pub enum Planned {
    New(Box<Assessment>),
    /// The command stands for a run that is open, and may add something to it.
    Open(RunId, Option<Box<Request>>),
}

/// One look at the cluster, from which several plans can be made. A BMC is asked only once.
pub struct Planning<'a> {
    service: &'a Service,
    job: Job,
    purpose: Purpose,
    pub(super) planner: Planner,
    pub(super) survey: Survey,
    pub(super) backup_advice: &'static str,
    backup_folder: OnceCell<Result<(), String>>,
}

impl Service {
    /// Surveys the cluster for `job`, with the pods of `node`.
    pub async fn planning(
        &self,
        job: Job,
        node: Option<&NodeName>,
        purpose: Purpose,
    ) -> Result<Planning<'_>, Failure> {
        let planner = Planner::find(&self.cluster, self.options.etcd_direct)
            .await
            .map_err(|error| self.unreadable(error))?;
        if !planner.surveyor.serves(job) {
            return Err(match planner.surveyor.is_on_cluster_api() {
                true => not_openshift(&self.cluster),
                false => not_managed(&self.cluster),
            });
        }
        let mut survey = planner
            .surveyor
            .survey(job, node)
            .await
            .map_err(|error| self.unreadable(error))?;
        // The names in the new plan have to repeat those in a saved one.
        if let Some(parts) = purpose
            .saved
            .as_ref()
            .and_then(|saved| saved.plan.run.parts())
        {
            (survey.asked, survey.token) = parts;
        }
        Ok(Planning {
            service: self,
            job,
            purpose,
            planner,
            survey,
            backup_advice: match self.options.terms.backup_to {
                Some(_) => "Correct that, or choose another place with --backup-to.",
                None => "Choose another folder with --backup-dir.",
            },
            backup_folder: OnceCell::new(),
        })
    }

    /// The name of the node that `typed` is short for. If the cluster cannot be read, it is `typed`,
    /// and the request itself then says why.
    pub async fn full_name(&self, typed: NodeName) -> Result<NodeName, Failure> {
        let every_node = Query::all(Kind::Node, "").metadata_only();
        if typed.as_str().contains('.')
            || !matches!(
                self.cluster.get(Kind::Node, "", typed.as_str()).await,
                Ok(None)
            )
        {
            return Ok(typed);
        }
        let store = self.store();
        let (nodes, out, open) = tokio::join!(
            self.cluster.list(&every_node, |raw| raw.meta().name),
            store.taken_out(),
            store.open_runs()
        );
        let (Ok(nodes), Ok(out), Ok(open)) = (nodes, out.all(), open) else {
            return Ok(typed);
        };
        let gone = out
            .iter()
            .map(|own| own.name.as_str())
            .chain(open.runs.iter().map(|run| run.journal.plan.subject()));
        full_name(&typed, nodes.iter().map(String::as_str).chain(gone)).map_err(Failure::bad_input)
    }

    /// Refuses an ISO that a recovery would find unfit only once it has forced etcd.
    pub async fn check_iso(&self, request: &IsoRequest) -> Result<(), Failure> {
        match IsoSurveys::offline(&self.cluster, request).await {
            findings if findings.is_empty() => Ok(()),
            findings => Err(refusal(findings)),
        }
    }

    /// The last few finished runs, for an estimate. That can do without them.
    pub async fn newest_runs(&self) -> Vec<Journal> {
        self.store().newest_runs().await.unwrap_or_default()
    }

    /// The nodes that a label selector matches, oldest first.
    pub async fn select(&self, selector: &str) -> Result<Vec<Node>, Failure> {
        let query = Query::all(Kind::Node, "").labels(selector);
        let mut nodes = self
            .cluster
            .read(&query, kubernetes::node)
            .await
            .map_err(|error| match error {
                ApiError::Rejected(why) => Failure::bad_input(format!("--selector: {why}")),
                error => self.unreadable(error),
            })?;
        nodes.sort_by_key(|node| (node.meta.created, node.name()));
        Ok(nodes)
    }

    pub async fn workers_not_in(&self, listed: &[Listed]) -> Result<Vec<NodeName>, Failure> {
        let mut names = batch::workers_not_in(&self.select("").await?, listed)?;
        names.sort();
        Ok(names)
    }
}

impl Planning<'_> {
    /// The open run that a repeated command stands for. `concerns` picks the runs in its way, and
    /// `same` says whether such a run does just what is asked now.
    fn open_run(
        &self,
        job: Job,
        request: &Request,
        concerns: impl Fn(&Plan) -> bool,
        same: impl Fn(&Plan) -> bool,
    ) -> Result<Option<Planned>, Failure> {
        let mut runs = self.survey.open.runs.iter();
        let Some(open) = runs.find(|open| open.state != State::Aborted && concerns(&open.plan))
        else {
            return Ok(None);
        };
        let plan = &open.plan;
        let saved = self.purpose.saved.as_ref();
        let other = saved.is_some_and(|saved| saved.plan.run != plan.run);
        if self.purpose.dry_run || other || plan.job() != job || !same(plan) {
            return Err(run_in_progress(open).into());
        }
        Ok(Some(Planned::Open(
            plan.run.clone(),
            supplied(request, plan)?.map(Box::new),
        )))
    }

    fn spares_new_nodes(&self) -> bool {
        self.job == Job::Replace && !self.purpose.again
    }

    async fn recent_runs(&self) -> Result<Vec<Journal>, Failure> {
        let recent = |run: &Journal| self.survey.facts.now.since(run.last_entry()) < minutes(60);
        self.service.finished_runs(recent).await
    }

    /// Adds what depends on this process: its hooks and its backup folder.
    async fn settle(&self, mut assessment: Assessment) -> Assessment {
        let options = &self.service.options;
        if let Some(plan) = &mut assessment.plan {
            batch::add_hooks(plan, &options.hooks);
            if plan.backs_up()
                && let Err(why) = self
                    .backup_folder
                    .get_or_init(async || {
                        writable(options.destination(&plan.cluster, &options.terms)?.parent).await
                    })
                    .await
            {
                let evidence = format!("The backup could not be saved: {why}.");
                assessment.block(Code::BackupImpossible, evidence, self.backup_advice);
            }
        }
        assessment
    }

    /// The plan for one node, with every finding but those on permissions.
    pub(super) async fn assess(&self, request: &Request) -> Result<Assessment, BadRequest> {
        Ok(self
            .settle(self.planner.assess(self.job, request, &self.survey).await?)
            .await)
    }

    /// What this login may not do, of the job on `node` and of a plan's own needs.
    pub(super) async fn permissions(&self, node: &NodeName, planned: &[Need]) -> Option<Finding> {
        let mut needs = self.planner.needs(self.job, node, &self.survey).await;
        needs.extend_from_slice(planned);
        let missing = self.service.lacks(needs).await?;
        // A dry run needs none of them, and whoever runs the real thing may be someone else.
        Some(if self.purpose.dry_run {
            missing.into_warning()
        } else {
            missing
        })
    }

    pub(super) async fn admission(&self) -> Option<Finding> {
        let cluster = &self.service.cluster;
        admission::check(cluster, cluster.home().await.ok()?).await
    }

    /// What the API server would refuse of a plan: missing permissions, and Metal3's webhook.
    pub(super) async fn refusals(&self, node: &NodeName, planned: &[Need]) -> Vec<Finding> {
        let (missing, webhook) = tokio::join!(self.permissions(node, planned), self.admission());
        missing.into_iter().chain(webhook).collect()
    }

    async fn conclude(&self, mut assessment: Assessment, node: &NodeName) -> Planned {
        let refusals = self.refusals(node, &assessment.needs).await;
        assessment.findings.extend(refusals);
        let subject = assessment
            .plan
            .as_ref()
            .map_or(node.as_str(), Plan::subject);
        assessment.findings.extend(
            self.service
                .options
                .terms
                .may_begin(subject, self.service.cluster.now())
                .err(),
        );
        if let Some((saved, plan)) = self.purpose.saved.as_ref().zip(assessment.plan.as_ref()) {
            let changes = saved.changes(plan, &assessment.credentials);
            assessment.findings.extend(changes);
        }
        Planned::New(Box::new(assessment))
    }

    /// The one of `names` that takes the most permissions.
    pub(super) fn hardest(&self, names: &[NodeName]) -> Option<NodeName> {
        let nodes = self.survey.facts.nodes.all().ok()?.iter();
        nodes
            .filter(|node| names.contains(&node.name()))
            .max_by_key(|node| node.role.runs_etcd())
            .map(Node::name)
    }

    pub async fn node(&self, request: &Request) -> Result<Planned, Failure> {
        let concerns = |plan: &Plan| plan.names().contains(&request.node.as_str());
        if let Some(open) =
            self.open_run(self.job, request, concerns, |plan| plan.batch().is_none())?
        {
            return Ok(open);
        }
        let mut assessment = self.assess(request).await?;
        assessment
            .findings
            .retain(|finding| !(request.recovered && finding.code == Code::ManualAttempt));
        let old = assessment.plan.as_ref().and_then(Plan::old);
        if self.spares_new_nodes() && old.is_some_and(|old| old.drain.is_some()) {
            let finished = self.recent_runs().await?;
            assessment.findings.extend(just_replaced(
                &finished,
                &request.node,
                self.survey.facts.now,
            ));
        }
        Ok(self.conclude(assessment, &request.node).await)
    }

    pub async fn addition(
        &self,
        addition: &Addition,
        request: &Request,
    ) -> Result<Planned, Failure> {
        let concerns = |plan: &Plan| {
            plan.old().is_none()
                && plan
                    .group()
                    .is_some_and(|group| addition.concerns(group, &self.survey))
        };
        let same = |plan: &Plan| {
            plan.group()
                .is_some_and(|group| addition.is(group, request))
        };
        if let Some(open) = self.open_run(Job::Add, &Request::default(), concerns, same)? {
            return Ok(open);
        }
        let assessment = self
            .planner
            .assess_addition(addition, request, &self.survey)
            .await;
        Ok(self
            .conclude(self.settle(assessment).await, &request.node)
            .await)
    }

    /// Plans one new worker from an ISO. That needs the survey of a replacement.
    pub async fn iso_addition(
        &self,
        addition: &Addition,
        request: &Request,
    ) -> Result<Planned, Failure> {
        let row = addition.only_row(request, &self.survey)?;
        let request = &Request {
            node: NodeName::trusted(row.name.as_str()),
            ..request.clone()
        };
        let concerns = |plan: &Plan| plan.names().contains(&row.name.as_str());
        if let Some(open) =
            self.open_run(Job::Add, request, concerns, |plan| plan.iso().is_some())?
        {
            return Ok(open);
        }
        if !self.planner.surveyor.hands_on(self.job) {
            let evidence = "Only an OpenShift cluster on bare metal can be installed from an ISO.";
            return Err(
                Finding::blocker(Code::OptionUnsupported, evidence, "Leave out --iso.").into(),
            );
        }
        let assessment = self
            .planner
            .assess_iso_addition(row, request, &self.survey)
            .await;
        Ok(self
            .conclude(self.settle(assessment).await, &request.node)
            .await)
    }

    /// Plans each node now, so that every finding shows before the first is touched. `None` if
    /// no node is left to work on.
    pub async fn batch(
        mut self,
        mut batch: Batch,
        mut names: Vec<NodeName>,
    ) -> Result<Option<Planned>, Failure> {
        let known = self.survey.facts.nodes.all()?.to_vec();
        let concerns = |plan: &Plan| plan.batch().is_some_and(|open| open.job() == batch.job());
        let same = |plan: &Plan| {
            plan.batch().is_some_and(|open| {
                open.each == batch.each && batch::stands_for(open, &names, &known)
            })
        };
        if let Some(open) = self.open_run(
            batch.job(),
            &batch.request(&NodeName::default()),
            concerns,
            same,
        )? {
            return Ok(Some(open));
        }
        if self.spares_new_nodes() {
            let finished = self.recent_runs().await?;
            let fresh = |name: &mut NodeName| {
                named(&known, name.as_str()).is_some_and(|node| node.ready)
                    && just_replaced(&finished, name, self.survey.facts.now).is_some()
            };
            let left_out = all_of(names.extract_if(.., fresh).collect::<Vec<_>>());
            if !left_out.is_empty() {
                self.service.tell(format!(
                    "Left out, as made in the last hour (--again takes them too): {left_out}"
                ));
            }
        }
        if names.is_empty() {
            let none_left = "None of the plan's nodes is left to work on.";
            return match self.purpose.saved {
                Some(_) => Err(SavedPlan::outdated(none_left.into()).into()),
                None => Ok(None),
            };
        }
        let mut each = Vec::new();
        for name in &names {
            let node = named(&known, name.as_str()).ok_or_else(|| unknown_node(name, &known))?;
            self.survey.facts.pods = self.service.cluster.pods(name).await;
            each.push((
                node,
                self.planner
                    .assess(self.job, &batch.request(name), &self.survey)
                    .await?,
            ));
        }
        batch.scope = self.planner.surveyor.scope.clone();
        let assessment = self.settle(batch::assess(batch, &self.survey, each)).await;
        let hardest = self.hardest(&names).unwrap_or_default();
        Ok(Some(self.conclude(assessment, &hardest).await))
    }
}
