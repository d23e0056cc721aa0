//! Which objects of a kind to list or watch.

use crate::model::Kind;

#[derive(Clone, Debug)]
pub struct Query {
    pub kind: Kind,
    pub namespace: String,
    pub labels: String,
    pub fields: String,
    pub metadata_only: bool,
}

impl Query {
    /// Everything in `namespace`; an empty one means the whole cluster.
    pub fn all(kind: Kind, namespace: &str) -> Self {
        Self {
            kind,
            namespace: namespace.into(),
            labels: String::new(),
            fields: String::new(),
            metadata_only: false,
        }
    }

    pub fn labels(self, selector: impl Into<String>) -> Self {
        Self {
            labels: selector.into(),
            ..self
        }
    }

    pub fn fields(self, selector: impl Into<String>) -> Self {
        Self {
            fields: selector.into(),
            ..self
        }
    }

    pub fn metadata_only(self) -> Self {
        Self {
            metadata_only: true,
            ..self
        }
    }
}
