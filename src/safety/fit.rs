//! Whether an inspected server would become the node that the plan describes.

use crate::model::action::{Decision, blocked, some_of, wait};
use crate::model::finding::{Code, Finding};
use crate::model::hardware::{Disk, RootHints};
use crate::model::names::NodeName;
use crate::model::objects::{Hardware, HostState, Node};
use crate::model::situation::Situation;

/// The one disk that `root` picks. `fix` is the command that takes a better hint.
pub fn root_disk<'a>(root: &RootHints, disks: &'a [Disk], fix: &str) -> Result<&'a Disk, Finding> {
    let matching: Vec<_> = disks.iter().filter(|disk| root.matches(disk)).collect();
    if let [only] = matching[..] {
        return Ok(only);
    }
    Err(Finding::blocker(
        Code::RootDiskUnfit,
        format!(
            "The root device {root} matches {} of the server's disks, which are: {}.",
            matching.len(),
            listed(disks)
        ),
        format!("Name exactly one: {fix} --root-device serial=SERIAL"),
    ))
}

pub fn listed(disks: &[Disk]) -> String {
    let all: Vec<_> = disks.iter().map(Disk::to_string).collect();
    if all.is_empty() {
        "none".into()
    } else {
        all.join("; ")
    }
}

/// A node's certificates, its link to its Machine and its etcd member all hang on the name and
/// address that inspection saw.
pub fn name_and_address<'a>(
    hardware: &Hardware,
    name: &NodeName,
    mut others: impl Iterator<Item = &'a Node>,
    fix: &str,
) -> Result<String, Finding> {
    if !hardware.hostname.eq_ignore_ascii_case(name.as_str()) {
        return Err(Finding::blocker(
            Code::HostnameMismatch,
            format!(
                "The server calls itself {:?}, but the new node is to be {name}.",
                hardware.hostname
            ),
            format!(
                "If that name is right: {fix} --new-name {}. If not, correct its DHCP reservation \
                 and reverse DNS, and have the host inspected again.",
                hardware.hostname
            ),
        ));
    }
    let unfit = |evidence: String| {
        let next = format!("Correct its DHCP reservation, or: {fix} --network-data FILE");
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
            some_of(&hardware.addresses)
        )),
    }
}

pub fn ready_to_install(s: Situation) -> Decision {
    const FIX: &str = "replace-node resume --amend";
    let new = s.successor()?;
    let Some(host) = s.new_host()? else {
        return wait(format!("host {} does not exist", new.host));
    };
    if host.consumer != new.reservation {
        let consumer = host.consumer.as_deref().unwrap_or("nobody");
        return blocked(
            Code::HostInUse,
            format!(
                "Host {} is now reserved for {consumer}, not for this run.",
                new.host
            ),
            "Put its consumerRef back and run `replace-node resume`, or run `replace-node abort`.",
        );
    }
    // A Machine pinned to a host that is still registering fails for good.
    if host.state != HostState::Available || host.meta.deleting {
        return wait(host.condition());
    }
    if host.root.as_ref() != Some(&new.root) {
        return wait(format!(
            "host {} does not have the planned root device",
            new.host
        ));
    }
    let disk = root_disk(&new.root, &host.hardware.disks, FIX)?;
    let seen = name_and_address(&host.hardware, &new.name, s.facts.nodes.all()?.iter(), FIX)?;
    Ok(format!("{seen}; the root disk is {disk}"))
}
