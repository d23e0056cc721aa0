//! Pools of Machines that a controller manages: MachineSets and Cluster API.

pub mod cluster_api;
pub mod control_plane;
pub mod guards;
pub mod machine_set;
pub mod owners;
pub mod steps;
#[cfg(test)]
pub mod tests;
pub mod tinkerbell;
