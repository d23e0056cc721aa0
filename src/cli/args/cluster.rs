//! From kubectl's flags to a cluster.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use crate::adapter::Cluster;
use crate::adapter::kubeconfig::{self, Context, Source};
use crate::cli::render::ui::{Ui, findings, wrap};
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
        }
    }

    /// One context for each cluster in the kubeconfigs.
    pub fn all_contexts(&self) -> Result<Vec<Context>, Failure> {
        kubeconfig::contexts(&self.source()).map_err(unusable)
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

    /// Reads the kubeconfig, and dials nothing.
    pub async fn open(&self) -> Result<Cluster, Failure> {
        if self.context.len() > 1 || self.is_folder() {
            return Err(Failure::bad_input(
                "this command works on one cluster. Only `status`, `check`, `backup` and `runs` take more than one --context, or a folder of kubeconfigs",
            ));
        }
        Cluster::open(self.source()).await.map_err(unusable)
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
