//! Where a run is kept, in what form, and who may write it.

/// Makes one form from the other: the fields that `$from` has as they are, then the rest.
macro_rules! convert {
    ($from:ident => $to:ident: $($same:ident)*; $($rest:tt)*) => {
        $to { $($same: $from.$same.clone(),)* $($rest)* }
    };
}

mod follow_ups;
pub mod format;
mod lease;
pub mod ledger;
pub mod local;
mod secret;
mod store;
pub mod stored_plan;
pub mod taken_out;
mod task;
#[cfg(test)]
pub mod tests;
mod upkeep;
mod v1;

pub use self::{lease::*, store::*};

pub use ledger::ClaimError;
pub use task::HeldTask;
pub use upkeep::LAST_BACKUP;
