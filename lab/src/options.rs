//! What kind of cluster `lab up` builds.

use clap::{Args, ValueEnum};
use std::path::PathBuf;

#[derive(Args, Clone)]
pub struct Options {
    /// How the cluster was installed
    #[arg(long, default_value = "onboarded")]
    pub scenario: Scenario,
    /// The number of worker nodes
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(..=220))]
    pub workers: u8,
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
    Bond,
    Vlan,
}

impl Options {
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
