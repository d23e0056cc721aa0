//! Why an action failed, and whether it is worth trying again.

use derive_more::From;

use crate::adapter::ApiError;
use crate::journal::StoreError;
use crate::model::{Code, Finding, Pending, RESUME, Unknown, resume_with};

#[derive(From)]
pub enum Fault {
    /// It may pass, or may even have worked.
    #[from]
    Transient(String),
    /// It will not pass by itself. After a few more tries the run stops with this code.
    Refused(Code, String),
    /// The API server has answered 403 or 422, and would do so again.
    Rejected(String),
    #[from]
    Final(Finding),
}

impl Fault {
    /// The reason to try `action` again, or the finding that stops the work.
    pub fn tolerated(
        self,
        action: impl std::fmt::Display,
        may_be_refused: bool,
    ) -> Result<String, Finding> {
        match self {
            Self::Transient(why) => Ok(why),
            Self::Refused(_, why) if may_be_refused => Ok(why),
            Self::Refused(code, why) => Err(Finding::blocker(
                code,
                format!("Could not {action}, in several tries: {why}"),
                advice!["Fix that, then run ", RESUME, "."],
            )),
            Self::Rejected(why) => Err(Finding::blocker(
                Code::WriteRejected,
                format!("Could not {action}: {why}"),
                advice![
                    "Grant the permission or correct the object, then run ",
                    RESUME,
                    ". If the plan is at fault, correct it with ",
                    resume_with("--amend"),
                    "."
                ],
            )),
            Self::Final(finding) => Err(finding),
        }
    }
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Api(error) => error.into(),
            StoreError::Unreadable(record) => record.finding(true).into(),
        }
    }
}

impl From<ApiError> for Fault {
    fn from(error: ApiError) -> Self {
        match error.is_final() {
            true => Self::Rejected(error.to_string()),
            false => Self::Transient(error.to_string()),
        }
    }
}

impl From<Pending> for Fault {
    fn from(pending: Pending) -> Self {
        match pending {
            Pending::Blocked(finding) => Self::Final(finding),
            other => Self::Transient(format!("{other:?}")),
        }
    }
}

impl From<Unknown> for Fault {
    fn from(Unknown(why): Unknown) -> Self {
        Self::Transient(why)
    }
}
