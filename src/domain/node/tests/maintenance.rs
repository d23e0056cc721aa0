//! The way back from maintenance, and two masters that are down together.

use crate::domain::objects::metal3::ROTATING;
use crate::domain::objects::patch;
use crate::engine::Move;
use crate::model::{Action, Change, Code, Done, Facts, Job, Note, State, Step};
use crate::model_check::asserts::{action, member, mentions, object, refusal, waits};
use crate::model_check::fixture::{Fixture, holder};
use crate::model_check::parts::NOW;
use crate::model_check::setup::Setup;

fn lose(facts: &mut Facts, name: &str) {
    member(facts, name).trouble = Some("no answer".into());
    object(&mut facts.nodes, name).ready = false;
}

#[test]
fn maintenance_ends_once_its_own_member_is_healthy() {
    let mut run = Fixture::new(Setup::HEALTHY_MASTER.doing(Job::Maintain))
        .start()
        .until(|run| run.journal.state == State::Maintenance);
    run.journal.note(Note::Done(Done::Maintenance), NOW);
    run.journal.take_over(holder(), NOW);
    let run = run
        .at(Step::Restore)
        .until(|run| run.journal.holds.is_empty());
    assert!(matches!(
        run.decide_if(|facts| lose(facts, "master-3")),
        Move::Done(..)
    ));
    waits(
        run.decide_if(|facts| member(facts, "master-2").trouble = Some("no answer".into())),
        "the member on master-2",
    );
}

#[test]
fn two_dead_masters_of_five_are_not_sent_to_a_recovery_that_would_refuse() {
    let mut f = Fixture::new(Setup::DEAD_MASTER.masters(5));
    lose(&mut f.survey.facts, "master-3");
    let next = refusal(&f, Code::EtcdSecondFault).next;
    mentions(&next, &["etcdctl member remove", "oc delete node master-3"]);
    assert!(!next.to_string().contains("recover"));
}

#[test]
fn a_host_that_an_aborted_rotation_left_detached_is_detached_again_for_the_fence() {
    let run = Fixture::new(Setup::DEAD_MASTER).start().at(Step::Fence);
    let decided = run.decide_if(|facts| {
        let host = object(&mut facts.hosts, "master-2");
        (host.detach_asked, host.detached) = (true, true);
        host.meta.annotations.insert(ROTATING.into(), "true".into());
    });
    assert!(matches!(action(decided), Action::Take(hold) if hold.change == Change::Detached));
    assert!(
        patch::detach()["metadata"]["annotations"]
            .get(ROTATING)
            .is_some_and(|mark| mark.is_null())
    );
}
