//! First contact with clusters as they really are: untidy, and with data to lose.

mod controllers;
mod harm;
mod replay;
mod telco;

use serde_json::Value;

use crate::support::Lab;

/// Runs `check`, which must say yes for every node, and gives each finding as `NODE CODE`.
#[track_caller]
fn check(lab: &Lab, options: &[&str], nodes: usize) -> Vec<String> {
    let report = lab
        .changes_nothing(&[&["check", "-o", "json"], options].concat(), 0, &[])
        .json();
    let verdicts = report["nodes"].as_array().unwrap();
    assert_eq!(
        verdicts
            .iter()
            .filter(|node| node["replaceable"] == true)
            .count(),
        nodes,
        "{report:#}"
    );
    assert_eq!(report["findings"], Value::Array(Vec::new()));
    let findings = |node: &Value| {
        let line = |finding: &Value| {
            format!(
                "{} {}",
                node["name"].as_str().unwrap(),
                finding["code"].as_str().unwrap()
            )
        };
        node["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(line)
            .collect::<Vec<_>>()
    };
    verdicts.iter().flat_map(findings).collect()
}
