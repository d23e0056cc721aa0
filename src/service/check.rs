//! Could each node be replaced right now? Changes nothing.

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::context::Service;
use super::failure::Failure;
use super::plan::Purpose;
use super::recovery::Readiness;
use super::spare::SpareRow;
use super::taken_out::Gap;
use crate::domain::iso;
use crate::domain::node::leftovers;
use crate::domain::storage::stateful;
use crate::domain::survey::assessment::Survey;
use crate::domain::survey::references::Links;
use crate::model::IsoSource;
use crate::model::{ClusterIdentity, Code, Finding, Job, Need, Node, NodeName, Request, full_name};
use crate::workflow::one_node::BadRequest;

const BMCS_AT_ONCE: usize = 32;

#[derive(Serialize, Deserialize)]
pub struct Verdict {
    pub name: NodeName,
    pub replaceable: bool,
    pub findings: Vec<Finding>,
}

#[derive(Serialize)]
pub struct CheckReport {
    pub cluster: ClusterIdentity,
    pub nodes: Vec<Verdict>,
    #[serde(rename = "takenOut")]
    pub taken_out: Vec<Gap>,
    pub spares: Vec<SpareRow>,
    /// About the cluster, and no one node.
    pub findings: Vec<Finding>,
    /// Only if it was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovery: Option<Readiness>,
}

impl Service {
    /// Plans the replacement of each of `names`, or else of every node, as `template` asks.
    pub async fn check(
        &self,
        template: &Request,
        mut names: Vec<NodeName>,
    ) -> Result<CheckReport, Failure> {
        let purpose = Purpose {
            dry_run: true,
            again: true,
            saved: None,
        };
        let planning = self.planning(Job::Replace, None, purpose).await?;
        let Survey {
            facts,
            open,
            profile,
            ..
        } = &planning.survey;
        if planning.planner.surveyor.is_on_cluster_api() {
            facts.machines.all()?;
        }
        let known = facts.nodes.all()?;
        let out = facts
            .taken_out
            .all()
            .unwrap_or_default()
            .iter()
            .map(|own| own.name.as_str());
        for name in &mut names {
            *name = full_name(
                name,
                known
                    .iter()
                    .map(|node| node.meta.name.as_str())
                    .chain(out.clone()),
            )
            .map_err(Failure::bad_input)?;
        }
        if names.is_empty() {
            names.extend(known.iter().map(Node::name));
        }
        let mut template = template.clone();
        let lacks_metal3 = self.cluster.spoke().is_none()
            && profile.is_on_bare_metal()
            && profile.provisioning_network.is_none()
            && template.new.iso.source.is_none();
        if lacks_metal3 {
            template.new.iso.source = Some(IsoSource::Any);
        }
        let verdict = async |name: &NodeName| {
            let mut assessment = planning
                .assess(&Request {
                    node: name.clone(),
                    rehearses_death: true,
                    ..template.clone()
                })
                .await?;
            // That a node is alive is why it is being checked, even where only a dead one is replaced.
            assessment
                .findings
                .retain(|finding| finding.code != Code::TargetHealthy);
            let verdict = Verdict {
                name: name.clone(),
                replaceable: !assessment.blocked(),
                findings: assessment.findings,
            };
            Ok::<_, BadRequest>((verdict, assessment.needs))
        };
        let verdicts = stream::iter(&names).map(verdict).buffered(BMCS_AT_ONCE);
        let lacks = async |planned: &[Need]| {
            planning
                .permissions(&planning.hardest(&names)?, planned)
                .await
        };
        // On OpenShift the job's own permissions cover those of its plans, so they need not wait for the BMCs.
        let needs_plans = planning.planner.surveyor.is_on_cluster_api();
        let of_job = async { if needs_plans { None } else { lacks(&[]).await } };
        let (nodes, mut permissions, webhook, spares) = tokio::join!(
            verdicts.try_collect::<Vec<_>>(),
            of_job,
            planning.admission(),
            planning.spares()
        );
        let (mut nodes, needs): (Vec<_>, Vec<_>) = nodes?.into_iter().unzip();
        if needs_plans {
            let mut planned = Vec::new();
            for need in needs.into_iter().flatten() {
                planned.extend((!planned.contains(&need)).then_some(need));
            }
            permissions = lacks(&planned).await;
        }
        let mut findings = leftovers::of_stopped_runs(&open.runs);
        findings.extend(lacks_metal3.then(iso::checks::iso_is_needed));
        findings.extend(leftovers::orphaned(facts, open));
        let links = Links::of(facts);
        findings.extend(leftovers::unmanaged_nodes(&links));
        findings.extend(leftovers::gaps(&links));
        findings.extend(stateful::left_to_rebuild(&planning.survey));
        let spares = spares.unwrap_or_else(|failure| {
            findings.extend(failure.findings);
            Vec::new()
        });
        findings.extend(spares.iter().flat_map(|spare| spare.findings.clone()));
        nodes
            .iter_mut()
            .for_each(|node| node.replaceable &= webhook.is_none());
        findings.extend(permissions.into_iter().chain(webhook));
        Ok(CheckReport {
            cluster: profile.identity.clone(),
            nodes,
            taken_out: Gap::all(facts),
            spares,
            findings,
            recovery: None,
        })
    }
}
