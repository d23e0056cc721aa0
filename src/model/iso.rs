//! Installing a node from a live ISO, with no Metal3.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::bmc::BmcAddress;
use super::capacity::Capacity;
use super::hardware::{Disk, Mac, SystemUuid};
use super::names::Uid;
use super::report::BlockDevice;
use super::system::SystemStatus;
use super::target::{Kind, Target};

/// The RHCOS live ISO that the operator has named.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum IsoSource {
    File(PathBuf),
    /// The cluster's own boot image.
    Auto,
    /// For `check`, which asks only whether each server could boot one.
    Any,
}

/// An address of this machine, at which the run serves the ISO and hears from the live system.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServeAddress {
    pub ip: IpAddr,
    pub port: Option<u16>,
}

impl FromStr for ServeAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (ip, port) = match text.parse::<SocketAddr>() {
            Ok(both) => (Ok(both.ip()), Some(both.port())),
            Err(_) => (text.trim_matches(['[', ']']).parse(), None),
        };
        ip.ok()
            .filter(|ip: &IpAddr| !ip.is_unspecified() && port != Some(0))
            .map(|ip| Self { ip, port })
            .ok_or("give one IP address of this machine, with or without a port, such as 192.0.2.5:6190".into())
    }
}

impl fmt::Display for ServeAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) => SocketAddr::new(self.ip, port).fmt(f),
            None => self.ip.fmt(f),
        }
    }
}

/// A folder that the operator's own web server offers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WebFolder {
    pub folder: PathBuf,
    pub url: String,
}

/// How the ISO reaches the BMC, and how the live system reaches the run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Serving {
    /// `None` for the address from which this machine reaches the BMC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<ServeAddress>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub web: Option<WebFolder>,
}

impl fmt::Display for Serving {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("this machine")?;
        self.address.map_or(Ok(()), |own| write!(f, " at {own}"))?;
        match &self.web {
            Some(web) => write!(f, ", with the ISO at {}", web.url),
            None => Ok(()),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IsoRequest {
    pub source: Option<IsoSource>,
    pub serving: Serving,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
pub enum IsoPlace {
    #[display("{}", _0.display())]
    File(PathBuf),
    Url(String),
}

/// A live ISO that has been checked, before it is customised.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BaseIso {
    pub place: IsoPlace,
    pub sha256: String,
    pub architecture: String,
}

/// What a plan adds to its new node if the run installs it from an ISO.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct IsoPlan {
    /// `None` only in the plans of `check`, which are never started.
    pub base: Option<BaseIso>,
    pub serving: Serving,
    /// The server's path at its BMC.
    pub system: String,
    pub uuid: SystemUuid,
    /// The name of the root disk that coreos-installer gets.
    pub device: String,
}

impl IsoPlan {
    /// The server, as a hold names it.
    pub fn server(&self, bmc: &BmcAddress) -> Target {
        Target {
            kind: Kind::ComputerSystem,
            namespace: String::new(),
            name: bmc.authority(),
            uid: Uid::trusted(self.uuid.to_string()),
        }
    }
}

/// What a BMC's virtual CD drive holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Medium {
    Empty,
    /// The ISO that this process serves.
    Current,
    /// An ISO of this run, with other settings or from another address.
    Outdated,
    /// Someone else's, by its file name.
    Foreign(String),
}

/// What the new server's BMC says.
#[derive(Clone, Debug, PartialEq)]
pub struct VirtualCd {
    pub status: SystemStatus,
    pub medium: Medium,
    /// Whether anything has read the ISO from this process. `None` if a web server offers it.
    pub was_read: Option<bool>,
    /// Another server that has booted the ISO.
    pub stray: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LiveStage {
    /// It waits for the go-ahead.
    Waiting,
    /// It had the go-ahead, but found another disk than the run had named.
    Refused,
    Written,
}

/// The newest report of the guard in the ISO, on the server that the plan names.
#[derive(Clone, Debug, PartialEq)]
pub struct LiveSystem {
    /// Linux's ID for this boot.
    pub boot: String,
    pub stage: LiveStage,
    /// The kernel name that the plan's name for the root disk leads to.
    pub device: Option<String>,
    pub devices: Vec<BlockDevice>,
    pub addresses: Vec<IpAddr>,
    /// The MAC of the interface of each address.
    pub macs: Vec<Option<Mac>>,
    pub capacity: Capacity,
}

/// The permission for one boot of the live system to write to one disk.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GoAhead {
    pub boot: String,
    pub disk: Disk,
    /// The node's certificates may name only these.
    pub addresses: Vec<IpAddr>,
    pub macs: Vec<Option<Mac>>,
}
