//! Nodes that are away: taken out, or in maintenance.

use crate::domain::bmc::sources::{self, HostSecrets, Named};
use crate::domain::node::leftovers;
use crate::domain::objects::patch::pause_reason;
use crate::domain::survey::chain;
use crate::domain::survey::references::Links;
use crate::model::{
    Action, BmcAddress, Code, Done, Fact, Facts, Host, Job, Kind, NodeName, Note, Operator, Role,
    RunId, Severity, State, Step, Target, Uid,
};
use crate::model_check::asserts::{
    action, blocks, finding, mentions, no_finding, object, refusal, value, waits, warning,
};
use crate::model_check::fixture::Fixture;
use crate::model_check::parts::NOW;
use crate::model_check::setup::{Health, Replacement, Setup};
use crate::model_check::world::{Id, Node as WorldNode, System as Os};
use crate::service::{may_abort, may_end_maintenance};

const MASTER_OUT: Setup = Setup::DEAD_MASTER.taken_out();

#[test]
fn a_master_that_goes_away_warns_only_if_etcd_then_has_no_voter_to_spare() {
    for job in [Job::TakeOut, Job::Maintain] {
        warning(
            &Fixture::new(Setup::HEALTHY_MASTER.doing(job)),
            Code::EtcdNoRedundancy,
        );
        no_finding(
            &Fixture::new(Setup::HEALTHY_MASTER.masters(5).doing(job)),
            Code::EtcdNoRedundancy,
        );
    }
}

#[test]
fn the_login_of_a_dead_bmc_is_kept_for_the_way_back() {
    let assessment = Fixture::new(
        Setup::DEAD_MASTER
            .health(Health::Unplugged)
            .doing(Job::TakeOut),
    )
    .assess();
    assert!(assessment.credentials.old.is_some());
    assert!(assessment.plan.unwrap().kept().unwrap().bmc.is_some());
}

#[test]
fn a_node_comes_back_with_its_labels_nic_and_disk_and_no_override() {
    let (fixture, whole) = (
        Fixture::new(MASTER_OUT),
        Fixture::new(Setup::DEAD_MASTER).plan(),
    );
    let plan = fixture.plan();
    let (new, expected) = (plan.successor().unwrap(), whole.successor().unwrap());
    assert_eq!(
        (&new.labels, new.boot_mac, &new.root, plan.role),
        (
            &expected.labels,
            expected.boot_mac,
            &expected.root,
            Role::Master
        )
    );
    no_finding(&fixture, Code::ManualAttempt);
    let actions = fixture.start().rest();
    let is_override = |action: &Action| matches!(action, Action::Take(hold) if matches!(hold.change, crate::model::Change::QuorumOverride { .. }));
    assert!(!actions.iter().any(is_override));
    assert!(
        actions
            .iter()
            .any(|action| matches!(action, Action::ForceRedeployment { .. }))
    );
    assert!(matches!(actions.last(), Some(Action::Forget(_))));
}

#[test]
fn an_old_server_that_has_booted_again_is_drained_and_its_node_gets_the_kept_labels() {
    let mut fixture = Fixture::new(Setup::SET_WORKER.taken_out());
    let world = &mut fixture.world;
    (world.power, world.system, world.old_node) = (true, Os::Sound, Some(WorldNode::new(Id::Old)));
    fixture.survey.facts = fixture.scene.facts(&fixture.world);
    object(&mut fixture.survey.facts.nodes, "worker-6")
        .meta
        .labels
        .clear();
    mentions(
        &leftovers::gaps(&Links::of(&fixture.survey.facts))[0].evidence,
        &["1h00m ago", "registered a Node again"],
    );
    let plan = fixture.plan();
    assert!(plan.steps.contains(Step::Drain) && plan.steps.contains(Step::Fence));
    assert_eq!(
        plan.successor().unwrap().labels["example.test/storage"],
        "fast"
    );
}

#[test]
fn an_unknown_server_that_is_on_at_the_old_address_is_not_assumed_off() {
    let mut fixture = Fixture::new(MASTER_OUT.new_board().onto(Replacement::Spare));
    fixture.request.old.new_board = false;
    warning(&fixture, Code::FenceAttested);
    fixture.world.power = true;
    mentions(
        &refusal(&fixture, Code::BmcWrongServer).next,
        &["--new-board"],
    );
}

#[test]
fn a_node_that_is_out_cannot_be_taken_out_removed_or_maintained() {
    for job in [Job::TakeOut, Job::Remove, Job::Maintain] {
        let fixture = Fixture::new(Setup::SET_WORKER.taken_out().doing(job));
        mentions(
            &refusal(&fixture, Code::NodeTakenOut).next,
            &["take-out worker-6 --forget"],
        );
    }
}

#[test]
fn no_other_node_gets_the_name_of_one_that_is_out() {
    let mut fixture = Fixture::new(Setup::SET_WORKER);
    fixture.survey.facts.taken_out = Fixture::new(MASTER_OUT).survey.facts.taken_out;
    value(&mut fixture.survey.facts.taken_out)[0].name = NodeName::trusted("away");
    fixture.plan();
    fixture.request.new.name = Some(NodeName::trusted("away"));
    fixture.request.waivers.trust_name = true;
    mentions(&refusal(&fixture, Code::NameTaken).evidence, &["taken out"]);
}

#[test]
fn a_record_that_cannot_be_read_or_listed_blocks_the_way_back() {
    let mut fixture = Fixture::new(MASTER_OUT);
    value(&mut fixture.survey.facts.taken_out)[0].former = Err("it is not JSON".into());
    refusal(&fixture, Code::RecordDamaged);
    let mut fixture = Fixture::new(Setup::SET_WORKER);
    fixture.survey.facts.taken_out = Fact::default();
    refusal(&fixture, Code::ClusterUnreadable);
}

#[test]
fn maintenance_needs_a_bmc_and_never_offers_to_assume_it_off() {
    let mut fixture = Fixture::new(
        Setup::DEAD_MASTER
            .health(Health::Unplugged)
            .doing(Job::Maintain),
    );
    fixture.request.old.assume_off = false;
    assert!(
        !refusal(&fixture, Code::BmcUnreachable)
            .next
            .to_string()
            .contains("--assume-off")
    );
}

#[test]
fn a_live_node_is_asked_to_shut_down_and_only_a_crashed_one_is_forced() {
    for (setup, forced) in [(Setup::LIVE_SET, false), (Setup::SET_WORKER, true)] {
        let run = Fixture::new(setup.doing(Job::Maintain))
            .start()
            .before(|action| matches!(action, Action::ShutDown { .. }));
        assert_eq!(action(run.decide()), Action::ShutDown { forced });
        assert!(run.journal.plan.slot.starts_with("node-"));
    }
}

#[test]
fn a_server_in_maintenance_stays_off_until_done_is_given() {
    let mut run = Fixture::new(Setup::HEALTHY_MASTER.doing(Job::Maintain))
        .start()
        .at(Step::ShutDown);
    assert!(may_end_maintenance(&run.journal).is_err());
    run = run.until(|run| !run.world.power);
    waits(
        run.decide_if(|facts| object(&mut facts.nodes, "master-2").ready = true),
        "not Ready",
    );
    run = run.until(|run| run.journal.state == State::Maintenance);
    assert_eq!(
        may_abort(&run.journal, false).unwrap_err().code,
        Code::NodeInMaintenance
    );
    assert!(!run.journal.committed && may_abort(&run.journal, true).is_ok());

    run.journal.note(Note::Done(Done::Maintenance), NOW);
    let mut run = run.at(Step::PowerOn);
    run.world.trouble.bmc_moved = true;
    mentions(
        &blocks(run.decide(), Code::BmcWrongServer).next,
        &["abort --forget", "--new-board"],
    );
}

#[test]
fn every_degraded_operator_is_named() {
    let mut fixture = Fixture::new(Setup::DEAD_MASTER);
    let operator = |n| Operator {
        name: format!("operator-{n}"),
        ..Operator::default()
    };
    value(&mut fixture.survey.facts.operators).extend((1..=9).map(operator));
    mentions(
        &finding(fixture.assess(), Code::OperatorUnwell, Severity::Warning).evidence,
        &["operator-9."],
    );
}

#[test]
fn the_record_names_every_evicted_pod_once() {
    let mut journal = Fixture::new(Setup::LIVE_SET).start().journal;
    let pod = |n| Target {
        kind: Kind::Pod,
        namespace: "shop".into(),
        name: format!("web-{n}"),
        uid: Uid::default(),
    };
    for left in (1..=200).rev() {
        journal.intend(
            Step::Drain,
            &Action::Evict((1..=left).map(pod).collect()),
            &[],
            NOW,
        );
    }
    let [entry] = &journal.entries[..] else {
        panic!("{}", journal.entries.len())
    };
    mentions(&entry.text, &["web-1,", "web-200"]);
}

#[test]
fn maintenance_does_not_rely_on_the_pause_of_another_run() {
    let mut fixture = Fixture::new(Setup::LIVE_SET.doing(Job::Maintain));
    let mut run = Fixture::new(Setup::LIVE_SET.doing(Job::Maintain))
        .start()
        .at(Step::Pause);
    let borrow = |facts: &mut Facts| {
        value(&mut facts.health_checks)
            .iter_mut()
            .for_each(|check| check.paused_by = vec![pause_reason(&RunId::trusted("other"))])
    };
    blocks(run.decide_past_notes(borrow), Code::RunInProgress);
    borrow(&mut fixture.survey.facts);
    mentions(&refusal(&fixture, Code::RunInProgress).evidence, &["other"]);
}

#[test]
fn a_server_that_was_powered_on_meanwhile_is_not_called_off() {
    let mut run = Fixture::new(Setup::LIVE_SET.doing(Job::Maintain))
        .start()
        .at(Step::Maintenance);
    run.world.power = true;
    blocks(run.decide(), Code::ServerPoweredOn);
    run.journal.note(Note::Done(Done::Maintenance), NOW);
    assert!(may_abort(&run.at(Step::Restore).journal, false).is_err());
}

#[test]
fn the_server_of_a_node_that_is_out_is_not_free() {
    let mut fixture = Fixture::new(Setup::SET_WORKER.onto(Replacement::NewServer));
    fixture.survey.facts.taken_out = Fixture::new(MASTER_OUT).survey.facts.taken_out;
    let record = &mut value(&mut fixture.survey.facts.taken_out)[0];
    record.name = NodeName::trusted("away");
    let mac = fixture.plan().successor().unwrap().boot_mac;
    let former = value(&mut fixture.survey.facts.taken_out)[0]
        .former
        .as_mut()
        .unwrap();
    former.node = None;
    former.host = Some(Host {
        boot_mac: Some(mac),
        ..Host::default()
    });
    mentions(
        &refusal(&fixture, Code::BmcWrongServer).evidence,
        &["belongs to away"],
    );
}

#[test]
fn a_take_out_that_was_given_up_leaves_the_node_as_it_is() {
    let mut fixture = Fixture::new(Setup::LIVE_SET.doing(Job::Maintain));
    fixture.survey.facts.taken_out = Fixture::new(Setup::SET_WORKER.taken_out())
        .survey
        .facts
        .taken_out;
    no_finding(&fixture, Code::NodeTakenOut);
    mentions(
        &leftovers::gaps(&Links::of(&fixture.survey.facts))[0].next,
        &["--forget"],
    );
}

#[test]
fn a_bare_address_is_still_redfish_on_the_way_back() {
    let mut fixture = Fixture::new(MASTER_OUT);
    let bare: BmcAddress = fixture
        .plan()
        .successor()
        .unwrap()
        .bmc
        .authority()
        .parse()
        .unwrap();
    value(&mut fixture.survey.facts.taken_out)[0]
        .former
        .as_mut()
        .unwrap()
        .kept
        .bmc = Some(bare.clone());
    let chain = chain::resolve(&fixture.request.node, &fixture.survey.facts)
        .unwrap()
        .former();
    let none = HostSecrets::default();
    let (old, _) = sources::endpoints(&fixture.request, &chain, Named::default(), (&none, &none));
    assert_eq!(old.unwrap().address, bare);
}
