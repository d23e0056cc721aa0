//! What a person reads.

pub mod audit;
pub mod invocation;
pub mod journal_text;
pub mod plan_text;
pub mod progress;
pub mod recovery_text;
pub mod task_text;
#[cfg(test)]
mod tests;
pub mod ui;
