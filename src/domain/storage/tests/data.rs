//! The account of a node's data: what is kept, what is rebuilt, and what needs consent.

use serde_json::{Value, json};

use super::volumes::{needs_consent, on_device};
use crate::domain::storage::parse::local_volume;
use crate::model::{
    Action, Code, Fact, Job, Kind, LocalVolume, MULTIPATH_ANNOTATION, Replica, Time,
};
use crate::model_check::asserts::{blocks, mentions, no_finding, object, refusal, value, warning};
use crate::model_check::fixture::Fixture;
use crate::model_check::parts::NOW;
use crate::model_check::setup::{Replacement, Setup};
use crate::service::{LastRuns, Policy};
use crate::workflow::repeat::{limit_losses, relaxed, supplied};

fn volume(claim: &str, mut spec: Value, tied: Option<(&str, &str)>) -> Option<LocalVolume> {
    spec["claimRef"] = json!({"namespace": "db", "name": claim});
    if let Some((key, node)) = tied {
        spec["nodeAffinity"] = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": [node]}]}]}});
    }
    local_volume(&json!({"metadata": {"name": format!("pv-{claim}")}, "spec": spec})).unwrap()
}

fn folder(claim: &str, node: &str) -> Option<LocalVolume> {
    volume(
        claim,
        json!({"hostPath": {"path": "/opt/data"}}),
        Some(("kubernetes.io/hostname", node)),
    )
}

fn of_driver(driver: &str, tied: Option<(&str, &str)>) -> Option<LocalVolume> {
    volume(
        "data",
        json!({"csi": {"driver": driver, "volumeHandle": "handle"}}),
        tied,
    )
}

fn with<const N: usize>(setup: Setup, volumes: [Option<LocalVolume>; N]) -> Fixture {
    let mut f = Fixture::new(setup);
    f.survey.facts.volumes = Fact::Present(volumes.into_iter().flatten().collect());
    f
}

#[test]
fn a_folder_on_the_root_disk_needs_consent_in_every_job_that_takes_the_disk() {
    for job in [Job::Replace, Job::Remove, Job::TakeOut] {
        let mut f = with(
            Setup::LIVE_SET.doing(job),
            [folder("own", "worker-6"), folder("other", "worker-60")],
        );
        assert_eq!(refusal(&f, Code::DataLoss).losses, ["db/own"]);
        needs_consent(&mut f, &["pv-own (db/own)"]);
    }
    no_finding(
        &with(
            Setup::LIVE_SET.doing(Job::Maintain),
            [folder("own", "worker-6")],
        ),
        Code::DataLoss,
    );
}

#[test]
fn any_affinity_key_ties_a_volume_to_the_node() {
    let mut f = with(
        Setup::SET_WORKER.onto(Replacement::Spare),
        [of_driver(
            "local.csi.openebs.io",
            Some(("openebs.io/nodename", "worker-6")),
        )],
    );
    needs_consent(&mut f, &["db/data", "local.csi.openebs.io"]);
}

#[test]
fn network_volumes_need_no_flag_and_an_unknown_driver_counts_where_it_runs() {
    let nfs = volume("share", json!({"nfs": {"server": "198.51.100.9"}}), None);
    let mut f = with(
        Setup::SET_WORKER,
        [
            nfs,
            of_driver("csi.trident.netapp.io", None),
            of_driver("openshift-storage.rbd.csi.ceph.com", None),
        ],
    );
    f.node.drivers = Fact::Present(vec!["csi.trident.netapp.io".into()]);
    no_finding(&f, Code::DataLoss);
    for driver in ["pxd.portworx.com", "disks.example.test"] {
        let mut f = with(Setup::SET_WORKER, [of_driver(driver, None)]);
        f.node.drivers = Fact::Present(Vec::new());
        no_finding(&f, Code::DataLoss);
        f.node.drivers = Fact::Present(vec![driver.into()]);
        needs_consent(&mut f, &["might be lost", driver]);
    }
}

#[test]
fn a_longhorn_volume_is_rebuilt_only_from_a_healthy_replica_on_a_node_that_stays() {
    let replica = |node: &str| Replica {
        name: format!("r-{node}"),
        volume: "handle".into(),
        node: node.into(),
        healthy_since: Some(NOW),
    };
    let mirrored = || {
        let mut f = with(Setup::SET_WORKER, [of_driver("driver.longhorn.io", None)]);
        f.survey.facts.replicas = Fact::Present(vec![replica("worker-6"), replica("worker-7")]);
        f
    };
    mentions(
        &warning(&mirrored(), Code::LocalVolumes).evidence,
        &["is rebuilt", "r-worker-7 on worker-7"],
    );
    let faults: [fn(&mut Fixture); 4] = [
        |f| drop(value(&mut f.survey.facts.replicas).pop()),
        |f| value(&mut f.survey.facts.replicas)[1].healthy_since = None,
        |f| object(&mut f.survey.facts.nodes, "worker-7").cordoned = true,
        |f| object(&mut f.survey.facts.nodes, "worker-7").meta.created = Time(NOW.0 + 1),
    ];
    for fault in faults {
        let mut f = mirrored();
        fault(&mut f);
        needs_consent(&mut f, &["db/data", "no healthy replica"]);
    }
    let mut unread = mirrored();
    unread.survey.facts.replicas = Fact::Unknown("replicas is forbidden".into());
    refusal(&unread, Code::ClusterUnreadable);
}

#[test]
fn consent_covers_only_the_claims_that_it_names() {
    let mut f = with(
        Setup::SET_WORKER,
        [folder("a", "worker-6"), folder("b", "worker-6")],
    );
    f.request.waivers.accept_data_loss = Some(vec!["db/a".into()]);
    mentions(
        &refusal(&f, Code::DataLoss).next,
        &["--accept-data-loss=db/b"],
    );
    f.request.waivers.accept_data_loss = Some(vec!["db/a".into(), "db/b".into()]);
    warning(&f, Code::DataLoss);
}

#[test]
fn consent_with_no_names_covers_only_what_the_plan_listed() {
    let mut f = with(Setup::SET_WORKER, [folder("listed", "worker-6")]);
    f.request.waivers.accept_data_loss = Some(Vec::new());
    let request = f.request.clone();
    assert!(!Policy::DeadNodes.allows(true, &f.plan(), &LastRuns::default(), NOW));
    let run = f
        .start()
        .before(|action| matches!(action, Action::DeleteOld(old) if old.kind == Kind::Node));
    let shown = |claim| {
        run.decide_if(|facts| {
            facts.volumes = Fact::Present(Vec::from_iter(folder(claim, "worker-6")))
        })
    };
    crate::model_check::asserts::action(shown("listed"));
    let stop = blocks(shown("later"), Code::DataLoss);
    assert_eq!(stop.losses, ["db/later"]);

    // The same command again accepts no more, and `resume` accepts what the run has shown.
    assert!(supplied(&request, &run.journal.plan).unwrap().is_none());
    let (mut journal, mut resumed) = (run.journal.clone(), relaxed(&run.journal.plan, &request));
    journal.finding = Some(stop);
    limit_losses(&mut resumed, &journal, &[]);
    assert_eq!(
        resumed.waivers.accept_data_loss.unwrap(),
        ["db/later", "db/listed"]
    );
}

#[test]
fn a_multipath_name_identifies_a_disk_only_with_its_recorded_wwn() {
    let mut f = Fixture::new(Setup::SET_WORKER);
    f.survey.facts.volumes = on_device("dm-name-mpatha");
    mentions(&refusal(&f, Code::DataLoss).evidence, &["multipath name"]);
    let recorded = json!({"mpatha": "0x600a098038304437415d4b6a59684a52"}).to_string();
    object(&mut f.survey.facts.hosts, "worker-6")
        .meta
        .annotations
        .insert(MULTIPATH_ANNOTATION.into(), recorded);
    let plan = f.plan();
    mentions(
        &plan.storage().unwrap().links[0].device_id,
        &["600a098038304437415d4b6a59684a52"],
    );
}

#[test]
fn an_lvms_claim_that_has_outlived_its_node_is_not_left_behind_unasked() {
    let mut f = with(
        Setup::SET_WORKER.onto(Replacement::Spare),
        [of_driver(
            "topolvm.io",
            Some(("topology.topolvm.io/node", "worker-6")),
        )],
    );
    value(&mut f.survey.facts.nodes).retain(|node| node.meta.name != "worker-6");
    assert_eq!(refusal(&f, Code::DataLoss).losses, ["db/data"]);
}
