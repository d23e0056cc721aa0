//! What Ceph's health, pools and mons show, and its pods do not.

use super::guards::{fixture, healthy, left_degraded, report, show, with, without_the_node};
use crate::domain::ceph::guards::mon_address_kept;
use crate::engine::Move;
use crate::model::{Action, Ceph, CephPool, Code, Job, Kind, Osd, Step, Time};
use crate::model_check::asserts::{mentions, no_finding, refusal, value, waits, warning};
use crate::model_check::fixture::Run;
use crate::model_check::parts::NOW;
use crate::model_check::setup::Setup;

fn pool(redundancy: usize) -> CephPool {
    CephPool {
        name: "scratch".into(),
        redundancy,
        ..CephPool::default()
    }
}

#[test]
fn a_pool_with_one_copy_is_lost_with_the_server_and_kept_with_its_disks() {
    let mut f = left_degraded();
    value(&mut f.survey.facts.ceph)[0].pools = vec![pool(2)];
    no_finding(&f, Code::DataLoss);
    value(&mut f.survey.facts.ceph)[0].pools = vec![pool(0)];
    assert_eq!(refusal(&f, Code::DataLoss).losses, ["pool:scratch"]);
    no_finding(
        &fixture(
            Setup::SET_WORKER,
            with(without_the_node(), |ceph| ceph.pools = vec![pool(0)]),
        ),
        Code::DataLoss,
    );
}

#[test]
fn data_at_risk_is_a_second_fault_though_every_other_pod_is_ready() {
    for code in ["PG_AVAILABILITY", "PG_DAMAGED", "OBJECT_UNFOUND"] {
        let mut f = left_degraded();
        report(&mut value(&mut f.survey.facts.ceph)[0], code);
        mentions(&refusal(&f, Code::DataLoss).evidence, &["last copy", code]);
    }
}

#[test]
fn a_mons_store_is_overwritten_only_after_a_fresh_answer_from_ceph() {
    let silent: fn(&mut Ceph) = |ceph| report(ceph, "error");
    assert_eq!(
        refusal(
            &fixture(Setup::SET_WORKER, with(without_the_node(), silent)),
            Code::DataLoss
        )
        .losses,
        ["mon:b"]
    );
    let run = fixture(Setup::SET_WORKER, without_the_node())
        .start()
        .at(Step::Install);
    for trouble in [silent, |ceph| ceph.checked = Some(Time(NOW.0 - 600))] {
        waits(
            run.decide_if(|facts| show(facts, with(without_the_node(), trouble))),
            "a mon's store",
        );
    }
}

#[test]
fn a_silent_kubelet_does_not_show_that_its_daemons_are_down() {
    let another_in_maintenance = with(without_the_node(), |ceph| {
        (ceph.mons[0].ready, ceph.osds[0].ready) = (false, false)
    });
    let mut f = fixture(
        Setup::SET_WORKER.doing(Job::Maintain),
        another_in_maintenance.clone(),
    );
    f.world.power = true;
    mentions(
        &refusal(&f, Code::CephUnhealthy).evidence,
        &["its server is on", "1 of 3 mons"],
    );

    // The other node goes into maintenance after the plan.
    show(&mut f.survey.facts, without_the_node());
    let mut run = f.start().at(Step::ShutDown);
    let decide = |run: &Run| run.decide_if(|facts| show(facts, without_the_node()));
    while !matches!(decide(&run), Move::Act(permit) if matches!(permit.action(), Action::ShutDown { .. }))
    {
        run.make(decide(&run));
    }
    waits(
        run.decide_if(|facts| show(facts, another_in_maintenance)),
        "may still depend",
    );
}

#[test]
fn a_long_dead_osd_holds_nothing_up_while_all_data_is_clean() {
    let mut ceph = healthy();
    ceph.osds.push(Osd {
        id: "3".into(),
        ready: false,
        since: Time(NOW.0 - 86_400),
        ..ceph.osds[2].clone()
    });
    mentions(
        &warning(&fixture(Setup::LIVE_SET, ceph.clone()), Code::CephWarning).evidence,
        &["OSD 3 is down"],
    );
    report(&mut ceph, "PG_DEGRADED");
    refusal(&fixture(Setup::LIVE_SET, ceph), Code::CephUnhealthy);
}

#[test]
fn a_mon_on_host_networking_needs_its_address() {
    let f = fixture(
        Setup::SET_WORKER,
        with(without_the_node(), |ceph| {
            ceph.mons[1].address = Some([192, 0, 2, 6].into())
        }),
    );
    let plan = f.plan();
    assert_eq!(mon_address_kept(&plan, &[[192, 0, 2, 6].into()]), None);
    let mut moved = f;
    moved.request.new.network_data = Some(
        "interfaces: [{name: eno1, type: ethernet, ipv4: {enabled: true, address: [{ip: 192.0.2.66, prefix-length: 24}]}}]\n\
         routes: {config: [{destination: 0.0.0.0/0, next-hop-address: 192.0.2.254, next-hop-interface: eno1}]}".into(),
    );
    mentions(
        &refusal(&moved, Code::AddressUnfit).evidence,
        &["host networking at 192.0.2.6,", "192.0.2.66"],
    );
}

#[test]
fn a_second_ceph_cluster_on_the_node_needs_consent() {
    let mut f = fixture(Setup::LIVE_SET, healthy());
    value(&mut f.survey.facts.ceph).push(Ceph {
        namespace: "other".into(),
        ..healthy()
    });
    assert_eq!(refusal(&f, Code::StorageUnfit).losses, ["ceph:other"]);
}

#[test]
fn a_dead_nodes_osd_is_rebuilt_though_ceph_has_recovered_without_it() {
    let rebalanced = || {
        with(healthy(), |ceph| {
            (ceph.osds[1].ready, ceph.left_out) = (false, vec!["1".into()])
        })
    };
    let mut f = left_degraded();
    show(&mut f.survey.facts, rebalanced());
    assert_eq!(f.plan().ceph().unwrap().osds.len(), 1);
    let run = f
        .start()
        .before(|action| matches!(action, Action::DeleteOld(old) if old.kind == Kind::Node));
    crate::model_check::asserts::action(run.decide_if(|facts| show(facts, rebalanced())));
}
