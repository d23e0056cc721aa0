//! Volumes that a replacement would delete or wipe, though their disks are healthy.

use serde_json::{Value, json};

use crate::domain::storage::parse::{local_storage_wipes, local_volume, lvms_wipes};
use crate::model::{Action, Code, Fact, Kind, LocalVolume, NodeName, Step, Version};
use crate::model_check::asserts::{blocks, mentions, no_finding, refusal, warning};
use crate::model_check::fixture::Fixture;
use crate::model_check::setup::{Health, Setup};

fn volume(key: &str, class: &str, more: Value) -> Fact<Vec<LocalVolume>> {
    let here =
        json!({"matchExpressions": [{"key": key, "operator": "In", "values": ["worker-6"]}]});
    let raw = json!({
        "metadata": {"name": "pv-1", "annotations": more["annotations"]},
        "spec": {
            "claimRef": {"namespace": "db", "name": "data"}, "storageClassName": class, "csi": more["csi"], "local": more["local"],
            "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}},
        },
    });
    Fact::Present(vec![local_volume(&raw).unwrap().unwrap()])
}

fn lvms_volume() -> Fact<Vec<LocalVolume>> {
    volume(
        "topology.topolvm.io/node",
        "lvms-vg1",
        json!({"csi": {"driver": "topolvm.io"}}),
    )
}

#[track_caller]
pub(super) fn needs_consent(f: &mut Fixture, phrases: &[&str]) {
    let finding = refusal(f, Code::DataLoss);
    mentions(&finding.evidence, phrases);
    mentions(&finding.next, &["--accept-data-loss"]);
    f.request.waivers.accept_data_loss = Some(Vec::new());
    mentions(&warning(f, Code::DataLoss).evidence, phrases);
}

#[test]
fn lvms_claims_are_listed_and_need_consent() {
    let mut f = Fixture::new(Setup::SET_WORKER);
    f.survey.facts.volumes = lvms_volume();
    needs_consent(&mut f, &["pv-1 (db/data)", "LVMS"]);
}

#[test]
fn a_claim_that_comes_after_the_plan_stops_the_run_before_the_node_goes() {
    let live = Fixture::new(Setup::SET_WORKER.health(Health::Alive))
        .start()
        .at(Step::Drain)
        .until(|run| run.world.workload.is_none());
    blocks(
        live.decide_if(|facts| facts.volumes = lvms_volume()),
        Code::DataLoss,
    );
    let dead = Fixture::new(Setup::SET_WORKER)
        .start()
        .before(|action| matches!(action, Action::DeleteOld(old) if old.kind == Kind::Node));
    blocks(
        dead.decide_if(|facts| facts.volumes = lvms_volume()),
        Code::DataLoss,
    );
}

#[test]
fn volumes_that_cannot_be_read_are_not_no_volumes() {
    let mut f = Fixture::new(Setup::SET_WORKER);
    f.survey.facts.volumes = Fact::Unknown("persistentvolumes is forbidden".into());
    refusal(&f, Code::ClusterUnreadable);
}

#[test]
fn an_lvms_wipe_fires_again_on_4_15_from_4_20_or_under_a_new_name() {
    let class =
        json!({"name": "vg1", "deviceSelector": {"forceWipeDevicesAndDestroyAllData": true}});
    let raw =
        json!({"metadata": {"name": "disks"}, "spec": {"storage": {"deviceClasses": [class]}}});
    let mut f = Fixture::new(Setup::SET_WORKER);
    f.survey.forced_wipes = Fact::Present(lvms_wipes(&raw).unwrap());
    // Its webhook rejects any change to the field.
    assert!(
        !refusal(&f, Code::DataLoss)
            .next
            .to_string()
            .contains("Turn")
    );
    f.survey.profile.identity.version = Version(4, 15);
    refusal(&f, Code::DataLoss);
    f.survey.profile.identity.version = Version(4, 19);
    no_finding(&f, Code::DataLoss);
    (f.request.new.name, f.request.waivers.trust_name) =
        (Some(NodeName::trusted("worker-60")), true);
    needs_consent(&mut f, &["LVMCluster disks", "class:lvms-vg1"]);
}

#[test]
fn a_local_volumes_wipe_is_refused_on_the_nodes_that_it_selects() {
    let selecting = |node: &str| {
        let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
        let raw = json!({"metadata": {"name": "disks"}, "spec": {
            "nodeSelector": {"nodeSelectorTerms": [term]},
            "storageClassDevices": [{"storageClassName": "local", "forceWipeDevicesAndDestroyAllData": true}],
        }});
        let mut f = Fixture::new(Setup::SET_WORKER);
        f.survey.facts.volumes = on_device("ata-SAMSUNG_DATA6");
        f.survey.forced_wipes = Fact::Present(local_storage_wipes(&raw).unwrap());
        f
    };
    no_finding(&selecting("worker-7"), Code::DataLoss);
    needs_consent(
        &mut selecting("worker-6"),
        &["LocalVolume disks", "pv-1 (db/data)"],
    );
}

pub fn on_device(id: &str) -> Fact<Vec<LocalVolume>> {
    volume(
        "kubernetes.io/hostname",
        "local",
        json!({"annotations": {"storage.openshift.com/device-id": id}, "local": {"path": format!("/mnt/local-storage/local/{id}")}}),
    )
}

#[test]
fn a_root_hint_for_the_disk_of_a_volume_is_refused() {
    for id in [
        "ata-SAMSUNG_DATA6",
        "ata-SAMSUNG_DATA6-part5",
        "nvme-SAMSUNG_DATA6_1",
    ] {
        let mut f = Fixture::new(Setup::SET_WORKER);
        f.survey.facts.volumes = on_device(id);
        mentions(
            &warning(&f, Code::LocalVolumes).next,
            &["released volume is erased"],
        );
        (f.request.new.root, f.request.waivers.trust_root_device) =
            ("serial=DATA6".parse().ok(), true);
        needs_consent(&mut f, &["pv-1", "serial=DATA6 is the disk"]);
    }
}

#[test]
fn a_name_that_could_be_any_disk_is_refused_on_a_node_with_volumes() {
    let mut f = Fixture::new(Setup::SET_WORKER);
    f.survey.facts.volumes = on_device("ata-SAMSUNG_DATA6");
    let host = crate::model_check::asserts::object(&mut f.survey.facts.hosts, "worker-6");
    host.root = "/dev/sdb".parse().ok();
    crate::domain::disk::tests::by_path(&mut host.hardware.disks);
    f.request.waivers.trust_root_device = true;
    needs_consent(&mut f, &["pv-1", "/dev/sdb may be the disk"]);
}
