//! Replaces bare-metal OpenShift nodes. The product is the `replace-node` command;
//! docs/architecture.md explains the modules behind it.

// The commands are deeply nested futures.
#![recursion_limit = "256"]

#[macro_use]
mod model;

mod adapter;
mod agent;
mod cli;
mod domain;
mod engine;
mod inventory;
mod journal;
#[cfg(test)]
mod model_check;
mod run;
mod service;

mod workflow;

pub use cli::run;
