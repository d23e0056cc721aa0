//! What the planner refuses, warns of and adopts.

use std::net::IpAddr;

use serde_json::json;

use crate::domain::etcd::membership;
use crate::domain::objects::openshift::UserData;
use crate::domain::objects::{ip, remediation, url_ip};
use crate::journal::format;
use crate::model::{
    Code, ConfigPool, Fact, Member, MemberId, Node, NodeConfig, NodeName, Role, Step, Time,
};
use crate::model_check::asserts::{member, mentions, no_finding, object, refusal, value, warning};
use crate::model_check::fixture::Fixture;
use crate::model_check::parts::{NOW, labels};
use crate::model_check::setup::{Health, Replacement, Setup, Subject};

fn dead_master() -> Fixture {
    Fixture::new(Setup::DEAD_MASTER)
}

#[test]
fn a_plain_dead_master_has_no_findings() {
    assert_eq!(dead_master().assess().findings, []);
}

#[test]
fn a_second_fault_is_refused_by_name() {
    let mut f = dead_master();
    member(&mut f.survey.facts, "master-2").trouble = None;
    member(&mut f.survey.facts, "master-3").trouble = Some("no answer".into());
    mentions(
        &refusal(&f, Code::EtcdSecondFault).evidence,
        &["master-3", "no answer"],
    );
}

#[test]
fn lost_quorum_is_refused_with_the_restore_procedure() {
    let mut f = dead_master();
    f.survey.facts.etcd = Fact::Unknown("no leader".into());
    mentions(
        &refusal(&f, Code::EtcdNoQuorum).next,
        &["replace-node recover"],
    );
}

#[test]
fn a_node_that_is_rebooting_for_an_update_is_refused_for_half_an_hour() {
    let mut f = dead_master();
    object(&mut f.survey.facts.nodes, "master-2").config.state = "Working".into();
    f.plan();
    object(&mut f.survey.facts.nodes, "master-2").since = Time(NOW.0 - 29 * 60);
    refusal(&f, Code::TargetUpdating);
}

#[test]
fn an_upgrade_refuses_a_healthy_master_and_only_warns_for_a_dead_one() {
    let (mut healthy, mut dead) = (Fixture::new(Setup::HEALTHY_MASTER), dead_master());
    (
        healthy.survey.profile.upgrading,
        dead.survey.profile.upgrading,
    ) = (true, true);
    refusal(&healthy, Code::UpgradeInProgress);
    warning(&dead, Code::UpgradeInProgress);
}

#[test]
fn each_refused_topology_points_to_its_own_procedure() {
    for (topology, procedure) in [
        ("SingleReplica", "Restoring"),
        ("DualReplica", "two-node"),
        ("External", "Hosted control planes"),
        ("NotYetInvented", "newer"),
    ] {
        let mut f = dead_master();
        f.survey.profile.topology = topology.into();
        mentions(&refusal(&f, Code::TopologyUnsupported).next, &[procedure]);
    }
}

#[test]
fn a_control_plane_machine_set_refuses_masters_and_not_workers() {
    let (mut master, mut worker) = (dead_master(), Fixture::new(Setup::SET_WORKER));
    for f in [&mut master, &mut worker] {
        f.survey.control_plane_machine_sets = Fact::Present(vec!["cluster".into()]);
    }
    mentions(
        &refusal(&master, Code::TopologyUnsupported).evidence,
        &["ControlPlaneMachineSet"],
    );
    worker.plan();
}

fn with_arbiter(name: &str) -> Fixture {
    let mut f = dead_master();
    f.survey.profile.topology = "HighlyAvailableArbiter".into();
    object(&mut f.survey.facts.nodes, name).role = Role::Arbiter;
    f
}

#[test]
fn an_arbiter_counts_as_a_voter() {
    let mut f = with_arbiter("master-3");
    assert_eq!(
        f.plan().etcd().cloned().unwrap().survivors,
        [MemberId(1), MemberId(3)]
    );
    member(&mut f.survey.facts, "master-3").trouble = Some("no answer".into());
    refusal(&f, Code::EtcdSecondFault);
}

#[test]
fn an_arbiter_is_installed_only_with_the_arbiters_configuration() {
    let with_pool = |pool: &str| {
        let mut f = with_arbiter("master-2");
        let data = UserData {
            pool: pool.into(),
            expires: None,
        };
        f.survey
            .user_data
            .insert("arbiter-user-data-managed".into(), Ok(data));

        f
    };
    assert_eq!(with_pool("arbiter").plan().role, Role::Arbiter);
    refusal(&with_pool("worker"), Code::UserDataUnfit);
    refusal(&with_pool("master"), Code::UserDataUnfit);
}

#[test]
fn a_node_that_left_no_trace_gets_the_role_that_the_control_plane_lacks() {
    let lacks = |topology: &str, roles: &[Role]| {
        let mut survey = dead_master().survey;
        survey.profile.topology = topology.into();
        *value(&mut survey.facts.nodes) = roles
            .iter()
            .map(|&role| Node {
                role,
                ..Node::default()
            })
            .collect();
        membership::vacancy(&survey)
    };
    let (master, arbiter) = (Role::Master, Role::Arbiter);
    assert_eq!(
        lacks("HighlyAvailableArbiter", &[master, master]),
        Some(arbiter)
    );
    assert_eq!(
        lacks("HighlyAvailableArbiter", &[master, arbiter]),
        Some(master)
    );
    assert_eq!(lacks("DualReplica", &[master]), Some(master));
    assert_eq!(lacks("DualReplica", &[master, master]), None);
}

#[test]
fn a_hubs_record_is_named_with_its_edit_and_an_unreadable_one_is_no_absence() {
    let mut f = dead_master();
    no_finding(&f, Code::HubRecord);
    f.survey.hub = Fact::Present("edge-7".into());
    let finding = warning(&f, Code::HubRecord);
    mentions(
        &finding.evidence,
        &[
            "BareMetalHost edge-7/master-2",
            "delete the new Node master-2",
        ],
    );
    let new = f.plan().successor().cloned().unwrap();
    mentions(
        &finding.next,
        &[
            &new.bmc.to_string(),
            &new.boot_mac.to_string(),
            "remove-agent-and-node-on-delete-",
        ],
    );
    f.survey.hub = Fact::Unknown("forbidden".into());
    mentions(&warning(&f, Code::HubRecord).evidence, &["not known"]);
}

#[test]
fn the_override_is_planned_only_for_a_cluster_that_stays_at_two_voters() {
    let overrides = |setup| {
        Fixture::new(setup)
            .plan()
            .etcd()
            .cloned()
            .unwrap()
            .quorum_override
    };
    assert!(overrides(
        Setup::DEAD_MASTER.doing(crate::model::Job::TakeOut)
    ));
    assert!(!overrides(Setup::DEAD_MASTER));
    assert!(!overrides(Setup::DEAD_MASTER.masters(4)));
    assert!(!overrides(Setup::HEALTHY_MASTER.onto(Replacement::Spare)));
}

#[test]
fn a_healthy_master_with_a_spare_is_added_to_first() {
    let steps = Fixture::new(Setup::HEALTHY_MASTER.onto(Replacement::Spare))
        .plan()
        .steps;
    assert!(steps.needs(Step::Drain, Step::AwaitVoter));
}

#[test]
fn a_repair_needs_a_live_node_and_a_broken_member() {
    let mut f = Fixture::new(Setup::REPAIR);
    member(&mut f.survey.facts, "master-2").trouble = None;
    refusal(&f, Code::TargetHealthy);
    let mut f = Fixture::new(Setup::REPAIR);
    object(&mut f.survey.facts.nodes, "master-2").ready = false;
    refusal(&f, Code::TargetDown);
}

#[test]
fn a_half_done_manual_attempt_is_named_and_finished() {
    let f = Fixture::new(Setup::DEAD_MASTER.health(Health::HalfRemoved));
    let evidence = warning(&f, Code::ManualAttempt).evidence;
    mentions(
        &evidence,
        &[
            "override is set",
            "Node is gone",
            "Machine is being deleted",
        ],
    );
    let run = f.start().until(|run| run.journal.state.over());
    assert!(!run.world.etcd.old_member && !run.world.etcd.overridden);
}

fn unstarted(address: IpAddr) -> Member {
    Member {
        id: MemberId(0x99),
        name: None,
        addresses: vec![address],
        learner: true,
        trouble: Some("never started".into()),
    }
}

#[test]
fn an_unstarted_member_at_nobodys_address_is_removed_too() {
    let mut f = dead_master();
    value(&mut f.survey.facts.etcd)
        .members
        .push(unstarted([192, 0, 2, 99].into()));
    assert_eq!(
        f.plan().etcd().cloned().unwrap().remove,
        [MemberId(2), MemberId(0x99)]
    );
}

/// A dual-stack cluster whose only member for the target has no name, just `peer_url`.
fn dual_stack(peer_url: &str) -> Fixture {
    let mut f = dead_master();
    let facts = &mut f.survey.facts;
    for (node, address) in [
        ("master-2", "2001:0DB8:0:0:0:0:0:0002"),
        ("master-3", "2001:db8::20"),
    ] {
        object(&mut facts.nodes, node).addresses.extend(ip(address));
    }
    *member(facts, "master-2") = unstarted(url_ip(peer_url).unwrap());
    f
}

#[test]
fn a_bracketed_peer_address_matches_the_nodes_other_spelling() {
    let f = dual_stack("https://[2001:db8::2]:2380");
    assert_eq!(f.plan().etcd().cloned().unwrap().remove, [MemberId(0x99)]);
}

#[test]
fn an_address_that_only_starts_alike_is_another_nodes() {
    let f = dual_stack("https://[2001:db8::20]:2380");
    mentions(
        &refusal(&f, Code::EtcdSecondFault).evidence,
        &["still joining"],
    );
}

#[test]
fn a_gitops_owner_is_named_with_the_changes_in_order() {
    let mut f = dead_master();
    object(&mut f.survey.facts.hosts, "master-2")
        .meta
        .annotations = labels(&[(
        "argocd.argoproj.io/tracking-id",
        "hosts:metal3.io/BareMetalHost",
    )]);
    let finding = refusal(&f, Code::GitopsOwner);
    f.request.waivers.ignore_gitops = true;
    warning(&f, Code::GitopsOwner);
    mentions(&finding.evidence, &["Argo CD application hosts"]);
    mentions(
        &finding.next,
        &["1. turn off self-heal", "2. remove the old host"],
    );
}

#[test]
fn a_machine_set_in_git_would_get_its_count_back() {
    let mut f = Fixture::new(Setup::SET_WORKER);
    for pool in crate::model_check::asserts::value(&mut f.survey.facts.pools) {
        pool.meta.annotations = labels(&[(
            "argocd.argoproj.io/tracking-id",
            "pools:machine.openshift.io/MachineSet",
        )]);
    }
    mentions(
        &refusal(&f, Code::GitopsOwner).evidence,
        &["pools owns MachineSet"],
    );
}

#[test]
fn odf_osds_come_with_their_removal_command() {
    let mut f = dead_master();
    object(&mut f.survey.facts.pods, "web").meta.labels = labels(&[("ceph-osd-id", "4")]);
    mentions(
        &warning(&f, Code::OdfOsds).next,
        &["ocs-osd-removal -p FAILED_OSD_IDS=4"],
    );
}

#[test]
fn a_paused_pool_refuses_a_healthy_master_and_only_warns_for_a_dead_one() {
    let (mut healthy, mut dead) = (Fixture::new(Setup::HEALTHY_MASTER), dead_master());
    for f in [&mut healthy, &mut dead] {
        let paused = |name: &str| ConfigPool {
            name: name.into(),
            paused: true,
            ..ConfigPool::default()
        };
        f.survey.facts.config_pools = Fact::Present(vec![paused("infra"), paused("master")]);
    }
    refusal(&healthy, Code::PoolPaused);
    mentions(
        &warning(&dead, Code::PoolPaused).evidence,
        &["MachineConfigPool master"],
    );
}

#[test]
fn platform_none_warns_of_the_load_balancer_and_makes_no_machine() {
    let f = Fixture::new(Setup::DEAD_MASTER.subject(Subject::BareWorker));
    warning(&f, Code::LoadBalancer);
    assert_eq!(f.plan().successor().cloned().unwrap().machine, None);
}

#[test]
fn a_sibling_that_a_scale_down_could_take_is_refused() {
    for why in ["delete mark", "has an error", "being deleted"] {
        let mut f = Fixture::new(Setup::SET_WORKER);
        let sibling = object(&mut f.survey.facts.machines, "machine-7");
        sibling.marked = why == "delete mark";
        sibling.error = (why == "has an error").then(|| "no host".into());
        sibling.meta.deleting = why == "being deleted";
        mentions(
            &refusal(&f, Code::ScaleDownAmbiguous).evidence,
            &["machine-7", why],
        );
    }
}

#[test]
fn a_name_that_another_node_has_is_refused() {
    let mut f = dead_master();
    f.request.new.name = Some(NodeName::trusted("master-3"));
    refusal(&f, Code::NameTaken);
}

#[test]
fn a_second_run_on_the_control_plane_is_refused() {
    let mut f = dead_master();
    let mut other = Fixture::new(Setup::REPAIR);
    other.survey.token = "fghij".into();
    f.survey.open.runs.push(other.start().journal);
    refusal(&f, Code::RunInProgress);
}

#[test]
fn a_journal_is_read_as_it_was_written() {
    let journal = dead_master().start().at(Step::DeleteOld).journal;
    assert_eq!(format::read(&format::write(&journal)), Ok(journal));
}

#[test]
fn a_stuck_machine_config_daemon_is_quoted_and_is_no_update() {
    for state in ["Degraded", "Unreconcilable"] {
        let mut f = Fixture::new(Setup::HEALTHY_MASTER);
        f.survey.profile.upgrading = true;
        let node = object(&mut f.survey.facts.nodes, "master-2");
        node.cordoned = true;
        node.config = NodeConfig {
            state: state.into(),
            reason: "failed to drain".into(),
            current: "a".into(),
            desired: "b".into(),
        };
        mentions(
            &warning(&f, Code::MachineConfigStuck).evidence,
            &[state, "failed to drain"],
        );
    }
}

#[test]
fn an_etcd_alarm_is_named_and_is_not_lost_quorum() {
    let mut f = dead_master();
    value(&mut f.survey.facts.etcd)
        .alarms
        .push(("NOSPACE".into(), MemberId(3)));
    mentions(
        &refusal(&f, Code::EtcdAlarm).evidence,
        &["NOSPACE", "master-3"],
    );
    no_finding(&f, Code::EtcdNoQuorum);
}

#[test]
fn a_remediation_that_has_begun_is_refused_unless_it_is_ours() {
    let begun_by = |kind: &str| {
        let resource = json!({"kind": kind, "namespace": "ops", "name": "master-2"});
        let raw = json!({
            "metadata": {"name": "all"},
            "status": {"unhealthyNodes": [{"name": "master-2", "remediations": [{"resource": resource}]}]},
        });
        let mut f = dead_master();
        f.survey.facts.health_checks =
            Fact::Present(vec![remediation::node_health_check(&raw).unwrap()]);
        f
    };
    let mut f = begun_by("FenceAgentsRemediation");
    mentions(
        &refusal(&f, Code::RemediationRunning).evidence,
        &["FenceAgentsRemediation ops/master-2"],
    );
    f.request.waivers.ignore_remediation = true;
    warning(&f, Code::RemediationRunning);
    no_finding(&begun_by("NodeReplacement"), Code::RemediationRunning);
}

#[test]
fn another_remediators_lease_is_refused_until_it_expires() {
    let mut f = dead_master();
    let spec = json!({"holderIdentity": "node-maintenance", "renewTime": NOW, "leaseDurationSeconds": 600});
    let lease = remediation::lease(&json!({"metadata": {"name": "node-master-2"}, "spec": spec}));
    f.survey.facts.remediation_leases = Fact::Present(vec![lease.unwrap()]);
    mentions(
        &refusal(&f, Code::RemediationRunning).evidence,
        &["node-maintenance", "medik8s-leases/node-master-2"],
    );
    f.survey.facts.now = Time(NOW.0 + 601);
    no_finding(&f, Code::RemediationRunning);
}
