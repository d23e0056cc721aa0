//! When Ceph can spare a node, how its disks come back, and when it has recovered.

use crate::domain::ceph::checks::amended;
use crate::engine::Move;
use crate::model::{
    Action, Batch, Ceph, Code, Done, DrainOptions, Fact, Facts, Job, Kind, Note, Osd, Step, Time,
};
use crate::model_check::asserts::{action, mentions, no_finding, refusal, value, waits, warning};
pub use crate::model_check::ceph::{NAMESPACE, claim, healthy, volume};
use crate::model_check::fixture::{Fixture, Run};
use crate::model_check::parts::{NOW, root_hint};
use crate::model_check::setup::{Health, Replacement, Setup};
use crate::workflow::batch;

pub fn without_the_node() -> Ceph {
    let mut ceph = healthy();
    (ceph.osds[1].ready, ceph.mons[1].ready) = (false, false);
    ceph.draining = Some("rack1".into());
    ceph.held_back = Some("Rook protects the other failure domains".into());
    report(&mut ceph, "PG_DEGRADED");
    ceph
}

pub fn report(ceph: &mut Ceph, code: &str) {
    ceph.codes.insert(code.into(), "details".into());
}

pub fn show(facts: &mut Facts, ceph: Ceph) {
    facts.ceph = Fact::Present(vec![ceph]);
    facts.volumes = Fact::Present(vec![volume("pv-1", "worker-6", Some("data-1"))]);
}

pub fn fixture(setup: Setup, ceph: Ceph) -> Fixture {
    let mut f = Fixture::new(setup);
    show(&mut f.survey.facts, ceph);
    // While a dead node's server is on, Ceph is asked before it is powered off.
    f.world.power &= setup.health == Health::Alive;
    f
}

/// A spare takes the node's place, and the OSDs are left for later.
pub fn left_degraded() -> Fixture {
    let mut f = fixture(
        Setup::SET_WORKER.onto(Replacement::Spare),
        without_the_node(),
    );
    f.request.waivers.no_rebuild_storage = true;
    f
}

/// A run that has passed the installation, the last step to ask Ceph before the links.
pub fn start(f: Fixture) -> Run {
    let mut run = f.start().at(Step::Install);
    while run.journal.step() == Step::Install {
        run.make(run.decide_if(|facts| show(facts, without_the_node())));
    }
    run
}
pub type Trouble = (fn(&mut Ceph), &'static str);

/// What forbids taking a node or purging it, even once its own daemons are down.
pub const ELSEWHERE: [Trouble; 6] = [
    (|ceph| ceph.osds[2].ready = false, "OSD 2 in rack2 is down"),
    (|ceph| ceph.mons[0].ready = false, "mon"),
    (|ceph| ceph.checked = Some(Time(NOW.0 - 180)), "unknown"),
    (|ceph| ceph.checked = None, "never reported"),
    (|ceph| report(ceph, "error"), "unknown"),
    (|ceph| report(ceph, "OBJECT_UNFOUND"), "OBJECT_UNFOUND"),
];

const NOT_WHOLE: [Trouble; 4] = [
    (|ceph| report(ceph, "PG_DEGRADED"), "PG_DEGRADED"),
    (|ceph| report(ceph, "OSD_NEARFULL"), "OSD_NEARFULL"),
    (
        |ceph| ceph.held_back = Some("no budget".into()),
        "no budget",
    ),
    (|ceph| ceph.draining = Some("rack0".into()), "rack0"),
];

pub fn with(mut ceph: Ceph, trouble: fn(&mut Ceph)) -> Ceph {
    trouble(&mut ceph);
    ceph
}

#[test]
fn a_live_node_is_taken_only_from_a_whole_ceph() {
    for job in [Job::Replace, Job::Maintain, Job::TakeOut, Job::Remove] {
        let setup = Setup::LIVE_SET.doing(job);
        mentions(
            &warning(&fixture(setup, healthy()), Code::OdfOsds).evidence,
            &["OSD 1 (claim data-1)", "mon b"],
        );
        for (trouble, words) in ELSEWHERE.into_iter().chain(NOT_WHOLE) {
            let f = fixture(setup, with(healthy(), trouble));
            mentions(&refusal(&f, Code::CephUnhealthy).evidence, &[words]);
        }
    }
}

#[test]
fn a_late_scrub_only_warns_and_a_node_with_no_daemon_is_not_held_up() {
    let late = with(healthy(), |ceph| report(ceph, "PG_NOT_DEEP_SCRUBBED"));
    warning(&fixture(Setup::LIVE_SET, late), Code::CephWarning);
    no_finding(
        &fixture(Setup::HEALTHY_MASTER, without_the_node()),
        Code::CephUnhealthy,
    );
}

#[test]
fn a_ceph_that_cannot_be_read_is_not_no_ceph() {
    let mut f = Fixture::new(Setup::SET_WORKER);
    f.survey.facts.ceph = Fact::Unknown("cephclusters is forbidden".into());
    refusal(&f, Code::ClusterUnreadable);
}

#[test]
fn ceph_is_asked_again_before_the_cordon_each_eviction_and_the_power_off() {
    let mut run = fixture(Setup::LIVE_SET, healthy()).start().at(Step::Drain);
    let mut guarded = Vec::new();
    while !run.journal.old_server_is_fenced() {
        let decide = |ceph| run.decide_if(|facts| show(facts, ceph));
        let chosen = decide(without_the_node());
        if let Move::Act(permit) = &chosen
            && let Move::Wait(_) = decide(with(healthy(), NOT_WHOLE[0].0))
        {
            guarded.push(permit.action().to_string());
            for (trouble, words) in ELSEWHERE.into_iter().chain([NOT_WHOLE[3]]) {
                waits(decide(with(without_the_node(), trouble)), words);
            }
        }
        run.make(chosen);
    }
    mentions(&guarded.join("; "), &["cordon", "evict", "power"]);
}

#[test]
fn a_dead_node_is_replaced_on_its_own_disks_with_a_second_domain_down() {
    no_finding(
        &fixture(Setup::SET_WORKER, without_the_node()),
        Code::CephUnhealthy,
    );
    let f = fixture(Setup::SET_WORKER, with(without_the_node(), ELSEWHERE[0].0));
    mentions(
        &warning(&f, Code::CephUnhealthy).evidence,
        &["the last copy"],
    );
}

#[test]
fn a_mons_store_is_not_overwritten_while_the_others_have_no_quorum() {
    let f = fixture(Setup::SET_WORKER, with(without_the_node(), ELSEWHERE[1].0));
    mentions(
        &refusal(&f, Code::DataLoss).evidence,
        &["a mon's store", "1 of 3"],
    );
    let run = fixture(Setup::SET_WORKER, without_the_node())
        .start()
        .at(Step::Install);
    waits(
        run.decide_if(|facts| show(facts, with(without_the_node(), ELSEWHERE[1].0))),
        "a mon's store",
    );
}

#[test]
fn volumes_are_linked_before_the_labels_return() {
    let mut f = fixture(Setup::SET_WORKER, without_the_node());
    f.request.metadata.labels.insert(
        "cluster.ocs.openshift.io/openshift-storage".into(),
        String::new(),
    );
    let decorates = |chosen: &Move| matches!(chosen, Move::Act(permit) if matches!(permit.action(), Action::Decorate(target) if target.kind == Kind::Node));
    let mut run =
        start(f).until(|run| run.journal.step() == Step::Relink || decorates(&run.decide()));
    let Action::Relink(link) = action(run.decide()) else {
        panic!("{:?}", run.decide())
    };
    assert_eq!(
        (link.path.as_str(), link.device_id.as_str()),
        ("/mnt/local-storage/localblock/wwn-pv-1", "wwn-pv-1")
    );
    run.journal.note(Note::Done(Done::Linked(link.volume)), NOW);
    run.until(|run| decorates(&run.decide()));
}

#[test]
fn a_volume_is_never_linked_to_the_new_root_disk() {
    let mut f = fixture(Setup::SET_WORKER, without_the_node());
    value(&mut f.survey.facts.volumes)[0].device_id =
        Some(format!("scsi-{}", root_hint(6).serial_number.unwrap()));
    refusal(&f, Code::DataLoss);
    f.request.waivers.accept_data_loss = Some(Vec::new());
    let run = start(f).at(Step::Relink).at(Step::Finish);
    assert!(run.journal.done.contains(&Done::DiskGone("pv-1".into())));
}

#[test]
fn a_disk_is_never_guessed_from_its_kernel_name() {
    for device_id in [None, Some("../../sda".into())] {
        let mut f = fixture(Setup::SET_WORKER, without_the_node());
        value(&mut f.survey.facts.volumes)[0].device_id = device_id;
        mentions(
            &refusal(&f, Code::DataLoss).evidence,
            &["pv-1", "kernel name"],
        );
    }
}

fn awaiting(no_wait_storage: bool) -> Run {
    let mut f = fixture(Setup::SET_WORKER, without_the_node());
    f.request.waivers.no_wait_storage = no_wait_storage;
    let mut run = start(f).at(Step::Relink);
    run.journal
        .note(Note::Done(Done::Linked("pv-1".into())), NOW);
    run.at(Step::AwaitStorage)
}

#[test]
fn ceph_has_recovered_after_two_healthy_checks_since_the_last_osd_started() {
    let mut run = awaiting(false);
    let short: [Trouble; 4] = [
        (|ceph| drop(ceph.osds.pop()), "2 of its 3 OSDs"),
        (|ceph| drop(ceph.mons.pop()), "2 of its 3 mons"),
        (|ceph| ceph.left_out = vec!["9".into()], "leaves out"),
        (|ceph| ceph.osds[1].since = NOW, "next check"),
    ];
    for (trouble, words) in ELSEWHERE.into_iter().chain(NOT_WHOLE).chain(short) {
        waits(
            run.decide_if(|facts| show(facts, with(healthy(), trouble))),
            words,
        );
    }
    let earlier = with(healthy(), |ceph| ceph.checked = Some(Time(NOW.0 - 60)));
    waits(
        run.decide_past_notes(|facts| show(facts, earlier.clone())),
        "next check",
    );
    assert!(matches!(
        run.decide_if(|facts| show(facts, healthy())),
        Move::Done(..)
    ));
    let restarted = with(healthy(), |ceph| ceph.osds[0].since = Time(NOW.0 - 30));
    waits(
        run.decide_past_notes(|facts| show(facts, restarted.clone())),
        "next check",
    );
}

#[test]
fn no_wait_storage_still_waits_for_the_nodes_own_osds() {
    let run = awaiting(true);
    waits(
        run.decide_if(|facts| show(facts, without_the_node())),
        "OSD 1",
    );
    let up = with(without_the_node(), |ceph| ceph.osds[1].ready = true);
    assert!(matches!(
        run.decide_if(|facts| show(facts, up)),
        Move::Done(..)
    ));
}

#[test]
fn one_failed_osd_does_not_excuse_stopping_the_nodes_others_while_data_is_degraded() {
    let mut ceph = without_the_node();
    no_finding(&fixture(Setup::LIVE_SET, ceph.clone()), Code::CephUnhealthy);
    ceph.osds.push(Osd {
        id: "3".into(),
        ..healthy().osds[1].clone()
    });
    mentions(
        &refusal(&fixture(Setup::LIVE_SET, ceph.clone()), Code::CephUnhealthy).evidence,
        &["PG_DEGRADED"],
    );
    ceph.codes = [("OSD_DOWN".into(), String::new())].into();
    no_finding(&fixture(Setup::LIVE_SET, ceph), Code::CephUnhealthy);
}

#[test]
fn an_amendment_that_changes_what_becomes_of_the_osds_says_so() {
    let mut f = fixture(Setup::SET_WORKER, without_the_node());
    let kept = f.plan();
    f.request.new.name = Some("renamed".parse().unwrap());
    (
        f.request.waivers.trust_name,
        f.request.waivers.no_rebuild_storage,
    ) = (true, true);
    let (renamed, mut out) = (f.plan(), f.assess());
    assert_eq!(
        (&renamed.steps, &renamed.storage().unwrap().links),
        (&kept.steps, &kept.storage().unwrap().links)
    );
    out.findings.clear();
    amended(&mut out, &f.survey, &kept);
    mentions(&out.findings[0].evidence, &["do not come back"]);
    let on_a_spare = left_degraded().plan();
    out.plan = Some(kept);
    amended(&mut out, &f.survey, &on_a_spare);
    assert!(out.blocked());
}

#[test]
fn a_batch_that_brings_no_node_back_takes_only_one_that_has_ceph() {
    let f = fixture(Setup::LIVE_SET.doing(Job::Remove), healthy());
    let blocked = |each, count| {
        let nodes = f.survey.facts.nodes.all().unwrap().iter().take(count);
        batch::assess(
            Batch::of(each, DrainOptions::default()),
            &f.survey,
            nodes.map(|node| (node, f.assess())).collect(),
        )
        .blocked()
    };
    assert_eq!(
        [
            blocked(Job::Remove, 1),
            blocked(Job::Remove, 2),
            blocked(Job::Drain, 2),
            blocked(Job::Replace, 2)
        ],
        [false, true, true, false]
    );
}
