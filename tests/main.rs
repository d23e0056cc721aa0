//! The one integration-test binary.

mod discover;
mod interruptions;
mod inventory;
mod manifests;
mod offline;
mod recovery;
mod onboard;
mod refusals;
mod replace;
mod servers;
mod support;
mod sushy;
