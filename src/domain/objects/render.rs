//! Manifests as text, the same on every run.

use crate::model::sorted;
use std::fmt::Write;

use itertools::Itertools;
use serde_json::{Map, Value, json};

/// Stands for a Secret's value. It is not base64, so the API server refuses the Secret.
pub const WITHHELD: &str = "<withheld: use --show-secrets>";

/// A Secret without its values. Other objects are unchanged.
pub fn withhold(object: &Value) -> Value {
    let mut object = object.clone();
    let is_secret = object["kind"] == "Secret";
    if let Some(fields) = object.as_object_mut().filter(|_| is_secret) {
        let mut data = Map::new();
        for values in ["data", "stringData"].map(|field| fields.remove(field)) {
            let keys = values
                .iter()
                .filter_map(Value::as_object)
                .flat_map(Map::keys);
            data.extend(keys.map(|key| (key.clone(), json!(WITHHELD))));
        }
        fields.insert("data".into(), data.into());
        // `oc apply` keeps a copy of the values here.
        if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
            annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        }
    }
    object
}

pub fn list(objects: &[Value]) -> Value {
    sorted(json!({"apiVersion": "v1", "kind": "List", "items": objects}))
}

/// One YAML document for each object.
///
/// kubectl reads YAML 1.1, where `no`, `0123` and `52:54:00:12:34:56` are not text. So a string
/// is quoted unless no YAML reader could take it for anything else.
pub fn yaml(objects: &[Value]) -> String {
    let document = |object| lines(object).join("\n") + "\n";
    objects.iter().map(document).join("---\n")
}

fn lines(value: &Value) -> Vec<String> {
    let indented = |line| format!("  {line}");
    let mut out = Vec::new();
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            for (key, value) in fields.iter().sorted_by_key(|(key, _)| *key) {
                let (key, inner) = (scalar(key), lines(value));
                match value {
                    Value::Object(fields) if !fields.is_empty() => {
                        out.push(format!("{key}:"));
                        out.extend(inner.into_iter().map(indented));
                    }
                    Value::Array(items) if !items.is_empty() => {
                        out.push(format!("{key}:"));
                        out.extend(inner);
                    }
                    _ => out.push(format!("{key}: {}", inner.concat())),
                }
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for item in items {
                let mut inner = lines(item).into_iter();
                out.extend(inner.next().map(|first| format!("- {first}")));
                out.extend(inner.map(indented));
            }
        }
        Value::String(text) => out.push(scalar(text)),
        other => out.push(other.to_string()),
    }
    out
}

fn scalar(text: &str) -> String {
    const WORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let plain = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && (text.chars()).all(|c| c.is_ascii_alphanumeric() || "-._/:+=".contains(c))
        && !text.ends_with(':')
        && !WORDS.iter().any(|word| word.eq_ignore_ascii_case(text));
    if plain {
        return text.into();
    }
    let mut quoted = String::from('"');
    for c in text.chars() {
        let _ = match c {
            '"' | '\\' => write!(quoted, "\\{c}"),
            '\n' => write!(quoted, "\\n"),
            ' '..='~' => write!(quoted, "{c}"),
            '\0'..='\u{ffff}' => write!(quoted, "\\u{:04x}", u32::from(c)),
            _ => write!(quoted, "\\U{:08x}", u32::from(c)),
        };
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_looks_like_something_else_is_quoted() {
        let object =
            json!({"a": ["no", "0123", "52:54:00:12:34:56", "x\n---\u{1b}", {"b": {}, "c": 1}]});
        let expected = "a:\n- \"no\"\n- \"0123\"\n- \"52:54:00:12:34:56\"\n- \"x\\n---\\u001b\"\n- b: {}\n  c: 1\n";
        assert_eq!(yaml(&[object]), expected);
    }

    #[test]
    fn a_withheld_secret_keeps_its_keys_and_no_value() {
        let secret = json!({"kind": "Secret", "data": {"a": "eA=="}, "stringData": {"b": "x"}});
        let expected = json!({"kind": "Secret", "data": {"a": WITHHELD, "b": WITHHELD}});
        assert_eq!(withhold(&secret), expected);
    }
}
