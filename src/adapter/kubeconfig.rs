//! From kubeconfigs, flags and variables to a client, by kubectl's rules.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use http::Uri;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use itertools::Itertools;
use kube::client::ConfigExt;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError, NamedContext};
use kube::{Client, Config};
use secrecy::ExposeSecret;
use tower::timeout::Timeout;
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};

use super::api_error::explain;
use super::log::Call;
use super::proxy::{self, Protocol, Proxy};

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);

/// A request's time limit. It counts from when the request has its credentials, since a plugin
/// that renews them may take much longer than the API server.
#[derive(Clone, Copy)]
pub struct Deadline(pub Duration);
pub struct Loaded {
    pub client: Client,
    pub server: String,
    /// The kubeconfig's name for the user.
    pub user: String,
    /// OpenShift keeps such a token in etcd.
    pub has_oauth_token: bool,
}

/// The first file to set a name or the current context wins, and missing files are skipped.
fn merge(paths: &[PathBuf]) -> Result<Kubeconfig, KubeconfigError> {
    let present: Vec<_> = paths.iter().filter(|path| path.exists()).collect();
    if let ([], Some(first)) = (&present[..], paths.first()) {
        return Kubeconfig::read_from(first);
    }
    present
        .into_iter()
        .try_fold(Kubeconfig::default(), |merged, path| {
            let mut next = Kubeconfig::read_from(path)?;
            // kubectl writes an unset context as an empty one.
            next.current_context.take_if(|name| name.is_empty());
            merged.merge(next)
        })
}

fn paths(source: &Source) -> Vec<PathBuf> {
    match &source.kubeconfig {
        Some(path) => vec![path.clone()],
        None => env::split_paths(&env::var_os("KUBECONFIG").unwrap_or_default())
            .filter(|path| !path.as_os_str().is_empty())
            .collect(),
    }
}

fn file(paths: &[PathBuf]) -> Result<Kubeconfig, KubeconfigError> {
    match paths {
        [] => Kubeconfig::read(),
        _ => merge(paths),
    }
}

const NOT_YAML: &str = "it is not valid YAML";

/// One context for each API server, since `oc` makes one for every project and user. The current
/// context wins, and then the first.
pub fn contexts(source: &Source) -> Result<Vec<String>, String> {
    let file = file(&paths(source)).map_err(|error| match error {
        KubeconfigError::Parse(_) => NOT_YAML.into(),
        error => explain(&error),
    })?;
    let server = |context: &NamedContext| {
        let name = &context.context.as_ref()?.cluster;
        file.clusters
            .iter()
            .find(|cluster| cluster.name == *name)?
            .cluster
            .as_ref()?
            .server
            .clone()
    };
    let mut all: Vec<_> = file.contexts.iter().collect();
    all.sort_by_key(|context| Some(&context.name) != file.current_context.as_ref());
    let mut seen = std::collections::HashSet::new();
    all.retain(|context| server(context).is_none_or(|server| seen.insert(server)));
    let names = all.into_iter().map(|context| context.name.clone());
    Ok(names.sorted().collect())
}

/// The settings, the user's name and the cluster's own `proxy-url`.
async fn read(source: &Source) -> Result<(Config, Option<String>, Option<String>), String> {
    let paths = paths(source);
    let file = match file(&paths) {
        Ok(file) => file,
        // The parser's message would quote the file, tokens and all.
        Err(KubeconfigError::Parse(_)) => return Err(NOT_YAML.into()),
        Err(error) => {
            return match Config::incluster() {
                Ok(config) if paths.is_empty() => Ok((config, None, None)),
                _ => Err(explain(&error)),
            };
        }
    };
    let name = source.context.as_ref().or(file.current_context.as_ref());
    let context = file.contexts.iter().find(|c| Some(&c.name) == name);
    let context = context.and_then(|c| c.context.clone()).unwrap_or_default();
    let cluster = file.clusters.iter().find(|c| c.name == context.cluster);
    let proxy_url = cluster.and_then(|c| c.cluster.as_ref()?.proxy_url.clone());
    let options = KubeConfigOptions {
        context: source.context.clone(),
        ..KubeConfigOptions::default()
    };
    let config = Config::from_custom_kubeconfig(file, &options).await;
    Ok((config.map_err(|e| explain(&e))?, context.user, proxy_url))
}

/// kube's own stack, less its retries. It is put together here because kube reads `NO_PROXY`
/// otherwise than kubectl, and leaves small port-forward frames to wait for an acknowledgement.
fn client<C>(mut config: Config, connector: C) -> kube::Result<Client>
where
    C: Service<Uri, Future: Send, Error: Into<BoxError>> + Clone + Send + Sync + 'static,
    C::Response: Connection + hyper::rt::Read + hyper::rt::Write + Send + Unpin,
{
    let login = config.auth_layer()?;
    if login.is_some() {
        // The plugin gave a token, so it need not be run again for a certificate.
        config.auth_info.exec = None;
    }
    let connector = config.rustls_https_connector_with_connector(connector)?;
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(Timeout::new(connector, CONNECT_DEADLINE).map_future(Box::pin));
    let http = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        let limit = request
            .extensions()
            .get()
            .map_or(Duration::MAX, |Deadline(limit)| *limit);
        let uri = request.uri();
        let path = uri.path_and_query().map_or("", |path| path.as_str());
        let call = Call::new(
            "api",
            format!(
                "{} {}{path}",
                request.method(),
                uri.host().unwrap_or_default()
            ),
        );
        let reply = tokio::time::timeout(limit, http.request(request));
        async move {
            let reply = reply.await.map_err(|_| format!("no reply in {limit:?}"))?;
            match &reply {
                Ok(reply) => call.ended(reply.status().as_u16()),
                Err(error) => call.ended(explain(error)),
            }
            Ok::<_, BoxError>(reply?)
        }
    });
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(login)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}

fn connect(config: Config, proxy: Option<Proxy>) -> kube::Result<Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(Duration::from_secs(30)));
    let Some(proxy) = proxy else {
        return client(config, tcp);
    };
    if proxy.protocol == Protocol::Socks {
        let socks = SocksV5::new(proxy.uri, tcp);
        return match proxy.login {
            Some((user, password)) => client(config, socks.with_auth(user, password)),
            None => client(config, socks),
        };
    }
    // As in kubectl, a proxy that speaks TLS is verified by the cluster's authorities.
    let mut outer = Config::new(proxy.uri.clone());
    outer.accept_invalid_certs = config.accept_invalid_certs;
    outer.root_cert = match proxy.protocol {
        Protocol::Https => config.root_cert.clone(),
        Protocol::Http | Protocol::Socks => Some(Vec::new()),
    };
    let outer = outer.rustls_https_connector_with_connector(tcp)?;
    let tunnel = Tunnel::new(proxy.uri.clone(), outer);
    match proxy.authorization() {
        Some(header) => client(config, tunnel.with_auth(header)),
        None => client(config, tunnel),
    }
}

/// Dials nothing, but runs the credential plugin.
pub async fn load(source: &Source) -> Result<Loaded, String> {
    let (mut config, user, proxy_url) = read(source).await?;
    if source.impersonate.is_some() {
        config.auth_info.impersonate = source.impersonate.clone();
        config.auth_info.impersonate_groups = Some(source.impersonate_groups.clone());
    }
    // kube would send the file's final newline. A 401 has the file read again.
    let token_file = config.auth_info.token_file.as_ref();
    if let Some(Ok(token)) = token_file.map(std::fs::read_to_string)
        && token.trim() != token
    {
        config.auth_info.token = Some(token.trim().into());
    }
    if config.accept_invalid_certs {
        // Or the machine's CA bundle would be needed, only to be ignored.
        config.root_cert.get_or_insert_default();
    }
    let variable = |name: &str| env::var(name).ok();
    let proxy = proxy::for_cluster(&config.cluster_url, proxy_url, variable)?;
    let server = config.cluster_url.to_string();
    let token = config.auth_info.token.as_ref();
    let has_oauth_token = token.is_some_and(|token| token.expose_secret().starts_with("sha256~"));
    let client = connect(config, proxy).map_err(|error| match error {
        kube::Error::Auth(_) => "its credentials or credential plugin cannot be used".into(),
        other => explain(&other),
    })?;
    let user = source.impersonate.clone().or(user);
    Ok(Loaded {
        client,
        server,
        has_oauth_token,
        user: user.unwrap_or_else(|| "service account".into()),
    })
}

/// Where to find the cluster, as kubectl's flags say it.
#[derive(Clone, Debug, Default)]
pub struct Source {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub impersonate: Option<String>,
    pub impersonate_groups: Vec<String>,
    /// The kubeconfig of the cluster that holds this one's Cluster API objects.
    pub management: Option<PathBuf>,
}
