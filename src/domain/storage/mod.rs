//! The data on a node: what is kept, what is lost, and how volumes come back.

pub mod checks;
pub mod data;
pub mod guards;
pub mod name_selectors;
pub mod parse;
pub mod stateful;
pub mod steps;
#[cfg(test)]
pub mod tests;
