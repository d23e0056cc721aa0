//! The vocabulary that every other module shares. Pure.

pub mod finding;
pub mod names;
pub mod version;
