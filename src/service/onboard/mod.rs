//! Gives existing hosts their BMC, after proving that each is the right one.
//! Every BMC is asked before anything is written, so that swapped addresses stop both hosts.

mod enable;
pub mod plan;
pub mod record;
pub mod report;
pub mod run;
mod store;
pub(super) mod write;
