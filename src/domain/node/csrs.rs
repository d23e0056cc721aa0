//! Lets the new node in: its client certificate first, then its serving certificate.

use super::arrival;
use super::csr_rules::{BOOTSTRAPPER, CLIENT_SIGNER, Expected, SERVING_SIGNER, asked_name};
use crate::domain::machine::provision;
use crate::domain::network::naming::naming_advice;
use crate::model::{
    Action, Code, Csr, Decision, Fix, Node, NodeName, Object, RESUME, Situation, act, blocked,
    minutes, short, wait,
};
use itertools::Itertools;

/// Whether `asked` is what a node called `name` says when DHCP or DNS is not as planned.
fn misnamed(asked: &str, name: &str) -> bool {
    asked != name && (short(asked) == short(name) || NodeName::is_localhost(asked))
}

pub fn approve(s: Situation) -> Decision {
    provision::machine_sound(s)?;
    let expected = Expected::of(s)?;
    let (name, node) = (expected.name.as_str(), s.new_node()?);
    // The Node gets its taints before it is Ready, so that they keep pods off it from the start.
    node.map_or(Ok(()), |node| arrival::decorate(s, node))?;
    let signer = if node.is_some() {
        SERVING_SIGNER
    } else {
        CLIENT_SIGNER
    };
    let relevant =
        |csr: &&Csr| csr.signer == signer && expected.could_have_made(csr) && !csr.denied;
    let mut csrs: Vec<_> = s.facts.csrs.all()?.iter().filter(relevant).collect();
    csrs.sort_by_key(|csr| std::cmp::Reverse(csr.meta.created));
    let own: Vec<_> = csrs
        .iter()
        .filter(|csr| asked_name(csr) == Some(name))
        .collect();

    if node.is_some() && own.iter().any(|csr| csr.approved) {
        // The cluster's own approver may have been quicker than this run.
        let granted = s.facts.csrs.all()?.iter().filter(|csr| {
            csr.approved && asked_name(csr) == Some(name) && expected.could_have_made(csr)
        });
        let by = granted.map(|csr| format!("; {}", csr.approval)).unique();
        return Ok(format!(
            "{name} has its client and serving certificates{}",
            String::from_iter(by)
        ));
    }
    // A kubelet waits on its newest request only.
    let mut pending = own.iter().take_while(|csr| !csr.approved);
    if let Some(csr) = pending
        .clone()
        .find(|csr| expected.fits(csr).is_ok())
        .or(pending.next())
    {
        return act(Action::Approve(csr.target()));
    }
    // The old server also has its certificates, if it comes back under the same name.
    let inspected = |node: &Node| {
        node.addresses
            .iter()
            .any(|a| expected.addresses.contains(a))
    };
    match node {
        // Approved requests are swept away after an hour; a kubelet with no certificate asks again.
        Some(node)
            if node.ready
                && inspected(node)
                && s.facts.now.since(node.meta.created) > minutes(30) =>
        {
            return Ok(format!("{name} is Ready and asks for no certificate"));
        }
        Some(_) => {
            return wait(format!(
                "waiting for {name} to ask for its serving certificate"
            ));
        }
        None if !own.is_empty() => return wait(format!("waiting for {name} to register")),
        None => {}
    }
    let mut strangers = (csrs.iter())
        .filter(|csr| !csr.approved && csr.requester == BOOTSTRAPPER)
        .filter_map(|csr| Some((&csr.meta.name, asked_name(csr)?)));
    if let Some((csr, asked)) = strangers.clone().find(|(_, asked)| misnamed(asked, name)) {
        return blocked(
            Code::CsrNameMismatch,
            format!(
                "CSR {csr} asks for the name {asked}, but the new node should be {name}. It is left pending."
            ),
            advice![
                naming_advice(asked, Fix::Amend),
                ", reboot it, and run ",
                RESUME,
                "."
            ],
        );
    }
    let other = strangers
        .next()
        .map(|(csr, asked)| format!("; CSR {csr} is for {asked}, and is left pending"));
    wait(format!(
        "waiting for {name} to boot and ask for a certificate{}; if it never does, look at its console: an old RHCOS on another disk stops the first boot",
        other.unwrap_or_default()
    ))
}
