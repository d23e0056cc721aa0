//! The pods and virtual machines on a node, and which of them a drain may evict.

pub mod eviction;
pub mod kubevirt;
#[cfg(test)]
pub mod tests;
pub mod virtual_machines;
