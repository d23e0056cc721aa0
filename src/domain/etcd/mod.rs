//! etcd's quorum, membership, backup and rollouts.

pub mod backup;
pub mod gate;
pub mod guards;
pub mod joining;
pub mod kubeadm;
pub mod membership;
pub mod parse;
pub mod quorum;
pub mod steps;
#[cfg(test)]
mod tests;
