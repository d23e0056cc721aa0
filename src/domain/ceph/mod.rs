//! Ceph, under Rook or ODF: whether it can spare a node, and whether it has recovered.

pub mod checks;
pub mod guards;
pub mod lost_osds;
pub mod mons;
pub mod rebuild;
pub mod rook;
pub mod steps;
#[cfg(test)]
pub mod tests;
