use serde_json::{Value, json};

use super::manifests::Manifests;
use super::spoke::{self, Spoke};
use super::{commits, guards, parse};
use crate::domain::objects::metal3::{DETACHED, PAUSED};
use crate::model::{
    Action, BlockDevice, Code, Fact, Facts, Guard, Host, Hub, HubChange, HubRoute, Job, Kind,
    NetworkConfig, Situation, Step,
};
use crate::model_check::asserts::*;
use crate::model_check::fixture::Fixture;
use crate::model_check::parts::{bmc_address, disk, labels, meta};
use crate::model_check::setup::{Replacement, Setup, Subject, Via};

const ON_NEW_SERVER: Setup = Setup::HUB_MASTER.onto(Replacement::NewServer);

fn hub(fixture: &mut Fixture) -> &mut Hub {
    value(&mut fixture.survey.facts.hub)
}

fn staged(fixture: &Fixture) -> Manifests {
    let assessment = fixture.assess();
    assert!(!assessment.blocked(), "{:#?}", assessment.findings);
    Manifests::staged(&assessment.credentials).unwrap()
}

/// Gives the old node an NMStateConfig with these ethernet interfaces. The first is its boot NIC.
fn with_network(fixture: &mut Fixture, names: &[&str]) {
    let own = hub(fixture);
    let macs = [
        own.hosts[0].host.boot_mac.unwrap(),
        "00:00:5e:00:53:ee".parse().unwrap(),
    ];
    let interface = |name| json!({"name": name, "type": "ethernet", "state": "up", "ipv4": {"enabled": true, "dhcp": true}});
    own.networks.push(NetworkConfig {
        meta: meta(Kind::NMStateConfig, "test", "master-2", 0),
        config: json!({"interfaces": Vec::from_iter(names.iter().map(interface))}),
        nics: names
            .iter()
            .map(|name| name.to_string())
            .zip(macs)
            .collect(),
    });
}

#[test]
fn a_cluster_is_the_hubs_only_if_both_have_the_same_id() {
    let deployment = |id| json!({"metadata": {"name": "edge", "namespace": "edge"}, "spec": {"installed": true, "clusterMetadata": {"clusterID": id}}});
    let spoke = Spoke::of_deployment(&deployment("AB-1")).unwrap();
    assert_eq!(
        (spoke.secret.as_str(), spoke.mismatch("ab-1")),
        ("edge-admin-kubeconfig", None)
    );
    mentions(
        &spoke.mismatch("ab-2").unwrap(),
        &["ab-2", "AB-1", "edge/edge"],
    );
    assert!(
        spoke.mismatch("").is_some()
            && Spoke::of_deployment(&deployment(""))
                .unwrap()
                .mismatch("")
                .is_some()
    );
    assert_eq!(
        Spoke::of_deployment(&json!({"spec": {"installed": false}})),
        None
    );
}

#[test]
fn a_hosted_cluster_is_listed_once() {
    let hosted = json!({"metadata": {"name": "edge", "namespace": "clusters"}, "spec": {"platform": {"agent": {"agentNamespace": "stock"}}}});
    let stand_in = json!({"metadata": {"name": "edge", "namespace": "clusters-edge"}, "spec": {"installed": true}});
    let hosted = Vec::from_iter(Spoke::of_hosted_cluster(&hosted));
    assert_eq!(
        spoke::fleet(
            Vec::from_iter(Spoke::of_deployment(&stand_in)),
            hosted.clone()
        ),
        hosted
    );
    assert_eq!(hosted[0].hosts_namespace(), "stock");
}

#[test]
fn a_repository_is_shown_without_its_login() {
    let application = json!({"spec": {"source": {"repoURL": "https://ci:p@ss@git.example.test/sites.git", "path": "edge"}}});
    assert_eq!(
        parse::repository(&application).unwrap(),
        "https://git.example.test/sites.git, path edge"
    );
}

#[test]
fn the_hubs_objects_go_after_the_member_and_before_the_clusters_own() {
    let steps = Fixture::new(Setup::HUB_MASTER).plan().steps;
    let order = [
        Step::ProtectNode,
        Step::Fence,
        Step::RemoveMember,
        Step::LeaveHub,
        Step::DeleteOld,
        Step::AddToHub,
        Step::Install,
        Step::AwaitHub,
        Step::Finish,
    ];
    assert!(
        order.windows(2).all(|pair| steps.needs(pair[1], pair[0])),
        "{steps:?}"
    );
    let healthy = Fixture::new(
        Setup::HEALTHY_MASTER
            .through(Via::Direct)
            .onto(Replacement::NamedServer),
    )
    .plan()
    .steps;
    assert!(
        healthy.needs(Step::Fence, Step::AddToHub)
            && healthy.needs(Step::LeaveHub, Step::RemoveMember)
    );
}

#[test]
fn commits_are_needed_only_where_git_would_otherwise_be_wrong_or_would_fight() {
    use HubChange::*;
    for (setup, expected) in [
        (Setup::HUB_MASTER.through(Via::Instance), &[][..]),
        (ON_NEW_SERVER, &[]),
        (
            ON_NEW_SERVER.through(Via::Instance),
            &[DeleteHost, RemoveEntry, AddHost],
        ),
        (
            Setup::HEALTHY_MASTER
                .through(Via::Instance)
                .onto(Replacement::NamedServer),
            &[AddHost, DeleteHost, RemoveEntry],
        ),
        (
            Setup::HUB_MASTER.through(Via::Manifests),
            &[DeleteHost, AddHost],
        ),
        (
            Setup::SET_WORKER.through(Via::Instance).doing(Job::Remove),
            &[DeleteHost, RemoveEntry],
        ),
    ] {
        assert_eq!(
            commits::changes(&Fixture::new(setup).plan()),
            expected,
            "{setup:?}"
        );
    }
}

#[test]
fn a_cluster_instance_that_is_not_in_git_is_edited_by_the_run() {
    let mut fixture = Fixture::new(ON_NEW_SERVER.through(Via::Instance));
    hub(&mut fixture)
        .instance
        .as_mut()
        .unwrap()
        .meta
        .annotations
        .clear();
    assert!(matches!(
        fixture.plan().hub().unwrap().route,
        HubRoute::Instance { git: None, .. }
    ));
    let (entry, mut instance) = (
        staged(&fixture).entry,
        json!({"spec": {"nodes": [{"hostName": "master-1"}, {"hostName": "master-2"}]}}),
    );
    let mut twice = |change| {
        (0..2)
            .for_each(|_| instance = commits::edit(&instance, change, "master-2", &entry).unwrap());
        instance["spec"]["nodes"].clone()
    };
    assert!(commits::prunes(&twice(HubChange::DeleteHost)[1]));
    assert_eq!(
        twice(HubChange::RemoveEntry),
        json!([{"hostName": "master-1"}])
    );
    assert_eq!(
        twice(HubChange::AddHost),
        json!([{"hostName": "master-1"}, entry])
    );
}

#[test]
fn a_patch_tests_the_entry_that_it_changes_and_holds_no_login() {
    let fixture = Fixture::new(ON_NEW_SERVER.through(Via::Instance));
    let all = commits::all(&fixture.plan(), &staged(&fixture));
    assert_eq!(
        Vec::from_iter(all.iter().map(|own| &*own.file_name)),
        [
            "1-delete-host-master-2.yaml",
            "2-remove-entry-master-2.yaml",
            "3-add-host-master-2.yaml"
        ]
    );
    let patches = Vec::from_iter(
        all.iter()
            .map(|own| serde_saphyr::from_str::<Value>(&own.text).unwrap()),
    );
    assert_eq!(
        patches[1],
        json!([{"op": "test", "path": "/spec/nodes/0/hostName", "value": "master-2"}, {"op": "remove", "path": "/spec/nodes/0"}])
    );
    assert_eq!(patches[2][0]["value"]["bmcAddress"], bmc_address(8));
    assert!(all.iter().all(|own| !own.text.contains("simulated")));
}

#[test]
fn the_new_host_has_nothing_that_the_hub_wrote_on_the_old_one_and_cleans_no_disk() {
    let mut fixture = Fixture::new(Setup::HUB_MASTER);
    let override_key = "bmac.agent-install.openshift.io/ignition-config-overrides";
    let written = [
        (DETACHED, ""),
        (PAUSED, ""),
        ("baremetalhost.metal3.io/status", "{}"),
        (
            "bmac.agent-install.openshift.io/spoke-bmh-machine-created",
            "",
        ),
        (override_key, "key"),
    ];
    hub(&mut fixture).hosts[0]
        .host
        .meta
        .annotations
        .extend(labels(&written));
    let made = staged(&fixture);
    let annotations = made.host["metadata"]["annotations"].as_object().unwrap();
    assert_eq!(
        Vec::from_iter(
            annotations
                .keys()
                .map(|key| key.rsplit('/').next().unwrap())
        ),
        ["hostname", "ignition-config-overrides", "role"]
    );
    assert_eq!(
        (
            &made.host["spec"]["automatedCleaningMode"],
            &made.host["spec"]["customDeploy"]
        ),
        (&json!("disabled"), &Value::Null)
    );
    assert_ne!(
        made.withheld().host["metadata"]["annotations"][override_key],
        "key"
    );
}

#[test]
fn the_network_stays_on_the_same_server_and_follows_the_boot_nic_to_another() {
    let mut same = Fixture::new(Setup::HUB_MASTER);
    with_network(&mut same, &["eno1", "eno2"]);
    assert!(staged(&same).network.is_null() && same.plan().hub().unwrap().parts.is_empty());
    let mut moved = Fixture::new(ON_NEW_SERVER);
    with_network(&mut moved, &["eno1"]);
    let (plan, network) = (moved.plan(), staged(&moved).network);
    assert_eq!(
        network["spec"]["interfaces"],
        json!([{"name": "eno1", "macAddress": plan.successor().unwrap().boot_mac}])
    );
    assert_eq!(
        (
            &network["metadata"]["labels"],
            plan.hub().unwrap().parts.len()
        ),
        (&json!({"nmstate-label": "test"}), 1)
    );
    let mut two = Fixture::new(ON_NEW_SERVER);
    with_network(&mut two, &["eno1", "eno2"]);
    mentions(&refusal(&two, Code::NetworkUnfit).evidence, &["eno2"]);
}

#[test]
fn what_would_let_the_hub_act_by_itself_or_not_at_all_is_refused() {
    let refused = |setup, code, change: fn(&mut Hub)| {
        let mut fixture = Fixture::new(setup);
        change(hub(&mut fixture));
        refusal(&fixture, code)
    };
    refused(Setup::HUB_MASTER, Code::HubUnsafe, |hub| {
        hub.hosts[0]
            .host
            .meta
            .annotations
            .extend(labels(&[(guards::REMOVAL, "true")]))
    });
    refused(Setup::HUB_MASTER, Code::HubUnsafe, |hub| {
        hub.hosts[0].host.meta.annotations.extend(labels(&[(
            "bmac.agent-install.openshift.io/allow-provisioned-host-management",
            "",
        )]))
    });
    refused(Setup::HUB_MASTER, Code::HubUnsafe, |hub| {
        hub.hosts[0].host.detach_asked = false
    });
    refused(Setup::HUB_MASTER, Code::HubUnfit, |hub| {
        hub.infra_envs[0].cluster = None
    });
    refused(
        ON_NEW_SERVER.through(Via::Instance),
        Code::HubUnfit,
        |hub| hub.instance.as_mut().unwrap().obstacle = Some("it is paused".into()),
    );
    refused(Setup::HOSTED, Code::SpareMissing, |hub| {
        hub.agents.truncate(1)
    });
    refused(Setup::HOSTED, Code::OptionUnsupported, |hub| {
        hub.hosted.as_mut().unwrap().pools[0].selector = Default::default()
    });
}

#[test]
fn an_unreadable_hub_is_not_taken_for_no_hub() {
    let mut fixture = Fixture::new(Setup::HUB_MASTER);
    fixture.request.old.bmc_address = bmc_address(2).parse().ok();
    fixture.survey.facts.hub = Fact::Unknown("the hub cannot be read".into());
    refusal(&fixture, Code::ClusterUnreadable);
}

#[test]
fn a_server_of_another_cluster_and_a_loose_root_hint_are_refused() {
    let mut taken = Fixture::new(ON_NEW_SERVER);
    let mut other = hub(&mut taken).hosts[0].host.clone();
    (other.meta, other.bmc_address, other.boot_mac) = (
        meta(Kind::HubHost, "edge-9", "du-1", 9),
        Some(bmc_address(8)),
        None,
    );
    taken.hub_hosts.push(other);
    mentions(&refusal(&taken, Code::HostInUse).evidence, &["edge-9/du-1"]);
    let mut loose = Fixture::new(ON_NEW_SERVER);
    loose.request.new.root = "/dev/sdb".parse().ok();
    warning(&loose, Code::RootDiskUnknown);
    loose.request.new.root = serde_json::from_value(json!({"minSizeGigabytes": 100})).ok();
    mentions(
        &refusal(&loose, Code::RootDiskUnknown).evidence,
        &["first disk"],
    );
}

#[test]
fn an_agent_that_has_lost_its_annotation_gets_it_again_before_anything_is_deleted() {
    let run = Fixture::new(Setup::HUB_MASTER)
        .start()
        .before(|action| matches!(action, Action::DeleteOnHub(_)));
    let strip = |facts: &mut Facts| value(&mut facts.hub).agents[0].meta.annotations.clear();
    assert!(matches!(action(run.decide_if(strip)), Action::Take(_)));
    let mut facts = run.scene.facts(&run.world);
    strip(&mut facts);
    assert_needs(
        Guard::HubSafe,
        action(run.decide()),
        Situation::new(&run.journal, &facts),
    );
}

#[test]
fn a_failed_installation_or_a_hint_that_fits_no_disk_stops_the_run() {
    let run = Fixture::new(Setup::HUB_MASTER)
        .start()
        .until(|run| run.world.hub.has_booted());
    blocks(
        run.decide_if(|facts| value(&mut facts.hub).agents[0].failure = Some("timed out".into())),
        Code::HubInstallFailed,
    );
    blocks(
        run.decide_if(|facts| value(&mut facts.hub).agents[0].lacks_disk = true),
        Code::HubInstallFailed,
    );
    waits(
        run.decide_if(|facts| {
            value(&mut facts.hub).agents[0].obstacle = Some("NTP is not reachable".into())
        }),
        "NTP",
    );
}

#[test]
fn a_hint_that_the_hub_would_ignore_is_given_as_one_that_it_obeys() {
    let mut new = Fixture::new(Setup::HUB_MASTER)
        .plan()
        .successor()
        .unwrap()
        .clone();
    let whole = "0x600508b1001c7a2e3f4d5c6b7a8f9e0d";
    new.root = serde_json::from_value(json!({"wwnWithExtension": whole})).unwrap();
    assert_eq!(
        json!(super::manifests::root_hint(&new)),
        json!({"wwn": whole})
    );
    let read_back = parse::host(&json!({"spec": {"rootDeviceHints": {"wwn": whole}}})).unwrap();
    assert_eq!(read_back.host.root, Some(new.root));
}

#[test]
fn a_data_disk_with_partitions_is_not_left_to_the_hubs_installer() {
    let mut fixture = Fixture::new(Setup::LIVE_SET.through(Via::Direct));
    no_finding(&fixture, Code::DataLoss);
    let data = BlockDevice {
        disk: disk("/dev/sdd", "DATA9"),
        is_partitioned: true,
        ..BlockDevice::default()
    };
    fixture.node.reports[0].devices.as_mut().unwrap().push(data);
    mentions(
        &refusal(&fixture, Code::DataLoss).evidence,
        &["partition table", "DATA9"],
    );
}

#[test]
fn a_hosted_workers_host_that_is_in_git_is_set_offline_by_a_commit() {
    let mut fixture = Fixture::new(Setup::HOSTED);
    hub(&mut fixture).hosts[0]
        .host
        .meta
        .labels
        .extend(labels(&[("app.kubernetes.io/instance", "stock")]));
    let all = commits::all(&fixture.plan(), &Manifests::default());
    let [only] = &all[..] else {
        panic!("{} commits", all.len())
    };
    assert_eq!(
        serde_saphyr::from_str::<Value>(&only.text).unwrap()["spec"],
        commits::offline()["spec"]
    );
}

#[test]
fn a_server_that_another_cluster_has_taken_since_the_plan_is_not_installed() {
    let run = Fixture::new(ON_NEW_SERVER)
        .start()
        .before(|action| *action == Action::CreateOnHub(Kind::HubHost));
    let other = Host {
        meta: meta(Kind::HubHost, "edge-9", "du-1", 9),
        bmc_address: Some(bmc_address(8)),
        ..Host::default()
    };
    blocks(
        run.decide_if(|facts| facts.all_hub_hosts = Fact::Present(vec![other])),
        Code::HostInUse,
    );
}

#[test]
fn the_bmc_secret_is_back_on_the_hub_before_the_clusters_objects_go() {
    let actions = Fixture::new(Setup::HUB_MASTER).start().rest();
    let place = |wanted: fn(&Action) -> bool| actions.iter().position(wanted).unwrap();
    assert!(
        place(|own| *own == Action::CreateOnHub(Kind::HubSecret))
            < place(|own| matches!(own, Action::DeleteOld(_)))
    );
}

#[test]
fn a_hub_that_would_power_the_server_on_stops_a_run_that_leaves_it_alone() {
    for job in [Job::TakeOut, Job::Maintain] {
        let mut fixture = Fixture::new(Setup::HUB_MASTER.doing(job));
        hub(&mut fixture).hosts[0]
            .host
            .meta
            .annotations
            .extend(labels(&[(guards::REMOVAL, "true")]));
        no_finding(&fixture, Code::HubUnsafe);
        hub(&mut fixture).hosts[0].host.detach_asked = false;
        refusal(&fixture, Code::HubUnsafe);
    }
}

#[test]
fn a_worker_that_only_the_hub_still_has_can_be_installed_again() {
    let mut fixture = Fixture::new(Setup::HUB_MASTER.subject(Subject::MachineWorker));
    hub(&mut fixture).hosts[0]
        .host
        .meta
        .annotations
        .extend(labels(&[(super::records::ROLE, "worker")]));
    let facts = &mut fixture.survey.facts;
    value(&mut facts.nodes).retain(|node| node.meta.name != "worker-6");
    value(&mut facts.hosts).retain(|host| host.meta.name != "worker-6");
    value(&mut facts.machines).retain(|machine| {
        machine
            .node
            .as_ref()
            .is_none_or(|node| node.as_str() != "worker-6")
    });
    let plan = fixture.plan();
    assert!(
        plan.etcd().is_none()
            && plan.hub().unwrap().host.is_some()
            && plan.old().unwrap().node.is_none()
    );
}

#[test]
fn a_leftover_network_config_is_not_taken_for_the_planned_one() {
    let mut fixture = Fixture::new(Setup::HUB_MASTER.onto(Replacement::NamedServer));
    let name = fixture.plan().successor().unwrap().host.to_string();
    hub(&mut fixture).networks.push(NetworkConfig {
        meta: meta(Kind::NMStateConfig, "test", &name, 1),
        ..NetworkConfig::default()
    });
    refusal(&fixture, Code::NameTaken);
}

#[test]
fn an_entry_passes_on_no_annotation_that_would_stop_or_endanger_the_new_host() {
    let mut fixture = Fixture::new(ON_NEW_SERVER.through(Via::Instance));
    hub(&mut fixture).instance.as_mut().unwrap().entries[0]["extraAnnotations"] =
        json!({"BareMetalHost": {DETACHED: "", guards::REMOVAL: "true", "example.test/rack": "7"}});
    assert_eq!(
        staged(&fixture).entry["extraAnnotations"],
        json!({"BareMetalHost": {"example.test/rack": "7"}})
    );
}

#[test]
fn a_site_config_keeps_the_entry_of_a_master_that_is_still_in_use() {
    let mut fixture = Fixture::new(
        Setup::HEALTHY_MASTER
            .through(Via::Manifests)
            .onto(Replacement::NamedServer),
    );
    hub(&mut fixture).hosts[0]
        .host
        .meta
        .annotations
        .extend(labels(&[("ran.openshift.io/ztp-gitops-generated", "{}")]));
    let all = commits::all(&fixture.plan(), &staged(&fixture));
    mentions(&all[0].text, &["change no other entry"]);
    mentions(&all[1].text, &["crSuppression", "master-2"]);
}

#[test]
fn with_no_host_in_the_cluster_the_agent_shows_which_disk_a_kernel_name_was() {
    let mut fixture = Fixture::new(Setup::HUB_MASTER.subject(Subject::BareWorker));
    fixture.survey.facts.hosts = Fact::Absent;
    let host = &mut hub(&mut fixture).hosts[0].host;
    let installed = host.hardware.disks[0].clone();
    host.root = installed.name.as_ref().unwrap().parse().ok();
    host.hardware
        .disks
        .iter_mut()
        .for_each(|disk| disk.name = None);
    let plan = fixture.plan();
    assert_eq!(plan.hub_arrival().unwrap().disk, Some(installed));
    assert!(!plan.successor().unwrap().root.has_kernel_name());
}
