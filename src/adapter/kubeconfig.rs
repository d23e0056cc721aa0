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
use secrecy::{ExposeSecret, SecretString};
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

/// One cluster of a fleet.
pub struct Context {
    /// Its name, with its file's if that is needed to tell it from another.
    pub label: String,
    /// `None` for the merged kubeconfig.
    pub file: Option<PathBuf>,
    /// `None` if the file cannot be read.
    pub name: Option<String>,
}

pub fn is_folder(source: &Source) -> bool {
    paths(source).iter().any(|path| path.is_dir())
}

fn server_of(file: &Kubeconfig, context: &NamedContext) -> Option<String> {
    let name = &context.context.as_ref()?.cluster;
    file.clusters
        .iter()
        .find(|cluster| cluster.name == *name)?
        .cluster
        .as_ref()?
        .server
        .clone()
}

fn files_in(path: &PathBuf) -> Result<Vec<PathBuf>, String> {
    if !path.is_dir() {
        return Ok(Vec::from_iter(path.exists().then(|| path.clone())));
    }
    let entries = std::fs::read_dir(path)
        .map_err(|error| format!("{}: {error}", path.display()))?
        .flatten();
    let shown = entries.filter(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
    Ok(shown
        .map(|entry| entry.path())
        .filter(|path| !path.is_dir())
        .sorted()
        .collect())
}

/// One context for each API server, since `oc` makes one for every project and user. A file's
/// current context wins, and then the first. Each file is read by itself, since installers give
/// every cluster the same names. Only a context that needs another file is taken from their merge.
pub fn contexts(source: &Source) -> Result<Vec<Context>, String> {
    let unreadable = |error| match error {
        KubeconfigError::Parse(_) => NOT_YAML.to_string(),
        error => explain(&error),
    };
    let (given, mut all) = (paths(source), Vec::new());
    let merged = if is_folder(source) {
        Kubeconfig::default()
    } else {
        file(&given).map_err(unreadable)?
    };
    let files = match given.len() > 1 || is_folder(source) {
        true => given
            .iter()
            .map(files_in)
            .flatten_ok()
            .map_ok(Some)
            .try_collect()?,
        false => vec![None],
    };
    let mut seen = std::collections::HashSet::new();
    for path in files {
        let Ok(own) = path
            .as_ref()
            .map_or(Ok(merged.clone()), Kubeconfig::read_from)
        else {
            all.push(Context {
                label: String::new(),
                file: path,
                name: None,
            });
            continue;
        };
        for context in own
            .contexts
            .iter()
            .sorted_by_key(|context| Some(&context.name) != own.current_context.as_ref())
        {
            let user = context
                .context
                .as_ref()
                .and_then(|context| context.user.as_ref());
            let has_user =
                user.is_none_or(|user| own.auth_infos.iter().any(|own| own.name == *user));
            let server = server_of(&own, context).filter(|_| has_user);
            let file = path
                .clone()
                .filter(|_| server.is_some() || is_folder(source));
            if server
                .or_else(|| server_of(&merged, context))
                .is_none_or(|server| seen.insert(server))
            {
                all.push(Context {
                    label: context.name.clone(),
                    file,
                    name: Some(context.name.clone()),
                });
            }
        }
    }
    let counts = all.iter().counts_by(|own| own.label.clone());
    for own in all
        .iter_mut()
        .filter(|own| own.name.is_none() || counts[&own.label] > 1)
    {
        own.label = own
            .file
            .iter()
            .map(|path| path.display().to_string())
            .chain(own.name.clone())
            .join(":");
    }
    Ok(all)
}

/// Whoever can write a Secret on the hub must not get to run a program here, or to read a file.
fn is_self_contained(file: &Kubeconfig) -> bool {
    let mut logins = file
        .auth_infos
        .iter()
        .filter_map(|own| own.auth_info.as_ref());
    let mut clusters = file.clusters.iter().filter_map(|own| own.cluster.as_ref());
    clusters.all(|own| own.certificate_authority.is_none())
        && logins.all(|own| {
            own.exec.is_none()
                && own.auth_provider.is_none()
                && [&own.token_file, &own.client_certificate, &own.client_key]
                    .iter()
                    .all(|path| path.is_none())
        })
}

/// The settings, the user's name and the cluster's own `proxy-url`.
async fn read(source: &Source) -> Result<(Config, Option<String>, Option<String>), String> {
    if source.text.is_none() && is_folder(source) {
        return Err(
            "it is a folder, which only `status`, `check`, `backup` and `runs` take".into(),
        );
    }
    let paths = paths(source);
    let file = match source.text.as_ref().map_or_else(
        || file(&paths),
        |text| Kubeconfig::from_yaml(text.expose_secret()),
    ) {
        Ok(file) if source.text.is_some() && !is_self_contained(&file) => {
            return Err("it names a program or a file on this machine".into());
        }
        Ok(file) => file,
        // The parser's message would quote the file, tokens and all.
        Err(KubeconfigError::Parse(_)) => return Err(NOT_YAML.into()),
        Err(error) => {
            return match Config::incluster() {
                Ok(config) if paths.is_empty() && source.text.is_none() => Ok((config, None, None)),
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
    /// A kubeconfig that a hub has given out, in place of any file.
    pub text: Option<SecretString>,
}
