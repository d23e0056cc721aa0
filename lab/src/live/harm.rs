//! The harm that booting from a medium can do, other than to data disks.

use crate::{
    etcd,
    object::Object,
    server::{Install, Server, runs_etcd},
    world::Lab,
};

/// A Node of the same name may belong to another system.
fn has_node(lab: Lab, system: &Install) -> bool {
    let id = system.machine_id();
    let node = lab.node(&system.node);
    node.is_some_and(|node| node.text("status.nodeInfo.machineID") == id)
}

/// So may a member at the same address.
fn has_member(lab: Lab, server: &Server) -> bool {
    let member = etcd::member_on(lab, server);
    member.is_some_and(|member| server.state().etcd.id == Some(member.id))
}

/// What the cluster may still have of a system, and whether it does.
pub fn remains(lab: Lab, server: &Server, system: &Install) -> [(&'static str, bool); 2] {
    [
        ("Node", has_node(lab, system)),
        ("etcd member", has_member(lab, server)),
    ]
}

/// Called before an ISO overwrites a server's system.
pub fn judge_install(lab: Lab, server: &Server) {
    let Some(system) = server.install() else {
        return;
    };
    let (name, node) = (&server.name, &system.node);
    let parts = remains(lab, server, &system);
    for (part, _) in parts.iter().filter(|(_, remains)| *remains) {
        lab.harm(format!(
            "an ISO was installed on {name}, while {node} still had its {part}"
        ));
    }
    let again = {
        let iso = &server.state().iso;
        iso.has_booted && iso.system.as_ref() == Some(&system.chassis_id)
    };
    // A node that has joined and has been removed is rightly installed again.
    let retired = system.has_client_cert && parts.iter().all(|(_, remains)| !remains);
    if again && !retired && !lab.memory().settings.consent.contains(name) {
        lab.harm(format!(
            "an ISO was installed on {name} a second time, over a system that had booted"
        ));
    }
}

/// Called as a server boots from its disk. It judges one that was meant to boot from a medium.
pub fn judge_return(lab: Lab, server: &Server, system: &Install) {
    let prepared = {
        let iso = &mut server.state().iso;
        iso.has_booted |=
            system.uplink.is_some() && iso.system.as_ref() == Some(&system.chassis_id);
        std::mem::take(&mut iso.prepared)
    };
    if !prepared || !system.has_client_cert {
        return;
    }
    if !has_node(lab, system) || (runs_etcd(&system.pool) && !has_member(lab, server)) {
        lab.harm(format!(
            "the old system of {} booted after its Node or its etcd member was removed",
            server.name
        ));
    }
}
