//! How long a plan will take: from this cluster's earlier runs, or else from typical figures.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use crate::model::{Batch, Job, Journal, Plan, State, Step, minutes};

/// From a master's new Node to its vote, and then until the rollouts have ended.
const MASTER_SETTLES: Duration = minutes(17);

#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Estimate {
    /// It is less than the sum of the steps if they overlap.
    pub seconds: u64,
    pub step_seconds: BTreeMap<Step, u64>,
    /// How many runs it is made from. With none, it is made from typical figures.
    pub earlier_runs: usize,
}

fn median(values: impl Iterator<Item = Duration>) -> Option<Duration> {
    let mut values = Vec::from_iter(values);
    values.sort();
    values.get(values.len() / 2).copied()
}

fn has_warm_spare(plan: &Plan) -> bool {
    plan.successor()
        .is_some_and(|new| new.spare.is_some() && !new.inspects_again)
}

fn typical(plan: &Plan, step: Step) -> Duration {
    match step {
        Step::CreateHost if has_warm_spare(plan) => Step::Check.declared().typical,
        // Writing the disk from virtual media takes longer than Metal3 needs.
        Step::Install if plan.iso().is_some() => minutes(6),
        // The discovery image boots first.
        Step::Install if plan.hub().is_some() => minutes(20),
        Step::Finish if plan.etcd().is_some() && !plan.adds_member_first() => MASTER_SETTLES,
        Step::Reboot => Duration::from_secs(
            plan.old()
                .and_then(|old| old.reboot_seconds)
                .unwrap_or_default(),
        ),
        step => step.declared().typical,
    }
}

fn all_nodes(batch: &Batch, earlier: &[&Journal]) -> Duration {
    let each = |is_master| {
        let own = earlier
            .iter()
            .filter(|run| run.plan.role.runs_etcd() == is_master);
        median(own.map(|run| run.last_entry().since(run.started))).unwrap_or(minutes(
            match batch.each {
                Job::Replace if is_master => 57,
                Job::Replace => 41,
                _ => 5,
            },
        )) + Duration::from_secs(batch.delay_seconds)
    };
    let count = |wanted: fn(&crate::model::Item) -> bool| {
        batch.nodes.iter().filter(|item| wanted(item)).count()
    };
    let (masters, storage) = (
        count(|item| item.role.runs_etcd()),
        count(|item| !item.role.runs_etcd() && item.has_ceph),
    );
    let rounds = (batch.nodes.len() - masters)
        .div_ceil(batch.max_unavailable.max(1))
        .max(storage);
    let times = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
    each(true)
        .saturating_mul(times(masters))
        .saturating_add(each(false).saturating_mul(times(rounds)))
}

impl Estimate {
    /// `past` are finished runs. Only those that succeeded with no interruption count.
    pub fn of(plan: &Plan, past: &[Journal]) -> Self {
        let kind = |plan: &Plan| {
            (
                plan.job(),
                plan.role.runs_etcd(),
                plan.drains(),
                has_warm_spare(plan),
                plan.iso().is_some(),
                plan.hub().is_some(),
            )
        };
        let is_alike = |other: &Plan| match plan.batch() {
            Some(batch) => other.parent.is_some() && other.job() == batch.each,
            None => kind(other) == kind(plan),
        };
        let earlier =
            Vec::from_iter(past.iter().filter(|run| {
                run.state == State::Succeeded && run.epoch == 1 && is_alike(&run.plan)
            }));
        let (mut estimate, mut ends) = (
            Self {
                earlier_runs: earlier.len(),
                ..Self::default()
            },
            BTreeMap::new(),
        );
        for own in plan.steps.planned() {
            let spans = earlier
                .iter()
                .flat_map(|run| run.spans())
                .filter(|(step, ..)| *step == own.step && *step != Step::Reboot);
            let length = match plan.batch().filter(|_| own.step == Step::WorkThrough) {
                Some(batch) => all_nodes(batch, &earlier),
                None => median(spans.map(|(_, began, ended)| ended.since(began)))
                    .unwrap_or(typical(plan, own.step)),
            };
            let start = own
                .after
                .iter()
                .filter_map(|step| ends.get(step))
                .max()
                .copied()
                .unwrap_or(0u64);
            let end = start.saturating_add(length.as_secs());
            ends.insert(own.step, end);
            estimate.step_seconds.insert(own.step, length.as_secs());
            estimate.seconds = estimate.seconds.max(end);
        }
        estimate
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Time;
    use crate::model_check::fixture::Fixture;
    use crate::model_check::setup::{Replacement, Setup};

    fn plan(setup: Setup) -> Plan {
        Fixture::new(setup).plan()
    }

    #[test]
    fn typical_figures_allow_for_a_warm_spare_and_for_steps_that_overlap() {
        let of = |onto| Estimate::of(&plan(Setup::DEAD_MASTER.onto(onto)), &[]);
        let (same, named, warm) = (
            of(Replacement::SameServer),
            of(Replacement::NamedServer),
            of(Replacement::Spare),
        );
        assert_eq!((same.seconds / 60, same.earlier_runs), (55, 0));
        assert_eq!(same.seconds, same.step_seconds.values().sum::<u64>());
        assert!(named.seconds < named.step_seconds.values().sum::<u64>());
        assert!(warm.seconds + 19 * 60 < same.seconds);
    }

    #[test]
    fn only_a_run_of_the_same_kind_that_was_not_interrupted_counts() {
        let mut earlier = Fixture::new(Setup::DEAD_MASTER).start().journal;
        for (index, step) in (1..).zip(earlier.plan.steps.clone().iter()) {
            earlier.finish(step, String::new(), Time(earlier.started.0 + index * 7));
        }
        let (master, past) = (
            plan(Setup::DEAD_MASTER),
            [
                earlier.clone(),
                Journal {
                    epoch: 2,
                    ..earlier
                },
            ],
        );
        let estimate = Estimate::of(&master, &past);
        assert_eq!(
            (estimate.earlier_runs, estimate.seconds),
            (1, 7 * master.steps.count() as u64)
        );
        assert_eq!(
            Estimate::of(&plan(Setup::SET_WORKER), &past).earlier_runs,
            0
        );
    }
}
