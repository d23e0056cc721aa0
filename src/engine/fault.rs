//! Why an action failed, and whether it is worth trying again.

use derive_more::From;

use crate::adapter::ApiError;
use crate::model::{Code, Finding, Pending, Unknown};

#[derive(From)]
pub enum Fault {
    /// It may pass, or may even have worked.
    Transient(String),
    /// It will not pass by itself. After a few more tries the run stops with this code.
    Refused(Code, String),
    /// The API server has answered 403 or 422, and would do so again.
    Rejected(String),
    #[from]
    Final(Finding),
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
