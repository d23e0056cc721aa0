//! `support-bundle`: one archive of a run, its log and the objects involved.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;

use crate::adapter::{process, tarball};
use crate::cli::args::{ClusterArgs, EtcdArgs};
use crate::cli::files::new_file;
use crate::cli::render::audit;
use crate::cli::render::task_text::any_markdown;
use crate::cli::render::ui::{self, Ui, wrap};
use crate::model::Scope;
use crate::model::{RunId, Time, short};
use crate::service::{Exit, Failure, Outcome, Recorded, Service, no_such_run};

#[derive(Args)]
pub struct BundleArgs {
    /// A run's ID, or a node for its latest run [default: the latest of all]
    run: Option<String>,
    /// The archive to write [default: replace-node-support-TIME.tar.gz]
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    etcd: EtcdArgs,
}

#[derive(Default)]
struct Bundle {
    files: Vec<(String, Vec<u8>)>,
    /// What is not in it, and why.
    missing: Vec<String>,
}

impl Bundle {
    fn add(&mut self, name: impl Into<String>, content: Result<impl Into<Vec<u8>>, impl Display>) {
        match content {
            Ok(content) => self.files.push((name.into(), content.into())),
            Err(why) => self.missing.push(format!("{}: {why}", name.into())),
        }
    }

    fn archive(&self, time: Time) -> std::io::Result<Vec<u8>> {
        let about = json!({"replaceNode": env!("CARGO_PKG_VERSION"), "time": time, "missing": self.missing});
        let about = ("about.json".into(), format!("{about:#}\n").into_bytes());
        let files = self.files.iter().chain([&about]);
        tarball::pack(
            files.map(|(name, content)| (format!("replace-node-support/{name}"), content)),
            time,
        )
    }
}

/// For when the cluster cannot say which run is meant.
fn newest_log(folder: &Path, wanted: Option<&str>) -> Option<PathBuf> {
    let is_meant = |entry: &std::fs::DirEntry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_run = name
            .strip_suffix(".log")
            .is_some_and(|run| RunId::trusted(run).parts().is_some());
        is_run && wanted.is_none_or(|wanted| name.starts_with(short(wanted)))
    };
    let logs = std::fs::read_dir(folder).ok()?.flatten().filter(is_meant);
    logs.max_by_key(|entry| entry.metadata().and_then(|meta| meta.modified()).ok())
        .map(|entry| entry.path())
}

async fn gather(service: &Service, wanted: Option<&str>) -> Result<Bundle, Failure> {
    let (mut bundle, folder) = (Bundle::default(), &service.options.backup_dir);
    let read = |path: Option<PathBuf>| {
        let content = path.and_then(|path| std::fs::read(path).ok());
        content.ok_or(format!(
            "it is not in {}; the machine that drove the run has it",
            folder.display()
        ))
    };
    let recorded = match service.latest(wanted).await {
        Ok(None) if wanted.is_some() => return Err(no_such_run()),
        Ok(recorded) => recorded,
        Err(failure) => {
            bundle
                .missing
                .push(format!("the run and the objects: {}", failure.message));
            bundle.add("run.log", read(newest_log(folder, wanted)));
            return Ok(bundle);
        }
    };
    let plan = match &recorded {
        Some(Recorded::Run(journal)) => Some(&journal.plan),
        Some(Recorded::Task(_)) | None => None,
    };
    if let Some(recorded) = &recorded {
        bundle.add("run.json", ui::json(recorded));
        bundle.files.push((
            "run.md".into(),
            ui::printable(&any_markdown(recorded)).into(),
        ));
        // A batch has one log for all its nodes.
        let logged = plan
            .and_then(|plan| plan.parent.as_ref())
            .unwrap_or(recorded.overview().run);
        bundle.add("run.log", read(audit::file(folder, logged, "log")));
    }
    let history = service.history().await.map_err(|failure| failure.message);
    bundle.add(
        "runs.json",
        history.and_then(|all| {
            ui::json(&json!({"runs": Vec::from_iter(all.iter().map(Recorded::overview))}))
        }),
    );
    if plan.is_none_or(|plan| {
        plan.cluster.version.is_openshift() || plan.scope() != Some(&Scope::Unmanaged)
    }) {
        let status = service.status().await.map_err(|failure| failure.message);
        bundle.add(
            "status.json",
            status.and_then(|standing| ui::json(&standing.report().0)),
        );
    }
    for (name, objects) in service.involved(plan).await {
        bundle.add(
            format!("objects/{name}.json"),
            objects.map(|objects| format!("{:#}\n", json!(objects))),
        );
    }
    Ok(bundle)
}

pub async fn run(args: BundleArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let bundle = gather(
        &cluster.service(args.etcd.options(), ui).await?,
        args.run.as_deref(),
    )
    .await?;
    if bundle.files.is_empty() {
        return Err(Failure::refused(format!(
            "nothing could be collected\n{}",
            bundle.missing.join("\n")
        )));
    }
    let time = process::now();
    let path = args.file.unwrap_or_else(|| {
        time.format("replace-node-support-%Y%m%d-%H%M%S.tar.gz")
            .into()
    });
    let archive = bundle
        .archive(time)
        .map_err(|error| Failure::stopped(format!("the archive cannot be made: {error}")))?;
    new_file::write(&path, &archive)?;
    for missing in &bundle.missing {
        ui.note(&wrap("not included: ", missing));
    }
    ui.note("It holds no secret, but it has node names, addresses and serial numbers.");
    let file = path.display().to_string();
    ui.result(&json!({"file": file, "missing": bundle.missing}), || {
        file.clone()
    });
    Ok(Exit::Done)
}
