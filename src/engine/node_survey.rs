//! Gathers what is known of one node alone: its pods, and what it or a node like it says of its
//! disks, network and name. Nothing here writes.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::adapter::node_network::reverse_names;
use crate::adapter::node_report::NodeReader;
use crate::adapter::{Cluster, Query};
use crate::domain::network::{naming, nmstate};
use crate::domain::node::csr;
use crate::domain::node::csr_rules::renewal;
use crate::domain::objects::kubernetes;
use crate::domain::storage;
use crate::domain::survey::assessment::NodeSurvey;
use crate::domain::survey::chain::Chain;
use crate::domain::survey::siblings;
use crate::model::{Fact, Facts, Kind, Node, NodeReport, Uid, named};

/// Each node is asked once, however many others it speaks for.
#[derive(Default)]
pub struct Reports(Mutex<HashMap<Uid, Arc<OnceCell<NodeReport>>>>);

impl Reports {
    async fn of(&self, cluster: &Cluster, node: &Node) -> NodeReport {
        let uid = node.meta.uid.clone();
        let cell = self.0.lock().entry(uid).or_default().clone();
        cell.get_or_init(|| cluster.node_report(node)).await.clone()
    }

    pub async fn of_siblings(
        &self,
        cluster: &Cluster,
        chain: &Chain<'_>,
        facts: &Facts,
    ) -> Vec<NodeReport> {
        let ask = |nodes: Vec<_>| join_all(nodes.into_iter().map(|node| self.of(cluster, node)));
        let mut reports = ask(siblings::nearest(chain, facts)).await;
        reports.extend(ask(siblings::next_nearest(chain, facts, &reports)).await);
        reports
    }

    /// The node's own report if it gives one, and otherwise those of the nodes most like it.
    async fn about(&self, cluster: &Cluster, chain: &Chain<'_>, facts: &Facts) -> Vec<NodeReport> {
        let mut reports = Vec::new();
        if let Some(node) = chain.node.filter(|node| node.ready) {
            reports.push(self.of(cluster, node).await);
        }
        if reports
            .iter()
            .all(|own| own.devices.is_err() && own.uplink.is_err())
        {
            reports.extend(self.of_siblings(cluster, chain, facts).await);
        }
        reports
    }

    /// For a node that is only taken out. Pods that the survey has not read are read now.
    pub async fn pods_only(cluster: &Cluster, chain: &Chain<'_>, facts: &Facts) -> NodeSurvey {
        let pods = async {
            match &facts.pods {
                Fact::Unknown(_) => cluster.pods(&chain.name).await,
                known => known.clone(),
            }
        };
        let (pods, csi_node) = tokio::join!(
            pods,
            cluster.one(Kind::CsiNode, ("", chain.name.as_str()), |raw| Ok(
                raw.clone()
            ))
        );
        NodeSurvey {
            pods,
            topology_keys: csi_node.map(kubernetes::topology_keys),
            drivers: csi_node.map(storage::parse::drivers),
            ..NodeSurvey::default()
        }
    }

    pub async fn for_maintenance(
        cluster: &Cluster,
        chain: &Chain<'_>,
        facts: &Facts,
    ) -> NodeSurvey {
        let expires = async {
            let node = chain.node.filter(|node| node.ready)?;
            NodeReader::find(cluster, node)
                .await
                .ok()?
                .certificate_expires()
                .await
        };
        let (survey, certificate_expires) =
            tokio::join!(Self::pods_only(cluster, chain, facts), expires);
        NodeSurvey {
            certificate_expires,
            ..survey
        }
    }

    async fn pending_csr(cluster: &Cluster, chain: &Chain<'_>, facts: &Facts) -> Option<String> {
        let node = chain.node.filter(|node| !node.ready)?;
        let csrs = cluster
            .every(
                Query::all(Kind::CertificateSigningRequest, ""),
                false,
                csr::csr,
            )
            .await;
        Some(
            renewal(node, csrs.all().ok()?, facts.now)?
                .meta
                .name
                .clone(),
        )
    }

    /// For a node that is installed again, perhaps at one of the `static_addresses`.
    pub async fn survey(
        &self,
        cluster: &Cluster,
        chain: &Chain<'_>,
        facts: &Facts,
        static_addresses: Vec<IpAddr>,
    ) -> NodeSurvey {
        let name = ("", chain.name.as_str());
        let (survey, pending_csr, reports, network_state) = tokio::join!(
            Self::pods_only(cluster, chain, facts),
            Self::pending_csr(cluster, chain, facts),
            self.about(cluster, chain, facts),
            cluster.one(Kind::NodeNetworkState, name, |raw| nmstate::running_uplink(
                raw,
                &chain.addresses
            )),
        );
        let mut survey = NodeSurvey {
            reports,
            network_state,
            pending_csr,
            ..survey
        };
        let answered = survey.reports.iter().find(|report| report.devices.is_ok());
        let asked =
            answered.and_then(|report| named(facts.nodes.all().ok()?, report.node.as_str()));
        let addresses = naming::addresses_to_look_up(chain, &survey, static_addresses);
        if let Some(node) = asked.filter(|_| !addresses.is_empty())
            && let Ok(reader) = NodeReader::find(cluster, node).await
        {
            let lookups = addresses
                .into_iter()
                .map(async |address| (address, reverse_names(&reader, address).await));
            survey.reverse_names = join_all(lookups).await.into_iter().collect();
        }
        survey
    }
}
