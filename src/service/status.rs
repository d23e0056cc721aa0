//! How the cluster stands: nodes with their hosts, Machines and members; open runs; holds.

use crate::adapter::fact;
use crate::domain::pool::guards::obstacle;
use itertools::Itertools;
use serde::Serialize;

use super::context::Service;
use super::failure::Failure;
use super::record::Overview;
use super::taken_out::Gap;
use crate::domain::etcd::{kubeadm, quorum};
use crate::domain::node::leftovers;
use crate::domain::survey::chain::{self, Chain};
use crate::domain::survey::references::Links;
use crate::model::{
    Claim, ClusterIdentity, Fact, Facts, Finding, FollowUp, FollowUpKind, Host, Journal, Member,
    MemberId, Node, NodeName, Operations, Role, State, TaskRecord, Time, full_name,
};
use crate::run::has_gone;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeRow<'a> {
    pub name: &'a str,
    pub role: Role,
    pub ready: bool,
    /// When `ready` last changed.
    pub since: Time,
    pub cordoned: bool,
    pub host: Option<&'a str>,
    pub host_state: Option<String>,
    pub machine: Option<&'a str>,
    pub member: Option<MemberId>,
}

#[derive(Serialize)]
pub struct MemberRow<'a> {
    pub id: MemberId,
    pub name: &'a Option<NodeName>,
    pub learner: bool,
    pub leader: bool,
    pub healthy: bool,
    pub trouble: &'a Option<String>,
}

#[derive(Serialize)]
pub struct HostRow<'a> {
    pub name: &'a str,
    pub state: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StatusReport<'a> {
    pub cluster: &'a ClusterIdentity,
    pub nodes: Vec<NodeRow<'a>>,
    pub members: Vec<MemberRow<'a>>,
    /// Why there are no members to show, if etcd does not run on the cluster's nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etcd_not_checked: Option<&'static str>,
    /// Hosts that belong to no Node.
    pub other_hosts: Vec<HostRow<'a>>,
    /// Every open operation.
    pub runs: Vec<OpenRun<'a>>,
    pub taken_out: Vec<Gap>,
    pub left_to_do: &'a [FollowUp],
    pub findings: Vec<Finding>,
    /// By the API server's clock.
    pub time: Time,
}

#[derive(Serialize)]
pub struct OpenRun<'a> {
    #[serde(flatten)]
    pub overview: Overview<'a>,
    /// Whether its holder is alive, so that nobody should resume it.
    pub driven: bool,
    pub claims: Vec<Claim>,
    #[serde(flatten)]
    pub progress: Option<StepProgress<'a>>,
    #[serde(skip)]
    pub open: Open<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StepProgress<'a> {
    pub step_started: Time,
    /// Without `--timeout`, and if the API stays up.
    pub step_deadline: Time,
    pub waiting: Option<&'a str>,
}

impl<'a> StepProgress<'a> {
    pub fn of(journal: &'a Journal) -> Self {
        let step_started = journal.step_resumed();
        let step_deadline = Time(
            step_started
                .0
                .saturating_add_unsigned(journal.step().declared().deadline.as_secs()),
        );
        Self {
            step_started,
            step_deadline,
            waiting: journal.sightings.waiting.as_deref(),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Open<'a> {
    Run(&'a Journal),
    Task(&'a TaskRecord),
}

impl Open<'_> {
    pub fn title(self) -> String {
        match self {
            Self::Run(journal) => journal.plan.title(),
            Self::Task(task) => task.title(),
        }
    }
}

fn host_state(host: &Host) -> String {
    let notes = [
        (host.is_spare(), ", spare"),
        (host.detached, ", detached"),
        (host.error.is_some(), ", error"),
        (
            host.meta.deleting && host.state.to_string() != "deleting",
            ", deleting",
        ),
    ];
    notes
        .iter()
        .filter(|(holds, _)| *holds)
        .fold(host.state.to_string(), |text, (_, note)| text + note)
}

fn node_row<'a>(node: &'a Node, chain: Option<&Chain<'a>>) -> NodeRow<'a> {
    let host = chain.and_then(|chain| chain.host);
    NodeRow {
        name: &node.meta.name,
        role: node.role,
        ready: node.ready,
        since: node.since,
        cordoned: node.cordoned,
        host: host.map(|host| host.meta.name.as_str()),
        host_state: host.map(host_state),
        machine: chain
            .and_then(|chain| chain.machine)
            .map(|machine| machine.meta.name.as_str()),
        member: chain
            .and_then(|chain| chain.members.first())
            .map(|member| member.id),
    }
}

impl<'a> StatusReport<'a> {
    fn fill(&mut self, links: &Links<'a>) -> Result<(), Finding> {
        let facts = links.facts;
        for node in facts.nodes.all()? {
            let chain = chain::follow(&node.name(), links);
            self.nodes.push(node_row(node, chain.as_ref().ok()));
            self.findings.extend(
                chain
                    .err()
                    .filter(|finding| !self.findings.contains(finding)),
            );
        }
        let linked: std::collections::HashSet<_> =
            self.nodes.iter().filter_map(|row| row.host).collect();
        let others = facts
            .hosts
            .all()?
            .iter()
            .filter(|host| !linked.contains(host.meta.name.as_str()));
        self.other_hosts = others
            .map(|host| HostRow {
                name: &host.meta.name,
                state: host_state(host),
            })
            .collect();
        let Some(etcd) = facts.etcd.known()? else {
            return Ok(());
        };
        let row = |member: &'a Member| MemberRow {
            id: member.id,
            name: &member.name,
            learner: member.learner,
            leader: etcd.leader == Some(member.id),
            healthy: member.trouble.is_none(),
            trouble: &member.trouble,
        };
        self.members = etcd.members.iter().map(row).collect();
        Ok(())
    }
}

/// What a [`StatusReport`] is made from.
pub struct Standing {
    cluster: ClusterIdentity,
    facts: Facts,
    open: Operations,
    left_to_do: Fact<Vec<FollowUp>>,
}

impl Standing {
    fn open_run<'a>(&self, journal: &'a Journal) -> OpenRun<'a> {
        let mut overview = Overview::of(journal);
        overview
            .holds
            .retain(|open| !has_gone(&self.facts, &open.hold));
        OpenRun {
            overview,
            driven: self.open.driven.contains(&journal.plan.run),
            claims: journal.plan.claims(),
            progress: (journal.state == State::Running).then(|| StepProgress::of(journal)),
            open: Open::Run(journal),
        }
    }
    /// The report, and whether all of it could be read.
    pub fn report(&self) -> (StatusReport<'_>, bool) {
        let (cluster, facts, open) = (&self.cluster, &self.facts, &self.open);
        let tasks = open.ledger.open_tasks().map(|task| OpenRun {
            overview: Overview::of_task(task),
            driven: task.lease.is_some(),
            claims: task.claims.clone(),
            progress: None,
            open: Open::Task(task),
        });
        let links = Links::of(facts);
        let mut findings = leftovers::orphaned(facts, open);
        findings.extend(leftovers::gaps(&links));
        findings.extend(leftovers::unmanaged_nodes(&links));
        findings.extend(
            facts
                .pools
                .all()
                .unwrap_or_default()
                .iter()
                .filter_map(obstacle)
                .map(Finding::into_warning),
        );
        findings.extend(open.damaged.iter().map(|record| record.finding(false)));
        findings.extend(
            open.damaged_ledger
                .iter()
                .map(|record| record.finding(true)),
        );
        findings.extend(facts.etcd.known().ok().flatten().and_then(quorum::alarm));
        findings.extend(
            self.left_to_do
                .all()
                .err()
                .map(|unknown| Finding::from(unknown).into_warning()),
        );
        let mut report = StatusReport {
            cluster,
            left_to_do: self.left_to_do.all().unwrap_or_default(),
            time: facts.now,
            taken_out: Gap::all(facts),
            runs: tasks
                .chain(open.runs.iter().map(|journal| self.open_run(journal)))
                .collect(),
            findings,
            nodes: Vec::new(),
            members: Vec::new(),
            etcd_not_checked: kubeadm::why_not_on_nodes(facts),
            other_hosts: Vec::new(),
        };
        let gap = report.fill(&links).err();
        let whole = gap.is_none();
        report
            .findings
            .extend(gap.filter(|gap| !report.findings.contains(gap)));
        (report, whole)
    }
}

impl Service {
    pub async fn status(&self) -> Result<Standing, Failure> {
        let surveyor = self.managed().await?;
        let store = self.store();
        let (facts, open, left) =
            tokio::join!(surveyor.outline(), self.operations(), store.follow_ups());
        let left_to_do = fact(left.map(|all| {
            all.into_iter()
                .map(|(_, item)| item)
                .sorted_by_key(|item| (item.node.clone(), item.kind))
                .collect()
        }));
        Ok(Standing {
            cluster: surveyor.profile.identity,
            facts,
            open: open?,
            left_to_do,
        })
    }

    /// Takes the `kinds` of work on `node` off the list, or with no kinds all of it.
    pub async fn dismiss(
        &self,
        node: &NodeName,
        kinds: &[FollowUpKind],
    ) -> Result<Vec<FollowUp>, Failure> {
        let mut all = self
            .store()
            .follow_ups()
            .await
            .map_err(|error| self.unreadable(error))?;
        let node = full_name(node, all.iter().map(|(_, item)| item.node.as_str()))
            .map_err(Failure::bad_input)?;
        let elsewhere = all.iter().find(|(_, item)| kinds.contains(&item.kind));
        let hint = elsewhere.map_or(
            "`replace-node status` lists what is left to do".into(),
            |(_, item)| {
                format!(
                    "{1} is listed under {0}. Run `replace-node dismiss {0} {1}`",
                    item.node, item.kind
                )
            },
        );
        all.retain(|(_, item)| {
            item.node == node && (kinds.is_empty() || kinds.contains(&item.kind))
        });
        if all.is_empty() {
            return Err(
                Failure::bad_input(format!("no such work is left to do for {node}")).hint(hint),
            );
        }
        for (object, item) in &all {
            let deleted = self.cluster.delete(object, None).await;
            deleted.map_err(|error| {
                Failure::stopped(format!(
                    "{} of {node} was not dismissed: {error}",
                    item.kind
                ))
            })?;
        }
        Ok(all.into_iter().map(|(_, item)| item).collect())
    }
}
