//! Which objects of a kind to list or watch.

use std::collections::BTreeSet;

use crate::model::Kind;

const PAGE: usize = 100;
/// Holds one node's pods. For a second page the API server would read every pod from etcd.
const SELECTED_PAGE: usize = 500;

#[derive(Clone, Debug)]
pub struct Query {
    pub kind: Kind,
    pub namespace: String,
    pub labels: String,
    pub fields: String,
    pub metadata_only: bool,
    pub(super) page: usize,
    pub(super) names: Option<BTreeSet<String>>,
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
            page: PAGE,
            names: None,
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
            page: SELECTED_PAGE,
            ..self
        }
    }

    pub fn in_pages_of(self, page: usize) -> Self {
        Self { page, ..self }
    }

    /// Only the objects with these names, if any are given.
    pub fn among(self, names: &Option<BTreeSet<String>>) -> Self {
        Self {
            names: names.clone(),
            ..self
        }
    }

    /// One query for each request that it takes: a selector has no "or".
    pub fn split(&self) -> Vec<Self> {
        let plain = self.clone().among(&None);
        match &self.names {
            None => vec![plain],
            Some(names) => (names.iter())
                .map(|name| plain.clone().fields(format!("metadata.name={name}")))
                .collect(),
        }
    }

    pub fn metadata_only(self) -> Self {
        Self {
            metadata_only: true,
            ..self
        }
    }
}
