//! Powering the old server off, and proving that it stays off.

pub mod guards;
pub mod in_pool;
pub mod steps;
