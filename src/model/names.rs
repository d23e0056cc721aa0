//! Identities of cluster objects. Each is its own type, so one cannot stand in for another.

use std::str::FromStr;

use derive_more::Display;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::time::Time;

/// Checks a name against Kubernetes' rule for DNS subdomains.
pub fn check_name(name: &str) -> Result<(), String> {
    let edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let label = |part: &str| {
        part.starts_with(edge) && part.ends_with(edge) && part.chars().all(|c| edge(c) || c == '-')
    };
    if name.len() <= 253 && name.split('.').all(label) {
        Ok(())
    } else {
        Err(
            "a name is at most 253 lower-case letters, digits, '-' and '.', \
             and starts and ends with a letter or digit"
                .into(),
        )
    }
}

pub fn checked_name(name: &str) -> Result<String, String> {
    check_name(name).map(|()| name.into())
}
macro_rules! text_identities {
    ($($(#[$doc:meta])* $name:ident)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(String);

        impl $name {
            /// Wraps a value that the API server, or our own code, has vouched for.
            pub fn trusted(value: impl Into<String>) -> Self {
                Self(value.into())
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                checked_name(text).map(Self)
            }
        }
    )*};
}

text_identities! {
    /// The name of a Node, which is also the name of its etcd member.
    NodeName
    /// The name of a BareMetalHost.
    HostName
    /// The name of a Machine.
    MachineName
    /// One incarnation of an object. Names are reused; UIDs are not.
    Uid
    /// One run of the tool, from its plan to its audit record.
    RunId
}

impl NodeName {
    /// What a server calls itself when nothing has given it a name.
    pub fn is_localhost(name: &str) -> bool {
        ["localhost", "localhost4", "localhost6"].contains(&short(name))
    }
}

/// A name without its domain.
pub fn short(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

/// The one of `known` that `typed` stands for: itself, or else the only one with that short name.
/// The error lists the names if there are several.
pub fn full_name<'a>(
    typed: &NodeName,
    known: impl IntoIterator<Item = &'a str>,
) -> Result<NodeName, String> {
    let alike = known
        .into_iter()
        .filter(|name| short(name) == typed.as_str())
        .sorted()
        .dedup()
        .collect_vec();
    match alike[..] {
        [only] => Ok(NodeName::trusted(only)),
        [_, _, ..] if !alike.contains(&typed.as_str()) => Err(format!(
            "{typed} is short for several nodes: {}",
            alike.join(", ")
        )),
        _ => Ok(typed.clone()),
    }
}

impl RunId {
    /// Short enough to be a label's value.
    pub fn of(subject: &str, time: Time, token: &str) -> Self {
        let subject: String = short(subject).chars().take(36).collect();
        Self(format!(
            "{subject}-{}-{token}",
            time.format("%Y%m%d-%H%M%S")
        ))
    }
    /// The time and the token that it was made of.
    pub fn parts(&self) -> Option<(Time, String)> {
        let mut parts = self.0.rsplitn(4, '-');
        let (token, time, date) = (parts.next()?, parts.next()?, parts.next()?);
        Some((Time::parse(&format!("{date}T{time}Z"))?, token.into()))
    }
    /// The `consumerRef` name under which the run keeps Machines off a host.
    pub fn placeholder(&self) -> String {
        format!("reserved-{self}")
    }
}

/// An etcd member's ID, written in hex as etcdctl does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{_0:x}")]
#[derive(SerializeDisplay, DeserializeFromStr, derive_more::Debug)]
#[debug("{self}")]
pub struct MemberId(pub u64);

impl std::str::FromStr for MemberId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text, 16).map(Self)
    }
}

/// Up to three of `known` that are nearest to a mistyped `name`, best first.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let name = name.to_lowercase();
    let rank = |candidate: &&'a str| (strsim::damerau_levenshtein(&name, candidate), *candidate);
    let ranked = known.into_iter().sorted_by_cached_key(rank);
    ranked.dedup().take(3).collect()
}

/// The known word that `word` is a slip of, if any.
pub fn slip_of<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    if word.len() > 64 {
        return None;
    }
    let word = word.to_lowercase();
    let distance = |known: &&str| strsim::damerau_levenshtein(&word, &known.to_lowercase());
    let best = known.iter().copied().min_by_key(distance)?;
    (distance(&best) <= (best.len() / 4).max(1)).then_some(best)
}

/// `value` as one word for a shell.
pub fn quoted(value: &str) -> String {
    // With NUL allowed, quoting cannot fail.
    shlex::Quoter::new()
        .allow_nul(true)
        .quote(value)
        .unwrap_or_default()
        .into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_the_kubernetes_rule() {
        assert!("cu-master2.example.test".parse::<NodeName>().is_ok());
        for bad in ["", "Master", "a..b", "-a", "a/b", "../x", "a_b"] {
            assert!(bad.parse::<NodeName>().is_err(), "{bad}");
        }
    }

    #[test]
    fn member_ids_keep_all_64_bits_in_json() {
        let json = serde_json::to_string(&MemberId(u64::MAX)).unwrap();
        assert_eq!(json, "\"ffffffffffffffff\"");
        assert_eq!(serde_json::from_str::<MemberId>(&json).unwrap().0, u64::MAX);
    }

    #[test]
    fn the_nearest_name_comes_first() {
        let known = ["cu-worker1", "cu-master1", "cu-master2", "other"];
        assert_eq!(
            nearest("CU-mastre2", known)[..2],
            ["cu-master2", "cu-master1"]
        );
    }
}
