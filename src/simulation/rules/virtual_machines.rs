//! What the plan says of each KubeVirt machine.

use serde_json::{Value, json};

use super::{mentions, refusal, warning};
use crate::model::{Code, Fact, Job};
use crate::platform::kubevirt::virtual_machine;
use crate::simulation::fixture::Fixture;
use crate::simulation::setup::Setup;

fn with_machine(setup: Setup, strategy: Value, migratable: &str) -> Fixture {
    let raw = json!({
        "metadata": {"namespace": "vms", "name": "db"}, "spec": {"evictionStrategy": strategy},
        "status": {"nodeName": "worker-6", "phase": "Running", "conditions": [{"type": "LiveMigratable", "status": migratable}]},
    });
    let mut f = Fixture::new(setup);
    f.survey.facts.virtual_machines =
        Fact::Present(Vec::from_iter(virtual_machine(&raw, "LiveMigrate")));
    f
}

#[test]
fn a_machine_follows_its_own_strategy_or_else_the_clusters() {
    for (strategy, migratable, outcome) in [
        (json!(null), "True", "will migrate: vms/db"),
        (json!("None"), "True", "will be shut down: vms/db"),
        (json!("LiveMigrateIfPossible"), "True", "will migrate"),
        (json!("LiveMigrateIfPossible"), "False", "will be shut down"),
    ] {
        let f = with_machine(Setup::LIVE_SET, strategy, migratable);
        let code = if outcome.contains("shut down") {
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
