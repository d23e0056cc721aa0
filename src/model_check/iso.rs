//! A server that boots the run's ISO: its virtual CD, its live system, and the harm that both can do.

use super::controllers::Turns;
use super::parts::{self, Parts};
use super::setup::Setup;
use super::world::{Consumer, Csr, Harm, Host, Id, Machine, Phase, System, World, forbid};
use crate::domain::iso::checks::IsoSurvey;
use crate::model::{
    self, Action, BaseIso, BlockDevice, Fact, Facts, IsoPlace, LiveStage, LiveSystem, Medium,
    Power, VirtualCd,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Live {
    /// The server is off, or runs what is on its disk.
    #[default]
    Not,
    Booting,
    Waiting,
    Writing,
    Written,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Iso {
    pub is_old_server: bool,
    pub inserted: bool,
    /// The power of another server than the old one.
    pub power: bool,
    pub live: Live,
    /// Counts the boots since the first write began. Earlier ones need not be told apart.
    boot: u8,
    /// The live system has reported at some time.
    pub has_reported: bool,
    pub is_erased: bool,
    is_whole: bool,
    /// The new system has started.
    has_booted: bool,
    /// The new host has its addresses.
    pub is_described: bool,
}

pub fn found() -> IsoSurvey {
    let base = BaseIso {
        place: IsoPlace::File("/rhcos-live.iso".into()),
        sha256: "0".repeat(64),
        architecture: "x86_64".into(),
    };
    IsoSurvey {
        base: Some(base),
        findings: Vec::new(),
        token: Some("simulated".into()),
    }
}

fn set_power(w: &mut World, setup: Setup, on: bool) {
    *(if setup.same_server() {
        &mut w.power
    } else {
        &mut w.iso.power
    }) = on;
    w.iso.live = Live::Not;
}

fn is_on(w: &World, setup: Setup) -> bool {
    if setup.same_server() {
        w.power
    } else {
        w.iso.power
    }
}

pub fn begin_boot(w: &mut World) {
    (w.iso.live, w.iso.boot) = (Live::Booting, w.iso.boot + u8::from(w.iso.is_erased));
}

/// `system` is what answers at the new server's BMC address.
pub fn show(
    w: &World,
    setup: Setup,
    (new, system): (&Parts, Option<model::System>),
    facts: &mut Facts,
) {
    facts.virtual_cd = system.map_or_else(Fact::default, |mut system| {
        let is_own = !(setup.same_server() && w.trouble.bmc_moved);
        if is_own {
            system.status.power = if is_on(w, setup) {
                Power::On
            } else {
                Power::Off
            };
        }
        let medium = if w.iso.inserted && is_own {
            Medium::Current
        } else {
            Medium::Empty
        };
        Fact::Present(VirtualCd {
            status: system.status,
            medium,
            was_read: Some(true),
            stray: None,
        })
    });
    let mut disks = new.host.hardware.disks.clone();
    if w.trouble.disk_swapped {
        disks[0] = parts::disk("/dev/sda", "SWAPPED");
    }
    let stage = match w.iso.live {
        Live::Waiting => Some(LiveStage::Waiting),
        Live::Written => Some(LiveStage::Written),
        Live::Not | Live::Booting | Live::Writing => None,
    };
    facts.live_system = stage.map_or(Fact::Absent, |stage| {
        Fact::Present(LiveSystem {
            boot: w.iso.boot.to_string(),
            stage,
            device: None,
            devices: disks
                .into_iter()
                .map(|disk| BlockDevice {
                    disk,
                    ..BlockDevice::default()
                })
                .collect(),
            addresses: new.node.addresses.clone(),
            macs: vec![new.host.boot_mac],
            capacity: Default::default(),
        })
    });
}

pub fn turns(turns: &mut Turns, w: &World) {
    turns.when(
        w.iso.live == Live::Booting && w.iso.inserted,
        "the live system reports",
        |w| (w.iso.live, w.iso.has_reported) = (Live::Waiting, true),
    );
    turns.when(
        w.iso.live == Live::Writing,
        "coreos-installer writes the disk",
        |w| (w.iso.live, w.iso.is_whole) = (Live::Written, true),
    );
}

/// Whether the action goes to the new server's BMC or live system, and so needs no API server.
pub fn is_at_server(action: &Action) -> bool {
    match action {
        Action::Take(hold) | Action::Release(hold) => hold.change == model::Change::Inserted,
        other => matches!(
            other,
            Action::BootIso | Action::StopNewServer | Action::GoAhead(_) | Action::BootDisk
        ),
    }
}

/// `may_install` is what the rest of the world says of a write to the disk.
pub fn perform(
    w: &mut World,
    action: &Action,
    setup: Setup,
    may_install: Result<(), Harm>,
) -> Result<(), Harm> {
    forbid(!setup.iso, "an ISO is used where Metal3 installs")?;
    let at_bmc = is_at_server(action) && !matches!(action, Action::GoAhead(_));
    forbid(
        at_bmc && setup.same_server() && w.trouble.bmc_moved,
        "another server's BMC is told what to do",
    )?;
    match action {
        Action::Take(_) => w.iso.inserted = true,
        Action::Release(_) => w.iso.inserted = false,
        Action::StopNewServer => {
            forbid(w.iso.has_booted, "the new node's server is powered off")?;
            forbid(
                setup.same_server() && w.old_runs() && w.workload.is_some(),
                "a live node is powered off undrained",
            )?;
            set_power(w, setup, false);
        }
        Action::BootIso | Action::BootDisk if is_on(w, setup) => {}
        Action::BootIso => {
            forbid(
                setup.same_name() && w.old_runs(),
                "the new server boots while the old one has its address",
            )?;
            set_power(w, setup, true);
            if w.iso.inserted && !w.trouble.override_ignored {
                begin_boot(w);
            }
        }
        Action::GoAhead(given)
            if w.iso.live == Live::Waiting && given.boot == w.iso.boot.to_string() =>
        {
            may_install?;
            forbid(
                w.iso.has_booted,
                "a system that has booted is installed again",
            )?;
            (w.iso.live, w.iso.is_erased, w.iso.is_whole) = (Live::Writing, true, false);
            if setup.same_server() {
                w.system = System::Replaced;
            }
        }
        Action::BootDisk => {
            forbid(
                !w.iso.is_whole || w.iso.inserted,
                "the server is booted with half a system, or with the ISO in it",
            )?;
            set_power(w, setup, true);
            (w.iso.has_booted, w.client_csr) = (true, w.client_csr.or(Some(Csr::Pending)));
        }
        Action::CreateUnmanagedHost if w.metal3_runs() => {
            let consumer = setup.machines().then_some(Consumer::Reservation);
            w.new_host.get_or_insert(Host {
                phase: Phase::Unmanaged,
                consumer,
                ..Host::default()
            });
        }
        Action::DescribeHost(_) => w.iso.is_described = true,
        Action::CreateLinkedMachine(_) => {
            forbid(
                !w.iso.is_described,
                "a Machine is made that the etcd operator cannot tie to a Node",
            )?;
            w.new_machine.get_or_insert(Machine {
                host: Some(Id::New),
                decorated: true,
                ..Machine::default()
            });
        }
        _ => {}
    }
    Ok(())
}
