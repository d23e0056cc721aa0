//! Moving the workloads off a live node.

pub mod steps;
#[cfg(test)]
pub mod tests;
