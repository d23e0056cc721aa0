//! The vocabulary that every other module shares. Pure.

pub mod action;
pub mod bmc;
pub mod facts;
pub mod finding;
pub mod group;
pub mod hardware;
pub mod journal;
pub mod labels;
pub mod names;
pub mod objects;
pub mod plan;
pub mod request;
pub mod server;
pub mod situation;
pub mod system;
pub mod target;
pub mod time;
pub mod version;
