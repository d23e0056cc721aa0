//! Which operations may be open together.

use crate::model::{
    Advice, Claim, Code, Command, Finding, Journal, Operations, Plan, RunClaims, State, Task,
    TaskRecord, all_of,
};

fn finish_or_end(finish: String, end: String) -> Advice {
    advice![
        "Finish it with ",
        Command::Other(finish),
        ", or end it with ",
        Command::Other(end),
        "."
    ]
}

/// The finding for an operation that needs what the run `open` has.
pub fn run_in_progress(open: &Journal) -> Finding {
    let (plan, subject) = (&open.plan, open.plan.subject());
    let evidence = format!(
        "Run {} ({}), started by {}, is {} at \"{}\".",
        plan.run,
        plan.title(),
        open.started_by,
        open.standing(),
        open.step().title()
    );
    let finish = match open.state {
        State::Maintenance => format!("maintain {subject} --done"),
        _ => format!("resume {subject}"),
    };
    let forget = if open.abort_closes() { "" } else { " --forget" };
    let next = finish_or_end(finish, format!("abort {subject}{forget}"));
    Finding::blocker(Code::RunInProgress, evidence, next)
}

/// The same for a task.
pub fn task_in_progress(open: &TaskRecord) -> Finding {
    let run = &open.run;
    let evidence = format!(
        "Run {run} ({}), started by {}, is {}.",
        open.title(),
        open.started_by,
        open.state
    );
    let next = match (&open.lease, open.task) {
        (Some(lease), _) => format!(
            "{} is driving this run. Wait until it has ended; `replace-node status` shows it. If that process has died, this is noticed within {} seconds.",
            lease.holder.who, lease.holder.lease_seconds).into(),
        (None, Task::Recover | Task::Restore) => finish_or_end(format!("resume {run}"), "recover --abandon".into()),
(None, Task::Rotate) => finish_or_end(format!("rotate-bmc-password {}", Vec::from_iter(open.names()).join(" ")), format!("abort {run}")),
(None, Task::Onboard | Task::Spare | Task::Forget | Task::Prune) => advice!["End it with ", Command::Other(format!("abort {run}")), "."],
};
    Finding::blocker(Code::RunInProgress, evidence, next)
}

fn any_excluded(wanted: &[Claim], held: &[Claim]) -> bool {
    wanted
        .iter()
        .any(|claim| held.iter().any(|other| claim.is_excluded_by(other)))
}

/// When a request is compared with the open runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// Every open journal counts.
    Planning,
    /// A journal that has neither begun nor taken its claims does not count. So of two runs that
    /// start together, the first to write the ledger goes on.
    Claiming,
}

impl Operations {
    fn entry(&self, run: &Journal) -> Option<&RunClaims> {
        self.ledger
            .runs
            .iter()
            .find(|entry| entry.run == run.plan.run)
    }

    /// A run that has begun keeps its plan's claims even if the ledger has lost them.
    fn claims_of(&self, run: &Journal, stage: Stage) -> Vec<Claim> {
        let entered = self.entry(run).map(|entry| entry.claims.clone());
        let planned = (stage == Stage::Planning || run.has_begun()).then(|| run.plan.claims());
        entered.into_iter().chain(planned).flatten().collect()
    }

    fn unfinished(&self) -> impl Iterator<Item = &Journal> {
        self.runs.iter().filter(|run| !run.state.over())
    }

    /// What cannot be read may hold any of `wanted`.
    fn unreadable(&self, wanted: &[Claim]) -> Vec<Finding> {
        let blocking = self.damaged.iter().filter(|record| {
            let entered = self
                .ledger
                .runs
                .iter()
                .find(|entry| Some(&entry.run) == record.run.as_ref());
            entered.is_some_and(|entry| any_excluded(wanted, &entry.claims))
                || record
                    .slot
                    .iter()
                    .any(|slot| any_excluded(wanted, &[Claim::Slot(slot.clone())]))
        });
        self.damaged_ledger
            .iter()
            .chain(blocking)
            .map(|record| record.finding(true))
            .collect()
    }

    /// Why the run of `plan` may not start, or go on.
    pub fn obstacles_to_run(&self, plan: &Plan, stage: Stage) -> Vec<Finding> {
        let own = self.runs.iter().find(|run| run.plan.run == plan.run);
        let held = own
            .map(|own| self.claims_of(own, Stage::Claiming))
            .unwrap_or_default();
        let mut wanted = plan.claims();
        wanted.retain(|claim| !held.contains(claim));
        let is_related = |other: &Plan| {
            other.run == plan.run
                || Some(&other.run) == plan.parent.as_ref()
                || other.parent.as_ref() == Some(&plan.run)
        };
        let runs = self.unfinished().filter(|other| {
            !is_related(&other.plan) && any_excluded(&wanted, &self.claims_of(other, stage))
        });
        let tasks = self
            .ledger
            .open_tasks()
            .filter(|task| match &task.recovery {
                Some(recovery) => {
                    recovery.bars(plan)
                        || (!plan.is_on_master() && any_excluded(&wanted, &task.claims))
                }
                None => any_excluded(&wanted, &task.claims),
            });
        // A recovery decides the order of the runs that it needs, so it is named first.
        let mut found = Vec::from_iter(tasks.map(task_in_progress));
        found.extend(self.unreadable(&wanted));
        if found.is_empty() {
            found.extend(runs.map(run_in_progress));
        }
        found
    }

    /// Why `task` may not start with the claims `wanted`.
    pub fn obstacles_to_task(&self, task: Task, wanted: &[Claim], stage: Stage) -> Vec<Finding> {
        // A recovery takes over whatever has stopped, and a rotation finishes an earlier one.
        let is_recovery = matches!(task, Task::Recover | Task::Restore);
        let takes_over = |other: &TaskRecord| {
            other.lease.is_none()
                && other.task == Task::Rotate
                && (is_recovery || task == Task::Rotate)
        };
        let tasks = self
            .ledger
            .open_tasks()
            .filter(|other| !takes_over(other) && any_excluded(wanted, &other.claims));
        let runs = self.unfinished().filter(|other| {
            (!is_recovery || self.driven.contains(&other.plan.run))
                && any_excluded(wanted, &self.claims_of(other, stage))
        });
        let running = |other: &Journal| {
            match is_recovery {
            true => Finding {
                next: "Wait until it has ended, or stop its process with Ctrl-C. Then give this command again.".into(),
                ..run_in_progress(other)
            },
            false => run_in_progress(other),
        }
        };
        let mut found = Vec::from_iter(tasks.map(task_in_progress));
        found.extend(self.unreadable(wanted));
        if found.is_empty() {
            found.extend(runs.map(running));
        }
        found
    }

    /// Enters the claims of `plan`, whose journal exists.
    pub fn claim_for_run(&mut self, plan: &Plan) -> Result<(), Vec<Finding>> {
        refuse_for(self.obstacles_to_run(plan, Stage::Claiming))?;
        let entry = RunClaims {
            run: plan.run.clone(),
            claims: plan.claims(),
        };
        match self.ledger.runs.iter_mut().find(|own| own.run == plan.run) {
            Some(own) => *own = entry,
            None => self.ledger.runs.push(entry),
        }
        Ok(())
    }

    pub fn claim_for_task(&mut self, task: &TaskRecord) -> Result<(), Vec<Finding>> {
        // It is there already if the reply to an earlier write was lost.
        if self.ledger.tasks.iter().any(|own| own.run == task.run) {
            return Ok(());
        }
        refuse_for(self.obstacles_to_task(task.task, &task.claims, Stage::Claiming))?;
        let stopped = |other: &&mut TaskRecord| {
            other.ended.is_none() && other.lease.is_none() && other.task == task.task
        };
        for earlier in self.ledger.tasks.iter_mut().filter(stopped) {
            let taken = all_of(
                earlier
                    .names()
                    .filter(|name| task.names().any(|own| own == *name)),
            );
            earlier.results.extend(
                (!taken.is_empty()).then(|| format!("run {} has taken over {taken}", task.run)),
            );
            if earlier
                .names()
                .all(|name| task.names().any(|own| own == name))
            {
                earlier.end(State::Stopped, task.started);
            } else {
                earlier.claims.retain(|claim| !task.claims.contains(claim));
            }
        }
        self.ledger.tasks.push(task.clone());
        Ok(())
    }
}

fn refuse_for(obstacles: Vec<Finding>) -> Result<(), Vec<Finding>> {
    if obstacles.is_empty() {
        Ok(())
    } else {
        Err(obstacles)
    }
}
