//! A physical server: its fixed hardware and its changing state.

use crate::options::Protocol;
use crate::{
    bmc, disks,
    disks::ROOT_DISK,
    etcd,
    live::{self, Live},
    network::Uplink,
    options::{Network, Options, Quirk},
    pki::{self, Pair},
};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::{
    collections::BTreeSet,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard},
};
use tokio::task::JoinSet;

#[derive(Clone, Copy, PartialEq)]
pub enum Vendor {
    Dell,
    Hpe,
    Supermicro,
    Lenovo,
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
    /// The name that the installer gave its node.
    pub node: String,
    pub vendor: Vendor,
    pub quirk: Quirk,
    /// What its switch ports carry. It was installed for the first.
    pub networks: Vec<Network>,
    /// The address that DHCP gives it.
    pub ip: Ipv4Addr,
    pub bmc_ip: Ipv4Addr,
    pub protocol: Protocol,
    // A part that is swapped is leaked, like the lab itself, so that readers need hold no lock.
    board: Mutex<&'static Board>,
    disks: Mutex<&'static [Value]>,
    pub root: PathBuf,
    state: Mutex<State>,
}

/// What changes with a motherboard.
pub struct Board {
    pub uuid: String,
    pub serial: String,
    /// The boot NIC comes first.
    pub macs: [String; 2],
}

impl Board {
    fn new(serial: String, mac_prefix: &str) -> &'static Self {
        let macs = [1, 2].map(|port| format!("52:54:00:{mac_prefix}:{port:02x}"));
        Box::leak(Box::new(Self {
            uuid: pki::uuid(),
            serial,
            macs,
        }))
    }
}
/// An operating system on a disk.
#[derive(Clone)]
pub struct Install {
    pub node: String,
    /// None if it does not boot, or its network settings do not work.
    pub uplink: Option<Uplink>,
    /// Why it does not boot.
    pub failure: Option<&'static str>,
    pub pool: String,
    pub disk: String,
    pub chassis_id: String,
    pub has_client_cert: bool,
    /// The signer of that certificate, if it is newer than the cluster's first.
    pub signer: Option<String>,
    pub serving: Option<Pair>,
}

impl Install {
    pub fn machine_id(&self) -> String {
        self.chassis_id.replace('-', "")
    }

    pub fn ip(&self) -> Option<Ipv4Addr> {
        self.uplink.as_ref().map(|uplink| uplink.ip)
    }
}

/// Ironic's agent, once it runs.
#[derive(Clone)]
pub struct Ramdisk {
    /// The Ironic pod that it reports to, and the settings that it was booted with.
    pub booted_for: String,
    pub uplink: Uplink,
}

#[derive(Default)]
pub struct State {
    pub power: Power,
    pub os: Os,
    pub install: Option<Install>,
    /// The disks that hold an operating system, running or not.
    pub systems: BTreeSet<String>,
    /// Each claim that has a copy of its data here, with the disk that holds it.
    pub data: BTreeMap<String, &'static str>,
    pub ramdisk: Option<Ramdisk>,
    pub live: Option<Live>,
    pub iso: live::History,
    /// The UID of the host that Ironic has deployed here.
    pub deployed_for: Option<String>,
    /// What its kubelet was told to register with.
    pub provider_id: Option<String>,
    pub boot_id: String,
    pub booted: Option<std::time::Instant>,
    /// What runs on the operating system; it all ends with it.
    pub tasks: JoinSet<()>,
    pub registered: bool,
    pub kubelet_stopped: bool,
    /// The kubelet has started again, and has yet to register.
    pub kubelet_restarted: bool,
    /// The cluster does not know the signer of the kubelet's certificate.
    pub kubelet_rejected: bool,
    /// The static pods that run, other than etcd. They are kept only with `--ssh`.
    pub operands: Vec<&'static str>,
    pub dhcp_name: Option<String>,
    /// The name of the host that Ironic last booted it for.
    pub default_name: String,
    pub kubelet_hostname: Option<String>,
    /// The way to it from the operator's machine.
    pub link: crate::knob::Switch,
    /// Whether it passes a hub's validations, and whether a hub's installer can write its disk.
    pub validation: crate::knob::Switch,
    pub installation: crate::knob::Switch,
    /// It was killed or frozen, and nobody has repaired it.
    pub is_faulty: bool,

    pub etcd: etcd::Local,
    pub bmc: bmc::State,
}

pub fn runs_etcd(pool: &str) -> bool {
    matches!(pool, "master" | "arbiter")
}

impl State {
    pub fn runs_as(&self, node: &str) -> bool {
        self.os == Os::Running
            && self
                .install
                .as_ref()
                .is_some_and(|i| i.node == node && i.uplink.is_some())
    }

    pub fn kubelet_reports(&self) -> bool {
        self.os == Os::Running && self.registered && !self.kubelet_stopped && !self.kubelet_rejected
    }

    pub fn address(&self) -> Option<Ipv4Addr> {
        self.install.as_ref()?.ip()
    }
}

impl Vendor {
    pub fn manufacturer(self) -> &'static str {
        match self {
            Self::Dell => "Dell Inc.",
            Self::Hpe => "HPE",
            Self::Supermicro => "Supermicro",
            Self::Lenovo => "Lenovo",
        }
    }

    pub fn bios(self) -> &'static str {
        match self {
            Self::Dell => "1.13.2",
            Self::Hpe => "U46 v2.10",
            Self::Supermicro => "2.1",
            Self::Lenovo => "U8E122J",
        }
    }

    pub fn model(self) -> &'static str {
        match self {
            Self::Dell => "PowerEdge R750",
            Self::Hpe => "ProLiant DL380 Gen10 Plus",
            Self::Supermicro => "SYS-821GE-TNHR",
            Self::Lenovo => "ThinkSystem SR670 V2",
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
        let build = |(name, pool, slot): (String, Option<_>, u8)| {
            let quirk = options.quirk(&name);
            let node = options
                .domain
                .as_ref()
                .map_or(name.clone(), |domain| format!("{name}.{domain}"));
            Self {
                vendor: match quirk {
                    Quirk::Supermicro => Vendor::Supermicro,
                    Quirk::Lenovo => Vendor::Lenovo,
                    _ if slot % 2 == 1 => Vendor::Dell,
                    _ => Vendor::Hpe,
                },
                networks: options.networks(pool),
                ip: Ipv4Addr::new(a, b, c, slot),
                bmc_ip: Ipv4Addr::new(a, b, c + 1, slot),
                protocol: options.bmc,
                board: Mutex::new(Board::new(
                    format!("LAB{slot:04}"),
                    &format!("ab:{slot:02x}"),
                )),
                disks: Mutex::new(disks::of_server(slot, quirk).leak()),
                root: dir.join("servers").join(&name),
                state: Mutex::new(State {
                    dhcp_name: pool.map(|_| node.clone()),
                    systems: (quirk == Quirk::Leftover)
                        .then(|| disks::LEFTOVER_DISK.into())
                        .into_iter()
                        .collect(),
                    bmc: bmc::State::new(&name, options.bmc == Protocol::Ipmi),
                    ..State::default()
                }),
                name,
                node,
                pool,
                quirk,
            }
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

    pub fn board(&self) -> &'static Board {
        *self.board.lock().expect("no panic holds a board")
    }

    /// As Linux sees them.
    pub fn disks(&self) -> &'static [Value] {
        *self.disks.lock().expect("no panic holds the disks")
    }

    pub fn swap_board(&self) {
        let board = Board::new(
            format!("NEW{}", pki::hex(4).to_uppercase()),
            &format!("c{}:{}", pki::hex(1), pki::hex(2)),
        );
        *self.board.lock().expect("no panic holds a board") = board;
    }

    /// Puts a blank disk in the root disk's bay.
    pub fn swap_root_disk(&self) {
        let mut disks = self.disks().to_vec();
        let (serial, wwn) = (
            format!("S6KLNEW{}", pki::hex(3).to_uppercase()),
            format!("0x5002538f1{}", pki::hex(7)),
        );
        (
            disks[1]["serialNumber"],
            disks[1]["wwn"],
            disks[1]["wwnWithExtension"],
        ) = (json!(serial), json!(wwn), json!(wwn));
        *self.disks.lock().expect("no panic holds the disks") = disks.leak();
        let mut state = self.state();
        state.install = None;
        state.systems.remove(ROOT_DISK);
        state.data.retain(|_, disk| *disk != ROOT_DISK);
    }
    pub fn install(&self) -> Option<Install> {
        self.state().install.clone()
    }

    /// Its logical CPUs, and its memory in MiB.
    pub fn size(&self) -> (u32, u32) {
        if self.quirk == Quirk::Small {
            (16, 65_536)
        } else {
            (64, 262_144)
        }
    }

    /// The processor, as Metal3 and as Kubernetes name it.
    pub fn architecture(&self) -> (&'static str, &'static str) {
        if self.quirk == Quirk::Arm {
            ("aarch64", "arm64")
        } else {
            ("x86_64", "amd64")
        }
    }

    pub fn describe(&self) -> Value {
        let state = self.state();
        let install = state.install.as_ref();
        let live = state.live.as_ref();
        json!({
            "name": self.name, "vendor": self.vendor.manufacturer(), "uuid": self.board().uuid,
            "serial": self.board().serial, "ip": state.address().unwrap_or(self.ip), "macs": self.board().macs,
            "disks": self.disks(), "rootDisk": ROOT_DISK, "root": self.root,
            "power": format!("{:?}", state.power), "os": format!("{:?}", state.os),
            "node": install.map(|i| &i.node), "installedDisk": install.map(|i| &i.disk),
            "inRamdisk": state.ramdisk.is_some(), "data": state.data, "bootFailure": install.map(|i| i.failure), "etcdLeader": state.etcd.leads, "bmcAddress": bmc::address(self),
            "medium": state.bmc.media.cd(), "bootOverride": state.bmc.boot.describe(),
            "live": live.is_some_and(Live::runs), "liveStage": live.map(|own| format!("{:?}", own.stage)),
            "liveFailure": live.map(|own| &own.failure), "isoBoots": state.iso.boots, "isoInstalls": state.iso.installs,
            "bmcPeakRequests": state.bmc.peak,
            "bmcPassword": state.bmc.password, "bmcRefusedLogins": state.bmc.refusals, "bmcSessions": state.bmc.sessions.len(),
        })
    }
}
