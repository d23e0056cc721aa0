//! Shows a step only the facts that it declares and the objects that concern it, as the observer does.

use std::collections::BTreeSet;

use crate::model::{Fact, Facts, Journal, Object, Read, Reads, Situation};
use crate::run::{self, Goal, Watched};

/// Takes out the objects that are not named, and gives the means to put them back in their places.
fn hide<T: Object>(
    fact: &mut Fact<Vec<T>>,
    names: &Option<BTreeSet<String>>,
) -> impl FnOnce(&mut Fact<Vec<T>>) + use<T> {
    let mut hidden = Vec::new();
    if let (Fact::Present(all), Some(names)) = (fact, names) {
        for index in (0..all.len()).rev() {
            if !names.contains(&all[index].meta().name) {
                hidden.push((index, all.remove(index)));
            }
        }
    }
    move |fact| {
        if let Fact::Present(all) = fact {
            hidden
                .into_iter()
                .rev()
                .for_each(|(index, one)| all.insert(index, one));
        }
    }
}

/// Lends `ask` what a run would see of `all`. Moving facts there and back saves a copy.
pub fn show<T>(
    journal: &Journal,
    goal: Goal,
    all: &mut Facts,
    ask: impl FnOnce(&mut Facts, &Reads) -> T,
) -> T {
    let s = Situation::new(journal, all);
    let (reads, only) = (run::reads(s, goal), Watched::of(s));
    if reads.contains(&Read::AllNodes) {
        all.all_nodes = all.nodes.clone();
    }
    let mut seen = Facts {
        now: all.now,
        ..Facts::default()
    };
    reads.iter().for_each(|read| all.swap(*read, &mut seen));
    let nodes = hide(&mut seen.nodes, &only.nodes);
    let hosts = hide(&mut seen.hosts, &only.hosts);
    let machines = hide(&mut seen.machines, &only.machines);
    let secrets = hide(&mut seen.host_secrets, &only.host_secrets);
    let answer = ask(&mut seen, &reads);
    nodes(&mut seen.nodes);
    hosts(&mut seen.hosts);
    machines(&mut seen.machines);
    secrets(&mut seen.host_secrets);
    reads.iter().for_each(|read| all.swap(*read, &mut seen));
    answer
}
