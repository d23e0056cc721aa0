//! Which of the hub's objects are one node's, and what they say of its server.

use crate::domain::objects::metal3::gitops_owner;
use crate::domain::objects::render;
use crate::model::{
    Agent, Code, Finding, Host, HostName, Hub, HubHost, InfraEnv, Login, Meta, NetworkConfig, Node,
    Object, Server, all_of, named,
};

pub const HOSTNAME: &str = "bmac.agent-install.openshift.io/hostname";
pub const ROLE: &str = "bmac.agent-install.openshift.io/role";
pub const INFRA_ENV: &str = "infraenvs.agent-install.openshift.io";

#[derive(Clone, Default)]
pub struct Records<'a> {
    pub host: Option<&'a HubHost>,
    /// The newest comes last. An earlier boot of the server may have left another.
    pub agents: Vec<&'a Agent>,
    pub network: Option<&'a NetworkConfig>,
}

pub fn infra_env<'a>(hub: &'a Hub, host: &HubHost) -> Option<&'a InfraEnv> {
    named(&hub.infra_envs, host.meta().labels.get(INFRA_ENV)?)
}

pub fn is_on(agent: &Agent, host: &HubHost) -> bool {
    host.host
        .boot_mac
        .is_some_and(|mac| agent.macs.contains(&mac))
}

/// The name that the hub gives the host's node.
pub fn node_name<'a>(hub: &'a Hub, host: &'a HubHost) -> &'a str {
    let of_agent = || {
        hub.agents
            .iter()
            .filter(|agent| is_on(agent, host))
            .max_by_key(|agent| agent.meta.created)
            .map(|agent| agent.hostname.as_str())
    };
    host.meta()
        .annotation(HOSTNAME)
        .or_else(of_agent)
        .unwrap_or(&host.meta().name)
}

/// The hosts of this cluster. Several clusters may share a namespace.
pub fn hosts(hub: &Hub) -> impl Iterator<Item = &HubHost> {
    hub.hosts.iter().filter(move |host| {
        let mut agents = hub.agents.iter().filter(|agent| is_on(agent, host));
        match &hub.hosted {
            Some(hosted) => agents.any(|agent| {
                hosted
                    .machines
                    .iter()
                    .any(|machine| machine.agent.as_ref() == Some(&agent.meta.name))
            }),
            None => (agents.filter_map(|agent| agent.cluster.as_ref()))
                .chain(infra_env(hub, host).and_then(|own| own.cluster.as_ref()))
                .all(|cluster| *cluster == hub.cluster),
        }
    })
}

pub fn network<'a>(hub: &'a Hub, host: &HubHost) -> Option<&'a NetworkConfig> {
    let mac = host.host.boot_mac?;
    let of_agents = Vec::from_iter(
        hub.agents
            .iter()
            .filter(|agent| is_on(agent, host))
            .flat_map(|agent| &agent.macs),
    );
    hub.networks.iter().find(|own| {
        own.nics
            .values()
            .any(|nic| *nic == mac || of_agents.contains(&nic))
    })
}

/// The objects of the node `name`. Any of them may be missing.
pub fn of<'a>(hub: &'a Hub, name: &str, node: Option<&Node>) -> Result<Records<'a>, Finding> {
    let is_own = |agent: &Agent| match &hub.hosted {
        Some(_) => node.is_some_and(|node| {
            node.provider_id.strip_prefix("agent://") == Some(&agent.meta.name)
        }),
        None => agent.hostname == name && agent.cluster.as_ref() == Some(&hub.cluster),
    };
    let is_of_node = |host: &&HubHost| {
        (hub.hosted.is_none() && node_name(hub, host) == name)
            || hub
                .agents
                .iter()
                .any(|agent| is_own(agent) && is_on(agent, host))
    };
    let host = match Vec::from_iter(hosts(hub).filter(is_of_node))[..] {
        [] => None,
        [only] => Some(only),
        ref several => {
            let evidence = format!(
                "The hub has several hosts for {name}: {}.",
                all_of(several.iter().map(|host| &host.meta().name))
            );
            return Err(Finding::blocker(
                Code::ChainConflict,
                evidence,
                format!("Correct the annotation {HOSTNAME} of the one that is wrong."),
            ));
        }
    };
    let mut agents = Vec::from_iter(
        hub.agents
            .iter()
            .filter(|agent| is_own(agent) || host.is_some_and(|host| is_on(agent, host))),
    );
    agents.sort_by_key(|agent| agent.meta.created);
    let without_host = || {
        hub.networks
            .iter()
            .find(|own| own.meta.name == name && hub.hosted.is_none())
    };
    Ok(Records {
        network: host.map_or_else(without_host, |host| network(hub, host)),
        host,
        agents,
    })
}

impl Records<'_> {
    /// The hub's host, with the disks that its Agent saw. Only the Agent has the kernel names of that time.
    pub fn described(&self) -> Option<Host> {
        let mut host = self.host?.host.clone();
        if let Some(agent) = self.agents.last().filter(|agent| !agent.disks.is_empty()) {
            host.hardware.disks.clone_from(&agent.disks);
        }
        Some(host)
    }
}

/// The host as a row of an inventory, under the name of its node.
pub fn row(hub: &Hub, own: &HubHost, name: &str, login: Option<Login>) -> Option<Server> {
    let (host, network) = (&own.host, network(hub, own));
    Some(Server {
        login,
        insecure: Some(host.bmc_insecure),
        boot_mac: host.boot_mac,
        boot_mac_key: "spec.bootMACAddress",
        boot_mode: host.boot_mode,
        root: host.root.clone(),
        network_data: network.map(|own| render::yaml(std::slice::from_ref(&own.config)).into()),
        nic_macs: network.map(|own| own.nics.clone()).unwrap_or_default(),
        is_on_dhcp: network.is_none(),
        architecture: host.architecture.clone(),
        place: format!("the hub's host {}/{}", hub.namespace, host.meta.name),
        ..Server::new(HostName::trusted(name), host.bmc()?)
    })
}

/// The tool that keeps the object as Git has it, with the repository if that is known.
pub fn git(hub: &Hub, meta: &Meta) -> Option<String> {
    // A ClusterInstance renders its objects only when it is changed.
    let owner = gitops_owner(&Meta {
        owners: Vec::new(),
        ..meta.clone()
    })?;
    Some(
        match application(&owner).and_then(|name| hub.repositories.get(name)) {
            Some(repository) => format!("{owner} ({repository})"),
            None => owner,
        },
    )
}

/// The name of the Argo CD application in what `gitops_owner` says.
pub fn application(owner: &str) -> Option<&str> {
    // Outside Argo CD's own namespace, an application is called `NAMESPACE_NAME`.
    owner
        .strip_prefix("Argo CD application ")?
        .rsplit('_')
        .next()
}
