//! The played controllers' client for the API server. Every call has a short deadline.

use crate::{
    object::{Object, set_listed},
    store::Store,
};
use anyhow::{Result, bail};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use std::{fmt, time::Duration};
use tokio::sync::Semaphore;

const DEADLINE: Duration = Duration::from_secs(5);
/// With no limit, a busy API server times out on hundreds of writes, which are then all sent again.
const IN_FLIGHT: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    pub plural: &'static str,
}

pub const fn kind(api_version: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind {
        api_version,
        name,
        plural,
    }
}

const CONFIG: &str = "config.openshift.io/v1";
const OPERATOR: &str = "operator.openshift.io/v1";
const MACHINES: &str = "machine.openshift.io/v1beta1";
const METAL3: &str = "metal3.io/v1alpha1";
const RBAC: &str = "rbac.authorization.k8s.io/v1";

pub const NAMESPACE: Kind = kind("v1", "Namespace", "namespaces");
pub const NODE: Kind = kind("v1", "Node", "nodes");
pub const POD: Kind = kind("v1", "Pod", "pods");
pub const SECRET: Kind = kind("v1", "Secret", "secrets");
pub const CONFIG_MAP: Kind = kind("v1", "ConfigMap", "configmaps");
pub const EVENT: Kind = kind("v1", "Event", "events");
pub const VOLUME: Kind = kind("v1", "PersistentVolume", "persistentvolumes");
pub const CLAIM: Kind = kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
pub const CSI_NODE: Kind = kind("storage.k8s.io/v1", "CSINode", "csinodes");
pub const DAEMON_SET: Kind = kind("apps/v1", "DaemonSet", "daemonsets");
pub const DEPLOYMENT: Kind = kind("apps/v1", "Deployment", "deployments");
pub const BUDGET: Kind = kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets");
pub const LEASE: Kind = kind("coordination.k8s.io/v1", "Lease", "leases");
pub const ROLE: Kind = kind(RBAC, "ClusterRole", "clusterroles");
pub const BINDING: Kind = kind(RBAC, "ClusterRoleBinding", "clusterrolebindings");
pub const CSR: Kind = kind(
    "certificates.k8s.io/v1",
    "CertificateSigningRequest",
    "certificatesigningrequests",
);
pub const WEBHOOK: Kind = kind(
    "admissionregistration.k8s.io/v1",
    "ValidatingWebhookConfiguration",
    "validatingwebhookconfigurations",
);
pub const HOST: Kind = kind(METAL3, "BareMetalHost", "baremetalhosts");
pub const HARDWARE_DATA: Kind = kind(METAL3, "HardwareData", "hardwaredata");
pub const PROVISIONING: Kind = kind(METAL3, "Provisioning", "provisionings");
pub const MACHINE: Kind = kind(MACHINES, "Machine", "machines");
pub const MACHINE_SET: Kind = kind(MACHINES, "MachineSet", "machinesets");
pub const HEALTH_CHECK: Kind = kind(MACHINES, "MachineHealthCheck", "machinehealthchecks");
pub const AUTOSCALER: Kind = kind(
    "autoscaling.openshift.io/v1beta1",
    "MachineAutoscaler",
    "machineautoscalers",
);
pub const POOL: Kind = kind(
    "machineconfiguration.openshift.io/v1",
    "MachineConfigPool",
    "machineconfigpools",
);
pub const INFRASTRUCTURE: Kind = kind(CONFIG, "Infrastructure", "infrastructures");
pub const CLUSTER_VERSION: Kind = kind(CONFIG, "ClusterVersion", "clusterversions");
pub const CLUSTER_OPERATOR: Kind = kind(CONFIG, "ClusterOperator", "clusteroperators");
pub const ETCD: Kind = kind(OPERATOR, "Etcd", "etcds");
pub const PACEMAKER: Kind = kind(
    "etcd.openshift.io/v1",
    "PacemakerCluster",
    "pacemakerclusters",
);
pub const KLUSTERLET: Kind = kind(
    "operator.open-cluster-management.io/v1",
    "Klusterlet",
    "klusterlets",
);
pub const KUBE_APISERVER: Kind = kind(OPERATOR, "KubeAPIServer", "kubeapiservers");
pub const KUBE_CONTROLLER_MANAGER: Kind =
    kind(OPERATOR, "KubeControllerManager", "kubecontrollermanagers");
pub const KUBE_SCHEDULER: Kind = kind(OPERATOR, "KubeScheduler", "kubeschedulers");

impl Kind {
    pub fn group(self) -> &'static str {
        self.api_version
            .split_once('/')
            .map_or("", |(group, _)| group)
    }

    /// The collection's path; across all namespaces if none is given.
    pub fn path(self, namespace: &str) -> String {
        let root = if self.api_version == "v1" {
            "api"
        } else {
            "apis"
        };
        match namespace {
            "" => format!("/{root}/{}/{}", self.api_version, self.plural),
            _ => format!(
                "/{root}/{}/namespaces/{namespace}/{}",
                self.api_version, self.plural
            ),
        }
    }

    pub fn path_of(self, object: &Value) -> String {
        format!("{}/{}", self.path(object.namespace()), object.name())
    }

    /// Completes `body` into an object of this kind.
    pub fn object(self, namespace: &str, name: &str, mut body: Value) -> Value {
        body["apiVersion"] = json!(self.api_version);
        body["kind"] = json!(self.name);
        body["metadata"]["name"] = json!(name);
        if !namespace.is_empty() {
            body["metadata"]["namespace"] = json!(namespace);
        }
        body
    }
}

/// An answer other than success.
#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    pub message: String,
    /// Such as the budget that has refused an eviction.
    pub cause: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)
    }
}

impl std::error::Error for Refusal {}

pub fn refused(error: &anyhow::Error, code: u16) -> bool {
    error
        .downcast_ref::<Refusal>()
        .is_some_and(|refusal| refusal.code == code)
}

/// Treats one status code as success.
pub fn tolerate(code: u16, result: Result<Value>) -> Result<()> {
    match result {
        Err(error) if !refused(&error, code) => Err(error),
        _ => Ok(()),
    }
}

pub struct Api {
    pub url: String,
    pub http: reqwest::Client,
    pub store: Store,
    token: String,
    turns: Semaphore,
}

impl Api {
    pub fn new(url: String, ca: &str, token: String) -> Result<Self> {
        let http = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            // The tap passes upgrades on, which HTTP/2 does not have.
            .http1_only()
            .user_agent("lab")
            .tls_certs_only([reqwest::Certificate::from_pem(ca.as_bytes())?])
            .build()?;
        Ok(Self {
            url,
            http,
            store: Store::default(),
            token,
            turns: Semaphore::new(IN_FLIGHT),
        })
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.url));
        request.bearer_auth(&self.token).timeout(DEADLINE)
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Value> {
        let _turn = self.turns.acquire().await?;
        let response = request.send().await?;
        let status = response.status();
        let body: Value = serde_json::from_slice(&response.bytes().await?).unwrap_or_default();
        if !status.is_success() {
            bail!(Refusal {
                code: status.as_u16(),
                message: body.text("message").into(),
                cause: body.at("details.causes")[0].text("message").into(),
            });
        }
        Ok(body)
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.send(self.request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        self.send(self.request(Method::POST, path).json(body)).await
    }

    /// Creates the object unless it exists.
    pub async fn create(&self, kind: Kind, object: &Value) -> Result<()> {
        tolerate(409, self.post(&kind.path(object.namespace()), object).await)
    }

    /// The objects of a namespace as they are now, for a controller that must not count twice.
    pub async fn list(&self, kind: Kind, namespace: &str) -> Result<Vec<Value>> {
        Ok(self
            .get(&kind.path(namespace))
            .await?
            .items("items")
            .to_vec())
    }

    /// Adds or removes a finalizer, and says whether that took a write.
    pub async fn finalize(
        &self,
        kind: Kind,
        object: &Value,
        name: &str,
        held: bool,
    ) -> Result<bool> {
        let change =
            |new: &mut Value| set_listed(&mut new["metadata"], "finalizers", json!(name), held);
        Ok(self.edit(kind, object, change).await? != *object)
    }

    /// Creates or overwrites by server-side apply.
    pub async fn apply(&self, kind: Kind, object: &Value) -> Result<Value> {
        self.apply_as(kind, object, "lab", false).await
    }

    pub async fn apply_as(
        &self,
        kind: Kind,
        object: &Value,
        manager: &str,
        dry_run: bool,
    ) -> Result<Value> {
        let trial = if dry_run { "&dryRun=All" } else { "" };
        let path = format!(
            "{}?fieldManager={manager}&force=true{trial}",
            kind.path_of(object)
        );
        let request = self.request(Method::PATCH, &path);
        let request = request.header("content-type", "application/apply-patch+yaml");
        self.send(request.json(object)).await
    }

    /// Applies a ConfigMap or a Secret, unless it has this data already.
    pub async fn ensure(&self, kind: Kind, object: &Value) -> Result<Value> {
        let known = self.store.get(kind, object.namespace(), object.name());
        if let Some(known) = known.filter(|known| known["data"] == object["data"]) {
            return Ok((*known).clone());
        }
        let stored = self.apply(kind, object).await?;
        // A controller that did not see its own write would write again.
        let is_seen = || {
            self.store
                .get(kind, object.namespace(), object.name())
                .is_some_and(|seen| seen["data"] == stored["data"])
        };
        crate::reconcile::until(2, is_seen).await;
        Ok(stored)
    }

    /// Sends a merge patch under a field manager's name.
    pub async fn merge(
        &self,
        kind: Kind,
        object: &Value,
        manager: &str,
        patch: &Value,
    ) -> Result<()> {
        let path = format!("{}?fieldManager={manager}", kind.path_of(object));
        let request = self
            .request(Method::PATCH, &path)
            .header("content-type", "application/merge-patch+json");
        let stored = self.send(request.json(patch)).await?;
        self.store.refresh(kind, &stored);
        Ok(())
    }

    /// Writes `new` whole; this fails if the object has changed since it was read.
    pub async fn put(&self, kind: Kind, new: &Value, subresource: &str) -> Result<Value> {
        let path = kind.path_of(new) + subresource;
        let stored = self
            .send(self.request(Method::PUT, &path).json(new))
            .await?;
        self.store.refresh(kind, &stored);
        Ok(stored)
    }

    /// Writes the result of `change`, if it changed anything.
    pub async fn edit(
        &self,
        kind: Kind,
        old: &Value,
        change: impl FnOnce(&mut Value),
    ) -> Result<Value> {
        let mut new = old.clone();
        change(&mut new);
        if new == *old {
            return Ok(new);
        }
        self.put(kind, &new, "").await
    }

    /// Writes the status, if it differs.
    pub async fn set_status(&self, kind: Kind, old: &Value, status: Value) -> Result<Value> {
        let mut new = old.clone();
        if old["status"] == status {
            return Ok(new);
        }
        new["status"] = status;
        self.put(kind, &new, "/status").await
    }

    /// Deletes this very object, with no grace period.
    pub async fn delete(&self, kind: Kind, object: &Value) -> Result<()> {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": object.uid()}});
        let request = self.request(Method::DELETE, &kind.path_of(object));
        tolerate(404, self.send(request.json(&options)).await)
    }
}
