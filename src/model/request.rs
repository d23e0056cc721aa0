//! What the operator asked for, before anything has been checked against the cluster.

use std::collections::BTreeMap;

use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use super::bmc::{BmcAddress, Login, Trust};
use super::hardware::{BootMode, Mac, RootHints};
use super::iso::IsoRequest;
use super::labels::{Labels, Taint};
use super::names::{HostName, NodeName};
use super::server::Server;
use super::waivers::Waivers;

#[derive(Clone, Default)]
pub struct Request {
    pub node: NodeName,
    pub inventory: Vec<Server>,
    pub old: OldServer,
    pub new: NewServer,
    pub bmc: BmcAccess,
    pub metadata: NodeMetadata,
    pub drain: DrainOptions,
    pub redeploy: Redeploy,
    pub waivers: Waivers,
    /// A recovery has removed the node's member, so that is no sign of someone else's work.
    pub recovered: bool,
    /// A batch replaces other Machines of the node's MachineSet at the same time.
    pub shares_set: bool,
    /// For `check`: also find what would stop the run once the node can no longer be asked.
    pub rehearses_death: bool,
}

/// What the operator says of the server that goes.
#[derive(Clone, Default)]
pub struct OldServer {
    pub bmc_address: Option<BmcAddress>,
    pub login: Option<Login>,
    pub assume_off: bool,
    /// Its BMC reports another board, and that is expected.
    pub new_board: bool,
    /// Go on with a plan for a live node as if it had been made for a dead one.
    pub is_dead: bool,
    /// Restart it first, and replace the node only if it is not back within this time.
    pub reboot_first: Option<std::time::Duration>,
}

/// What the operator says of the server to install.
#[derive(Clone, Default)]
pub struct NewServer {
    pub with: Option<HostName>,
    /// The planner sets `with` to the spare that fits best.
    pub any_spare: bool,
    pub name: Option<NodeName>,
    pub bmc_address: Option<BmcAddress>,
    pub boot_mac: Option<Mac>,
    /// Accept a boot MAC that the BMC does not list.
    pub trust_boot_mac: bool,
    pub boot_mode: Option<BootMode>,
    pub root: Option<RootHints>,
    pub network_data: Option<SecretString>,
    pub dhcp: bool,
    pub iso: IsoRequest,
}

/// How to log in to either server's BMC.
#[derive(Clone, Default)]
pub struct BmcAccess {
    pub login: Option<Login>,
    pub trust: Option<Trust>,
    pub allow_ipmi: bool,
}

/// Changes to the labels and taints that the new Node gets.
#[derive(Clone, Default)]
pub struct NodeMetadata {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub drop_labels: Vec<String>,
}

impl Request {
    /// Whether it gives an address or a login that could be the old server's.
    pub fn names_old_bmc(&self) -> bool {
        self.old.bmc_address.is_some() || self.old.login.is_some() || self.bmc.login.is_some()
    }

    /// Whether it says where a BMC is, or how to log in to it or trust it.
    pub fn gives_access(&self) -> bool {
        self.names_old_bmc() || self.bmc.trust.is_some() || !self.inventory.is_empty()
    }

    /// Whether it has anything that an open run could take.
    pub fn amends(&self) -> bool {
        self.gives_access()
            || self.describes_server()
            || self.new.with.is_some()
            || self.new.dhcp
            || self.new.iso != IsoRequest::default()
            || self.old.assume_off
            || self.old.is_dead
            || !self.waivers.is_empty()
            || self.drain != DrainOptions::default()
    }

    /// Whether it says where the old server is, or how to install the new one.
    pub fn describes_server(&self) -> bool {
        self.old.bmc_address.is_some() || self.describes_new_server()
    }

    /// Whether it says how to install a server, which only we could act on.
    pub fn describes_new_server(&self) -> bool {
        let bmc = self.new.bmc_address.is_some();
        let boot = self.new.boot_mac.is_some()
            || self.new.boot_mode.is_some()
            || (self.new.root.is_some() && self.new.with.is_none());
        bmc || boot
            || self.new.iso.source.is_some()
            || self.new.network_data.is_some()
            || self.new.name.is_some()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Redeploy {
    /// Force a new etcd revision once the new Node exists
    #[default]
    Always,
    /// Force one only if the new node's etcd pod fails to appear
    IfNeeded,
}

/// kubectl drain's options, under its names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DrainOptions {
    pub force: bool,
    pub delete_emptydir_data: bool,
    pub grace_period: Option<u32>,
    pub skip_wait_for_delete_timeout: Option<u32>,
}

impl DrainOptions {
    /// Negative leaves it to each pod. With 0 the API server would drop a pod while its
    /// containers still ran.
    pub fn grace(seconds: i32) -> Option<u32> {
        u32::try_from(seconds).ok().map(|seconds| seconds.max(1))
    }

    /// Adds what `more` allows or sets, and takes nothing away.
    pub fn absorb(&mut self, more: &Self) {
        self.force |= more.force;
        self.delete_emptydir_data |= more.delete_emptydir_data;
        self.grace_period = more.grace_period.or(self.grace_period);
        self.skip_wait_for_delete_timeout = more
            .skip_wait_for_delete_timeout
            .or(self.skip_wait_for_delete_timeout);
    }
}

/// What a run needs that must not be in its journal. Kept in a Secret of the run's own.
#[derive(Clone, Default)]
pub struct Credentials {
    pub old: Option<Login>,
    pub new: Option<Login>,
    pub network: Option<SecretString>,
    /// The old host's `metaData`, which holds its kernel arguments.
    pub meta_data: Option<SecretString>,
    /// The random part of the paths under which the run serves its ISO.
    pub iso_token: Option<SecretString>,
    /// The manifests for the hub, as JSON.
    pub hub: Option<SecretString>,
    /// The Secrets of each host that `add` creates, as a JSON list.
    pub secrets: BTreeMap<HostName, SecretString>,
}

named_enum! {
    /// But for a drain, its name is the subcommand that starts it.
    Job {
        Replace = "replace",
        RepairEtcd = "repair-etcd",
        Remove = "remove",
        Add = "add",
        Recycle = "recycle",
        TakeOut = "take-out",
        Maintain = "maintain",
        RebuildStorage = "rebuild-storage",
        /// One node of `recycle --drain-only`.
        Drain = "drain",
    }
}
