//! Changes BMC passwords. At every moment one Secret in the cluster holds a password that works,
//! and the same command finishes what an earlier one began.

mod plan;
mod write;

pub use self::plan::{RotationRequest, RotationRow, RotationStatus};
