//! Which running nodes are most like one that cannot speak for itself.

use std::net::IpAddr;

use ipnet::IpNet;

use super::chain::{self, Chain};
use super::references::Links;
use crate::model::{Facts, Host, Node, NodeReport};

/// The second stands in if the first does not answer.
const FOR_NETWORK: usize = 2;
/// A login that may not run programs in pods fails on every node, so not all are tried.
const IN_RESERVE: usize = 4;

fn shares_subnet(node: &Node, addresses: &[IpAddr]) -> bool {
    // Without OVN's annotation the prefix is not known, and this only sets the order.
    let usual = |ip: &IpAddr| IpNet::new(*ip, if ip.is_ipv4() { 24 } else { 64 }).ok();
    let subnets = match node.gateway.addresses[..] {
        [] => node.addresses.iter().filter_map(usual).collect(),
        _ => node.gateway.addresses.clone(),
    };
    subnets
        .iter()
        .any(|subnet| addresses.iter().any(|ip| subnet.contains(ip)))
}

/// The host of `sibling`, if that is a server of the same model as `own`.
pub fn twin_host<'a>(sibling: &Node, own: &Host, links: &Links<'a>) -> Option<&'a Host> {
    let host = chain::follow(&sibling.name(), links).ok()?.host?;
    (own.hardware.model.is_some() && host.hardware.model == own.hardware.model).then_some(host)
}

/// The other Ready nodes, with those of its role and subnet first.
fn ranked<'a>(chain: &Chain, facts: &'a Facts) -> Vec<&'a Node> {
    let nodes = facts.nodes.all().unwrap_or_default().iter();
    let mut ready: Vec<_> = nodes
        .filter(|node| node.ready && node.name() != chain.name)
        .collect();
    ready.sort_by_key(|node| {
        (
            node.role != chain.role,
            !shares_subnet(node, &chain.addresses),
        )
    });
    ready
}

/// Those of its role and subnet, for the network, then one of its model, for the disks.
pub fn nearest<'a>(chain: &Chain, facts: &'a Facts) -> Vec<&'a Node> {
    let mut ready = ranked(chain, facts);
    let links = Links::of(facts);
    let is_twin = |node: &&Node| {
        chain
            .host
            .is_some_and(|own| twin_host(node, own, &links).is_some())
    };
    let twin = ready.iter().copied().find(is_twin);
    ready.truncate(FOR_NETWORK);
    ready.extend(twin.filter(|twin| !ready.contains(twin)));
    ready
}

/// The next of its role, unless one of that role has told its network in `reports`.
pub fn next_nearest<'a>(chain: &Chain, facts: &'a Facts, reports: &[NodeReport]) -> Vec<&'a Node> {
    let report = |node: &Node| reports.iter().find(|report| report.node == node.name());
    let has_told = |node: &&Node| report(node).is_some_and(|report| report.uplink.is_ok());
    let mut peers = ranked(chain, facts);
    peers.retain(|node| node.role == chain.role);
    if peers.iter().any(has_told) {
        return Vec::new();
    }
    peers.retain(|node| report(node).is_none());
    peers.truncate(IN_RESERVE);
    peers
}
