//! Whether an inspected server would become the node that the plan describes.

use itertools::Itertools;

use crate::model::{
    Code, Decision, Disk, Finding, Hardware, HostState, Node, NodeName, RootHints, Situation,
    all_of, blocked, distinct, is_by_path, wait,
};

pub const ISCSI_ARGUMENT: &str = "rd.iscsi.firmware=1";
pub const MULTIPATH_ARGUMENT: &str = "rd.multipath=default";
/// The one disk that `root` picks, or `None` if the disks lack the kind of name that it uses:
/// many records have only by-path names, and Ironic honours `/dev/sdb` anyway. `fix` is the
/// command that takes a better hint.
pub fn root_disk<'a>(
    root: &RootHints,
    disks: &'a [Disk],
    fix: &str,
) -> Result<Option<&'a Disk>, Finding> {
    let matching = distinct(disks.iter().filter(|disk| root.matches(disk)));
    let nameless = RootHints {
        device_name: None,
        ..root.clone()
    };
    let may_have = |name: &str, disk: &Disk| {
        disk.can_be_root()
            && nameless.matches(disk)
            && disk.names().all(|own| is_by_path(own) != is_by_path(name))
    };
    match (&matching[..], &root.device_name) {
        ([only], _) => Ok(Some(only)),
        ([], Some(name))
            if within_reach(name, disks) && disks.iter().any(|disk| may_have(name, disk)) =>
        {
            Ok(None)
        }
        _ => Err(Finding::blocker(
            Code::RootDiskUnfit,
            format!(
                "The root device {root} matches {} of the server's disks, which are: {}.",
                matching.len(),
                listed(disks)
            ),
            format!("Name exactly one: {fix} --root-device serial=SERIAL"),
        )),
    }
}

/// Linux gives out `/dev/sdX` in order. A BMC's virtual drives may take two of the letters.
fn within_reach(name: &str, disks: &[Disk]) -> bool {
    match name.strip_prefix("/dev/sd").map(str::as_bytes) {
        Some([letter @ b'a'..=b'z']) => usize::from(letter - b'a') < disks.len() + 2,
        _ => true,
    }
}
/// The kernel argument without which a system on `disk` does not boot.
pub fn san_argument(disk: &Disk, disks: &[Disk]) -> Option<&'static str> {
    if disk.names().any(|name| name.contains("-iscsi-")) {
        Some(ISCSI_ARGUMENT)
    } else {
        (disks.iter().any(|other| other.is_other_path_to(disk))).then_some(MULTIPATH_ARGUMENT)
    }
}

pub fn root_on_san(disk: &Disk, argument: &str) -> Finding {
    Finding::blocker(
        Code::RootOnSan,
        format!(
            "The root disk {disk} is on a SAN, and Metal3 would install it without the kernel argument {argument}."
        ),
        "Put the kernel arguments under coreos_append_karg in a Secret that the host's spec.metaData names, or choose a local disk with --root-device.",
    )
}

/// What to do about a server that calls itself `actual`. `rename` is the command that accepts that.
pub fn naming_advice(actual: &str, rename: &str) -> String {
    let own = "the server its name in its DHCP reservation or in reverse DNS";
    match actual.to_lowercase().parse::<NodeName>() {
        Ok(name) if !NodeName::is_localhost(name.as_str()) => {
            format!("If that name is right: {rename} --new-name {name}. If not, give {own}")
        }
        _ => format!("Give {own}"),
    }
}

pub fn listed(disks: &[Disk]) -> String {
    match &distinct(disks)[..] {
        [] => "none".into(),
        all => all.iter().join("; "),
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
                "The server calls itself {:?}, but the new node should be {name}.",
                hardware.hostname
            ),
            format!(
                "{}, and have the host inspected again.",
                naming_advice(&hardware.hostname, fix)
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
            all_of(&hardware.addresses)
        )),
    }
}

pub fn ready_to_install(s: Situation) -> Decision {
    const FIX: &str = "replace-node resume --amend";
    let new = s.successor()?;
    let Some(host) = s.new_host()? else {
        return wait(format!("host {} does not exist", new.host));
    };
    super::host::still_free(s)?;
    if host.consumer != new.reservation {
        return blocked(
            Code::HostInUse,
            format!("Host {} is no longer reserved for this run.", new.host),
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
    if let Some(disk) = disk.filter(|_| host.meta_data_secret.is_none())
        && let Some(argument) = san_argument(disk, &host.hardware.disks)
    {
        return Err(root_on_san(disk, argument).into());
    }
    let seen = name_and_address(
        &host.hardware,
        &new.name,
        s.facts.all_nodes.all()?.iter(),
        FIX,
    )?;
    super::ceph::mon_address_kept(s.plan(), &host.hardware.addresses).map_or(Ok(()), Err)?;
    Ok(match disk {
        Some(disk) => format!("{seen}; the root disk is {disk}"),
        None => format!(
            "{seen}; inspection does not show which disk {} is",
            new.root
        ),
    })
}
