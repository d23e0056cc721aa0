//! A loss of data, which blocks a run until the operator has accepted it by name.

use crate::model::{Code, Finding, Waivers};
use itertools::Itertools;

/// A blocker unless the loss of each of `names` is accepted.
pub fn loss(
    code: Code,
    names: Vec<String>,
    evidence: String,
    cure: &str,
    waivers: &Waivers,
) -> Finding {
    let open = names
        .iter()
        .filter(|name| !waivers.accepts_loss(name))
        .collect_vec();
    let flag = match open.len() {
        1..=5 => format!("--accept-data-loss={}", open.iter().join(",")),
        _ => "--accept-data-loss".into(),
    };
    let accepted = open.is_empty();
    Finding {
        losses: names,
        ..Finding::blocker(code, evidence, cure)
    }
    .unless_waived(accepted, &flag)
}
