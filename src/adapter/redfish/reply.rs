//! Reads a BMC's reply within a bound on memory, however many BMCs answer at once.

use std::collections::BTreeMap;
use std::fmt;

use reqwest::Response;
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::error::BmcError;

const MAX_REPLY_MIB: usize = 4;
/// Nearly every real reply is smaller.
const SMALL_BYTES: usize = 256 << 10;
/// As a tree, a value takes many times the room of its text.
const MAX_VALUES: usize = 16_384;
/// Larger replies are read a few at a time.
static LARGE: Semaphore = Semaphore::const_new(2);

/// The properties that are read. The rest, `Oem` above all, are never built into a tree.
const PROPERTIES: &[&str] = &[
    "@odata.id",
    "Actions",
    "AssociatedNetworkAddresses",
    "Boot",
    "CapacityBytes",
    "Devices",
    "Drives",
    "Ethernet",
    "EthernetInterfaces",
    "Id",
    "Identifiers",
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
        known
            .into_iter()
            .map(parse)
            .collect::<Result<Map<_, _>, _>>()
            .map(Value::Object)
    }
}
