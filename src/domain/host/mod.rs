//! BareMetalHosts: how they are made, and whether one is free and fit to be installed.

pub mod fit;
pub mod guards;
pub mod host_fields;
pub mod hub;
pub mod manifest;
pub mod registration;
pub mod replacement;
#[cfg(test)]
pub mod tests;
