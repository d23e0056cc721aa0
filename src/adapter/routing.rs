//! Which cluster holds an object, under which API version, and where runs are kept.

use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock, PoisonError};

use super::cluster::{ApiError, Cluster};
use crate::model::target::Kind;
use crate::platform::cluster_api;
use crate::platform::json::Raw;
use crate::platform::kind::{HOSTS_NAMESPACE, Resource, resource};

/// Where runs are kept on a cluster that is not OpenShift.
const PLAIN_HOME: &str = "kube-system";

#[derive(Default)]
pub(super) struct Routes {
    management: Option<Cluster>,
    /// By API group, since a provider moves to a new version in its own time.
    versions: Mutex<BTreeMap<&'static str, &'static str>>,
    home: OnceLock<&'static str>,
}

impl Routes {
    pub(super) fn new(management: Option<Cluster>) -> Self {
        Self {
            management,
            ..Self::default()
        }
    }
}

impl Cluster {
    pub(super) async fn route(
        &self,
        kind: Kind,
        namespace: &str,
    ) -> Result<(&Self, Resource), ApiError> {
        let (routes, mut resource) = (self.routes(), resource(kind));
        let beside_machines = matches!(kind, Kind::BareMetalHost | Kind::Secret)
            && namespace != PLAIN_HOME
            && !namespace.starts_with("openshift-");
        let managed = beside_machines || cluster_api::is_managed(kind);
        let cluster = routes
            .management
            .as_ref()
            .filter(|_| managed)
            .unwrap_or(self);
        if resource.group.ends_with(cluster_api::GROUP) {
            let versions = || {
                routes
                    .versions
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
            };
            let known = versions().get(resource.group).copied();
            resource.version = match known {
                Some(version) => version,
                None => {
                    let served = cluster.raw(&format!("/apis/{}", resource.group)).await?;
                    let serves = |version: &&str| {
                        served
                            .items("/versions")
                            .iter()
                            .any(|item| item["version"] == *version)
                    };
                    let unknown = || {
                        ApiError::NotServed(
                            "a version of Cluster API that this release knows".into(),
                        )
                    };
                    let version = cluster_api::VERSIONS
                        .into_iter()
                        .find(serves)
                        .ok_or_else(unknown)?;
                    versions().insert(resource.group, version);
                    version
                }
            };
        }
        Ok((cluster, resource))
    }

    /// Whether the kind's API group is installed. Anyone may ask, whereas a user with few
    /// rights is refused a kind even if there is no such thing.
    pub async fn serves(&self, kind: Kind, namespace: &str) -> Result<bool, ApiError> {
        let (cluster, resource) = self.route(kind, namespace).await?;
        match cluster.raw(&format!("/apis/{}", resource.group)).await {
            Ok(_) => Ok(true),
            Err(ApiError::NotServed(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Saves [`Cluster::home`] its question.
    pub fn note_openshift(&self) {
        self.routes().home.get_or_init(|| HOSTS_NAMESPACE);
    }

    /// The namespace that holds journals and records.
    pub async fn home(&self) -> Result<&'static str, ApiError> {
        if let Some(home) = self.routes().home.get() {
            return Ok(home);
        }
        let home = if self.serves(Kind::ClusterVersion, "").await? {
            HOSTS_NAMESPACE
        } else {
            PLAIN_HOME
        };
        Ok(self.routes().home.get_or_init(|| home))
    }
}
