//! How each spare stands today, for `spare list` and `check`.

use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::domain::bmc::health;
use crate::domain::host::{compare, spares};
use crate::domain::survey::chain;
use crate::domain::survey::references::Links;
use crate::model::{Code, Comparison, Finding, Host, HostName, NodeName, Request, Time};
use crate::service::context::Service;
use crate::service::failure::Failure;
use crate::service::plan::Planning;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SpareRow {
    pub name: HostName,
    pub warm: bool,
    pub healthy: bool,
    /// When Metal3 last inspected it.
    pub last_proof: Option<Time>,
    pub can_replace: Vec<NodeName>,
    pub findings: Vec<Finding>,
}

impl Planning<'_> {
    /// What its BMC says today.
    async fn ask_spare(&self, name: &HostName) -> Result<Vec<Finding>, Finding> {
        let request = Request::default();
        let candidate = self.planner.spare(name, &request, &self.survey).await?;
        let missing = || {
            Finding::blocker(
                Code::BmcMissing,
                "Its host has no BMC address that can be used.",
                "Add the spare again.",
            )
        };
        let systems = candidate.probe.ok_or_else(missing)?.systems?;
        let faults = |system| health::faults(name.as_str(), system, false, self.survey.facts.now);
        Ok(systems.iter().flat_map(faults).collect())
    }

    pub async fn spares(&self) -> Result<Vec<SpareRow>, Failure> {
        let facts = &self.survey.facts;
        let (nodes, hosts) = (
            facts.nodes.all()?,
            Vec::from_iter(facts.hosts.all()?.iter().filter(|host| host.is_spare())),
        );
        if hosts.is_empty() {
            return Ok(Vec::new());
        }
        let (links, tunings) = (Links::of(facts), facts.tunings.all()?);
        let needs = Vec::from_iter(nodes.iter().map(|node| {
            let host = chain::follow(&node.name(), &links)
                .ok()
                .and_then(|chain| chain.host);
            (
                node.name(),
                compare::of_node(Some(node), host, (node.role, &node.meta.labels), tunings),
            )
        }));
        let row = async |host: &Host| {
            let name = host.name();
            let asked = self.ask_spare(&name).await;
            let unfit = |own: &Finding| {
                Finding::warning(
                    Code::SpareUnfit,
                    format!("Spare {name} cannot be used. {}", own.evidence),
                    own.next.clone(),
                )
            };
            let mut findings = Vec::from_iter(
                spares::fault(host, nodes)
                    .into_iter()
                    .chain(asked.as_ref().err().map(unfit)),
            );
            let healthy = findings.is_empty();
            findings.extend(asked.unwrap_or_default());
            let fits = |(_, comparison): &&(NodeName, Comparison)| {
                healthy && spares::can_replace(host, comparison)
            };
            SpareRow {
                warm: host.is_warm(),
                healthy,
                last_proof: host.inspected,
                can_replace: needs
                    .iter()
                    .filter(fits)
                    .map(|(node, _)| node.clone())
                    .collect(),
                findings,
                name,
            }
        };
        Ok(stream::iter(hosts).map(row).buffered(32).collect().await)
    }
}

impl Service {
    pub async fn spares(&self) -> Result<Vec<SpareRow>, Failure> {
        self.survey_for_spares().await?.spares().await
    }
}
