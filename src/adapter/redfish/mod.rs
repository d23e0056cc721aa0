//! A Redfish client that is gentle with BMCs: basic authentication, no reused connection, at
//! most two requests in flight, and no second try of a login that was refused.

mod discover;
mod error;
mod reply;
pub mod survey;
mod tls;
mod transport;

use std::sync::Arc;

use serde_json::json;
use transport::Transport;

use crate::model::{BmcAddress, Login, System, SystemStatus, Trust};

pub use error::BmcError;

/// Redfish's `ResetType`.
#[derive(Clone, Copy, serde::Serialize)]
pub enum Reset {
    On,
    ForceOff,
    GracefulShutdown,
}
/// One BMC and one login. Clones share the request limit and the memory of a refusal.
#[derive(Clone)]
pub struct Bmc {
    transport: Arc<Transport>,
    system_path: Option<String>,
}

impl Bmc {
    /// Sends nothing yet.
    pub fn new(address: &BmcAddress, login: Login, trust: &Trust) -> Result<Self, BmcError> {
        if !address.is_redfish() {
            return Err(BmcError::NotRedfish);
        }
        Ok(Self {
            transport: Arc::new(Transport::new(address, login, trust)?),
            system_path: address.system_path().map(String::from),
        })
    }

    /// The same BMC, looking at another of its systems or at all of them.
    pub fn at(&self, system_path: Option<&str>) -> Self {
        Self {
            transport: self.transport.clone(),
            system_path: system_path.map(String::from),
        }
    }

    /// Every system, or just the one that the address names.
    pub async fn discover(&self) -> Result<Vec<System>, BmcError> {
        discover::systems(&self.transport, self.system_path.as_deref(), true).await
    }

    /// As `discover`, without the disks, which take most of the requests.
    pub async fn identify(&self) -> Result<Vec<System>, BmcError> {
        discover::systems(&self.transport, self.system_path.as_deref(), false).await
    }

    pub async fn status(&self, system_path: &str) -> Result<SystemStatus, BmcError> {
        Ok(discover::status(&self.transport.get(system_path).await?))
    }

    /// Asks once for a change of power. Only a later `status` tells whether it was made: BMCs
    /// answer before they act, and some answer with an error when the server is already off.
    pub async fn reset(&self, status: &SystemStatus, reset: Reset) -> Result<(), BmcError> {
        let target = (status.reset_target.as_deref())
            .ok_or_else(|| BmcError::Reply("the system offers no power control".into()))?;
        (self.transport.post(target, &json!({"ResetType": reset}))).await
    }
}

#[cfg(test)]
mod tests;

// Shared with the command-line tests, which use the rest of it.
#[cfg(test)]
#[allow(dead_code)]
#[path = "../../../tests/servers/mod.rs"]
mod servers;
