//! Labels, taints and label selectors.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize};

use super::names::check_name;

pub type Labels = BTreeMap<String, String>;

fn check_word(word: &str) -> Result<(), String> {
    let edge = |c: char| c.is_ascii_alphanumeric();
    let inner = word.chars().all(|c| edge(c) || "-_.".contains(c));
    if word.len() <= 63 && inner && word.starts_with(edge) && word.ends_with(edge) {
        return Ok(());
    }
    Err(format!(
        "{word:?} must be at most 63 letters, digits, '-', '_' and '.'"
    ))
}

/// Parses `KEY` or `KEY=VALUE` by Kubernetes' rules.
pub fn parse_label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').unwrap_or((text, ""));
    match key.split_once('/') {
        Some((prefix, name)) => check_name(prefix).and(check_word(name))?,
        None => check_word(key)?,
    }
    if !value.is_empty() {
        check_word(value)?;
    }
    Ok((key.into(), value.into()))
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Taint {
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: String,
}

impl Taint {
    /// A Node holds one taint for each key and effect.
    pub fn replaces(&self, other: &Self) -> bool {
        self.key == other.key && self.effect == other.effect
    }
}

impl FromStr for Taint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let effects = ["NoSchedule", "PreferNoSchedule", "NoExecute"];
        let (label, effect) = (text.rsplit_once(':'))
            .filter(|(_, effect)| effects.contains(effect))
            .ok_or_else(|| format!("write KEY[=VALUE]:EFFECT, with {}", effects.join(" or ")))?;
        let (key, value) = parse_label(label)?;
        let effect = effect.into();
        Ok(Self { key, value, effect })
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}

/// An empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    #[serde(deserialize_with = "null_as_empty")]
    pub match_labels: Labels,
    #[serde(deserialize_with = "null_as_empty")]
    pub match_expressions: Vec<Requirement>,
}

/// Go writes an empty list or map as null, and nothing prunes a providerSpec.
fn null_as_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Requirement {
    key: String,
    operator: Relation,
    #[serde(default, deserialize_with = "null_as_empty")]
    values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
enum Relation {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Greater,
    Less,
}

impl TryFrom<String> for Relation {
    type Error = String;

    /// A host selector spells the same operators in its own way.
    fn try_from(text: String) -> Result<Self, String> {
        Ok(match text.to_lowercase().as_str() {
            "in" | "=" | "==" => Self::In,
            "notin" | "!=" => Self::NotIn,
            "exists" => Self::Exists,
            "doesnotexist" | "!" => Self::DoesNotExist,
            "gt" => Self::Greater,
            "lt" => Self::Less,
            _ => return Err(format!("{text:?} is no selector operator")),
        })
    }
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        includes(labels, &self.match_labels)
            && self.match_expressions.iter().all(|requirement| {
                let value = labels.get(&requirement.key);
                let listed = value.is_some_and(|value| requirement.values.contains(value));
                let number = |text: Option<&String>| text?.parse::<i64>().ok();
                let numbers = number(value).zip(number(requirement.values.first()));
                match requirement.operator {
                    Relation::In => listed,
                    Relation::NotIn => !listed,
                    Relation::Exists => value.is_some(),
                    Relation::DoesNotExist => value.is_none(),
                    Relation::Greater => numbers.is_some_and(|(own, limit)| own > limit),
                    Relation::Less => numbers.is_some_and(|(own, limit)| own < limit),
                }
            })
    }
}

pub fn includes(all: &Labels, wanted: &Labels) -> bool {
    wanted
        .iter()
        .all(|(key, value)| all.get(key) == Some(value))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn selectors_apply_every_requirement() {
        let selector: Selector = serde_json::from_value(json!({
            "matchLabels": {"a": "1"},
            "matchExpressions": [{"key": "b", "operator": "NotIn", "values": ["2"]}],
        }))
        .unwrap();
        let labels = |b: &str| Labels::from([("a".into(), "1".into()), ("b".into(), b.into())]);
        assert!(selector.matches(&labels("3")));
        assert!(!selector.matches(&labels("2")));
        assert!(!selector.matches(&Labels::new()));
    }

    #[test]
    fn taints_parse_as_in_kubectl() {
        for good in ["example.test/gpu=a:NoExecute", "gpu:NoSchedule"] {
            assert_eq!(good.parse::<Taint>().unwrap().to_string(), good);
        }
        for bad in ["gpu", "gpu:Never", "a b:NoSchedule", ":NoSchedule"] {
            assert!(bad.parse::<Taint>().is_err(), "{bad}");
        }
    }

    #[test]
    fn gt_and_lt_compare_numbers() {
        let matches = |operator: &str, value: &str| {
            let rule = json!({"key": "cores", "operator": operator, "values": ["32"]});
            let selector: Selector =
                serde_json::from_value(json!({"matchExpressions": [rule]})).unwrap();
            selector.matches(&[("cores".into(), value.into())].into())
        };
        let values = ["8", "32", "128", "many"];
        assert_eq!(
            values.map(|value| matches("gt", value)),
            [false, false, true, false]
        );
        assert_eq!(
            values.map(|value| matches("Lt", value)),
            [true, false, false, false]
        );
    }
}
