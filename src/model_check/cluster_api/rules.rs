//! Rules of Cluster API. Each starts from the simulated cluster, and changes one thing.

use serde_json::json;

use super::check::{DEAD_MASTER, DEAD_WORKER, LIVE_MASTER, start};
use super::scene::{OLD, Scene};
use super::world::{Case, OtherHost, World};
use crate::domain::objects::{metal3, patch};
use crate::domain::pool::cluster_api::{quarantined, unmark};
use crate::domain::pool::owners::Owners;
use crate::domain::pool::tinkerbell;
use crate::engine::next;
use crate::journal::stored_plan::{StoredPlan, read_plan};
use crate::model::{
    Action, Budget, Change, Code, Fact, Facts, Finding, Hold, HostName, Kind, Meta, Object,
    Pending, Pool, Request, RunId, Selector, Severity, Situation,
};
use crate::model_check::asserts::{action, finding, mentions, object, value};
use crate::model_check::parts::{bmc_address, meta, name};
use crate::run::Goal;
use crate::run::permit::permit;

fn found(
    case: Case,
    (code, severity): (Code, Severity),
    change: impl FnOnce(&mut Request, &mut Facts),
) -> Finding {
    finding(
        Scene::new(case).assess(&World::new(case), change),
        code,
        severity,
    )
}

#[test]
fn a_dead_node_s_machine_is_not_deleted_while_its_server_is_on() {
    let (scene, journal) = start(DEAD_WORKER);
    let asked = |power| {
        let facts = scene.facts(&World {
            power,
            ..World::new(DEAD_WORKER)
        });
        let machine = journal.plan.old().unwrap().machine.clone().unwrap();
        permit(
            Action::DeleteMachine(machine),
            Situation::new(&journal, &facts),
        )
        .map(drop)
    };
    assert_eq!(
        (asked(false), asked(true)),
        (
            Ok(()),
            Err(Pending::Wait("the old server's power is On".into()))
        )
    );
}

#[test]
fn a_budget_is_warned_of_wherever_the_pool_s_controller_drains() {
    let add_budget = |facts: &mut Facts| {
        let own = meta(Kind::PodDisruptionBudget, "default", "web", 0);
        facts.budgets = Fact::Present(vec![Budget {
            meta: own,
            selector: Some(Selector::default()),
            disruptions_allowed: 0,
        }]);
    };
    let warned = (Code::DrainBlocked, Severity::Warning);
    mentions(
        &found(LIVE_MASTER, warned, |_, facts| add_budget(facts)).evidence,
        &["default/web"],
    );
    found(DEAD_WORKER, warned, |_, facts| {
        add_budget(facts);
        // In a cloud it has no server to fence.
        object(&mut facts.machines, "machine-2").host = None;
    });
    let fenced =
        Scene::new(DEAD_WORKER).assess(&World::new(DEAD_WORKER), |_, facts| add_budget(facts));
    assert_eq!(fenced.findings, []);
}

#[test]
fn a_server_that_metal3_could_not_keep_off_or_release_is_refused() {
    let blocker = |code| (code, Severity::Blocker);
    found(DEAD_WORKER, blocker(Code::PowerOffDisabled), |_, facts| {
        object(&mut facts.hosts, &name(OLD)).disable_power_off = true
    });
    found(DEAD_WORKER, blocker(Code::HostUnsafe), |_, facts| {
        object(&mut facts.hosts, &name(OLD)).detach_asked = true
    });
    let elsewhere = found(
        DEAD_WORKER,
        blocker(Code::BmcWrongServer),
        |request, facts| {
            request.old.bmc_address = bmc_address(OLD).parse().ok();
            object(&mut facts.hosts, &name(OLD)).bmc_address = Some(bmc_address(1));
        },
    );
    mentions(&elsewhere.evidence, &["bmc-1.example.test on record"]);
}

#[test]
fn an_etcd_that_cannot_be_read_is_not_taken_for_an_external_one() {
    found(
        DEAD_MASTER,
        (Code::EtcdNoQuorum, Severity::Blocker),
        |_, facts| facts.etcd = Fact::Unknown("no reply".into()),
    );
    found(
        DEAD_MASTER,
        (Code::EtcdSecondFault, Severity::Blocker),
        |_, facts| value(&mut facts.etcd).members[0].trouble = Some("down".into()),
    );
}

#[test]
fn a_plan_with_either_kind_of_etcd_is_read_back_whole() {
    for is_external in [false, true] {
        let assessment = Scene::new(DEAD_MASTER).assess(&World::new(DEAD_MASTER), |_, facts| {
            if is_external {
                facts.etcd = Fact::Absent;
            }
        });
        let plan = assessment.cleared().unwrap().plan();
        assert_eq!(plan.backs_up(), !is_external);
        assert_eq!(
            read_plan(&json!(StoredPlan::from(plan))).map(|own| own.work),
            Some(plan.work.clone())
        );
    }
}

#[test]
fn the_hold_that_keeps_a_host_off_leaves_other_marks_alone() {
    let hold = Hold::new(
        Meta::default().target(Kind::BareMetalHost),
        Change::KeptOff {
            consumer: "own".into(),
        },
    );
    let (run, theirs) = (RunId::default(), json!({metal3::UNHEALTHY[0]: "by hand"}));
    for marks in [json!({}), theirs] {
        let before =
            json!({"metadata": {"annotations": marks}, "spec": {"consumerRef": {"name": "own"}}});
        let mut raw = before.clone();
        patch::merge(&mut raw, &patch::take(&hold, &before, &run).unwrap());
        let host = metal3::host(&raw).unwrap();
        assert_eq!(
            (host.meta.annotations.len(), quarantined(&host)),
            (3, marks != json!({}))
        );
        let release = patch::release(&hold, &raw, &run).unwrap();
        patch::merge(&mut raw, &release);
        assert_eq!(raw, before);
    }
    assert!(
        patch::take(
            &hold,
            &json!({"spec": {"consumerRef": {"name": "next"}}}),
            &run
        )
        .is_err()
    );
}

fn control_plane(spec: serde_json::Value, status: serde_json::Value) -> Pool {
    let own = [json!({"spec": spec, "status": status})];
    let owners = Owners {
        cluster: &json!({}),
        deployments: &[],
        sets: &[],
        control_planes: &own,
        eks_anywhere: &[],
        templates: &[],
    };
    owners.pools().unwrap().remove(0)
}

#[test]
fn a_control_plane_that_is_being_upgraded_or_rolled_out_says_so() {
    let obstacle = |status| {
        control_plane(json!({"version": "v1.34.1"}), status)
            .obstacle
            .unwrap_or_default()
    };
    assert_eq!(
        obstacle(json!({"version": "v1.34.1", "replicas": 3, "upToDateReplicas": 3})),
        ""
    );
    mentions(
        &obstacle(json!({"version": "v1.33.0"})),
        &["upgraded from v1.33.0 to v1.34.1"],
    );
    for key in ["upToDateReplicas", "updatedReplicas"] {
        mentions(&obstacle(json!({"replicas": 4, key: 1})), &["rollout"]);
    }
}

#[test]
fn encryption_keys_that_the_control_plane_does_not_write_are_named() {
    const PATH: &str = "/etc/kubernetes/keys.yaml";
    for arguments in [
        json!({"encryption-provider-config": PATH}),
        json!([{"name": "encryption-provider-config", "value": PATH}]),
    ] {
        let unsaved = |files| {
            let spec = json!({"kubeadmConfigSpec": {"clusterConfiguration": {"apiServer": {"extraArgs": arguments}}, "files": files}});
            control_plane(spec, json!({})).unsaved_file
        };
        assert_eq!(
            (unsaved(json!([])), unsaved(json!([{"path": PATH}]))),
            (Some(PATH.into()), None)
        );
    }
    let warning = found(
        DEAD_MASTER,
        (Code::BackupUnfit, Severity::Warning),
        |_, facts| value(&mut facts.pools)[0].unsaved_file = Some(PATH.into()),
    );
    mentions(&warning.evidence, &[PATH]);
}

#[test]
fn tinkerbell_s_record_leads_to_redfish_unless_it_prefers_ipmi() {
    let address = |host: &str, options| {
        let record = json!({"spec": {"connection": {"host": host, "port": 623, "providerOptions": options}}});
        tinkerbell::server(HostName::trusted("a"), &record, None)
            .unwrap()
            .map(|row| row.bmc.to_string())
    };
    assert_eq!(address("192.0.2.1", json!(null)).unwrap(), "192.0.2.1");
    assert_eq!(
        address("2001:db8::1", json!({"redfish": {"port": 8443}})).unwrap(),
        "[2001:db8::1]:8443"
    );
    assert_eq!(
        address("192.0.2.1", json!({"preferredOrder": ["ipmitool"]})).unwrap(),
        "ipmi://192.0.2.1:623"
    );
    assert_eq!(address("192.0.2.1", json!({"rpc": {}})), None);
    assert_eq!(tinkerbell::hardware(&json!({})).kind(), Kind::Hardware);
}

#[test]
fn a_plan_that_checks_no_member_has_its_machine_remediated_despite_the_hook() {
    let (scene, mut journal) = start(LIVE_MASTER);
    let mut stored = json!(StoredPlan::from(&journal.plan));
    (stored["etcd"], stored["steps"]) = (json!(null), json!(["recreate"]));
    journal.plan = read_plan(&stored).unwrap();
    let facts = scene.facts(&World {
        other: OtherHost::Reserved,
        ..World::new(LIVE_MASTER)
    });
    assert!(matches!(
        action(next(Situation::new(&journal, &facts), Goal::Finish)),
        Action::Remediate(_)
    ));
}

#[test]
fn a_server_that_answers_and_is_not_proved_is_handed_over_only_with_consent() {
    let (scene, world) = (
        Scene::new(DEAD_WORKER),
        World {
            power: false,
            ..World::new(DEAD_WORKER)
        },
    );
    let assessment = scene.assess(&world, |request, facts| {
        request.old.assume_off = true;
        object(&mut facts.nodes, &name(OLD)).uuid = None;
        let host = object(&mut facts.hosts, &name(OLD));
        (host.hardware, host.boot_mac) = Default::default();
    });
    mentions(
        &finding(assessment, Code::BmcUnproven, Severity::Blocker).evidence,
        &["may erase and install it"],
    );
}

#[test]
fn a_remediation_template_that_has_the_machine_is_waited_for() {
    found(
        DEAD_WORKER,
        (Code::RemediationRunning, Severity::Blocker),
        |_, facts| {
            value(&mut facts.health_checks)[0].external = true;
            object(&mut facts.machines, "machine-2").has_failed_health_check = true;
        },
    );
}

#[test]
fn with_an_external_etcd_the_last_control_plane_node_stays_on() {
    let (scene, mut journal) = start(DEAD_MASTER);
    journal.plan = scene
        .assess(&World::new(DEAD_MASTER), |_, facts| {
            facts.etcd = Fact::Absent
        })
        .plan
        .unwrap();
    let mut facts = scene.facts(&World::new(DEAD_MASTER));
    assert!(permit(Action::PowerOff, Situation::new(&journal, &facts)).is_ok());
    value(&mut facts.nodes)
        .iter_mut()
        .for_each(|node| node.ready = false);
    assert_eq!(
        permit(Action::PowerOff, Situation::new(&journal, &facts)),
        Err(Pending::Wait("no other control-plane node is Ready".into()))
    );
}

#[test]
fn an_abort_leaves_a_host_that_is_kept_off_out_of_every_machine_s_choice() {
    let mut raw = json!({"metadata": {"annotations": {metal3::KEPT_OFF: "", metal3::UNHEALTHY[0]: "removed-by-replace-node"}}});
    let change = unmark(Kind::BareMetalHost, &raw);
    patch::merge(&mut raw, &change);
    assert_eq!(metal3::kept_off_by(&metal3::host(&raw).unwrap()).len(), 3);
}
