//! Work that a run leaves for a person.

use serde::{Deserialize, Serialize};

use super::bmc::BmcAddress;
use super::names::{NodeName, RunId};

named_enum!(FollowUpKind {
    Hub = "hub",
    Osds = "osds",
    Dns = "dns",
    Inventory = "inventory",
    OldDisks = "old-disks",
    SshKey = "ssh-key",
});

/// A later one of the same node, kind and server takes its place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FollowUp {
    pub node: NodeName,
    pub kind: FollowUpKind,
    pub run: RunId,
    /// What to do, and why.
    pub text: String,
    /// The server that it is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bmc: Option<BmcAddress>,
}
