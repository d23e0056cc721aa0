//! The independent choices that a plan is made of. A rule matches on a choice, or asks one of the
//! questions here, so the compiler finds every place that a new choice has to decide.

use serde::{Deserialize, Serialize};

use super::finding::{Code, Finding};
use super::group::{Batch, Group};
use super::hub::HostedPlan;
use super::names::{MemberId, NodeName, Uid};
use super::new::New;
use super::objects::Role;
use super::old::Old;
use super::request::{Job, Redeploy};
use super::taken_out::Kept;
use super::target::Target;

/// How the old node leaves.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Departure {
    #[default]
    Nobody,
    /// The run fences it, and deletes its objects.
    Deleted(Old),
    /// The same, but a later replacement brings it back.
    TakenOut(Old, Box<Kept>),
    /// Its server is shut down, and later powered on again.
    ShutDown(Old),
    /// The node stays up, and only its etcd member goes.
    MemberOnly(Old),
    /// Only its pods go.
    Drained(Old),
    /// Its pool's controller deletes it.
    ByPool(Old),
    /// An earlier run has replaced it.
    Earlier(Old),
    /// Each node of the batch gets a run of its own.
    EachInTurn(Batch),
}

/// Who installs the new node.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Installer {
    #[default]
    Nobody,
    /// A Machine that the run creates.
    Machine(New),
    /// The Machine that the old one's MachineSet creates.
    Set(New),
    /// Metal3, from the host alone.
    Host(New),
    /// The run itself, from a live ISO.
    Iso(New),
    /// The cluster's hub, from a host there.
    Hub(New),
    /// The NodePool of a hosted cluster.
    NodePool(Box<HostedPlan>),
    /// The pool's controller.
    Pool,
    /// An earlier run has installed this node.
    Earlier(NodeName),
}

/// The pool whose size or Machines the run changes.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Pooling {
    #[default]
    Nothing,
    /// The run works around the MachineSet that owns the old Machine.
    Set(OwningSet),
    /// The run steers the pool's controller, and watches it.
    Controller(Box<Group>),
}

/// Who changes etcd's membership.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Membership {
    /// The run stops no member itself.
    #[default]
    Untouched,
    /// The run removes or stops a member, and the etcd operator adds one.
    Operator(EtcdPlan),
    /// Pacemaker does both. The plan names the survivor, and no member to remove.
    Pacemaker(EtcdPlan),
    /// KubeadmControlPlane removes the member of a deleted Machine, and kubeadm adds the new one.
    Kubeadm(EtcdPlan),
    /// The node is a control-plane node, and etcd runs on other machines.
    External,
}

/// The fifth choice is the order, which is in the plan's steps.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Choices {
    pub departure: Departure,
    pub installer: Installer,
    pub pooling: Pooling,
    pub membership: Membership,
}

/// Choices that fit together.
#[derive(Clone, Debug, PartialEq)]
pub struct Work {
    pub(super) job: Job,
    pub(super) choices: Choices,
}

impl Choices {
    pub fn of(departure: Departure) -> Self {
        Self {
            departure,
            ..Self::default()
        }
    }

    fn job(&self, role: Role) -> Option<Job> {
        use {Departure as D, Installer as I, Membership as M, Pooling as P};
        // A control-plane node is never stopped with nobody looking after etcd.
        if role.runs_etcd() && self.departure.is_stopped_by_run() && self.membership == M::Untouched
        {
            return None;
        }
        Some(
            match (
                &self.departure,
                &self.installer,
                &self.pooling,
                &self.membership,
            ) {
                (D::Deleted(_), I::Machine(_) | I::Host(_), P::Nothing, _)
                | (D::Deleted(_), I::Iso(_), P::Nothing, M::Untouched | M::Operator(_))
                | (D::Deleted(_), I::Set(_), P::Set(_), M::Untouched | M::Operator(_))
                | (
                    D::Deleted(_),
                    I::Hub(_),
                    P::Nothing | P::Set(_),
                    M::Untouched | M::Operator(_),
                )
                | (D::Deleted(_), I::NodePool(_), P::Nothing, M::Untouched)
                | (
                    D::ByPool(_),
                    I::Pool,
                    P::Controller(_),
                    M::Untouched | M::Kubeadm(_) | M::External,
                ) => Job::Replace,
                (D::Deleted(_), I::Nobody, P::Nothing | P::Set(_), M::Untouched)
                | (D::ByPool(_), I::Nobody, P::Controller(_), M::Untouched) => Job::Remove,
                (
                    D::TakenOut(..),
                    I::Nobody,
                    P::Nothing | P::Set(_),
                    M::Untouched | M::Operator(_),
                ) => Job::TakeOut,
                (
                    D::ShutDown(_),
                    I::Nobody,
                    P::Nothing,
                    M::Untouched | M::Operator(_) | M::Kubeadm(_) | M::External,
                ) => Job::Maintain,
                (D::MemberOnly(_), I::Nobody, P::Nothing, M::Operator(_)) => Job::RepairEtcd,
                (D::Drained(_), I::Nobody, P::Nothing, M::Untouched) => Job::Drain,
                (D::Earlier(_), I::Earlier(_), P::Nothing, M::Untouched) => Job::RebuildStorage,
                (D::Nobody, I::Pool, P::Controller(_), M::Untouched)
                | (D::Nobody, I::Iso(_), P::Nothing, M::Untouched) => Job::Add,
                (D::EachInTurn(batch), I::Nobody, P::Nothing, M::Untouched) => batch.job(),
                _ => return None,
            },
        )
    }

    /// `role` is the old node's.
    pub fn checked(self, role: Role) -> Result<Work, Finding> {
        match self.job(role) {
            Some(job) => Ok(Work { job, choices: self }),
            None => Err(Finding::blocker(
                Code::PlanInvalid,
                "The plan's parts do not fit together.",
                "Report this, with the file from `replace-node support-bundle`.",
            )),
        }
    }
}

/// Defines each question with the departures for which it is true, and those for which it is false.
macro_rules! questions {
    ($($(#[$doc:meta])* $question:ident: $($yes:ident)|+, not $($no:ident)|+;)*) => {$(
        $(#[$doc])*
        pub fn $question(&self) -> bool {
            match self {
                $(Self::$yes { .. })|+ => true,
                $(Self::$no { .. })|+ => false,
            }
        }
    )*};
}

impl Departure {
    questions! {
        /// Whether the run itself powers the node's server off, or stops its etcd member.
        is_stopped_by_run: Deleted | TakenOut | ShutDown | MemberOnly,
            not Nobody | Drained | ByPool | Earlier | EachInTurn;
        /// Whether the run fences the node, and deletes its objects.
        is_deleted_by_run: Deleted | TakenOut,
            not Nobody | ShutDown | MemberOnly | Drained | ByPool | Earlier | EachInTurn;
        /// Whether the Node goes, with no record from which it could be brought back.
        is_final: Deleted | ByPool,
            not Nobody | TakenOut | ShutDown | MemberOnly | Drained | Earlier | EachInTurn;
        /// Whether the run powers the same system on again.
        comes_back_as_it_was: ShutDown,
            not Nobody | Deleted | TakenOut | MemberOnly | Drained | ByPool | Earlier | EachInTurn;
        /// Whether the run stops the node's pods.
        stops_pods: Deleted | TakenOut | ShutDown | Drained | ByPool,
            not Nobody | MemberOnly | Earlier | EachInTurn;
        /// Whether the pods go and nothing else happens, so that a silent node has to be drained too.
        only_drains: Drained,
            not Nobody | Deleted | TakenOut | ShutDown | MemberOnly | ByPool | Earlier | EachInTurn;
        only_stops_etcd: MemberOnly,
            not Nobody | Deleted | TakenOut | ShutDown | Drained | ByPool | Earlier | EachInTurn;
        has_happened: Earlier,
            not Nobody | Deleted | TakenOut | ShutDown | MemberOnly | Drained | ByPool | EachInTurn;
    }
}

impl Installer {
    /// Who installs `new`, if the run creates its host or chooses it.
    pub fn of(new: New, set: Option<&OwningSet>) -> Self {
        match (set, &new.machine) {
            _ if new.iso.is_some() => Self::Iso(new),
            _ if new.hub.is_some() => Self::Hub(new),
            (Some(_), _) => Self::Set(new),
            (None, Some(_)) => Self::Machine(new),
            (None, None) => Self::Host(new),
        }
    }

    /// Whether the run ends with a node that was not there before.
    pub fn brings_node(&self) -> bool {
        match self {
            Self::Machine(_)
            | Self::Set(_)
            | Self::Host(_)
            | Self::Iso(_)
            | Self::Hub(_)
            | Self::NodePool(_)
            | Self::Pool => true,
            Self::Nobody | Self::Earlier(_) => false,
        }
    }
}

impl From<Option<OwningSet>> for Pooling {
    fn from(set: Option<OwningSet>) -> Self {
        set.map_or(Self::Nothing, Self::Set)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EtcdPlan {
    /// The old node's member, and any that never started. No other is ever removed.
    pub remove: Vec<MemberId>,
    /// The voters that stay.
    pub survivors: Vec<MemberId>,
    /// The old node's three Secrets, as they were.
    pub secrets: Vec<Uid>,
    /// The run lets the etcd operator restart members while there are under three voters.
    pub quorum_override: bool,
    pub redeploy: Redeploy,
    pub reason: String,
}

/// The MachineSet that owns the old Machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OwningSet {
    pub set: Target,
    pub replicas: u32,
    /// Its other Machines, which must all be there at the end.
    pub siblings: Vec<Uid>,
    /// Other runs of a batch replace its Machines at the same time. So it keeps its size, and its new
    /// Machines wait for their hosts.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_shared: bool,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model_check::fixture::Fixture;
    use crate::model_check::setup::Setup;

    #[test]
    fn choices_that_cannot_be_are_refused() {
        let sound = Fixture::new(Setup::DEAD_MASTER).plan().work.choices;
        assert!(sound.clone().checked(Role::Master).is_ok());
        let changes: [fn(&mut Choices); 4] = [
            |own| own.membership = Membership::Untouched,
            |own| own.installer = Installer::Nobody,
            |own| own.installer = Installer::Pool,
            |own| own.departure = Departure::Nobody,
        ];
        for change in changes {
            let mut choices = sound.clone();
            change(&mut choices);
            assert_eq!(
                choices.checked(Role::Master).unwrap_err().code,
                Code::PlanInvalid
            );
        }
    }
}
