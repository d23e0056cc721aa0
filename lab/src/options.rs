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
    #[arg(long, default_value_t = 2, default_value_ifs([("compact", "true", "0"), ("fencing_pair", "true", "0")]),
          value_parser = clap::value_parser!(u8).range(..=220))]
    pub workers: u8,
    /// What owns the workers [default: machines for onboarded, otherwise set]
    #[arg(long)]
    workers_in: Option<WorkersIn>,
    /// The number of masters
    #[arg(long, default_value_t = 3, default_value_ifs([("arbiter", "true", "2"), ("fencing_pair", "true", "2")]),
          value_parser = clap::value_parser!(u8).range(2..=5))]
    pub masters: u8,
    /// Let the masters run workloads
    #[arg(long, default_value_if("fencing_pair", "true", "true"))]
    pub compact: bool,
    /// Two masters, and an arbiter as the third voter
    #[arg(long, conflicts_with = "masters")]
    pub arbiter: bool,
    /// Two masters that run workloads, with etcd and fencing under Pacemaker
    #[arg(long, conflicts_with_all = ["masters", "arbiter", "bmc", "ssh", "replay"])]
    pub fencing_pair: bool,
    /// An ACM hub has installed the cluster, and manages it
    #[arg(long, default_value_if("scenario", "hub", "true"))]
    pub hub: bool,
    /// What Argo CD keeps in step with the folder `git`, for the hub scenario [default: clusterinstance]
    #[arg(long)]
    git: Option<Git>,
    /// How Argo CD marks what it owns
    #[arg(long, default_value = "annotation")]
    pub tracking: Tracking,
    /// The number of servers with no operating system
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(..=9))]
    pub spares: u8,
    /// How many spares, counted from the last, are registered and free to be claimed
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub available: u8,
    /// What the BMCs speak. IPMI comes with a provisioning network
    #[arg(long, default_value = "redfish")]
    pub bmc: Protocol,
    /// The platform that the cluster was installed for
    #[arg(
        long,
        default_value = "baremetal",
        default_value_ifs([("scenario", "no-metal3", "none"), ("scenario", "hosted", "none")])
    )]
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
    /// Where Cluster API's objects are
    #[arg(long, default_value = "self")]
    pub management: Management,
    /// Cluster API's control plane uses an etcd that is on none of its nodes
    #[arg(long)]
    pub external_etcd: bool,
    /// The release whose behaviour is played
    #[arg(long, default_value = "4.22", value_parser = ["4.10", "4.14", "4.22"])]
    pub openshift: String,
    /// A folder of upstream CRDs, used in place of the lab's own
    #[arg(long, value_name = "DIR")]
    pub crds: Option<PathBuf>,
    /// How long played things take
    #[arg(long, default_value = "quick")]
    pub timings: Timings,
    /// Controllers to leave out, so that real ones can be attached
    #[arg(long, value_delimiter = ',')]
    pub without: Vec<Optional>,
    /// How the servers get their addresses
    #[arg(
        long,
        default_value = "dhcp",
        default_value_if("scenario", "telco", "bond-vlan")
    )]
    pub network: Network,
    /// The same for workers, if they differ from the masters
    #[arg(long)]
    worker_network: Option<Network>,
    /// The nodes have fully qualified names, in this domain
    #[arg(long)]
    pub domain: Option<String>,
    /// What is unusual about a server, in place of its default
    #[arg(long, value_name = "SERVER=QUIRK", value_parser = quirk)]
    quirk: Vec<(String, Quirk)>,
    /// Each master has a real SSH server, and OpenShift's recovery scripts
    #[arg(long)]
    pub ssh: bool,
    /// Secrets and ConfigMaps are encrypted in etcd
    #[arg(long)]
    pub encrypt: bool,
    /// Two KubeVirt machines run on the first worker
    #[arg(long)]
    pub vms: bool,
    /// Each worker has a bound volume from this storage operator; or three nodes run ODF
    #[arg(long)]
    pub storage: Option<Storage>,
    /// How many OSDs each ODF node has
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=2))]
    pub osds: u8,
    /// A folder with a real cluster's objects, to load onto the lab's nodes
    #[arg(long, value_name = "DIR", conflicts_with_all = ["workers", "masters", "compact", "arbiter"])]
    pub replay: Option<PathBuf>,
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
    /// As assisted, on a VLAN over a bond, with no root device in the inventory
    Telco,
    /// Hosts are `externally provisioned`
    Onboarded,
    /// Hosts are `provisioned`
    Ipi,
    /// Platform None, with no Provisioning, hosts or Machines
    NoMetal3,
    /// Not OpenShift: a kubeadm cluster that manages itself with Cluster API
    Capi,
    /// As assisted, with the ACM hub that installed it on a second API server
    Hub,
    /// Only workers, on the Agent platform, with the management cluster on a second API server
    Hosted,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum Git {
    /// There is no Argo CD
    None,
    /// The ClusterInstance
    Clusterinstance,
    /// The hosts, InfraEnvs and NMStateConfigs themselves, as with a SiteConfig
    Manifests,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum Tracking {
    Annotation,
    Label,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum Protocol {
    Redfish,
    Ipmi,
}
#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum Infrastructure {
    Metal3,
    Tinkerbell,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum Management {
    /// In the cluster itself
    #[value(name = "self")]
    Itself,
    /// On a second API server
    Separate,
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
    /// It stops once the lab is up
    EtcdOperator,
    /// The cluster was installed without it, and so has nothing of Metal3
    BaremetalCapability,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum Timings {
    /// About a second each
    Quick,
    /// A second for each minute that real hardware takes
    Hardware,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum Network {
    Dhcp,
    Static,
    /// Static, with the interface identified by its MAC
    StaticMac,
    Bond,
    Vlan,
    /// A VLAN over a bond
    BondVlan,
    /// Static, on a br-ex that a MachineConfig sets up
    Bridge,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum Quirk {
    None,
    /// The root disk is a RAID volume of two drives
    Raid,
    /// The root disk is on a SAN, with two paths
    Multipath,
    /// Another disk holds an old RHCOS
    Leftover,
    /// It boots without UEFI, and its BMC reports no boot mode
    Legacy,
    /// The installer recorded a boot MAC that the server does not have
    DummyMac,
    Arm,
    /// It has 16 CPUs and 64 GiB, where the others have 64 and 256
    Small,
    /// Its host has `disablePowerOff`
    NoPowerOff,
    /// Its maker is Supermicro
    Supermicro,
    /// Its maker is Lenovo
    Lenovo,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum Storage {
    Lvms,
    /// The Local Storage Operator
    Local,
    /// The same, with links from before it preferred a disk's wwn name
    OldLocal,
    /// A folder on the root disk
    HostPath,
    /// OpenEBS's local LVM volumes
    Openebs,
    /// Replicas on the root disk. Each worker's volume but the first has a second one, on the first worker
    Longhorn,
    Odf,
}

fn quirk(text: &str) -> Result<(String, Quirk), String> {
    let (server, name) = text.split_once('=').ok_or("it has no `=`")?;
    let quirk = Quirk::from_str(name, false).map_err(|_| {
        let names = Quirk::value_variants()
            .iter()
            .filter_map(Quirk::to_possible_value);
        let names: Vec<_> = names.map(|value| value.get_name().to_owned()).collect();
        format!("the quirks are {}", names.join(", "))
    })?;
    Ok((server.into(), quirk))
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
        ensure!(
            self.voters() >= 3 || self.fencing_pair,
            "two masters need --arbiter or --fencing-pair"
        );
        ensure!(
            !self.fencing_pair || self.minor() >= 22,
            "--fencing-pair needs 4.22"
        );
        ensure!(
            self.scenario != Scenario::NoMetal3
                || (self.platform == Platform::None && self.available == 0),
            "--scenario no-metal3 has platform None and no hosts"
        );
        ensure!(
            self.plays(Optional::BaremetalCapability)
                || (self.scenario == Scenario::NoMetal3 && self.minor() >= 14),
            "--without baremetal-capability needs --scenario no-metal3, and 4.14 or later"
        );
        ensure!(
            !self.arbiter || self.minor() >= 20,
            "--arbiter needs 4.20 or later"
        );
        ensure!(
            self.masters > 2 || self.operators_on != "cu-master3",
            "there is no cu-master3"
        );
        ensure!(
            self.available <= self.spares,
            "--available exceeds --spares"
        );
        ensure!(
            self.platform != Platform::None || self.workers_in() == WorkersIn::None,
            "--platform none has no Machines"
        );
        ensure!(
            self.storage != Some(Storage::Odf) || self.compact || self.workers >= 3,
            "--storage odf needs --compact, or three workers"
        );
        let openshift_only = self.arbiter
            || self.hub
            || self.compact
            || self.workers_in.is_some()
            || self.platform == Platform::None
            || self.network != Network::Dhcp
            || self.worker_network.is_some()
            || self.domain.is_some()
            || self.storage.is_some()
            || self.vms
            || self.ssh
            || self.replay.is_some()
            || self.masters == 4;
        ensure!(
            self.scenario != Scenario::Capi || !openshift_only,
            "--scenario capi has three or five masters, DHCP and none of OpenShift's layouts"
        );
        ensure!(
            self.scenario == Scenario::Capi || !(self.external_etcd || self.is_managed_apart()),
            "--external-etcd and --management separate need --scenario capi"
        );
        ensure!(
            self.git.is_none() || self.scenario == Scenario::Hub,
            "--git needs --scenario hub"
        );
        ensure!(
            !self.has_hub()
                || (self.minor() >= 14
                    && self.available == 0
                    && self.replay.is_none()
                    && !self.fencing_pair),
            "a lab with a hub needs 4.14 or later, and has no --available, --replay or --fencing-pair"
        );
        let needs_masters =
            self.arbiter || self.compact || self.ssh || self.hub || self.masters != 3;
        ensure!(
            !self.is_hosted() || (self.platform == Platform::None && !needs_masters),
            "--scenario hosted has only workers, and platform None"
        );
        Ok(())
    }

    pub fn is_managed_apart(&self) -> bool {
        self.management == Management::Separate
    }

    pub fn has_second_apiserver(&self) -> bool {
        self.has_hub() || self.is_managed_apart()
    }

    /// Whether the cluster's etcd is on its own nodes.
    pub fn has_stacked_etcd(&self) -> bool {
        !self.is_hosted() && !self.external_etcd
    }

    /// Whether the second API server plays ACM or HyperShift.
    pub fn has_hub(&self) -> bool {
        matches!(self.scenario, Scenario::Hub | Scenario::Hosted)
    }

    pub fn is_hosted(&self) -> bool {
        self.scenario == Scenario::Hosted
    }

    pub fn git(&self) -> Git {
        self.git.unwrap_or(Git::Clusterinstance)
    }

    /// Whether the cluster was installed with a Provisioning and hosts.
    pub fn has_metal3(&self) -> bool {
        self.scenario != Scenario::NoMetal3 && !(self.has_hub() && self.platform == Platform::None)
    }

    pub fn voters(&self) -> usize {
        usize::from(self.masters) + usize::from(self.arbiter)
    }

    pub fn workers_in(&self) -> WorkersIn {
        self.workers_in
            .unwrap_or(match (self.platform, self.scenario) {
                (Platform::None, _) => WorkersIn::None,
                (_, Scenario::Onboarded | Scenario::Capi) => WorkersIn::Machines,
                _ => WorkersIn::Set,
            })
    }

    /// What the switch ports of a server in this pool carry. A spare can stand in for any node.
    pub fn networks(&self, pool: Option<&str>) -> Vec<Network> {
        let workers = self.worker_network.unwrap_or(self.network);
        match pool {
            Some("worker") => vec![workers],
            Some(_) => vec![self.network],
            None => vec![workers, self.network],
        }
    }

    pub fn quirk(&self, server: &str) -> Quirk {
        let asked = self.quirk.iter().rfind(|(name, _)| name == server);
        asked.map(|(_, quirk)| *quirk).unwrap_or(match server {
            _ if self.scenario == Scenario::Capi => Quirk::None,
            "cu-master3" => Quirk::Raid,
            "cu-worker1" if self.is_assisted() => Quirk::DummyMac,
            "cu-worker2" => Quirk::Legacy,
            _ => Quirk::None,
        })
    }

    /// The servers that `--quirk` names.
    pub fn quirky(&self) -> impl Iterator<Item = &str> {
        self.quirk.iter().map(|(name, _)| name.as_str())
    }

    /// Whether the Assisted Installer, and not inspection, recorded the nodes' hardware.
    pub fn is_assisted(&self) -> bool {
        !matches!(self.scenario, Scenario::Ipi | Scenario::Capi)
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
