//! Clusters that an ACM or MCE hub has installed, and workers of hosted clusters.

pub mod checks;
pub mod commits;
pub mod guards;
pub mod hosted;
pub mod manifests;
pub mod parse;
pub mod records;
pub mod spoke;
pub mod steps;
#[cfg(test)]
mod tests;
