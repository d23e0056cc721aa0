//! What the new node will call itself, known before the old one is deleted.

use crate::domain::survey::assessment::Question;
use crate::model::{Code, HostName, NodeName, Version};
use crate::model_check::asserts::{mentions, no_finding, old_host, refusal, warning};
use crate::model_check::fixture::Fixture;
use crate::model_check::setup::Setup;

const FQDN: &str = "master-2.site.example.test";

/// A dead master whose DHCP gives no names, and whose address has this PTR record.
fn with_pointer(answer: Result<Option<&str>, &str>) -> Fixture {
    let mut f = Fixture::new(Setup::DEAD_MASTER);
    f.node.reports[0].lease_name = Ok(None);
    let answer = answer
        .map(|name| Vec::from_iter(name.map(String::from)))
        .map_err(String::from);
    f.node.reverse_names.insert([192, 0, 2, 2].into(), answer);
    f
}

#[test]
fn a_ptr_record_with_another_name_is_refused_with_the_offer_of_that_name() {
    let mut f = with_pointer(Ok(Some(FQDN)));
    mentions(
        &refusal(&f, Code::HostnameMismatch).next,
        &[&format!("--new-name {FQDN}")],
    );
    assert_eq!(
        f.assess().questions,
        [Question::Rename(NodeName::trusted(FQDN))]
    );
    f.request.new.name = Some(NodeName::trusted(FQDN));
    no_finding(&f, Code::HostnameMismatch);
}

#[test]
fn a_siblings_lease_shows_what_dhcp_calls_the_node() {
    let mut f = Fixture::new(Setup::DEAD_MASTER);
    f.node.reports[0].lease_name = Ok(Some("master-1.site.example.test".into()));
    mentions(
        &refusal(&f, Code::HostnameMismatch).evidence,
        &[FQDN, "DHCP calls master-1"],
    );
    f.request.waivers.trust_name = true;
    warning(&f, Code::HostnameMismatch);
}

#[test]
fn a_server_that_nothing_names_gets_a_host_with_the_nodes_name() {
    let mut f = with_pointer(Ok(None));
    old_host(&mut f).meta.name = "rack-4-unit-7".into();
    crate::model_check::asserts::object(&mut f.survey.facts.nodes, "master-2").host =
        Some(HostName::trusted("rack-4-unit-7"));
    crate::model_check::asserts::object(&mut f.survey.facts.machines, "machine-2").host =
        Some(HostName::trusted("rack-4-unit-7"));
    assert_eq!(
        f.plan().successor().cloned().unwrap().host.as_str(),
        "master-2"
    );
}

#[test]
fn on_4_10_such_a_server_is_refused_and_localhost_is_not_offered() {
    let mut f = with_pointer(Ok(None));
    f.survey.profile.identity.version = Version(4, 10);
    let finding = refusal(&f, Code::HostnameMismatch);
    mentions(&finding.evidence, &["localhost"]);
    assert!(
        !finding.next.to_string().contains("--new-name") && f.assess().questions.is_empty(),
        "{finding:?}"
    );
}

#[test]
fn localhost_is_no_name_to_ask_for() {
    let mut f = with_pointer(Ok(None));
    f.request.new.name = Some(NodeName::trusted("localhost.localdomain"));
    refusal(&f, Code::HostnameMismatch);
}

#[test]
fn dns_that_cannot_be_asked_is_not_dns_with_no_record() {
    let f = with_pointer(Err("no servers could be reached"));
    mentions(
        &warning(&f, Code::HostnameMismatch).evidence,
        &["no servers could be reached"],
    );
}

#[test]
fn a_rename_that_would_lose_the_nodes_br_ex_file_is_refused() {
    let mut f = with_pointer(Ok(None));
    f.node.reports[0].bridge_files = vec!["master-1.yml".into(), "master-2.yml".into()];
    f.plan();
    f.request.new.name = Some(NodeName::trusted("master-4"));
    mentions(&refusal(&f, Code::NetworkUnfit).next, &["master-4.yml"]);
}
