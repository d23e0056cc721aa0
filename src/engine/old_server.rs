//! Asks the old server's BMC how the server stands.

use std::cell::RefCell;
use std::time::Duration;

use crate::adapter::bmc::{Bmc, BmcError};
use crate::adapter::process::Moment;
use crate::model::{
    Code, Credentials, Fact, Finding, Journal, Power, ProvedServer, RESUME, SystemStatus,
    resume_with,
};

/// The old server's BMC, and what it last said while it was only being watched.
pub struct OldServer {
    pub bmc: Bmc,
    pub server: ProvedServer,
    may_assume_off: bool,
    last: RefCell<Option<(Moment, Fact<SystemStatus>)>>,
}

impl OldServer {
    pub fn refused(&self, error: &BmcError) -> Finding {
        Finding {
            next: advice![
                "It was not tried again, since that could lock the account. Give the right login with ",
                resume_with("--amend --old-bmc-username NAME --old-bmc-password-file FILE"),
                "."
            ],
            ..error.finding(&self.server.bmc)
        }
    }

    pub async fn status(&self) -> Result<Fact<SystemStatus>, Finding> {
        match self.bmc.status(&self.server.system).await {
            Ok(status) => Ok(Fact::Present(status)),
            Err(error) if error.is_refusal() => Err(self.refused(&error)),
            Err(error @ BmcError::NoIpmitool(_)) => Err(error.finding(&self.server.bmc)),
            Err(error @ (BmcError::Unreachable(_) | BmcError::Silent(_)))
                if self.may_assume_off =>
            {
                Ok(Fact::Unknown(format!(
                    "the old BMC {error}; if the server is off, stop and resume with --assume-off"
                )))
            }
            Err(error) => Ok(Fact::Unknown(format!("the BMC {error}"))),
        }
    }

    /// As `status`, but seldom and briefly: nothing waits for the answer, and the server may have
    /// been taken away.
    pub async fn glance(&self) -> Fact<SystemStatus> {
        let good_for = |fact: &Fact<SystemStatus>| {
            Duration::from_secs(match fact {
                Fact::Present(status) if status.power == Power::On => 1,
                Fact::Present(_) => 5,
                Fact::Absent | Fact::Unknown(_) => 60,
            })
        };
        if let Some((at, fact)) = self.last.borrow().clone()
            && at.age() < good_for(&fact)
        {
            return fact;
        }
        let asked = tokio::time::timeout(Duration::from_secs(8), self.status()).await;
        let fact = asked.ok().and_then(Result::ok).unwrap_or_default();
        self.last.replace(Some((Moment::now(), fact.clone())));
        fact
    }
}

/// A part of the run's Secret, which `flags` can supply again.
pub fn staged<T>(part: Option<T>, what: &str, flags: &str) -> Result<T, Finding> {
    let evidence = format!("The run's Secret no longer holds {what}.");
    let next = advice!["Run ", RESUME, format!(" with {flags}.")];
    part.ok_or(Finding::blocker(Code::CredentialsLost, evidence, next))
}

pub fn of(journal: &Journal, credentials: &Credentials) -> Result<Option<OldServer>, Finding> {
    let Some(server) = journal.plan.old_server() else {
        return Ok(None);
    };
    let flags = "--old-bmc-username and --old-bmc-password-file";
    let login = staged(credentials.old.clone(), "the old BMC's login", flags);
    let bmc = login.and_then(|login| {
        Bmc::proved(&server.bmc, login, &server.trust).map_err(|error| error.finding(&server.bmc))
    });
    match bmc {
        Ok(bmc) => Ok(Some(OldServer {
            bmc,
            server: server.clone(),
            may_assume_off: !journal.plan.departure().comes_back_as_it_was(),
            last: RefCell::default(),
        })),
        // By then it is only watched.
        Err(_) if journal.new_server_is_installed() && journal.old_objects_are_deleted() => {
            Ok(None)
        }
        Err(finding) => Err(finding),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Step;
    use crate::model_check::fixture::Fixture;
    use crate::model_check::setup::Setup;

    #[test]
    fn a_lost_login_stops_a_run_until_the_old_server_is_only_watched() {
        let run = Fixture::new(Setup::DEAD_MASTER).start();
        assert_eq!(
            of(&run.journal, &Credentials::default())
                .err()
                .unwrap()
                .code,
            Code::CredentialsLost
        );
        assert!(matches!(
            of(&run.at(Step::Finish).journal, &Credentials::default()),
            Ok(None)
        ));
    }
}
