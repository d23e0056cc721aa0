//! One rule a test, for what the search does not vary.

use crate::domain::etcd::quorum;
use crate::domain::recovery::guards::{RecoveryPermit, Scene};
use crate::domain::recovery::steps::{keep_off, next};
use crate::domain::recovery::survivor::{can_rebuild, todays_sources};
use crate::model::{
    ApiServer, Code, Ending, EtcdManifest, Fact, Finding, Fingerprint, Job, MasterReport,
    MemberHash, Milestone, NodeName, Reach, Recovery, RecoveryAction, RecoveryFacts, RecoveryPlan,
    ScriptState, Sighting, Turn,
};
use crate::model_check::fixture::Fixture;
use crate::model_check::parts::NOW;
use crate::model_check::recovery::world::{
    ALIVE, BROKEN, HUNG, Host, OFF, STOPPED, World, name, plan,
};
use crate::model_check::setup::Setup;
use crate::workflow::recovery::{Comparison, Today, assess};

fn report(facts: &mut RecoveryFacts, n: usize) -> &mut MasterReport {
    match &mut facts.masters[n].reach {
        Reach::Up(report) => report,
        other => panic!("{other:?}"),
    }
}

fn findings(
    hosts: &[Host],
    change: impl FnOnce(&mut RecoveryPlan, &mut RecoveryFacts),
) -> Vec<Finding> {
    let mut plan = plan(hosts.len(), false, false);
    let mut facts = World::of(hosts).facts(&plan);
    change(&mut plan, &mut facts);
    assess(
        &mut plan,
        &facts,
        &[],
        &Comparison::default(),
        &Today::default(),
    )
}

fn blockers(
    hosts: &[Host],
    change: impl FnOnce(&mut RecoveryPlan, &mut RecoveryFacts),
) -> Vec<Code> {
    findings(hosts, change)
        .iter()
        .filter(|finding| finding.blocks())
        .map(|finding| finding.code)
        .collect()
}

const TWO_DEAD: [Host; 3] = [ALIVE, BROKEN, BROKEN];

#[test]
fn etcd_is_never_forced_is_in_pair() {
    let found = findings(&[ALIVE, BROKEN], |_, facts| {
        report(facts, 0).is_in_pair = true
    });
    assert!(
        found[0].blocks() && found[0].next.to_string().contains("pcs stonith confirm"),
        "{found:?}"
    );
}
#[test]
fn quorum_is_not_lost_while_the_api_answers_or_most_members_run() {
    assert_eq!(blockers(&TWO_DEAD, |_, _| {}), []);
    assert_eq!(
        blockers(&TWO_DEAD, |_, facts| facts.api =
            Fact::Present("test".into())),
        [Code::QuorumNotLost]
    );
    let slow = |_: &mut _, facts: &mut RecoveryFacts| {
        facts.masters.iter_mut().for_each(|seen| seen.member = None)
    };
    assert_eq!(
        blockers(&[ALIVE, ALIVE, BROKEN], slow),
        [Code::QuorumNotLost]
    );
    assert!(
        blockers(&TWO_DEAD, |_, facts| facts.api =
            Fact::Present("another".into()))
        .contains(&Code::InventoryForeign)
    );
}

#[test]
fn a_voter_that_cannot_be_fenced_takes_an_attestation_and_a_live_one_takes_none() {
    let hosts = [
        ALIVE,
        BROKEN,
        Host {
            bmc_silent: true,
            ..BROKEN
        },
    ];
    let attest = |plan: &mut RecoveryPlan, _: &mut _| plan.request.assume_off.push("m2".into());
    assert_eq!(
        (blockers(&hosts, |_, _| {}), blockers(&hosts, attest)),
        (vec![Code::VoterUnfenced], vec![])
    );
    assert_eq!(
        blockers(
            &[
                ALIVE,
                BROKEN,
                Host {
                    cut_off: true,
                    bmc_silent: true,
                    ..STOPPED
                }
            ],
            attest
        ),
        [Code::MasterUnreachable]
    );
    let swapped = |_: &mut _, facts: &mut RecoveryFacts| {
        facts.masters[1].server = facts.masters[2].server.clone()
    };
    assert_eq!(blockers(&TWO_DEAD, swapped), [Code::VoterUnfenced]);
}

#[test]
fn a_survivor_is_never_guessed() {
    let hosts = [ALIVE, STOPPED, BROKEN];
    assert_eq!(
        blockers(&hosts, |_, facts| report(facts, 1).recorded = None),
        [Code::SurvivorUnfit]
    );
    let named = |plan: &mut RecoveryPlan, facts: &mut _| {
        (report(facts, 1).recorded, plan.request.survivor) = (None, Some("m1".into()))
    };
    assert_eq!(blockers(&hosts, named), []);
    let unfit: [fn(&mut RecoveryFacts); 5] = [
        |facts| {
            facts.masters[0]
                .member
                .iter_mut()
                .for_each(|member| member.learner = true)
        },
        |facts| facts.masters[0].master.voter = false,
        |facts| report(facts, 0).fingerprint = None,
        |facts| report(facts, 0).kubelet = false,
        |facts| report(facts, 0).free_bytes = 0,
    ];
    for change in unfit {
        assert_eq!(
            blockers(&TWO_DEAD, |_, facts| change(facts)),
            [Code::SurvivorUnfit]
        );
    }
    assert_eq!(
        blockers(&hosts, |_, facts| facts.masters[0]
            .member
            .iter_mut()
            .for_each(|member| member.cluster_id = 7)),
        [Code::SurvivorUnfit]
    );
    assert_eq!(
        blockers(&TWO_DEAD, |_, facts| report(facts, 0).manifest =
            EtcdManifest::Restoring),
        [Code::ManualAttempt]
    );
}

#[test]
fn writes_that_only_a_dead_member_had_are_warned_of() {
    let ahead = |plan: &mut RecoveryPlan, facts: &mut _| {
        report(facts, 0)
            .recorded
            .as_mut()
            .unwrap()
            .by_address
            .extend([(plan.masters[1].address, 9)])
    };
    assert!(
        findings(&TWO_DEAD, ahead)
            .iter()
            .any(|finding| finding.evidence.contains("m1 had reached index 9"))
    );
}

#[test]
fn a_backup_with_no_record_is_known_by_its_controller_manager() {
    let evidence = |cluster: &str, image: &str| {
        let mut plan = plan(3, true, false);
        let saved = Fingerprint {
            cluster: cluster.into(),
            images: vec![image.into()],
        };
        let facts = World::of(&[ALIVE; 3]).facts(&plan);
        assess(
            &mut plan,
            &facts,
            &[],
            &Comparison {
                fingerprint: Some(saved),
                ..Comparison::default()
            },
            &Today::default(),
        )
        .into_iter()
        .find(|finding| finding.code == Code::BackupUnfit)
        .map(|finding| finding.evidence)
    };
    assert_eq!(evidence("test", "image"), None);
    assert!(
        evidence("other", "image")
            .unwrap()
            .contains("is of cluster other")
    );
    assert!(
        evidence("test", "older")
            .unwrap()
            .contains("another z-stream")
    );
}

fn turn(run: &Recovery, facts: &RecoveryFacts) -> Turn<RecoveryPermit> {
    next(Scene { run, facts }).1
}

#[test]
fn a_script_that_has_failed_is_not_run_again() {
    let (plan, mut world) = (
        plan(3, false, false),
        World::of(&[
            Host {
                rebuild: Some(ScriptState::Failed),
                ..ALIVE
            },
            Host { on: false, ..HUNG },
            Host { on: false, ..HUNG },
        ]),
    );
    world.milestones = vec![
        Milestone::Chosen {
            master: name(0),
            index: None,
        },
        Milestone::Rebuilding {
            dead: vec![name(1), name(2)],
            revision: 0,
        },
    ];
    assert!(
        matches!(turn(&world.journal(&plan), &world.facts(&plan)), Turn::Blocked(finding) if finding.code == Code::ScriptFailed)
    );
}

#[test]
fn a_plan_that_has_only_the_first_way_goes_no_further() {
    let (mut plan, mut world) = (plan(3, false, true), World::of(&TWO_DEAD));
    let mut facts = world.facts(&plan);
    report(&mut facts, 0).kubelet = false;
    assert!(
        !assess(
            &mut plan,
            &facts,
            &[],
            &Comparison::default(),
            &Today::default()
        )
        .iter()
        .any(Finding::blocks)
    );
    world.milestones.push(Milestone::NotRevived);
    assert!(
        matches!(turn(&world.journal(&plan), &world.facts(&plan)), Turn::Blocked(finding) if finding.code == Code::SurvivorUnfit)
    );
}
/// The simulated cluster is whole again, and the run has taken `master-2` out.
fn almost_done() -> (Recovery, RecoveryFacts) {
    let cluster = Fixture::new(Setup::HEALTHY_MASTER).survey.facts;
    let master = "master-2".parse::<crate::model::NodeName>().unwrap();
    let reached = [
        Milestone::Rebuilding {
            dead: vec![master.clone()],
            revision: 0,
        },
        Milestone::Serving { revision: 0 },
        Milestone::ApiStarted,
        Milestone::TookOver,
        Milestone::TakenOut { master },
        Milestone::Rejoined,
    ];
    let run = Recovery {
        milestones: reached.map(|milestone| (NOW, milestone)).into(),
        ..Recovery::open(plan(3, false, false), String::new(), NOW)
    };
    let hashes = Fact::Present(
        (0..3)
            .map(|n| MemberHash {
                node: name(n),
                compacted: 1,
                hash: 5,
            })
            .collect(),
    );
    (
        run,
        RecoveryFacts {
            now: NOW,
            api: Fact::Present("test".into()),
            cluster,
            stranded: Fact::Absent,
            helper_pods: Fact::Absent,
            open_runs: Fact::Absent,
            hashes,
            ..RecoveryFacts::default()
        },
    )
}

#[test]
fn a_node_that_is_back_is_not_replaced_again_and_the_hashes_have_to_agree() {
    let (mut run, mut facts) = almost_done();
    let Turn::Record(replaced @ Milestone::Replaced { .. }) = turn(&run, &facts) else {
        panic!("{:?}", turn(&run, &facts))
    };
    let open = RecoveryFacts {
        open_runs: Fact::Present(vec![Fixture::new(Setup::DEAD_MASTER).start().journal]),
        ..facts.clone()
    };
    assert!(matches!(turn(&run, &open), Turn::Delegate(Job::Replace, _)));
    run.milestones.push((NOW, replaced));
    assert_eq!(
        turn(&run, &facts),
        Turn::End(Ending::Rebuilt {
            voters: 3,
            missing: 0
        })
    );
    let of_five = Recovery {
        plan: plan(5, false, false),
        ..run.clone()
    };
    assert_eq!(
        turn(&of_five, &facts),
        Turn::End(Ending::Rebuilt {
            voters: 3,
            missing: 2
        })
    );
    let Fact::Present(hashes) = &mut facts.hashes else {
        unreachable!()
    };
    hashes[1].hash = 6;
    assert!(
        matches!(turn(&run, &facts), Turn::Blocked(finding) if finding.code == Code::EtcdDiverged)
    );
}

#[test]
fn a_master_that_was_replaced_by_hand_is_neither_powered_off_nor_taken_out() {
    let (mut run, mut facts) = almost_done();
    run.milestones.truncate(4);
    facts.cluster.health_checks = Fact::Absent;
    run.plan.masters[1].name = "master-2".parse().unwrap();
    facts.masters = vec![Sighting {
        master: run.plan.masters[1].clone(),
        ..World::of(&TWO_DEAD)
            .facts(&plan(3, false, false))
            .masters
            .remove(1)
    }];
    let powered_off = |facts: &RecoveryFacts| keep_off(Scene { run: &run, facts }).len();
    assert_eq!(powered_off(&facts), 0);
    assert!(matches!(
        turn(&run, &facts),
        Turn::Record(Milestone::Replaced { .. })
    ));

    let Fact::Present(etcd) = &mut facts.cluster.etcd else {
        unreachable!()
    };
    etcd.members.truncate(1);
    assert_eq!(powered_off(&facts), 1);
    facts.cluster.etcd = Fact::default();
    assert_eq!(powered_off(&facts), 0);
}

#[test]
fn masters_that_came_back_before_anything_was_forced_are_left_alone() {
    for rebuild in [None, Some(ScriptState::Failed)] {
        let (plan, mut world) = (
            plan(3, false, false),
            World::of(&[Host { rebuild, ..ALIVE }, ALIVE, ALIVE]),
        );
        world.milestones = vec![
            Milestone::Chosen {
                master: name(0),
                index: None,
            },
            Milestone::Rebuilding {
                dead: vec![name(1), name(2)],
                revision: 0,
            },
            Milestone::Saved {
                master: name(0),
                path: "saved".into(),
            },
        ];
        let (run, facts) = (world.journal(&plan), world.facts(&plan));
        assert_eq!(
            keep_off(Scene {
                run: &run,
                facts: &facts
            }),
            []
        );
        assert!(
            !matches!(turn(&run, &facts), Turn::Act(permit) if !matches!(permit.action(), RecoveryAction::Save(_)))
        );
    }
}

#[test]
fn the_planned_survivor_is_waited_for_and_a_stale_one_is_refused() {
    let (plan, world) = (
        plan(5, false, false),
        World::of(&[
            HUNG,
            Host {
                api: ApiServer::Stopped,
                ..STOPPED
            },
            BROKEN,
            BROKEN,
            BROKEN,
        ]),
    );
    let run = Recovery {
        milestones: vec![
            (NOW, Milestone::ApiStopped),
            (
                NOW,
                Milestone::Saved {
                    master: name(1),
                    path: "saved".into(),
                },
            ),
        ],
        ..world.journal(&plan)
    };
    assert!(
        matches!(turn(&run, &world.facts(&plan)), Turn::Wait(why) if why.starts_with("m0 cannot be used"))
    );
    let stale = [ALIVE, Host { index: 2, ..ALIVE }, BROKEN, BROKEN, BROKEN];
    assert_eq!(
        blockers(&stale, |plan, _| plan.request.survivor = Some("m0".into())),
        [Code::SurvivorUnfit]
    );
}
#[test]
fn a_cluster_of_one_may_gain_a_member_and_lose_none() {
    let mut f = Fixture::new(Setup::DEAD_MASTER);
    let Fact::Present(etcd) = &mut f.survey.facts.etcd else {
        unreachable!()
    };
    etcd.members.truncate(1);
    assert!(
        quorum::without(etcd, &[]).is_ok() && quorum::without(etcd, &[etcd.members[0].id]).is_err()
    );
    let Fact::Present(nodes) = &mut f.survey.facts.nodes else {
        unreachable!()
    };
    nodes
        .iter_mut()
        .filter(|node| node.meta.name == "master-3")
        .for_each(|node| node.ready = false);
    assert!(
        f.assess()
            .findings
            .iter()
            .any(|finding| finding.blocks()
                && finding.next.to_string().contains("take-out master-3"))
    );
}

#[test]
fn a_member_that_had_dropped_out_is_forced_only_if_it_is_named() {
    let dropped = |plan: &mut RecoveryPlan, facts: &mut RecoveryFacts| {
        facts.masters[0].member = None;
        let record = report(facts, 0).recorded.as_mut().unwrap();
        (record.by_address, record.created) = ([(plan.masters[1].address, 9)].into(), Some(NOW));
    };
    let found = findings(&TWO_DEAD, dropped);
    assert!(
        found[0].blocks() && found[0].evidence.contains(&NOW.to_string()),
        "{found:?}"
    );
    let named = |plan: &mut RecoveryPlan, facts: &mut _| {
        dropped(plan, facts);
        plan.request.survivor = Some("m0".into());
    };
    assert_eq!(blockers(&TWO_DEAD, named), []);
    assert_eq!(
        blockers(&[ALIVE, ALIVE, BROKEN, BROKEN, BROKEN], dropped),
        []
    );
}

#[test]
fn a_restore_needs_room_for_the_data_that_it_moves_off_etcds_own_disk() {
    let with_disk = |has_etcd_disk| {
        let (plan, world) = (plan(3, true, false), World::of(&[ALIVE; 3]));
        let mut facts = world.facts(&plan);
        let own = report(&mut facts, 0);
        (own.data_bytes, own.has_etcd_disk) = (Some(2), has_etcd_disk);
        can_rebuild(&plan, &facts.masters[0]).is_ok()
    };
    assert_eq!([with_disk(false), with_disk(true)], [true, false]);
}

#[test]
fn a_backup_needs_its_encryption_key_and_an_unknown_today_pauses_the_hosts() {
    let codes = |keys: &[&str], today: &Today| {
        let mut plan = plan(3, true, false);
        plan.backup.as_mut().unwrap().keys = vec!["aescbc:v1:1".into()];
        let mut facts = World::of(&[ALIVE; 3]).facts(&plan);
        let saved = Comparison {
            fingerprint: report(&mut facts, 0).fingerprint.clone(),
            keys: keys.iter().map(|key| key.to_string()).collect(),
            ..Comparison::default()
        };
        Vec::from_iter(
            assess(&mut plan, &facts, &[], &saved, today)
                .iter()
                .map(|finding| finding.code),
        )
    };
    let (known, both) = (Today::default(), ["aescbc:v1:2", "aescbc:v1:1"]);
    assert_eq!(codes(&both, &known), [Code::DataLoss]);
    assert!(codes(&["aescbc:v1:3", "aescbc:v1:2"], &known).contains(&Code::BackupUnfit));
    assert!(codes(&both, &Today::unknown("it is damaged".into())).contains(&Code::HostPaused));
    let cut_off = Today {
        may_be_readable: true,
        ..Today::unknown("ssh has failed".into())
    };
    assert!(codes(&both, &cut_off).contains(&Code::ClusterUnreadable));
}

#[test]
fn a_master_that_is_off_is_not_powered_on_while_the_open_runs_are_unknown() {
    let mut plan = plan(3, false, true);
    let facts = World::of(&[ALIVE, OFF, BROKEN]).facts(&plan);
    let found = assess(
        &mut plan,
        &facts,
        &[],
        &Comparison::default(),
        &Today::unknown("it is damaged".into()),
    );
    assert!(
        found
            .iter()
            .any(|finding| finding.blocks() && finding.code == Code::NodeInMaintenance),
        "{found:?}"
    );
}

#[test]
fn a_silent_member_with_no_record_is_not_forced_unasked() {
    let silent = |_: &mut _, facts: &mut RecoveryFacts| {
        (facts.masters[0].member, report(facts, 0).recorded) = (None, None)
    };
    assert_eq!(blockers(&TWO_DEAD, silent), [Code::SurvivorUnfit]);
}

#[test]
fn the_data_of_an_unfinished_restore_is_not_todays() {
    let restored = Host {
        manifest: EtcdManifest::Restoring,
        index: 9,
        ..ALIVE
    };
    let facts = World::of(&[restored, STOPPED, BROKEN]).facts(&plan(3, true, false));
    assert_eq!(sources(&facts), [name(1)]);
}

fn sources(facts: &RecoveryFacts) -> Vec<NodeName> {
    todays_sources(&facts.masters)
        .iter()
        .map(|seen| seen.name().clone())
        .collect()
}

#[test]
fn every_database_is_read_if_nothing_shows_which_is_the_newest() {
    let mut facts = World::of(&[STOPPED; 3]).facts(&plan(3, true, false));
    for master in 0..3 {
        report(&mut facts, master).recorded = None;
    }
    assert_eq!(sources(&facts), [name(0), name(1), name(2)]);
}

#[test]
fn a_journal_that_another_machine_has_overtaken_touches_no_master() {
    let (plan, mut world) = (plan(3, false, false), World::of(&[ALIVE; 3]));
    world.milestones = vec![
        Milestone::ApiStopped,
        Milestone::Chosen {
            master: name(0),
            index: None,
        },
        Milestone::Rebuilding {
            dead: vec![name(1), name(2)],
            revision: 0,
        },
        Milestone::Serving { revision: 0 },
    ];
    world.hosts[0].rebuild = Some(ScriptState::Succeeded);
    let (run, facts) = (world.journal(&plan), world.facts(&plan));
    assert_eq!(
        keep_off(Scene {
            run: &run,
            facts: &facts
        }),
        []
    );
    assert!(matches!(turn(&run, &facts), Turn::Wait(_)));
}
