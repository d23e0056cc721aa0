//! A small simulated cluster, a model check of the engine against it, and rule tests that start
//! from it. docs/model-check.md says what this shows and what it does not.

mod advice;
mod check;
mod controllers;
mod effects;
mod faults;
pub mod fixture;
mod parts;
mod recovery;
mod rules;
mod scene;
mod search;
pub mod setup;
mod sight;
mod state;
mod tables;
mod verdict;
mod world;
