//! The one integration-test binary.

mod discover;
mod inventory;
mod manifests;
mod offline;
mod servers;
mod sushy;
