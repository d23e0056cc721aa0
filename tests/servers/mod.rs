//! Redfish servers on loopback, for tests that need a BMC and no cluster.

pub mod proxy;
pub mod scripted;
pub mod sushy;
