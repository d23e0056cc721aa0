//! From a request and facts to a plan, with every finding at once. Pure.

pub mod amend;
pub mod chain;
mod checks;
mod hardware;
pub mod leftovers;
mod membership;
mod metadata;
mod network;
pub mod onboard;
pub mod repair;
pub mod replace;
mod servers;
pub mod sources;
pub mod survey;
