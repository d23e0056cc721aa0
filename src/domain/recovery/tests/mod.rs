//! Rule tests. Each starts from the simulated cluster and changes one thing.

pub mod amendments;
pub mod rewrite;
pub mod rules;
