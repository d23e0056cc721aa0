//! Finds a cluster through its hub, and reads what the hub has of it.

use futures::future::{OptionFuture, join_all, try_join_all};
use itertools::Itertools;
use serde_json::Value;

use super::api_error::ApiError;
use super::cluster::{Cluster, HubLink};
use super::kubeconfig::Source;
use super::query::Query;
use crate::domain::hub::spoke::{self, Spoke};
use crate::domain::hub::{parse, records};
use crate::domain::objects::Raw;
use crate::domain::objects::kubernetes::{secret_login, secret_text};
use crate::domain::objects::metal3::{self, gitops_owner};
use crate::model::{
    Fact, Host, Hosted, Hub, HubHost, Kind, Login, Object, Server, Unknown, all_of, nearest,
};

fn unreadable(error: impl std::fmt::Display) -> String {
    format!("the hub cannot be read: {error}")
}

fn known<T>(read: Result<T, ApiError>) -> Fact<T> {
    read.map_or_else(|error| Fact::Unknown(unreadable(error)), Fact::Present)
}

/// The connection to a hub itself.
#[derive(Clone)]
pub struct HubCluster(Cluster);

impl HubCluster {
    pub async fn open(source: Source) -> Result<Self, String> {
        Cluster::open_hub(source).await.map(Self)
    }

    /// The installed clusters in `namespace`, or with an empty one in all of them.
    pub async fn spokes(&self, namespace: &str) -> Result<Vec<Spoke>, String> {
        let all = async |kind, view: fn(&Value) -> Option<Spoke>| {
            let listed = self
                .0
                .if_served(Query::all(kind, namespace), |raw| Ok(view(raw)))
                .await;
            listed.map(|all| Vec::from_iter(all.into_iter().flatten()))
        };
        let both = tokio::try_join!(
            all(Kind::ClusterDeployment, Spoke::of_deployment),
            all(Kind::HostedCluster, Spoke::of_hosted_cluster)
        );
        both.map(|(deployments, hosted)| spoke::fleet(deployments, hosted))
            .map_err(unreadable)
    }

    /// The cluster that `wanted` names, as `NAME` or `NAMESPACE/NAME`.
    pub async fn spoke(&self, wanted: &str) -> Result<Spoke, String> {
        let (namespace, name) = wanted.split_once('/').unwrap_or(("", wanted));
        let all = self.spokes(namespace).await?;
        match &Vec::from_iter(all.iter().filter(|own| own.name == name))[..] {
            [only] => Ok((*only).clone()),
            [] if all.is_empty() => Err(format!(
                "the hub at {} has no installed cluster {wanted}, and no other",
                self.0.server()
            )),
            [] => Err(format!(
                "the hub has no installed cluster {wanted}; the nearest names are {}",
                nearest(name, all.iter().map(|own| own.name.as_str())).join(", ")
            )),
            several => Err(format!(
                "the hub has several clusters called {name}; give one of {}",
                all_of(several.iter().map(|own| own.full_name()))
            )),
        }
    }

    /// Opens `spoke` with the login `own`, or else with the one that the hub has for it.
    pub async fn reach(&self, spoke: Spoke, own: Option<Source>) -> Result<Cluster, String> {
        let secret = format!("the hub's Secret {}/{}", spoke.namespace, spoke.secret);
        let (name, source) = match own {
            Some(source) => ("the kubeconfig", source),
            None => {
                let raw = self
                    .0
                    .get(Kind::HubSecret, &spoke.namespace, &spoke.secret)
                    .await
                    .map_err(unreadable)?;
                let text = raw
                    .and_then(|raw| secret_text(&raw, "kubeconfig"))
                    .ok_or(format!("{secret} is gone, or has no kubeconfig"))?;
                (
                    secret.as_str(),
                    Source {
                        text: Some(text),
                        ..Source::default()
                    },
                )
            }
        };
        let link = HubLink {
            hub: self.0.clone(),
            spoke,
        };
        let cluster = Cluster::open_spoke(source, link)
            .await
            .map_err(|why| format!("{name} cannot be used: {why}"))?;
        match cluster.prove().await {
            Err(ApiError::Rejected(why)) => Err(why),
            // A cluster that does not answer now is proved before its first request.
            _ => Ok(cluster),
        }
    }
}

impl Cluster {
    async fn hosted(&self, spoke: &Spoke, namespace: String) -> Result<Hosted, ApiError> {
        let own_pool = |raw: &Value| {
            (raw.text("/spec/clusterName") == spoke.name)
                .then(|| parse::node_pool(raw))
                .transpose()
        };
        let (pools, machines, agent_machines) = (
            Query::all(Kind::NodePool, &spoke.namespace),
            Query::all(Kind::HubMachine, &namespace),
            Query::all(Kind::AgentMachine, &namespace),
        );
        let (pools, machines, agent_machines) = tokio::try_join!(
            self.read(&pools, own_pool),
            self.list(&machines, Value::clone),
            self.list(&agent_machines, Value::clone)
        )?;
        Ok(Hosted {
            pools: pools.into_iter().flatten().collect(),
            machines: machines
                .iter()
                .map(|raw| parse::hosted_machine(raw, &agent_machines))
                .collect(),
        })
    }

    /// The cluster's objects on its hub, with the Secret called `secret`. Absent if no hub was given.
    pub async fn on_hub(&self, secret: Option<&str>) -> Fact<Hub> {
        let Some(spoke) = self.spoke() else {
            return Fact::Absent;
        };
        let namespace = spoke.hosts_namespace();
        let [hosts, agents, images, networks, instances] = [
            Kind::HubHost,
            Kind::Agent,
            Kind::InfraEnv,
            Kind::NMStateConfig,
            Kind::ClusterInstance,
        ]
        .map(|kind| Query::all(kind, namespace));
        let own_instance = |raw: &Value| {
            (raw.text("/spec/clusterName") == spoke.name)
                .then(|| parse::instance(raw))
                .transpose()
        };
        let read = tokio::try_join!(
            self.read(&hosts, parse::host),
            self.read(&agents, parse::agent),
            self.read(&images, parse::infra_env),
            self.read(&networks, parse::network),
            async {
                if spoke.agent_namespace.is_some() {
                    Ok(Vec::new())
                } else {
                    self.if_served(instances, own_instance).await
                }
            },
            async {
                OptionFuture::from(secret.map(|name| self.get(Kind::HubSecret, namespace, name)))
                    .await
                    .transpose()
            },
            async {
                OptionFuture::from(
                    spoke
                        .control_plane_namespace()
                        .map(|own| self.hosted(spoke, own)),
                )
                .await
                .transpose()
            },
        );
        known(read.map(
            |(hosts, agents, infra_envs, networks, instances, secret, hosted)| Hub {
                cluster: spoke.name.clone(),
                namespace: namespace.into(),
                instance: instances.into_iter().flatten().next(),
                secret: secret.flatten().map(|raw| raw.meta()),
                repositories: Default::default(),
                hosts,
                agents,
                infra_envs,
                networks,
                hosted,
            },
        ))
    }

    /// Adds where each Argo CD application has its files. That is only shown, so a failure does no harm.
    pub async fn add_repositories(&self, hub: &mut Hub) {
        let owners = Vec::from_iter(
            hub.hosts
                .iter()
                .map(Object::meta)
                .chain(hub.instance.iter().map(Object::meta))
                .filter_map(gitops_owner),
        );
        let find = async |name: &str| {
            let query = Query::all(Kind::Application, "").fields(format!("metadata.name={name}"));
            Some((
                name.to_string(),
                self.list(&query, parse::repository)
                    .await
                    .ok()?
                    .into_iter()
                    .exactly_one()
                    .ok()??,
            ))
        };
        let found = join_all(
            owners
                .iter()
                .filter_map(|owner| records::application(owner))
                .unique()
                .map(find),
        )
        .await;
        hub.repositories = found.into_iter().flatten().collect();
    }

    /// The hosts of all the hub's clusters.
    pub async fn all_hub_hosts(&self) -> Fact<Vec<Host>> {
        known(
            self.read(&Query::all(Kind::HubHost, ""), metal3::host)
                .await,
        )
    }

    pub async fn hub_secret(&self, host: &HubHost) -> Result<Option<Value>, Unknown> {
        let read = host
            .host
            .bmc_secret
            .as_ref()
            .map(|name| self.get(Kind::HubSecret, &host.meta().namespace, name));
        OptionFuture::from(read)
            .await
            .transpose()
            .map(Option::flatten)
            .map_err(|error| Unknown(unreadable(error)))
    }

    pub async fn hub_login(&self, host: &HubHost) -> Result<Option<Login>, Unknown> {
        Ok(self
            .hub_secret(host)
            .await?
            .and_then(|raw| secret_login(&raw, "")))
    }

    /// The cluster's servers as the hub has them. It is empty if no hub was given.
    pub async fn hub_inventory(&self) -> Result<Vec<Server>, Unknown> {
        let read = self.on_hub(None).await;
        let Some(hub) = read.known()? else {
            return Ok(Vec::new());
        };
        let row = async |host| {
            Ok(records::row(
                hub,
                host,
                records::node_name(hub, host),
                self.hub_login(host).await?,
            ))
        };
        Ok(try_join_all(records::hosts(hub).map(row))
            .await?
            .into_iter()
            .flatten()
            .collect())
    }
}
