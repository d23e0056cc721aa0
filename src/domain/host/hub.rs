//! A cluster that an ACM hub installed, in a run that leaves the hub as it is.

use crate::domain::objects::metal3::DETACHED;
use crate::domain::survey::assessment::Assessment;
use crate::domain::survey::chain::Chain;
use crate::model::{Code, Fact, New, NodeName};

const REMOVAL: &str = "bmac.agent-install.openshift.io/remove-agent-and-node-on-delete";

/// The change to the hub's ClusterInstance, as the end of a sentence.
pub fn edit(name: &NodeName, new: Option<&New>) -> String {
    let delete = format!(
        "delete the entry `hostName: {name}` from spec.nodes of the ClusterInstance, in Git if it comes from there."
    );
    match new {
        None => delete,
        Some(new) => format!(
            "{delete} In a second change, add it again with `hostName: {}`, `bmcAddress: {}`, `bootMACAddress: {}` and `suppressedManifests: [BareMetalHost]`; without the last, the hub would install the server again.",
            new.name, new.bmc, new.boot_mac
        ),
    }
}

/// Says what to change at the hub once the node has gone, or `new` has taken its place.
pub fn warn(out: &mut Assessment, hub: &Fact<String>, chain: &Chain, new: Option<&New>) {
    let cluster = match hub {
        Fact::Absent => return,
        Fact::Unknown(why) => {
            let evidence = format!("Whether a hub installed this cluster is not known: {why}.");
            return out.warn(
                Code::HubRecord,
                evidence,
                "If one did, plan this again with a login that may read that.",
            );
        }
        // An empty name stands for one that the hub has given out.
        Fact::Present(name) if name.is_empty() => "CLUSTER",
        Fact::Present(name) => name,
    };
    let name = &chain.name;
    let danger = match new {
        Some(new) if new.name == *name => format!(
            " Removing that host with the annotation {REMOVAL} would drain and delete the new Node {name}."
        ),
        _ => format!(
            " Removing that host with the annotation {REMOVAL} would erase the old server's disks."
        ),
    };
    let before = format!(
        "On the hub, before this run: see that the host has the annotation {DETACHED}, or the hub can power its server on; and run `oc --context HUB -n {cluster} annotate bmh {name} {REMOVAL}-`."
    );
    let after = format!("Afterwards, {}", edit(name, new));
    out.warn(
        Code::HubRecord,
        format!("A hub installed this cluster. Its BareMetalHost {cluster}/{name} and its Agent, made from ClusterInstance {cluster}, will describe a node that is gone.{danger}"),
        format!("A run that lets the hub install, with --hub-kubeconfig FILE --cluster {cluster}, does the following by itself. {before} {after}"),
    );
}
