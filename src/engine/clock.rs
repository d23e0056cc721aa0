//! Paces a step's actions, and keeps the step to its deadline.

use std::time::Duration;

use tokio::time::Instant;

use crate::model::{Action, Code, Finding, Step, minutes, span};

/// OAuth tokens fail while the control plane is unsteady, and work again afterwards.
const LOGIN_PATIENCE: Duration = minutes(15);

/// The last action, so that asking again is paced and its error can be shown meanwhile.
pub struct Attempt {
    pub action: Action,
    pub at: Instant,
    pub tries: u32,
    pub error: Option<String>,
    /// What refused it has given way since.
    pub unblocked: bool,
}

impl Attempt {
    pub fn pause_left(&self) -> Duration {
        let pause = match self.error {
            _ if self.unblocked => Duration::ZERO,
            Some(_) => Duration::from_millis(250 << self.tries.min(5)).min(Duration::from_secs(5)),
            None => Duration::from_secs(10),
        };
        pause.saturating_sub(self.at.elapsed())
    }

    pub fn status(&self) -> String {
        match &self.error {
            Some(error) => format!("cannot yet {}: {error}", self.action),
            None => format!("waiting for this to take effect: {}", self.action),
        }
    }
}

/// The time spent on one step.
pub struct Clock {
    pub cursor: usize,
    started: Instant,
    checked: Instant,
    /// Leaves out the time for which the API gave no answer.
    counted: Duration,
    accepted: Instant,
}

impl Clock {
    pub fn new(cursor: usize) -> Self {
        let now = Instant::now();
        Self {
            cursor,
            started: now,
            checked: now,
            counted: Duration::ZERO,
            accepted: now,
        }
    }

    /// How long the step may still take.
    pub fn left(&self, step: Step, limit: Option<Duration>) -> Duration {
        match limit {
            Some(limit) => limit.saturating_sub(self.started.elapsed()),
            None => step.declared().deadline.saturating_sub(self.counted),
        }
    }

    /// Notes that the step is still waiting for `why`, and stops it once its time is up. The time
    /// since the last call goes against the step's own deadline only if it `counts`.
    pub fn check(
        &mut self,
        step: Step,
        why: &str,
        counts: bool,
        refused: bool,
        limit: Option<Duration>,
    ) -> Result<(), Finding> {
        if counts {
            self.counted += self.checked.elapsed();
        }
        self.checked = Instant::now();
        if !refused {
            self.accepted = self.checked;
        }
        let overdue = self.left(step, limit).is_zero();
        if refused && (overdue || self.accepted.elapsed() > LOGIN_PATIENCE) {
            let evidence = format!(
                "The API server has refused the login for {}.",
                span(self.accepted.elapsed())
            );
            let next =
                "Log in again, or use the installer's kubeconfig, and run `replace-node resume`.";
            return Err(Finding::blocker(Code::LoginLost, evidence, next));
        }
        if overdue {
            let evidence = format!(
                "\"{}\" has not finished in {}: {why}",
                step.title(),
                span(self.started.elapsed())
            );
            let next = "If it is stuck, fix the cause, then run `replace-node resume`; --timeout allows longer.";
            return Err(Finding::blocker(Code::TimedOut, evidence, next));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP: Step = Step::Check;

    /// A clock that was last looked at `ago`.
    fn idle(ago: Duration) -> Clock {
        let then = Instant::now() - ago;
        Clock {
            started: then,
            checked: then,
            accepted: then,
            ..Clock::new(0)
        }
    }

    fn code(result: Result<(), Finding>) -> Option<Code> {
        result.err().map(|finding| finding.code)
    }

    #[test]
    fn an_outage_counts_only_against_a_limit_that_was_given() {
        let late = STEP.declared().deadline * 2;
        assert_eq!(
            code(idle(late).check(STEP, "", true, false, None)),
            Some(Code::TimedOut)
        );
        assert_eq!(code(idle(late).check(STEP, "", false, false, None)), None);
        assert_eq!(
            code(idle(late).check(STEP, "", false, false, Some(late / 2))),
            Some(Code::TimedOut)
        );
    }

    #[test]
    fn a_refused_login_is_borne_for_a_while() {
        let check = |ago| code(idle(ago).check(STEP, "", false, true, None));
        assert_eq!(
            [check(LOGIN_PATIENCE / 2), check(LOGIN_PATIENCE * 2)],
            [None, Some(Code::LoginLost)]
        );
    }

    #[test]
    fn a_failing_action_is_tried_ever_more_slowly_up_to_five_seconds() {
        let pause = |tries| {
            let attempt = Attempt {
                action: Action::PowerOff,
                at: Instant::now(),
                tries,
                error: Some(String::new()),
                unblocked: false,
            };
            attempt.pause_left().as_secs_f64()
        };
        assert!(pause(1) <= 0.5 && pause(3) > 1.0 && (4.0..=5.0).contains(&pause(40)));
    }
}
