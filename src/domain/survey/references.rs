//! The references between Nodes, Machines and hosts, indexed so that following all of them takes
//! time in proportion to the cluster's size.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;
use std::net::IpAddr;

use crate::model::{Facts, Host, Machine, Node};

/// Objects by a key. An object may have several keys, or none.
pub struct Index<'a, K: ?Sized, T> {
    objects: &'a [T],
    positions: HashMap<&'a K, Vec<usize>>,
}

impl<'a, K: Eq + Hash + ?Sized, T> Index<'a, K, T> {
    fn new<Keys: IntoIterator<Item = &'a K>>(objects: &'a [T], keys: fn(&'a T) -> Keys) -> Self {
        let mut positions: HashMap<_, Vec<usize>> = HashMap::new();
        for (position, object) in objects.iter().enumerate() {
            for key in keys(object) {
                positions.entry(key).or_default().push(position);
            }
        }
        Self { objects, positions }
    }

    /// The objects that have `key`, in the order of their list.
    pub fn with(&self, key: &K) -> impl Iterator<Item = &'a T> {
        let positions = self.positions.get(key).into_iter().flatten();
        positions.map(|&position| &self.objects[position])
    }

    pub fn first(&self, key: &K) -> Option<&'a T> {
        self.with(key).next()
    }

    /// The objects that have any of `keys`, in the order of their list.
    pub fn with_any(&self, keys: &[K]) -> impl Iterator<Item = &'a T>
    where
        K: Sized,
    {
        let found = keys.iter().filter_map(|key| self.positions.get(key));
        let positions: BTreeSet<_> = found.flatten().collect();
        positions.into_iter().map(|&at| &self.objects[at])
    }
}

pub struct Links<'a> {
    pub facts: &'a Facts,
    pub nodes: Index<'a, str, Node>,
    pub nodes_by_host: Index<'a, str, Node>,
    pub(super) machines: Index<'a, str, Machine>,
    pub(super) machines_by_node: Index<'a, str, Machine>,
    pub(super) hosts: Index<'a, str, Host>,
    pub(super) hosts_by_consumer: Index<'a, str, Host>,
    pub(super) hosts_by_address: Index<'a, IpAddr, Host>,
}

impl<'a> Links<'a> {
    /// A kind that is not known has empty indexes. `follow` refuses it before it looks.
    pub fn of(facts: &'a Facts) -> Self {
        let nodes = facts.nodes.all().unwrap_or_default();
        let machines = facts.machines.all().unwrap_or_default();
        let hosts = facts.hosts.all().unwrap_or_default();
        Self {
            facts,
            nodes: Index::new(nodes, |node| [node.meta.name.as_str()]),
            nodes_by_host: Index::new(nodes, |node| node.host.as_ref().map(|host| host.as_str())),
            machines: Index::new(machines, |machine| [machine.meta.name.as_str()]),
            machines_by_node: Index::new(machines, |machine| {
                machine.node.as_ref().map(|node| node.as_str())
            }),
            hosts: Index::new(hosts, |host| [host.meta.name.as_str()]),
            hosts_by_consumer: Index::new(hosts, |host| host.consumer.as_deref()),
            hosts_by_address: Index::new(hosts, |host| &host.hardware.addresses),
        }
    }
}
