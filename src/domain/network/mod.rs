//! The network settings and the name that a new node gets.

pub mod checks;
pub mod links;
pub mod naming;
pub mod network_data;
pub mod network_manager;
pub mod nmstate;
pub mod resolver;
pub mod row_network;
pub mod stored_network;
#[cfg(test)]
pub mod tests;
pub mod to_nmstate;
pub mod uplink;
