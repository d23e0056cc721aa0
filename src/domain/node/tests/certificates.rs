//! Which certificate requests are approved.

use crate::domain::node::csr_rules::Expected;
use crate::model::{
    Action, CertificateRequest, Code, Csr, Guard, NodeName, Object, Situation, Time,
};
use crate::model_check::asserts::{action, assert_needs, blocks, mentions, object, waits};
use crate::model_check::fixture::{Fixture, Run};
use crate::model_check::parts::{NOW, client_csr, serving_csr};
use crate::model_check::setup::Setup;

/// The run as it is about to approve the CSR called `name`.
fn about_to_approve(name: &str) -> Run {
    let run = Fixture::new(Setup::DEAD_MASTER).start();
    run.before(|action| matches!(action, Action::Approve(csr) if csr.name == name))
}

fn request(csr: &mut Csr) -> &mut CertificateRequest {
    csr.request.as_mut().unwrap()
}

fn verdict(kind: &str, node_exists: bool, change: fn(&mut Csr)) -> Result<(), String> {
    let addresses = ["192.0.2.2", "2001:db8::2"].map(|address| address.parse().unwrap());
    let mut csr = if kind == "client" {
        client_csr("node", kind)
    } else {
        serving_csr("node", &addresses)
    };
    change(&mut csr);
    let name = NodeName::trusted("node");
    Expected {
        may_renew: false,
        name: &name,
        addresses: &addresses,
        not_before: Time(NOW.0 - 10_000),
        node_exists,
        now: NOW,
    }
    .fits(&csr)
}

macro_rules! refused {
    ($($rule:ident: $kind:literal, $change:expr, $why:literal;)*) => {$(
        #[test]
        fn $rule() {
            let node_exists = $kind == "serving";
            mentions(&verdict($kind, node_exists, $change).unwrap_err(), &[$why]);
        }
    )*};
}

refused! {
    a_request_must_be_readable: "client", |c| c.request = None, "cannot be read";
    a_request_must_ask_for_the_nodes_name: "client", |c| request(c).common_names[0].push('2'), "another name";
    a_request_must_ask_for_one_name_only: "client", |c| request(c).common_names.push("admin".into()), "another name";
    a_request_must_ask_for_no_other_group: "client", |c| request(c).organizations.push("system:masters".into()), "other groups";
    a_request_must_not_predate_the_install: "client", |c| c.meta.created.0 -= 10_011, "older than";
    a_request_must_be_under_two_hours_old: "client", |c| c.meta.created.0 -= 7201, "two hours";
    a_request_must_have_no_email_or_uri: "serving", |c| request(c).other_names = true, "email or URI";
    a_request_must_be_for_a_kubelet_signer: "client", |c| c.signer = "kubernetes.io/kube-apiserver-client".into(), "another signer";
    a_request_must_have_no_extra_usage: "client", |c| c.usages.push("server auth".into()), "other usages";
    a_request_must_have_its_own_usage: "serving", |c| c.usages.truncate(1), "other usages";
    a_client_request_must_be_the_bootstrappers: "client", |c| c.requester = "developer".into(), "bootstrapper";
    a_client_request_must_have_no_extra_group: "client", |c| c.groups.push("extra".into()), "bootstrapper";
    a_client_request_must_have_the_bootstrappers_groups: "client", |c| c.groups[2] = "extra".into(), "bootstrapper";
    a_client_request_must_have_no_dns_name: "client", |c| request(c).dns_names.push("node".into()), "alternative names";
    a_client_request_must_have_no_address: "client", |c| request(c).addresses.push([192, 0, 2, 2].into()), "alternative names";
    a_serving_request_must_be_the_nodes_own: "serving", |c| c.requester = "system:node:other".into(), "did not make it";
    a_serving_request_must_come_from_the_nodes_group: "serving", |c| c.groups[0] = "extra".into(), "did not make it";
    a_serving_request_must_have_no_other_dns_name: "serving", |c| request(c).dns_names.push("api".into()), "another DNS name";
    a_serving_request_must_have_inspected_addresses_only: "serving", |c| request(c).addresses.push("2001:db8::20".parse().unwrap()), "2001:db8::20";
}

#[test]
fn a_kubelets_dual_stack_requests_fit_with_or_without_key_encipherment() {
    for (kind, node_exists) in [("client", false), ("serving", true)] {
        assert_eq!(verdict(kind, node_exists, |_| {}), Ok(()));
        assert_eq!(
            verdict(kind, node_exists, |c| c
                .usages
                .push("key encipherment".into())),
            Ok(())
        );
    }
}

#[test]
fn a_client_request_comes_before_the_node_and_a_serving_request_after() {
    mentions(
        &verdict("client", true, |_| {}).unwrap_err(),
        &["exists already"],
    );
    mentions(
        &verdict("serving", false, |_| {}).unwrap_err(),
        &["does not exist"],
    );
}

#[test]
fn a_request_that_does_not_fit_gets_no_permit() {
    let run = about_to_approve("csr-serving");
    let chosen = run.decide_if(|facts| {
        request(object(&mut facts.csrs, "csr-serving"))
            .addresses
            .push([192, 0, 2, 1].into())
    });
    waits(chosen, "left pending");
}

#[test]
fn a_misnamed_node_is_left_pending_with_both_names() {
    let run = about_to_approve("csr-client");
    for asked in ["master-2.example.test", "localhost.localdomain"] {
        let chosen = run.decide_if(|facts| {
            *object(&mut facts.csrs, "csr-client") = client_csr(asked, "client")
        });
        let finding = blocks(chosen, Code::CsrNameMismatch);
        mentions(&finding.evidence, &[asked, "should be master-2"]);
        mentions(&finding.next, &["DHCP", "reverse DNS"]);
        assert_eq!(
            finding.next.to_string().contains("--new-name"),
            !asked.starts_with("localhost"),
            "{}",
            finding.next
        );
    }
}

#[test]
fn a_request_that_the_cluster_has_approved_is_done() {
    let run = about_to_approve("csr-client");
    assert!(matches!(action(run.decide()), Action::Approve(_)));
    waits(
        run.decide_if(|facts| object(&mut facts.csrs, "csr-client").approved = true),
        "to register",
    );
}

#[test]
fn only_a_guard_keeps_a_foreign_request_pending() {
    let run = about_to_approve("csr-serving");
    let mut facts = run.scene.facts(&run.world);
    let csr = object(&mut facts.csrs, "csr-serving");
    csr.requester = "system:node:another".into();
    let approve = Action::Approve(csr.target());
    assert_needs(Guard::OwnCsr, approve, Situation::new(&run.journal, &facts));
}
