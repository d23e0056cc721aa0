//! The rows of the table: every operation, stopped at each of its steps, and what it changes.
//!
//! What a run changes is taken from the actions that it performs in the simulated cluster, and not
//! from its claims.

use std::collections::BTreeSet;

use crate::engine::Move;
use crate::journal::format;
use crate::model::{
    Action, Change, Choices, Claim, Departure, Done, Installer, Job, Journal, Kind, Milestone,
    NodeName, Note, Operation, Plan, Recovery, RunId, State, Task, TaskRecord, named,
};
use crate::model_check::fixture::{Fixture, holder};
use crate::model_check::parts::{NOW, bmc_address, name};
use crate::model_check::recovery::world;
use crate::model_check::setup::{Health, Replacement, Setup, Subject, Via};

pub const CONTROL_PLANE: &str = "the control plane";
pub const EVERYTHING: &str = "everything";

#[derive(Clone, Debug)]
pub enum Open {
    Run(Box<Journal>),
    Task(Box<TaskRecord>),
}

#[derive(Clone)]
pub struct Row {
    pub operation: Operation,
    /// The first is as it starts.
    pub stops: Vec<Open>,
    /// The names of the servers, pools and folders that it changes.
    pub changes: BTreeSet<String>,
}

fn changed_by(action: &Action, plan: &Plan) -> Vec<String> {
    use Action::*;
    let control_plane = plan.role.runs_etcd().then(|| CONTROL_PLANE.to_owned());
    let old = plan.old().map(|old| old.name.to_string());
    match action {
        PowerOff | ShutDown { .. } | PowerOn | StopEtcd(_) | RemoveMember { .. } | Evict(_) => {
            old.into_iter().chain(control_plane).collect()
        }
        CreateHost | CreateMachine | BootIso | StopNewServer | GoAhead(_) | CreateOnHub(_) => plan
            .successor()
            .map(|new| new.host.to_string())
            .into_iter()
            .chain(control_plane)
            .collect(),
        CreatePoolHost(n) | ConfigurePoolHost(n, _) => vec![plan.hosts()[*n].name.to_string()],
        // Of two runs that reserve a free host, the API server lets only one succeed.
        Take(hold)
            if matches!(
                hold.change,
                Change::ScaledDown { .. } | Change::Detached | Change::Cordoned
            ) =>
        {
            vec![hold.target.name.clone()]
        }
        GrowSet(own)
        | Shrink { owner: own, .. }
        | Grow { owner: own, .. }
        | ConfigureHost(own)
        | AssignHost { host: own, .. }
        | Deploy(own)
        | Cordon(own) => vec![own.name.clone()],
        DeleteOnHub(_) | KeepOff(_) | WriteCommit(_) | ChangeInstance(_) => old
            .into_iter()
            .chain(plan.hosted().map(|own| own.pool.name.clone()))
            .collect(),
        DeleteOld(own) if own.kind != Kind::Secret => vec![own.name.clone()],
        _ => Vec::new(),
    }
}

fn stopped(journal: &Journal) -> Open {
    let mut journal = journal.clone();
    if journal.state == State::Running {
        journal.let_go(State::Stopped, "interrupted", NOW);
    }
    Open::Run(journal.into())
}

fn walked(setup: Setup) -> Row {
    let mut run = Fixture::new(setup).start();
    let (mut stops, mut changes, mut last) = (Vec::new(), BTreeSet::new(), None);
    while !run.journal.state.over() {
        let position = (
            run.journal.finished.len(),
            run.journal.committed,
            run.journal.state,
        );
        if last.replace(position) != Some(position) {
            stops.push(stopped(&run.journal));
        }
        if run.journal.state == State::Maintenance {
            run.journal.note(Note::Done(Done::Maintenance), NOW);
            run.journal.take_over(holder(), NOW);
        }
        match run.decide() {
            Move::Act(permit) => changes.extend(changed_by(permit.action(), &run.journal.plan)),
            Move::Delegate => changes.extend(
                run.journal
                    .plan
                    .items()
                    .iter()
                    .map(|item| item.name.to_string()),
            ),
            _ => {}
        }
        run.tick();
    }
    assert_eq!(run.journal.state, State::Succeeded);
    Row {
        operation: setup.job.into(),
        stops,
        changes,
    }
}

/// For the jobs that the simulated cluster does not play. Each works on one live worker.
fn listed(job: Job) -> Row {
    let f = Fixture::new(Setup::LIVE_SET);
    let node = named(f.survey.facts.nodes.all().unwrap(), "worker-6").unwrap();
    let mut journal = Journal::open(f.delegated(Job::Drain).plan.unwrap(), holder(), NOW);
    if job == Job::RebuildStorage {
        let old = journal.plan.old().unwrap().clone();
        let choices = Choices {
            installer: Installer::Earlier(node.name()),
            ..Choices::of(Departure::Earlier(old))
        };
        journal.plan.work = choices.checked(node.role).unwrap();
    }
    let stops = (0..journal.plan.steps.count()).map(|count| {
        stopped(&Journal {
            finished: journal.plan.steps.iter().take(count).collect(),
            ..journal.clone()
        })
    });
    Row {
        operation: job.into(),
        stops: stops.collect(),
        changes: [node.meta.name.clone()].into(),
    }
}

fn task(task: Task, claims: Vec<Claim>, changes: String) -> Row {
    let record = TaskRecord::new(
        RunId::of(task.as_str(), NOW, "abcde"),
        task,
        claims,
        "operator".into(),
        NOW,
    );
    Row {
        operation: task.into(),
        stops: vec![Open::Task(record.into())],
        changes: [changes].into(),
    }
}

/// `master-2` is dead. It has got to the last of `milestones`.
pub fn recovery(restore: bool, milestones: &[Milestone]) -> Recovery {
    let mut plan = world::plan(3, restore, false);
    for (master, n) in plan.masters.iter_mut().zip(1..) {
        master.name = NodeName::trusted(name(n));
        master
            .server
            .iter_mut()
            .for_each(|server| server.bmc = bmc_address(n).parse().unwrap());
    }
    plan.survivor = Some(plan.masters[0].name.clone());
    let mut run = Recovery::open(plan, "operator".into(), NOW);
    milestones
        .iter()
        .for_each(|milestone| run.reach(NOW, milestone.clone()));
    run
}

pub fn milestones() -> [Milestone; 8] {
    let dead = NodeName::trusted(name(2));
    [
        Milestone::ApiStopped,
        Milestone::Rebuilding {
            dead: vec![dead.clone()],
            revision: 1,
        },
        Milestone::Serving { revision: 1 },
        Milestone::Rewritten(Box::default()),
        Milestone::ApiStarted,
        Milestone::TookOver,
        Milestone::TakenOut { master: dead },
        Milestone::Rejoined,
    ]
}

fn recovering(task: Task) -> Row {
    let all = milestones();
    let stop = |count| {
        Open::Task(TaskRecord::of_recovery(&recovery(task == Task::Restore, &all[..count])).into())
    };
    Row {
        operation: task.into(),
        stops: (0..=all.len()).map(stop).collect(),
        changes: [EVERYTHING.into()].into(),
    }
}

/// A new operation does not compile until it has its rows here.
pub fn rows(operation: Operation) -> Vec<Row> {
    let walk = |job, setups: &[Setup]| {
        setups
            .iter()
            .map(|setup| walked(setup.doing(job)))
            .collect()
    };
    let on_hosts = |kind, claims: fn(usize) -> Vec<Claim>| {
        [2, 6, 8].map(|n| task(kind, claims(n), name(n))).into()
    };
    fn address(n: usize) -> crate::model::BmcAddress {
        bmc_address(n).parse().unwrap()
    }
    match operation {
        Operation::Run(job) => match job {
            Job::Replace => walk(
                job,
                &[
                    Setup::DEAD_MASTER,
                    Setup::HEALTHY_MASTER.onto(Replacement::Spare),
                    Setup::SET_WORKER,
                    Setup::ISO_MASTER.onto(Replacement::NamedServer),
                    Setup::ISO_MASTER.subject(Subject::BareWorker),
                    Setup::HUB_MASTER,
                    Setup::SET_WORKER
                        .through(Via::Instance)
                        .onto(Replacement::NewServer),
                    Setup::HOSTED,
                    Setup::DEAD_MASTER
                        .subject(Subject::MachineWorker)
                        .onto(Replacement::NewServer),
                ],
            ),
            Job::RepairEtcd => walk(job, &[Setup::REPAIR]),
            Job::Remove => walk(job, &[Setup::LIVE_SET]),
            Job::Add => walk(job, &[Setup::ADD, Setup::ISO_ADD]),
            Job::Recycle => walk(job, &[Setup::LIVE_SET]),
            Job::TakeOut => walk(job, &[Setup::DEAD_MASTER, Setup::SET_WORKER]),
            Job::Maintain => walk(
                job,
                &[
                    Setup::HEALTHY_MASTER,
                    Setup::SET_WORKER.health(Health::Alive),
                ],
            ),
            Job::Drain | Job::RebuildStorage => vec![listed(job)],
        },
        Operation::Task(kind) => match kind {
            Task::Onboard | Task::Spare => {
                on_hosts(kind, |n| Claim::of_onboarding(&name(n), Some(address(n))))
            }
            Task::Rotate => on_hosts(kind, |n| Claim::of_rotation(&name(n), Some(address(n)))),
            Task::Forget => on_hosts(kind, |n| vec![Claim::Name(name(n))]),
            Task::Prune => vec![task(
                kind,
                vec![Claim::BackupFolder("folder-2".into())],
                "folder-2".into(),
            )],
            Task::Recover | Task::Restore => vec![recovering(kind)],
        },
    }
}

impl Row {
    /// The same operation started by someone else, with each text of `renames` replaced.
    pub fn again(&self, renames: &[(&str, &str)]) -> Self {
        let rename = |text: &str| {
            renames
                .iter()
                .chain(&[("abcde", "fghij")])
                .fold(text.to_owned(), |text, (old, new)| text.replace(old, new))
        };
        let first = match &self.stops[0] {
            Open::Run(journal) => Open::Run(
                format::read(&rename(&format::write(journal)))
                    .unwrap()
                    .into(),
            ),
            Open::Task(task) => Open::Task(
                serde_json::from_str(&rename(&serde_json::to_string(task).unwrap())).unwrap(),
            ),
        };
        Self {
            operation: self.operation,
            stops: vec![first],
            changes: self.changes.iter().map(|own| rename(own)).collect(),
        }
    }
}
