//! A permission that a run needs, so that its absence shows before any change.

use super::target::Kind;
use super::version::Version;

/// Verbs on one kind, or on a subresource of it, in a namespace or (if empty) everywhere.
#[derive(Clone, Debug, PartialEq)]
pub struct Need {
    pub verbs: &'static [&'static str],
    pub kind: Kind,
    pub subresource: &'static str,
    pub namespace: String,
    /// The one object that is needed, so that a grant limited to its name will do.
    pub name: String,
}

impl Need {
    pub fn new(verbs: &'static [&'static str], kind: Kind, namespace: &str) -> Self {
        Self {
            verbs,
            kind,
            subresource: "",
            namespace: namespace.into(),
            name: String::new(),
        }
    }

    /// A WebSocket to a pod. From Kubernetes 1.35 that needs both verbs.
    pub fn stream(subresource: &'static str, namespace: &str, version: Version) -> Self {
        let verbs: &[_] = if version >= Version(4, 22)
            || (version >= Version(1, 35) && !version.is_openshift())
        {
            &["get", "create"]
        } else {
            &["get"]
        };
        Self::new(verbs, Kind::Pod, namespace).on(subresource)
    }
    pub fn named(self, name: &str) -> Self {
        Self {
            name: name.into(),
            ..self
        }
    }

    pub fn on(self, subresource: &'static str) -> Self {
        Self {
            subresource,
            ..self
        }
    }
}
