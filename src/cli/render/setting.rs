//! What is shown beside a plan, and is no part of it.

use crate::model::{Step, Terms, Time};
use crate::service::Estimate;

#[derive(Default)]
pub struct Setting {
    /// The API server's address.
    pub server: String,
    /// Where its backup goes.
    pub backups: String,
    pub terms: Terms,
    pub estimate: Estimate,
    pub now: Time,
}

fn roughly(seconds: u64) -> String {
    match seconds.saturating_add(30) / 60 {
        _ if seconds < 60 => "<1 min".into(),
        minutes @ ..120 => format!("{minutes} min"),
        minutes => format!("{} h {} min", minutes / 60, minutes % 60),
    }
}

impl Setting {
    /// How long the whole run takes, and how that is known.
    pub fn duration(&self) -> String {
        let whole = match self.estimate.seconds {
            ..60 => "under 1 min".into(),
            seconds => format!("about {}", roughly(seconds)),
        };
        match self.estimate.earlier_runs {
            0 => format!("{whole}, from typical figures for real hardware"),
            1 => format!("{whole}, from 1 earlier run on this cluster"),
            count => format!("{whole}, from {count} earlier runs on this cluster"),
        }
    }

    pub fn step_duration(&self, step: Step) -> String {
        roughly(
            self.estimate
                .step_seconds
                .get(&step)
                .copied()
                .unwrap_or_default(),
        )
    }

    pub fn backup_place(&self) -> String {
        self.backups.clone()
            + if self.terms.encrypt_to.is_empty() {
                ""
            } else {
                " (encrypted)"
            }
    }

    pub fn window(&self) -> Option<String> {
        Some(format!(
            "no node is begun after {}",
            self.terms.stop_starting_at?
        ))
    }
}
