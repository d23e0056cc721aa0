//! Rule tests. Each starts from the simulated cluster and changes one thing.

pub mod certificates;
pub mod finishing;
pub mod maintenance;
pub mod metadata;
