//! One condition of a recovery. It is `Ok` if it holds, and otherwise says what to do.

use crate::model::{RecoveryAction, Turn, Unknown};

pub type Condition = Result<(), Turn>;

impl From<Unknown> for Turn {
    fn from(Unknown(why): Unknown) -> Self {
        Self::Wait(why)
    }
}

pub fn wait(why: impl Into<String>) -> Condition {
    Err(Turn::Wait(why.into()))
}

pub fn act(action: RecoveryAction) -> Condition {
    Err(Turn::Act(action))
}
