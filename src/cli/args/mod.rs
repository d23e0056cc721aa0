//! Groups of flags that several commands share.

pub mod argv;
mod bmc;
mod cluster;
mod iso;
mod monitor;
mod request;
mod run;
mod terms;

pub use self::{bmc::*, cluster::*, iso::*, monitor::*, request::*, run::*, terms::*};
