//! Switching servers on and off and writing their disks, with the harm that this can do.

use crate::{
    api, bmc,
    disks::ROOT_DISK,
    disruption, etcd, filesystem, kubelet, live,
    network::{self, Uplink},
    object::Object,
    options::Quirk,
    pki,
    server::{Install, Os, Power, Server, runs_etcd},
    storage,
    world::Lab,
};
use anyhow::Result;
use std::net::Ipv4Addr;

/// A healthy server that the cluster relies on: a Node that is not cordoned, or a voter that
/// cannot be spared.
fn in_use(lab: Lab, server: &Server) -> bool {
    let Some(install) = server.install() else {
        return false;
    };
    let healthy = {
        let state = server.state();
        state.kubelet_reports() && !state.etcd.broken
    };
    let schedulable = lab
        .node(&install.node)
        .is_some_and(|node| !node.flag("spec.unschedulable"));
    healthy
        && (schedulable || etcd::member_on(lab, server).is_some_and(|member| member.needed(lab)))
}

/// Stops the operating system dead, leaving the power as it is.
pub fn halt(lab: Lab, server: &Server) {
    let mut state = server.state();
    state.os = Os::Down;
    state.ramdisk = None;
    state.live = None;
    state.registered = false;
    state.kubelet_stopped = false;
    state.operands.clear();
    state.tasks.abort_all();
    state.etcd.stop();
    lab.api.store.wake();
}

/// Cuts the power. `cause` names who did, for the harm log.
pub fn off(lab: Lab, server: &Server, cause: &str) {
    if in_use(lab, server) {
        lab.harm(format!(
            "healthy server {} was powered off by {cause}",
            server.name
        ));
    } else if let Some(install) = server.install()
        && server.state().kubelet_reports()
        && let Some(budget) = disruption::broken_budget(lab, &lab.api.store.all(api::POD), |pod| {
            pod.text("spec.nodeName") == install.node
        })
    {
        lab.harm(format!(
            "budget {budget} was broken as {cause} powered {} off",
            server.name
        ));
    }
    disruption::judge_silent_node(lab, server, cause);
    halt(lab, server);
    server.state().power = Power::Off;
}

/// Switches a server on. It boots whatever its firmware chooses.
pub fn on(lab: Lab, server: &'static Server) {
    // A BMC ignores On until the shutdown has ended.
    if server.state().bmc.has(bmc::Profile::StuckPoweringOff) {
        return;
    }
    if std::mem::replace(&mut server.state().power, Power::On) != Power::On {
        boot(lab, server);
    }
}

/// Records the harm if another live server has the name or the address that `server` comes up with.
pub fn judge_twins(lab: Lab, server: &Server, node: Option<&str>, ip: Option<Ipv4Addr>) {
    for other in lab.servers.iter().filter(|other| other.name != server.name) {
        let is_twin = {
            let state = other.state();
            // A frozen server can wake at any time, so it still holds its name and address.
            let system = state.install.as_ref().filter(|_| state.os != Os::Down);
            let live = state.live.as_ref().filter(|own| !own.stray);
            let address = system
                .and_then(Install::ip)
                .or(state.ramdisk.as_ref().map(|own| own.uplink.ip))
                .or(live.and_then(|own| Some(own.uplink.as_ref()?.ip)));
            system.is_some_and(|own| Some(own.node.as_str()) == node)
                || (ip.is_some() && address == ip)
        };
        if is_twin {
            lab.harm(format!(
                "{} and {} are live with one name or address",
                other.name, server.name
            ));
        }
    }
}

pub fn boot(lab: Lab, server: &'static Server) {
    match bmc::boot::choose(server) {
        Some(url) => live::start(lab, server, url, false),
        None => boot_disk(lab, server),
    }
}

pub fn boot_disk(lab: Lab, server: &'static Server) {
    let Some(install) = server.install() else {
        return;
    };
    live::judge_return(lab, server, &install);
    judge_twins(lab, server, Some(&install.node), install.ip());
    let mut state = server.state();
    state.os = Os::Running;
    state.boot_id = pki::uuid();
    state.booted = Some(std::time::Instant::now());
    if let Some(ip) = install.ip() {
        state.tasks.spawn(kubelet::run(lab, server, ip));
        if runs_etcd(&install.pool) {
            state.tasks.spawn(etcd::supervise(lab, server, ip));
            if lab.options.ssh {
                state.tasks.spawn(crate::ssh::serve(lab, server, ip));
            }
        }
    }
}

/// Reboots into Ironic's ramdisk, which runs nothing of the cluster's.
pub fn boot_ramdisk(lab: Lab, server: &Server, purpose: &str) {
    off(lab, server, &format!("a reboot for {purpose}"));
    server.state().power = Power::On;
}

/// Erases the partition table of every disk, as Ironic's `erase_devices_metadata` does.
pub fn clean(lab: Lab, server: &Server) -> Result<()> {
    boot_ramdisk(lab, server, "cleaning");
    lab.harm(format!("the data disks of {} were cleaned", server.name));
    server.state().install = None;
    server.state().systems.clear();
    storage::erase(lab, server, None, "cleaning");
    filesystem::erase(server)
}

/// Writes a fresh operating system to `disk`, and leaves the other disks as they are.
pub fn install(
    lab: Lab,
    server: &Server,
    disk: &str,
    pool: &str,
    uplink: Option<Uplink>,
) -> Result<()> {
    if disk != ROOT_DISK {
        lab.harm(format!(
            "data disk {disk} of {} was overwritten",
            server.name
        ));
    }
    // The new system takes the old name at once, but the old one's pods are not on it.
    if let Some(old) = server.install().filter(|_| !lab.is_openshift()) {
        let mut pods = lab.api.store.all(api::POD);
        pods.retain(|pod| pod.text("spec.nodeName") == old.node);
        let ended = pods.iter().map(|pod| pod.uid().to_owned());
        lab.memory().stopped_pods.extend(ended);
    }
    storage::erase(lab, server, Some(disk), "an installation");
    filesystem::erase(server)?;
    filesystem::create(lab, server)?;
    let name = network::hostname(lab, server, uplink.as_ref());
    let mut state = server.state();
    let node = state.kubelet_hostname.clone().unwrap_or(name);
    // Under kubeadm a kubelet needs nobody's approval.
    let hosts = [
        node.clone(),
        uplink
            .as_ref()
            .map_or(server.ip, |uplink| uplink.ip)
            .to_string(),
    ];
    let serving = (!lab.is_openshift()).then(|| lab.ca.issue(&node, None, &hosts));
    state.ramdisk = None;
    state.etcd = etcd::Local::default();
    state.systems.insert(disk.into());
    state.install = Some(Install {
        node,
        uplink,
        failure: None,
        pool: pool.into(),
        disk: disk.into(),
        chassis_id: pki::uuid(),
        has_client_cert: serving.is_some(),
        signer: None,
        serving: serving.transpose()?,
    });
    Ok(())
}

/// Boots a new system.
pub fn first_boot(lab: Lab, server: &'static Server, kernel_arguments: &str) {
    require_one_boot_disk(server, kernel_arguments);
    boot_disk(lab, server);
}

/// A new system stops in its initramfs if it cannot tell which disk it is on
/// (fedora-coreos-config, `coreos-unique-boot.service`).
pub fn require_one_boot_disk(server: &Server, kernel_arguments: &str) {
    let two_paths =
        server.quirk == Quirk::Multipath && !kernel_arguments.contains("rd.multipath=default");
    let twice = two_paths || server.state().systems.len() > 1;
    if let Some(install) = server.state().install.as_mut().filter(|_| twice) {
        (install.uplink, install.failure) = (None, Some("two file systems are labelled boot"));
    }
}
