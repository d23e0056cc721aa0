//! Reads a BMC's reply within a bound on memory, however many BMCs answer at once.

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;
use reqwest::Response;
use serde::Deserializer;
use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::adapter::bmc::error::BmcError;

const MAX_REPLY_MIB: usize = 4;
/// Nearly every real reply is smaller.
const SMALL_BYTES: usize = 256 << 10;
/// As a tree, a value takes many times the room of its text.
const MAX_VALUES: usize = 16_384;
/// For a reply that is read into types of our own.
const MAX_ENTRIES: usize = 65_536;
const MAX_REASON_BYTES: usize = 16 << 10;
/// Larger replies are read a few at a time.
static LARGE: Semaphore = Semaphore::const_new(2);

/// The properties that are read. The rest, `Oem` above all, are never built into a tree.
const PROPERTIES: &[&str] = &[
    "@odata.id",
    "@odata.etag",
    "@Redfish.Settings",
    "AccountService",
    "Accounts",
    "Actions",
    "DeviceLocator",
    "Entries",
    "FailurePredicted",
    "Fans",
    "LogServices",
    "MaxPasswordLength",
    "Memory",
    "MemorySummary",
    "MinPasswordLength",
    "Power",
    "PowerSubsystem",
    "PowerSupplies",
    "RoleId",
    "Thermal",
    "ThermalSubsystem",
    "UserName",
    "AssociatedNetworkAddresses",
    "Boot",
    "CapacityBytes",
    "Devices",
    "Drives",
    "Ethernet",
    "EthernetInterfaces",
    "Id",
    "Identifiers",
    "Image",
    "ImageName",
    "Inserted",
    "Links",
    "MACAddress",
    "Manufacturer",
    "MediaType",
    "MediaTypes",
    "Members",
    "Members@odata.nextLink",
    "Model",
    "Name",
    "NetworkAdapters",
    "NetworkDeviceFunctions",
    "NetworkPorts",
    "PermanentMACAddress",
    "Ports",
    "PowerState",
    "RAIDType",
    "SKU",
    "SerialNumber",
    "SimpleStorage",
    "Status",
    "Storage",
    "Systems",
    "TaskState",
    "UUID",
    "Vendor",
    "VirtualMedia",
    "VolumeType",
    "Volumes",
];

#[derive(Default)]
pub struct Body {
    pub bytes: Vec<u8>,
    _turn: Option<SemaphorePermit<'static>>,
}

pub async fn read(mut response: Response) -> Result<Body, BmcError> {
    let (mut bytes, mut turn) = (Vec::new(), None);
    while let Some(chunk) = response.chunk().await? {
        let size = bytes.len() + chunk.len();
        if size > MAX_REPLY_MIB << 20 {
            return Err(BmcError::Limit(format!(
                "a reply is over {MAX_REPLY_MIB} MiB"
            )));
        }
        if size > SMALL_BYTES && turn.is_none() {
            turn = LARGE.acquire().await.ok();
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(Body { bytes, _turn: turn })
}

/// Picks the text of each of [`PROPERTIES`] out of an object.
struct Known;

impl<'de> Visitor<'de> for Known {
    type Value = BTreeMap<String, &'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut known = BTreeMap::new();
        while let Some((key, text)) = object.next_entry::<String, _>()? {
            if PROPERTIES.contains(&key.as_str()) {
                known.insert(key, text);
            }
        }
        Ok(known)
    }
}

impl Body {
    pub fn typed<T: DeserializeOwned>(self, path: &str) -> Result<T, BmcError> {
        let text = String::from_utf8_lossy(&self.bytes);
        if text.matches('{').count() > MAX_ENTRIES {
            return Err(BmcError::Limit(format!(
                "{path} has over {MAX_ENTRIES} objects"
            )));
        }
        serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|_| BmcError::Reply(format!("{path} is not as Redfish describes it")))
    }

    /// Why the BMC refused, in one short line: the message's ID, and its text if `with_text`.
    pub fn reason(&self, with_text: bool) -> Option<String> {
        let reply: Value =
            serde_json::from_slice(self.bytes.get(..self.bytes.len().min(MAX_REASON_BYTES))?)
                .ok()?;
        let (error, info) = (&reply["error"], &reply["error"]["@Message.ExtendedInfo"][0]);
        let id = info["MessageId"]
            .as_str()
            .or(error["code"].as_str())
            .and_then(|id| id.rsplit('.').next());
        let text = info["Message"]
            .as_str()
            .or(error["message"].as_str())
            .filter(|_| with_text);
        let line = id.into_iter().chain(text).join(": ");
        let line = line.replace(char::is_control, " ");
        Some(line.trim_end_matches('.').chars().take(200).collect())
            .filter(|line: &String| !line.is_empty())
    }
    pub fn object(self, path: &str) -> Result<Value, BmcError> {
        let no_object = |_| BmcError::Reply(format!("{path} is not a JSON object"));
        // Firmware passes on whatever bytes a part's EEPROM holds.
        let text = String::from_utf8_lossy(&self.bytes);
        let mut parser = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
        let known = parser.deserialize_map(Known).map_err(no_object)?;
        parser.end().map_err(no_object)?;
        let kept = || known.values().flat_map(|text| text.get().bytes());
        if kept().count() > SMALL_BYTES
            || kept().filter(|byte| b",[{".contains(byte)).count() > MAX_VALUES
        {
            return Err(BmcError::Limit(format!(
                "{path} has over {} KiB or {MAX_VALUES} values in its standard properties",
                SMALL_BYTES >> 10
            )));
        }
        let parse = |(key, text): (String, &RawValue)| {
            Ok((key, serde_json::from_str(text.get()).map_err(no_object)?))
        };
        let object = known.into_iter().map(parse).try_collect();
        object.map(Value::Object)
    }
}
