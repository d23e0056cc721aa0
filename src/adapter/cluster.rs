//! The connection to the Kubernetes API, with a deadline on every call and no retries of its own.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use http::{Request, header};
use k8s_openapi::jiff::fmt::rfc2822::DateTimeParser;
use kube::Client;
use kube::core::Status;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::api_error::ApiError;
use super::kubeconfig::{Deadline, Loaded, Source, load};
use crate::domain::hub::spoke::Spoke;
use crate::domain::objects::{
    CAPI_GROUP, CAPI_VERSIONS, HOSTS_NAMESPACE, Raw, Resource, SYSTEM_NAMESPACE, resource,
};
use crate::domain::pool::cluster_api;
use crate::model::{Kind, Time};

/// A call that reaches a frozen etcd member hangs for 40 s, so it is better made again.
const READ_DEADLINE: Duration = Duration::from_secs(8);
/// Longer than an admission webhook may take to fail, so that its error is what we see.
const WRITE_DEADLINE: Duration = Duration::from_secs(15);
/// How long a credential plugin may take to renew a login.
const PLUGIN_DEADLINE: Duration = Duration::from_secs(120);
/// As client-go does, a read that is told to wait is made again this many times.
const THROTTLED_RETRIES: u32 = 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Cluster(Arc<Inner>);

/// A hub, and what it has recorded of one of its clusters.
pub(super) struct HubLink {
    pub hub: Cluster,
    pub spoke: Spoke,
}

enum Role {
    Alone,
    Hub,
    Spoke(Box<HubLink>),
}

struct Inner {
    source: Source,
    server: String,
    user: String,
    has_oauth_token: bool,
    /// With the time that its kubeconfig was read.
    client: Mutex<(Client, Instant)>,
    refused: AtomicBool,
    unanswered: AtomicU64,
    /// How many seconds the API server's clock is ahead of this machine's.
    clock_offset: AtomicI64,
    management: Option<Cluster>,
    role: Role,
    /// The cluster has the ID that its hub has recorded.
    is_proved: AtomicBool,
    is_plain: AtomicBool,
    /// By kind, since providers share an API group and each moves to a new version in its own time.
    versions: Mutex<BTreeMap<Kind, &'static str>>,
    home: OnceLock<&'static str>,
}

pub(super) fn parse<T: DeserializeOwned>(text: &str) -> Result<T, ApiError> {
    serde_json::from_str(text)
        .map_err(|_| ApiError::Unavailable("its reply is not the JSON that was asked for".into()))
}

/// The Secrets of such a namespace are the workload cluster's, never its management cluster's.
pub(super) fn is_system(namespace: &str) -> bool {
    namespace == SYSTEM_NAMESPACE || namespace.starts_with("openshift-")
}

impl Cluster {
    /// Reads the kubeconfig. Nothing is dialled yet.
    pub async fn open(source: Source) -> Result<Self, String> {
        Self::open_as(source, Role::Alone).await
    }

    pub(super) async fn open_hub(source: Source) -> Result<Self, String> {
        Self::open_as(source, Role::Hub).await
    }

    pub(super) async fn open_spoke(source: Source, link: HubLink) -> Result<Self, String> {
        Self::open_as(source, Role::Spoke(link.into())).await
    }

    async fn open_as(source: Source, role: Role) -> Result<Self, String> {
        let Loaded {
            client,
            server,
            user,
            has_oauth_token,
        } = load(&source).await?;
        let management = match source.management.clone() {
            Some(path) => {
                let source = Source {
                    kubeconfig: Some(path),
                    ..Source::default()
                };
                Some(
                    Box::pin(Self::open(source))
                        .await
                        .map_err(|why| format!("--management-kubeconfig: {why}"))?,
                )
            }
            None => None,
        };
        Ok(Self(Arc::new(Inner {
            source,
            server,
            user,
            has_oauth_token,
            client: Mutex::new((client, Instant::now())),
            refused: AtomicBool::new(false),
            unanswered: AtomicU64::new(0),
            clock_offset: AtomicI64::new(0),
            management,
            role,
            is_proved: AtomicBool::new(false),
            is_plain: AtomicBool::new(false),
            versions: Mutex::default(),
            home: OnceLock::new(),
        })))
    }

    /// The cluster that has Cluster API's objects, which may be this one.
    pub fn management(&self) -> &Self {
        self.0.management.as_ref().unwrap_or(self)
    }

    /// Set if the cluster was reached through its hub.
    pub fn spoke(&self) -> Option<&Spoke> {
        match &self.0.role {
            Role::Spoke(link) => Some(&link.spoke),
            Role::Alone | Role::Hub => None,
        }
    }

    /// Compares the cluster's ID with the hub's record, unless that has been done. Only a mismatch is `Rejected`.
    pub(super) async fn prove(&self) -> Result<(), ApiError> {
        let Some(spoke) = self
            .spoke()
            .filter(|_| !self.0.is_proved.load(Ordering::Relaxed))
        else {
            return Ok(());
        };
        let request = Request::get(resource(Kind::ClusterVersion).path("") + "/version");
        let version = match self.send_unproved::<Value>(request, None, true).await {
            Err(ApiError::NotServed(_) | ApiError::NotFound(_)) => Value::Null,
            read => read?,
        };
        if let Some(why) = spoke.mismatch(version.text("/spec/clusterID")) {
            return Err(ApiError::Rejected(format!(
                "the cluster at {} is not used: {why}",
                self.server()
            )));
        }
        self.0.is_proved.store(true, Ordering::Relaxed);
        Ok(())
    }

    pub(super) fn kubeconfig_user(&self) -> &str {
        &self.0.user
    }

    pub fn has_oauth_token(&self) -> bool {
        self.0.has_oauth_token
    }

    pub fn server(&self) -> &str {
        self.0.server.trim_end_matches('/')
    }

    /// The cluster that holds a kind, and the API version under which it serves it.
    pub(super) async fn route(
        &self,
        kind: Kind,
        namespace: &str,
    ) -> Result<(&Self, Resource), ApiError> {
        let mut resource = resource(kind);
        let beside_machines = match kind {
            Kind::BareMetalHost => namespace != HOSTS_NAMESPACE,
            Kind::Secret => !is_system(namespace),
            _ => false,
        };
        let managed = beside_machines || cluster_api::is_managed(kind);
        let cluster = match &self.0.role {
            Role::Spoke(link) if kind.is_on_hub() => &link.hub,
            Role::Alone if kind.is_on_hub() => {
                return Err(ApiError::Rejected("--hub-kubeconfig was not given".into()));
            }
            _ if managed => self.management(),
            _ => self,
        };
        if resource.group.ends_with(CAPI_GROUP) {
            resource.version = cluster.served_version(kind).await?;
        }
        Ok((cluster, resource))
    }

    /// The best version of Cluster API under which this very kind is served.
    async fn served_version(&self, kind: Kind) -> Result<&'static str, ApiError> {
        if let Some(known) = self.0.versions.lock().get(&kind) {
            return Ok(known);
        }
        let Resource { group, plural, .. } = resource(kind);
        for version in CAPI_VERSIONS {
            let served = match self.raw(&format!("/apis/{group}/{version}")).await {
                Err(ApiError::NotServed(_) | ApiError::NotFound(_)) => continue,
                served => served?,
            };
            if served
                .items("/resources")
                .iter()
                .any(|item| item["name"] == plural)
            {
                self.0.versions.lock().insert(kind, version);
                return Ok(version);
            }
        }
        Err(ApiError::NotServed(format!(
            "{plural}.{group} in a version that this release knows"
        )))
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
        self.0.home.get_or_init(|| HOSTS_NAMESPACE);
    }

    /// Whether it has been seen not to be OpenShift.
    pub fn is_known_as_plain(&self) -> bool {
        self.0.is_plain.load(Ordering::Relaxed)
    }

    /// The namespace that holds journals and records.
    pub async fn home(&self) -> Result<&'static str, ApiError> {
        if let Some(home) = self.0.home.get() {
            return Ok(home);
        }
        // A hosted cluster has no Machine API, and need not have its namespace.
        let has_namespace = async || match self
            .raw(&format!("/api/v1/namespaces/{HOSTS_NAMESPACE}"))
            .await
        {
            Err(ApiError::NotFound(_)) => Ok(false),
            Ok(_) | Err(ApiError::Forbidden(_)) => Ok(true),
            Err(error) => Err(error),
        };
        let (is_openshift, has_machines) = tokio::try_join!(
            self.serves(Kind::ClusterVersion, ""),
            self.serves(Kind::Machine, "")
        )?;
        self.0.is_plain.store(!is_openshift, Ordering::Relaxed);
        let home = if is_openshift && (has_machines || has_namespace().await?) {
            HOSTS_NAMESPACE
        } else {
            SYSTEM_NAMESPACE
        };
        Ok(self.0.home.get_or_init(|| home))
    }

    pub fn client(&self) -> Client {
        self.0.client.lock().0.clone()
    }

    /// The time by the API server's clock, which stamps every object. A laptop's may be far off.
    pub fn now(&self) -> Time {
        Time(super::process::now().0 + self.0.clock_offset.load(Ordering::Relaxed))
    }

    fn note_clock(&self, date: &str) {
        if let Ok(theirs) = DateTimeParser::new().parse_timestamp(date) {
            // The header has whole seconds, and is as old as the reply.
            let offset = Some(theirs.as_second() - super::process::now().0)
                .filter(|offset| offset.abs() > 2);
            self.0
                .clock_offset
                .store(offset.unwrap_or(0), Ordering::Relaxed);
        }
    }

    /// Whether the last answer was a 401.
    pub fn login_refused(&self) -> bool {
        self.0.refused.load(Ordering::Relaxed)
    }

    /// How many calls have had no usable answer so far.
    pub fn unanswered_calls(&self) -> u64 {
        self.0.unanswered.load(Ordering::Relaxed)
    }

    /// Counts a call that was made on [`Cluster::client`] and had no answer.
    pub fn count_unanswered(&self) {
        self.0.unanswered.fetch_add(1, Ordering::Relaxed);
    }

    /// Picks up a login that was renewed in another terminal, provided it is for this server.
    async fn reload(&self) {
        let slot = || self.0.client.lock();
        if slot().1.elapsed() < Duration::from_secs(2) {
            return;
        }
        slot().1 = Instant::now();
        if let Ok(Loaded { client, server, .. }) = load(&self.0.source).await
            && server == self.0.server
        {
            slot().0 = client;
        }
    }

    /// One try: the reply's text, or its error with the pause that the server asks for.
    async fn exchange(
        &self,
        mut request: Request<Vec<u8>>,
        deadline: Duration,
    ) -> Result<String, (ApiError, Option<Duration>)> {
        let late = |_| {
            (
                ApiError::Unavailable(format!("no reply in {deadline:?}")),
                None,
            )
        };
        let failed = |error: kube::Error| (error.into(), None);
        request.extensions_mut().insert(Deadline(deadline));
        let client = self.client();
        let reply = timeout(
            deadline + PLUGIN_DEADLINE,
            client.send(request.map(Into::into)),
        )
        .await;
        let (head, body) = reply.map_err(late)?.map_err(failed)?.into_parts();
        let field = |name| head.headers.get(name)?.to_str().ok();
        self.note_clock(field(header::DATE).unwrap_or_default());
        let body = timeout(deadline, body.collect_bytes())
            .await
            .map_err(late)?
            .map_err(failed)?;
        let (text, code) = (String::from_utf8_lossy(&body), head.status.as_u16());
        if code < 400 {
            return Ok(text.into_owned());
        }
        let status =
            serde_json::from_str(&text).unwrap_or_else(|_| Status::failure(text.trim(), ""));
        let pause = field(header::RETRY_AFTER)
            .filter(|_| matches!(code, 429 | 503))
            .and_then(|seconds| seconds.parse().ok());
        Err((
            kube::Error::Api(status.with_code(code).boxed()).into(),
            pause.map(Duration::from_secs),
        ))
    }

    /// A `read` changes nothing, and so is made again when the server says to wait.
    pub(super) async fn send<T: DeserializeOwned>(
        &self,
        request: http::request::Builder,
        body: Option<&Value>,
        read: bool,
    ) -> Result<T, ApiError> {
        self.prove().await?;
        self.send_unproved(request, body, read).await
    }

    async fn send_unproved<T: DeserializeOwned>(
        &self,
        request: http::request::Builder,
        body: Option<&Value>,
        read: bool,
    ) -> Result<T, ApiError> {
        let deadline = if read { READ_DEADLINE } else { WRITE_DEADLINE };
        let body = body.map(|body| body.to_string().into_bytes());
        let request = request.body(body.unwrap_or_default());
        let request = request.map_err(|error| ApiError::Rejected(error.to_string()))?;
        let path = request.uri().path().to_string();
        let mut retries = 0;
        let reply = loop {
            match self.exchange(request.clone(), deadline).await {
                Err((_, Some(pause))) if read && retries < THROTTLED_RETRIES => {
                    sleep(pause.min(LONGEST_PAUSE)).await
                }
                reply => break reply.map_err(|(error, _)| error),
            }
            retries += 1;
        };
        // The user API is optional, and fails at once while its aggregated server is down.
        if matches!(reply, Err(ApiError::Unavailable(_))) && !path.ends_with("/users/~") {
            self.count_unanswered();
        }
        let refused = matches!(reply, Err(ApiError::Unauthorized));
        self.0.refused.store(refused, Ordering::Relaxed);
        if refused {
            self.reload().await;
        }
        match reply {
            Ok(text) => parse(&text),
            Err(ApiError::NotServed(_)) => Err(ApiError::NotServed(path)),
            Err(error) => Err(error),
        }
    }
}
