//! From a request and facts to a plan, with every finding at once. Pure.

pub mod add;
pub mod batch;
pub mod delegate;
pub mod onboard;
mod remove;
pub mod repair;
pub mod replace;
pub mod shared;

pub use self::shared::survey::*;
