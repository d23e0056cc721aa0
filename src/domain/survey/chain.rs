//! Which Node, Machine, host and etcd member are one and the same server.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::references::Links;
use crate::domain::objects::openshift::etcd_secret_names;
use crate::model::{
    Code, Fact, Facts, Finding, Host, Machine, Member, Node, NodeName, Role, TakenOut, all_of,
};

/// Any link may be missing, since someone may have begun the job by hand.
#[derive(Clone, Debug)]
pub struct Chain<'a> {
    pub name: NodeName,
    pub role: Role,
    pub node: Option<&'a Node>,
    pub machine: Option<&'a Machine>,
    pub host: Option<&'a Host>,
    pub members: Vec<&'a Member>,
    pub addresses: Vec<IpAddr>,
    /// Set if `take-out` has removed the node, and it has not been brought back.
    pub taken_out: Option<&'a TakenOut>,
}

fn conflict(evidence: String) -> Finding {
    let next = "Correct the reference that is wrong; `replace-node status` shows the others.";
    Finding::blocker(Code::ChainConflict, evidence, next)
}

fn machine_of<'a>(
    name: &NodeName,
    node: Option<&Node>,
    links: &Links<'a>,
) -> Result<Option<&'a Machine>, Finding> {
    let mut linked: Vec<_> = links.machines_by_node.with(name.as_str()).collect();
    if let Some(annotated) = node.and_then(|node| node.machine.as_ref()) {
        let named = links.machines.with(annotated.as_str());
        linked.extend(named.filter(|machine| machine.node.as_ref() != Some(name)));
    }
    linked.sort_by_key(|machine| &machine.meta.name);
    match linked[..] {
        [] => Ok(None),
        [machine] => Ok(Some(machine)),
        ref several => {
            let names = all_of(several.iter().map(|machine| &machine.meta.name));
            Err(conflict(format!("Several Machines claim {name}: {names}.")))
        }
    }
}

fn host_of<'a>(
    name: &NodeName,
    node: Option<&Node>,
    machine: Option<&Machine>,
    links: &Links<'a>,
) -> Result<Option<&'a Host>, Finding> {
    let consumed = machine
        .into_iter()
        .flat_map(|machine| links.hosts_by_consumer.with(&machine.meta.name));
    let referenced = node
        .iter()
        .flat_map(|n| &n.host)
        .chain(machine.iter().flat_map(|m| &m.host));
    let names: BTreeSet<_> = (referenced.map(|host| host.as_str()))
        .chain(consumed.map(|host| host.meta.name.as_str()))
        .collect();
    if names.len() > 1 {
        return Err(conflict(format!(
            "{name} is linked to several hosts: {}.",
            all_of(names)
        )));
    }
    if let Some(only) = names.first() {
        return Ok(links.hosts.first(only));
    }
    // With no Machine API nothing records the link, which leaves the address and the name.
    let addresses = node.map_or(&[][..], |node| &node.addresses);
    Ok((links.hosts_by_address.with_any(addresses))
        .find(|host| host.deploying || host.externally_provisioned)
        .or(links.hosts.first(name.as_str())))
}

/// Whether the record is out of date: the node has been installed again, or its take-out was given
/// up before its host went. An old server that is only powered on registers a Node, but gets no host.
fn is_back(out: &TakenOut, node: Option<&Node>, host: Option<&Host>) -> bool {
    let recorded = out
        .former
        .as_ref()
        .ok()
        .and_then(|former| former.host.as_ref());
    let stayed = |host: &Host| {
        !host.meta.deleting && recorded.is_some_and(|old| old.meta.uid == host.meta.uid)
    };
    node.is_some() && host.is_some_and(|host| host.meta.created > out.since || stayed(host))
}

/// Follows references from `name`. Only [`Chain::is_known`] says whether anything was found.
pub fn resolve<'a>(name: &NodeName, facts: &'a Facts) -> Result<Chain<'a>, Finding> {
    follow(name, &Links::of(facts))
}

/// [`resolve`], for a caller that has many names.
pub fn follow<'a>(name: &NodeName, links: &Links<'a>) -> Result<Chain<'a>, Finding> {
    let facts = links.facts;
    facts.nodes.all()?;
    facts.hosts.all()?;
    facts.machines.all()?;
    let node = links.nodes.first(name.as_str());
    let machine = machine_of(name, node, links)?;
    let host = host_of(name, node, machine, links)?;
    let consumer = host.and_then(|host| links.machines.first(host.consumer.as_ref()?));
    if let (Some(machine), Some(consumer)) = (machine, consumer)
        && machine.meta.uid != consumer.meta.uid
    {
        let (own, other) = (&machine.meta.name, &consumer.meta.name);
        return Err(conflict(format!(
            "{name} belongs to Machine {own}, but its host to {other}."
        )));
    }
    let machine = machine.or(consumer);
    let claimants = host
        .into_iter()
        .flat_map(|host| links.nodes_by_host.with(&host.meta.name))
        .map(Node::name)
        .chain(machine.and_then(|m| m.node.clone()));
    if let Some(other) = { claimants }.find(|other| other != name) {
        let next = format!("If that is the node to replace, run `replace-node {other}`.");
        let evidence = match crate::model::short(other.as_str()) == name.as_str() {
            true => format!("The node's full name is {other}."),
            false => format!("The host or the Machine of {name} belongs to Node {other}."),
        };
        return Err(Finding::blocker(Code::ChainConflict, evidence, next));
    }

    let mut addresses = match (node, machine, host) {
        (Some(node), ..) => node.addresses.clone(),
        (None, Some(machine), _) if !machine.addresses.is_empty() => machine.addresses.clone(),
        (None, _, host) => host
            .map(|host| host.hardware.addresses.clone())
            .unwrap_or_default(),
    };
    let mut records = facts.taken_out.all().unwrap_or_default().iter();
    let taken_out = records.find(|out| out.name == *name && !is_back(out, node, host));
    let former = taken_out.and_then(|out| out.former.as_ref().ok());
    if let Some(former) = former.filter(|_| addresses.is_empty()) {
        addresses = former.addresses.clone();
    }
    let members: Vec<_> = match &facts.etcd {
        Fact::Present(etcd) => etcd
            .members
            .iter()
            .filter(|m| m.is_of(name, &addresses))
            .collect(),
        Fact::Absent | Fact::Unknown(_) => Vec::new(),
    };
    if addresses.is_empty() {
        addresses = members
            .iter()
            .flat_map(|member| member.addresses.clone())
            .collect();
    }
    let secrets = etcd_secret_names(name);
    let had_etcd = !members.is_empty()
        || facts
            .etcd_secrets
            .all()
            .is_ok_and(|all| all.iter().any(|s| secrets.contains(&s.meta.name)));
    let role = match (node, machine) {
        (Some(node), _) if node.role.runs_etcd() => node.role,
        (_, Some(machine)) if machine.role.runs_etcd() => machine.role,
        _ if !members.is_empty() || (had_etcd && node.is_none() && machine.is_none()) => {
            Role::Master
        }
        _ => former.map_or(Role::Worker, |former| former.role),
    };
    Ok(Chain {
        name: name.clone(),
        role,
        node,
        machine,
        host,
        members,
        addresses,
        taken_out,
    })
}

impl Chain<'_> {
    /// The objects that describe the node: its own, or those that `take-out` has kept.
    pub fn former(&self) -> Self {
        match self.taken_out.map(|out| &out.former) {
            Some(Ok(former)) => Self {
                node: former.node.as_ref().or(self.node),
                host: former.host.as_ref().or(self.host),
                machine: former.machine.as_ref().or(self.machine),
                ..self.clone()
            },
            Some(Err(_)) | None => self.clone(),
        }
    }
    /// Whether the cluster has any trace of a node of this name. A free host is none.
    pub fn is_known(&self) -> bool {
        let used = self
            .host
            .is_some_and(|h| h.deploying || h.externally_provisioned || h.meta.deleting);
        self.node.is_some()
            || self.machine.is_some()
            || used
            || self.taken_out.is_some()
            || self.role.runs_etcd()
    }

    pub fn alive(&self) -> bool {
        self.node.is_some_and(|node| node.ready)
    }
}
