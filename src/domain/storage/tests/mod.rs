//! Rule tests. Each starts from the simulated cluster and changes one thing.

pub mod data;
pub mod volumes;
