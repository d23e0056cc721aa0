//! What a repeated `recover` or `restore` may change.

use crate::domain::recovery::guards::Scene;
use crate::domain::recovery::steps::next;
use crate::model::{
    ApiServer, Code, Job, Milestone, Reach, Recovery, RecoveryRequest, Severity, Turn,
};
use crate::model_check::parts::NOW;
use crate::model_check::recovery::world::{ALIVE, OFF, World, name, plan};
use crate::workflow::recovery::amend::{Amendment, RecoveryFlags, amend};
use crate::workflow::recovery::delegated;

fn open(restart: bool, restore: bool) -> Recovery {
    let mut plan = plan(3, restore, restart);
    plan.request.boot_seconds = restart.then_some(2400);
    Recovery::open(plan, "operator".into(), NOW)
}

fn with(run: &Recovery, give: impl FnOnce(&mut RecoveryRequest)) -> Amendment {
    let mut flags = RecoveryFlags::default();
    give(&mut flags.request);
    amend(run, &flags)
}

fn codes(amendment: &Amendment) -> Vec<(Code, Severity)> {
    let found = amendment.findings.iter();
    found.map(|found| (found.code, found.severity)).collect()
}

const REFUSED: [(Code, Severity); 1] = [(Code::AmendRefused, Severity::Blocker)];

#[test]
fn only_a_new_recovery_gets_the_default_boot_timeout() {
    let boot = |no_restart, backup: Option<&str>| {
        let flags = RecoveryFlags {
            no_restart,
            backup: backup.map(Into::into),
            ..RecoveryFlags::default()
        };
        flags.into_request().boot_seconds
    };
    assert_eq!(
        [
            boot(false, None),
            boot(true, None),
            boot(false, Some("dir"))
        ],
        [Some(900), None, None]
    );
    let run = open(true, false);
    let bare = with(&run, |_| {});
    assert_eq!((bare.plan, bare.changes), (run.plan, vec![]));
}

#[test]
fn restarts_can_be_shortened_or_given_up_but_not_taken_up_again() {
    let shorter = with(&open(true, false), |given| given.boot_seconds = Some(60));
    assert_eq!(shorter.plan.request.boot_seconds, Some(60));
    assert_eq!(shorter.changes, ["give restarted servers 1m00s"]);
    let flags = RecoveryFlags {
        no_restart: true,
        ..RecoveryFlags::default()
    };
    let without = amend(&open(true, false), &flags);
    assert_eq!(without.plan.request.boot_seconds, None);
    let again = with(&open(false, false), |given| given.boot_seconds = Some(60));
    assert_eq!(codes(&again), REFUSED);
}

#[test]
fn a_name_that_is_no_masters_is_refused() {
    let run = open(true, false);
    for typed in [
        with(&run, |given| given.survivor = Some("mastre".into())),
        with(&run, |given| given.assume_off = vec!["mastre".into()]),
    ] {
        assert_eq!(
            codes(&typed),
            [(Code::MasterUnreachable, Severity::Blocker)]
        );
    }
}

#[test]
fn a_master_that_is_assumed_off_later_is_warned_of_once_and_only_taken_out_so() {
    let mut run = open(true, false);
    let address = run.plan.masters[2].address.to_string();
    let added = with(&run, |given| given.assume_off = vec![address]);
    assert_eq!(codes(&added), [(Code::VoterUnfenced, Severity::Warning)]);
    assert_eq!(added.plan.warnings, added.findings);
    run.plan = added.plan;
    let assumed = |job, n| delegated(&run.plan, job, name(n)).old.assume_off;
    assert!(assumed(Job::TakeOut, 2));
    assert!(!assumed(Job::TakeOut, 1) && !assumed(Job::Replace, 2));
    let repeated = with(&run, |given| given.assume_off = vec![name(2).to_string()]);
    assert_eq!((repeated.plan, repeated.changes), (run.plan, vec![]));
}

#[test]
fn the_survivor_can_change_only_until_it_is_chosen() {
    let survivor =
        |run: &Recovery, n| with(run, |given| given.survivor = Some(name(n).to_string()));
    let mut run = open(true, false);
    let other = survivor(&run, 1);
    assert_eq!(codes(&other), []);
    assert_eq!(other.plan.request.survivor, Some(name(1).to_string()));
    let mut only_restarts = run.clone();
    only_restarts.plan.survivor = None;
    assert_eq!(codes(&survivor(&only_restarts, 1)), REFUSED);
    let (master, index) = (name(0), None);
    run.milestones
        .push((NOW, Milestone::Chosen { master, index }));
    for fixed in [run, open(false, true)] {
        assert_eq!(codes(&survivor(&fixed, 1)), REFUSED);
        assert_eq!(codes(&survivor(&fixed, 0)), []);
    }
}

#[test]
fn a_survivor_that_is_named_later_is_not_chosen_while_it_is_unfit() {
    let run = Recovery::open(plan(5, false, false), "operator".into(), NOW);
    let named = with(&run, |given| given.survivor = Some(name(1).to_string()));
    let run = &Recovery {
        plan: named.plan,
        ..run
    };
    let turn = |kubelet| {
        let mut facts = World::of(&[ALIVE, ALIVE, OFF, OFF, OFF]).facts(&run.plan);
        for seen in &mut facts.masters {
            if let Reach::Up(report) = &mut seen.reach {
                (report.kubelet, report.api) = (kubelet, ApiServer::Stopped);
            }
        }
        let mut saved = run.clone();
        saved.milestones.push((NOW, Milestone::ApiStopped));
        saved.milestones.extend([0, 1].map(|n| {
            let (master, path) = (name(n), "saved".into());
            (NOW, Milestone::Saved { master, path })
        }));
        next(Scene {
            run: &saved,
            facts: &facts,
        })
        .1
    };
    assert!(
        matches!(turn(true), Turn::Record(Milestone::Chosen { master, .. }) if master == name(1))
    );
    assert!(matches!(turn(false), Turn::Blocked(found) if found.code == Code::SurvivorUnfit));
}

#[test]
fn one_ssh_flag_leaves_the_others_as_they_were() {
    let mut run = open(true, false);
    run.plan.request.ssh.user = Some("admin".into());
    let ssh = with(&run, |given| given.ssh.key = Some("key".into()))
        .plan
        .request
        .ssh;
    assert_eq!(
        (ssh.user, ssh.key),
        (Some("admin".into()), Some("key".into()))
    );
}
