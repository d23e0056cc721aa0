//! A BMC, over Redfish or IPMI as its address says.

mod error;
mod ipmi;
mod redfish;
pub mod survey;

use std::sync::Arc;

use self::ipmi::Ipmi;
use self::redfish::media::{self, Slot};
use self::redfish::{Request, Transport, Walk, patiently};
use secrecy::SecretString;
use serde_json::json;

use crate::model::{BmcAccount, BmcAddress, Login, System, SystemStatus, Trust};

pub use self::{error::BmcError, redfish::log_out};

/// Redfish's `ResetType`.
#[derive(Clone, Copy, serde::Serialize)]
pub enum Reset {
    On,
    ForceOff,
    GracefulShutdown,
}

#[derive(Clone)]
enum Protocol {
    Redfish(Arc<Transport>),
    Ipmi(Arc<Ipmi>),
}

/// One BMC and one login. Clones share the request limit and the memory of a refusal.
#[derive(Clone)]
pub struct Bmc {
    protocol: Protocol,
    system_path: Option<String>,
}

impl Bmc {
    /// Sends nothing yet.
    pub fn new(address: &BmcAddress, login: Login, trust: &Trust) -> Result<Self, BmcError> {
        Self::with(address, login, trust, false)
    }

    /// For a login that has worked before, so that one refusal is not yet believed.
    pub fn proved(address: &BmcAddress, login: Login, trust: &Trust) -> Result<Self, BmcError> {
        Self::with(address, login, trust, true)
    }

    fn with(
        address: &BmcAddress,
        login: Login,
        trust: &Trust,
        has_worked: bool,
    ) -> Result<Self, BmcError> {
        let protocol = match address.ipmi() {
            Some(target) => Protocol::Ipmi(Arc::new(Ipmi::new(target, login)?)),
            None if address.is_redfish() => {
                Protocol::Redfish(Arc::new(Transport::new(address, login, trust, has_worked)?))
            }
            None => return Err(BmcError::Unsupported),
        };
        Ok(Self {
            protocol,
            system_path: address.system_path().map(String::from),
        })
    }

    /// The same BMC, looking at another of its systems or at all of them.
    pub fn at(&self, system_path: Option<&str>) -> Self {
        Self {
            protocol: self.protocol.clone(),
            system_path: system_path.map(String::from),
        }
    }

    async fn systems(&self, details: bool) -> Result<Vec<System>, BmcError> {
        match &self.protocol {
            Protocol::Redfish(transport) => {
                redfish::systems(transport, self.system_path.as_deref(), details).await
            }
            Protocol::Ipmi(ipmi) => Ok(vec![ipmi.system().await?]),
        }
    }

    /// Every system, or just the one that the address names.
    pub async fn discover(&self) -> Result<Vec<System>, BmcError> {
        self.systems(true).await
    }

    /// As `discover`, without the disks and the health, which take most of the requests.
    pub async fn identify(&self) -> Result<Vec<System>, BmcError> {
        self.systems(false).await
    }

    pub async fn status(&self, system_path: &str) -> Result<SystemStatus, BmcError> {
        match &self.protocol {
            Protocol::Redfish(transport) => Ok(redfish::status(&transport.get(system_path).await?)),
            Protocol::Ipmi(ipmi) => ipmi.status().await,
        }
    }

    /// Asks once for a change of power. Only a later `status` tells whether it was made: BMCs
    /// answer before they act, and some answer with an error when the server is already off.
    pub async fn reset(&self, status: &SystemStatus, reset: Reset) -> Result<(), BmcError> {
        let target = (status.reset_target.as_deref())
            .ok_or_else(|| BmcError::Reply("the system offers no power control".into()))?;
        match &self.protocol {
            Protocol::Redfish(transport) => transport
                .send(Request::write(
                    http::Method::POST,
                    target,
                    &json!({"ResetType": reset}),
                ))
                .await
                .map(drop),
            Protocol::Ipmi(ipmi) => {
                ipmi.power(match reset {
                    Reset::On => "on",
                    Reset::ForceOff => "off",
                    Reset::GracefulShutdown => "soft",
                })
                .await
            }
        }
    }

    fn redfish(&self) -> Result<&Transport, BmcError> {
        match &self.protocol {
            Protocol::Redfish(transport) => Ok(transport),
            Protocol::Ipmi(_) => Err(BmcError::Unsupported),
        }
    }

    /// How a system stands, with its virtual CD drives. If the drive at `known` still holds an image
    /// that `is_wanted`, no other is read.
    pub async fn virtual_cds(
        &self,
        system: &str,
        known: Option<&str>,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<(SystemStatus, Vec<Slot>), BmcError> {
        let walk = Walk::new(self.redfish()?);
        let raw = walk.get(system).await?;
        let slots = match known {
            Some(path)
                if let slot = walk.slot(path).await?
                    && slot.image().is_some_and(|image| is_wanted(&image)) =>
            {
                vec![slot]
            }
            _ => walk.slots(&raw, false).await?,
        };
        Ok((redfish::status(&raw), slots))
    }

    /// Inserts the image at `url` in the first empty drive that takes it.
    pub async fn insert(&self, system: &str, url: &str) -> Result<(), BmcError> {
        let (_, slots) = self.virtual_cds(system, None, |_| false).await?;
        if slots.iter().any(|slot| {
            slot.image()
                .is_some_and(|image| image.rsplit('/').next() == url.rsplit('/').next())
        }) {
            return Ok(());
        }
        let mut first = None;
        for slot in slots.iter().filter(|slot| slot.image().is_none()) {
            match media::insert(self.redfish()?, slot, url).await {
                Err(
                    error @ BmcError::Status {
                        code: 400 | 405, ..
                    },
                ) => drop(first.get_or_insert(error)),
                result => return result,
            }
        }
        Err(first.unwrap_or(BmcError::Reply("it has no empty virtual CD drive".into())))
    }

    /// Ends a boot override that the BMC has kept, and ejects each image that `is_wanted`.
    pub async fn eject(
        &self,
        system: &str,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<(), BmcError> {
        // An override does no harm once the drive is empty, so its failure does not stop that.
        let ended = match media::boot_from_disk(self.redfish()?, system).await {
            Err(error) if error.is_refusal() || error.is_transient() => return Err(error),
            ended => ended,
        };
        let (_, slots) = self.virtual_cds(system, None, |_| false).await?;
        for slot in slots
            .iter()
            .filter(|slot| slot.image().is_some_and(|image| is_wanted(&image)))
        {
            media::eject(self.redfish()?, slot).await?;
        }
        ended
    }

    /// Sets the next boot, and no later one, to the virtual CD.
    pub async fn boot_from_cd(&self, system: &str) -> Result<(), BmcError> {
        media::boot_from_cd(self.redfish()?, system).await
    }

    /// The account of this login, if the BMC lists it.
    pub async fn account(&self) -> Result<Option<BmcAccount>, BmcError> {
        let transport = self.redfish()?;
        Walk::new(transport)
            .own_account(&patiently(|| transport.root()).await?)
            .await
    }

    /// Only a new login tells whether it has taken effect.
    pub async fn set_password(
        &self,
        account: &BmcAccount,
        password: &SecretString,
    ) -> Result<(), BmcError> {
        redfish::set_password(self.redfish()?, &account.path, password).await
    }
}

#[cfg(test)]
pub(super) mod tests;
// Shared with the command-line tests, which use the rest of it.
#[cfg(test)]
#[allow(dead_code)]
#[path = "../../../tests/servers/mod.rs"]
mod servers;
