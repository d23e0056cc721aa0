//! Forgiving reads from raw objects, by JSON pointer.

use std::collections::BTreeMap;
use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::model::{Meta, Owner, Time, Uid};

/// A view of an object, or the field that does not have the form that this release knows.
pub type Parsed<T> = Result<T, String>;
pub trait Raw {
    fn raw(&self) -> &Value;

    fn at(&self, pointer: &str) -> &Value {
        self.raw().pointer(pointer).unwrap_or(&Value::Null)
    }

    /// The string there, or an empty one.
    fn text(&self, pointer: &str) -> &str {
        self.at(pointer).as_str().unwrap_or_default()
    }

    /// The string there, unless it is missing or empty.
    fn some_text(&self, pointer: &str) -> Option<String> {
        Some(self.text(pointer))
            .filter(|text| !text.is_empty())
            .map(String::from)
    }

    fn flag(&self, pointer: &str) -> bool {
        *self.at(pointer) == true
    }

    fn items(&self, pointer: &str) -> &[Value] {
        self.at(pointer).as_array().map_or(&[], Vec::as_slice)
    }

    /// The value there as a `T`. Only a missing one reads as `T`'s default.
    fn typed<T: DeserializeOwned + Default>(&self, pointer: &str) -> Parsed<T> {
        let value = Option::<T>::deserialize(self.at(pointer));
        // The parser's own message would quote the value.
        let unreadable = |_| {
            format!(
                "its field {} cannot be read",
                pointer.trim_start_matches('/').replace('/', ".")
            )
        };
        value.map(Option::unwrap_or_default).map_err(unreadable)
    }

    /// A map of strings that the API server itself validates, such as an object's labels.
    fn strings(&self, pointer: &str) -> BTreeMap<String, String> {
        let entries = self.at(pointer).as_object().into_iter().flatten();
        entries
            .filter_map(|(key, value)| Some((key.clone(), value.as_str()?.into())))
            .collect()
    }

    fn base64(&self, pointer: &str) -> Option<Vec<u8>> {
        STANDARD.decode(self.at(pointer).as_str()?).ok()
    }

    /// The entry of `status.conditions` with this type, or null.
    fn condition(&self, kind: &str) -> &Value {
        let mut conditions = self.items("/status/conditions").iter();
        conditions
            .find(|c| c["type"] == kind)
            .unwrap_or(&Value::Null)
    }

    fn is(&self, condition: &str) -> bool {
        self.condition(condition)["status"] == "True"
    }

    /// The InternalIP entries of `status.addresses`.
    fn internal_addresses(&self) -> Vec<IpAddr> {
        (self.items("/status/addresses").iter())
            .filter(|address| address["type"] == "InternalIP")
            .filter_map(|address| ip(address.text("/address")))
            .collect()
    }

    fn meta(&self) -> Meta {
        let meta = self.at("/metadata");
        let owner = |owner: &Value| Owner {
            kind: owner.text("/kind").into(),
            name: owner.text("/name").into(),
            uid: Uid::trusted(owner.text("/uid")),
            controller: owner.flag("/controller"),
        };
        let mut annotations = meta.strings("/annotations");
        // On a Secret this holds the values.
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        Meta {
            namespace: meta.text("/namespace").into(),
            name: meta.text("/name").into(),
            uid: Uid::trusted(meta.text("/uid")),
            created: Time::parse(meta.text("/creationTimestamp")).unwrap_or_default(),
            deleting: !meta["deletionTimestamp"].is_null(),
            labels: meta.strings("/labels"),
            annotations,
            finalizers: meta
                .items("/finalizers")
                .iter()
                .map(|name| name.text("").into())
                .collect(),
            owners: meta.items("/ownerReferences").iter().map(owner).collect(),
        }
    }
}

impl Raw for Value {
    fn raw(&self) -> &Value {
        self
    }
}

/// An address in any spelling, so that equal addresses compare equal.
pub fn ip(text: &str) -> Option<IpAddr> {
    let bare = text.trim().trim_start_matches('[').trim_end_matches(']');
    bare.parse::<IpAddr>().ok().map(|ip| ip.to_canonical())
}

/// The address in a URL such as `https://[fd00::1]:2380`.
pub fn url_ip(url: &str) -> Option<IpAddr> {
    ip(url.parse::<http::Uri>().ok()?.host()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_compare_parsed() {
        let peer = url_ip("https://[2001:db8::a]:2380");
        assert!(peer.is_some());
        assert_eq!(peer, ip("2001:0DB8:0:0:0:0:0:000A"));
        assert_eq!(url_ip("https://192.0.2.1:2380"), ip("::ffff:192.0.2.1"));
        assert_ne!(url_ip("https://192.0.2.1:2380"), ip("192.0.2.11"));
    }
}
