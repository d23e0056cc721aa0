//! What a person reads.

pub mod audit;
pub mod audit_page;
pub mod change_page;
pub mod follow_up_text;
mod html;
pub mod impact;
pub mod invocation;
pub mod journal_text;
pub mod plan_text;
pub mod progress;
pub mod recovery_text;
pub mod setting;
pub mod status_text;
pub mod task_text;
#[cfg(test)]
mod tests;
pub mod ui;
