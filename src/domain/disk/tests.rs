//! Which disk is installed on, when records, Linux and the BMC each know it in another way.

use crate::model::{Action, Code, Disk, HostName, RootHints, Server, System};
use crate::model_check::asserts::{
    blocks, mentions, no_finding, object, old_host, refusal, warning,
};
use crate::model_check::fixture::Fixture;
use crate::model_check::parts::{disk, root_hint};
use crate::model_check::setup::{Replacement, Setup};

const VOLUME: &str = "0x6f4ee080123456f02c9a41b7d30e000d";

/// As the Assisted Installer and 4.14 record them.
pub fn by_path(disks: &mut [Disk]) {
    for (bay, disk) in disks.iter_mut().enumerate() {
        disk.name = Some(format!(
            "/dev/disk/by-path/pci-0000:18:00.0-scsi-0:0:{bay}:0"
        ));
    }
}

/// Hosts as the Assisted Installer leaves them: by-path names, no hint, and a larger data disk.
fn assisted(setup: Setup) -> Fixture {
    let mut f = Fixture::new(setup);
    for host in crate::model_check::asserts::value(&mut f.survey.facts.hosts) {
        by_path(&mut host.hardware.disks);
        (host.root, host.hardware.disks[1].size_bytes) = (None, Some(1920 << 30));
    }
    f
}

#[track_caller]
fn needs_trust(f: &mut Fixture, code: Code, phrases: &[&str]) {
    mentions(&refusal(f, code).next, &["--trust-root-device"]);
    f.request.waivers.trust_root_device = true;
    mentions(&warning(f, code).evidence, phrases);
}

fn planned(f: &Fixture) -> RootHints {
    f.plan().successor().cloned().unwrap().root
}

#[test]
fn a_kernel_name_that_no_record_has_is_unknown_and_not_wrong() {
    let mut f = assisted(Setup::DEAD_MASTER);
    f.request.new.root = "/dev/sdb".parse().ok();
    needs_trust(
        &mut f,
        Code::RootDiskUnknown,
        &["/dev/sdb", "ROOT2", "DATA2"],
    );
    let run = f.start().before(|action| *action == Action::CreateMachine);
    let inspected =
        run.decide_if(|facts| by_path(&mut object(&mut facts.hosts, "master-2").hardware.disks));
    assert_eq!(
        crate::model_check::asserts::action(inspected),
        Action::CreateMachine
    );
}

#[test]
fn a_kernel_name_is_settled_to_a_serial_before_anything_is_deleted() {
    let mut f = assisted(Setup::HEALTHY_MASTER);
    f.request.new.root = "/dev/sda".parse().ok();
    assert_eq!(planned(&f), root_hint(2));
}

#[test]
fn a_cd_drive_is_no_second_disk() {
    let mut f = assisted(Setup::DEAD_MASTER);
    f.node.reports.clear();
    f.request.new.dhcp = true;
    let drive = &mut old_host(&mut f).hardware.disks[1];
    (drive.model, drive.size_bytes) = (Some("Virtual_CD".into()), Some(1 << 30));
    assert_eq!(planned(&f).min_size_gigabytes, Some(1));
}

#[test]
fn the_hint_that_metal3_installed_with_is_used_again() {
    let mut f = assisted(Setup::DEAD_MASTER);
    old_host(&mut f).installed_root = Some(root_hint(2));
    assert_eq!(planned(&f), root_hint(2));
}

#[test]
fn a_live_node_says_which_disk_it_runs_from() {
    assert_eq!(planned(&assisted(Setup::HEALTHY_MASTER)), root_hint(2));
}

#[test]
fn a_dead_nodes_root_is_inferred_from_two_signs_and_only_proposed_from_one() {
    let mut f = assisted(Setup::DEAD_MASTER);
    mentions(
        &refusal(&f, Code::RootDiskUnknown).next,
        &["master-1, of the same model", "--root-device serial=ROOT2"],
    );
    object(&mut f.survey.facts.nodes, "master-2").storage_bytes = Some(479 << 30);
    mentions(
        &warning(&f, Code::RootDiskInferred).evidence,
        &["ROOT2", "master-1", "ephemeral storage"],
    );
    assert_eq!(planned(&f), root_hint(2));
    // A separate /var has the data disk's size.
    object(&mut f.survey.facts.nodes, "master-2").storage_bytes = Some(1919 << 30);
    refusal(&f, Code::RootDiskUnknown);
}

#[test]
fn another_disk_than_the_old_root_needs_trust_and_consent_if_it_holds_data() {
    let mut f = assisted(Setup::HEALTHY_MASTER);
    no_finding(&f, Code::RootDiskMoved);
    f.request.new.root = "serial=DATA2".parse().ok();
    needs_trust(&mut f, Code::RootDiskMoved, &["ROOT2", "will not boot"]);
    f.node.reports[0].devices.as_mut().unwrap()[1].content = Some("ceph_bluestore".into());
    mentions(
        &refusal(&f, Code::DataLoss).evidence,
        &["DATA2", "ceph_bluestore"],
    );
}

#[test]
fn a_leftover_rhcos_on_another_disk_is_refused() {
    let mut f = Fixture::new(Setup::HEALTHY_MASTER);
    f.node.reports[0].devices.as_mut().unwrap()[1].bootable = true;
    needs_trust(&mut f, Code::RootDiskMoved, &["another RHCOS", "DATA2"]);
}

fn raid(system: &mut System) {
    let volume = Disk {
        members: vec!["ROOT8".into(), "MIRROR8".into()],
        ..Disk::default()
    };
    system.disks[0] = volume.with_wwn(Some(VOLUME.into()));
}

#[test]
fn a_drive_of_a_raid_volume_is_refused_with_the_volumes_own_hint() {
    let mut f = Fixture::new(Setup::DEAD_MASTER.onto(Replacement::NewServer));
    f.at_bmc = raid;
    let hint = format!("wwnWithExtension={VOLUME}");
    mentions(&refusal(&f, Code::RootDiskUnfit).next, &[&hint]);
    f.request.new.root = hint.parse().ok();
    assert_eq!(planned(&f).wwn_with_extension.as_deref(), Some(VOLUME));
}

#[test]
fn a_serial_that_the_bmc_does_not_list_is_a_blocker() {
    let mut f = Fixture::new(Setup::DEAD_MASTER);
    f.at_bmc = |system| system.disks[0] = disk("/dev/sda", "SWAPPED");
    mentions(
        &refusal(&f, Code::RootDiskUnfit).evidence,
        &["ROOT2", "not among the BMC's disks", "SWAPPED"],
    );
    f.at_bmc = |system| system.disks.clear();
    f.plan();
}

fn two_paths(disks: &mut Vec<Disk>) {
    disks[0] = disks[0].clone().with_wwn(Some(VOLUME.into()));
    disks.push(Disk {
        name: Some("/dev/sdc".into()),
        ..disks[0].clone()
    });
}

#[test]
fn a_multipath_root_is_one_disk_and_needs_its_kernel_argument() {
    let mut f = Fixture::new(Setup::DEAD_MASTER);
    two_paths(&mut old_host(&mut f).hardware.disks);
    mentions(
        &refusal(&f, Code::RootOnSan).evidence,
        &["rd.multipath=default"],
    );
    no_finding(&f, Code::RootDiskUnfit);
    old_host(&mut f).meta_data_secret = Some("kargs".into());
    f.secrets.meta_data = Some("coreos_append_karg: [rd.multipath=default]".into());
    f.plan();
}

#[test]
fn a_san_root_that_only_inspection_shows_stops_the_install() {
    let run = Fixture::new(Setup::DEAD_MASTER.onto(Replacement::NewServer))
        .start()
        .before(|action| *action == Action::CreateMachine);
    blocks(
        run.decide_if(|facts| two_paths(&mut object(&mut facts.hosts, "master-2").hardware.disks)),
        Code::RootOnSan,
    );
}

#[test]
fn a_kernel_name_past_the_last_disk_is_wrong() {
    let mut f = assisted(Setup::DEAD_MASTER);
    f.request.new.root = "/dev/sdz".parse().ok();
    refusal(&f, Code::RootDiskUnfit);
}

#[test]
fn a_kernel_name_that_nothing_confirms_does_not_outrank_the_recorded_root() {
    let mut f = assisted(Setup::DEAD_MASTER);
    old_host(&mut f).root = Some(root_hint(2));
    let mut row = Server::new(
        HostName::trusted("master-2"),
        crate::model_check::parts::bmc_address(2).parse().unwrap(),
    );
    row.root = "/dev/sdb".parse().ok();
    f.request.inventory = vec![row];
    // A sibling runs from /dev/sda, so /dev/sdb is not known to be any disk.
    mentions(
        &warning(&f, Code::RootDiskInferred).evidence,
        &["/dev/sdb", "ROOT2"],
    );
    assert_eq!(planned(&f), root_hint(2));
    f.request.new.root = "/dev/sdb".parse().ok();
    mentions(&refusal(&f, Code::RootDiskUnknown).next, &["serial=ROOT2"]);
    f.request.new.root = "serial=DATA2".parse().ok();
    refusal(&f, Code::RootDiskMoved);
}

#[test]
fn a_live_node_that_does_not_list_its_disks_may_hold_data_on_any_but_its_root() {
    let mut f = Fixture::new(Setup::HEALTHY_MASTER);
    f.node.reports[0].devices = Err("`lsblk` failed".into());
    f.plan();
    f.request.new.root = "serial=DATA2".parse().ok();
    mentions(
        &refusal(&f, Code::DataLoss).evidence,
        &["DATA2", "`lsblk` failed"],
    );
}

#[test]
fn of_two_disks_with_one_serial_number_the_root_is_told_by_its_size_or_not_at_all() {
    let twins = |root_size: u64| {
        let mut f = assisted(Setup::HEALTHY_MASTER);
        let shared = |disk: &mut Disk, size| {
            (disk.serial, disk.size_bytes) = (Some("SHARED".into()), Some(size))
        };
        for (bay, size) in [1920 << 30, root_size].into_iter().enumerate() {
            shared(&mut old_host(&mut f).hardware.disks[bay], size);
            let device = &mut f.node.reports[0].devices.as_mut().unwrap()[bay];
            shared(&mut device.disk, size);
            (device.root, device.bootable) = (bay == 1, bay == 1);
        }
        f
    };
    assert!(
        planned(&twins(480 << 30))
            .device_name
            .unwrap()
            .ends_with("0:0:1:0")
    );
    refusal(&twins(1920 << 30), Code::RootDiskUnknown);
}
