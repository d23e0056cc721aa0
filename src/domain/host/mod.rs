//! BareMetalHosts: how they are made, and whether one is free and fit to be installed.

pub mod compare;
pub mod fit;
pub mod guards;
pub mod host_fields;
pub mod hub;
pub mod inspection;
pub mod manifest;
pub mod registration;
pub mod replacement;
pub mod spares;
#[cfg(test)]
pub mod tests;
pub mod tuning;
