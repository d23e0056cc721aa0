//! Findings that belong to no larger rule, and the check that no code goes untested.

use std::path::Path;

use crate::domain::node::leftovers;
use crate::domain::pool;
use crate::domain::survey::references::Links;
use crate::model::{
    Code, Job, Journal, Meta, Node, NodeName, Pending, Power, Severity, Situation, Step, Version,
};
use crate::model_check::asserts::{blocks, finding, mentions, object, refusal, value, warning};
use crate::model_check::fixture::{Fixture, holder};
use crate::model_check::parts::NOW;
use crate::model_check::setup::{Replacement, Setup};

fn dead_master() -> Fixture {
    Fixture::new(Setup::DEAD_MASTER)
}

/// The test code under `folder`.
fn tests_in(folder: &Path, all: bool) -> String {
    let entries = std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let text = |path: std::path::PathBuf| {
        if path.is_dir() {
            return tests_in(&path, all || path.ends_with("tests"));
        }
        let text = std::fs::read_to_string(&path).unwrap();
        match text.split_once("\nmod tests {") {
            _ if all || path.ends_with("tests.rs") => text,
            split => split.unwrap_or_default().1.into(),
        }
    };
    entries.map(text).collect()
}

#[test]
fn every_finding_code_is_named_by_a_test() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let tests = tests_in(&root.join("src"), false) + &tests_in(&root.join("tests"), true);
    let named =
        |code: &&Code| tests.contains(&format!("Code::{code:?}")) || tests.contains(code.as_str());
    assert_eq!(
        Code::ALL
            .iter()
            .filter(|code| !named(code))
            .collect::<Vec<_>>(),
        [] as [&Code; 0]
    );
}

#[test]
fn an_older_release_is_refused_and_a_newer_one_is_warned_of() {
    let mut f = dead_master();
    f.survey.profile.identity.version = Version(4, Version::OLDEST.1 - 1);
    refusal(&f, Code::VersionUntested);
    f.survey.profile.identity.version = Version(4, Version::NEWEST.1 + 1);
    warning(&f, Code::VersionUntested);
}

#[test]
fn an_operator_that_is_unwell_already_is_named_and_kept_in_the_plan() {
    let mut f = dead_master();
    value(&mut f.survey.facts.operators)[1].available = false;
    mentions(&warning(&f, Code::OperatorUnwell).evidence, &["ingress"]);
    assert_eq!(f.plan().unwell_operators, ["ingress"]);
}

#[test]
fn a_manifest_whose_crd_cannot_be_read_is_refused() {
    let mut f = dead_master();
    f.survey.schemas.pop();
    mentions(
        &refusal(&f, Code::ManifestRejected).evidence,
        &["new Machine"],
    );
}

#[test]
fn a_boot_mac_that_the_bmc_does_not_list_has_to_be_trusted() {
    let mut f = Fixture::new(Setup::DEAD_MASTER.onto(Replacement::NewServer));
    f.request.new.boot_mac = "00:00:5e:00:53:ff".parse().ok();
    mentions(
        &refusal(&f, Code::BootMacUnknown).next,
        &["--trust-boot-mac"],
    );
    f.request.new.trust_boot_mac = true;
    assert_eq!(
        Some(f.plan().successor().unwrap().boot_mac),
        f.request.new.boot_mac
    );
}

#[test]
fn another_server_that_is_powered_on_is_refused() {
    let mut f = Fixture::new(Setup::DEAD_MASTER.onto(Replacement::NewServer));
    f.at_bmc = |system| system.status.power = Power::On;
    mentions(&refusal(&f, Code::ServerPoweredOn).evidence, &["bmc-8"]);
}

#[test]
fn a_node_with_no_host_and_no_machine_is_listed() {
    let mut facts = dead_master().survey.facts;
    assert_eq!(leftovers::unmanaged_nodes(&Links::of(&facts)), []);
    value(&mut facts.nodes).push(Node {
        meta: Meta {
            name: "stray".into(),
            ..Meta::default()
        },
        ..Node::default()
    });
    let found = leftovers::unmanaged_nodes(&Links::of(&facts)).remove(0);
    assert_eq!(found.code, Code::NodeUnmanaged);
    mentions(&found.evidence, &["stray"]);
}

#[test]
fn a_step_that_its_workflow_does_not_have_stops_the_run() {
    let mut run = Fixture::new(Setup::SET_WORKER).start();
    run.journal.plan.steps = crate::model::Steps::chain([Step::RemoveMember]);
    mentions(
        &blocks(run.decide(), Code::PlanInvalid).evidence,
        &["`etcd`"],
    );
}

#[test]
fn a_pool_that_has_gone_stops_its_growth() {
    let run = Fixture::new(Setup::ADD).start().at(Step::AwaitNodes);
    blocks(
        run.decide_if(|facts| value(&mut facts.pools).clear()),
        Code::PoolMissing,
    );
}

#[test]
fn a_pool_s_controller_cannot_be_told_a_name_and_cleans_the_disks() {
    let mut f = Fixture::new(Setup::LIVE_SET);
    finding(
        f.delegated(Job::Replace),
        Code::DisksCleaned,
        Severity::Blocker,
    );
    f.request.new.name = Some(NodeName::trusted("other"));
    finding(
        f.delegated(Job::Replace),
        Code::OptionUnsupported,
        Severity::Blocker,
    );
}

#[test]
fn a_pool_is_not_shrunk_while_another_machine_could_go_first() {
    let mut f = Fixture::new(Setup::LIVE_SET);
    let plan = f.delegated(Job::Remove).plan.unwrap();
    let (journal, facts) = (&Journal::open(plan, holder(), NOW), &mut f.survey.facts);
    object(&mut facts.machines, "machine-6").marked = true;
    assert!(pool::guards::only_choice(Situation::new(journal, facts)).is_ok());
    object(&mut facts.nodes, "worker-7").ready = false;
    let verdict = pool::guards::only_choice(Situation::new(journal, facts));
    assert!(
        matches!(verdict, Err(Pending::Blocked(found)) if found.code == Code::ScaleDownAmbiguous)
    );
}

#[test]
fn a_cluster_with_no_provisioning_cannot_install() {
    let mut f = dead_master();
    f.survey.profile.provisioning_network = None;
    mentions(
        &refusal(&f, Code::Metal3Unavailable).evidence,
        &["Provisioning"],
    );
}

#[test]
fn a_new_machine_that_fails_stops_the_run() {
    let mut run = dead_master().start().at(Step::ApproveCsrs);
    run.world.new_machine.as_mut().unwrap().failed = true;
    mentions(
        &blocks(run.decide_past_notes(|_| {}), Code::MachineFailed).evidence,
        &["can't find"],
    );
}

#[test]
fn a_survivor_that_someone_has_removed_stops_the_run() {
    let run = dead_master().start();
    let decided = run.decide_if(|facts| drop(value(&mut facts.etcd).members.remove(0)));
    mentions(
        &blocks(decided, Code::MemberChanged).evidence,
        &["should have stayed"],
    );
}
