//! A new motherboard behind the node's own BMC address.

use secrecy::ExposeSecret;

use crate::model::{Code, Fence, HostName, Mac, Server};
use crate::model_check::asserts::{mentions, no_finding, object, old_host, refusal, warning};
use crate::model_check::fixture::Fixture;
use crate::model_check::parts::bmc_address;
use crate::model_check::setup::{Replacement, Setup};

const SWAPPED: Setup = Setup::DEAD_MASTER.new_board();

fn mac(last: &str) -> Mac {
    format!("00:00:5e:00:53:{last}").parse().unwrap()
}

/// The old board had two ports, and booted from the second. A card has moved to the new board.
fn with_two_ports_and_a_card() -> Fixture {
    let mut fixture = Fixture::new(SWAPPED);
    let host = old_host(&mut fixture);
    (host.hardware.macs, host.boot_mac) = (["a1", "cc", "a0"].map(mac).into(), Some(mac("a1")));
    fixture.at_bmc = |system| system.macs = ["b1", "b0", "cc"].map(mac).into();
    fixture
}

#[test]
fn it_is_recognised_and_is_never_assumed_off_while_it_is_on() {
    let mut fixture = Fixture::new(SWAPPED.onto(Replacement::Spare));
    fixture.request.old.new_board = false;
    let next = refusal(&fixture, Code::BmcWrongServer).next.to_string();
    assert!(
        next.contains("--new-board") && !next.contains("--assume-off"),
        "{next}"
    );
    fixture.request.old.assume_off = true;
    refusal(&fixture, Code::ServerPoweredOn);
    fixture.world.power = false;
    warning(&fixture, Code::FenceAttested);
}

#[test]
fn the_same_port_of_the_new_board_boots_and_gets_the_network_data() {
    let mut fixture = with_two_ports_and_a_card();
    old_host(&mut fixture).network_secret = Some("network".into());
    old_host(&mut fixture).hardware.nics.clear();
    fixture.secrets.network = Some("interfaces: [{name: a, type: ethernet, mac-address: 00:00:5E:00:53:A1}, {name: b, type: ethernet, mac-address: 00:00:5e:00:53:a0}, {name: c, type: ethernet, mac-address: 00:00:5e:00:53:cc}]".into());
    mentions(&warning(&fixture, Code::NewBoard).next, &["53:b1"]);
    let (assessment, plan) = (fixture.assess(), fixture.plan());
    mentions(
        assessment.credentials.network.unwrap().expose_secret(),
        &[
            "53:b1}, {name: b, type: ethernet, mac-address: 00:00:5e:00:53:b0",
            "53:cc",
        ],
    );
    let new = plan.successor().unwrap();
    assert!(new.same_server && new.boot_mac == mac("b1"));
    assert!(matches!(plan.old().unwrap().fence, Fence::Bmc(_)));
}

#[test]
fn ports_that_cannot_be_matched_are_asked_for() {
    let mut fixture = with_two_ports_and_a_card();
    fixture.at_bmc = |system| system.macs = ["b0", "b1", "b2", "b3"].map(mac).into();
    refusal(&fixture, Code::BootMacUnknown);
    fixture.request.new.boot_mac = Some(mac("b2"));
    assert_eq!(fixture.plan().successor().unwrap().boot_mac, mac("b2"));
}

#[test]
fn it_has_to_be_proved_to_be_no_other_nodes_server() {
    let mut fixture = Fixture::new(SWAPPED);
    fixture.request.old.bmc_address = bmc_address(1).parse().ok();
    mentions(
        &refusal(&fixture, Code::BmcWrongServer).evidence,
        &["is master-1"],
    );

    let mut fixture = Fixture::new(SWAPPED);
    object(&mut fixture.survey.facts.nodes, "master-3").uuid = None;
    object(&mut fixture.survey.facts.hosts, "master-3")
        .hardware
        .serial = None;
    mentions(
        &refusal(&fixture, Code::BmcUnproven).evidence,
        &["is not master-3"],
    );

    let mut fixture = Fixture::new(SWAPPED);
    object(&mut fixture.survey.facts.hosts, "spare-9").bmc_address = Some(bmc_address(2));
    mentions(
        &refusal(&fixture, Code::BmcWrongServer).evidence,
        &["host spare-9"],
    );

    mentions(
        &refusal(
            &Fixture::new(Setup::HEALTHY_MASTER.new_board()),
            Code::BmcWrongServer,
        )
        .evidence,
        &["is Ready"],
    );
}

#[test]
fn the_flag_changes_nothing_for_the_board_that_is_known() {
    let mut fixture = Fixture::new(Setup::DEAD_MASTER);
    let plain = fixture.plan();
    fixture.request.old.new_board = true;
    no_finding(&fixture, Code::NewBoard);
    assert_eq!(fixture.plan(), plain);
}

#[test]
fn an_address_that_was_never_the_nodes_needs_a_disk_that_was() {
    let mut fixture = Fixture::new(SWAPPED);
    fixture.request.old.bmc_address = bmc_address(2).parse().ok();
    old_host(&mut fixture).bmc_address = None;
    fixture.at_bmc = |system| system.disks.clear();
    mentions(
        &refusal(&fixture, Code::BmcUnproven).evidence,
        &["none of its disks"],
    );
}

#[test]
fn a_row_of_another_sites_inventory_is_no_proof_and_brings_no_such_advice() {
    let row = |name, server| {
        Server::new(
            HostName::trusted(name),
            bmc_address(server).parse().unwrap(),
        )
    };
    let mut fixture = Fixture::new(SWAPPED);
    old_host(&mut fixture).bmc_address = None;
    fixture.at_bmc = |system| system.disks.clear();
    fixture.request.inventory = vec![row("master-2", 2)];
    mentions(
        &refusal(&fixture, Code::BmcUnproven).evidence,
        &["no inventory that is shown to be this cluster's"],
    );

    fixture.request.old.new_board = false;
    let assessment = fixture.assess();
    assert!(
        assessment.blocked()
            && assessment
                .findings
                .iter()
                .all(|own| !own.next.to_string().contains("--new-board")),
        "{:#?}",
        assessment.findings
    );

    fixture.request.old.new_board = true;
    fixture.request.inventory.push(row("master-1", 1));
    warning(&fixture, Code::NewBoard);
}
