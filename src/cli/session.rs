//! Drives one run in the foreground: takes its lease, shows its progress, heeds signals, and says
//! how it ended.

use tokio::signal::unix::{SignalKind, signal};

use crate::adapter::cluster::Cluster;
use crate::adapter::process;
use crate::adapter::store::{Records, Store, Stored};
use crate::cli::audit;
use crate::cli::connect::{ClusterArgs, not_openshift, quoted, unreadable, unreadable_store};
use crate::cli::failure::{Exit, Failure, Outcome};
use crate::cli::progress::Progress;
use crate::cli::request_args::RunArgs;
use crate::cli::ui::Ui;
use crate::engine::site::Site;
use crate::engine::{Driver, Event, Lease, LeaseError, Stop};
use crate::model::finding::{Code, Finding};
use crate::model::journal::{Holder, Journal, State};
use crate::model::names::NodeName;
use crate::model::plan::Plan;
use crate::model::request::{Credentials, Job};
use crate::workflow::survey::Survey;

pub struct Session {
    pub ui: Ui,
    pub cluster: Cluster,
    pub run: RunArgs,
    /// The flags that chose the cluster, for commands that we print.
    cluster_flags: String,
}

/// What is to be done with a run once it is ours.
#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    Finish,
    Abort { forget: bool },
}

/// Resolves on Ctrl-C or SIGTERM. Listens from the moment that it is called.
pub fn interrupted() -> impl Future<Output = ()> {
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()];
    let mut signals: Vec<_> = kinds
        .into_iter()
        .filter_map(|kind| signal(kind).ok())
        .collect();
    std::future::poll_fn(move |context| {
        match signals.iter_mut().any(|s| s.poll_recv(context).is_ready()) {
            true => std::task::Poll::Ready(()),
            false => std::task::Poll::Pending,
        }
    })
}

/// The runs that can be read, with a warning for each that cannot.
pub fn readable(records: Records, ui: Ui) -> Vec<Stored> {
    for damaged in &records.damaged {
        ui.note(&crate::cli::ui::findings(&[damaged.finding(false)]));
    }
    records.runs
}

impl Session {
    pub async fn open(args: &ClusterArgs, run: RunArgs, ui: Ui) -> Result<Self, Failure> {
        Ok(Self {
            ui,
            cluster: args.open().await?,
            run,
            cluster_flags: args.as_flags(),
        })
    }

    pub fn store(&self) -> Store {
        Store(self.cluster.clone())
    }

    pub async fn finished_runs(&self) -> Result<Vec<Stored>, Failure> {
        let finished = self.store().finished_runs().await;
        Ok(readable(
            finished.map_err(|error| unreadable_store(&self.cluster, &error))?,
            self.ui,
        ))
    }

    /// What kind of cluster this is, and how it stands for `job`.
    pub async fn survey(
        &self,
        job: Job,
        node: Option<&NodeName>,
    ) -> Result<(Site, Survey), Failure> {
        let cluster = &self.cluster;
        let site = Site::find(cluster, self.run.etcd.etcd_direct)
            .await
            .map_err(|error| unreadable(cluster, &error))?;
        if !site.serves(job) {
            return Err(not_openshift(cluster));
        }
        let survey = site
            .survey(job, node)
            .await
            .map_err(|error| unreadable_store(cluster, &error))?;
        Ok((site, survey))
    }

    /// `replace-node VERB NODE`, for this cluster.
    pub fn command(&self, verb: &str, plan: &Plan) -> String {
        let yes = if self.ui.interactive() { "" } else { " --yes" };
        let hooks = [("before", &plan.hooks.before), ("after", &plan.hooks.after)];
        let flag = |(phase, program): (_, &Option<String>)| {
            Some(format!(" --{phase}-hook {}", quoted(program.as_ref()?)))
        };
        let hooks: String = hooks
            .into_iter()
            .filter_map(flag)
            .filter(|_| verb == "resume")
            .collect();
        format!(
            "replace-node {verb} {}{}{hooks}{yes}",
            plan.subject(),
            self.cluster_flags
        )
    }

    async fn holder(&self) -> Holder {
        Holder {
            id: process::token() + &process::token(),
            who: format!(
                "{} on {} (pid {})",
                self.cluster.user().await,
                process::hostname(),
                std::process::id()
            ),
            lease_seconds: self.run.lease_duration.as_secs(),
        }
    }

    /// Waits for a lease, for as long as the operator is willing to.
    async fn lease(
        &self,
        plan: &Plan,
        take: impl AsyncFnOnce(Holder, &dyn Fn(String)) -> Result<Lease, LeaseError>,
    ) -> Result<Lease, Failure> {
        let progress = Progress::new(self.ui);
        let waiting = |why| progress.show(Event::Waiting(why));
        let gave_up = |why: &str| {
            Failure::stopped(format!("{why} before taking up the run"))
                .hint("`replace-node status` shows how it stands")
        };
        let patience = self
            .run
            .timeout
            .map_or(std::time::Duration::MAX, |timeout| {
                timeout + self.run.lease_duration * 2
            });
        let taken = tokio::select! {
            taken = async { take(self.holder().await, &waiting).await } => taken,
            () = interrupted() => return Err(gave_up("interrupted")),
            () = tokio::time::sleep(patience) => return Err(gave_up("timed out")),
        };
        taken.map_err(|error| match error {
            LeaseError::Store(error) => unreadable_store(&self.cluster, &error),
            held => crate::cli::launch::refusal(vec![Finding::blocker(
                Code::RunInProgress,
                format!("{} cannot be worked on: {held}.", plan.subject()),
                "Leave it to them; `replace-node status` shows how far it is.",
            )]),
        })
    }

    pub async fn start(&self, plan: Plan, credentials: &Credentials) -> Outcome {
        let store = self.store();
        // A run that ended without being filed still holds the slot.
        if let Ok(Some(over)) = store.read(&plan.slot).await
            && over.journal.state.over()
        {
            store
                .close(&over)
                .await
                .map_err(|error| unreadable_store(&self.cluster, &error.into()))?;
        }
        let open = async |holder, waiting: &dyn Fn(String)| {
            Lease::open(store, plan.clone(), credentials, holder, waiting).await
        };
        self.drive(&self.lease(&plan, open).await?, Intent::Finish)
            .await
    }

    pub async fn take_up(&self, stored: Stored) -> Result<Lease, Failure> {
        let plan = stored.journal.plan.clone();
        let acquire = async |holder, waiting: &dyn Fn(String)| {
            Lease::acquire(self.store(), stored, holder, waiting).await
        };
        self.lease(&plan, acquire).await
    }

    pub async fn drive(&self, lease: &Lease, intent: Intent) -> Outcome {
        let (progress, options) = (Progress::new(self.ui), self.run.options());
        let driver = Driver {
            lease,
            options: &options,
            report: &|event| progress.show(event),
        };
        let work = async {
            match intent {
                Intent::Finish => driver.finish().await,
                Intent::Abort { forget } => driver.abort(forget).await,
            }
        };
        let (why, finding) = tokio::select! {
            result = work => match result {
                Ok(()) => return self.ended(&lease.stored().await.journal, intent),
                Err(Stop::Blocked(finding)) => (format!("[{}] {}", finding.code, finding.evidence), Some(finding)),
                Err(Stop::Lost(error)) => {
                    let failure = Failure::stopped(format!("this process has stopped acting: {error}"));
                    return Err(failure.hint("`replace-node status` shows how the run stands"));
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
        let cause = if finding.is_some() {
            "stopped"
        } else {
            "interrupted"
        };
        let message = format!(
            "{cause} at step {} of {}, \"{}\"\n{}",
            (journal.cursor + 1).min(journal.plan.steps.len()),
            journal.plan.steps.len(),
            journal.step().title(),
            audit::standing(&journal).join("\n"),
        );
        Err(Failure::stopped(message)
            .findings(finding)
            .hint(format!(
                "to continue: {}",
                self.command("resume", &journal.plan)
            ))
            .hint(format!(
                "to give up: {}",
                self.command("abort", &journal.plan)
            )))
    }

    /// Reports a run that is over, or that an abort has suspended.
    pub fn ended(&self, journal: &Journal, intent: Intent) -> Outcome {
        let saved = journal
            .state
            .over()
            .then(|| audit::save(journal, &self.run.etcd.backup_dir()));
        self.ui.result(&audit::Record::of(journal), || {
            audit::summary(journal, saved.flatten().as_deref(), self)
        });
        Ok(match (journal.state, intent) {
            (State::Succeeded, _) | (State::Aborted | State::Suspended, Intent::Abort { .. }) => {
                Exit::Done
            }
            _ => Exit::Stopped,
        })
    }
}
