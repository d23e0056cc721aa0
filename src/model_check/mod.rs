//! A small simulated cluster, and a model check of the engine against it. The rule tests of each
//! subject start from it too. docs/model-check.md says what this shows and what it does not.

mod advice;
pub mod asserts;
pub mod ceph;
mod check;
mod cluster_api;
mod controllers;
mod effects;
mod faults;
pub mod fixture;
mod hub;
pub mod iso;
mod pair;
pub mod parts;
pub mod recovery;
pub mod scene;
mod search;
pub mod setup;
pub mod sight;
mod state;
mod tables;
mod together;
mod verdict;
pub mod world;
