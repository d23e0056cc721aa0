//! Temporary changes that a run makes, and puts back.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::target::Target;
use super::time::Time;

/// A temporary change to one key of one object, with what is needed to put it back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub target: Target,
    #[serde(flatten)]
    pub change: Change,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "change", rename_all = "kebab-case")]
pub enum Change {
    QuorumOverride {
        prior: Option<Value>,
    },
    Paused,
    Reserved {
        consumer: String,
        /// The host is a spare again when the hold is released.
        #[serde(
            rename = "wasSpare",
            default,
            skip_serializing_if = "std::ops::Not::not"
        )]
        was_spare: bool,
    },
    /// A host that was there before the run is powered on, and inspected again.
    Booted(Boot),
    OutOfService,
    Detached,
    /// Metal3 keeps the host's server off. Unlike a detached host, it can still be deprovisioned.
    KeptOff {
        /// What used the host when it was fenced.
        consumer: String,
    },
    Cordoned,
    Annotated {
        key: String,
    },
    AnnotationRemoved {
        key: String,
        prior: String,
    },
    LabelRemoved {
        key: String,
        prior: String,
    },
    LimitsPinned {
        at: u32,
        min: u32,
        max: u32,
    },
    ScaledDown {
        prior: u32,
    },
    /// The run's ISO is in the virtual CD drive of the new server.
    Inserted,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Boot {
    /// Written on the host with the request, to show that this very request was made.
    pub mark: String,
    /// The network Secret that the host gets in place of its own.
    pub network: Option<String>,
    pub prior_network: Option<String>,
    pub was_online: bool,
}

impl Hold {
    pub fn new(target: Target, change: Change) -> Self {
        Self { target, change }
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = &self.target;
        match &self.change {
            Change::QuorumOverride { .. } => write!(f, "etcd quorum guard overridden"),
            Change::Paused => write!(f, "{target} paused"),
            Change::Reserved { .. } => write!(f, "{target} reserved"),
            Change::Booted(_) => write!(f, "{target} booted for inspection"),
            Change::OutOfService => write!(f, "{target} tainted out of service"),
            Change::Detached => write!(f, "{target} detached"),
            Change::KeptOff { .. } => write!(f, "{target} kept off"),
            Change::Cordoned => write!(f, "{target} cordoned"),
            Change::Annotated { key } => write!(f, "{target} with {key}"),
            Change::AnnotationRemoved { key, .. } | Change::LabelRemoved { key, .. } => {
                write!(f, "{target} without {key}")
            }
            Change::LimitsPinned { min, max, .. } => write!(f, "{target} pinned (was {min}-{max})"),
            Change::Inserted => write!(f, "ISO inserted in {target}"),
            Change::ScaledDown { prior } => write!(f, "{target} scaled down from {prior}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenHold {
    #[serde(flatten)]
    pub hold: Hold,
    pub since: Time,
}
