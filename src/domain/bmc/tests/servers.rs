//! Which server is powered off, which is installed, and on what disk and network.

use secrecy::ExposeSecret;

use crate::domain::bmc::identity::other_servers;
use crate::domain::bmc::servers;
use crate::domain::bmc::sources::{Endpoint, Probe};
use crate::domain::survey::assessment::Assessment;
use crate::domain::survey::references::Links;
use crate::model::{
    Action, BmcAccess, Code, Fact, Fence, HostName, Network, NodeName, PeerNetwork, Power, Request,
    RootHints, Step, System, SystemStatus, Trust, Version,
};
use crate::model_check::asserts::{
    blocks, mentions, object, old_host, refusal, value, waits, warning,
};
use crate::model_check::fixture::Fixture;
use crate::model_check::parts::{bmc_address, root_hint};
use crate::model_check::setup::{Health, Replacement, SPARE, Setup};
use crate::model_check::world::Phase;

const ONTO_NEW: Setup = Setup::DEAD_MASTER.onto(Replacement::NewServer);

#[test]
fn a_silent_bmc_is_refused_with_the_offer_of_assume_off() {
    let mut f = Fixture::new(ONTO_NEW.health(Health::Unplugged));
    f.request.old.assume_off = false;
    mentions(&refusal(&f, Code::BmcUnreachable).next, &["--assume-off"]);
}

#[test]
fn assume_off_is_recorded_and_the_host_is_detached_before_it_is_deleted() {
    let f = Fixture::new(ONTO_NEW.health(Health::Unplugged));
    warning(&f, Code::FenceAttested);
    assert!(
        matches!(f.plan().old().cloned().unwrap().fence, Fence::Attested { by, .. } if by == "operator")
    );
    let run = f
        .start()
        .before(|action| matches!(action, Action::DeleteOld(_)));
    assert!(run.world.old_host.unwrap().detached);
}

#[test]
fn a_silent_bmc_on_4_14_warns_of_a_slow_deletion() {
    let mut f = Fixture::new(ONTO_NEW.health(Health::Unplugged).host(Phase::External));
    assert!(
        f.assess()
            .findings
            .iter()
            .all(|finding| finding.code != Code::SlowDeletion)
    );
    f.survey.profile.identity.version = Version(4, 14);
    mentions(&warning(&f, Code::SlowDeletion).next, &["30 minutes"]);
}

#[test]
fn another_nodes_bmc_is_refused_by_name_even_with_assume_off() {
    let mut f = Fixture::new(Setup::DEAD_MASTER);
    object(&mut f.survey.facts.hosts, "master-2").bmc_address = Some(bmc_address(3));
    f.request.old.assume_off = true;
    mentions(
        &refusal(&f, Code::BmcWrongServer).evidence,
        &["belongs to master-3"],
    );
}

#[test]
fn another_nodes_server_is_never_the_replacement() {
    let mut f = Fixture::new(ONTO_NEW);
    f.request.new.bmc_address = bmc_address(3).parse().ok();
    mentions(
        &refusal(&f, Code::BmcWrongServer).evidence,
        &["master-3", "wiped"],
    );
}

#[test]
fn another_nodes_host_is_refused_as_in_use_and_not_for_its_address() {
    let mut f = Fixture::new(Setup::DEAD_MASTER);
    f.request.new.with = Some(HostName::trusted("master-3"));
    mentions(&refusal(&f, Code::HostInUse).evidence, &["master-3"]);
    let blockers = f.assess().findings.into_iter().filter(|f| f.blocks());
    assert_eq!(blockers.count(), 1);
}

#[test]
fn the_name_is_not_reused_until_the_old_server_is_seen_off() {
    let mut run = Fixture::new(ONTO_NEW)
        .start()
        .before(|action| *action == Action::CreateHost);
    assert_eq!(run.world.old_host, None);
    waits(
        run.decide_if(|facts| facts.server = Fact::Unknown("BMC timeout".into())),
        "BMC timeout",
    );
    let silent = SystemStatus {
        power: Power::Off,
        ..SystemStatus::default()
    };
    waits(
        run.decide_if(|facts| facts.server = Fact::Present(silent)),
        "does not report the UUID or serial number",
    );
    run.world.power = true;
    assert_eq!(
        crate::model_check::asserts::action(run.decide()),
        Action::PowerOff
    );
}

#[test]
fn a_root_hint_must_match_exactly_one_disk() {
    let any = RootHints {
        min_size_gigabytes: Some(1),
        ..RootHints::default()
    };
    for (hint, count) in [(root_hint(SPARE), "matches 0"), (any, "matches 2")] {
        let mut f = Fixture::new(Setup::DEAD_MASTER);
        f.request.new.root = Some(hint);
        mentions(
            &refusal(&f, Code::RootDiskUnfit).evidence,
            &[count, "/dev/sda", "/dev/sdb"],
        );
    }
}

#[test]
fn several_disks_and_no_hint_are_refused_with_the_list() {
    let mut f = Fixture::new(Setup::DEAD_MASTER);
    object(&mut f.survey.facts.hosts, "master-2").root = None;
    mentions(
        &refusal(&f, Code::RootDiskUnknown).evidence,
        &["ROOT2", "DATA2"],
    );
}

#[test]
fn the_old_servers_root_hint_does_not_pass_to_new_hardware() {
    let mut f = Fixture::new(ONTO_NEW);
    f.request.new.root = None;
    mentions(&refusal(&f, Code::RootDiskUnknown).evidence, &["ROOT8"]);
}

#[test]
fn a_hint_that_inspection_does_not_bear_out_stops_the_install() {
    let run = Fixture::new(ONTO_NEW)
        .start()
        .before(|action| *action == Action::CreateMachine);
    let chosen = run.decide_if(|facts| {
        drop(
            object(&mut facts.hosts, "master-2")
                .hardware
                .disks
                .remove(0),
        )
    });
    mentions(&blocks(chosen, Code::RootDiskUnfit).evidence, &["DATA8"]);
}

#[test]
fn the_new_host_does_not_inherit_disk_cleaning() {
    let mut f = Fixture::new(Setup::DEAD_MASTER);
    assert!(object(&mut f.survey.facts.hosts, "master-2").cleans_disks);
    let manifest = f
        .plan()
        .successor()
        .cloned()
        .unwrap()
        .host_manifest
        .unwrap();
    assert_eq!(manifest["spec"]["automatedCleaningMode"], "disabled");
}

#[test]
fn cleaning_is_turned_off_on_an_old_host_that_cannot_be_detached() {
    let run = Fixture::new(Setup::DEAD_MASTER).start().at(Step::DeleteOld);
    let chosen = run.decide_if(|facts| {
        let host = object(&mut facts.hosts, "master-2");
        (host.detached, host.state) = (false, crate::model::HostState::Provisioning);
    });
    assert!(matches!(
        crate::model_check::asserts::action(chosen),
        Action::DisableCleaning(_)
    ));
}

#[test]
fn a_stored_plan_with_no_network_data_stops_at_a_static_neighbour() {
    let mut run = Fixture::new(Setup::DEAD_MASTER).start();
    run.journal.plan.successor_mut().unwrap().network = Network::Unstated;
    // Such a plan has the backup third.
    run.journal.plan.steps.remove(Step::Backup);
    run.journal
        .plan
        .steps
        .put_after(Step::Backup, Some(Step::Stage));
    let mut run = run.until(|run| run.journal.peer_network.is_some());
    run.journal.peer_network = Some(PeerNetwork {
        node: NodeName::trusted("master-1"),
        needs: vec!["a bond".into()],
    });
    let finding = blocks(run.decide(), Code::NetworkUnknown);
    mentions(&finding.evidence, &["a bond", "Nothing has been destroyed"]);
    assert!(run.world.power && !run.journal.committed);
}

#[test]
fn an_old_server_that_comes_on_late_in_the_run_is_powered_off_again() {
    for step in [Step::Install, Step::ApproveCsrs, Step::Finish] {
        let mut run = Fixture::new(Setup::DEAD_MASTER.onto(Replacement::Spare))
            .start()
            .at(step);
        run.world.power = true;
        assert_eq!(
            crate::model_check::asserts::action(run.decide()),
            Action::PowerOff,
            "{step:?}"
        );
    }
}

#[test]
fn the_node_of_an_old_server_that_came_on_is_named() {
    let mut run = Fixture::new(Setup::DEAD_MASTER.onto(Replacement::Spare))
        .start()
        .at(Step::Install);
    run.world.old_node = Some(crate::model_check::world::Node::new(
        crate::model_check::world::Id::Namesake,
    ));
    (run.world.power, run.world.system) = (true, crate::model_check::world::System::Sound);
    mentions(
        &blocks(run.decide(), Code::ObjectRecreated).next,
        &["Power it off", "oc delete node master-2"],
    );
    let reported =
        crate::domain::node::leftovers::unmanaged_nodes(&Links::of(&run.scene.facts(&run.world)));
    mentions(&reported[0].evidence, &["no host and no Machine: master-2"]);
}

fn with_nmstate(setup: Setup, nmstate: &str) -> Fixture {
    let mut f = Fixture::new(setup);
    object(&mut f.survey.facts.hosts, "master-2").network_secret = Some("nmstate".into());
    f.secrets.network = Some(nmstate.into());
    f
}

#[test]
fn dual_stack_network_data_is_carried_over_with_the_new_mac() {
    let nmstate = |mac| {
        format!(
            "interfaces:\n- name: uplink\n  type: ethernet\n  identifier: mac-address\n  mac-address: {mac}\n  ipv4: {{enabled: true, address: [{{ip: 192.0.2.2, prefix-length: 24}}]}}\n  ipv6: {{enabled: true, address: [{{ip: '2001:db8:a:b:c:d::2', prefix-length: 64}}]}}\n"
        )
    };
    let f = with_nmstate(ONTO_NEW, &nmstate("00:00:5E:00:53:02"));
    let carried = f.assess().credentials.network.unwrap();
    assert_eq!(carried.expose_secret(), nmstate("00:00:5e:00:53:08"));
}

#[test]
fn a_static_address_is_not_given_to_a_spare_while_the_old_node_has_it() {
    let f = with_nmstate(
        Setup::HEALTHY_MASTER.onto(Replacement::Spare),
        "ipv4: 192.0.2.2",
    );
    refusal(&f, Code::NetworkUnfit);
}

#[test]
fn a_spare_with_another_nodes_ipv6_address_is_refused() {
    let mut f = Fixture::new(Setup::DEAD_MASTER.onto(Replacement::Spare));
    let shared = "2001:db8::3".parse().unwrap();
    value(&mut f.survey.facts.nodes)[0].addresses.push(shared);
    object(&mut f.survey.facts.hosts, "spare-8")
        .hardware
        .addresses
        .push(shared);
    mentions(&refusal(&f, Code::AddressUnfit).evidence, &["master-1"]);
}

#[test]
fn a_new_server_over_ipmi_with_no_guid_could_be_any_node() {
    let mut f = Fixture::new(Setup::DEAD_MASTER.onto(Replacement::NewServer));
    let given = f.request.new.bmc_address.take().unwrap();
    let mut probe = Probe {
        endpoint: Endpoint {
            login_source: Default::default(),
            address: format!("ipmi://{}", given.host()).parse().unwrap(),
            login: None,
            trust: Trust::Verify,
        },
        systems: Ok(vec![System {
            status: SystemStatus {
                reset_target: Some("power".into()),
                ..SystemStatus::default()
            },
            ..System::default()
        }]),
    };
    (
        f.request.new.bmc_address,
        f.survey.profile.provisioning_network,
    ) = (Some(probe.endpoint.address.clone()), Some(true));
    let others = other_servers(&f.survey.facts, "", None, &[]).unwrap();
    let among = |others: &servers::Others, request: &Request, probe: &Probe| {
        servers::replacement(
            &mut Assessment::default(),
            (request, &f.survey.profile),
            probe,
            others,
            |_| false,
        )
        .is_some()
    };
    let chosen = |request: &Request, probe: &Probe| among(&others, request, probe);
    assert!(!chosen(&f.request, &probe));
    assert!(chosen(
        &Request {
            bmc: BmcAccess {
                allow_ipmi: true,
                ..f.request.bmc.clone()
            },
            ..f.request.clone()
        },
        &probe
    ));
    probe.systems.as_mut().unwrap()[0].status.uuid =
        "99999999-2222-4333-8444-555555555551".parse().ok();
    let mut nodes = others.clone();
    nodes.retain(|(_, identity)| identity.uuid.is_some());
    assert!(!nodes.is_empty() && among(&nodes, &f.request, &probe));

    let with_spare = [&nodes[..], &[("spare".into(), Default::default())]].concat();
    assert!(
        !among(&with_spare, &f.request, &probe),
        "a host with no Node has no UUID"
    );
    nodes[0].1.serial = Some("CN7016".into());
    probe.systems.as_mut().unwrap()[0].status.serial = Some("CN7016".into());
    assert!(
        !among(&nodes, &f.request, &probe),
        "a GUID may differ from the UUID"
    );
}

#[test]
fn what_would_keep_metal3_from_the_new_server_is_refused_before_the_old_host_goes() {
    let mut f = Fixture::new(Setup::DEAD_MASTER);
    f.at_bmc = |system| system.read_only = true;
    refusal(&f, Code::BmcReadOnly);

    let mut f = Fixture::new(Setup::DEAD_MASTER);
    f.request.bmc.trust = Some(Trust::Ca(Default::default()));
    crate::model_check::asserts::value(&mut f.survey.facts.hosts)
        .iter_mut()
        .for_each(|host| host.bmc_insecure = true);
    refusal(&f, Code::BmcCertificate);
    object(&mut f.survey.facts.hosts, "master-1").bmc_insecure = false;
    warning(&f, Code::BmcCertificate);
}

#[test]
fn the_advice_for_a_missing_bmc_suits_the_state_of_the_node() {
    for (setup, advice) in [
        (
            Setup::HEALTHY_MASTER,
            "Record it once with `replace-node onboard master-2`.",
        ),
        (Setup::DEAD_MASTER, "Give it with --inventory"),
    ] {
        let mut f = Fixture::new(setup);
        old_host(&mut f).bmc_address = None;
        mentions(&refusal(&f, Code::BmcMissing).next, &[advice]);
    }
}
