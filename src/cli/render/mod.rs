//! What a person reads.

pub mod audit;
pub mod invocation;
pub mod journal_text;
pub mod plan_text;
pub mod progress;
#[cfg(test)]
mod tests;
pub mod ui;
