//! New OSDs on another server, and the purge of the old ones.

use serde_json::json;

use super::guards::{
    ELSEWHERE, NAMESPACE, claim, fixture, left_degraded, show, volume, with, without_the_node,
};
use crate::engine::Move;
use crate::model::{
    Action, Ceph, Code, DiskSelector, Fact, Facts, Guard, Kind, Rebuild, RemovalJob, Request,
    Situation, Step, Time,
};
use crate::model_check::asserts::{
    action, assert_needs, blocks, mentions, refusal, value, waits, warning,
};
use crate::model_check::fixture::{Fixture, Run};
use crate::model_check::parts::{NOW, meta, name};
use crate::model_check::setup::{Replacement, SPARE, Setup};
use crate::workflow::repeat::relaxed;

const ON_A_SPARE: Setup = Setup::SET_WORKER.onto(Replacement::Spare);

fn odf() -> Fact<Rebuild> {
    Fact::Present(Rebuild {
        template: Some(json!({})),
        ..Rebuild::default()
    })
}

fn rebuilding(ceph: Ceph) -> Fixture {
    let mut f = fixture(ON_A_SPARE, ceph);
    (f.request.waivers.rebuild_storage, f.survey.facts.rebuild) = (true, odf());
    f
}

fn at_the_purge() -> Run {
    rebuilding(without_the_node())
        .start()
        .at(Step::RebuildStorage)
}

/// The next move, with a blank disk in the spare.
fn decide(run: &Run, ceph: Ceph, change: impl FnOnce(&mut Facts)) -> Move {
    run.decide_if(|facts| {
        show(facts, ceph);
        facts.rebuild = odf();
        value(&mut facts.volumes).push(volume("pv-new", &name(SPARE), None));
        change(facts);
    })
}

fn job(run: Option<&Run>, ended: Option<Time>) -> Option<RemovalJob> {
    Some(RemovalJob {
        target: meta(Kind::Job, NAMESPACE, "ocs-osd-removal-job", 0).target(Kind::Job),
        run: run.map(|run| run.journal.plan.run.to_string()),
        ended,
    })
}

fn selector(kind: Kind) -> DiskSelector {
    DiskSelector {
        target: meta(kind, NAMESPACE, "disks", 0).target(kind),
        hostnames: vec!["worker-6".into()],
    }
}

#[test]
fn without_the_flag_nothing_is_purged_and_the_run_ends_with_what_is_left() {
    let undecided = refusal(&fixture(ON_A_SPARE, without_the_node()), Code::OdfOsds);
    mentions(
        &undecided.next,
        &["--rebuild-storage", "--no-rebuild-storage"],
    );
    let f = left_degraded();
    assert!(!f.plan().steps.contains(Step::RebuildStorage));
    let run = f.start().at(Step::AwaitStorage);
    let Move::Done(_, left) = decide(&run, without_the_node(), |_| {}) else {
        panic!("it has to end")
    };
    mentions(&left, &["stays degraded", "replace-node rebuild-storage "]);
}

#[test]
fn a_rebuild_that_resume_allows_is_checked_as_a_planned_one_is() {
    let mut run = left_degraded().start().at(Step::AwaitStorage);
    let mut request = Request::default();
    request.waivers.rebuild_storage = true;
    run.journal.plan = relaxed(&run.journal.plan, &request);
    assert_eq!(
        action(decide(&run, without_the_node(), |_| {})),
        Action::PurgeOsds(vec!["1".into()])
    );
    blocks(
        decide(&run, without_the_node(), |facts| {
            value(&mut facts.rebuild).template = None
        }),
        Code::StorageUnfit,
    );
}

#[test]
fn a_purge_that_could_not_be_done_is_refused_before_the_run() {
    assert!(Step::RebuildStorage.declared().irreversible);
    refusal(
        &rebuilding(with(without_the_node(), ELSEWHERE[0].0)),
        Code::CephUnhealthy,
    );
    let no_claim = rebuilding(with(without_the_node(), |ceph| ceph.osds[1].claim = None));
    mentions(
        &refusal(&no_claim, Code::StorageUnfit).evidence,
        &["no claim"],
    );
    let mut f = rebuilding(without_the_node());
    value(&mut f.survey.facts.rebuild)
        .selectors
        .push(selector(Kind::LocalVolume));
    mentions(
        &warning(&f, Code::StorageUnfit).evidence,
        &["LocalVolume", "is not changed"],
    );
    value(&mut f.survey.facts.rebuild).job = job(None, None);
    mentions(&refusal(&f, Code::StorageUnfit).evidence, &["An earlier"]);
    value(&mut f.survey.facts.rebuild).template = None;
    mentions(&refusal(&f, Code::StorageUnfit).evidence, &["Plain Rook"]);
}

#[test]
fn nothing_is_purged_unless_ceph_has_all_its_data_elsewhere_and_a_disk_to_copy_it_to() {
    let run = at_the_purge();
    let permitted = decide(&run, without_the_node(), |_| {});
    assert!(
        matches!(&permitted, Move::Act(permit) if *permit.action() == Action::PurgeOsds(vec!["1".into()])),
        "{permitted:?}"
    );
    for (trouble, words) in ELSEWHERE {
        waits(
            decide(&run, with(without_the_node(), trouble), |_| {}),
            words,
        );
    }
    waits(
        decide(
            &run,
            with(without_the_node(), |ceph| ceph.osds[1].ready = true),
            |_| {},
        ),
        "OSD 1 is up",
    );
    waits(
        decide(&run, without_the_node(), |facts| {
            value(&mut facts.volumes)[1].class = "other".into()
        }),
        "0 free local volumes",
    );
}

#[test]
fn a_new_osd_with_the_old_id_is_not_purged() {
    let reused = with(without_the_node(), |ceph| {
        ceph.osds[1].claim = Some(claim("data-new"));
        ceph.claims[1] = claim("data-new").uid;
    });
    let chosen = action(decide(&at_the_purge(), reused, |_| {}));
    assert!(
        matches!(&chosen, Action::DeleteVolume(volume) if volume.name == "pv-1"),
        "{chosen:?}"
    );
}

#[test]
fn the_job_is_judged_by_its_effect_and_another_job_is_left_alone() {
    let run = at_the_purge();
    let after = |job, ceph| decide(&run, ceph, |facts| value(&mut facts.rebuild).job = job);
    let ended = || job(Some(&run), Some(Time(NOW.0 - 60)));
    waits(
        after(job(Some(&run), None), without_the_node()),
        "waiting for Job",
    );
    waits(
        after(job(Some(&run), Some(NOW)), without_the_node()),
        "waiting for Job",
    );
    mentions(
        &blocks(after(ended(), without_the_node()), Code::StorageUnfit).evidence,
        &["OSD 1 is still there"],
    );
    let mut purged = with(without_the_node(), |ceph| drop(ceph.osds.remove(1)));
    waits(after(ended(), purged.clone()), "data-1 to be deleted");
    purged.claims.remove(1);
    assert!(matches!(
        action(after(ended(), purged.clone())),
        Action::DeleteRemovalJob(_)
    ));
    mentions(
        &blocks(after(job(None, Some(NOW)), purged), Code::StorageUnfit).evidence,
        &["did not make it"],
    );
}

#[test]
fn a_volume_set_gets_the_new_name_and_a_list_of_disks_does_not() {
    let run = at_the_purge();
    let first = |kind| {
        action(decide(&run, without_the_node(), |facts| {
            value(&mut facts.rebuild).selectors.push(selector(kind))
        }))
    };
    assert!(matches!(
        first(Kind::LocalVolumeSet),
        Action::SelectNewNode(_)
    ));
    assert!(matches!(first(Kind::LocalVolume), Action::PurgeOsds(_)));
}

#[test]
fn a_free_volume_of_the_old_server_does_not_pass_for_one_of_the_new() {
    let mut f = fixture(
        Setup::SET_WORKER.onto(Replacement::NewServer),
        without_the_node(),
    );
    (f.request.waivers.rebuild_storage, f.survey.facts.rebuild) = (true, odf());
    let unused = || volume("pv-unused", "worker-6", None);
    value(&mut f.survey.facts.volumes).push(unused());
    let run = f.start().at(Step::RebuildStorage);
    let chosen = decide(&run, without_the_node(), |facts| {
        value(&mut facts.volumes).push(unused())
    });
    assert_eq!(action(chosen), Action::DeleteVolume(unused().target()));
}

#[test]
fn old_osd_disks_are_wiped_with_cephs_own_tool() {
    let mut f = fixture(Setup::SET_WORKER, without_the_node());
    f.request.new.name = "renamed".parse().ok();
    (
        f.request.waivers.trust_name,
        f.request.waivers.rebuild_storage,
        f.survey.facts.rebuild,
    ) = (true, true, odf());
    mentions(
        &warning(&f, Code::StorageUnfit).next,
        &["ceph-bluestore-tool zap-device"],
    );
}

#[test]
fn an_osd_with_a_metadata_volume_needs_two_free_volumes() {
    let with_metadata = || {
        with(without_the_node(), |ceph| {
            ceph.osds[1].more_volumes = vec!["pv-db".into()]
        })
    };
    let mut f = rebuilding(with_metadata());
    value(&mut f.survey.facts.volumes).push(volume("pv-db", "worker-6", Some("metadata-1")));
    let run = f.start().at(Step::RebuildStorage);
    let with_free = |more: &[&str]| {
        decide(&run, with_metadata(), |facts| {
            value(&mut facts.volumes).push(volume("pv-db", "worker-6", Some("metadata-1")));
            value(&mut facts.volumes)
                .extend(more.iter().map(|own| volume(own, &name(SPARE), None)));
        })
    };
    waits(with_free(&[]), "needs 2");
    assert_eq!(
        action(with_free(&["pv-newer"])),
        Action::PurgeOsds(vec!["1".into()])
    );
}

#[test]
fn only_a_guard_keeps_a_live_osd_and_its_volume() {
    let run = at_the_purge();
    let mut facts = run.scene.facts(&run.world);
    show(&mut facts, without_the_node());
    let s = Situation::new(&run.journal, &facts);
    let volume = volume("pv-1", "worker-6", Some("data-1")).target();
    assert_needs(Guard::OsdsLost, Action::PurgeOsds(vec!["2".into()]), s);
    assert_needs(Guard::VolumeLost, Action::DeleteVolume(volume), s);
}
