//! Groups of flags that several commands share.

pub mod argv;
mod bmc;
mod cluster;
mod request;
mod run;

pub use self::{bmc::*, cluster::*, request::*, run::*};
