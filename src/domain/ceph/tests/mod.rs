//! Rule tests. Each starts from the simulated cluster and changes one thing.

pub mod faults;
pub mod guards;
pub mod purging;
