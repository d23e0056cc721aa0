//! What a user can ask for. The command line and the agent both come in here. Nothing in it
//! prints or prompts.

pub mod amend;
pub mod approval;
pub mod backup;
pub mod check;
pub mod context;
pub mod failure;
pub mod onboard;
pub mod plan;
pub mod record;
pub mod retention;
pub mod runs;
pub mod status;
