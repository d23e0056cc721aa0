//! Deleting the old host, Node and Machine, and creating the new ones.

pub mod guards;
pub mod provision;
pub mod teardown;
