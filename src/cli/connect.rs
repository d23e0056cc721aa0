//! From kubectl's flags to a cluster that answers, or a failure that says why it does not.

use std::path::PathBuf;

use clap::Args;

use crate::adapter::api_error::ApiError;
use crate::adapter::cluster::Cluster;
use crate::adapter::kubeconfig::Source;
use crate::adapter::store::StoreError;
use crate::cli::failure::Failure;
use crate::engine::site::openshift_profile;
use crate::platform::openshift::Profile;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// The kubeconfig to use [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    impersonate: Option<String>,
    /// A group to impersonate; may be repeated
    #[arg(
        long = "as-group",
        global = true,
        value_name = "GROUP",
        requires = "impersonate"
    )]
    impersonate_groups: Vec<String>,
    /// The kubeconfig of a separate Cluster API management cluster
    #[arg(long, global = true, value_name = "FILE")]
    management_kubeconfig: Option<PathBuf>,
}

impl ClusterArgs {
    /// Each flag that was given, with its value.
    pub fn given(&self) -> Vec<(&'static str, String)> {
        let path = (self.kubeconfig.as_ref()).map(|path| path.display().to_string());
        let groups = (self.impersonate_groups.iter()).map(|g| ("--as-group", Some(g.clone())));
        let management =
            (self.management_kubeconfig.as_ref()).map(|path| path.display().to_string());
        let flags = [
            ("--kubeconfig", path),
            ("--management-kubeconfig", management),
            ("--context", self.context.clone()),
            ("--as", self.impersonate.clone()),
        ];
        let flags = flags.into_iter().chain(groups);
        flags.filter_map(|(f, value)| Some((f, value?))).collect()
    }

    /// The flags as they were given, for a command that the operator can paste.
    pub fn as_flags(&self) -> String {
        (self.given().iter())
            .map(|(flag, value)| format!(" {flag} {}", quoted(value)))
            .collect()
    }

    /// Reads the kubeconfig, and dials nothing.
    pub async fn open(&self) -> Result<Cluster, Failure> {
        let source = Source {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
            impersonate: self.impersonate.clone(),
            impersonate_groups: self.impersonate_groups.clone(),
            management: self.management_kubeconfig.clone(),
        };
        Cluster::open(source).await.map_err(|why| {
            Failure::bad_input(format!("the kubeconfig cannot be used: {why}"))
                .hint("log in with `oc login`, or pass --kubeconfig FILE and --context NAME")
        })
    }

    /// An OpenShift cluster that answers and accepts the login.
    pub async fn connect(&self) -> Result<(Cluster, Profile), Failure> {
        let cluster = self.open().await?;
        let profile = profile(&cluster).await?;
        Ok((cluster, profile))
    }
}

pub async fn profile(cluster: &Cluster) -> Result<Profile, Failure> {
    let profile = openshift_profile(cluster)
        .await
        .map_err(|error| unreadable(cluster, &error))?;
    profile.ok_or_else(|| not_openshift(cluster))
}

pub fn not_openshift(cluster: &Cluster) -> Failure {
    let why = format!(
        "{} is not an OpenShift cluster: it has no ClusterVersion",
        cluster.server()
    );
    Failure::refused(why).hint("choose another cluster with --context or --kubeconfig")
}

/// `value` as one word for a shell.
pub fn quoted(value: &str) -> String {
    match value
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "/._-:@".contains(c))
    {
        true => value.into(),
        false => format!("'{}'", value.replace('\'', r"'\''")),
    }
}

pub fn unreadable_store(cluster: &Cluster, error: &StoreError) -> Failure {
    match error {
        StoreError::Api(error) => unreadable(cluster, error),
        StoreError::Unreadable(record) => {
            Failure::refused("nothing was changed").findings([record.finding(true)])
        }
    }
}

/// A failed read, before anything has been changed.
pub fn unreadable(cluster: &Cluster, error: &ApiError) -> Failure {
    let server = cluster.server();
    match error {
        ApiError::Unauthorized => {
            Failure::refused(format!("{server} does not accept the login; it may have expired"))
                .hint("log in again with `oc login`. If OAuth is down, pass the installer's kubeconfig with --kubeconfig")
        }
        ApiError::Forbidden(why) => Failure::refused(format!("a permission is missing: {why}"))
            .hint("log in as a cluster administrator"),
        ApiError::Unavailable(why) => Failure::refused(format!("cannot reach {server}: {why}"))
            .hint("check the network and the context. If etcd has lost quorum, follow OpenShift's \"Restoring to a previous cluster state\""),
        ApiError::NotFound(_)
        | ApiError::NotServed(_)
        | ApiError::Conflict(_)
        | ApiError::Rejected(_) | ApiError::Malformed(_) | ApiError::Throttled(_) => Failure::refused(format!("cannot read {server}: {error}")),
    }
}
