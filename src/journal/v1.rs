//! Reads a journal of format 1, which had a position in a list of steps, and sentences in place of
//! data. This is the only code that reads meaning out of English.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::{About, Advice, Command, Done, Entry, Mark, NodeName, Phase, Step, Time};

#[derive(Deserialize)]
struct Changed {
    plan: Plan,
    cursor: usize,
    #[serde(default)]
    done: Vec<String>,
    #[serde(default)]
    marks: BTreeSet<Mark>,
    finding: Option<Finding>,
    entries: Vec<Entry>,
}

#[derive(Deserialize)]
struct Plan {
    steps: Vec<Step>,
    etcd: Option<Value>,
}

#[derive(Deserialize)]
struct Finding {
    next: String,
}

fn done(text: &str) -> Done {
    match text.splitn(6, ' ').collect::<Vec<_>>()[..] {
        ["call", "the", phase, "hook", "for", node] => Done::Hook(
            if phase == "before" {
                Phase::Before
            } else {
                Phase::After
            },
            (node != "the run").then(|| node.into()),
        ),
        ["maintenance", "done"] => Done::Maintenance,
        ["linked", volume] => Done::Linked(volume.into()),
        ["gone", volume] => Done::DiskGone(volume.into()),
        ["healthy", time] => Done::CephHealthy(Time::parse(time).unwrap_or_default()),
        ["made", node] => Done::Made(NodeName::trusted(node)),
        _ => Done::Node(NodeName::trusted(text)),
    }
}

fn marks_shown(entries: &[Entry]) -> BTreeSet<Mark> {
    let endings = [
        (" to go first", Mark::Delete),
        (" to be remediated", Mark::Remediate),
        (" from being chosen again", Mark::Quarantine),
    ];
    let shown = |(ending, mark)| {
        entries
            .iter()
            .any(|entry| entry.text.ends_with::<&str>(ending))
            .then_some(mark)
    };
    endings.into_iter().filter_map(shown).collect()
}

/// Finds the commands for the run among the parts that are in backquotes.
fn advice(next: &str) -> Advice {
    let part = |(index, text): (usize, &str)| match Vec::from_iter(text.split(' '))[..] {
        _ if index % 2 == 0 => Advice::from(text),
        ["replace-node", "abort"] => Command::Abort.into(),
        ["replace-node", "abort", "--forget"] => Command::Forget.into(),
        ["replace-node", "maintain", node, "--done"] => {
            Command::EndMaintenance(NodeName::trusted(node)).into()
        }
        ["replace-node", "resume", ref flags @ ..]
            if flags.first().is_none_or(|flag| flag.starts_with("--")) =>
        {
            Command::Resume(flags.iter().flat_map(|flag| [" ", flag]).collect()).into()
        }
        _ => format!("`{text}`").into(),
    };
    match next.matches('`').count() % 2 {
        0 => next
            .split('`')
            .enumerate()
            .map(part)
            .fold(Advice::default(), Advice::and),
        _ => next.into(),
    }
}

/// Turns the JSON of format 1 into that of format 2.
pub fn migrate(raw: &mut Value) -> Result<(), serde_json::Error> {
    let mut old = Changed::deserialize(&*raw)?;
    let mut finished = Vec::from_iter(old.plan.steps.iter().copied().take(old.cursor));
    // The deletion of a master ended with the wait for the rollout.
    for steps in [&mut old.plan.steps, &mut finished] {
        if let (Some(index), Some(_)) = (
            steps.iter().position(|step| *step == Step::DeleteOld),
            &old.plan.etcd,
        ) {
            steps.insert(index + 1, Step::AwaitRollout);
        }
    }
    for entry in &mut old.entries {
        let is_hold = ["take hold: ", "release hold: "]
            .iter()
            .any(|start| entry.text.starts_with(start));
        entry.about = is_hold.then_some(About::Hold);
    }
    raw["plan"]["steps"] = json!(old.plan.steps);
    raw["finished"] = json!(finished);
    raw["done"] = json!(Vec::from_iter(old.done.iter().map(|text| done(text))));
    raw["marks"] = json!(&old.marks | &marks_shown(&old.entries));
    raw["advice"] =
        json!(advice(&old.finding.map(|finding| finding.next).unwrap_or_default()).parts());
    raw["peerNetwork"] = raw["neighbour"].take();
    raw["entries"] = json!(old.entries);
    Ok(())
}
