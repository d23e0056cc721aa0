//! Whether the commands that `status` prints for a run lead anywhere.

use super::world::{Harm, forbid};
use crate::cli::Commands;
use crate::model::{Finding, Journal, State};
use crate::service::may_abort;
use crate::workflow::maintain::may_end_maintenance;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    Resume,
    /// `resume` with a flag that changes the plan.
    Amend,
    Done,
    Abort,
    Forget,
    /// It only reads.
    Look,
    /// It starts another operation.
    Start,
}

/// The `replace-node` commands in `advice`, in order.
pub fn commands(advice: &str) -> Vec<Command> {
    let command = |text: &str| {
        let line = text.split('`').next()?;
        Some(match line.split(' ').next()? {
            "resume" if line.contains(" --") => Command::Amend,
            "resume" => Command::Resume,
            "maintain" if line.ends_with("--done") => Command::Done,
            "abort" if line.ends_with("--forget") => Command::Forget,
            "abort" => Command::Abort,
            "status" | "runs" | "audit" => Command::Look,
            _ => Command::Start,
        })
    };
    advice
        .split("replace-node ")
        .skip(1)
        .filter_map(command)
        .collect()
}

/// Whether the open run would accept `command`, and be further on after it.
pub fn check_command(journal: &Journal, command: Command) -> Result<(), Harm> {
    match command {
        Command::Resume | Command::Amend => forbid(
            journal.state == State::Maintenance,
            "the advice resumes a run that waits for --done",
        ),
        Command::Done => forbid(
            may_end_maintenance(journal).is_err(),
            "the advice ends a maintenance that has not begun",
        ),
        // Such an abort only suspends the run, and the advice for that is to resume it.
        Command::Abort => forbid(
            may_abort(journal, false).is_err() || journal.committed,
            "the advice is an abort that does not end the run",
        ),
        Command::Forget | Command::Look | Command::Start => Ok(()),
    }
}

/// Checks what `status` prints for a run that nobody drives, and gives its first command.
pub fn check(journal: &Journal, finding: Option<&Finding>) -> Result<Command, Harm> {
    let advice = Commands::new(&journal.plan, "").next(journal, finding);
    let mut all = commands(&advice);
    all.retain(|command| *command != Command::Look);
    all.iter()
        .try_for_each(|command| check_command(journal, *command))?;
    let mut while_open = all
        .iter()
        .take_while(|command| !matches!(command, Command::Abort | Command::Forget | Command::Done));
    forbid(
        while_open.any(|command| *command == Command::Start),
        "the advice starts a run that this one would refuse",
    )?;
    forbid(
        finding.is_some()
            && all == [Command::Resume]
            && advice.starts_with("Run `replace-node resume"),
        "the advice is to resume with nothing changed",
    )?;
    all.first().copied().ok_or("the advice has no command")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{ABORT, Advice, Code, RESUME, Step};
    use crate::model_check::fixture::Fixture;
    use crate::model_check::setup::Setup;

    #[test]
    fn advice_that_goes_in_a_circle_is_found() {
        let journal = Fixture::new(Setup::DEAD_MASTER)
            .start()
            .at(Step::Install)
            .journal;
        let judge =
            |next: Advice| check(&journal, Some(&Finding::blocker(Code::TimedOut, "", next)));
        assert_eq!(judge(advice!["Run ", ABORT, "."]), Ok(Command::Forget));
        assert!(judge(advice!["Run ", RESUME, "."]).is_err());
        assert!(judge("Run `replace-node master-2`.".into()).is_err());
        assert!(check_command(&journal, Command::Abort).is_err());
    }
}
