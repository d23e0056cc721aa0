//! Whether an inspected server would become the node that the plan describes.

use super::compare;
use crate::domain::disk::hints::{root_disk, root_on_san, san_argument};
use crate::domain::network::naming::naming_advice;
use crate::model::Pending;
use crate::model::{
    ABORT, Check, Code, Decision, Finding, Fix, Guard, Hardware, HostState, Node, NodeName, RESUME,
    Situation, all_of, blocked, wait,
};

/// A node's certificates, its link to its Machine and its etcd member all hang on the name and
/// address that inspection saw.
pub fn name_and_address<'a>(
    hardware: &Hardware,
    name: &NodeName,
    mut others: impl Iterator<Item = &'a Node>,
    fix: Fix,
) -> Result<String, Finding> {
    if !hardware.hostname.eq_ignore_ascii_case(name.as_str()) {
        return Err(Finding::blocker(
            Code::HostnameMismatch,
            format!(
                "The server calls itself {:?}, but the new node should be {name}.",
                hardware.hostname
            ),
            naming_advice(&hardware.hostname, fix).and(", and have the host inspected again."),
        ));
    }
    let unfit = |evidence: String| {
        let next = advice![
            "Correct its DHCP reservation, or ",
            fix.giving("--network-data FILE")
        ];
        Err(Finding::blocker(Code::AddressUnfit, evidence, next))
    };
    if hardware.addresses.is_empty() {
        return unfit("The server got no address during inspection.".into());
    }
    let shared = |node: &&Node| {
        node.addresses
            .iter()
            .any(|a| hardware.addresses.contains(a))
    };
    match others.find(shared) {
        Some(node) => unfit(format!(
            "The server has an address that {} is using.",
            node.meta.name
        )),
        None => Ok(format!(
            "inspected as {name} at {}",
            all_of(&hardware.addresses)
        )),
    }
}

/// The Nodes that will run beside the new one. The old node gives up its address before that is installed.
pub fn staying_nodes(s: Situation<'_>) -> Result<impl Iterator<Item = &Node>, Pending> {
    let old = s.plan().old().filter(|_| !s.plan().adds_member_first());
    let leaving = old.and_then(|old| old.node.as_ref());
    Ok(s.facts
        .all_nodes
        .all()?
        .iter()
        .filter(move |node| leaving.is_none_or(|old| old.uid != node.meta.uid)))
}

pub const HOST_FIT: Check = Check(Guard::HostFit, ready_to_install);

pub fn ready_to_install(s: Situation) -> Decision {
    let new = s.successor()?;
    let Some(host) = s.new_host()? else {
        return wait(format!("host {} does not exist", new.host));
    };
    super::guards::still_free(s)?;
    if host.consumer != new.reservation {
        return blocked(
            Code::HostInUse,
            format!("Host {} is no longer reserved for this run.", new.host),
            advice![
                "Put its consumerRef back and run ",
                RESUME,
                ", or run ",
                ABORT,
                "."
            ],
        );
    }
    // A Machine pinned to a host that is still registering fails for good.
    if host.inspection_asked {
        return wait(format!("waiting for Metal3 to inspect host {}", new.host));
    }
    if host.state != HostState::Available || host.meta.deleting {
        return wait(host.condition());
    }
    if host.root.as_ref() != Some(&new.root) {
        return wait(format!(
            "host {} does not have the planned root device",
            new.host
        ));
    }
    let disk = root_disk(&new.root, &host.hardware.disks, Fix::Amend)?;
    if let Some(disk) = disk.filter(|_| host.meta_data_secret.is_none())
        && let Some(argument) = san_argument(disk, &host.hardware.disks)
    {
        return Err(root_on_san(disk, argument).into());
    }
    let seen = name_and_address(&host.hardware, &new.name, staying_nodes(s)?, Fix::Amend)?;
    let mut differences = String::new();
    if let Some(comparison) = &new.comparison {
        compare::unfit(
            comparison,
            (&host.name(), &host.hardware),
            &s.plan().waivers,
        )
        .filter(Finding::blocks)
        .map_or(Ok(()), Err)?;
        differences.extend(
            compare::differences(&comparison.old, &compare::equipment(host))
                .iter()
                .map(|own| format!("; {own}")),
        );
    }
    crate::domain::storage::guards::address_kept(s.plan(), &host.hardware.addresses)
        .map_or(Ok(()), Err)?;
    Ok(match disk {
        Some(disk) => format!("{seen}; the root disk is {disk}{differences}"),
        None => format!(
            "{seen}; inspection does not show which disk {} is{differences}",
            new.root
        ),
    })
}
