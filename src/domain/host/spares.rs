//! Spares: the hosts that `spare add` has reserved, whether each is usable, and which fits a node best.

use itertools::Itertools;

use super::{compare, fit};
use crate::domain::disk::hints::root_disk;
use crate::domain::hold::paused_hosts::paused;
use crate::model::{Code, Comparison, Finding, Fix, Host, HostState, Node, NodeName, Waivers};

/// What the cluster's own records show to be wrong with a spare.
pub fn fault(host: &Host, nodes: &[Node]) -> Option<Finding> {
    let name = &host.meta.name;
    let unfit = |why: &str| {
        let next = format!(
            "Correct that, then run `replace-node spare add {name}` again, with its --inventory if its row has changed."
        );
        Finding::warning(
            Code::SpareUnfit,
            format!(
                "Spare {name} cannot be used: {}.",
                why.trim_end_matches('.')
            ),
            next,
        )
    };
    let is_idle =
        host.state == HostState::Available && !host.inspection_asked && !host.meta.deleting;
    if !is_idle || host.error.is_some() || host.detach_asked {
        let detached = if host.detach_asked {
            ", and detached"
        } else {
            ""
        };
        return Some(unfit(&format!("{}{detached}", host.condition())));
    }
    let disk = host
        .root
        .as_ref()
        .and_then(|root| root_disk(root, &host.hardware.disks, Fix::AddFlag).err());
    let identity = || {
        fit::name_and_address(
            &host.hardware,
            &NodeName::trusted(name),
            nodes.iter(),
            Fix::AddFlag,
        )
        .err()
    };
    paused(host)
        .or(disk)
        .or_else(identity)
        .map(|finding| unfit(&finding.evidence))
}

/// Whether the node that `comparison` describes would work on `host`.
pub fn can_replace(host: &Host, comparison: &Comparison) -> bool {
    compare::unfit(
        comparison,
        (&host.name(), &host.hardware),
        &Waivers::default(),
    )
    .is_none()
}

/// The spares, best first: one that is usable and has what the node needs, then one that is no
/// smaller than the old server, then a warm one, then the most alike.
pub fn ranked<'a>(hosts: &'a [Host], nodes: &[Node], comparison: &Comparison) -> Vec<&'a Host> {
    let rank = |host: &&Host| {
        let (old, own) = (&comparison.old, compare::equipment(host));
        let is_smaller = own.capacity.cpus < old.capacity.cpus
            || own.capacity.memory_mib < old.capacity.memory_mib;
        let is_unfit = fault(host, nodes).is_some() || !can_replace(host, comparison);
        (
            is_unfit,
            is_smaller,
            !host.is_warm(),
            compare::differences(old, &own).len(),
            host.name(),
        )
    };
    hosts
        .iter()
        .filter(|host| host.is_spare())
        .sorted_by_cached_key(rank)
        .collect()
}
