//! The live ISO: getting and checking it, customising it with coreos-installer, and serving it.

pub mod base;
pub mod image;
pub mod serve;
#[cfg(test)]
mod tests;
