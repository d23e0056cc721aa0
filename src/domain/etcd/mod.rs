//! etcd's quorum, membership, backup and rollouts.

pub mod backup;
pub mod guards;
pub mod joining;
pub mod membership;
pub mod quorum;
pub mod steps;
