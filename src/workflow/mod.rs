//! From a request and facts to a plan, with every finding at once. Pure.

pub mod add;
pub mod amend;
pub mod batch;
pub mod chain;
mod checks;
pub mod delegate;
mod hardware;
pub mod leftovers;
mod membership;
mod metadata;
mod network;
pub mod onboard;
mod order;
mod remove;
pub mod repair;
pub mod replace;
mod servers;
pub mod sources;
pub mod survey;
