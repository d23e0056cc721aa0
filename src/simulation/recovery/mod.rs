//! Masters that have lost quorum, a model check of `recover` and `restore` against them, and rules.

mod amendments;
mod check;
mod rewrite;
mod rules;
pub mod world;
