//! The old host's own fields and Secrets, and hosts that Metal3 or someone else holds on to.

use crate::engine::Move;
use crate::model::{Action, BootMode, Code, Step};
use crate::model_check::asserts::{
    action, blocks, mentions, no_finding, object, old_host, refusal, warning,
};
use crate::model_check::fixture::Fixture;
use crate::model_check::setup::{Replacement, Setup};
use crate::model_check::world::{Consumer, Phase};

fn dead_master() -> Fixture {
    Fixture::new(Setup::DEAD_MASTER)
}

fn new_spec(f: &Fixture) -> serde_json::Value {
    f.plan()
        .successor()
        .cloned()
        .unwrap()
        .host_manifest
        .unwrap()["spec"]
        .take()
}

#[test]
fn a_paused_host_is_refused_before_its_server_is_powered_off() {
    let mut f = dead_master();
    old_host(&mut f).paused = true;
    mentions(
        &refusal(&f, Code::HostUnsafe).next,
        &["baremetalhost.metal3.io/paused-"],
    );
    let run = dead_master().start().at(Step::Fence);
    blocks(
        run.decide_if(|facts| object(&mut facts.hosts, "master-2").paused = true),
        Code::HostUnsafe,
    );
}

#[test]
fn a_host_whose_bmc_secret_is_missing_is_refused_though_the_login_is_given() {
    let mut f = dead_master();
    (old_host(&mut f).bmc_secret, f.secrets.login) = (Some("absent".into()), None);
    mentions(
        &refusal(&f, Code::HostError).evidence,
        &["absent", "never detach"],
    );
}

#[test]
fn a_bmc_secrets_name_is_reused_only_if_the_host_names_it_now() {
    let planned = |current: &str| {
        let mut f = dead_master();
        old_host(&mut f).bmc_secret = Some(current.into());
        f.plan().successor().cloned().unwrap().bmc_secret
    };
    assert_eq!(planned("master-2-bmc-secret"), "master-2-bmc-secret");
    assert_eq!(planned("rotated"), "master-2-bmc-secret-abcde");
}

#[test]
fn a_detached_host_has_cleaning_turned_off_and_its_delay_cleared_before_it_is_deleted() {
    let mut run = dead_master().start().at(Step::DeleteOld);
    assert!(run.world.old_host.unwrap().detached);
    assert!(matches!(action(run.decide()), Action::DisableCleaning(_)));
    run.tick();
    let delayed =
        run.decide_if(|facts| object(&mut facts.hosts, "master-2").detach_has_options = true);
    assert!(matches!(action(delayed), Action::ClearDetachOptions(_)));
    // Someone else has deleted it.
    run.world.old_host.as_mut().unwrap().deleting = true;
    let held =
        run.decide_if(|facts| object(&mut facts.hosts, "master-2").detach_has_options = true);
    assert!(matches!(action(held), Action::ClearDetachOptions(_)));
}

#[test]
fn a_hold_goes_with_its_host() {
    let holds = |step| {
        dead_master()
            .start()
            .at(step)
            .journal
            .holds
            .iter()
            .map(|open| open.hold.to_string())
            .collect::<String>()
    };
    assert!(holds(Step::DeleteOld).contains("detached"));
    assert!(!holds(Step::Install).contains("detached"));
}

#[test]
fn disable_power_off_is_asked_about_and_passes_to_the_same_server() {
    let mut f = dead_master();
    old_host(&mut f).disable_power_off = true;
    mentions(
        &refusal(&f, Code::PowerOffDisabled).next,
        &["--allow-power-off"],
    );
    f.request.waivers.allow_power_off = true;
    assert_eq!(new_spec(&f)["disablePowerOff"], true);
}

#[test]
fn architecture_and_meta_data_pass_to_the_same_server_and_raid_to_none() {
    let with_fields = |replacement| {
        let mut f = Fixture::new(Setup::DEAD_MASTER.onto(replacement));
        let host = old_host(&mut f);
        (host.architecture, host.meta_data_secret) = (Some("aarch64".into()), Some("kargs".into()));
        (host.has_raid, host.has_firmware) = (true, true);
        f.secrets.meta_data = Some("coreos_append_karg: [quiet]".into());
        f
    };
    let same = with_fields(Replacement::SameServer);
    let spec = new_spec(&same);
    assert_eq!(spec["architecture"], "aarch64");
    assert_eq!(spec["metaData"]["name"], "master-2-metadata-abcde");
    assert!(spec["raid"].is_null() && same.assess().credentials.meta_data.is_some());
    no_finding(&same, Code::HostSettingsLost);

    let other = with_fields(Replacement::NewServer);
    mentions(
        &warning(&other, Code::HostSettingsLost).evidence,
        &["spec.raid", "spec.firmware", "spec.metaData"],
    );
    // With none, Metal3 would boot an image for x86.
    assert_eq!(new_spec(&other)["architecture"], "aarch64");
}

#[test]
fn the_installers_legacy_boot_mode_is_kept() {
    let mut f = Fixture::new(Setup::DEAD_MASTER.host(Phase::External));
    old_host(&mut f).boot_mode = Some(BootMode::Legacy);
    warning(&f, Code::BootModeMismatch);
    f.at_bmc = |system| system.boot_mode = None;
    no_finding(&f, Code::BootModeMismatch);
    assert_eq!(new_spec(&f)["bootMode"], "legacy");
}

#[test]
fn the_nic_with_the_nodes_address_outranks_a_dummy_boot_mac() {
    let mut f = Fixture::new(Setup::DEAD_MASTER.host(Phase::External));
    old_host(&mut f).boot_mac = "00:00:00:00:00:02".parse().ok();
    assert_eq!(new_spec(&f)["bootMACAddress"], "00:00:5e:00:53:02");
}

#[test]
fn a_spare_that_someone_else_claims_stops_the_run_at_any_step_before_it_is_installed() {
    let live_worker = Setup::SET_WORKER.health(crate::model_check::setup::Health::Alive);
    for (setup, step) in [
        (live_worker, Step::Stage),
        (live_worker, Step::Fence),
        (Setup::DEAD_MASTER, Step::RemoveMember),
        (Setup::DEAD_MASTER, Step::DeleteOld),
    ] {
        let mut run = Fixture::new(setup.onto(Replacement::Spare))
            .start()
            .at(step);
        run.world.new_host.as_mut().unwrap().consumer = Some(Consumer::Stranger);
        let run = run.until(|run| matches!(run.decide(), Move::Blocked(_)));
        assert_eq!(run.journal.step(), step);
        mentions(
            &blocks(run.decide(), Code::HostInUse).next,
            &["resume --amend --with"],
        );
    }
}

#[test]
fn the_old_host_s_cleaning_is_turned_off_even_if_the_spare_is_lost() {
    let run = Fixture::new(Setup::DEAD_MASTER.onto(crate::model_check::setup::Replacement::Spare))
        .start();
    let run = run.before(|action| matches!(action, Action::DisableCleaning(_)));
    let decided = run
        .decide_if(|facts| object(&mut facts.hosts, "spare-8").consumer = Some("another".into()));
    assert!(matches!(
        crate::model_check::asserts::action(decided),
        Action::DisableCleaning(_)
    ));
}
