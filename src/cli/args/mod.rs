//! Groups of flags that several commands share.

pub mod argv;
pub mod bmc;
pub mod cluster;
pub mod request;
pub mod run;
