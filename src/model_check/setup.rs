//! The situations that a run starts from. Servers are known by number.

use super::world::Phase;
use crate::model::Job;

/// The master that can fail second.
pub const PEER: usize = 1;
/// The master that stands for whichever one a rollout is restarting.
pub const RESTARTED: usize = 3;
/// The worker that is not replaced.
pub const SIBLING: usize = 7;
pub const SPARE: usize = 8;
/// An available host that nobody chose.
pub const FREE: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Master,
    SetWorker,
    MachineWorker,
    /// On platform None, which has no Machines.
    BareWorker,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Dead,
    /// Dead, with the Metal3 pod on it.
    DeadWithMetal3,
    /// Off, with a BMC that does not answer.
    Unplugged,
    /// Dead, and someone has deleted its Node and its Machine and set the override.
    HalfRemoved,
    Alive,
    EtcdBroken,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replacement {
    SameServer,
    /// An available host, which has a name of its own.
    Spare,
    /// The same, but it is off, and so is inspected again.
    ColdSpare,
    /// A server that the cluster has never seen, with a name of its own.
    NamedServer,
    /// A server that the cluster has never seen, under the old name.
    NewServer,
}

/// How the cluster's hub is changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    Direct,
    /// Git holds a ClusterInstance.
    Instance,
    /// Git holds the hosts.
    Manifests,
    NodePool,
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub masters: usize,
    pub subject: Subject,
    pub health: Health,
    pub replacement: Replacement,
    pub host: Phase,
    pub job: Job,
    /// An earlier run has taken the node out.
    pub taken_out: bool,
    pub new_board: bool,
    /// The node has an OSD and a mon.
    pub ceph: bool,
    /// A batch replaces other Machines of its set at the same time.
    pub shares_set: bool,
    pub reboots_first: bool,
    pub iso: bool,
    /// The cluster has no host and no Machine.
    pub no_metal3: bool,
    pub via: Option<Via>,
}

impl Setup {
    pub const DEAD_MASTER: Self = Self {
        masters: 3,
        subject: Subject::Master,
        health: Health::Dead,
        replacement: Replacement::SameServer,
        host: Phase::Provisioned,
        job: Job::Replace,
        taken_out: false,
        new_board: false,
        ceph: false,
        shares_set: false,
        reboots_first: false,
        iso: false,
        no_metal3: false,
        via: None,
    };
    pub const HEALTHY_MASTER: Self = Self::DEAD_MASTER.health(Health::Alive);
    pub const PAIR: Self = Self::DEAD_MASTER.masters(2);
    pub const REPAIR: Self = Self::DEAD_MASTER
        .health(Health::EtcdBroken)
        .doing(Job::RepairEtcd);
    pub const SET_WORKER: Self = Self::DEAD_MASTER.subject(Subject::SetWorker);
    pub const LIVE_SET: Self = Self::SET_WORKER.health(Health::Alive);
    pub const ADD: Self = Self::LIVE_SET.onto(Replacement::Spare).doing(Job::Add);

    pub const ISO_MASTER: Self = Self::DEAD_MASTER.without_metal3();
    pub const ISO_ADD: Self = Self::HEALTHY_MASTER
        .subject(Subject::BareWorker)
        .without_metal3()
        .onto(Replacement::NamedServer)
        .doing(Job::Add);

    pub const HUB_MASTER: Self = Self::DEAD_MASTER.through(Via::Direct);
    pub const HOSTED: Self = Self {
        no_metal3: true,
        ..Self::DEAD_MASTER
            .subject(Subject::BareWorker)
            .onto(Replacement::NamedServer)
            .through(Via::NodePool)
    };

    pub const fn through(self, via: Via) -> Self {
        Self {
            via: Some(via),
            host: Phase::Unmanaged,
            ..self
        }
    }

    /// Whether the old Machine's set is meant to end with one replica less.
    pub fn leaves_set_smaller(self) -> bool {
        self.shrinks() || self.via.is_some()
    }

    pub const fn doing(self, job: Job) -> Self {
        Self { job, ..self }
    }

    pub const fn taken_out(self) -> Self {
        Self {
            taken_out: true,
            ..self
        }
    }

    pub const fn new_board(self) -> Self {
        Self {
            new_board: true,
            ..self
        }
    }

    pub const fn beside_others(self) -> Self {
        Self {
            shares_set: true,
            ..self
        }
    }

    pub const fn rebooting(self) -> Self {
        Self {
            reboots_first: true,
            ..self
        }
    }

    pub const fn with_iso(self) -> Self {
        Self { iso: true, ..self }
    }

    pub const fn without_metal3(self) -> Self {
        Self {
            no_metal3: true,
            host: Phase::Unmanaged,
            ..self.with_iso()
        }
    }

    pub const fn with_ceph(self) -> Self {
        Self { ceph: true, ..self }
    }

    /// Whether the masters are two nodes with fencing.
    pub fn pair(self) -> bool {
        self.masters == 2
    }

    /// Whether the run leaves the node's pool smaller.
    pub fn shrinks(self) -> bool {
        matches!(self.job, Job::Remove | Job::TakeOut)
    }
    pub const fn masters(self, masters: usize) -> Self {
        Self { masters, ..self }
    }

    pub const fn subject(self, subject: Subject) -> Self {
        Self { subject, ..self }
    }

    pub const fn health(self, health: Health) -> Self {
        Self { health, ..self }
    }

    pub const fn onto(self, replacement: Replacement) -> Self {
        Self {
            replacement,
            ..self
        }
    }

    pub const fn host(self, host: Phase) -> Self {
        Self { host, ..self }
    }

    pub fn master(self) -> bool {
        self.subject == Subject::Master
    }

    pub fn pool(self) -> bool {
        self.subject == Subject::SetWorker
    }

    pub fn machines(self) -> bool {
        self.subject != Subject::BareWorker && !self.no_metal3
    }

    pub fn same_server(self) -> bool {
        self.replacement == Replacement::SameServer
    }

    pub fn same_name(self) -> bool {
        !self.is_registered() && self.replacement != Replacement::NamedServer
    }

    /// Whether the new host is there before the run.
    pub fn is_registered(self) -> bool {
        matches!(
            self.replacement,
            Replacement::Spare | Replacement::ColdSpare
        )
    }

    /// Whether the old node is meant to be running while the new one is installed.
    pub fn side_by_side(self) -> bool {
        self.job == Job::Add || (self.master() && self.health == Health::Alive && !self.same_name())
    }

    /// Whether the run fences the old server by itself.
    pub fn fences(self) -> bool {
        self.shrinks() || matches!(self.job, Job::Replace | Job::Maintain)
    }

    pub fn old_server(self) -> usize {
        if self.master() { 2 } else { 6 }
    }

    pub fn new_server(self) -> usize {
        if self.same_server() {
            self.old_server()
        } else {
            SPARE
        }
    }

    /// The masters that stay.
    pub fn survivors(self) -> impl Iterator<Item = usize> {
        (1..=self.masters).filter(move |n| *n != self.old_server())
    }
}
