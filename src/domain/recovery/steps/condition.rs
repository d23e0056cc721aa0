//! One rung of a recovery's ladder: `Ok` if it holds, and otherwise what to do.

use crate::model::{RecoveryAction, Turn, Unknown};

pub type Rung = Result<(), Turn>;

impl From<Unknown> for Turn {
    fn from(Unknown(why): Unknown) -> Self {
        Self::Wait(why)
    }
}

pub fn wait(why: impl Into<String>) -> Rung {
    Err(Turn::Wait(why.into()))
}

pub fn act(action: RecoveryAction) -> Rung {
    Err(Turn::Act(action))
}
