//! Replaces bare-metal OpenShift nodes. The product is the `replace-node` command;
//! docs/architecture.md explains the modules behind it.

mod cli;
mod model;

pub use cli::run;
