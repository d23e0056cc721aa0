//! OpenShift releases, as far as behaviour depends on them.

use std::str::FromStr;

use derive_more::Display;
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// A major and minor release, such as `Version(4, 14)`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{_0}.{_1}")]
#[derive(SerializeDisplay, DeserializeFromStr, derive_more::Debug)]
#[debug("{self}")]
pub struct Version(pub u32, pub u32);

impl Version {
    pub const OLDEST: Self = Self(4, 10);
    pub const NEWEST: Self = Self(4, 22);

    /// Any other cluster goes by its Kubernetes version, which is 1.x.
    pub fn is_openshift(self) -> bool {
        self.0 > 1
    }

    pub fn product(self) -> &'static str {
        if self.is_openshift() {
            "OpenShift"
        } else {
            "Kubernetes"
        }
    }

    /// Such as "OpenShift 4.14".
    pub fn titled(self) -> String {
        format!("{} {self}", self.product())
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.split('.').map(str::parse);
        match (parts.next(), parts.next()) {
            (Some(Ok(major)), Some(Ok(minor))) => Ok(Self(major, minor)),
            _ => Err(format!("{text:?} is not a version such as 4.16")),
        }
    }
}
