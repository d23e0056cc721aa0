//! What the plan says of each KubeVirt machine.

use serde_json::{Value, json};

use super::kubevirt::virtual_machine;
use crate::model::{Code, Fact, Job};
use crate::model_check::asserts::{mentions, object, refusal, value, warning};
use crate::model_check::fixture::Fixture;
use crate::model_check::setup::Setup;

fn with_machine(setup: Setup, strategy: Value, migratable: &str) -> Fixture {
    let raw = json!({
        "metadata": {"namespace": "vms", "name": "db"}, "spec": {"evictionStrategy": strategy},
        "status": {"nodeName": "worker-6", "phase": "Running", "conditions": [{"type": "LiveMigratable", "status": migratable}]},
    });
    let mut f = Fixture::new(setup);
    object(&mut f.survey.facts.nodes, "worker-7")
        .meta
        .labels
        .insert("kubevirt.io/schedulable".into(), "true".into());
    f.survey.facts.virtual_machines =
        Fact::Present(Vec::from_iter(virtual_machine(&raw, "LiveMigrate")));
    f
}

#[test]
fn a_machine_follows_its_own_strategy_or_else_the_clusters() {
    for (strategy, migratable, outcome) in [
        (json!(null), "True", "will migrate: vms/db"),
        (json!("External"), "True", "usually deletes them: vms/db"),
        (json!("None"), "True", "will be shut down: vms/db"),
        (json!("LiveMigrateIfPossible"), "True", "will migrate"),
        (json!("LiveMigrateIfPossible"), "False", "will be shut down"),
    ] {
        let f = with_machine(Setup::LIVE_SET, strategy, migratable);
        let code = if !outcome.contains("migrate") {
            Code::VirtualMachineShutdown
        } else {
            Code::VirtualMachines
        };
        mentions(&warning(&f, code).evidence, &[outcome]);
    }
}

#[test]
fn a_machine_that_cannot_migrate_blocks_only_a_drain() {
    let stuck = |setup| with_machine(setup, json!(null), "False");
    mentions(
        &refusal(&stuck(Setup::LIVE_SET), Code::VirtualMachines).evidence,
        &["vms/db", "never end"],
    );
    mentions(
        &warning(&stuck(Setup::SET_WORKER), Code::VirtualMachines).evidence,
        &["are freed"],
    );
    mentions(
        &warning(
            &stuck(Setup::SET_WORKER.doing(Job::Maintain)),
            Code::VirtualMachines,
        )
        .evidence,
        &["stay down"],
    );
}

#[test]
fn machines_that_cannot_be_read_are_not_no_machines() {
    let mut f = Fixture::new(Setup::LIVE_SET);
    f.survey.facts.virtual_machines = Fact::Unknown("kubevirts is forbidden".into());
    refusal(&f, Code::ClusterUnreadable);
}

#[test]
fn a_migration_is_promised_only_if_a_node_may_take_the_machine() {
    let obstacles: [fn(&mut Fixture); 3] = [
        |f| object(&mut f.survey.facts.nodes, "worker-7").cordoned = true,
        |f| {
            object(&mut f.survey.facts.nodes, "worker-7")
                .taints
                .push("gpu:NoSchedule".parse().unwrap())
        },
        |f| {
            value(&mut f.survey.facts.virtual_machines)[0]
                .placement
                .labels = [("rack".into(), "r4".into())].into()
        },
    ];
    for obstacle in obstacles {
        let mut f = with_machine(Setup::LIVE_SET, json!(null), "True");
        obstacle(&mut f);
        mentions(
            &refusal(&f, Code::VirtualMachines).evidence,
            &["no other node may run them"],
        );
    }
}
