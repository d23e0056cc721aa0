//! Whether a pool's own controller would do what is asked of it.

use serde_json::{Value, json};

use super::cluster_api;
use super::guards::not_remediated;
use crate::domain::objects::metal3;
use crate::model::{Code, Group, HostState, Kind, Labels, Machine, Meta, Role, Scope, Step, Time};
use crate::model_check::asserts::{blocks, mentions, object, value, waits};
use crate::model_check::fixture::{Fixture, Run};
use crate::model_check::parts::{NOW, Parts, name};
use crate::model_check::setup::{SPARE, Setup};
use crate::workflow::add::Addition;

/// Why the first of three Machines would not be replaced under a health check with this spec.
fn objection(spec: Value, change: fn(&mut Machine)) -> Option<String> {
    let mut machines = [1, 2, 3].map(|n| Parts::new(n, &name(n), Role::Master, n).machine);
    change(&mut machines[0]);
    let check =
        cluster_api::health_check(&json!({"metadata": {"name": "masters"}, "spec": spec})).unwrap();
    not_remediated(&machines[0], &machines, &[check]).map(|finding| finding.evidence)
}

#[test]
fn a_health_check_that_would_not_delete_the_machine_is_refused() {
    assert_eq!(objection(json!({"maxUnhealthy": "40%"}), |_| {}), None);
    let template = json!({"kind": "Metal3RemediationTemplate", "name": "reboot"});
    for (spec, why) in [
        (json!({"remediationTemplate": template}), "power-cycle"),
        (
            json!({"remediation": {"templateRef": template}}),
            "power-cycle",
        ),
        (json!({"maxUnhealthy": "30%"}), "fewer unhealthy"),
        (
            json!({"remediation": {"triggerIf": {"unhealthyLessThanOrEqualTo": 0}}}),
            "fewer unhealthy",
        ),
    ] {
        mentions(&objection(spec, |_| {}).unwrap(), &[why]);
    }
    let skipped = objection(json!({}), |machine| {
        machine
            .meta
            .annotations
            .insert("cluster.x-k8s.io/skip-remediation".into(), String::new());
    });
    mentions(&skipped.unwrap(), &["skip-remediation"]);
}

#[test]
fn an_open_run_on_a_pool_with_a_longer_name_is_not_this_ones() {
    let group = Group {
        scope: Scope::MachineApi,
        pool: crate::model_check::parts::meta(Kind::MachineSet, "", "gpu-large", 0)
            .target(Kind::MachineSet),
        owner: String::new(),
        from: 1,
        to: 2,
        staying: Vec::new(),
        arrivals: 1,
        hosts: Vec::new(),
        set_manifest: None,
        labels: Labels::new(),
        taints: Vec::new(),
    };
    let survey = Fixture::new(Setup::SET_WORKER).survey;
    let concerns = |pool: &str| {
        Addition {
            pool: Some(pool.into()),
            ..Addition::default()
        }
        .concerns(&group, &survey)
    };
    assert_eq!([concerns("gpu-large"), concerns("gpu")], [true, false]);
}

#[test]
fn a_host_that_the_pool_s_failed_machine_still_has_is_waited_for() {
    let mut run = Fixture::new(Setup::ADD).start().until(|run| {
        run.world
            .new_machine
            .is_some_and(|machine| machine.host.is_some())
    });
    let decided = run.decide_past_notes(|facts| {
        let going = value(&mut facts.machines).last_mut().unwrap();
        let successor = Machine {
            host: None,
            meta: Meta {
                name: "next".into(),
                ..going.meta.clone()
            },
            ..going.clone()
        };
        going.meta.deleting = true;
        value(&mut facts.machines).push(successor);
    });
    waits(decided, "0 of 1 nodes are Ready");
}

/// A run that waits for its new node, on a host that is being installed.
fn installing() -> Run {
    Fixture::new(Setup::ADD).start().until(|run| {
        run.journal.step() == Step::AwaitNodes
            && run
                .world
                .new_machine
                .is_some_and(|machine| machine.host.is_some())
    })
}

#[test]
fn a_new_machine_is_judged_by_its_conditions_since_it_never_reaches_the_phase_failed() {
    let decide = |reason: &str, age: i64| {
        let since = Time(NOW.0 - age).to_string();
        let condition = json!({"type": "InfrastructureReady", "status": "False", "reason": reason, "message": "no host matches", "lastTransitionTime": since});
        let seen = cluster_api::machine(
            &json!({"status": {"phase": "Provisioning", "conditions": [condition]}}),
        );
        installing().decide_past_notes(|facts| {
            value(&mut facts.machines).last_mut().unwrap().failing = seen.failing.clone()
        })
    };
    let finding = blocks(
        decide("AssociateBareMetalHostFailed", 600),
        Code::MachineFailed,
    );
    mentions(&finding.evidence, &["no host matches"]);
    waits(decide("AssociateBareMetalHostFailed", 60), "0 of 1 nodes");
    waits(decide("NotReady", 600), "0 of 1 nodes");
}

#[test]
fn a_second_error_on_the_host_that_is_being_installed_stops_the_wait() {
    let decide = |count: u64| {
        let status = json!({"errorCount": count, "errorType": "provisioning error", "errorMessage": "checksum mismatch"});
        let seen = metal3::host(&json!({"status": status})).unwrap();
        installing().decide_past_notes(|facts| {
            let host = object(&mut facts.hosts, &name(SPARE));
            (host.state, host.errors, host.error) =
                (HostState::Provisioning, seen.errors, seen.error.clone());
        })
    };
    waits(decide(1), "0 of 1 nodes");
    mentions(
        &blocks(decide(2), Code::HostError).evidence,
        &["checksum mismatch"],
    );
}
