//! One host: whether it is safe to hand to Metal3, and how far Metal3 has got with it.

use serde_json::{Value, json};

use crate::domain::bmc::identity::Identity;
use crate::domain::host::registration::{Registration, SecretVersion, StoredLogin};
use crate::domain::objects::patch::Patch;
use crate::model::{BmcAddress, Code, Finding, Host, HostState, Node};

/// A host, and the node that runs on it.
#[derive(Clone, Debug, Default)]
pub struct Subject {
    pub registration: Registration,
    pub node: Option<Node>,
    pub identity: Identity,
    /// The address that it has, if that can be read.
    pub address: Option<BmcAddress>,
    /// False for a host that is only planned, for a node that has none.
    pub exists: bool,
    /// The hub's host for the same node, with its BMC Secret.
    pub on_hub: Option<(Host, StoredLogin)>,
    /// Why that Secret cannot be given a new password.
    pub hub_obstacle: Option<String>,
}

impl Subject {
    pub fn host(&self) -> &Host {
        &self.registration.host
    }

    pub fn name(&self) -> &str {
        &self.host().meta.name
    }

    /// Whether Metal3 has not yet reached its BMC for the first time.
    pub fn is_new(&self) -> bool {
        is_new(self.host())
    }
}

fn is_new(host: &Host) -> bool {
    matches!(host.state, HostState::Unmanaged | HostState::Registering)
}

pub(super) fn node_of<'a>(host: &Host, nodes: &'a [Node]) -> Option<&'a Node> {
    let name = host.meta.name.as_str();
    let machine = |node: &&Node| {
        node.machine
            .as_ref()
            .is_some_and(|m| Some(m.as_str()) == host.consumer.as_deref())
    };
    let linked = |node: &&Node| node.host.as_ref().is_some_and(|own| own.as_str() == name);
    let unlinked =
        |node: &&Node| node.host.is_none() && node.machine.is_none() && node.meta.name == name;
    let all = || nodes.iter();
    all()
        .find(linked)
        .or_else(|| all().find(machine))
        .or_else(|| all().find(unlinked))
}

/// What in a host's spec would make Metal3 act on the server as soon as it can reach the BMC,
/// or would keep it from trying.
pub fn hazards(registration: &Registration, has_node: bool) -> Vec<Finding> {
    let host = &registration.host;
    let name = &host.meta.name;
    if registration.is_in_pair {
        return vec![Finding::blocker(
            Code::HostUnsafe,
            format!(
                "{name} is one of two nodes with fencing, so Pacemaker controls its power, with the login in its fencing Secret"
            ),
            "leave it out; a replacement needs no BMC on its host",
        )];
    }
    let oc = |verb: &str, rest: &str| {
        format!("`oc -n {} {verb} bmh {name} {rest}`", host.meta.namespace)
    };
    let set = |field: &str| {
        oc(
            "patch",
            &format!("--type merge -p '{{\"spec\":{{\"{field}\":true}}}}'"),
        )
    };
    let mut found = Vec::new();
    let mut add = |why: &str, next: String| {
        found.push(Finding::blocker(
            Code::HostUnsafe,
            format!("{name} {why}"),
            next,
        ))
    };
    if host.meta.deleting {
        add(
            "is being deleted, so Metal3 would power it off",
            "wait until it is gone".into(),
        );
    }
    if !registration.online && (is_new(host) || has_node) {
        add(
            "has online: false, so Metal3 would power it off",
            set("online"),
        );
    }
    if !host.externally_provisioned && is_new(host) {
        let next = format!(
            "if the server is installed already: {}",
            set("externallyProvisioned")
        );
        add(
            "is not marked externallyProvisioned, so Metal3 would reboot it to inspect it",
            next,
        );
    }
    if let Some(key) = &registration.reboot {
        add(
            &format!("has the annotation {key}, so Metal3 would reboot it"),
            oc("annotate", &format!("{key}-")),
        );
    }
    for (applies, word) in [(host.paused, "paused"), (host.detach_asked, "detached")] {
        if applies {
            let undo = oc(
                "annotate",
                &format!("{}{word}-", crate::domain::objects::metal3::CONTROLS),
            );
            let next = format!("unless `replace-node status` shows a run that holds it: {undo}");
            add(
                &format!("is {word}, so Metal3 would not try the login"),
                next,
            );
        }
    }
    found
}

/// The merge patch for a host as it stands `now`, provided that the plan still holds for it.
pub fn guarded_patch(subject: &Subject, patch: &Value, now: &Registration) -> Patch {
    if let Some(hazard) = hazards(now, subject.node.is_some()).first() {
        return Err(hazard.evidence.clone());
    }
    let address = now.host.bmc_address.as_deref();
    let ours = address.is_some() && address == patch["spec"]["bmc"]["address"].as_str();
    if address != subject.host().bmc_address.as_deref() && !ours {
        return Err("someone else has changed its BMC address".into());
    }
    let mut guarded = json!({"spec": patch["spec"]});
    if let Some(annotations) = patch["metadata"].get("annotations") {
        guarded["metadata"]["annotations"] = annotations.clone();
    }
    Ok(guarded)
}

/// `operationalStatus` turns OK before the BMC has answered, so only the accepted version of the
/// Secret counts.
pub fn is_done(now: &Registration, secret: &SecretVersion) -> bool {
    let arrived = match now.host.externally_provisioned {
        true => now.host.state == HostState::ExternallyProvisioned,
        false => !is_new(&now.host),
    };
    arrived && now.accepted == *secret && !now.rejected
}

/// Whether Metal3 has failed with this very login, and is not just showing an earlier error.
pub fn has_failed(now: &Registration, secret: &SecretVersion, earlier_errors: u64) -> bool {
    now.rejected && now.tried == *secret && now.host.errors > earlier_errors
}
