//! What the operator says about a run besides its plan, and what its driver has last seen.

use serde::{Deserialize, Serialize};

use super::finding::{Code, Finding};
use super::time::Time;

/// No approval covers these, and a later command may change them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Terms {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ticket: Option<String>,
    /// The end of the change window.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_starting_at: Option<Time>,
    /// A folder or an `s3://` URL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup_to: Option<String>,
    /// Public age keys. They are stored, so that a resumed run never saves a backup in the clear.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub encrypt_to: Vec<String>,
}

impl Terms {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// These terms, with whatever `later` sets in their place.
    pub fn with(&self, later: &Self) -> Self {
        let (own, later) = (self.clone(), later.clone());
        Self {
            reason: later.reason.or(own.reason),
            ticket: later.ticket.or(own.ticket),
            stop_starting_at: later.stop_starting_at.or(own.stop_starting_at),
            backup_to: later.backup_to.or(own.backup_to),
            encrypt_to: if later.encrypt_to.is_empty() {
                own.encrypt_to
            } else {
                later.encrypt_to
            },
        }
    }

    /// The ticket and the reason, each with its label.
    pub fn notes(&self) -> impl Iterator<Item = (&'static str, String)> {
        let all = [
            ("Ticket", self.ticket.clone()),
            ("Reason", self.reason.clone()),
        ];
        all.into_iter()
            .filter_map(|(label, text)| Some((label, text?)))
    }

    /// Refuses to begin work on `subject` once the change window has closed.
    pub fn may_begin(&self, subject: &str, now: Time) -> Result<(), Finding> {
        match self.stop_starting_at.filter(|end| now >= *end) {
            None => Ok(()),
            Some(end) => Err(Finding::blocker(
                Code::WindowClosed,
                format!(
                    "The change window closed at {end}, so the work on {subject} was not begun."
                ),
                "In the next window, give --stop-starting-at a later time.",
            )),
        }
    }
}

/// For people only. It is stored along with each other write, and no rule reads it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sightings {
    /// What the driver is waiting for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<String>,
    /// Each time at which the number of healthy etcd voters was seen to have changed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub voters: Vec<(Time, usize)>,
}

impl Sightings {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn wait_for(&mut self, why: &str) {
        self.waiting = Some(why.chars().take(500).collect());
    }

    pub fn count_voters(&mut self, now: Time, count: usize) {
        // Keeps the journal small if a member flaps for days. The newest count always stays.
        const MOST: usize = 200;
        if self.voters.last().is_none_or(|(_, last)| *last != count) {
            self.voters.truncate(MOST - 1);
            self.voters.push((now, count));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_command_changes_only_what_it_gives() {
        let first = Terms {
            ticket: Some("CHG1".into()),
            encrypt_to: vec!["age1x".into()],
            stop_starting_at: Some(Time(5)),
            ..Terms::default()
        };
        assert_eq!(first.with(&Terms::default()), first);
        let later = first.with(&Terms {
            stop_starting_at: Some(Time(9)),
            ..Terms::default()
        });
        assert_eq!(
            (&later.ticket, &later.encrypt_to),
            (&first.ticket, &first.encrypt_to)
        );
        assert!(first.may_begin("n", Time(4)).is_ok() && later.may_begin("n", Time(5)).is_ok());
        assert_eq!(
            first.may_begin("n", Time(5)).unwrap_err().code,
            Code::WindowClosed
        );
    }
}
