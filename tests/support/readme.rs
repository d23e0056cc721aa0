//! The README's transcript is a run in the lab. `UPDATE_README=1` writes it again.

use super::Lab;
use crate::offline::Ran;

const START: &str = "$ replace-node cu-master2 --yes\n";

/// Without the lines that depend on timing: waits, and the warnings of degraded operators.
fn transcript(lab: &Lab, ran: &Ran) -> String {
    let (plan, progress) = ran.stderr.split_at(ran.stderr.find("[ 1/").unwrap());
    let plan = plan.split("warning [").next().unwrap();
    let steady = progress
        .lines()
        .filter(|line| line.starts_with('[') || line.contains(" done: "));
    let text = format!(
        "{plan}{}\n{}",
        steady.collect::<Vec<_>>().join("\n"),
        ran.stdout
    );
    let in_home = |word: &str| match word.split_once("/.local/") {
        Some((home, rest)) if home.starts_with(&lab.path("")) => format!("~/.local/{rest}"),
        _ => word.into(),
    };
    text.split(' ').map(in_home).collect::<Vec<_>>().join(" ")
}

/// Without the names, addresses and times that differ in each lab.
fn shape(text: &str) -> Vec<String> {
    let varies =
        |word: &&str| word.contains("test-cluster") || word.contains(|c: char| c.is_ascii_digit());
    text.lines()
        .map(|line| {
            line.split_whitespace()
                .filter(|word| !varies(word))
                .collect::<Vec<_>>()
                .join(" ")
        })
        .collect()
}

#[track_caller]
pub fn assert_readme_shows(lab: &Lab, ran: &Ran) {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/README.md");
    let (readme, now) = (std::fs::read_to_string(path).unwrap(), transcript(lab, ran));
    let (before, rest) = readme.split_once(START).unwrap();
    let (shown, after) = rest.split_once("```").unwrap();
    if std::env::var_os("UPDATE_README").is_some() {
        return std::fs::write(path, format!("{before}{START}{now}```{after}")).unwrap();
    }
    assert_eq!(
        shape(shown),
        shape(&now),
        "the README is out of date; run this test with UPDATE_README=1"
    );
}
