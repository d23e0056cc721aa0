//! Which BMC belongs to which node, and what it says of its server.

pub mod board;
pub mod boot;
pub mod guards;
pub mod health;
pub mod identity;
pub mod servers;
pub mod sources;
#[cfg(test)]
pub mod tests;
