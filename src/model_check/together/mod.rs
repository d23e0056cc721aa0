//! Crosses every operation with every other, on the same node and on another, with the first
//! stopped at each of its steps.

pub mod operations;

use self::operations::{CONTROL_PLANE, EVERYTHING, Open, Row, milestones, recovery, rows};
use super::world::forbid;
use crate::domain::ledger::claims::Stage;
use crate::domain::recovery::guards::Scene;
use crate::domain::recovery::steps::next;
use crate::model::{
    Claim, Fact, Finding, Job, Journal, Milestone, Operation, Operations, Recovery, RecoveryAction,
    RecoveryFacts, State, Step, Task, Turn,
};
use crate::model_check::advice::{self, Command};
use crate::model_check::fixture::Fixture;
use crate::model_check::parts::NOW;
use crate::model_check::setup::Setup;

const ELSEWHERE: [(&str, &str); 9] = [
    ("machine-2", "machine-3"),
    ("machine-6", "machine-7"),
    ("master-2", "master-3"),
    ("bmc-2.", "bmc-3."),
    ("worker-6", "worker-7"),
    ("bmc-6.", "bmc-7."),
    ("spare-8", "spare-9"),
    ("bmc-8.", "bmc-9."),
    ("folder-2", "folder-3"),
];

fn table() -> Vec<Row> {
    let jobs = Job::ALL.iter().map(|job| Operation::Run(*job));
    let tasks = Task::ALL.iter().map(|task| Operation::Task(*task));
    jobs.chain(tasks).flat_map(rows).collect()
}

/// Starts `new`, or takes it up again, as the product does.
fn enter(open: &mut Operations, new: &Open) -> Result<(), Vec<Finding>> {
    match new {
        Open::Run(journal) => {
            let planned = open.obstacles_to_run(&journal.plan, Stage::Planning);
            open.runs.retain(|own| own.plan.run != journal.plan.run);
            open.runs.push((**journal).clone());
            // Two that have planned at the same moment must be told apart by the ledger alone.
            let claimed = open.claim_for_run(&journal.plan);
            assert_eq!(
                planned.is_empty(),
                claimed.is_ok(),
                "{planned:#?} {claimed:#?}"
            );
            claimed
        }
        Open::Task(task) => open.claim_for_task(task),
    }
}

/// Follows each command that a refusal has named.
fn follow_advice(open: &Operations, first: &Open, finding: &Finding) -> Result<(), String> {
    let all = advice::commands(&finding.next.to_string());
    if all.is_empty() {
        return Err(format!("no command is in {:?}", finding.next));
    }
    for command in all {
        match (first, command) {
            (
                Open::Run(journal),
                Command::Resume | Command::Done | Command::Abort | Command::Forget,
            ) => {
                advice::check_command(journal, command)?;
                enter(&mut open.clone(), first)
                    .map_err(|found| format!("it cannot be taken up: {found:#?}"))?;
            }
            (Open::Task(task), Command::Abort) if task.recovery.is_none() => {}
            (Open::Task(task), Command::Resume | Command::Start) if task.recovery.is_some() => {}
            (Open::Task(task), Command::Start) if task.task == Task::Rotate => {
                let (mut open, mut again) = (open.clone(), task.clone());
                again.run = crate::model::RunId::of("rotate", NOW, "again");
                open.claim_for_task(&again)
                    .map_err(|found| format!("the rotation cannot be repeated: {found:#?}"))?;
                if open.ledger.open_tasks().any(|own| own.run == task.run) {
                    return Err("the repeated rotation leaves the first open".into());
                }
            }
            _ => {
                return Err(format!(
                    "{:?} does not fit the open operation",
                    finding.next
                ));
            }
        }
    }
    Ok(())
}

/// What a recovery does with the run that it finds open.
fn take_over(restore: bool, keeps_servers: bool, journal: &Journal) -> Option<RecoveryAction> {
    let mut run = recovery(restore, &milestones()[..5]);
    run.plan.known.keeps_servers = keeps_servers;
    let mut cluster = Fixture::new(Setup::DEAD_MASTER).survey.facts;
    (cluster.health_checks, cluster.hosts) = (Fact::Absent, Fact::Absent);
    super::asserts::value(&mut cluster.etcd).members.truncate(1);
    super::asserts::value(&mut cluster.nodes).retain(|node| node.meta.name != "master-2");
    let facts = RecoveryFacts {
        now: NOW,
        api: Fact::Present("test".into()),
        cluster,
        stranded: Fact::Absent,
        open_runs: Fact::Present(vec![journal.clone()]),
        ..RecoveryFacts::default()
    };
    // Metal3 is held by then, and the dead master is not looked at.
    run.reach(
        NOW,
        Milestone::Unknown {
            master: run.dead()[0].clone(),
        },
    );
    loop {
        match next(Scene {
            run: &run,
            facts: &facts,
        })
        .1
        {
            Turn::Record(Milestone::TookOver) => return None,
            Turn::Record(milestone @ Milestone::Left { .. }) => run.reach(NOW, milestone),
            Turn::Act(permit) => return Some(permit.action().clone()),
            other => panic!("{other:?}"),
        }
    }
}

/// A recovery is let in beside a run that has stopped, so it has to leave nothing that could do harm.
fn check_take_over(task: Task, journal: &Journal) -> Result<(), &'static str> {
    let restore = task == Task::Restore;
    for keeps_servers in [false, restore] {
        let is_rewound = restore && !keeps_servers;
        let is_on_dead_master = journal.plan.subject() == "master-2";
        match take_over(restore, keeps_servers, journal) {
            Some(RecoveryAction::Close { .. }) => {}
            _ if is_rewound => return Err("a run that the backup has brought back stays open"),
            Some(RecoveryAction::Adopt { .. })
                if is_on_dead_master && !journal.new_node_has_joined() => {}
            Some(RecoveryAction::Adopt { .. })
                if journal.new_node_has_joined()
                    && journal
                        .plan
                        .new_name()
                        .is_some_and(|new| new.as_str() != "master-2") => {}
            Some(RecoveryAction::Adopt { .. })
                if journal.old_objects_are_deleted() && !journal.new_node_has_joined() => {}
            Some(RecoveryAction::Adopt { .. }) => {
                return Err("a run goes on that would replace a live master");
            }
            None if journal.plan.role.runs_etcd() => {
                return Err("a run on the control plane keeps a plan for the old etcd");
            }
            None if restore && !journal.committed && !journal.may_have_powered_off() => {
                return Err("a run stays open whose changes are all rewound");
            }
            None => {}
            Some(_) => return Err("it does something else first"),
        }
    }
    Ok(())
}

/// Whether `second` may work beside a recovery that has stopped.
fn fits_beside(first: &Recovery, second: &Row) -> bool {
    let is_on_master = second
        .changes
        .iter()
        .any(|own| own.starts_with("master-") || own == CONTROL_PLANE || own == EVERYTHING);
    let is_on_dead = second.changes.contains("master-2");
    first.has(&Milestone::TookOver)
        && match second.operation {
            _ if !is_on_master => true,
            // The recovery would start these runs itself.
            Operation::Run(Job::TakeOut | Job::Replace) if is_on_dead => true,
            // These repair a member, and etcd's own guards hold again.
            Operation::Run(Job::TakeOut | Job::Replace | Job::RepairEtcd) => {
                first.has(&Milestone::Rejoined)
            }
            Operation::Run(_) | Operation::Task(_) => false,
        }
}

/// Gives whether the second was refused, or else the harm.
fn cell(row: &Row, first: &Open, second: &Row) -> Result<bool, String> {
    let mut open = Operations::default();
    enter(&mut open, first).unwrap();
    let mut after = open.clone();
    if let Err(findings) = enter(&mut after, &second.stops[0]) {
        assert_eq!(after.ledger, open.ledger, "a refusal changes nothing");
        return findings
            .iter()
            .try_for_each(|finding| follow_advice(&open, first, finding))
            .map(|()| true);
    }
    let shared = Vec::from_iter(row.changes.intersection(&second.changes));
    match (first, second.operation) {
        (Open::Task(task), _) if let Some(recovery) = &task.recovery => {
            forbid(
                !fits_beside(recovery, second),
                "it starts beside a recovery",
            )?;
        }
        (Open::Run(journal), Operation::Task(task @ (Task::Recover | Task::Restore))) => {
            check_take_over(task, journal)?;
            // Until then the run may not go on.
            if enter(&mut after, first).is_ok() {
                return Err("the run can be resumed under the recovery".into());
            }
        }
        // A rotation is finished by a later one, and a recovery keeps both of its passwords.
        (Open::Task(task), Operation::Task(Task::Rotate | Task::Recover | Task::Restore))
            if task.task == Task::Rotate =>
        {
            let is_open = after.ledger.open_tasks().any(|own| own.run == task.run);
            if second.operation == Task::Rotate.into() && is_open != shared.is_empty() {
                return Err("two rotations share a host".into());
            }
        }
        _ if second.changes.contains(EVERYTHING) || !shared.is_empty() => {
            return Err(format!("both change {shared:?}"));
        }
        _ => {}
    }
    Ok(false)
}

/// Gives the numbers of cells that are refused and let in, or every harm.
fn cross(table: &[Row]) -> Result<[usize; 2], Vec<String>> {
    let seconds = Vec::from_iter(
        table
            .iter()
            .flat_map(|row| [row.again(&[]), row.again(&ELSEWHERE)]),
    );
    let (mut counts, mut harms) = ([0, 0], Vec::new());
    for row in table {
        for (number, first) in row.stops.iter().enumerate() {
            for second in &seconds {
                match cell(row, first, second) {
                    Ok(refused) => counts[usize::from(!refused)] += 1,
                    Err(harm) => harms.push(format!(
                        "{} {:?} at stop {number}, then {} {:?}: {harm}",
                        row.operation, row.changes, second.operation, second.changes
                    )),
                }
            }
        }
    }
    if harms.is_empty() {
        Ok(counts)
    } else {
        Err(harms)
    }
}

#[test]
fn each_pair_of_operations_is_refused_with_a_command_that_works_or_shares_nothing() {
    let [refused, let_in] = cross(&table())
        .unwrap_or_else(|harms| panic!("{} harms:\n{}", harms.len(), harms.join("\n")));
    println!("{refused} cells are refused, and {let_in} are let in");
    assert!(refused > 2000 && let_in > 2000, "{refused} {let_in}");
}

#[test]
fn the_table_finds_a_rotation_that_claims_too_little() {
    let mut table = [rows(Task::Rotate.into()), rows(Job::Maintain.into())].concat();
    for stop in table.iter_mut().flat_map(|row| &mut row.stops) {
        if let Open::Task(task) = stop {
            task.claims = vec![Claim::Slot("rotation".into())];
        }
    }
    let harms = cross(&table).unwrap_err();
    assert!(
        harms
            .iter()
            .any(|harm| harm.contains("then maintain") && harm.contains("both change")),
        "{harms:#?}"
    );
}

#[test]
fn a_restore_waits_for_a_run_that_is_being_driven() {
    let journal = Fixture::new(Setup::SET_WORKER)
        .start()
        .at(Step::Fence)
        .journal;
    assert_eq!(journal.state, State::Running);
    let open = Operations {
        driven: vec![journal.plan.run.clone()],
        runs: vec![journal],
        ..Operations::default()
    };
    let found = open.obstacles_to_task(Task::Restore, &[Claim::Cluster], Stage::Planning);
    super::asserts::mentions(&found[0].next, &["Ctrl-C"]);
}
