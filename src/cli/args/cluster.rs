//! From kubectl's flags to a cluster.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use itertools::Itertools;

use crate::adapter::Cluster;
use crate::adapter::hub::HubCluster;
use crate::adapter::kubeconfig::{self, Context, Source};
use crate::cli::render::invocation;
use crate::cli::render::ui::{Ui, findings, wrap};
use crate::domain::hub::spoke::Spoke;
use crate::model::quoted;
use crate::service::{Failure, Notice, Options, Service};

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// The kubeconfig to use [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use; `status`, `check`, `backup` and `runs` take several
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Vec<String>,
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
    /// The kubeconfig of the ACM or MCE hub that has the cluster, its login and its servers
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        conflicts_with = "management_kubeconfig"
    )]
    hub_kubeconfig: Option<PathBuf>,
    /// The cluster's name on that hub [default for `status`, `check`, `backup` and `runs`: every cluster]
    #[arg(long = "cluster", global = true, value_name = "NAME")]
    hub_cluster: Option<String>,
    /// That cluster, where a list of the hub's clusters has given it already.
    #[arg(skip)]
    found: Option<(HubCluster, Spoke)>,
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
            (
                "--hub-kubeconfig",
                self.hub_kubeconfig
                    .as_ref()
                    .map(|path| path.display().to_string()),
            ),
            ("--cluster", self.hub_cluster.clone()),
            ("--context", self.context.first().cloned()),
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

    /// What a printed command needs in order to work as it is pasted.
    pub fn command_flags(&self, ui: Ui) -> String {
        self.as_flags() + if ui.interactive() { "" } else { " --yes" }
    }

    fn source(&self) -> Source {
        Source {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.first().cloned(),
            impersonate: self.impersonate.clone(),
            impersonate_groups: self.impersonate_groups.clone(),
            management: self.management_kubeconfig.clone(),
            text: None,
        }
    }

    /// One context for each cluster in the kubeconfigs.
    pub fn all_contexts(&self) -> Result<Vec<Context>, Failure> {
        kubeconfig::contexts(&self.source()).map_err(unusable)
    }

    pub fn has_hub(&self) -> bool {
        self.hub_kubeconfig.is_some() || self.hub_cluster.is_some()
    }

    pub fn is_folder(&self) -> bool {
        kubeconfig::is_folder(&self.source())
    }

    pub fn in_context(&self, context: &Context) -> Self {
        Self {
            context: Vec::from_iter(context.name.clone()),
            kubeconfig: context.file.clone().or(self.kubeconfig.clone()),
            ..self.clone()
        }
    }

    /// The login flags apply to the hub, unless the cluster has a kubeconfig of its own.
    async fn hub(&self) -> Result<Option<HubCluster>, Failure> {
        let Some(path) = self.hub_kubeconfig.clone() else {
            return match self.hub_cluster {
                Some(_) => Err(Failure::bad_input(
                    "--cluster names a cluster on a hub, and needs --hub-kubeconfig",
                )
                .hint("to choose a cluster of a kubeconfig, use --context")),
                None => Ok(None),
            };
        };
        let login = if self.kubeconfig.is_some() {
            Source::default()
        } else {
            self.source()
        };
        let opened = HubCluster::open(Source {
            kubeconfig: Some(path),
            ..login
        })
        .await;
        opened.map(Some).map_err(|why| {
            Failure::bad_input(format!("the hub's kubeconfig cannot be used: {why}"))
        })
    }

    /// Each cluster of the hub with its name, if a hub is given and no cluster is.
    pub async fn hub_fleet(&self) -> Result<Option<Vec<(String, Self)>>, Failure> {
        if self.hub_cluster.is_some() || self.kubeconfig.is_some() {
            return Ok(None);
        }
        let Some(hub) = self.hub().await? else {
            return Ok(None);
        };
        let all = hub.spokes("").await.map_err(Failure::refused)?;
        if all.is_empty() {
            return Err(Failure::refused("the hub has no installed cluster"));
        }
        let counts = all.iter().counts_by(|spoke| spoke.name.clone());
        let each = |spoke: Spoke| {
            let name = if counts[&spoke.name] > 1 {
                spoke.full_name()
            } else {
                spoke.name.clone()
            };
            (
                name.clone(),
                Self {
                    hub_cluster: Some(name),
                    found: Some((hub.clone(), spoke)),
                    ..self.clone()
                },
            )
        };
        Ok(Some(all.into_iter().map(each).collect()))
    }

    async fn open_through_hub(&self) -> Result<Option<Cluster>, Failure> {
        let (hub, spoke) = match self.found.clone() {
            Some(found) => found,
            None => {
                let Some(hub) = self.hub().await? else {
                    return Ok(None);
                };
                let name = self.hub_cluster.as_ref().ok_or_else(|| {
                    Failure::bad_input("this command works on one cluster of the hub")
                        .hint("name it with --cluster NAME")
                })?;
                let spoke = hub.spoke(name).await.map_err(Failure::refused)?;
                (hub, spoke)
            }
        };
        hub.reach(spoke, self.kubeconfig.as_ref().map(|_| self.source()))
            .await
            .map(Some)
            .map_err(Failure::refused)
    }

    /// Reads the kubeconfig. It dials nothing, unless the cluster is reached through a hub.
    pub async fn open(&self) -> Result<Cluster, Failure> {
        let uses_files = self.hub_kubeconfig.is_none() || self.kubeconfig.is_some();
        if self.context.len() > 1 || (uses_files && self.is_folder()) {
            return Err(Failure::bad_input(
                "this command works on one cluster. Only `status`, `check`, `backup` and `runs` take more than one --context, or a folder of kubeconfigs",
            ));
        }
        let cluster = match self.open_through_hub().await? {
            Some(cluster) => cluster,
            None => Cluster::open(self.source()).await.map_err(unusable)?,
        };
        invocation::note_cluster(&cluster);
        Ok(cluster)
    }

    /// The service on that cluster, with its notices on stderr.
    pub async fn service(&self, options: Options, ui: Ui) -> Result<Service, Failure> {
        let notify = Box::new(move |notice| match notice {
            Notice::Text(text) => ui.note(&wrap("", &text)),
            Notice::Findings(all) => ui.note(&findings(&all)),
        });
        Ok(Service {
            cluster: self.open().await?,
            options,
            lease: Duration::from_secs(30),
            notify,
        })
    }
}

fn unusable(why: String) -> Failure {
    Failure::bad_input(format!("the kubeconfig cannot be used: {why}"))
        .hint("log in with `oc login`, or pass --kubeconfig FILE and --context NAME")
}
