//! Searches every order of the run's moves, the controllers' turns, an abort and two faults. The
//! process may be killed at any point: after it has stored an intent, or before it stores a result.

use std::collections::HashMap;

use super::scene::{OLD, Scene};
use super::world::{Case, Harm, World};
use crate::engine::{Move, next};
use crate::model::{Guard, Job, Journal, Situation, State, TAKEN_OUT};
use crate::model_check::check::documented_states;
use crate::model_check::fixture::holder;
use crate::model_check::parts::{NOW, name};
use crate::model_check::sight;
use crate::run::Goal;

const FAULTS: u8 = 2;

pub const DEAD_MASTER: Case = Case {
    job: Job::Replace,
    is_control_plane: true,
    is_alive: false,
    is_metal3: true,
    uses_spare: false,
    has_hook: true,
};
pub const DEAD_WORKER: Case = Case {
    is_control_plane: false,
    has_hook: false,
    ..DEAD_MASTER
};
pub const LIVE_MASTER: Case = Case {
    is_alive: true,
    ..DEAD_MASTER
};
const REMOVED: Case = Case {
    job: Job::Remove,
    ..DEAD_WORKER
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Point {
    world: World,
    journal: usize,
    is_aborting: bool,
    faults: u8,
}

struct Search {
    scene: Scene,
    journals: Vec<Journal>,
    known: HashMap<String, usize>,
    moves: HashMap<(World, usize, bool), Move>,
}

pub fn start(case: Case) -> (Scene, Journal) {
    let mut scene = Scene::new(case);
    let assessment = scene.assess(&World::new(case), |_, _| {});
    let plan = assessment
        .cleared()
        .unwrap_or_else(|| panic!("{:?}", assessment.findings))
        .plan()
        .clone();
    scene.run = plan.run.clone();
    (scene, Journal::open(plan, holder(), NOW))
}

impl Search {
    /// Journals that differ only in their entries lead to the same moves.
    fn number(&mut self, mut journal: Journal) -> usize {
        journal.entries.clear();
        let Journal {
            state,
            finished,
            holds,
            committed,
            backup,
            evicting,
            done,
            marks,
            ..
        } = &journal;
        let key = format!(
            "{state:?}{finished:?}{holds:?}{committed}{}{}{done:?}{marks:?}",
            backup.is_some(),
            evicting.len()
        );
        *self.known.entry(key).or_insert_with(|| {
            self.journals.push(journal);
            self.journals.len() - 1
        })
    }

    fn decide(&mut self, at: Point) -> Move {
        let (journal, goal) = (
            &self.journals[at.journal],
            if at.is_aborting {
                Goal::Abort
            } else {
                Goal::Finish
            },
        );
        let decide = || {
            sight::show(
                journal,
                goal,
                &mut self.scene.facts(&at.world),
                |facts, _| next(Situation::new(journal, facts), goal),
            )
        };
        self.moves
            .entry((at.world, at.journal, at.is_aborting))
            .or_insert_with(decide)
            .clone()
    }

    /// Where the run's own move leads. The first point is the one with no kill.
    fn own_move(&mut self, at: Point) -> Result<Vec<Point>, Harm> {
        let (chosen, case, mut journal) = (
            self.decide(at),
            self.scene.case,
            self.journals[at.journal].clone(),
        );
        match &chosen {
            Move::Blocked(_) if at.faults == 0 => {
                return Err("the run is blocked, and no fault explains it");
            }
            Move::Wait(_) | Move::Blocked(_) | Move::Delegate => return Ok(Vec::new()),
            // A run that is committed is only suspended, and is resumed later.
            Move::Done(..) if at.is_aborting && journal.committed => {
                return Ok(vec![Point {
                    is_aborting: false,
                    ..at
                }]);
            }
            Move::Done(..) if at.is_aborting => journal.state = State::Aborted,
            Move::Done(..) | Move::Record(_) | Move::Act(_) => chosen.record(&mut journal, NOW),
        }
        if journal.state.over() {
            at.world.check_closed()?;
        }
        if journal.state == State::Succeeded {
            at.world.check_success(case)?;
        }
        let stored = Point {
            journal: self.number(journal.clone()),
            ..at
        };
        let Move::Act(permit) = &chosen else {
            return Ok(vec![stored]);
        };
        let (world, note) = at.world.perform(permit.action(), &name(OLD), case)?;
        note.into_iter().for_each(|note| journal.note(note, NOW));
        Ok(vec![
            Point {
                world,
                journal: self.number(journal),
                ..at
            },
            Point { world, ..stored },
            stored,
        ])
    }
}

/// Gives the number of states, or the first harm with the way to it.
fn search(case: Case) -> Result<usize, String> {
    let (scene, journal) = start(case);
    let mut own = Search {
        scene,
        journals: Vec::new(),
        known: HashMap::new(),
        moves: HashMap::new(),
    };
    let first = Point {
        world: World::new(case),
        journal: own.number(journal),
        is_aborting: false,
        faults: 0,
    };
    let (mut points, mut numbers) = (vec![(first, 0)], HashMap::from([(first, 0)]));
    let (mut sources, mut successes, mut done) = (vec![Vec::new()], Vec::new(), 0);
    while let Some(&(at, _)) = points.get(done) {
        let state = own.journals[at.journal].state;
        let following = at.world.turns(case).and_then(|turns| {
            let mut all = Vec::from_iter(turns.into_iter().map(|world| Point { world, ..at }));
            if !state.over() {
                all.extend(own.own_move(at)?);
                all.push(Point {
                    is_aborting: !at.is_aborting,
                    ..at
                });
                all.extend(
                    at.world
                        .faults(case)
                        .into_iter()
                        .filter(|_| at.faults < FAULTS)
                        .map(|world| Point {
                            world,
                            faults: at.faults + 1,
                            ..at
                        }),
                );
            }
            Ok(all)
        });
        let following = following.map_err(|harm| {
            let way = std::iter::successors(Some(done), |&n| (n > 0).then(|| points[n].1));
            let lines = way.map(|n| {
                format!(
                    "{} {:?}\n",
                    own.journals[points[n].0.journal].step(),
                    points[n].0.world
                )
            });
            format!("{harm}, newest first:\n{}", lines.collect::<String>())
        })?;
        for point in following {
            let number = *numbers.entry(point).or_insert_with(|| {
                points.push((point, done));
                sources.push(Vec::new());
                points.len() - 1
            });
            if point.faults == 0 && !point.is_aborting {
                sources[number].push(done);
            }
        }
        successes.extend((state == State::Succeeded && at.faults == 0).then_some(done));
        done += 1;
    }
    // With no fault, every run that is open can still succeed.
    let mut can_succeed = vec![false; points.len()];
    while let Some(n) = successes.pop() {
        if !std::mem::replace(&mut can_succeed[n], true) {
            successes.extend(&sources[n]);
        }
    }
    let is_stuck = |(n, (at, _)): &(usize, &(Point, usize))| {
        at.faults == 0 && !can_succeed[*n] && !own.journals[at.journal].state.over()
    };
    match points.iter().enumerate().find(is_stuck) {
        Some((_, (at, _))) => Err(format!(
            "it is stuck at {}: {:?}",
            own.journals[at.journal].step(),
            at.world
        )),
        None => Ok(points.len()),
    }
}

macro_rules! cases {
    ($($name:ident: $case:expr,)*) => {$(
        #[test]
        fn $name() {
            let states = search($case).unwrap_or_else(|harm| panic!("{harm}"));
            println!("{}: {states} states", stringify!($name));
            assert!(states >= documented_states(stringify!($name)), "{states}");
        }
    )*};
}

cases! {
    dead_control_plane_node: DEAD_MASTER,
    dead_control_plane_node_remediated: Case { has_hook: false, ..DEAD_MASTER },
    live_control_plane_node: LIVE_MASTER,
    dead_pool_worker_on_spare: Case { uses_spare: true, ..DEAD_WORKER },
    dead_tinkerbell_worker: Case { is_metal3: false, ..DEAD_WORKER },
    live_pool_worker: Case { is_alive: true, ..DEAD_WORKER },
    dead_pool_worker_removed: REMOVED,
}

#[test]
fn the_search_finds_the_harm_of_each_missing_guard() {
    for (guard, case, harm) in [
        (
            Guard::NotReleased,
            DEAD_WORKER,
            "has released is powered off",
        ),
        (
            Guard::RightServer,
            DEAD_WORKER,
            "another server is powered off",
        ),
        (Guard::TargetDown, DEAD_WORKER, "powered off undrained"),
        (Guard::BackedUp, LIVE_MASTER, "before the backup"),
        (Guard::Quorum, LIVE_MASTER, "quorum is lost"),
        (
            Guard::Spared,
            LIVE_MASTER,
            "a second control-plane node is away",
        ),
        (Guard::OnlyChoice, REMOVED, "may delete another Machine"),
    ] {
        TAKEN_OUT.set(Some(guard));
        let found = search(case);
        TAKEN_OUT.set(None);
        assert!(
            found.as_ref().is_err_and(|found| found.contains(harm)),
            "{guard:?}: {found:?}"
        );
    }
}
