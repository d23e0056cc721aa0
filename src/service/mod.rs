//! What a user can ask for. The command line and the agent both come in here. Nothing in it
//! prints or prompts.

mod amend;
mod approval;
mod backup;
mod batch;
mod bundle;
mod check;
mod context;
mod exposition;
mod failure;
mod health;
pub mod notification;
pub mod onboard;
mod outage;
mod plan;
mod record;
mod recovery;
mod retention;
mod rotation;
mod runner;
mod runs;
mod saved_plan;
mod spare;
mod status;
mod taken_out;
mod task;

pub use self::{
    amend::Amended, approval::*, check::*, context::*, exposition::Page, failure::*, health::*,
    plan::*, record::*, recovery::*, rotation::*, runner::Runner, runs::*, saved_plan::SavedPlan,
    spare::*, status::*, taken_out::*,
};

// What requests and results are made of.
pub use crate::domain::bmc::sources::names_replacement;
pub use crate::domain::hold::remediators::may_abort;
pub use crate::domain::ledger::claims::task_in_progress;
pub use crate::domain::node::reboot;
pub use crate::domain::survey::assessment::{Assessment, Cleared, Question, Side};
pub use crate::engine::{Event, Options, Stop};
pub use crate::run::follow_ups::left_by;
pub use crate::run::{Estimate, next_for};
pub use crate::workflow::add::Addition;
pub use crate::workflow::maintain::may_end_maintenance;
pub use crate::workflow::manifests::{Described, Description};
pub use crate::workflow::order;
pub use crate::workflow::repeat::answers;
pub use crate::workflow::request_secrets;
pub use crate::workflow::unattended::*;

pub use crate::domain::recovery::steps::revivable;
pub use crate::domain::recovery::survivor::{dropped_out, index};
pub use crate::engine::recovery::{Diagnosis, Pause, RecoveryDriver};
pub use crate::workflow::recovery::{amend::RecoveryFlags, delegated};
