//! `lab fault`: breaking and repairing servers.

use crate::bmc;
use crate::options::Quirk;
use crate::{
    api, etcd, kubelet,
    object::Object,
    openshift::machine_config,
    power,
    reconcile::until,
    server::{Os, Power, Server},
    world::Lab,
};
use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

#[derive(clap::ValueEnum, Clone, Copy, Serialize, Deserialize)]
pub enum Fault {
    /// Crash the operating system; the power stays on
    Kill,
    /// Go silent without closing connections
    Freeze,
    /// Undo freeze, etcd-crash and kubelet-stop
    Thaw,
    /// Reboot with the old data
    Revive,
    /// Make etcd crash-loop on a healthy node
    EtcdCrash,
    /// Stop the kubelet; etcd keeps working
    KubeletStop,
    /// Let the kubelet's certificates lapse
    CertExpired,
    /// Give the kubelet a certificate from a signer that no earlier backup knows
    CertRenewed,
    /// Leave the machine-config daemon Degraded, on a cordoned Node
    ConfigDegraded,
    /// Leave the machine-config daemon with a configuration that it cannot apply
    ConfigUnreconcilable,
    /// Change the motherboard: another UUID, serial number and MACs. The power is left on
    NewBoard,
    /// Change the root disk for a blank one. The power is left on
    NewDisk,
    /// Make the BMC stop answering
    BmcDown,
    /// Make the BMC answer again
    BmcUp,
}

/// Finds a server by the node that it runs, or by its own name.
pub fn find(lab: Lab, name: &str) -> Result<&'static Server> {
    let named = || lab.servers.iter().find(|server| server.name == name);
    lab.running(name)
        .or_else(named)
        .with_context(|| format!("no server or node is called {name}"))
}

pub async fn inject(lab: Lab, fault: Fault, name: &str) -> Result<()> {
    let server = find(lab, name)?;
    let node = server
        .install()
        .map(|install| install.node)
        .unwrap_or_default();
    let os = server.state().os;
    match fault {
        Fault::BmcDown | Fault::BmcUp => {
            return bmc::switch(lab, server, matches!(fault, Fault::BmcDown)).await;
        }
        Fault::ConfigDegraded | Fault::ConfigUnreconcilable => {
            return machine_config::get_stuck(lab, &node, matches!(fault, Fault::ConfigDegraded))
                .await;
        }
        Fault::CertRenewed => return kubelet::certificates::renew(lab, server).await,
        Fault::CertExpired => {
            std::fs::remove_file(server.root.join(kubelet::certificates::FILE))?;
            kubelet::restart(server);
        }
        Fault::Kill => power::halt(lab, server),
        Fault::NewBoard => {
            power::halt(lab, server);
            server.swap_board();
            bmc::ipmi::restart(lab, server).await?;
            server.state().power = Power::On;
        }
        Fault::NewDisk => {
            ensure!(
                !matches!(server.quirk, Quirk::Raid | Quirk::Multipath),
                "the root disk of {name} is a volume"
            );
            power::halt(lab, server);
            server.swap_root_disk();
            crate::filesystem::erase(server)?;
            server.state().power = Power::On;
        }
        Fault::Freeze => {
            ensure!(os != Os::Down, "{name} is not running");
            let mut state = server.state();
            state.os = Os::Frozen;
            state.etcd.signal(Signal::STOP);
        }
        Fault::Thaw => {
            ensure!(os != Os::Down, "{name} is not running; use `revive`");
            let mut state = server.state();
            state.os = Os::Running;
            state.kubelet_stopped = false;
            state.etcd.broken = false;
            state.etcd.signal(Signal::CONT);
        }
        Fault::Revive => {
            ensure!(
                os == Os::Down && server.state().live.is_none(),
                "{name} is running"
            );
            ensure!(!node.is_empty(), "{name} has no operating system");
            server.state().power = Power::On;
            power::boot(lab, server);
        }
        Fault::EtcdCrash => {
            let mut state = server.state();
            ensure!(state.etcd.revision.is_some(), "{name} runs no etcd");
            state.etcd.broken = true;
            state.etcd.stop();
        }
        Fault::KubeletStop => server.state().kubelet_stopped = true,
    }
    match fault {
        Fault::Kill | Fault::Freeze => server.state().is_faulty = true,
        Fault::Thaw | Fault::Revive | Fault::NewBoard | Fault::NewDisk => {
            server.state().is_faulty = false
        }
        _ => {}
    }
    lab.api.store.wake();

    let node_ready = || lab.node(&node).is_some_and(|node| node.is("Ready"));
    let pod = || {
        lab.api
            .store
            .get(api::POD, lab.etcd_namespace(), &format!("etcd-{node}"))
    };
    let etcd_ready = || pod().is_some_and(|pod| pod.is("Ready"));
    let shown = || match fault {
        Fault::Thaw | Fault::Revive => {
            node_ready() && (etcd_ready() || etcd::member_on(lab, server).is_none())
        }
        Fault::EtcdCrash => !etcd_ready(),
        Fault::CertExpired => !node_ready(),
        _ => !node_ready() && !etcd_ready(),
    };
    // Without quorum the API cannot record anything, so there is nothing to wait for.
    ensure!(
        until(60, || shown() || !etcd::has_quorum(lab)).await,
        "the cluster does not show the change to {name}"
    );
    Ok(())
}
