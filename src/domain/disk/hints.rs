//! Which of a server's disks a root device hint picks, and whether a system can boot from that disk.

use crate::model::{Code, Disk, Finding, Fix, RootHints, distinct, is_by_path};
use itertools::Itertools;

pub const ISCSI_ARGUMENT: &str = "rd.iscsi.firmware=1";

pub const MULTIPATH_ARGUMENT: &str = "rd.multipath=default";

/// The one disk that `root` picks, or `None` if the disks lack the kind of name that it uses:
/// many records have only by-path names, and Ironic honours `/dev/sdb` anyway. `fix` is the
/// command that takes a better hint.
pub fn root_disk<'a>(
    root: &RootHints,
    disks: &'a [Disk],
    fix: Fix,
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
            advice![
                "Name exactly one: ",
                fix.giving("--root-device serial=SERIAL")
            ],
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

pub fn listed(disks: &[Disk]) -> String {
    match &distinct(disks)[..] {
        [] => "none".into(),
        all => all.iter().join("; "),
    }
}
