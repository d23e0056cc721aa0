//! All that can change in the simulated cluster. Whatever never changes is in `scene`.

use super::ceph::Rook;
use super::hub::OnHub;
use super::iso::{Iso, Live};
use super::setup::{Health, Setup};

/// Which incarnation an object is. Each has a UID of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Id {
    Old,
    /// Made again under the old name, and not by the run.
    Namesake,
    New,
    Free,
}

/// Something that must never happen, in words.
pub type Harm = &'static str;

pub fn forbid(happens: bool, harm: Harm) -> Result<(), Harm> {
    if happens { Err(harm) } else { Ok(()) }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Phase {
    Unmanaged,
    External,
    #[default]
    Registering,
    Available,
    Provisioning,
    Provisioned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Consumer {
    OldMachine,
    /// The plan's reservation, which is also the name of a Machine that the run makes.
    Reservation,
    SetMachine,
    /// Whoever has claimed the spare since the plan was made.
    Stranger,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Host {
    pub phase: Phase,
    pub consumer: Option<Consumer>,
    pub detach_asked: bool,
    pub detached: bool,
    pub cleans: bool,
    pub configured: bool,
    /// A run has asked for it to be booted and inspected again.
    pub booted: bool,
    pub deleting: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub id: Id,
    pub cordoned: bool,
    pub out_of_service: bool,
    /// It has the annotation that keeps an autoscaler from removing it.
    pub kept: bool,
    pub decorated: bool,
}

impl Node {
    pub fn new(id: Id) -> Self {
        Self {
            id,
            cordoned: false,
            out_of_service: false,
            kept: false,
            decorated: false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Machine {
    /// The run has marked it as its own, in a set that it shares.
    pub adopted: bool,
    pub host: Option<Id>,
    pub marked: bool,
    pub deleting: bool,
    pub failed: bool,
    pub decorated: bool,
}

/// What the old server runs when it has power.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum System {
    #[default]
    Crashed,
    Sound,
    /// Metal3 has taken the server over.
    Replaced,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Seat {
    Learner,
    Voter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Workload {
    Running,
    Terminating,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Csr {
    Pending,
    Approved,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Etcd {
    pub old_member: bool,
    pub old_leads: bool,
    /// The old member crashes on its data.
    pub broken: bool,
    /// Its manifest has been moved aside.
    pub aside: bool,
    /// A member added for the old server after its first was removed.
    pub rejoined: Option<Seat>,
    pub new_member: Option<Seat>,
    /// The new node has its etcd pod.
    pub new_pod: bool,
    /// One Secret stands for a node's three.
    pub secret: Option<Id>,
    pub overridden: bool,
    pub forced: bool,
    /// The operator's cached view has the old member as healthy, whatever has become of it.
    pub trusts_old: bool,
    /// `etcd-all-certs` has the old node's certificates.
    pub old_certified: bool,
    pub revision_due: bool,
    pub latest: u8,
    pub rolled_out: u8,
    pub restarting: bool,
    /// `nodeStatuses` has the old node's entry.
    pub old_entry: bool,
}

/// The faults that have left a mark.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Trouble {
    pub recovered: bool,
    pub peer_down: bool,
    pub bmc_moved: bool,
    pub recreated: bool,
    pub sibling_failed: bool,
    pub remediated: bool,
    pub backup_disk_full: bool,
    pub disk_swapped: bool,
    pub spare_claimed: bool,
    /// The new server's ramdisk cannot reach Metal3.
    pub inspection_fails: bool,
    /// The OSD and the mon of another rack.
    pub osd_down: bool,
    /// The new server boots its disk when it is told to boot the ISO.
    pub override_ignored: bool,
    pub restarted: bool,
    /// The hub's old host has got the annotation that has its deletion erase the server.
    pub removal_annotated: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct World {
    /// The old server's.
    pub power: bool,
    pub system: System,
    /// The Node of the old name, unless that is the new node.
    pub old_node: Option<Node>,
    pub new_node: Option<Node>,
    pub old_host: Option<Host>,
    pub new_host: Option<Host>,
    pub free_host: Option<Host>,
    pub old_machine: Option<Machine>,
    pub new_machine: Option<Machine>,
    /// The old host's.
    pub bmc_secret: Option<Id>,
    pub new_secret: bool,
    pub workload: Option<Workload>,
    /// The Metal3 pod is on the old node.
    pub metal3_pod: bool,
    pub client_csr: Option<Csr>,
    pub serving_csr: Option<Csr>,
    pub etcd: Etcd,
    pub paused: bool,
    pub scaled_down: bool,
    pub grown: bool,
    pub scaler_removed: bool,
    pub limits_pinned: bool,
    pub backed_up: bool,
    /// The record of a node that is taken out.
    pub record: bool,
    pub rook: Rook,
    /// The pair's fencing Secret names the new server.
    pub fencing_secret: bool,
    pub iso: Iso,
    pub hub: OnHub,
    pub trouble: Trouble,
}

impl World {
    pub fn new(setup: Setup) -> Self {
        let alive = matches!(setup.health, Health::Alive | Health::EtcdBroken);
        let by_hand = setup.health == Health::HalfRemoved;
        let available = Host {
            phase: Phase::Available,
            ..Host::default()
        };
        let mut whole = Self {
            power: setup.health != Health::Unplugged && !setup.pair(),
            system: if alive {
                System::Sound
            } else {
                System::Crashed
            },
            old_node: (!by_hand).then(|| Node::new(Id::Old)),
            old_host: Some(Host {
                phase: setup.host,
                consumer: setup.machines().then_some(Consumer::OldMachine),
                cleans: true,
                ..Host::default()
            })
            .filter(|_| !setup.no_metal3),
            new_host: setup.is_registered().then_some(available),
            free_host: (!setup.no_metal3 && setup.via.is_none()).then_some(available),
            old_machine: setup.machines().then_some(Machine {
                host: Some(Id::Old),
                deleting: by_hand,
                ..Machine::default()
            }),
            bmc_secret: Some(Id::Old),
            workload: (!by_hand).then_some(Workload::Running),
            metal3_pod: setup.health == Health::DeadWithMetal3,
            etcd: Etcd {
                old_member: setup.master() && !setup.pair(),
                old_leads: setup.master() && setup.health == Health::Alive,
                broken: setup.health == Health::EtcdBroken,
                secret: setup.master().then_some(Id::Old),
                overridden: by_hand,
                old_entry: setup.master(),
                old_certified: setup.master(),
                trusts_old: setup.master() && !setup.pair() && !by_hand,
                ..Etcd::default()
            },
            ..Self::default()
        };
        whole.iso.is_old_server = setup.iso && setup.same_server();
        whole.rook.degraded = setup.ceph && !alive;
        if !setup.taken_out {
            return whole;
        }
        Self {
            record: true,
            iso: whole.iso,
            new_host: whole.new_host,
            free_host: whole.free_host,
            ..Self::default()
        }
    }

    pub fn host(&mut self, id: Id) -> &mut Option<Host> {
        match id {
            Id::Old | Id::Namesake => &mut self.old_host,
            Id::New => &mut self.new_host,
            Id::Free => &mut self.free_host,
        }
    }

    pub fn old_runs(&self) -> bool {
        self.power && self.system == System::Sound && !self.old_runs_iso()
    }

    pub fn old_runs_iso(&self) -> bool {
        self.iso.is_old_server && self.iso.live != Live::Not
    }

    pub fn old_etcd_runs(&self) -> bool {
        self.old_runs() && !self.etcd.broken && !self.etcd.aside
    }

    pub fn metal3_runs(&self) -> bool {
        !self.metal3_pod || self.old_runs()
    }

    pub fn has_namesake(&self) -> bool {
        self.old_node.is_some_and(|node| node.id == Id::Namesake)
    }

    /// How many voters are healthy, and how many there are.
    pub fn voters(&self, setup: Setup) -> (usize, usize) {
        let etcd = &self.etcd;
        let old = etcd.old_member || etcd.rejoined == Some(Seat::Voter);
        let new = etcd.new_member == Some(Seat::Voter);
        let all = setup.masters - usize::from(setup.master()) + usize::from(old) + usize::from(new);
        let down = usize::from(old && !self.old_etcd_runs())
            + usize::from(self.trouble.peer_down)
            + usize::from(etcd.restarting);
        (all.saturating_sub(down), all)
    }

    /// Without it the API server does not answer, and no controller works.
    pub fn quorum(&self, setup: Setup) -> bool {
        let (healthy, all) = self.voters(setup);
        healthy > all / 2
    }

    /// Whether any temporary change of the run's is in the cluster, the override aside.
    pub fn held(&self, setup: Setup) -> bool {
        let removed = setup.leaves_set_smaller() && self.old_machine.is_none();
        let reserved = |host: Option<Host>| {
            host.is_some_and(|host| host.consumer == Some(Consumer::Reservation))
        };
        self.paused
            || self.iso.inserted
            || self.hub.is_held()
            || (self.scaled_down && !removed)
            || self.scaler_removed
            || self.limits_pinned
            || self.old_host.is_some_and(|host| host.detach_asked)
            || self
                .old_node
                .is_some_and(|node| node.cordoned || node.kept || node.out_of_service)
            || self
                .new_host
                .is_some_and(|host| host.booted && host.phase < Phase::Provisioning)
            || reserved(self.free_host)
            || (reserved(self.new_host) && self.new_machine.is_none())
    }
}
