//! Each step, declared once. The observer, the watches, the model check and the plan's text all
//! go by these declarations.

use std::time::Duration;

use super::{batch, finish, prepare};
use crate::domain::host::inspection::is_booted;
use crate::domain::machine::{provision, teardown};
use crate::domain::node::{arrival, csrs, maintenance, reboot, taken_out};
use crate::domain::{ceph, drain, etcd, fence, hold, hub, iso, pacemaker, pool, storage};
use crate::model::{
    Decision, Done, Fact, HostState, Phase, Plan, Power, Read, Reads, Scope, Situation, Step,
    minutes,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    Finish,
    /// Release the holds that are safe to release, and do nothing else.
    Abort,
}

pub struct Declared {
    pub title: &'static str,
    /// How long it may take on real hardware, not counting API outages.
    pub deadline: Duration,
    /// How long it usually takes there.
    pub typical: Duration,
    /// How long it waits without an event. etcd and BMCs have no watch.
    pub poll: Duration,
    /// Whether it may take an action that commits the run.
    pub irreversible: bool,
    /// What it has done to the cluster once it has passed.
    pub leaves: Option<&'static str>,
    /// Beyond what [`reads`] gives every step.
    pub reads: &'static [Read],
    pub(super) decide: fn(Situation) -> Decision,
}

impl Declared {
    fn reads(self, reads: &'static [Read]) -> Self {
        Self { reads, ..self }
    }

    fn polls(self, milliseconds: u64) -> Self {
        Self {
            poll: Duration::from_millis(milliseconds),
            ..self
        }
    }

    fn takes(self, seconds: u64) -> Self {
        Self {
            typical: Duration::from_secs(seconds),
            ..self
        }
    }

    fn irreversible(self) -> Self {
        Self {
            irreversible: true,
            ..self
        }
    }

    fn leaves(self, what: &'static str) -> Self {
        Self {
            leaves: Some(what),
            ..self
        }
    }
}

impl Step {
    pub fn title(self) -> &'static str {
        self.declared().title
    }

    pub fn declared(self) -> Declared {
        use {Read::*, Step::*};
        let step = |title, limit, decide| Declared {
            title,
            deadline: minutes(limit),
            typical: Duration::from_secs(10),
            poll: Duration::from_secs(2),
            irreversible: false,
            leaves: None,
            reads: &[],
            decide,
        };
        match self {
            Check => step("Check the node and the cluster", 5, prepare::check).reads(&[Etcd]),
            Stage => {
                step("Start the journal and save the logins", 5, prepare::stage).reads(&[Pods])
            }
            Backup => step("Back up etcd", 30, prepare::backup)
                .takes(60)
                .reads(&[Etcd, EtcdPods]),
            CheckNetwork => {
                step("Check that DHCP is enough", 10, prepare::network).reads(&[EtcdPods])
            }
            Pause => step("Pause the health checks", 5, hold::steps::pause_competitors)
                .reads(&[RemediationLeases]),
            // The deadline allows for the longest wait that `--reboot-first` takes.
            Reboot => step(
                "Reboot the server, and wait for the node",
                70,
                reboot::reboot,
            )
            .takes(900)
            .reads(&[Etcd])
            .polls(5000),
            Drain => step("Drain the node", 30, drain::steps::drain_and_keep_claims)
                .takes(180)
                .reads(&[Etcd, Pods])
                .polls(5000)
                .leaves("the node is drained"),
            MoveLeader => step(
                "Move etcd leadership off the node",
                5,
                etcd::steps::move_leader,
            )
            .reads(&[Etcd])
            .polls(500),
            Fence => step("Fence the old server", 15, fence::steps::fence)
                .takes(30)
                .reads(&[Etcd, Pods])
                .polls(500)
                .leaves("the old server was powered off"),
            StopEtcd => step(
                "Stop the member and move its data aside",
                10,
                etcd::steps::stop,
            )
            .reads(&[Etcd])
            .irreversible()
            .leaves("its etcd is stopped"),
            ReleasePods => step(
                "Release the node's pods and volumes",
                10,
                fence::steps::release_pods,
            )
            .takes(30)
            .reads(&[Pods, Attachments]),
            RemoveMember => step("Remove the etcd member", 10, etcd::steps::remove_member)
                .reads(&[Etcd])
                .polls(500)
                .irreversible()
                .leaves("its etcd member is removed"),
            Redeploy => step(
                "Delete its Secrets and redeploy etcd",
                10,
                etcd::steps::redeploy,
            )
            .reads(&[Etcd, EtcdSecrets])
            .irreversible(),
            DeleteSecrets => step("Delete its etcd Secrets", 10, etcd::steps::delete_secrets)
                .reads(&[Etcd, EtcdSecrets])
                .irreversible(),
            // A host whose BMC is dead takes 24 minutes to go on 4.14.
            DeleteOld => step(
                "Delete the old host, Node and Machine",
                50,
                teardown::delete_old,
            )
            .takes(60)
            .reads(&[Etcd, EtcdSecrets])
            .irreversible()
            .leaves("its host, Node and Machine are deleted"),
            AwaitRollout => step("Wait for the etcd rollout", 30, teardown::await_rollout)
                .takes(360)
                .reads(&[Etcd, EtcdSecrets, Rollouts]),
            CreateHost => step(
                "Create and inspect the new host",
                45,
                provision::create_host,
            )
            .takes(1200)
            .reads(&[HostSecrets])
            .polls(5000)
            .leaves("the new host exists"),
            Install => step("Install the new node", 60, |s| match s.plan().iso() {
                Some(_) => iso::steps::install(s),
                None if s.plan().hub_arrival().is_some() => hub::steps::install(s),
                None => provision::install(s),
            })
            .takes(120)
            .polls(2000)
            .irreversible()
            .leaves("the new server is installed"),
            BootIso => step("Boot the ISO and inspect the server", 45, iso::steps::boot)
                .takes(600)
                .polls(5000)
                .leaves("the new server runs the ISO"),
            LinkHost => step("Create the node's host and Machine", 10, iso::linking::link)
                .leaves("the new host exists"),
            StoreServer => step(
                "Update the stored server settings",
                5,
                iso::stored_server::store,
            ),
            ProtectNode => step(
                "Keep the hub from deleting the Node",
                5,
                hub::steps::protect,
            ),
            // The deadlines of these two allow for a person who has to push commits.
            LeaveHub => step("Take the old server off the hub", 120, hub::steps::leave)
                .takes(30)
                .reads(&[Etcd])
                .irreversible()
                .leaves("the old server is off the hub"),
            AddToHub => step("Give the hub the new host", 120, hub::steps::add)
                .takes(30)
                .irreversible()
                .leaves("the hub has the new host"),
            AwaitHub => step("Wait for the hub to finish", 45, hub::steps::await_hub)
                .takes(60)
                .polls(5000),
            KeepOff => step(
                "Have the hub leave the old server off",
                120,
                hub::hosted::keep_off,
            )
            .irreversible()
            .leaves("its host on the hub is offline"),
            ReplaceMachine => step(
                "Have the NodePool replace the Machine",
                60,
                hub::hosted::replace_machine,
            )
            .takes(120)
            .irreversible()
            .leaves("its Machine is deleted"),
            AwaitAgent => step(
                "Wait for the NodePool's new node",
                90,
                hub::hosted::await_node,
            )
            .takes(1200)
            .reads(&[AllNodes])
            .polls(5000),
            ApproveCsrs => step("Approve the node's certificates", 45, csrs::approve)
                .takes(720)
                .reads(&[Csrs])
                .polls(5000)
                .leaves("the new Node has joined"),
            ForceRedeployment => step(
                "Force the etcd redeployment",
                30,
                etcd::steps::force_redeployment,
            )
            .reads(&[Etcd])
            .irreversible(),
            AwaitVoter => step("Wait for the new member to vote", 60, arrival::await_voter)
                .takes(780)
                .reads(&[Etcd, EtcdPods, EtcdEndpoints, Rollouts]),
            // The deadline allows for a reboot into the node's own pool, two rollouts, and the
            // operators' recovery.
            Finish => step("Restore labels and verify", 90, finish::finish)
                .takes(120)
                .reads(&[
                    Etcd,
                    EtcdPods,
                    EtcdEndpoints,
                    Rollouts,
                    ConfigPools,
                    Operators,
                    TakenOut,
                ]),
            BeforeHook => step("Call the before hook", 30, |s| {
                batch::hook(s, Phase::Before)
            }),
            AfterHook => step("Call the after hook", 30, |s| batch::hook(s, Phase::After)),
            HoldScaling => step("Pause the autoscalers", 10, hold::steps::hold_scaling),
            CordonAll => {
                step("Cordon the nodes", 10, batch::cordon_all).leaves("the nodes are cordoned")
            }
            // The deadline counts only the time during which no node can be started.
            WorkThrough => step("Work through the nodes", 30, batch::work_through).irreversible(),
            Retire => step(
                "Mark the Machine and shrink its pool",
                60,
                pool::steps::retire,
            )
            .takes(300)
            .reads(&[Pods])
            .irreversible()
            .leaves("its Machine is deleted"),
            Recreate => step(
                "Let the pool create the Machine again",
                60,
                pool::steps::recreate,
            )
            .takes(300)
            .reads(&[Pods])
            .irreversible()
            .leaves("its Machine is deleted"),
            PrepareHosts => step(
                "Prepare and inspect the hosts",
                60,
                pool::steps::prepare_hosts,
            )
            .takes(1200)
            .irreversible(),
            Grow => step("Grow the pool", 10, pool::steps::grow)
                .irreversible()
                .leaves("the pool has grown"),
            AwaitNodes => step("Wait for the new nodes", 60, pool::steps::await_nodes)
                .takes(900)
                .reads(&[ConfigPools]),
            AwaitMember => step(
                "Wait for the new etcd member",
                30,
                etcd::kubeadm::await_member,
            )
            .takes(60)
            .reads(&[Etcd]),
            AwaitWorkloads => step("Wait for evicted workloads", 30, batch::await_workloads)
                .takes(120)
                .reads(&[Workloads]),
            Relink => step(
                "Link the local volumes to their disks",
                15,
                storage::steps::relink,
            ),
            RebuildStorage => step(
                "Purge the lost OSDs and make new ones",
                60,
                ceph::steps::rebuild,
            )
            .takes(600)
            .reads(&[Ceph, Rebuild, Volumes])
            .irreversible()
            .leaves("its lost OSDs are purged"),
            AwaitStorage => step("Wait for Ceph to recover", 24 * 60, ceph::steps::await_ceph)
                .takes(1800)
                .reads(&[Ceph])
                .polls(5000),
            DeleteInstallers => step(
                "Delete the old node's installer pods",
                5,
                teardown::delete_installers,
            ),
            UpdateFencing => step(
                "Give Pacemaker the new server's BMC",
                5,
                pacemaker::steps::update_fencing,
            )
            .irreversible()
            .leaves("the fencing Secret names the new server"),
            DetachHost => step(
                "Leave the server's power to Pacemaker",
                10,
                pacemaker::steps::detach_host,
            ),
            // The operator gives its three Jobs 35 minutes, after a rollout.
            AwaitPair => step(
                "Wait for Pacemaker to add the node",
                60,
                pacemaker::steps::await_pair,
            )
            .takes(900)
            .reads(&[Pacemaker])
            .polls(5000),
            Release => step("Release the holds", 10, batch::release),
            Keep => step("Save what is needed to bring it back", 5, taken_out::keep)
                .reads(&[TakenOut])
                .irreversible(),
            ShutDown => step("Shut the server down", 20, maintenance::shut_down)
                .takes(120)
                .reads(&[Etcd, Pods])
                .polls(500)
                .leaves("the server was shut down"),
            Maintenance => step("Wait for `maintain --done`", 5, maintenance::await_work),
            PowerOn => step("Power the server on", 10, maintenance::power_on)
                .polls(500)
                .leaves("it was powered on again"),
            Restore => step(
                "Wait for the node and release the holds",
                60,
                maintenance::restore,
            )
            .takes(420)
            .reads(&[Csrs, Etcd, Operators]),
        }
    }
}

/// BMCs are slow, so the old one is waited for only while something still depends on its answer.
pub fn waits_on_server(s: Situation) -> bool {
    s.each_ready().any(step_waits_on_server)
}

fn step_waits_on_server(s: Situation) -> bool {
    let fenced = s.journal.old_server_is_fenced();
    match s.step {
        // Once its Machine is deleted, the server may be installed for another.
        _ if s.plan().is_left_to_pool() && !matches!(fence::in_pool::is_released(s), Ok(false)) => {
            false
        }
        Step::Recreate | Step::Retire => s.plan().fences(),
        _ if iso::steps::asks_bmc(s) => {
            fenced && !s.journal.disk_is_written() && !iso::steps::is_waiting(s)
        }
        Step::LeaveHub | Step::KeepOff | Step::ReplaceMachine => true,
        Step::AddToHub => fenced,
        Step::Install if s.plan().hub_arrival().is_some() => false,
        Step::Fence | Step::Keep | Step::ReleasePods | Step::RemoveMember => true,
        Step::ShutDown | Step::PowerOn | Step::DeleteInstallers => true,
        Step::Reboot => !s
            .journal
            .done
            .iter()
            .any(|done| matches!(done, Done::Reboot { on: true, .. } | Done::CameBack)),
        Step::Maintenance => !s.journal.done.contains(&Done::Maintenance),
        Step::DeleteOld => !matches!(
            (s.old_host(), s.old_node(), s.old_machine()),
            (Ok(None), Ok(None), Ok(None))
        ),
        Step::CreateHost => {
            let boots_again = s.successor().is_ok_and(|new| new.inspects_again);
            let is_booting = |host| !boots_again || is_booted(s, host);
            fenced && !s.new_host().is_ok_and(|host| host.is_some_and(is_booting))
        }
        Step::Install => {
            let other_server = s.successor().is_ok_and(|new| !new.same_server);
            fenced && other_server && !matches!(s.new_host(), Ok(Some(host)) if host.deploying)
        }
        _ => false,
    }
}

/// Whether the run waits only for a server to boot or to be written. That takes many minutes, and
/// a watch shows its end.
pub fn waits_on_hardware(s: Situation) -> bool {
    s.each_ready().all(|s| {
        if s.plan().hub().is_some() {
            return s.step == Step::Install
                || (s.step == Step::ApproveCsrs && matches!(s.new_node(), Ok(None)));
        }
        if s.plan().iso().is_some() {
            return iso::steps::is_waiting(s)
                || (s.step == Step::ApproveCsrs && matches!(s.new_node(), Ok(None)));
        }
        match (
            s.step,
            s.plan().successor().and(s.new_host().ok().flatten()),
        ) {
            (Step::CreateHost, Some(host)) => {
                host.state != HostState::Available && !host.meta.deleting
            }
            (Step::Install, Some(host)) => host.deploying,
            (Step::ApproveCsrs, Some(_)) => matches!(s.new_node(), Ok(None)),
            _ => false,
        }
    })
}

/// The facts that this tick may use. Some are needed only in view of others, so the observer asks
/// again as it learns more.
pub fn reads(s: Situation, goal: Goal) -> Reads {
    s.each_ready()
        .flat_map(|s| reads_of_step(s, goal))
        .collect()
}

fn reads_of_step(s: Situation, goal: Goal) -> Reads {
    use Read::*;
    let plan = s.plan();
    // Every step needs these facts, to tell the run's own objects from others and to see its
    // holds.
    let mut reads = Reads::from([
        Nodes,
        Hosts,
        Machines,
        Pools,
        Autoscalers,
        HealthChecks,
        EtcdOperator,
    ]);
    if goal == Goal::Finish {
        let server_on =
            matches!(&s.facts.server, Fact::Present(server) if server.power == Power::On);
        let (waits, retired) = (step_waits_on_server(s), s.old_server_retired());
        let live = plan.drains();
        reads.extend(s.step.declared().reads);
        reads.extend((waits || retired).then_some(Server));
        // The guards of a power-off need these facts. The next ones are for a new backup.
        if waits || (retired && server_on) {
            reads.extend([Etcd, Pods]);
        }
        reads.extend((waits && plan.is_left_to_pool()).then_some(Attachments));
        // The quorum guard is asked before a control plane's Machine is deleted.
        reads.extend(
            (s.step == Step::Recreate && matches!(fence::in_pool::is_released(s), Ok(false)))
                .then_some(Etcd),
        );
        if s.journal.backup_is_stale(s.facts.now) {
            reads.extend([Etcd, EtcdPods]);
        }
        let inspected =
            matches!(s.new_host(), Ok(Some(host)) if host.state == HostState::Available);
        reads.extend(
            (inspected && matches!(s.step, Step::CreateHost | Step::Install)).then_some(AllNodes),
        );
        let has_report = matches!(s.facts.live_system, Fact::Present(_));
        reads.extend((iso::steps::asks_bmc(s) && has_report).then_some(AllNodes));
        reads.extend(plan.is_on_hub(s.step).then_some(Hub));
        reads.extend(hub::steps::takes_another_server(s).then_some(AllHubHosts));
        reads.extend(iso::steps::asks_bmc(s).then_some(VirtualCd));
        reads.extend(iso::steps::is_inserted(s).then_some(LiveSystem));
        let is_due = s.is_about_to_install() && etcd::gate::name_is_reused(s);
        reads.extend(is_due.then_some(Rollouts));
        // They are large, and say nothing while a rollout is running.
        let is_rolled_out = s
            .etcd_operator()
            .is_ok_and(|operator| !operator.rollout.is_under_way());
        if is_due || (is_rolled_out && reads.contains(&Rollouts)) {
            reads.insert(RevisionInputs);
        }
        reads.extend(reads.contains(&Etcd).then_some(Pacemaker));
        reads.extend(
            (s.step == Step::UpdateFencing || s.journal.fencing_secret_is_written())
                .then_some(Fencing),
        );
        let may_serve = plan.etcd().is_some() && (live || plan.departure().only_stops_etcd());
        reads.extend((may_serve && reads.contains(&Etcd)).then_some(EtcdPods));
        reads.extend((live && reads.contains(&Pods)).then_some(Budgets));
        reads.extend(
            (ceph::guards::guards_install(s) || (ceph::guards::guards(s) && reads.contains(&Pods)))
                .then_some(Ceph),
        );

        reads.extend(storage::guards::reads(s));
    }
    reads.extend((goal == Goal::Abort && plan.successor().is_some()).then_some(HostSecrets));
    reads.extend((goal == Goal::Abort && iso::steps::is_inserted(s)).then_some(VirtualCd));
    let closes_holds = goal == Goal::Abort || s.journal.is_releasing_holds();
    reads.extend((closes_holds && hub::steps::has_holds(s)).then_some(Hub));
    let has_machines = plan
        .storage()
        .is_some_and(|storage| storage.has_virtual_machines);
    reads.extend(
        (plan.drains() && has_machines && s.step == Step::Drain).then_some(VirtualMachines),
    );
    reads.retain(|read| read.concerns(plan));
    reads
}

impl Read {
    /// Whether a plan of this workflow has any use for the fact.
    pub fn concerns(self, plan: &Plan) -> bool {
        match self {
            Self::Etcd => plan.etcd().is_some(),
            Self::EtcdOperator
            | Self::EtcdEndpoints
            | Self::RevisionInputs
            | Self::EtcdSecrets
            | Self::Rollouts => plan.has_etcd_operator(),
            Self::Operators | Self::Csrs => plan.cluster.version.is_openshift(),
            Self::Pools | Self::Autoscalers => plan.set().is_some() || plan.scope().is_some(),
            Self::HealthChecks => plan.scope() != Some(&Scope::MachineApi) || plan.shares_sets(),
            Self::Pacemaker => plan.is_in_pair(),
            Self::Pods => plan.old().is_some(),
            Self::TakenOut => {
                plan.kept().is_some() || plan.old().is_some_and(|old| old.taken_out.is_some())
            }
            _ => true,
        }
    }
}
