//! The harm that only a Cluster API lab can show.

use super::{HARDWARE, kinds, tinkerbell::OWNER};
use crate::{
    api,
    object::Object,
    server::{Os, Server},
    world::Lab,
};
use anyhow::Result;
use serde_json::Value;
use std::{collections::HashSet, sync::Arc};

#[derive(Default)]
pub struct State {
    /// The UIDs of the Machines that the lab began with.
    pub founders: HashSet<String>,
    /// The UIDs of the Nodes that are out of service.
    tainted: HashSet<String>,
}

/// The Machine that has claimed a server's host or Hardware.
fn claimant(lab: Lab, server: &Server) -> Option<Arc<Value>> {
    let (store, mac) = (&lab.management().store, server.board().macs[0].as_str());
    let mut records = store.all(api::HOST).into_iter().chain(store.all(HARDWARE));
    let record = records.find(|record| {
        record.text("spec.bootMACAddress") == mac
            || record.at("spec.interfaces")[0].text("dhcp.mac") == mac
    })?;
    let name = record
        .label(OWNER)
        .unwrap_or(record.text("spec.consumerRef.name"));
    store.get(kinds(lab).machine, record.namespace(), name)
}

/// A fence that comes late hits the successor. That may be stopped like any other node, once it
/// has joined and is then cordoned or broken.
pub fn judge_power_off(lab: Lab, server: &Server, cause: &str) {
    if lab.is_openshift() {
        return;
    }
    let Some(machine) = claimant(lab, server) else {
        return;
    };
    if machine.deleting() || lab.memory().capi.founders.contains(machine.uid()) {
        return;
    }
    let broken = {
        let state = server.state();
        state.os != Os::Running || state.kubelet_stopped || state.etcd.broken
    };
    let node = lab.node(machine.text("status.nodeRef.name"));
    if node.is_none_or(|node| !broken && !node.flag("spec.unschedulable")) {
        lab.harm(format!(
            "{} was powered off by {cause} while new Machine {} had it",
            server.name,
            machine.name()
        ));
    }
}

/// The taint says that the server is off. It is judged when it appears, since it may stay on
/// until the node is back.
pub async fn judge_taints(lab: Lab) -> Result<()> {
    let mut nodes = lab.api.store.all(api::NODE);
    nodes.retain(|node| crate::openshift::out_of_service(node));
    let now = nodes.iter().map(|node| node.uid().to_owned()).collect();
    let before = std::mem::replace(&mut lab.memory().capi.tainted, now);
    for node in nodes.iter().filter(|node| !before.contains(node.uid())) {
        let runs = |server: &&Server| {
            let state = server.state();
            let own = state.install.as_ref();
            state.os != Os::Down && own.is_some_and(|own| own.node == node.name())
        };
        if let Some(server) = lab.servers.iter().find(runs) {
            lab.harm(format!(
                "Node {} was tainted out of service while {} still ran",
                node.name(),
                server.name
            ));
        }
    }
    Ok(())
}
