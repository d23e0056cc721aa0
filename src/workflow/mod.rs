//! From a request and facts to a plan, with every finding at once. Pure.

pub mod add;
pub mod amend;
pub mod batch;
pub mod chain;
mod checks;
pub mod delegate;
mod hardware;
mod host_fields;
pub mod leftovers;
mod membership;
mod metadata;
pub mod naming;
mod network;
pub mod onboard;
mod order;
mod remove;
pub mod repair;
pub mod replace;
mod root_disk;
mod servers;
pub mod siblings;
pub mod sources;
mod storage;
mod successor;
pub mod survey;
mod uplink;
