//! Rule tests. Each starts from the simulated cluster and changes one thing.

pub mod naming;
pub mod settings;
