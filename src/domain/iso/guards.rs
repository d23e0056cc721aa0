//! The guards that the BMC is still the planned server's, and that its live system may write.

use super::contents::is_udev_name;
use crate::domain::disk::hints;
use crate::domain::host::{compare, fit};
use crate::domain::storage;
use crate::domain::survey::consent::loss;
use crate::model::{
    ABORT, Advice, BlockDevice, Check, Code, Decision, Disk, Finding, Fix, Guard, Hardware,
    LiveSystem, Pending, RESUME, Situation, blocked, is_by_path, resume_with, wait,
};

pub const RIGHT_NEW_SERVER: Check = Check(Guard::RightNewServer, right_new_server);

pub const LIVE_FIT: Check = Check(Guard::LiveFit, live_fit);

fn right_new_server(s: Situation) -> Decision {
    let (planned, bmc) = (s.iso()?.uuid, s.successor()?.bmc.authority());
    match s.facts.virtual_cd.present("the new server")?.status.uuid {
        Some(uuid) if uuid.same(&planned) => Ok(format!("the BMC at {bmc} reports UUID {uuid}")),
        Some(uuid) => blocked(
            Code::BmcWrongServer,
            format!(
                "The BMC at {bmc} now reports UUID {uuid}, and the server to install has {planned}."
            ),
            advice![
                "If the BMC has another address, run ",
                resume_with("--amend --bmc-address ADDRESS"),
                ". To give up, run ",
                ABORT,
                "."
            ],
        ),
        None => wait(format!(
            "the BMC at {bmc} does not report its server's UUID"
        )),
    }
}

/// The disk that the live system would write to, if that is the one disk that the plan means.
pub fn root_disk<'a>(s: Situation, live: &'a LiveSystem) -> Result<&'a BlockDevice, Pending> {
    let (root, device) = (&s.successor()?.root, &s.iso()?.device);
    let is_named = |disk: &Disk| live.device.is_some() && disk.name == live.device;
    // lsblk lists no by-path names, so the guard says where the plan's one leads.
    let with_path = |own: &BlockDevice| Disk {
        alternate_names: Vec::from_iter(
            (is_named(&own.disk) && is_by_path(device)).then(|| device.clone()),
        ),
        ..own.disk.clone()
    };
    let disks = Vec::from_iter(live.devices.iter().map(with_path));
    let picked = hints::root_disk(root, &disks, Fix::Amend)?
        .filter(|disk| is_named(disk) || !is_udev_name(device));
    let found = picked.and_then(|disk| live.devices.iter().find(|own| own.disk.name == disk.name));
    let Some(found) = found else {
        return blocked(
            Code::RootDiskUnfit,
            format!(
                "The live system has no disk {device} that matches {root}. Its disks are: {}.",
                hints::listed(&disks)
            ),
            advice![
                "Name exactly one: ",
                Fix::Amend.giving("--root-device serial=SERIAL")
            ],
        );
    };
    match hints::san_argument(&found.disk, &disks).is_some() || found.iscsi {
        true => Err(on_san(&found.disk).into()),
        false => Ok(found),
    }
}

pub fn on_san(disk: &Disk) -> Finding {
    Finding::blocker(
        Code::RootOnSan,
        format!(
            "The root disk {disk} is on a SAN, and the ISO would install it without the kernel arguments that it needs."
        ),
        "Choose a local disk with --root-device, or use Metal3.",
    )
}

fn or_with(flag: &str, cure: &str) -> Advice {
    advice![
        format!("{cure} Then run "),
        RESUME,
        ". To continue anyway, run ",
        resume_with(flag),
        "."
    ]
}

/// Stops for data on the root disk, and for an RHCOS on another disk.
fn check_contents(s: Situation, live: &LiveSystem, root: &BlockDevice) -> Result<(), Pending> {
    let (waivers, disk) = (&s.plan().waivers, &root.disk);
    // A first attempt may have left anything on it.
    let is_begun = s
        .journal
        .go_ahead()
        .is_some_and(|(given, _)| given.disk.is_same(disk) || given.disk == *disk);
    // A kernel name may be another disk at each boot, so neither a go-ahead nor consent goes by it.
    let is_unsteady = s.successor()?.root.has_kernel_name();
    if let Some((given, _)) = s.journal.go_ahead().filter(|_| is_unsteady && !is_begun) {
        return blocked(
            Code::RootDiskUnfit,
            format!(
                "The first attempt was to write to {}, and the root device is now {disk}.",
                given.disk
            ),
            advice![
                "Name exactly one: ",
                Fix::Amend.giving("--root-device serial=SERIAL")
            ],
        );
    }
    if let Some(content) = root
        .content
        .as_ref()
        .filter(|_| !root.bootable && !is_begun)
    {
        let identity = disk
            .serial
            .as_deref()
            .or(disk.full_wwn())
            .filter(|_| is_unsteady);
        let name = format!("root-disk:{}", identity.unwrap_or(s.plan().subject()));
        let evidence =
            format!("The root disk {disk} holds {content} and no RHCOS, so it may be a data disk.");
        let finding = loss(Code::DataLoss, vec![name.clone()], evidence, "", waivers);
        if finding.blocks() {
            let next = advice![
                "To choose another disk, run ",
                resume_with("--amend --root-device serial=SERIAL"),
                ". To erase this one, run ",
                resume_with(format!("--accept-data-loss={name}")),
                "."
            ];
            return Err(Finding { next, ..finding }.into());
        }
    }
    match live
        .devices
        .iter()
        .find(|other| other.bootable && other.disk.name != disk.name)
    {
        Some(other) if !waivers.trust_root_device => blocked(
            Code::RootDiskMoved,
            format!(
                "There is another RHCOS on {}, and the new one goes on {disk}. It will not boot while both are there.",
                other.disk
            ),
            or_with("--trust-root-device", "Wipe or remove the other disk."),
        ),
        _ => Ok(()),
    }
}

fn live_fit(s: Situation) -> Decision {
    let (new, live) = (
        s.successor()?,
        s.facts.live_system.present("the live system")?,
    );
    let root = root_disk(s, live)?;
    check_contents(s, live, root)?;
    let hardware = Hardware {
        // The ISO gives the node its name.
        hostname: new.name.to_string(),
        addresses: live.addresses.clone(),
        capacity: live.capacity.clone(),
        ..Hardware::default()
    };
    let seen = fit::name_and_address(&hardware, &new.name, fit::staying_nodes(s)?, Fix::Amend)?;
    let unfit = new
        .comparison
        .as_ref()
        .and_then(|own| compare::unfit(own, (&new.host, &hardware), &s.plan().waivers));
    unfit
        .filter(Finding::blocks)
        .or(storage::guards::address_kept(s.plan(), &live.addresses))
        .map_or(Ok(()), Err)?;
    Ok(format!("{seen}; the root disk is {}", root.disk))
}
