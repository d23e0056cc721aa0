//! Rule tests. Each starts from the simulated cluster and changes one thing.

pub mod absence;
pub mod amendments;
pub mod codes;
pub mod order;
pub mod preflight;
pub mod repeats;
pub mod saved_plans;
