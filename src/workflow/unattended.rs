//! What an unattended request does with its open run.

use crate::model::{Journal, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Withdrawal {
    ByAuthor,
    ByHealthCheck,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Course {
    Finish,
    Abort,
    /// It has stopped for a reason that a person has to look at.
    AwaitRetry,
    /// It has been aborted as far as it can be.
    Leave,
}

/// A health check's request is deleted by the run's own success: it goes with the old Machine, or
/// once the new Node is Ready. So that calls off only what can still be undone.
pub fn calls_off(withdrawal: Option<Withdrawal>, run: &Journal) -> bool {
    withdrawal.is_some_and(|by| by == Withdrawal::ByAuthor || !run.committed)
}

/// `retry` says that a person has asked to go on.
pub fn course(run: &Journal, withdrawal: Option<Withdrawal>, retry: bool) -> Course {
    match (calls_off(withdrawal, run), run.state) {
        (true, State::Suspended) => Course::Leave,
        (true, _) => Course::Abort,
        (false, State::Running) => Course::Finish,
        (false, State::Stopped) if run.finding.is_none() => Course::Finish,
        (false, _) if retry => Course::Finish,
        (false, _) => Course::AwaitRetry,
    }
}

#[cfg(test)]
mod tests {
    use super::Withdrawal::*;
    use super::*;
    use crate::model::{Code, Finding};
    use crate::model_check::fixture::Fixture;
    use crate::model_check::setup::Setup;

    #[test]
    fn a_health_check_calls_off_only_what_can_be_undone() {
        let mut run = Fixture::new(Setup::DEAD_MASTER).start().journal;
        let both = |run: &Journal| [ByAuthor, ByHealthCheck].map(|by| course(run, Some(by), false));
        assert_eq!(both(&run), [Course::Abort, Course::Abort]);
        run.committed = true;
        assert_eq!(both(&run), [Course::Abort, Course::Finish]);
        run.state = State::Suspended;
        assert_eq!(both(&run), [Course::Leave, Course::AwaitRetry]);
    }

    #[test]
    fn an_interrupted_run_goes_on_and_a_blocked_one_waits_for_a_person() {
        let mut run = Fixture::new(Setup::DEAD_MASTER).start().journal;
        run.state = State::Stopped;
        assert_eq!(course(&run, None, false), Course::Finish);
        run.finding = Some(Finding::blocker(Code::DrainBlocked, "A budget.", "Wait."));
        assert_eq!(course(&run, None, false), Course::AwaitRetry);
        assert_eq!(course(&run, None, true), Course::Finish);
    }
}
