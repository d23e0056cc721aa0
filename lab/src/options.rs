//! What kind of cluster `lab up` builds.

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use std::path::PathBuf;

#[derive(Args, Clone)]
pub struct Options {
    /// How the cluster was installed
    #[arg(long, default_value = "onboarded")]
    pub scenario: Scenario,
    /// The number of worker nodes
    #[arg(long, default_value_t = 2, default_value_if("compact", "true", "0"),
          value_parser = clap::value_parser!(u8).range(..=220))]
    pub workers: u8,
    /// What owns the workers [default: set for ipi, otherwise machines]
    #[arg(long)]
    workers_in: Option<WorkersIn>,
    /// The number of masters
    #[arg(long, default_value_t = 3, default_value_if("arbiter", "true", "2"),
          value_parser = clap::value_parser!(u8).range(2..=5))]
    pub masters: u8,
    /// Let the masters run workloads
    #[arg(long)]
    pub compact: bool,
    /// Two masters, and an arbiter as the third voter
    #[arg(long, conflicts_with = "masters")]
    pub arbiter: bool,
    /// The number of servers with no operating system
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(..=9))]
    pub spares: u8,
    /// How many spares, counted from the last, are registered and free to be claimed
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub available: u8,
    /// The platform that the cluster was installed for
    #[arg(long, default_value = "baremetal")]
    pub platform: Platform,
    /// Which scheduler places pods once the lab is up
    #[arg(long, default_value = "played")]
    pub scheduler: Scheduler,
    /// The Cluster API version that is served
    #[arg(long, default_value = "v1beta2", value_parser = ["v1beta1", "v1beta2"])]
    pub capi: String,
    /// Cluster API's infrastructure provider
    #[arg(long, default_value = "metal3")]
    pub infrastructure: Infrastructure,
    /// What holds the number of Cluster API's workers
    #[arg(long, default_value = "deployment")]
    pub owner: Owner,
    /// The release whose behaviour is played
    #[arg(long, default_value = "4.22", value_parser = ["4.10", "4.14", "4.22"])]
    pub openshift: String,
    /// A folder of upstream CRDs, used in place of the lab's own
    #[arg(long, value_name = "DIR")]
    pub crds: Option<PathBuf>,
    /// Controllers to leave out, so that real ones can be attached
    #[arg(long, value_delimiter = ',')]
    pub without: Vec<Optional>,
    /// How the servers get their addresses
    #[arg(long, default_value = "dhcp")]
    pub network: Network,
    /// The master on which the operators' pods start
    #[arg(long, value_name = "NODE", default_value = "cu-master1",
          value_parser = ["cu-master1", "cu-master2", "cu-master3"])]
    pub operators_on: String,
    /// Shut down when this process ends
    #[arg(long, value_name = "PID")]
    pub owner_pid: Option<u32>,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum Scenario {
    /// Hosts are `unmanaged`, with no BMC
    Assisted,
    /// Hosts are `externally provisioned`
    Onboarded,
    /// Hosts are `provisioned`
    Ipi,
    /// Not OpenShift: a kubeadm cluster that manages itself with Cluster API
    Capi,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum Infrastructure {
    Metal3,
    Tinkerbell,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum Owner {
    /// The MachineDeployment itself
    Deployment,
    /// The Cluster's topology
    Topology,
    /// An EKS Anywhere Cluster
    Eksa,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum Optional {
    Metal3,
    MachineApi,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum Network {
    Dhcp,
    Static,
    /// Static, with the interface identified by its MAC
    StaticMac,
    Bond,
    Vlan,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum WorkersIn {
    /// A MachineSet
    Set,
    /// A Machine each
    Machines,
    /// Nothing: they have only hosts
    None,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum Platform {
    Baremetal,
    /// No Machine API
    None,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum Scheduler {
    Played,
    Real,
}

impl Options {
    /// Refuses combinations that no cluster has.
    pub fn check(&self) -> Result<()> {
        ensure!(self.voters() >= 3, "two masters need --arbiter");
        ensure!(
            !self.arbiter || self.minor() >= 20,
            "--arbiter needs 4.20 or later"
        );
        ensure!(
            !self.arbiter || self.operators_on != "cu-master3",
            "there is no cu-master3 beside an arbiter"
        );
        ensure!(
            self.available <= self.spares,
            "--available exceeds --spares"
        );
        ensure!(
            self.platform != Platform::None || self.workers_in() == WorkersIn::None,
            "--platform none has no Machines"
        );
        let openshift_only = self.arbiter
            || self.compact
            || self.workers_in.is_some()
            || self.platform == Platform::None
            || self.network != Network::Dhcp
            || self.masters == 4;
        ensure!(
            self.scenario != Scenario::Capi || !openshift_only,
            "--scenario capi has three or five masters, DHCP and none of OpenShift's layouts"
        );
        Ok(())
    }

    pub fn voters(&self) -> usize {
        usize::from(self.masters) + usize::from(self.arbiter)
    }

    pub fn workers_in(&self) -> WorkersIn {
        self.workers_in
            .unwrap_or(match (self.platform, self.scenario) {
                (Platform::None, _) => WorkersIn::None,
                (_, Scenario::Ipi) => WorkersIn::Set,
                _ => WorkersIn::Machines,
            })
    }

    /// The `y` of OpenShift 4.y.
    pub fn minor(&self) -> u8 {
        self.openshift[2..].parse().expect("checked by clap")
    }

    pub fn release(&self) -> String {
        format!("{}.3", self.openshift)
    }

    pub fn plays(&self, part: Optional) -> bool {
        !self.without.contains(&part)
    }
}
