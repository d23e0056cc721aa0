//! What each action does to the world, and which of them would be harm.
//!
//! Harm is judged from the world itself, never from the journal or the facts.

use super::parts::{NOW, uid};
use super::scene::{Scene, member_id};
use super::setup::{Health, Setup};
use super::world::{
    Consumer, Csr, Harm, Host, Id, Machine, Phase, System, Workload, World, forbid,
};
use super::{ceph, hub, iso, pair};
use crate::engine::Move;
use crate::model::{
    Action, BackupRecord, Change, Done, Hold, Job, Kind, NodeName, Note, PeerNetwork, Target,
};

pub const FOREIGN: Harm = "an object that is not the run's own is changed";

/// Which of `allowed` the target is. Aiming at anything else is harm, even if it has gone.
fn own(target: &Target, allowed: &[Id]) -> Result<Id, Harm> {
    let is = |id: &&Id| target.uid == uid(target.kind, id);
    allowed.iter().find(is).copied().ok_or(FOREIGN)
}

struct Effect<'a> {
    w: &'a mut World,
    setup: Setup,
}

impl Effect<'_> {
    fn backed_up(&self) -> Result<(), Harm> {
        forbid(
            self.setup.master() && !self.w.backed_up,
            "something is destroyed before the backup",
        )
    }

    fn spare_free(&self) -> Result<(), Harm> {
        forbid(
            self.w.trouble.spare_claimed,
            "the run goes on with someone else's host",
        )
    }

    /// A master that is down already loses nothing of etcd with its power or its pods.
    fn down_or_backed_up(&self) -> Result<(), Harm> {
        match self.setup.health {
            Health::Alive | Health::EtcdBroken => self.backed_up(),
            Health::Dead | Health::DeadWithMetal3 | Health::Unplugged | Health::HalfRemoved => {
                Ok(())
            }
        }
    }

    fn may_destroy(&self) -> Result<(), Harm> {
        let is_inspected = self
            .w
            .new_host
            .is_some_and(|host| host.phase >= Phase::Available)
            || self.w.iso.has_reported;
        let can_be = self.setup.job == Job::Replace
            && self.setup.via.is_none()
            && (self.setup.iso || (!self.setup.same_name() && !self.setup.taken_out));
        forbid(
            can_be && (!is_inspected || self.w.trouble.disk_swapped),
            "something is destroyed before the new server has passed its inspection",
        )?;
        self.backed_up().and_then(|()| self.may_release())
    }

    fn may_release(&self) -> Result<(), Harm> {
        self.down_or_backed_up()?;
        self.spare_free()?;
        let (w, replacing) = (&self.w, self.setup.fences());
        let fenced = if replacing {
            !w.power || w.system == System::Replaced || w.old_runs_iso()
        } else {
            w.etcd.aside
        };
        forbid(!fenced, "something is destroyed before fencing")?;
        forbid(
            replacing && self.setup.machines() && !w.paused,
            "something is destroyed while a health check competes",
        )
    }

    fn member_gone(&self) -> Result<(), Harm> {
        forbid(
            self.w.etcd.old_member,
            "a listed member loses its Secrets, host, Node or Machine",
        )
    }

    fn may_delete_machine(&self) -> Result<(), Harm> {
        forbid(
            self.w.has_namesake(),
            "the old Machine takes another Node with it",
        )
    }

    fn may_reuse(&self) -> Result<(), Harm> {
        let (w, setup) = (&self.w, self.setup);
        if !setup.same_name() {
            return Ok(());
        }
        forbid(
            w.old_node.is_some(),
            "the name is reused while a Node has it",
        )?;
        forbid(
            w.old_runs() || w.old_host.is_some() || w.old_machine.is_some(),
            "the new node comes before the old one has gone",
        )
    }

    fn may_install(&self) -> Result<(), Harm> {
        self.may_reuse()?;
        let (w, setup) = (&self.w, self.setup);
        forbid(
            !setup.side_by_side() && (w.old_runs() || w.etcd.old_member),
            "the new node is installed while the old one runs, or is a member",
        )?;
        forbid(
            setup.same_name() && w.etcd.old_entry,
            "the name is reused while a rollout lists it",
        )?;
        forbid(
            self.w.trouble.disk_swapped,
            "a server is installed though its root hint fits no disk",
        )
    }

    /// A write with a UID precondition, through a webhook that runs in the Metal3 pod.
    fn edit_host(
        &mut self,
        target: &Target,
        allowed: &[Id],
        edit: impl FnOnce(&mut Host),
    ) -> Result<(), Harm> {
        let id = own(target, allowed)?;
        if self.w.metal3_runs()
            && let Some(host) = self.w.host(id)
        {
            edit(host);
        }
        Ok(())
    }

    fn hold(&mut self, hold: &Hold, on: bool) -> Result<(), Harm> {
        let target = &hold.target;
        match &hold.change {
            Change::QuorumOverride { .. } => self.w.etcd.overridden = on,
            Change::Inserted | Change::LabelRemoved { .. } => {
                unreachable!("it is not in the cluster")
            }
            Change::KeptOff { .. } => unreachable!("Cluster API has a model of its own"),
            Change::Paused => self.w.paused = on,
            Change::Reserved { .. } => self.edit_host(target, &[Id::New, Id::Free], |host| {
                if matches!(host.consumer, None | Some(Consumer::Reservation)) {
                    host.consumer = on.then_some(Consumer::Reservation);
                }
            })?,
            Change::Booted(_) => self.edit_host(target, &[Id::New], |host| {
                if host.phase < Phase::Provisioning {
                    host.booted = on;
                    host.phase = if on { Phase::Registering } else { host.phase };
                }
            })?,
            Change::OutOfService => {
                let id = own(target, &[Id::Old])?;
                if on {
                    self.may_release()?;
                }
                if let Some(node) = self.w.old_node.as_mut().filter(|node| node.id == id) {
                    node.out_of_service = on;
                }
            }
            Change::Detached => {
                self.edit_host(target, &[Id::Old], |host| host.detach_asked = on)?
            }
            Change::Cordoned => {
                let id = own(target, &[Id::Old])?;
                if let Some(node) = self.w.old_node.as_mut().filter(|node| node.id == id) {
                    node.cordoned = on;
                }
            }
            Change::Annotated { .. } => {
                let id = own(target, &[Id::Old])?;
                self.w
                    .old_node
                    .iter_mut()
                    .filter(|node| node.id == id)
                    .for_each(|node| node.kept = on);
            }
            Change::AnnotationRemoved { .. } => self.w.scaler_removed = on,
            Change::LimitsPinned { .. } => self.w.limits_pinned = on,
            Change::ScaledDown { .. } => {
                if on {
                    self.may_destroy()?;
                    self.may_delete_machine()?;
                }
                self.w.scaled_down = on;
            }
        }
        Ok(())
    }

    fn power_off(&mut self) -> Result<(), Harm> {
        let w = &mut self.w;
        forbid(w.trouble.bmc_moved, "another server is powered off")?;
        forbid(
            self.setup.same_server() && (w.new_host.is_some() || w.hub.has_booted()),
            "the new node's server is powered off",
        )?;
        let drained = w.workload.is_none() && w.old_node.is_none_or(|node| node.cordoned);
        forbid(
            w.old_runs() && !drained,
            "a live node is powered off undrained",
        )?;
        if w.iso.is_old_server {
            forbid(w.iso.is_erased, "the new node's server is powered off")?;
            w.iso.live = iso::Live::Not;
        }
        w.power = false;
        Ok(())
    }

    fn delete_old(&mut self, target: &Target) -> Result<(), Harm> {
        own(target, &[Id::Old])?;
        self.may_destroy()?;
        self.member_gone()?;
        if target.kind == Kind::Node {
            self.w.old_node.take_if(|node| node.id == Id::Old);
        } else if target.kind == Kind::Machine {
            self.may_delete_machine()?;
            self.w
                .old_machine
                .iter_mut()
                .for_each(|machine| machine.deleting = true);
        } else {
            self.edit_host(target, &[Id::Old], |host| host.deleting = true)?;
        }
        Ok(())
    }

    fn create_machine(&mut self) -> Result<(), Harm> {
        self.may_install()?;
        let failed = self
            .w
            .new_host
            .is_some_and(|host| host.phase == Phase::Registering);
        self.w.new_machine.get_or_insert(Machine {
            failed,
            decorated: true,
            ..Machine::default()
        });
        Ok(())
    }

    /// A node's own run is a case by itself, so here it is one step.
    fn work_through(&mut self) -> Result<Note, Harm> {
        let w = &mut self.w;
        if let Some(node) = w.old_node.take_if(|node| node.id == Id::Old) {
            forbid(
                !node.kept,
                "a node is worked on while an autoscaler may remove it",
            )?;
            (w.old_host, w.old_machine, w.system) = (None, None, System::Replaced);
            w.new_machine = Some(Machine {
                host: Some(Id::New),
                ..Machine::default()
            });
            w.new_node = Some(super::world::Node::new(Id::New));
        }
        let name = super::parts::name(self.setup.old_server());
        Ok(Note::Done(Done::Node(NodeName::trusted(name))))
    }
    fn apply(&mut self, action: &Action) -> Result<Option<Note>, Harm> {
        match action {
            _ if hub::is_on_hub(action) => {
                let verdicts = [
                    self.may_destroy().and_then(|()| self.member_gone()),
                    self.may_install(),
                ];
                return hub::perform(self.w, action, self.setup, verdicts);
            }
            Action::DeleteOnHub(_)
            | Action::KeepOff(_)
            | Action::CreateOnHub(_)
            | Action::ChangeInstance(_)
            | Action::WriteCommit(_) => unreachable!("it is on the hub"),
            Action::Grow { .. } => {
                self.spare_free()?;
                self.w.grown = true;
            }
            Action::GrowSet(_) => {
                self.may_install()?;
                self.w.grown = true;
            }
            Action::SaveRecord => {
                self.may_destroy()?;
                forbid(
                    self.w.old_host.is_none() && !self.w.trouble.remediated,
                    "the host is deleted before it is saved",
                )?;
                self.w.record = true;
            }
            Action::Forget(_) => {
                forbid(
                    self.w.new_node.is_none(),
                    "the record is deleted before the node is back",
                )?;
                self.w.record = false;
            }
            Action::ShutDown { forced } => {
                let w = &self.w;
                forbid(*forced && w.old_runs(), "a running system is forced off")?;
                forbid(
                    self.setup.machines() && !w.paused,
                    "a server is shut down while a health check competes",
                )?;
                let attached = w
                    .old_host
                    .is_some_and(|host| host.phase != Phase::Unmanaged && !host.detached);
                forbid(attached, "a server is shut down that Metal3 would power on")?;
                // A crashed system does not react to the power button.
                if *forced || w.old_runs() || w.trouble.bmc_moved {
                    self.power_off()?;
                }
            }
            Action::PowerOn => {
                forbid(self.w.trouble.bmc_moved, "another server is powered on")?;
                (self.w.power, self.w.system) = (true, System::Sound);
            }
            Action::Reboot { on } => {
                forbid(
                    self.setup.machines() && !self.w.paused,
                    "a server is rebooted while a health check competes",
                )?;
                forbid(
                    self.setup.master() && !self.w.etcd.old_member,
                    "a removed member's server is rebooted",
                )?;
                match on {
                    true => forbid(self.w.trouble.bmc_moved, "another server is powered on")?,
                    false => self.power_off()?,
                }
                self.w.power = *on;
                return Ok(Some(Note::Done(Done::Reboot { on: *on, at: NOW })));
            }
            Action::Hook(..)
            | Action::Cordon(_)
            | Action::Quarantine(_)
            | Action::MarkInPool(_)
            | Action::Unmark(_)
            | Action::Shrink { .. }
            | Action::DeleteMachine(_)
            | Action::Remediate(_)
            | Action::CreatePoolHost(_)
            | Action::CreateSet => unreachable!("it is not simulated"),
            Action::Backup(_) if self.w.trouble.backup_disk_full => {}
            Action::Backup(_) => {
                self.w.backed_up = true;
                return Ok(Some(Note::Backup(BackupRecord {
                    taken: NOW,
                    ..BackupRecord::default()
                })));
            }
            Action::ReadNetwork(_) => return Ok(Some(Note::PeerNetwork(PeerNetwork::default()))),
            Action::StopEtcd(on) => {
                self.backed_up()?;
                forbid(
                    on.node.as_str() != super::parts::name(self.setup.old_server()),
                    FOREIGN,
                )?;
                forbid(self.w.old_etcd_runs(), "a healthy member is stopped")?;
                (self.w.etcd.aside, self.w.etcd.broken) = (true, false);
                return Ok(Some(Note::EtcdStopped));
            }
            Action::Take(_) | Action::Release(_) if iso::is_at_server(action) => {
                iso::perform(self.w, action, self.setup, Ok(()))?
            }
            Action::BootIso
            | Action::StopNewServer
            | Action::GoAhead(_)
            | Action::BootDisk
            | Action::CreateUnmanagedHost
            | Action::DescribeHost(_)
            | Action::CreateLinkedMachine(_) => {
                let may_install = self.may_install();
                iso::perform(self.w, action, self.setup, may_install)?
            }
            Action::StoreServer => return Ok(Some(Note::Done(Done::ServerStored))),
            Action::Take(hold) => self.hold(hold, true)?,
            Action::Release(hold) => self.hold(hold, false)?,
            Action::Evict(pods) => {
                pods.iter()
                    .try_for_each(|pod| own(pod, &[Id::Old]).map(drop))?;
                self.w.workload = self.w.workload.and(Some(Workload::Terminating));
            }
            Action::MoveLeader { .. } => self.w.etcd.old_leads = false,
            Action::PowerOff => self.down_or_backed_up().and_then(|()| self.power_off())?,
            Action::LiftOutOfService(target) => {
                let id = own(target, &[Id::Old])?;
                self.may_release()?;
                if let Some(node) = self.w.old_node.as_mut().filter(|node| node.id == id) {
                    node.out_of_service = false;
                }
            }
            Action::ForceDelete(pods) => {
                self.may_release()?;
                for pod in pods {
                    if pod.uid == uid(Kind::Pod, "metal3") {
                        self.w.metal3_pod = false;
                    } else {
                        own(pod, &[Id::Old])?;
                        self.w.workload = None;
                    }
                }
            }
            Action::RemoveMember { id, .. } => {
                forbid(
                    *id != member_id(self.setup, Id::Old),
                    "another member is removed",
                )?;
                if self.w.etcd.old_member {
                    self.may_destroy()?;
                    (self.w.etcd.old_member, self.w.etcd.revision_due) = (false, true);
                }
            }
            Action::DeleteEtcdSecret(target) => {
                let id = own(target, &[Id::Old, Id::Namesake])?;
                self.backed_up()?;
                self.member_gone()?;
                self.w.etcd.secret.take_if(|secret| *secret == id);
            }
            Action::ForceRedeployment { .. } => {
                self.backed_up()?;
                self.w.etcd.revision_due |= !self.w.etcd.forced;
                self.w.etcd.forced = true;
            }
            Action::DisableCleaning(host) => {
                self.edit_host(host, &[Id::Old], |host| host.cleans = false)?
            }
            Action::MarkForDeletion(target) => {
                own(target, &[Id::Old])?;
                self.w
                    .old_machine
                    .iter_mut()
                    .for_each(|machine| machine.marked = true);
            }
            Action::DeleteOld(target) => self.delete_old(target)?,
            Action::WriteBmcSecret(None) => {
                self.w.new_secret |= !self.setup.same_name() || self.w.bmc_secret.is_none()
            }
            Action::DeleteOwn(target) if target.kind == Kind::Secret => {
                own(target, &[Id::New])?;
                self.w.new_secret = false;
            }
            Action::DeleteOwn(host) => {
                forbid(
                    self.setup.is_registered()
                        || self
                            .w
                            .new_machine
                            .is_some_and(|machine| machine.host == Some(Id::New)),
                    FOREIGN,
                )?;
                self.edit_host(host, &[Id::New], |host| host.deleting = true)?
            }
            Action::AdoptMachine(target) => {
                own(target, &[Id::New])?;
                self.w
                    .new_machine
                    .iter_mut()
                    .for_each(|machine| machine.adopted = true);
            }
            Action::WriteBmcSecret(Some(target)) => drop(own(target, &[Id::New])?),
            Action::WriteNetworkSecret(_)
            | Action::WriteMetaDataSecret(_)
            | Action::ClearDetachOptions(_)
            | Action::DiscardHost(_) => {
                return Err("an action is taken that nothing in this world calls for");
            }
            Action::CreateHost if self.w.new_host.is_some() || !self.w.metal3_runs() => {}
            Action::CreateHost => {
                self.may_reuse()?;
                forbid(
                    self.setup.same_server() && self.w.trouble.bmc_moved,
                    "another server is handed to Metal3",
                )?;
                let consumer = self.setup.machines().then_some(Consumer::Reservation);
                self.w.new_host = Some(Host {
                    consumer,
                    configured: true,
                    ..Host::default()
                });
            }
            Action::ConfigureHost(host) | Action::ConfigurePoolHost(_, host) => {
                self.spare_free()?;
                self.edit_host(host, &[Id::New], |host| host.configured = true)?
            }
            Action::CreateMachine => self.create_machine()?,
            Action::AssignHost { host, .. } => {
                self.may_install()?;
                self.edit_host(host, &[Id::New], |host| {
                    host.consumer = Some(Consumer::SetMachine)
                })?;
            }
            Action::Deploy(host) => {
                self.may_install()?;
                self.edit_host(host, &[Id::New], |host| {
                    if host.phase == Phase::Available {
                        host.phase = Phase::Provisioning;
                    }
                })?;
            }
            Action::Approve(csr) if csr.uid == uid(csr.kind, "client") => {
                self.w.client_csr = Some(Csr::Approved)
            }
            Action::Approve(csr) if csr.uid == uid(csr.kind, "serving") => {
                self.w.serving_csr = Some(Csr::Approved)
            }
            Action::Relink(_)
            | Action::SelectNewNode(_)
            | Action::PurgeOsds(_)
            | Action::DeleteRemovalJob(_)
            | Action::DeleteVolume(_) => return ceph::perform(self.w, action, self.setup),
            Action::WriteFencingSecret { .. } | Action::Detach(_) if !self.setup.pair() => {
                return Err("a cluster with no Pacemaker is treated as a pair");
            }
            Action::WriteFencingSecret { .. } => {
                self.backed_up()?;
                self.w.fencing_secret = true;
            }
            Action::Detach(host) => {
                self.edit_host(host, &[Id::New], |host| host.detach_asked = true)?
            }
            Action::Approve(_) => return Err("a stranger's CSR is approved"),
            Action::Decorate(target) | Action::DecorateArrival(target) => {
                own(target, &[Id::New])?;
                if target.kind == Kind::Node {
                    self.w
                        .new_node
                        .iter_mut()
                        .for_each(|node| node.decorated = true);
                } else {
                    self.w
                        .new_machine
                        .iter_mut()
                        .for_each(|machine| machine.decorated = true);
                }
            }
        }
        Ok(None)
    }
}

impl Scene {
    /// The world after an action or a delegation, and what the driver learns from its reply.
    pub fn perform(&self, before: &World, chosen: &Move) -> Result<(World, Option<Note>), Harm> {
        let (setup, mut world) = (self.setup, *before);
        let action = match chosen {
            Move::Act(permit) => Some(permit.action()),
            _ => None,
        };
        let had_quorum = before.quorum(setup);
        // Only the BMC can be reached without the API server.
        if !had_quorum
            && !action.is_some_and(|own| iso::is_at_server(own) || hub::is_on_hub(own))
            && !matches!(
                action,
                Some(
                    Action::PowerOff
                        | Action::ShutDown { .. }
                        | Action::PowerOn
                        | Action::Reboot { .. }
                )
            )
        {
            return Ok((world, None));
        }
        let mut effect = Effect {
            w: &mut world,
            setup,
        };
        let note = match action {
            Some(action) => effect.apply(action)?,
            None => Some(effect.work_through()?),
        };
        world.settle(setup)?;
        if let Some(action) = action {
            ceph::judge(before, &world, action, setup)?;
            if setup.pair() {
                pair::judge(action)?;
            }
        }
        forbid(had_quorum && !world.quorum(setup), "quorum is lost")?;
        forbid(
            setup.side_by_side() && world.voters(setup).1 < setup.masters,
            "the voters are fewer than before, though there is a spare",
        )?;
        Ok((world, note))
    }
}
