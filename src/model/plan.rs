//! A plan freezes every choice of a run: who goes, who comes, and the steps between.

use super::ceph::CephPlan;
use super::finding::Finding;
use super::group::{Batch, Group, Hooks, Item, Scope, WantedHost, Workload};
use super::hub::{HostedPlan, HubArrival, HubPlan};
use super::iso::IsoPlan;
use super::names::{NodeName, RunId};
use super::new::New;
use super::objects::Role;
use super::old::{Fence, Old, ProvedServer};
use super::request::Job;
use super::step::{Step, Steps};
use super::storage::NodeStorage;
use super::taken_out::Kept;
use super::target::Target;
use super::version::Version;
use super::waivers::Waivers;
use super::work::{
    Departure, Departure as D, EtcdPlan, Installer, Installer as I, Membership, OwningSet, Pooling,
    Work,
};
use serde::{Deserialize, Serialize};

pub const CONTROL_PLANE_SLOT: &str = "control-plane";

pub fn pool_slot(pool: &Target) -> String {
    format!("pool-{}", pool.name)
}

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub run: RunId,
    /// The lock that the run takes: the control plane, a MachineSet or a lone worker.
    pub slot: String,
    pub cluster: ClusterIdentity,
    pub role: Role,
    pub work: Work,
    /// The batch that this run is a part of.
    pub parent: Option<RunId>,
    pub hooks: Hooks,
    /// What had pods on the old node, and has to be Ready again before the batch moves on.
    pub workloads: Vec<Workload>,
    pub waivers: Waivers,
    /// Operators that were already unhealthy, and so do not count against the result.
    pub unwell_operators: Vec<String>,
    pub warnings: Vec<Finding>,
    pub steps: Steps,
    /// How many times `resume --amend` has changed the plan.
    pub amendment: u32,
}

/// Defines the getters of a part that several choices have.
macro_rules! part {
    ($get:ident $(and $get_mut:ident)?: $part:ty = $choice:ident { $yes:pat => $found:ident, $no:pat }) => {
        pub fn $get(&self) -> Option<&$part> {
            match &self.work.choices.$choice { $yes => Some($found), $no => None }
        }

        $(pub fn $get_mut(&mut self) -> Option<&mut $part> {
            match &mut self.work.choices.$choice { $yes => Some($found), $no => None }
        })?
    };
}

impl Plan {
    /// The old server, if it is fenced through its BMC.
    pub fn old_server(&self) -> Option<&ProvedServer> {
        match &self.old()?.fence {
            Fence::Bmc(server) => Some(server),
            Fence::Attested { .. } | Fence::StopEtcd | Fence::Delegated => None,
        }
    }

    part!(old and old_mut: Old = departure {
        D::Deleted(old) | D::TakenOut(old, _) | D::ShutDown(old) | D::MemberOnly(old)
            | D::Drained(old) | D::ByPool(old) | D::Earlier(old) => old,
        D::Nobody | D::EachInTurn(_)
    });
    part!(kept: Kept = departure { D::TakenOut(_, kept) => kept, _ });
    part!(batch and batch_mut: Batch = departure { D::EachInTurn(batch) => batch, _ });
    part!(successor and successor_mut: New = installer {
        I::Machine(new) | I::Set(new) | I::Host(new) | I::Iso(new) | I::Hub(new) => new,
        I::Nobody | I::Pool | I::NodePool(_) | I::Earlier(_)
    });
    part!(hosted: HostedPlan = installer { I::NodePool(hosted) => hosted, _ });
    part!(set: OwningSet = pooling { Pooling::Set(set) => set, _ });
    part!(group: Group = pooling { Pooling::Controller(group) => group, _ });
    part!(etcd and etcd_mut: EtcdPlan = membership {
        Membership::Operator(etcd) | Membership::Pacemaker(etcd) | Membership::Kubeadm(etcd) => etcd,
        Membership::Untouched | Membership::External
    });

    pub fn departure(&self) -> &Departure {
        &self.work.choices.departure
    }

    pub fn installer(&self) -> &Installer {
        &self.work.choices.installer
    }

    pub fn membership(&self) -> &Membership {
        &self.work.choices.membership
    }

    /// The command that starts it. Rules go by the plan's choices instead.
    pub fn job(&self) -> Job {
        self.work.job
    }

    /// Whether a node goes, and another takes its place.
    pub fn replaces(&self) -> bool {
        self.departure().is_final() && self.installer().brings_node()
    }

    /// Whether the node is one of two with fencing, whose servers the run never powers off.
    pub fn is_in_pair(&self) -> bool {
        matches!(self.membership(), Membership::Pacemaker(_))
    }

    /// Whether it looks after a member of an etcd that OpenShift's operator runs.
    pub fn has_etcd_operator(&self) -> bool {
        match self.membership() {
            Membership::Operator(_) | Membership::Pacemaker(_) => true,
            Membership::Untouched | Membership::Kubeadm(_) | Membership::External => false,
        }
    }

    /// Whether a pool's controller deletes the old node, and releases its server.
    pub fn is_left_to_pool(&self) -> bool {
        matches!(self.departure(), D::ByPool(_))
    }

    /// The node that takes the old one's place.
    pub fn new_name(&self) -> Option<&NodeName> {
        match self.installer() {
            I::Earlier(onto) => Some(onto),
            _ => self.successor().map(|new| &new.name),
        }
    }

    /// Set if the run installs its new node from an ISO.
    pub fn iso(&self) -> Option<&IsoPlan> {
        self.successor()?.iso.as_ref()
    }

    /// Set if the run changes the cluster's hub.
    pub fn hub(&self) -> Option<&HubPlan> {
        self.old()?.hub.as_ref()
    }

    /// Set if the hub installs the new node from a host that the run gives it.
    pub fn hub_arrival(&self) -> Option<&HubArrival> {
        self.successor()?.hub.as_ref()
    }

    pub fn storage(&self) -> Option<&NodeStorage> {
        self.old()?.storage.as_ref()
    }

    /// Set if Ceph has a daemon on the node.
    pub fn ceph(&self) -> Option<&CephPlan> {
        self.storage()?.ceph.as_ref()
    }

    pub fn storage_namespace(&self) -> Option<&str> {
        Some(&self.ceph()?.namespace)
    }

    /// Whether the node that the run leaves has the old one's data disks, under the old name.
    pub fn keeps_disks(&self) -> bool {
        self.departure().comes_back_as_it_was()
            || self
                .successor()
                .zip(self.old())
                .is_some_and(|(new, old)| new.same_server && new.name == old.name)
    }

    /// Whether it, or one of its nodes' runs, works on the control plane.
    pub fn is_on_master(&self) -> bool {
        self.role.runs_etcd() || self.items().iter().any(|item| item.role.runs_etcd())
    }

    /// Whether the old node is alive, so that its pods are evicted.
    pub fn drains(&self) -> bool {
        self.old().is_some_and(|old| old.drain.is_some())
    }
    /// The name that the operator knows the run by.
    pub fn subject(&self) -> &str {
        if let I::Earlier(onto) = self.installer() {
            return onto.as_str();
        }
        let pool = self.group().map(|group| group.pool.name.as_str());
        self.old()
            .map(|old| old.name.as_str())
            .or(pool)
            .or(self.new_name().map(NodeName::as_str))
            .unwrap_or(self.job().as_str())
    }

    /// What the run does, in a few words.
    pub fn title(&self) -> String {
        let nodes = |count| match count {
            1 => "1 node".into(),
            count => format!("{count} nodes"),
        };
        let job = self.job().as_str();
        match (self.departure(), self.group()) {
            (D::EachInTurn(batch), _) if batch.each == Job::Drain => {
                format!("drain {}", nodes(batch.nodes.len()))
            }
            (D::EachInTurn(batch), _) => format!("{job} {}", nodes(batch.nodes.len())),
            (D::Nobody, Some(group)) => format!(
                "add {} to {}",
                nodes(group.arrivals as usize),
                group.pool.name
            ),
            _ => format!("{job} {}", self.subject()),
        }
    }

    /// Whether it, or one of its nodes' runs, saves a backup.
    pub fn backs_up(&self) -> bool {
        let of_master = |batch: &Batch| batch.nodes.iter().any(|item| item.role.runs_etcd());
        self.has_step(Step::Backup) || self.batch().is_some_and(of_master)
    }

    /// Where its Machines are, unless the run works on the hosts of an OpenShift cluster by itself.
    pub fn scope(&self) -> Option<&Scope> {
        let batch = self.batch().map(|batch| &batch.scope);
        batch
            .or(self.group().map(|group| &group.scope))
            .or(self.old().and_then(|old| old.scope.as_ref()))
            .or(self.departure().only_drains().then_some(&Scope::Unmanaged))
    }

    /// Every node and host name that the run needs for itself.
    pub fn names(&self) -> Vec<&str> {
        let old = self.old().map(|_| self.subject());
        let new = self
            .successor()
            .map(|new| [new.name.as_str(), new.host.as_str()]);

        let items = self.items().iter().map(|item| item.name.as_str());
        let hosts = self.hosts().iter().map(|host| host.name.as_str());
        (old.into_iter().chain(new.into_iter().flatten()))
            .chain(hosts)
            .chain(
                self.hosted()
                    .into_iter()
                    .flat_map(|own| &own.spares)
                    .map(|own| own.agent.name.as_str()),
            )
            .chain(items)
            .collect()
    }

    /// The hosts that a pool is to install.
    pub fn hosts(&self) -> &[WantedHost] {
        self.group().map_or(&[], |group| &group.hosts)
    }

    /// Whether it is a batch that replaces several Machines of one MachineSet at once.
    pub fn shares_sets(&self) -> bool {
        self.batch().is_some_and(|batch| batch.shares_sets)
    }

    /// The nodes of a batch.
    pub fn items(&self) -> &[Item] {
        self.batch().map_or(&[], |batch| &batch.nodes)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterIdentity {
    pub id: String,
    pub name: String,
    pub version: Version,
}
