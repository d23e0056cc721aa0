//! Finds a resource's node, and has its request planned.

use super::replica::Agent;
use super::request::{Secrets, invalid, request};
use super::resource::Replacement;

use crate::domain::objects::HOSTS_NAMESPACE;
use crate::domain::objects::remediation::{self, Subject};
use crate::model::{Finding, Kind, NodeName, Unknown};
use crate::service::{Asker, Proposal, Service};

fn unknown(error: impl ToString) -> Finding {
    Unknown(error.to_string()).into()
}

/// The resource's node. Once found it stays, as a health check's Machine will not.
pub async fn node(service: &Service, resource: &Replacement) -> Result<NodeName, Finding> {
    let cluster = &service.cluster;
    let name = match (
        &resource.status.node_name,
        remediation::subject(&resource.meta),
    ) {
        (Some(known), _) => known.clone(),
        _ if !resource.by_health_check() => resource.spec.node_name.clone(),
        (None, Subject::Node(name)) => name.into(),
        (None, Subject::Machine(name)) => {
            let machine = cluster.get(Kind::Machine, HOSTS_NAMESPACE, name).await;
            let node = machine
                .map_err(unknown)?
                .as_ref()
                .and_then(remediation::node_of);
            node.ok_or_else(|| invalid("nodeName", format!("Machine {name} has no node")))?
        }
    };
    let name = name.parse().map_err(|why| invalid("nodeName", why))?;
    match resource.status.node_name {
        Some(_) => Ok(name),
        None => service
            .full_name(name)
            .await
            .map_err(|failure| invalid("nodeName", failure.message)),
    }
}

impl Agent {
    pub(super) async fn propose(&self, resource: &Replacement, node: &NodeName) -> Proposal {
        let (namespace, claim) = (
            &self.settings.namespace,
            self.settings.backup_claim.as_ref(),
        );
        let proposal = async {
            let secrets = Secrets::read(self.cluster(), resource).await?;
            let asker = Asker {
                resource: &resource.meta,
                token: resource.token(),
                user: format!("NodeReplacement {}", resource.key()),
                network_secret: &secrets.network,
                runs_on: &self.settings.node,
                backup_claim: claim.map(|claim| format!("{namespace}/{claim}")),
            };
            self.service
                .propose(&request(&resource.spec, node, &secrets)?, asker)
                .await
        };
        proposal.await.unwrap_or_else(Proposal::from)
    }
}
