//! Drives one run in the foreground: takes its lease, shows its progress, heeds signals, and says
//! how it ended.

use std::path::PathBuf;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::OnceCell;

use super::args::{ClusterArgs, DryRunArgs, RunArgs};
use super::render::audit;
use super::render::journal_text::{self, Commands};
use super::render::progress::Progress;
use super::render::setting::Setting;
use super::render::ui::Ui;
use crate::adapter::{log, webhook};
use crate::journal::{Lease, LeaseError, Stored};
use crate::model::{Code, Finding, Job, Journal, NodeName, Plan, RunId, State, Terms, quoted};
use crate::service::{
    Cleared, Estimate, Event, Exit, Failure, Outcome, Planning, Purpose, Record, Service, Stop,
    refusal, unreadable,
};

pub struct Session {
    pub ui: Ui,
    pub service: Service,
    pub yes: bool,
    /// For commands that we print.
    cluster_args: ClusterArgs,
    /// The arguments that say what to do.
    pub command: Vec<String>,
    pub purpose: Purpose,
    /// The runs that an estimate is made from.
    past: OnceCell<Vec<Journal>>,
}

/// What is to be done with a run once it is ours.
#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    Finish,
    EndMaintenance,
    Abort { forget: bool },
}

/// Resolves on Ctrl-C or SIGTERM. Listens from the moment that it is called.
pub fn interrupted() -> impl Future<Output = ()> {
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()];
    // They are kept, since a signal that comes between two waits would otherwise be lost.
    static SIGNALS: Mutex<Vec<Signal>> = Mutex::new(Vec::new());
    if SIGNALS.lock().is_empty() {
        SIGNALS.lock().extend(kinds.into_iter().flat_map(signal));
    }
    std::future::poll_fn(move |context| {
        match SIGNALS
            .lock()
            .iter_mut()
            .any(|s| s.poll_recv(context).is_ready())
        {
            true => std::task::Poll::Ready(()),
            false => std::task::Poll::Pending,
        }
    })
}

impl Session {
    pub async fn open(args: &ClusterArgs, run: RunArgs, ui: Ui) -> Result<Self, Failure> {
        webhook::check_url().map_err(Failure::bad_input)?;
        Ok(Self {
            ui,
            past: OnceCell::new(),
            service: Service {
                lease: run.drive.lease_duration,
                ..args.service(run.options()?, ui).await?
            },
            yes: run.drive.yes,
            cluster_args: args.clone(),
            command: run.command,
            purpose: Purpose {
                saved: run.saved,
                ..Purpose::default()
            },
        })
    }

    /// Has a run through a hub write its patches for Git to `folder`.
    pub fn writing_commits_to(mut self, folder: Option<&PathBuf>) -> Self {
        self.service.options.output_dir = folder
            .filter(|_| self.service.cluster.spoke().is_some())
            .cloned();
        self
    }

    /// The same session, showing itself through `ui`.
    pub async fn with(&self, ui: Ui) -> Result<Self, Failure> {
        Ok(Self {
            ui,
            service: Service {
                lease: self.service.lease,
                ..self
                    .cluster_args
                    .service(self.service.options.clone(), ui)
                    .await?
            },
            yes: self.yes,
            cluster_args: self.cluster_args.clone(),
            command: Vec::new(),
            past: OnceCell::new(),
            purpose: Purpose::default(),
        })
    }

    /// The flags that lead another command to this cluster and this backup folder.
    pub fn flags(&self) -> String {
        let options = &self.service.options;
        let folder = (!options.folder_for_each_cluster).then(|| {
            format!(
                " --backup-dir {}",
                quoted(&options.backup_dir.display().to_string())
            )
        });
        self.cluster_args.as_flags() + &folder.unwrap_or_default()
    }

    async fn past(&self) -> &[Journal] {
        self.past.get_or_init(|| self.service.newest_runs()).await
    }

    /// What is shown beside `plan`. `stored` are the terms of its run, if that is open.
    pub async fn setting(&self, plan: &Plan, stored: &Terms) -> Setting {
        let terms = stored.with(&self.service.options.terms);
        Setting {
            server: self.service.cluster.server().into(),
            backups: self.service.options.backups_of(&plan.cluster, &terms),
            estimate: Estimate::of(plan, self.past().await),
            now: self.service.cluster.now(),
            terms,
        }
    }

    /// Whoever gives `--output-dir` alone may believe that nothing is changed.
    pub fn check_output_dir(&self, dry: &DryRunArgs) -> Result<(), Failure> {
        match dry.output_dir.is_some() && !dry.dry_run && self.service.options.output_dir.is_none()
        {
            true => Err(Failure::bad_input(
                "--output-dir needs --dry-run, unless a node is replaced or removed through a hub",
            )),
            false => Ok(()),
        }
    }

    pub async fn planning(
        &self,
        job: Job,
        node: Option<&NodeName>,
        dry: &DryRunArgs,
    ) -> Result<Planning<'_>, Failure> {
        self.check_output_dir(dry)?;
        let purpose = Purpose {
            dry_run: dry.dry_run,
            ..self.purpose.clone()
        };
        tokio::join!(self.service.planning(job, node, purpose), self.past()).0
    }

    pub fn commands(&self, plan: &Plan) -> Commands {
        Commands::new(plan, &self.cluster_args.command_flags(self.ui))
    }

    /// Waits for a lease, for as long as the operator is willing to.
    async fn lease(
        &self,
        plan: &Plan,
        take: impl AsyncFnOnce(String, &dyn Fn(String)) -> Result<Lease, LeaseError>,
    ) -> Result<Lease, Failure> {
        let progress = Progress::new(self.ui);
        let waiting = |why| progress.show(Event::Waiting(why));
        let gave_up = |why: &str| {
            Failure::stopped(format!("{why} before taking over the run"))
                .hint("`replace-node status` shows its state")
        };
        let (cluster, limit) = (&self.service.cluster, self.service.options.timeout);
        let patience = limit.map_or(Duration::MAX, |limit| limit + self.service.lease * 2);
        let who = self.service.who();
        let taken = tokio::select! {
            taken = async { take(who.await, &waiting).await } => taken,
            () = interrupted() => return Err(gave_up("interrupted")),
            () = tokio::time::sleep(patience) => return Err(gave_up("timed out")),
        };
        taken.map_err(|error| match error {
            LeaseError::Store(error) => unreadable(cluster, &error),
            LeaseError::Claimed(findings) => refusal(findings),
            held => Finding::blocker(
                Code::RunInProgress,
                format!("{} cannot be worked on: {held}.", plan.subject()),
                "Wait for them; `replace-node status` shows how far it is.",
            )
            .into(),
        })
    }

    pub async fn start(&self, new: Cleared<'_>) -> Outcome {
        let open = async |who, waiting: &dyn Fn(String)| {
            self.service
                .start((new, Terms::default()), who, waiting)
                .await
        };
        self.drive(&self.lease(new.plan(), open).await?, Intent::Finish)
            .await
    }

    /// The one open run that is meant.
    pub async fn find(&self, wanted: Option<&str>) -> Result<Option<Stored>, Failure> {
        let progress = Progress::new(self.ui);
        self.service
            .open_run(wanted, &|why| progress.show(Event::Waiting(why)))
            .await
    }

    pub async fn take_up(&self, stored: Stored, intent: Intent) -> Result<Lease, Failure> {
        let (plan, to_abort) = (
            stored.journal.plan.clone(),
            matches!(intent, Intent::Abort { .. }),
        );
        let acquire = async |who, waiting: &dyn Fn(String)| {
            self.service.take_up(stored, who, to_abort, waiting).await
        };
        self.lease(&plan, acquire).await
    }

    /// Puts the log beside the backups. A run does not depend on that.
    pub fn keep_log(&self, run: &RunId) {
        let file = audit::file(&self.service.options.backup_dir, run, "log");
        let _ = file.map(|path| log::keep_in(&path));
    }

    pub async fn drive(&self, lease: &Lease, intent: Intent) -> Outcome {
        let run = lease.stored().await.journal.plan.run;
        self.keep_log(&run);
        let progress = Progress::new(self.ui);
        let report = |event| progress.show(event);
        let driver = self.service.runner(lease, &report);
        let work = async {
            match intent {
                Intent::Finish => driver.finish().await,
                Intent::EndMaintenance => driver.end_maintenance().await,
                Intent::Abort { forget } => driver.abort(forget).await,
            }
        };
        let (why, finding) = tokio::select! {
            result = work => match result {
                Ok(()) => {
                    progress.clear();
                    return self.ended(&lease.stored().await.journal, intent);
                }
                Err(Stop::Blocked(finding)) => (format!("[{}] {}", finding.code, finding.evidence), Some(finding)),
                Err(Stop::Lost(error)) => {
                    let failure = Failure::stopped(format!("this process has stopped acting: {error}"));
                    return Err(failure.hint("`replace-node status` shows the run's state"));
                }
            },
            () = interrupted() => ("interrupted".into(), None),
            never = progress.animate() => match never {},
        };
        if self.ui.interactive() {
            // Sets the report off from the step in progress, and from the echo of Ctrl-C.
            self.ui.note("");
        }
        driver.stop(&why, finding.as_ref()).await;
        let journal = lease.stored().await.journal;
        Err(journal_text::stopped(
            &journal,
            finding,
            &self.commands(&journal.plan),
        ))
    }

    /// Reports a run that is over, or that an abort has suspended.
    pub fn ended(&self, journal: &Journal, intent: Intent) -> Outcome {
        let saved = journal
            .state
            .over()
            .then(|| audit::save(journal, &self.service.options.backup_dir));
        self.ui.result(&Record::of(journal), || {
            journal_text::summary(
                journal,
                saved.flatten().as_deref(),
                &self.commands(&journal.plan),
            )
        });
        Ok(match (journal.state, intent) {
            (State::Succeeded | State::Rebooted | State::Maintenance, _)
            | (State::Aborted | State::Suspended, Intent::Abort { .. }) => Exit::Done,
            _ => Exit::Stopped,
        })
    }
}
