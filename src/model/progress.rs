//! The questions that rules ask about a plan, and about how far its run has got. Only this file
//! knows which step settles each answer, so a rule keeps its meaning when a step moves.

use std::net::IpAddr;

use super::facts::Fact;
use super::hold::Change;
use super::hub::HubChange;
use super::iso::{GoAhead, LiveStage};
use super::journal::Journal;
use super::note::Done;
use super::plan::Plan;
use super::situation::Situation;
use super::step::Step;
use super::time::Time;

/// Defines each question as a test of one step.
macro_rules! questions {
    ($test:ident: $($question:ident = $step:ident,)*) => {
        $(pub fn $question(&self) -> bool { self.$test(Step::$step) })*
    };
}

impl Plan {
    pub(super) fn has_step(&self, step: Step) -> bool {
        self.steps.contains(step)
    }

    /// The step that boots the new server without installing it.
    pub fn inspection(&self) -> Step {
        self.iso().map_or(Step::CreateHost, |_| Step::BootIso)
    }

    /// The step after which nothing keeps the new server's disk from being written.
    pub fn installation(&self) -> Step {
        self.hub_arrival().map_or(Step::Install, |_| Step::AddToHub)
    }

    /// Whether the new member votes before the old one is removed.
    pub fn adds_member_first(&self) -> bool {
        self.steps.needs(Step::RemoveMember, Step::AwaitVoter)
    }

    /// Whether the new server is inspected while the old node's objects are still there.
    pub fn inspects_first(&self) -> bool {
        self.steps.needs(Step::DeleteOld, self.inspection())
    }

    /// Whether the new server may have the old one's address, and so boots once that one is off.
    pub fn boots_after_fence(&self) -> bool {
        self.steps.needs(self.inspection(), Step::Fence)
    }

    /// Whether the step goes by what the hub has.
    pub fn is_on_hub(&self, step: Step) -> bool {
        use Step::*;
        matches!(
            step,
            ProtectNode | LeaveHub | AddToHub | AwaitHub | KeepOff | ReplaceMachine | AwaitAgent
        ) || (step == Install && self.hub_arrival().is_some())
    }

    pub fn redeploys_etcd(&self) -> bool {
        self.has_step(Step::Redeploy) || self.has_step(Step::ForceRedeployment)
    }

    /// Whether it relies on the etcd operator to make no revision while there are two voters.
    pub fn relies_on_gate(&self) -> bool {
        self.has_step(Step::DeleteSecrets) && self.etcd().is_some_and(|etcd| !etcd.quorum_override)
    }

    questions! { has_step:
        reboots_first = Reboot,
        rebuilds_storage = RebuildStorage,
        deletes_old_objects = DeleteOld,
        pauses_health_checks = Pause,

        fences = Fence,
        releases_pods = ReleasePods,
        evicts_pods_itself = Drain,
    }
}

impl Journal {
    fn passed(&self, step: Step) -> bool {
        self.finished.contains(&step)
    }

    fn has_reached(&self, step: Step) -> bool {
        self.passed(step) || self.ready().any(|ready| ready == step)
    }

    questions! { passed:
        logins_are_staged = Stage,
        health_checks_are_paused = Pause,
        autoscalers_are_paused = HoldScaling,
        node_is_drained = Drain,
        old_server_is_fenced = Fence,
        server_is_shut_down = ShutDown,
        server_is_powered_on_again = PowerOn,
        old_member_is_removed = RemoveMember,

        old_objects_are_deleted = DeleteOld,
        fencing_secret_is_written = UpdateFencing,
        hub_has_new_host = AddToHub,
        new_server_is_installed = Install,
        new_node_has_joined = ApproveCsrs,
        new_member_has_voted = AwaitVoter,
        result_is_verified = Finish,
    }

    pub fn etcd_secrets_are_deleted(&self) -> bool {
        self.passed(Step::Redeploy) || self.passed(Step::DeleteSecrets)
    }

    /// Whether it has told its node's server to power off, or is about to.
    pub fn may_have_powered_off(&self) -> bool {
        self.has_reached(Step::Fence) || self.has_reached(Step::ShutDown)
    }

    /// The last go-ahead that the run gave to a live system, and its time.
    pub fn go_ahead(&self) -> Option<(&GoAhead, Time)> {
        self.done.iter().find_map(|done| match done {
            Done::GoAhead { given, at } => Some((&**given, *at)),
            _ => None,
        })
    }

    /// Where the present holder has written the patch for `change`.
    pub fn commit_file(&self, change: HubChange) -> Option<&str> {
        self.done.iter().find_map(|done| match done {
            Done::CommitWritten { change: own, file } if *own == change => Some(file.as_str()),
            _ => None,
        })
    }

    /// The addresses of the new server's Agent, and when that registered.
    pub fn agent_addresses(&self) -> Option<(&Vec<IpAddr>, Time)> {
        self.done.iter().find_map(|done| match done {
            Done::Registered { addresses, at } => Some((addresses, *at)),
            _ => None,
        })
    }

    /// Whether a step that is left cannot be done without the hub.
    pub fn needs_hub(&self) -> bool {
        self.steps_left().any(|step| self.plan.is_on_hub(step))
    }

    pub fn may_have_iso_inserted(&self) -> bool {
        self.holds
            .iter()
            .any(|open| open.hold.change == Change::Inserted)
    }

    pub fn disk_is_written(&self) -> bool {
        self.done.contains(&Done::Written)
    }

    pub fn may_have_begun_to_install(&self) -> bool {
        self.has_reached(Step::Install)
    }

    /// Whether the server is off, and nobody has said yet that the work on it is finished.
    pub fn awaits_work(&self) -> bool {
        self.has_reached(Step::Maintenance) && !self.passed(Step::Maintenance)
    }

    pub fn has_volumes_to_link(&self) -> bool {
        self.plan.has_step(Step::Relink) && !self.passed(Step::Relink)
    }

    /// Whether it has come to the step that releases its holds, so that none is taken again.
    pub fn is_releasing_holds(&self) -> bool {
        [Step::Finish, Step::Release, Step::Restore]
            .into_iter()
            .any(|step| self.has_reached(step))
            || self.done.contains(&Done::CameBack)
    }

    /// Whether its node is in maintenance, and has not come back.
    pub fn is_out_for_work(&self) -> bool {
        self.passed(Step::ShutDown) && !self.passed(Step::Restore)
    }

    /// Whether someone may be working inside the server.
    pub fn is_off_for_work(&self) -> bool {
        self.passed(Step::ShutDown) && !self.passed(Step::PowerOn)
    }

    /// Whether `abort` closes the run without `--forget`.
    pub fn abort_closes(&self) -> bool {
        !self.committed && !self.is_out_for_work()
    }
}

impl Situation<'_> {
    /// Whether the step boots the new server without installing it.
    pub fn only_inspects(self) -> bool {
        self.step == self.plan().inspection()
    }

    /// Whether the step is about to have the new server's disk written.
    pub fn is_about_to_install(self) -> bool {
        self.step == self.plan().installation()
            && match self.plan().iso() {
                Some(_) => {
                    matches!(&self.facts.live_system, Fact::Present(live) if live.stage == LiveStage::Waiting)
                }
                None if self.plan().hub_arrival().is_some() => {
                    self.journal.commit_file(HubChange::AddHost).is_none()
                }
                None => !self.installing(),
            }
    }

    /// Whether the step may run while the old node's objects are still there.
    pub fn is_beside_old_objects(self) -> bool {
        !self.plan().steps.needs(self.step, Step::DeleteOld)
    }

    /// Whether the plan has the old server powered off before the step.
    pub fn follows_fence(self) -> bool {
        self.plan().steps.needs(self.step, Step::Fence)
    }

    /// Whether the step is freeing a dead master's pods, which its plan does before the backup.
    pub fn is_fencing_before_backup(self) -> bool {
        matches!(self.step, Step::Fence | Step::ReleasePods)
            && self.plan().steps.needs(Step::Backup, self.step)
    }
}
