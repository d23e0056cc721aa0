//! The engine of `recover` and `restore`: the same loop as any run's, over SSH and with a local journal.

mod data;
mod driver;
mod keeper;
mod observe;
mod perform;
mod survey;

pub use self::driver::{Pause, RecoveryDriver};
pub use self::keeper::Keeper;
pub use self::survey::{Diagnosis, diagnose, look_for_masters};
