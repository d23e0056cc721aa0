//! The objects that we create. Pure.

pub mod host;
pub mod nmstate;
pub mod render;
pub mod replacement;
pub mod schema;
