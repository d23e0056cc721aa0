//! Reading and building Kubernetes objects as plain JSON.

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

pub const MASTER: &str = "node-role.kubernetes.io/master";
pub const ARBITER: &str = "node-role.kubernetes.io/arbiter";

/// Paths are field names joined by dots. What is missing reads as null, empty or false.
pub trait Object {
    fn at(&self, path: &str) -> &Value;

    fn text(&self, path: &str) -> &str {
        self.at(path).as_str().unwrap_or_default()
    }
    fn number(&self, path: &str) -> u64 {
        self.at(path).as_u64().unwrap_or_default()
    }
    fn flag(&self, path: &str) -> bool {
        self.at(path) == true
    }
    fn has(&self, path: &str) -> bool {
        !self.at(path).is_null()
    }
    fn items(&self, path: &str) -> &[Value] {
        self.at(path).as_array().map_or(&[], Vec::as_slice)
    }
    fn name(&self) -> &str {
        self.text("metadata.name")
    }
    fn namespace(&self) -> &str {
        self.text("metadata.namespace")
    }
    fn uid(&self) -> &str {
        self.text("metadata.uid")
    }
    fn deleting(&self) -> bool {
        self.has("metadata.deletionTimestamp")
    }
    fn label(&self, key: &str) -> Option<&str> {
        self.at("metadata.labels")[key].as_str()
    }
    fn annotation(&self, key: &str) -> Option<&str> {
        self.at("metadata.annotations")[key].as_str()
    }
    /// The reference to the owner that controls it.
    fn controller(&self) -> Option<&Value> {
        let mut owners = self.items("metadata.ownerReferences").iter();
        owners.find(|owner| owner.flag("controller"))
    }
    fn controlled_by(&self, owner: &Value) -> bool {
        self.controller()
            .is_some_and(|own| own["uid"] == owner.uid())
    }
    /// Whether the status condition of this type is `True`.
    fn is(&self, condition: &str) -> bool {
        let conditions = self.items("status.conditions");
        conditions
            .iter()
            .any(|c| c["type"] == condition && c["status"] == "True")
    }
    /// A Node's or Machine's addresses of one type.
    fn addresses(&self, kind: &str) -> Vec<&str> {
        let all = self.items("status.addresses").iter();
        all.filter(|a| a["type"] == kind)
            .map(|a| a.text("address"))
            .collect()
    }
    /// One decoded key of a Secret.
    fn secret(&self, key: &str) -> String {
        decode(self.at("data")[key].as_str().unwrap_or_default())
    }
    /// Seconds since the time at this path.
    fn age(&self, path: &str) -> i64 {
        let then = self.text(path).parse().unwrap_or(Timestamp::UNIX_EPOCH);
        Timestamp::now().as_second() - then.as_second()
    }
}

impl Object for Value {
    fn at(&self, path: &str) -> &Value {
        path.split('.').fold(self, |value, key| &value[key])
    }
}

pub fn now() -> String {
    Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

pub fn encode(text: &str) -> String {
    STANDARD.encode(text)
}

pub fn decode(text: &str) -> String {
    String::from_utf8_lossy(&STANDARD.decode(text).unwrap_or_default()).into_owned()
}

pub fn condition(kind: &str, holds: bool, reason: &str, message: &str) -> Value {
    let mut condition = json!({"type": kind, "status": if holds { "True" } else { "False" }});
    for (key, text) in [("reason", reason), ("message", message)] {
        if !text.is_empty() {
            condition[key] = json!(text);
        }
    }
    condition
}

/// Adds or replaces a condition, keeping its transition time while its status stands.
pub fn set_condition(status: &mut Value, mut new: Value) {
    let mut all = status.items("conditions").to_vec();
    new["lastTransitionTime"] = json!(now());
    match all.iter_mut().find(|old| old["type"] == new["type"]) {
        Some(old) => {
            if old["status"] == new["status"] && old.has("lastTransitionTime") {
                new["lastTransitionTime"] = old["lastTransitionTime"].take();
            }
            *old = new;
        }
        None => all.push(new),
    }
    status["conditions"] = json!(all);
}

pub fn unset(value: &mut Value, key: &str) {
    if let Some(map) = value.as_object_mut() {
        map.remove(key);
    }
}

/// Adds an item to a list field, or takes it out.
pub fn set_listed(parent: &mut Value, field: &str, item: Value, present: bool) {
    let mut list = parent.items(field).to_vec();
    if list.contains(&item) != present {
        list.retain(|other| *other != item);
        list.extend(present.then_some(item));
        parent[field] = json!(list);
    }
}

pub fn owner_reference(owner: &Value) -> Value {
    json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"],
           "name": owner.name(), "uid": owner.uid()})
}

pub fn controller_reference(owner: &Value) -> Value {
    let mut reference = owner_reference(owner);
    reference["controller"] = json!(true);
    reference["blockOwnerDeletion"] = json!(true);
    reference
}

/// Whether a label selector matches. It also takes the operators of Metal3's host selectors.
pub fn selects(selector: &Value, object: &Value) -> bool {
    let satisfied = |rule: &Value| {
        let value = object.label(rule.text("key"));
        let listed = value.is_some_and(|value| rule.items("values").contains(&json!(value)));
        match rule.text("operator").to_lowercase().as_str() {
            "in" | "=" | "==" => listed,
            "notin" | "!=" => !listed,
            "exists" => value.is_some(),
            _ => value.is_none(),
        }
    };
    entries(&selector["matchLabels"]).all(|(key, value)| object.label(key) == value.as_str())
        && selector.items("matchExpressions").iter().all(satisfied)
}

/// The seconds in a Go duration such as `1m30s`.
pub fn seconds(duration: &str) -> i64 {
    let part = |part: &str| {
        let number: i64 = part
            .trim_end_matches(['h', 'm', 's'])
            .parse()
            .unwrap_or_default();
        match part.chars().last() {
            Some('h') => number * 3600,
            Some('m') => number * 60,
            _ => number,
        }
    };
    duration.split_inclusive(['h', 'm', 's']).map(part).sum()
}

/// A count, or a percentage of `total` rounded down. Null is all of it.
pub fn share(limit: &Value, total: usize) -> usize {
    let percent = limit
        .as_str()
        .and_then(|text| text.trim_end_matches('%').parse().ok());
    match limit.as_u64() {
        Some(count) => count as usize,
        None => total * percent.unwrap_or(100) / 100,
    }
}

/// The entries of a JSON object; none for anything else.
pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}
