//! What the assisted service knows of a server, and its states
//! (`internal/host/{statemachine,pool_host_statemachine}.go`).

use super::inventory;
use crate::{network::Uplink, object::Object, server::Server, timings, world::Lab};
use serde_json::Value;
use std::time::Instant;

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Insufficient,
    Known,
    Disconnected,
    Installing,
    /// The server has not come back from the installer's reboot.
    Stalled,
    Installed,
    Failed,
    Reclaiming,
    /// It is unbound, and someone has to boot it into discovery.
    Released,
}

#[derive(Clone)]
pub struct Record {
    pub server: &'static Server,
    pub uplink: Uplink,
    pub inventory: Value,
    pub phase: Phase,
    since: Instant,
    pub stage: &'static str,
    /// The ClusterDeployment that it is bound to, or null.
    pub cluster: Value,
    /// It was part of the cluster's installation.
    pub is_founder: bool,
    pub approved: bool,
    pub hostname: String,
    pub role: String,
    /// The inventory's entry for the disk to install on.
    pub disk: Value,
    /// Why the Agent's spec was not taken.
    pub refusal: Option<&'static str>,
    /// Each validation that fails, with its ID and message.
    pub failures: Vec<(&'static str, String)>,
    pub requests: Vec<Value>,
    /// The Node to delete once the server is back in discovery, or null.
    pub leftover: Value,
    /// The machine ID of the system that it installed. Only the harm log uses it.
    pub system: Option<String>,
    /// Tells one saved copy from the next.
    pub revision: usize,
}

pub fn key(agent: &Value) -> (String, String) {
    (agent.namespace().into(), agent.name().into())
}

impl Record {
    /// With no hint, the installer takes a disk that can boot, and else the smallest
    /// (`internal/hardware/validator.go`).
    pub fn new(lab: Lab, server: &'static Server, uplink: Uplink, cluster: Value) -> Self {
        let inventory = inventory::take(lab, server, &uplink);
        let disks = inventory.items("disks").iter();
        let first = disks.min_by_key(|disk| (!disk.flag("bootable"), disk.number("sizeBytes")));
        Self {
            disk: first.cloned().unwrap_or_default(),
            hostname: inventory.text("hostname").into(),
            role: "worker".into(),
            phase: Phase::Insufficient,
            since: Instant::now(),
            stage: "",
            is_founder: false,
            approved: false,
            refusal: None,
            failures: Vec::new(),
            requests: Vec::new(),
            leftover: Value::Null,
            system: server.install().map(|system| system.machine_id()),
            revision: 0,
            server,
            uplink,
            inventory,
            cluster,
        }
    }

    pub fn load(lab: Lab, agent: &Value) -> Option<Self> {
        lab.memory().hub.records.get(&key(agent)).cloned()
    }

    pub fn save(&self, lab: Lab, agent: &Value) {
        let records = &mut lab.memory().hub.records;
        let revision = records.get(&key(agent)).map_or(0, |old| old.revision + 1);
        records.insert(
            key(agent),
            Self {
                revision,
                ..self.clone()
            },
        );
    }

    pub fn enter(&mut self, phase: Phase, stage: &'static str) {
        (self.phase, self.stage, self.since) = (phase, stage, Instant::now());
    }

    pub fn has_lasted(&self, lab: Lab, minutes: u32) -> bool {
        self.since.elapsed() > timings::of_minutes(lab, minutes)
    }

    pub fn is_bound(&self) -> bool {
        !self.cluster.is_null()
    }

    pub fn is_in_discovery(&self) -> bool {
        matches!(
            self.phase,
            Phase::Insufficient | Phase::Known | Phase::Disconnected
        )
    }

    /// As `status.debugInfo.state` has it.
    pub fn state(&self) -> &'static str {
        match (self.phase, self.is_bound()) {
            (Phase::Insufficient, true) => "insufficient",
            (Phase::Insufficient, false) => "insufficient-unbound",
            (Phase::Known, true) => "known",
            (Phase::Known, false) => "known-unbound",
            (Phase::Disconnected, true) => "disconnected",
            (Phase::Disconnected, false) => "disconnected-unbound",
            (Phase::Installing, _) => "installing-in-progress",
            (Phase::Stalled, _) => "installing-pending-user-action",
            (Phase::Installed, _) if self.is_founder => "installed",
            (Phase::Installed, _) => "added-to-existing-cluster",
            (Phase::Failed, _) => "error",
            (Phase::Reclaiming, _) => "reclaiming",
            (Phase::Released, _) => "unbinding-pending-user-action",
        }
    }
}
