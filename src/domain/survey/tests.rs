//! Which Node, Machine and host are taken for one server.

use super::chain;
use crate::model::{Code, Machine, NodeName};
use crate::model_check::asserts::{mentions, object, old_host, refusal, value};
use crate::model_check::fixture::Fixture;
use crate::model_check::setup::Setup;

fn dead_master() -> Fixture {
    Fixture::new(Setup::DEAD_MASTER)
}

fn machine_of<'a>(f: &'a mut Fixture, node: &str) -> &'a mut Machine {
    let mut machines = value(&mut f.survey.facts.machines).iter_mut();
    let found = machines.find(|machine| machine.node == Some(NodeName::trusted(node)));
    found.unwrap()
}

fn host_found(f: &Fixture) -> Option<&str> {
    let chain = chain::resolve(&f.request.node, &f.survey.facts).unwrap();
    chain.host.map(|host| host.meta.name.as_str())
}

#[test]
fn a_host_that_another_node_claims_is_a_conflict() {
    let mut f = dead_master();
    object(&mut f.survey.facts.nodes, "master-3").host = Some(old_host(&mut f).name());
    mentions(&refusal(&f, Code::ChainConflict).evidence, &["master-3"]);
}

#[test]
fn a_node_that_names_one_machine_and_is_named_by_another_is_a_conflict() {
    let mut f = dead_master();
    let own = machine_of(&mut f, "master-2");
    let mut other = own.clone();
    (own.node, other.meta.name) = (None, "other".into());
    let own = own.meta.name.clone();
    value(&mut f.survey.facts.machines).push(other);
    let evidence = refusal(&f, Code::ChainConflict).evidence;
    mentions(&evidence, &["Several Machines", &own, "other"]);
}

#[test]
fn a_machine_that_consumes_two_hosts_is_a_conflict() {
    let mut f = dead_master();
    let mut other = old_host(&mut f).clone();
    other.meta.name = "other".into();
    value(&mut f.survey.facts.hosts).push(other);
    let evidence = refusal(&f, Code::ChainConflict).evidence;
    mentions(&evidence, &["several hosts", "master-2", "other"]);
}

#[test]
fn with_no_references_a_host_in_use_is_found_by_its_address_and_else_by_its_name() {
    let mut f = dead_master();
    value(&mut f.survey.facts.machines).clear();
    let node = object(&mut f.survey.facts.nodes, "master-2");
    (node.host, node.machine) = (None, None);
    let addresses = node.addresses.clone();
    let mut other = old_host(&mut f).clone();
    old_host(&mut f).hardware.addresses.clear();
    (other.meta.name, other.hardware.addresses) = ("other".into(), addresses);
    (other.deploying, other.externally_provisioned) = (false, false);
    value(&mut f.survey.facts.hosts).push(other);
    assert_eq!(host_found(&f), Some("master-2"));

    object(&mut f.survey.facts.hosts, "other").externally_provisioned = true;
    assert_eq!(host_found(&f), Some("other"));
}
