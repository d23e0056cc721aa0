//! One file a command: its arguments, its call to the service, and its result as text.

pub mod add;
pub mod agent;
pub mod apply;
pub mod backup;
pub mod check;
pub mod discover;
pub mod dismiss;
pub mod explain;
pub mod maintain;
pub mod manifests;
pub mod onboard;
pub mod recover;
pub mod recycle;
pub mod reference;
pub mod remove;
pub mod replace;
pub mod resume;
pub mod rotate;
pub mod runs;
pub mod spare;
pub mod status;
pub mod support_bundle;
pub mod take_out;
