//! The vocabulary that every other module shares. Pure.

pub mod action;
pub mod bmc;
pub mod disks;
pub mod facts;
pub mod finding;
pub mod group;
pub mod hardware;
pub mod hold;
pub mod journal;
pub mod labels;
pub mod names;
pub mod network;
pub mod note;
pub mod objects;
pub mod plan;
pub mod report;
pub mod request;
pub mod rights;
pub mod server;
pub mod situation;
pub mod storage;
pub mod system;
pub mod target;
pub mod time;
pub mod version;
