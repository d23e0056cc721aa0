//! When a second request stands for a run that exists already.

use crate::model::{Code, HostName, Journal, NewServer, NodeName, Request, Server, State, Time};
use crate::model_check::fixture::{Fixture, holder};
use crate::model_check::parts::{NOW, bmc_address};
use crate::model_check::setup::{Replacement, Setup};
use crate::workflow::repeat::{answers, supplied};

fn started(onto: Replacement) -> (Request, Journal) {
    let fixture = Fixture::new(Setup::DEAD_MASTER.onto(onto));
    let run = Journal::open(fixture.plan(), holder(), NOW);
    (fixture.request, run)
}

/// The agent and the command line have to agree.
#[track_caller]
fn stands_for(request: &Request, run: &Journal) -> bool {
    let refused = supplied(request, &run.plan).err().map(|found| found.code);
    let answered = answers(run, request, NOW);
    assert_eq!(refused, (!answered).then_some(Code::RunInProgress));
    answered
}

#[test]
fn a_run_stands_for_its_own_request_and_for_one_that_names_only_the_node() {
    use Replacement::*;
    for onto in [SameServer, Spare, NewServer] {
        let (own, run) = started(onto);
        let bare = Request {
            node: own.node.clone(),
            ..Request::default()
        };
        assert!(stands_for(&own, &run) && stands_for(&bare, &run));
    }
}

#[test]
fn a_reinstall_does_not_stand_for_another_server_under_the_same_name() {
    let (own, run) = started(Replacement::SameServer);
    let spare = Request {
        new: NewServer {
            with: Some(HostName::trusted("spare-2")),
            ..own.new.clone()
        },
        ..own.clone()
    };
    let renamed = Request {
        new: NewServer {
            name: Some(NodeName::trusted(own.node.as_str())),
            ..spare.new.clone()
        },
        ..spare.clone()
    };
    let row = |n| Request {
        inventory: vec![Server::new(
            HostName::trusted("spare-2"),
            bmc_address(n).parse().unwrap(),
        )],
        ..renamed.clone()
    };
    for other in [
        &spare,
        &renamed,
        &row(8),
        &started(Replacement::NewServer).0,
    ] {
        assert!(!stands_for(other, &run));
    }
    let mut same = row(8);
    same.inventory[0].bmc = run.plan.successor().unwrap().bmc.clone();
    assert!(stands_for(&same, &run));
}

#[test]
fn a_run_that_was_aborted_or_had_ended_before_answers_no_request() {
    let (own, mut run) = started(Replacement::SameServer);
    let later = Time(NOW.0 + 1);
    assert!(answers(&run, &own, later));
    run.state = State::Succeeded;
    assert!(answers(&run, &own, NOW) && !answers(&run, &own, later));
    run.state = State::Aborted;
    assert!(!answers(&run, &own, NOW));
}

#[test]
fn another_system_behind_the_same_bmc_is_another_server() {
    let (own, mut run) = started(Replacement::SameServer);
    let sled = |n: u8| {
        format!("redfish://bmc.test/redfish/v1/Systems/{n}")
            .parse()
            .ok()
    };
    run.plan.successor_mut().unwrap().bmc = sled(1).unwrap();
    let at = |n| Request {
        new: NewServer {
            bmc_address: sled(n),
            ..own.new.clone()
        },
        ..own.clone()
    };
    assert!(stands_for(&at(1), &run) && !stands_for(&at(2), &run));
}

#[test]
fn a_row_whose_address_was_corrected_still_names_its_run() {
    let (own, mut run) = started(Replacement::NewServer);
    let new = run.plan.successor_mut().unwrap();
    let with = HostName::trusted("spare-2");
    (new.host, new.name) = (with.clone(), NodeName::trusted("spare-2"));
    let stale = Server::new(with.clone(), bmc_address(9).parse().unwrap());
    assert_ne!(stale.bmc, new.bmc);
    let repeated = Request {
        node: own.node,
        inventory: vec![stale],
        new: NewServer {
            with: Some(with),
            ..NewServer::default()
        },
        ..Request::default()
    };
    assert!(stands_for(&repeated, &run));
}
