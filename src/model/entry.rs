//! One line of a journal's history.

use serde::{Deserialize, Serialize};

use super::action::Action;
use super::names::Uid;
use super::step::Step;
use super::time::Time;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub at: Time,
    pub step: Step,
    pub kind: EntryKind,
    /// For people. No rule looks into it.
    pub text: String,
    /// What the safety guards saw when they allowed it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub about: Option<About>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EntryKind {
    /// Written before the action, which may then have failed.
    Intent,
    Done,
    /// A change of holder, state or plan.
    Run,
}

/// What an intent is about, where a rule needs to know.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum About {
    /// It takes or releases a hold.
    Hold,
    Evicted(Vec<Uid>),
    ForceDeleted(Vec<Uid>),
}

impl About {
    pub fn of(action: &Action) -> Option<Self> {
        let uids =
            |pods: &[super::target::Target]| pods.iter().map(|pod| pod.uid.clone()).collect();
        match action {
            Action::Take(_) | Action::Release(_) => Some(Self::Hold),
            Action::Evict(pods) => Some(Self::Evicted(uids(pods))),
            Action::ForceDelete(pods) => Some(Self::ForceDeleted(uids(pods))),
            _ => None,
        }
    }
}

impl Entry {
    pub fn new(at: Time, step: Step, kind: EntryKind, text: String) -> Self {
        Self {
            at,
            step,
            kind,
            text,
            evidence: Vec::new(),
            about: None,
        }
    }

    /// Whether this intent tries `earlier` again. A drain asks again for only the pods that are left.
    pub fn repeats(&self, earlier: &Self) -> bool {
        let is_same = match (&self.about, &earlier.about) {
            (Some(About::Evicted(left)), Some(About::Evicted(all)))
            | (Some(About::ForceDeleted(left)), Some(About::ForceDeleted(all))) => {
                left.iter().all(|pod| all.contains(pod))
            }
            _ => self.text == earlier.text,
        };
        is_same && [self.kind, earlier.kind] == [EntryKind::Intent; 2] && self.step == earlier.step
    }
}
