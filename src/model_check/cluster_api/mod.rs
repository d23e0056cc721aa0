//! A pool of three Machines under Cluster API, and the search of a run on it.

mod check;
mod rules;
mod scene;
mod world;
