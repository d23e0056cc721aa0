//! The vocabulary that every other module shares. Pure.

pub mod bmc;
pub mod finding;
pub mod hardware;
pub mod names;
pub mod server;
pub mod system;
pub mod version;
