//! One condition of a recovery. It is `Ok` if it holds, and otherwise says what to do.

use crate::domain::etcd::quorum::rolled_out;
use crate::domain::recovery::guards::Scene;
use crate::model::{Pending, RecoveryAction, Rollout, Turn, Unknown};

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

pub fn await_rollout(s: Scene, rollout: &Rollout) -> Condition {
    match rolled_out(rollout, s.facts.cluster.nodes.all()?) {
        Err(Pending::Wait(why)) => wait(why),
        _ => Ok(()),
    }
}
