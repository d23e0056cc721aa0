//! The work that runs have left for a person.

use super::ui::wrap;
use crate::model::FollowUp;

pub fn left_to_do(all: &[FollowUp]) -> String {
    let Some(first) = all.first() else {
        return String::new();
    };
    let items = all.iter().map(|item| {
        wrap(
            "  - ",
            &format!("{} {}: {}", item.node, item.kind, item.text),
        )
    });
    let next = format!(
        "When one is done, dismiss it as in `replace-node dismiss {} {}`.",
        first.node, first.kind
    );
    format!(
        "Left to do:\n{}{}",
        String::from_iter(items),
        wrap("  ", &next)
    )
}
