use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{contents, parse, stored_server};
use crate::model::{
    Action, Awaited, Code, Disk, Done, Fact, Facts, Guard, LiveStage, LiveSystem, Medium, NodeName,
    Note, RootHints, Server, Situation, Step, Time, WebFolder,
};
use crate::model_check::asserts::*;
use crate::model_check::fixture::{Fixture, Run, holder};
use crate::model_check::iso::Live;
use crate::model_check::parts::NOW;
use crate::model_check::setup::{Replacement, Setup};

const ON_SPARE: Setup = Setup::ISO_MASTER.onto(Replacement::NamedServer);

fn until_live(setup: Setup, live: Live) -> Run {
    Fixture::new(setup)
        .start()
        .until(|run| run.world.iso.live == live)
}

fn live(facts: &mut Facts) -> &mut LiveSystem {
    value(&mut facts.live_system)
}

#[test]
fn the_iso_has_the_pointer_and_the_name_and_nothing_else_of_the_user_data() {
    let pointer = json!({"version": "3.2.0", "config": {"merge": [{"source": "https://api-int.example.test:22623/config/master"}]}});
    let user_data = json!({"ignition": pointer, "storage": {"files": [{"path": "/var/lib/kubelet/config.json"}]}});
    let secret = |text: String| json!({"data": {"userData": STANDARD.encode(text)}});
    let made = contents::ignition(
        &secret(user_data.to_string()),
        &NodeName::trusted("m.example.test"),
    )
    .unwrap();
    assert_eq!(made["ignition"], pointer);
    let [file] = &made["storage"]["files"].as_array().unwrap()[..] else {
        panic!("{made}")
    };
    assert_eq!(
        (&file["path"], &file["contents"]["source"]),
        (
            &json!("/etc/hostname"),
            &json!("data:,m%2Eexample%2Etest%0A")
        )
    );
    assert_eq!(
        contents::ignition(&secret("{}".into()), &NodeName::trusted("m")),
        None
    );
}

#[test]
fn the_root_disk_gets_udevs_name_only_where_that_is_certain() {
    let seen = |wwn: &str| Disk::default().with_wwn(Some(wwn.into()));
    let (short, long) = ("0x5000C500A1B2C3D4", "0x6f4ee0802b1c3d002a9f8e7d6c5b4a39");
    let device = |hint: &str, disk: Option<&Disk>| {
        contents::device(&hint.parse::<RootHints>().unwrap(), disk)
    };
    assert_eq!(
        device("/dev/disk/by-path/pci-1", None),
        "/dev/disk/by-path/pci-1"
    );
    assert_eq!(
        device(&format!("wwn={long}"), None),
        format!("/dev/disk/by-id/wwn-{long}")
    );
    assert_eq!(
        device(&format!("wwn={short}"), Some(&seen(short))),
        "/dev/disk/by-id/wwn-0x5000c500a1b2c3d4"
    );
    for unsure in [
        device(&format!("wwn={}", &long[..18]), Some(&seen(long))),
        device("serial=S1", None),
        device("/dev/sdb", None),
    ] {
        assert!(!contents::is_udev_name(&unsure), "{unsure}");
    }
}

#[test]
fn a_device_name_stays_text_in_the_guard() {
    let mut plan = Fixture::new(Setup::ISO_MASTER)
        .plan()
        .iso()
        .unwrap()
        .clone();
    plan.device = "/dev/disk/by-path/$(reboot)';x".into();
    let [before, after] = contents::guard_scripts(&plan, "http://[::1]:6190/t/report", "id");
    let line = |script: &str| {
        script
            .lines()
            .find(|line| line.starts_with("stage="))
            .and_then(shlex::split)
            .unwrap()
    };
    let words = line(&before);
    assert_eq!(
        (&*words[0], &*line(&after)[0]),
        ("stage=waiting", "stage=written")
    );
    assert_eq!(words[4], format!("device={}", plan.device));
    mentions(
        &words[3],
        &["00112232-4455-6677-8899-aabbccddeeff 32221100-5544-7766-8899-aabbccddeeff"],
    );
}

#[test]
fn a_report_gives_only_reachable_addresses_and_whole_gigabytes() {
    let address = |local: &str, scope: &str| json!({"local": local, "scope": scope});
    let mut raw = json!({
        "stage": "waiting", "image": "id", "uuid": "u", "boot": "b", "device": "", "cpus": "8", "memory": "16102332",
        "disks": {"blockdevices": [{"name": "sda", "type": "disk", "size": "480", "rota": "1"}, {"name": "sr0", "type": "rom"}]},
        "addresses": [
            {"address": "00:00:00:00:00:00", "addr_info": [address("127.0.0.1", "host")]},
            {"address": "00:00:5e:00:53:01", "addr_info": [address("192.0.2.1", "global"), address("fe80::1", "link")]},
        ],
    });
    let read = |raw: &Value| parse::report(raw.to_string().as_bytes()).map(|own| own.system);
    let system = read(&raw).unwrap();
    assert_eq!(
        (system.addresses, system.device),
        (vec!["192.0.2.1".parse::<std::net::IpAddr>().unwrap()], None)
    );
    assert_eq!(
        (system.capacity.cpus, system.capacity.memory_mib),
        (Some(8), Some(16 << 10))
    );
    assert_eq!(
        Vec::from_iter(system.devices.iter().map(|own| own.disk.rotational)),
        [Some(true)]
    );
    raw["boot"] = "two\nlines".into();
    assert_eq!(read(&raw), None);
}

#[test]
fn a_checksum_that_could_name_another_file_is_no_boot_image() {
    let listed = |sum: &str| {
        let stream = json!({"architectures": {"x86_64": {"artifacts": {"metal": {"formats": {"iso": {"disk": {"location": "https://example.test/a.iso", "sha256": sum}}}}}}}});
        json!({"data": {"stream": stream.to_string()}})
    };
    assert!(parse::boot_image(&listed(&"a".repeat(64)), "x86_64").is_some());
    assert_eq!(parse::boot_image(&listed(&"a".repeat(64)), "aarch64"), None);
    assert_eq!(parse::boot_image(&listed("../../.bashrc"), "x86_64"), None);
}

#[test]
fn a_stored_server_comes_back_as_its_row() {
    let plan = Fixture::new(Setup::ISO_MASTER).assess();
    let server = stored_server::of_new(
        plan.plan.as_ref().unwrap().successor().unwrap(),
        &plan.credentials,
        None,
    );
    let mut secret = stored_server::secret(&server);
    let row = stored_server::row(&secret).unwrap();
    let parts = |own: &Server| {
        (
            own.bmc.clone(),
            own.login.clone(),
            own.root.clone(),
            own.boot_mac,
            own.boot_mode,
            own.is_on_dhcp,
        )
    };
    assert!(parts(&row) == parts(&server) && row.is_on_dhcp && row.login.is_some());
    secret["type"] = "Opaque".into();
    assert!(stored_server::row(&secret).is_none());
}

#[test]
fn what_only_metal3_can_install_is_refused() {
    for setup in [
        Setup::SET_WORKER,
        Setup::PAIR,
        Setup::DEAD_MASTER.onto(Replacement::Spare),
    ] {
        mentions(
            &refusal(&Fixture::new(setup.with_iso()), Code::OptionUnsupported).evidence,
            &["An ISO cannot be used"],
        );
    }
}

#[test]
fn a_bmc_that_cannot_boot_the_iso_is_refused() {
    let changes: [fn(&mut crate::model::System); 3] = [
        |system| system.virtual_media = Some(false),
        |system| system.virtual_media = None,
        |system| system.media_obstacle = Some("its virtual CD drive holds other.iso".into()),
    ];
    for at_bmc in changes {
        refusal(
            &Fixture {
                at_bmc,
                ..Fixture::new(ON_SPARE)
            },
            Code::VirtualMedia,
        );
    }
}

#[test]
fn a_network_key_is_served_only_over_https() {
    let mut f = Fixture::new(Setup::ISO_MASTER);
    let nmstate = "interfaces: [{name: eno1, type: ethernet, ipv4: {enabled: true, dhcp: true}, 802.1x: {identity: a, eap-methods: [tls], private-key-password: b}}]";
    f.request.new.network_data = Some(nmstate.into());
    for (url, is_refused) in [
        (None, true),
        (Some("http://example.test"), true),
        (Some("https://example.test"), false),
    ] {
        f.request.new.iso.serving.web = url.map(|url| WebFolder {
            folder: "/www".into(),
            url: url.into(),
        });
        assert_eq!(
            f.assess()
                .findings
                .iter()
                .any(|own| own.code == Code::IsoNotServed),
            is_refused,
            "{url:?}"
        );
    }
}

#[test]
fn the_iso_boots_before_every_irreversible_step() {
    for setup in [
        Setup::ISO_MASTER,
        ON_SPARE,
        Setup::ISO_MASTER.onto(Replacement::NewServer),
        Setup::ISO_ADD,
    ] {
        let plan = Fixture::new(setup).plan();
        let mut irreversible = plan
            .steps
            .iter()
            .filter(|step| step.declared().irreversible);
        assert!(
            irreversible.all(|step| plan.steps.needs(step, Step::BootIso)),
            "{setup:?}"
        );
        assert_eq!(plan.boots_after_fence(), setup.same_name(), "{setup:?}");
    }
}

#[test]
fn a_live_system_that_would_write_the_wrong_disk_or_take_an_address_stops_the_run() {
    let run = until_live(ON_SPARE, Live::Waiting).at(Step::BootIso);
    let stops = |code, change: fn(&mut LiveSystem)| {
        blocks(run.decide_if(|facts| change(live(facts))), code)
    };
    stops(Code::RootDiskUnfit, |live| {
        live.devices[1].disk.serial = live.devices[0].disk.serial.clone()
    });
    stops(Code::RootDiskMoved, |live| live.devices[1].bootable = true);
    stops(Code::RootOnSan, |live| live.devices[0].iscsi = true);
    stops(Code::AddressUnfit, |live| {
        live.addresses = vec!["192.0.2.1".parse().unwrap()]
    });
    stops(Code::HardwareUnfit, |live| live.capacity.cpus = Some(2));
    let data = stops(Code::DataLoss, |live| {
        live.devices[0].content = Some("ceph_bluestore".into())
    });
    assert_eq!(data.losses, ["root-disk:master-2"]);
}

#[test]
fn neither_consent_nor_a_go_ahead_passes_to_another_disk_of_the_same_kernel_name() {
    let by_kernel_name = |mut run: Run| {
        run.journal.plan.successor_mut().unwrap().root = "/dev/sda".parse().unwrap();
        run
    };
    let swap = |facts: &mut Facts| {
        let root = &mut live(facts).devices[0];
        (root.disk.name, root.disk.serial, root.disk.wwn) =
            (Some("/dev/sda".into()), Some("OSD7".into()), None);
        root.content = Some("ceph_bluestore".into());
    };
    let run = by_kernel_name(until_live(ON_SPARE, Live::Waiting).at(Step::BootIso));
    assert_eq!(
        blocks(run.decide_if(swap), Code::DataLoss).losses,
        ["root-disk:OSD7"]
    );
    let mut run = by_kernel_name(until_live(Setup::ISO_ADD, Live::Writing));
    run.world.iso.live = Live::Waiting;
    let finding = blocks(run.decide_if(swap), Code::RootDiskUnfit);
    assert!(finding.evidence.contains("first attempt"), "{finding:?}");
}

#[test]
fn the_go_ahead_is_checked_again_on_fresh_facts() {
    let run = Fixture::new(Setup::ISO_ADD)
        .start()
        .before(|action| matches!(action, Action::GoAhead(_)));
    let (mut facts, wanted) = (run.scene.facts(&run.world), action(run.decide()));
    facts.all_nodes = facts.nodes.clone();
    live(&mut facts).devices[1].bootable = true;
    assert_needs(Guard::LiveFit, wanted, Situation::new(&run.journal, &facts));
}

#[test]
fn a_second_boot_gets_no_go_ahead_until_a_resume_has_booted_the_server_itself() {
    let mut run = until_live(Setup::ISO_ADD, Live::Writing);
    crate::model_check::iso::begin_boot(&mut run.world);
    run.world.iso.live = Live::Waiting;
    blocks(run.decide(), Code::IsoNotBooted);
    run.journal.take_over(holder(), NOW);
    let actions = run.rest();
    assert!(
        matches!(
            actions[..],
            [
                Action::StopNewServer,
                Action::BootIso,
                Action::GoAhead(_),
                ..
            ]
        ),
        "{actions:?}"
    );
}

#[test]
fn once_the_disk_is_written_no_boot_gets_a_go_ahead() {
    let mut run = Fixture::new(Setup::ISO_ADD)
        .start()
        .until(|run| run.journal.disk_is_written());
    crate::model_check::iso::begin_boot(&mut run.world);
    run.world.iso.live = Live::Waiting;
    run.journal.take_over(holder(), NOW);
    assert!(
        !run.rest()
            .iter()
            .any(|action| matches!(action, Action::GoAhead(_) | Action::BootIso))
    );
}

#[test]
fn a_guard_that_refuses_its_disk_stops_the_run() {
    let mut run = until_live(Setup::ISO_ADD, Live::Written);
    blocks(
        run.decide_past_notes(|facts| live(facts).stage = LiveStage::Refused),
        Code::RootDiskUnfit,
    );
}

#[test]
fn silence_is_borne_for_a_boot_or_a_write_and_no_longer() {
    let later = |facts: &mut Facts| facts.now = Time(NOW.0 + 3600);
    let mut booting = until_live(Setup::ISO_ADD, Live::Booting);
    waits(booting.decide(), "has not reported");
    blocks(booting.decide_if(later), Code::IsoNotBooted);
    // The ISO was not served while nobody drove the run.
    booting.journal.take_over(holder(), NOW);
    waits(
        booting.decide_if(|facts| facts.live_system = Fact::Unknown("listening".into())),
        "listening",
    );
    assert_eq!(action(booting.decide()), Action::StopNewServer);

    let mut writing = until_live(Setup::ISO_ADD, Live::Writing);
    writing.journal.take_over(holder(), NOW);
    writing
        .journal
        .note(Note::Done(Done::Waiting(Awaited::Writing, NOW)), NOW);
    waits(writing.decide(), "to write the disk");
    blocks(writing.decide_if(later), Code::IsoNotBooted);
}

#[test]
fn a_medium_that_someone_has_inserted_since_is_not_ejected() {
    let run = Fixture::new(Setup::ISO_ADD).start().at(Step::BootIso);
    blocks(
        run.decide_if(|facts| {
            value(&mut facts.virtual_cd).medium = Medium::Foreign("bios.iso".into())
        }),
        Code::VirtualMedia,
    );
}

#[test]
fn the_old_server_counts_as_fenced_only_while_it_runs_the_iso() {
    let run = Fixture::new(Setup::ISO_MASTER)
        .start()
        .before(|action| matches!(action, Action::RemoveMember { .. }));
    assert!(run.world.power);
    assert_eq!(
        action(run.decide_if(|facts| facts.live_system = Fact::Absent)),
        Action::PowerOff
    );
    waits(
        run.decide_if(|facts| facts.live_system = Fact::Unknown("listening".into())),
        "listening",
    );
}
