//! From a request and facts to a plan, with every finding at once. Pure.

pub mod add;
pub mod add_from_iso;
pub mod approved;
pub mod batch;
pub mod by_job;
pub mod delegate;
mod hosted;
mod inputs;
pub mod maintain;
pub mod manifests;
pub mod new_host;
pub mod onboard;
pub mod one_node;
pub mod order;
pub mod pair;
pub mod plan_parts;
pub mod rebuild;
pub mod recovery;
pub mod refence;
pub mod rehearsal;
pub mod remove;
pub mod repair;
pub mod repeat;
pub mod replace;
pub mod request_secrets;
pub mod rotation;
pub mod snapshot;
pub mod spare;
pub mod take_out;
#[cfg(test)]
pub mod tests;
mod through_hub;
pub mod unattended;

pub use self::inputs::Inputs;
