//! Searches every order of the recovery's turns, the masters' own, and one fault. The process may
//! be killed at any point: before an action, which changes nothing, or before it records one.

use std::collections::HashMap;

use super::world::{ALIVE, BROKEN, HUNG, Host, OFF, STOPPED, World, plan};
use crate::domain::recovery::guards::Scene;
use crate::domain::recovery::steps::{keep_off, next};
use crate::model::{ApiServer, Fact, Milestone, Power, Reach, RecoveryFacts, RecoveryPlan, Turn};

/// The worlds that the run's own turn leads to, or `None` if it has ended well.
fn own_turn(
    world: &World,
    plan: &RecoveryPlan,
    distort: fn(&mut RecoveryFacts),
) -> Result<Option<Vec<World>>, &'static str> {
    let (run, mut facts) = (world.journal(plan), world.facts(plan));
    distort(&mut facts);
    let mut world = world.clone();
    for permit in keep_off(Scene {
        run: &run,
        facts: &facts,
    }) {
        world = world.perform(permit.action(), plan)?.0;
    }
    let record = |mut world: World, milestone: Milestone| {
        world.milestones.retain(|earlier| *earlier != milestone);
        world.milestones.push(milestone);
        world
    };
    Ok(
        match next(Scene {
            run: &run,
            facts: &facts,
        })
        .1
        {
            Turn::Record(Milestone::ApiStarted) if world.held => None,
            Turn::Record(Milestone::Revived { .. }) if world.has_stopped_api() => {
                return Err("it ends with an API server stopped");
            }
            Turn::Record(Milestone::Revived { .. }) if world.old_quorum() => None,
            Turn::Record(Milestone::ApiStarted | Milestone::Revived { .. })
            | Turn::End(_)
            | Turn::Delegate(..)
            | Turn::Resume(_) => {
                return Err("it ends with no cluster");
            }
            Turn::Record(milestone) => Some(vec![record(world.clone(), milestone)]),
            Turn::Act(permit) => {
                let (after, milestone) = world.perform(permit.action(), plan)?;
                Some(Vec::from_iter(
                    milestone
                        .map(|milestone| record(after.clone(), milestone))
                        .into_iter()
                        .chain([after]),
                ))
            }
            Turn::Wait(_) | Turn::Blocked(_) => Some(vec![world]),
        },
    )
}

/// Gives the number of states, or the first harm.
fn search(
    hosts: &[Host],
    plan: &RecoveryPlan,
    distort: fn(&mut RecoveryFacts),
) -> Result<usize, String> {
    let mut states = vec![(World::of(hosts), false)];
    let mut numbers = HashMap::from([(states[0].clone(), 0)]);
    let (mut successors, mut can_end) = (Vec::<Vec<usize>>::new(), Vec::new());
    while let Some((world, faulted)) = states.get(successors.len()).cloned() {
        if world.old_quorum() && world.new_cluster() {
            return Err(format!("two clusters accept writes: {world:#?}"));
        }
        if world.is_unprotected(plan) {
            return Err(format!(
                "an API server runs before Metal3 is held: {world:#?}"
            ));
        }
        let own = own_turn(&world, plan, distort).map_err(|harm| format!("{harm}: {world:#?}"))?;
        can_end.push(own.is_none());
        let mut following = Vec::from_iter(
            own.into_iter()
                .flatten()
                .chain(world.turns())
                .map(|world| (world, faulted)),
        );
        following.extend(
            world
                .faults()
                .into_iter()
                .filter(|_| !faulted)
                .map(|world| (world, true)),
        );
        let number = |state: (World, bool)| {
            *numbers.entry(state.clone()).or_insert_with(|| {
                states.push(state);
                states.len() - 1
            })
        };
        successors.push(following.into_iter().map(number).collect());
    }
    // With no fault, an end can be reached from every state.
    let sound: Vec<_> = (0..states.len()).filter(|n| !states[*n].1).collect();
    while let Some(&n) = sound
        .iter()
        .rfind(|&&n| !can_end[n] && successors[n].iter().any(|&m| can_end[m] && !states[m].1))
    {
        can_end[n] = true;
    }
    match sound.iter().find(|n| !can_end[**n]) {
        Some(&n) => Err(format!("it is stuck: {:#?}", states[n].0)),
        None => Ok(states.len()),
    }
}

const FRESH: Host = Host { index: 2, ..ALIVE };
const STALE_AND_FRESH: [Host; 5] = [ALIVE, FRESH, BROKEN, BROKEN, OFF];

#[test]
fn no_order_of_events_forces_twice_forces_a_stale_member_or_leaves_two_clusters() {
    let three: [&[Host]; 5] = [
        &[ALIVE, HUNG, HUNG],
        &[ALIVE, BROKEN, BROKEN],
        &[ALIVE, STOPPED, BROKEN],
        &[ALIVE, OFF, BROKEN],
        &[
            STOPPED,
            Host {
                index: 2,
                ..STOPPED
            },
            OFF,
        ],
    ];
    let recoveries = three
        .into_iter()
        .chain([&STALE_AND_FRESH[..]])
        .flat_map(|hosts| [true, false].map(|restart| (hosts, plan(hosts.len(), false, restart))));
    let restores = [&[ALIVE; 3][..], three[0], three[2]].map(|hosts| (hosts, plan(3, true, false)));
    for (hosts, plan) in recoveries.chain(restores) {
        let states =
            search(hosts, &plan, |_| {}).unwrap_or_else(|harm| panic!("{harm}\nfrom {hosts:#?}"));
        assert!(states > 100, "{states}");
    }
}

#[test]
fn the_search_finds_the_harm_of_a_false_off_and_of_a_wrong_index() {
    let all_off = |facts: &mut RecoveryFacts| {
        for seen in &mut facts.masters {
            if let Fact::Present(status) = &mut seen.server {
                status.power = Power::Off;
            }
        }
    };
    let booting = Host { up: false, ..ALIVE };
    let harm = search(&[ALIVE, booting, booting], &plan(3, false, false), all_off).unwrap_err();
    assert!(harm.starts_with("two clusters"), "{harm}");
    let reversed = |facts: &mut RecoveryFacts| {
        facts
            .masters
            .iter_mut()
            .flat_map(|seen| &mut seen.member)
            .for_each(|member| member.index = 9 - member.index)
    };
    assert!(
        search(&STALE_AND_FRESH, &plan(5, false, false), reversed)
            .unwrap_err()
            .starts_with("a stale member")
    );
}

#[test]
fn the_search_finds_the_harm_of_an_api_server_that_only_seems_stopped() {
    let stopped = |facts: &mut RecoveryFacts| {
        for seen in &mut facts.masters {
            if let Reach::Up(report) = &mut seen.reach {
                report.api = ApiServer::Stopped;
            }
        }
    };
    let harm = search(&[ALIVE; 3], &plan(3, true, false), stopped).unwrap_err();
    assert!(harm.starts_with("an API server runs before"), "{harm}");
}
