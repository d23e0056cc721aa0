//! Two nodes with fencing. The simulated world has no Pacemaker, so each rule is given its facts.

use super::parse;
use crate::domain::objects::ETCD_NAMESPACE;
use crate::engine::Move;
use crate::journal::format;
use crate::model::{
    AMENDMENT_ANNOTATION, Action, Code, Fact, Facts, FencingSecret, Journal, Kind, Login, NodeName,
    Pacemaker, PacemakerNode, Power, RUN_ANNOTATION, Secret, Step, Time, Version,
};
use crate::model_check::asserts::{
    action, blocks, member, mentions, object, refusal, value, waits, warning,
};
use crate::model_check::fixture::{Fixture, Run};
use crate::model_check::parts::{NOW, meta};
use crate::model_check::setup::{Replacement, Setup};

/// Turns three masters into two, of which Pacemaker has fenced the second.
fn as_pair(facts: &mut Facts) {
    value(&mut facts.nodes).retain(|node| node.meta.name != "master-3");
    value(&mut facts.etcd).members.retain(|member| {
        member
            .name
            .as_ref()
            .is_some_and(|name| name.as_str() == "master-1")
    });
    value(&mut facts.etcd_operator).handed_over = true;
    value(&mut facts.etcd_secrets).push(Secret {
        meta: meta(
            Kind::Secret,
            ETCD_NAMESPACE,
            "fencing-credentials-master-1",
            0,
        ),
    });
    let node = |name, online| PacemakerNode {
        name: NodeName::trusted(name),
        online,
        unclean: false,
        can_be_fenced: true,
    };
    facts.pacemaker = Fact::Present(Pacemaker {
        updated: NOW,
        unmet: Vec::new(),
        nodes: vec![node("master-1", true), node("master-2", false)],
    });
}

fn pair(replacement: Replacement) -> Fixture {
    let mut f = Fixture::new(Setup::DEAD_MASTER.onto(replacement));
    f.survey.profile.topology = "DualReplica".into();
    f.at_bmc = |system| system.status.power = Power::Off;
    as_pair(&mut f.survey.facts);
    f
}

/// An ordinary run that has reached `reached`, with a pair's plan that stands at `step`.
fn run_at(replacement: Replacement, reached: Step, step: Step) -> Run {
    let plan = pair(replacement).plan();
    let mut run = Fixture::new(Setup::DEAD_MASTER.onto(replacement))
        .start()
        .at(reached);
    let finished = plan
        .steps
        .iter()
        .filter(|own| plan.steps.needs(step, *own))
        .collect();
    run.journal = Journal {
        plan,
        finished,
        ..run.journal
    };
    run
}

fn decide(run: &Run, change: impl FnOnce(&mut Facts)) -> Move {
    run.decide_if(|facts| {
        as_pair(facts);
        change(facts)
    })
}

fn written(run: &Run, address: String) -> Fact<FencingSecret> {
    let mut meta = meta(
        Kind::Secret,
        ETCD_NAMESPACE,
        "fencing-credentials-master-2",
        0,
    );
    meta.annotations = [
        (RUN_ANNOTATION.into(), run.journal.plan.run.to_string()),
        (AMENDMENT_ANNOTATION.into(), "0".into()),
    ]
    .into();
    Fact::Present(FencingSecret { meta, address })
}

fn current(run: &Run) -> Fact<FencingSecret> {
    written(
        run,
        parse::address(&run.journal.plan.successor().unwrap().bmc),
    )
}

#[test]
fn a_pairs_plan_changes_no_member_and_is_stored_as_one() {
    let run = pair(Replacement::NewServer).start();
    let (plan, etcd) = (&run.journal.plan, run.journal.plan.etcd().unwrap());
    assert!(etcd.remove.is_empty() && !etcd.quorum_override);
    assert!(
        !plan
            .steps
            .iter()
            .any(|step| [Step::RemoveMember, Step::Redeploy].contains(&step))
    );
    assert!(
        format::read(&format::write(&run.journal))
            .unwrap()
            .plan
            .is_in_pair()
    );
}

#[test]
fn a_pair_that_the_operator_would_not_complete_is_refused_with_the_procedure() {
    let changes: [fn(&mut Fixture); 3] = [
        |f| f.survey.profile.identity.version = Version(4, 21),
        |f| value(&mut f.survey.facts.etcd_operator).handed_over = false,
        |f| f.survey.facts.pacemaker = Fact::Absent,
    ];
    for change in changes {
        let mut f = pair(Replacement::SameServer);
        change(&mut f);
        mentions(
            &refusal(&f, Code::TopologyUnsupported).next,
            &["Replacing control plane nodes"],
        );
    }
}

#[test]
fn a_node_that_pacemaker_has_not_put_out_is_refused() {
    let mut f = pair(Replacement::SameServer);
    value(&mut f.survey.facts.pacemaker).nodes[1].unclean = true;
    mentions(
        &refusal(&f, Code::VoterUnfenced).next,
        &["pcs stonith confirm master-2"],
    );
    // The report's pod may have been lost with the node, and etcd is evidence enough.
    value(&mut f.survey.facts.pacemaker).updated = Time(NOW.0 - 600);
    f.plan();
    f.survey.facts.etcd = Fixture::new(Setup::DEAD_MASTER).survey.facts.etcd;
    refusal(&f, Code::VoterUnfenced);
}

#[test]
fn what_would_fail_the_fencing_job_is_found_beforehand() {
    let mut f = pair(Replacement::NewServer);
    f.request.bmc.login = Login::new("admin", "pa$$ word").ok();
    mentions(&refusal(&f, Code::FencingUnfit).evidence, &["shell"]);
    f.request.bmc.login = Login::new("admin", "pass*word").ok();
    mentions(&warning(&f, Code::FencingUnfit).evidence, &["shell"]);
    value(&mut f.survey.facts.etcd_secrets).pop();
    mentions(
        &refusal(&f, Code::FencingUnfit).evidence,
        &["fencing-credentials-master-1"],
    );
    mentions(
        &warning(&pair(Replacement::Spare), Code::FencingUnfit).next,
        &["--new-name master-2"],
    );
}

#[test]
fn a_server_that_is_on_is_never_powered_off_and_stops_the_run() {
    for onto in [Replacement::NewServer, Replacement::SameServer] {
        let mut f = pair(onto);
        f.at_bmc = |system| system.status.power = Power::On;
        refusal(&f, Code::ServerPoweredOn);
        for step in [Step::Fence, Step::ReleasePods, Step::DeleteOld] {
            let decided = decide(&run_at(onto, Step::RemoveMember, step), |facts| {
                value(&mut facts.server).power = Power::On;
                object(&mut facts.hosts, "master-2").cleans_disks = false;
            });
            blocks(decided, Code::ServerPoweredOn);
        }
    }
}

#[test]
fn an_amendment_before_the_installation_goes_back_to_the_host() {
    for step in [Step::UpdateFencing, Step::Install] {
        let mut journal = run_at(Replacement::NewServer, Step::Install, step).journal;
        journal.amend(journal.plan.clone(), "", false, NOW);
        assert_eq!(journal.step(), Step::CreateHost);
    }
}

#[test]
fn nothing_is_deleted_once_the_old_node_has_rejoined() {
    let run = run_at(Replacement::SameServer, Step::RemoveMember, Step::DeleteOld);
    let ready = |facts: &mut Facts| object(&mut facts.hosts, "master-2").cleans_disks = false;
    assert!(matches!(action(decide(&run, ready)), Action::DeleteOld(_)));
    let rejoined = |facts: &mut Facts| {
        ready(facts);
        let mut learner = member(facts, "master-1").clone();
        (learner.name, learner.learner) = (Some(NodeName::trusted("master-2")), true);
        value(&mut facts.etcd).members.push(learner);
    };
    blocks(decide(&run, rejoined), Code::TargetRecovered);
    let online = |facts: &mut Facts| {
        ready(facts);
        value(&mut facts.pacemaker).nodes[1].online = true;
    };
    waits(decide(&run, online), "is online");
}

#[test]
fn no_node_is_installed_or_let_in_under_a_stale_fencing_address() {
    for step in [Step::Install, Step::ApproveCsrs] {
        let mut run = run_at(Replacement::NewServer, step, step);
        run.journal.holds.clear();
        let writes = |secret: Fact<FencingSecret>| {
            let decided = decide(&run, |facts| facts.fencing = secret);
            matches!(decided, Move::Act(permit) if matches!(permit.action(), Action::WriteFencingSecret { .. }))
        };
        assert!(
            writes(Fact::Absent)
                && writes(written(
                    &run,
                    "redfish+https://old/redfish/v1/Systems/1".into()
                ))
        );
        assert!(!writes(current(&run)));
    }
}

#[test]
fn the_run_waits_until_both_nodes_are_online_and_can_be_fenced() {
    let run = run_at(Replacement::NewServer, Step::Finish, Step::AwaitPair);
    let with = |change: fn(&mut Pacemaker)| {
        decide(&run, |facts| {
            facts.fencing = current(&run);
            object(&mut facts.nodes, "master-2").meta.created = Time(NOW.0 - 60);
            let report = value(&mut facts.pacemaker);
            report.nodes[1].online = true;
            change(report);
        })
    };
    assert!(matches!(with(|_| {}), Move::Done(..)));
    waits(
        with(|report| report.updated = Time(NOW.0 - 90)),
        "waiting for a report",
    );
    waits(
        with(|report| report.nodes[1].online = false),
        "master-2 is not online",
    );
    waits(
        with(|report| report.nodes[0].can_be_fenced = false),
        "cannot fence master-1",
    );
    waits(
        with(|report| report.unmet.push("InService".into())),
        "is not InService",
    );
}
