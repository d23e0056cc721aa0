//! A physical server: its fixed hardware and its changing state.

use crate::{
    bmc, etcd,
    options::Options,
    pki::{self, Pair},
};
use serde_json::{Value, json};
use std::{
    net::{Ipv4Addr, Ipv6Addr},
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard},
};
use tokio::task::JoinSet;

pub const ROOT_DISK: &str = "/dev/sdb";

#[derive(Clone, Copy, PartialEq)]
pub enum Vendor {
    Dell,
    Hpe,
}

#[derive(Clone, Copy, PartialEq, Debug, Default)]
pub enum Power {
    On,
    PoweringOff,
    #[default]
    Off,
}

#[derive(Clone, Copy, PartialEq, Debug, Default)]
pub enum Os {
    Running,
    Frozen,
    #[default]
    Down,
}

pub struct Server {
    pub name: String,
    /// The pool that the installer put it in; a spare has none.
    pub pool: Option<&'static str>,
    pub vendor: Vendor,
    /// The address that DHCP gives it.
    pub ip: Ipv4Addr,
    pub bmc_ip: Ipv4Addr,
    pub uuid: String,
    pub serial: String,
    /// The boot NIC comes first.
    pub macs: [String; 2],
    /// As inspection reports them.
    pub disks: Vec<Value>,
    pub root: PathBuf,
    state: Mutex<State>,
}

/// An operating system on a disk.
#[derive(Clone)]
pub struct Install {
    pub node: String,
    /// None if its network settings do not work.
    pub ip: Option<Ipv4Addr>,
    pub pool: String,
    pub disk: String,
    pub chassis_id: String,
    pub has_client_cert: bool,
    pub serving: Option<Pair>,
}

#[derive(Default)]
pub struct State {
    pub power: Power,
    pub os: Os,
    pub install: Option<Install>,
    /// The UID of the host that Ironic has deployed here.
    pub deployed_for: Option<String>,
    /// What its kubelet was told to register with.
    pub provider_id: Option<String>,
    pub boot_id: String,
    /// What runs on the operating system; it all ends with it.
    pub tasks: JoinSet<()>,
    pub registered: bool,
    pub kubelet_stopped: bool,
    pub dhcp_name: Option<String>,
    /// The name of the host that Ironic last booted it for.
    pub default_name: String,
    pub kubelet_hostname: Option<String>,
    /// A second address, from its network data. It is reported, but nothing listens on it.
    pub ipv6: Option<Ipv6Addr>,
    pub etcd: etcd::Local,
    pub bmc: bmc::State,
}

pub fn runs_etcd(pool: &str) -> bool {
    matches!(pool, "master" | "arbiter")
}

impl State {
    /// A server that would be `localhost` takes its host's name (image-customization-controller,
    /// `IPA_DEFAULT_HOSTNAME`, which the agent sets on the ramdisk and the installed system).
    pub fn hostname(&self) -> String {
        self.dhcp_name
            .as_ref()
            .unwrap_or(&self.default_name)
            .clone()
    }

    pub fn runs_as(&self, node: &str) -> bool {
        self.os == Os::Running
            && self
                .install
                .as_ref()
                .is_some_and(|i| i.node == node && i.ip.is_some())
    }

    pub fn kubelet_reports(&self) -> bool {
        self.os == Os::Running && self.registered && !self.kubelet_stopped
    }

    pub fn address(&self) -> Option<Ipv4Addr> {
        self.install.as_ref()?.ip
    }
}

impl Vendor {
    pub fn manufacturer(self) -> &'static str {
        match self {
            Self::Dell => "Dell Inc.",
            Self::Hpe => "HPE",
        }
    }

    pub fn model(self) -> &'static str {
        match self {
            Self::Dell => "PowerEdge R750",
            Self::Hpe => "ProLiant DL380 Gen10 Plus",
        }
    }
}

impl Server {
    /// Masters, the arbiter, workers and spares, in that order. BMCs sit in the /24 after the lab's.
    pub fn rack(dir: &Path, lab_ip: Ipv4Addr, options: &Options) -> Vec<Self> {
        let masters =
            (1..=options.masters).map(|n| (format!("cu-master{n}"), Some("master"), 10 + n));
        let arbiter = options
            .arbiter
            .then(|| ("cu-arbiter1".into(), Some("arbiter"), 19));
        let workers =
            (1..=options.workers).map(|n| (format!("cu-worker{n}"), Some("worker"), 30 + n));
        let spares = (1..=options.spares).map(|n| (format!("spare-{n}"), None, 20 + n));
        let [a, b, c, _] = lab_ip.octets();
        let build = |(name, pool, slot): (String, Option<_>, u8)| Self {
            vendor: if slot % 2 == 1 {
                Vendor::Dell
            } else {
                Vendor::Hpe
            },
            ip: Ipv4Addr::new(a, b, c, slot),
            bmc_ip: Ipv4Addr::new(a, b, c + 1, slot),
            uuid: pki::uuid(),
            serial: format!("LAB{slot:04}"),
            macs: [1, 2].map(|port| format!("52:54:00:ab:{slot:02x}:{port:02x}")),
            disks: (0..3).map(|bay| disk(slot, bay)).collect(),
            root: dir.join("servers").join(&name),
            state: Mutex::new(State {
                dhcp_name: pool.map(|_| name.clone()),
                bmc: bmc::State::new(&name),
                ..State::default()
            }),
            name,
            pool,
        };
        masters
            .chain(arbiter)
            .chain(workers)
            .chain(spares)
            .map(build)
            .collect()
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic holds a server")
    }

    pub fn install(&self) -> Option<Install> {
        self.state().install.clone()
    }

    /// `ip`, and the IPv6 address if it has one.
    pub fn addresses(&self, ip: Ipv4Addr) -> Vec<String> {
        let second = self.state().ipv6.map(|ip| ip.to_string());
        std::iter::once(ip.to_string()).chain(second).collect()
    }

    pub fn describe(&self) -> Value {
        let state = self.state();
        let install = state.install.as_ref();
        json!({
            "name": self.name, "vendor": self.vendor.manufacturer(), "uuid": self.uuid,
            "serial": self.serial, "ip": state.address().unwrap_or(self.ip), "macs": self.macs,
            "disks": self.disks, "rootDisk": ROOT_DISK, "root": self.root,
            "power": format!("{:?}", state.power), "os": format!("{:?}", state.os),
            "node": install.map(|i| &i.node), "installedDisk": install.map(|i| &i.disk),
            "etcdLeader": state.etcd.leads, "bmcAddress": bmc::address(self),
            "bmcPeakRequests": state.bmc.peak,
        })
    }
}

/// The root disk is the second, so that Metal3's default of `/dev/sda` hits data.
fn disk(slot: u8, bay: u8) -> Value {
    let name = format!("/dev/sd{}", char::from(b'a' + bay));
    let (model, gigabytes) = if name == ROOT_DISK {
        ("MZ7L3480", 480u64)
    } else {
        ("MZ7L31T9", 1920)
    };
    json!({
        "alternateNames": [name, format!("/dev/disk/by-path/pci-0000:18:00.0-scsi-0:0:{bay}:0")],
        "name": name, "model": model, "vendor": "SAMSUNG", "type": "SSD", "rotational": false,
        "hctl": format!("0:0:{bay}:0"), "serialNumber": format!("S6KL{slot:03}D{bay}"),
        "wwn": format!("0x5002538f0000{slot:02x}{bay:02x}"), "sizeBytes": gigabytes * 1_000_000_000,
    })
}
