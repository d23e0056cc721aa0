//! The rules that runs and recoveries share: how old facts may be, when an action is tried again,
//! which errors stop the work, and how long a step may take.

use std::fmt::Display;
use std::time::Duration;

use tokio::time::Instant;

use super::fault::Fault;
use crate::adapter::process::Moment;
use crate::model::{Code, Finding, RESUME, minutes, span};

/// Older facts permit nothing.
const FACTS_EXPIRE: Duration = Duration::from_secs(20);
const REFUSALS_TOLERATED: u32 = 5;
/// OAuth tokens fail while the control plane is unsteady, and work again afterwards.
const LOGIN_PATIENCE: Duration = minutes(15);

/// What a driver shows when its facts have expired.
pub const SLOW: &str = "the cluster is slow to answer; looking again before acting";

/// Whether facts that were read at `seen` may still permit an action.
pub fn is_fresh(seen: Moment) -> bool {
    seen.age() <= FACTS_EXPIRE
}

/// The last try of an action, so that the next is paced and its error can be shown meanwhile.
pub struct Attempt<A> {
    pub action: A,
    pub at: Instant,
    tries: u32,
    pub error: Option<String>,
    /// What refused it has given way since.
    pub unblocked: bool,
}

impl<A: PartialEq + Display> Attempt<A> {
    /// A try of `action` that has just ended with `fault`. It gives a finding if no further try is of use.
    pub fn after(last: Option<&Self>, action: A, fault: Option<Fault>) -> Result<Self, Finding> {
        let tries = last
            .filter(|last| last.action == action)
            .map_or(1, |last| last.tries + 1);
        let error = fault
            .map(|fault| fault.tolerated(&action, tries < REFUSALS_TOLERATED))
            .transpose()?;
        Ok(Self {
            action,
            at: Instant::now(),
            tries,
            error,
            unblocked: false,
        })
    }

    /// Whether it is too early to try `action` again.
    pub fn holds_back(&self, action: &A) -> bool {
        self.action == *action && !self.pause_left().is_zero()
    }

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
    title: &'static str,
    deadline: Duration,
    /// `--timeout`, which takes the deadline's place and counts all time.
    limit: Option<Duration>,
    started: Instant,
    checked: Instant,
    /// Leaves out the time for which the API gave no answer.
    counted: Duration,
    accepted: Instant,
}

impl Clock {
    pub fn new(title: &'static str, deadline: Duration, limit: Option<Duration>) -> Self {
        let now = Instant::now();
        Self {
            title,
            deadline,
            limit,
            started: now,
            checked: now,
            counted: Duration::ZERO,
            accepted: now,
        }
    }

    pub fn restart(&mut self) {
        *self = Self::new(self.title, self.deadline, self.limit);
    }

    /// How long the step may still take.
    pub fn left(&self) -> Duration {
        match self.limit {
            Some(limit) => limit.saturating_sub(self.started.elapsed()),
            None => self.deadline.saturating_sub(self.counted),
        }
    }

    /// Notes that the step is still waiting for `why`, and stops it once its time is up. The time
    /// since the last call goes against the step's own deadline only if it `counts`.
    pub fn check(
        &mut self,
        why: &str,
        counts: bool,
        is_login_refused: bool,
    ) -> Result<(), Finding> {
        if counts {
            self.counted += self.checked.elapsed();
        }
        self.checked = Instant::now();
        if !is_login_refused {
            self.accepted = self.checked;
        }
        let overdue = self.left().is_zero();
        if is_login_refused && (overdue || self.accepted.elapsed() > LOGIN_PATIENCE) {
            let evidence = format!(
                "The API server has refused the login for {}.",
                span(self.accepted.elapsed())
            );
            let next = advice![
                "Log in again, or use the installer's kubeconfig, and run ",
                RESUME,
                "."
            ];
            return Err(Finding::blocker(Code::LoginLost, evidence, next));
        }
        if overdue {
            let evidence = format!(
                "\"{}\" has not finished in {}: {why}",
                self.title,
                span(self.started.elapsed())
            );
            let next = advice![
                "Find out why that has not happened, and correct it. Then run ",
                RESUME,
                ". If the step is only slow, add --timeout with a longer time."
            ];
            return Err(Finding::blocker(Code::TimedOut, evidence, next));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEADLINE: Duration = minutes(5);

    /// A clock that was last looked at `ago`.
    fn idle(ago: Duration, limit: Option<Duration>) -> Clock {
        let then = Instant::now() - ago;
        Clock {
            started: then,
            checked: then,
            accepted: then,
            ..Clock::new("", DEADLINE, limit)
        }
    }

    fn code(result: Result<(), Finding>) -> Option<Code> {
        result.err().map(|finding| finding.code)
    }

    #[test]
    fn an_outage_counts_only_against_a_limit_that_was_given() {
        let late = DEADLINE * 2;
        assert_eq!(
            code(idle(late, None).check("", true, false)),
            Some(Code::TimedOut)
        );
        assert_eq!(code(idle(late, None).check("", false, false)), None);
        assert_eq!(
            code(idle(late, Some(late / 2)).check("", false, false)),
            Some(Code::TimedOut)
        );
    }

    #[test]
    fn a_refused_login_is_borne_for_a_while() {
        let check = |ago| code(idle(ago, None).check("", false, true));
        assert_eq!(
            [check(LOGIN_PATIENCE / 2), check(LOGIN_PATIENCE * 2)],
            [None, Some(Code::LoginLost)]
        );
    }

    #[test]
    fn a_failing_action_is_tried_ever_more_slowly_up_to_five_seconds() {
        let pause = |tries| {
            let attempt = Attempt {
                action: "power off",
                at: Instant::now(),
                tries,
                error: Some(String::new()),
                unblocked: false,
            };
            attempt.pause_left().as_secs_f64()
        };
        assert!(pause(1) <= 0.5 && pause(3) > 1.0 && (4.0..=5.0).contains(&pause(40)));
    }

    #[test]
    fn a_rejected_write_stops_at_once_and_a_refusal_at_the_fifth_try() {
        let tries = |fault: fn() -> Fault| {
            let mut last = None;
            (1..=9).find(|_| {
                last = Attempt::after(last.as_ref(), "write", Some(fault())).ok();
                last.is_none()
            })
        };
        assert_eq!(tries(|| Fault::Rejected("422".into())), Some(1));
        assert_eq!(
            tries(|| Fault::Refused(Code::BmcReply, "no".into())),
            Some(5)
        );
        assert_eq!(tries(|| Fault::Transient("timed out".into())), None);
    }
}
