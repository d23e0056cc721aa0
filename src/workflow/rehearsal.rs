//! What would stop a live node's replacement once the node is dead, and can no longer be asked.

use crate::domain::survey::assessment::Assessment;
use crate::model::{Code, Finding, NodeName};

/// The findings that depend on what the node itself says of its disks, network and name.
const FROM_THE_NODE: [Code; 8] = [
    Code::DataLoss,
    Code::HostnameMismatch,
    Code::NetworkOutdated,
    Code::NetworkUnfit,
    Code::NetworkUnknown,
    Code::RootDiskMoved,
    Code::RootDiskUnfit,
    Code::RootDiskUnknown,
];

/// Adds to `live` the blockers that only `dead` has, which was planned without the node's answers.
pub fn add_blockers(live: &mut Assessment, dead: Assessment, name: &NodeName) {
    let known = Vec::from_iter(
        live.findings
            .iter()
            .filter(|own| own.blocks())
            .map(|own| own.code),
    );
    for finding in dead.findings {
        if finding.blocks()
            && FROM_THE_NODE.contains(&finding.code)
            && !known.contains(&finding.code)
        {
            live.add(Finding {
                evidence: format!("If {name} were dead, its replacement would be refused. {}", finding.evidence),
                next: format!("While the node runs, record its root disk and network with `replace-node onboard --refresh {name}`.").into(),
                ..finding
            });
        }
    }
}
