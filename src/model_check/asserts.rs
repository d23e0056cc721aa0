//! What the rule tests share. Each starts from the simulated cluster, changes one thing, and sees
//! what is decided.

use super::fixture::{Fixture, Run};
use super::parts::NOW;
use crate::domain::survey::assessment::Assessment;
use crate::engine::Move;
use crate::model::{
    Action, Code, Fact, Facts, Finding, Guard, Host, Member, Object, Severity, Situation, TAKEN_OUT,
};
use crate::run::permit::permit;

pub fn value<T>(fact: &mut Fact<T>) -> &mut T {
    match fact {
        Fact::Present(value) => value,
        Fact::Absent | Fact::Unknown(_) => panic!("the fixture lacks this fact"),
    }
}

pub fn object<'a, T: Object>(fact: &'a mut Fact<Vec<T>>, name: &str) -> &'a mut T {
    let found = value(fact)
        .iter_mut()
        .find(|object| object.meta().name == name);
    found.unwrap_or_else(|| panic!("the fixture has no {name}"))
}

pub fn member<'a>(facts: &'a mut Facts, name: &str) -> &'a mut Member {
    let mut members = value(&mut facts.etcd).members.iter_mut();
    members
        .find(|member| member.name.as_ref().is_some_and(|own| own.as_str() == name))
        .unwrap()
}

#[track_caller]
pub fn finding(assessment: Assessment, code: Code, severity: Severity) -> Finding {
    let all = &assessment.findings;
    assert_eq!(
        assessment.blocked(),
        severity == Severity::Blocker,
        "{all:#?}"
    );
    let found = all
        .iter()
        .find(|f| f.code == code && f.severity == severity);
    found
        .unwrap_or_else(|| panic!("no {code} in {all:#?}"))
        .clone()
}

#[track_caller]
pub fn refusal(fixture: &Fixture, code: Code) -> Finding {
    finding(fixture.assess(), code, Severity::Blocker)
}

#[track_caller]
pub fn warning(fixture: &Fixture, code: Code) -> Finding {
    finding(fixture.assess(), code, Severity::Warning)
}

#[track_caller]
pub fn no_finding(fixture: &Fixture, code: Code) {
    let all = fixture.assess().findings;
    assert!(all.iter().all(|finding| finding.code != code), "{all:#?}");
}

/// The host of the master that is replaced.
pub fn old_host(fixture: &mut Fixture) -> &mut Host {
    object(&mut fixture.survey.facts.hosts, "master-2")
}

#[track_caller]
pub fn mentions(text: &(impl ToString + ?Sized), parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text:?}");
    }
}

#[track_caller]
pub fn waits(chosen: Move, part: &str) {
    match chosen {
        Move::Wait(why) => mentions(&why, &[part]),
        other => panic!("expected a wait, got {other:?}"),
    }
}

#[track_caller]
pub fn blocks(chosen: Move, code: Code) -> Finding {
    match chosen {
        Move::Blocked(finding) if finding.code == code => finding,
        other => panic!("expected {code}, got {other:?}"),
    }
}

#[track_caller]
pub fn action(chosen: Move) -> Action {
    match chosen {
        Move::Act(permit) => permit.action().clone(),
        other => panic!("expected an action, got {other:?}"),
    }
}

/// Asserts that `action` gets no permit, and that it gets one once `guard` is taken out.
#[track_caller]
pub fn assert_needs(guard: Guard, action: Action, s: Situation) {
    assert!(permit(action.clone(), s).is_err(), "{action}");
    TAKEN_OUT.set(Some(guard));
    let unguarded = permit(action, s);
    TAKEN_OUT.set(None);
    unguarded.unwrap();
}

impl Run {
    /// The first move that is more than a note in the journal, with `change` made to the facts.
    pub fn decide_past_notes(&mut self, change: impl Fn(&mut Facts)) -> Move {
        loop {
            match self.decide_if(&change) {
                note @ Move::Record(_) => note.record(&mut self.journal, NOW),
                other => return other,
            }
        }
    }

    #[track_caller]
    pub fn before(self, wanted: impl Fn(&Action) -> bool) -> Self {
        self.until(|run| matches!(run.decide(), Move::Act(permit) if wanted(permit.action())))
    }

    /// Walks to the end, and gives the actions on the way.
    #[track_caller]
    pub fn rest(self) -> Vec<Action> {
        let actions = std::cell::RefCell::new(Vec::new());
        self.until(|run| {
            let over = run.journal.state.over();
            if !over && let Move::Act(permit) = run.decide() {
                actions.borrow_mut().push(permit.action().clone());
            }
            over
        });
        actions.into_inner()
    }
}
