//! Holding a run: every journal write is a compare-and-swap, and each one renews the lease.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::ledger::ClaimError;
use super::store::{Store, StoreError, Stored};
use crate::adapter::process::Moment;
use crate::adapter::{ApiError, retry};
use crate::model::{Credentials, Finding, Holder, Journal, Plan, Sightings, Terms};

const POLL: Duration = Duration::from_millis(250);
/// How long a journal that is already older than its lease is still watched. A holder that an
/// outage has cut off renews within this time, and it allows for clocks that differ.
const LAST_LOOK: Duration = Duration::from_secs(4);

#[derive(Clone, Debug, thiserror::Error)]
pub enum LeaseError {
    /// Another process is driving the run.
    #[error("{0} is driving this run")]
    Held(String),
    /// The slot no longer holds this run.
    #[error("the run has been closed by someone else")]
    Closed,
    /// A write that seemed to fail went through, so the decision has to be made again.
    #[error("the journal has changed")]
    Outdated,
    /// Another operation has claimed what the run needs.
    #[error("{}", .0.first().map_or("", |finding| &finding.evidence))]
    Claimed(Vec<Finding>),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<ClaimError> for LeaseError {
    fn from(error: ClaimError) -> Self {
        match error {
            ClaimError::Refused(findings) => Self::Claimed(findings),
            ClaimError::Store(error) => Self::Store(error),
        }
    }
}

impl LeaseError {
    /// Whether trying again could help.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Outdated => true,
            Self::Store(StoreError::Api(error)) => !error.is_final(),
            Self::Held(_)
            | Self::Closed
            | Self::Claimed(_)
            | Self::Store(StoreError::Unreadable(_)) => false,
        }
    }
}

pub struct Lease {
    store: Store,
    holder: Holder,
    held: Mutex<Held>,
    /// They go into the journal with the next write.
    pub sightings: parking_lot::Mutex<Sightings>,
}

struct Held {
    stored: Stored,
    /// When the last write that is known to have worked was sent.
    renewed: Moment,
    /// The last write may or may not have happened.
    unsure: bool,
}

/// Before a run has begun, a webhook that is down is a reason to refuse, and not to wait.
fn passes(error: &ApiError) -> bool {
    error.is_outage() && !matches!(error, ApiError::WebhookDown(_))
}

fn held_by(stored: &Stored) -> LeaseError {
    let holder = stored.journal.holder.as_ref();
    LeaseError::Held(holder.map_or("another process".into(), |holder| holder.who.clone()))
}

impl Lease {
    fn new(store: Store, holder: Holder, stored: Stored) -> Self {
        let sightings = Sightings {
            waiting: None,
            ..stored.journal.sightings.clone()
        }
        .into();
        let held = Mutex::new(Held {
            stored,
            renewed: Moment::now(),
            unsure: false,
        });
        Self {
            store,
            holder,
            held,
            sightings,
        }
    }

    /// Starts a run, and takes its claims. Its credentials are staged first, so that any journal can
    /// be resumed.
    pub async fn open(
        store: Store,
        (plan, terms): (Plan, Terms),
        credentials: &Credentials,
        holder: Holder,
        waiting: &dyn Fn(String),
    ) -> Result<Self, LeaseError> {
        let journal = Journal {
            terms,
            ..Journal::open(plan, holder.clone(), store.0.now())
        };

        let store_passes =
            |error: &StoreError| matches!(error, StoreError::Api(error) if passes(error));
        let stage = async || store.stage(&journal.plan, credentials).await;
        let staged = retry(Duration::MAX, passes, waiting, stage)
            .await
            .map_err(StoreError::from)?;
        let taken = async || loop {
            match store.create(&journal).await {
                // It may be our own, if an earlier reply was lost.
                Err(StoreError::Api(ApiError::Conflict(_))) => {
                    if let Some(stored) = store.read(&journal.plan.slot).await? {
                        return Ok(stored);
                    }
                }
                created => return created,
            }
        };
        let refusal = match retry(Duration::MAX, store_passes, waiting, taken).await {
            Ok(stored) if stored.journal.plan.run == journal.plan.run => {
                // Two replicas of the agent give one request the same ID, and the same Secret.
                if stored.journal.holder != journal.holder {
                    return Err(held_by(&stored));
                }
                let claim = async || store.claim(&journal.plan).await;
                match retry(Duration::MAX, ClaimError::is_outage, waiting, claim).await {
                    Ok(()) => return Ok(Self::new(store, holder, stored)),
                    Err(error) => {
                        let _ = store.0.delete(&stored.object, None).await;
                        error.into()
                    }
                }
            }
            Ok(other) => held_by(&other),
            Err(error) => error.into(),
        };
        let _ = store.0.delete(&staged, None).await;
        Err(refusal)
    }

    /// Takes up a run: at once if nobody holds it, or else once its journal has stood still for
    /// a whole lease. Time without an answer does not count, as the holder cannot renew either.
    pub async fn acquire(
        store: Store,
        mut seen: Stored,
        holder: Holder,
        waiting: &dyn Fn(String),
    ) -> Result<Self, LeaseError> {
        let mut still_since = Instant::now();
        // By the API server's clock, which also dates the journal.
        let mut silent = seen.written.map_or(Duration::ZERO, |at| {
            store.0.now().since(at).saturating_sub(LAST_LOOK)
        });
        loop {
            let lease = (seen.journal.holder.as_ref())
                .map_or(0, |current| current.lease_seconds.max(holder.lease_seconds));
            let whole = Duration::from_secs(lease);
            let needed = whole.saturating_sub(silent).max(LAST_LOOK.min(whole));
            let left = needed.saturating_sub(still_since.elapsed());
            if left.is_zero() {
                let mut journal = seen.journal.clone();
                journal.take_over(holder.clone(), store.0.now());
                match store.swap(&seen, &journal).await {
                    Ok(stored) => return Ok(Self::new(store, holder, stored)),
                    Err(StoreError::Api(error)) if error.is_final() => {
                        return Err(StoreError::Api(error).into());
                    }
                    Err(error) => waiting(error.to_string()),
                }
            } else {
                waiting(format!(
                    "making sure that {} has stopped; that takes {}s",
                    seen.journal
                        .holder
                        .as_ref()
                        .map_or("its holder", |holder| &holder.who),
                    needed.as_secs()
                ));
            }
            sleep(POLL).await;
            let asked = Instant::now();
            match store.read(&seen.journal.plan.slot).await {
                Ok(Some(stored)) if stored.journal.plan.run == seen.journal.plan.run => {
                    match &stored.journal.holder {
                        Some(current) if current.id == holder.id => {
                            return Ok(Self::new(store, holder, stored));
                        }
                        Some(_) if stored.version != seen.version => return Err(held_by(&stored)),
                        // A read that was held up tells as little as one that failed.
                        _ => still_since += asked.elapsed().saturating_sub(POLL),
                    }
                    seen = stored;
                }
                Ok(_) => return Err(LeaseError::Closed),
                Err(StoreError::Api(error)) => {
                    waiting(error.to_string());
                    (still_since, silent) = (Instant::now(), Duration::ZERO);
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Takes up another run for the same holder.
    pub async fn beside(&self, run: Stored, waiting: &dyn Fn(String)) -> Result<Self, LeaseError> {
        Self::acquire(self.store.clone(), run, self.holder.clone(), waiting).await
    }
    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn holder(&self) -> &Holder {
        &self.holder
    }

    pub fn duration(&self) -> Duration {
        Duration::from_secs(self.holder.lease_seconds)
    }

    /// The journal as last known.
    pub async fn stored(&self) -> Stored {
        self.held.lock().await.stored.clone()
    }

    async fn make_sure(&self, held: &mut Held) -> Result<(), LeaseError> {
        if !held.unsure {
            return Ok(());
        }
        let plan = &held.stored.journal.plan;
        let stored = self
            .store
            .read(&plan.slot)
            .await?
            .filter(|now| now.journal.plan.run == plan.run);
        let stored = stored.ok_or(LeaseError::Closed)?;
        let ours = stored
            .journal
            .holder
            .as_ref()
            .is_none_or(|holder| holder.id == self.holder.id);
        let same_epoch = stored.journal.epoch == held.stored.journal.epoch;
        if !(ours && same_epoch) {
            return Err(held_by(&stored));
        }
        (held.stored, held.unsure) = (stored, false);
        Ok(())
    }

    /// Stores `edit`, and gives the moment from which the lease now runs. With a `basis`, it is
    /// stored only if the journal is still the one that the edit was decided on.
    pub async fn write(
        &self,
        basis: Option<&Journal>,
        edit: impl FnOnce(&mut Journal),
    ) -> Result<Moment, LeaseError> {
        let mut held = self.held.lock().await;
        self.make_sure(&mut held).await?;
        let mut journal = held.stored.journal.clone();
        if basis.is_some_and(|basis| {
            Journal {
                beat: journal.beat,
                sightings: journal.sightings.clone(),
                ..basis.clone()
            } != journal
        }) {
            return Err(LeaseError::Outdated);
        }
        edit(&mut journal);
        journal.beat += 1;
        journal.sightings = self.sightings.lock().clone();
        if journal.state != crate::model::State::Running {
            journal.sightings.waiting = None;
        }
        let sent = Moment::now();
        // Set first, since this future may be dropped while the request is on its way.
        held.unsure = true;
        held.stored = self.store.swap(&held.stored, &journal).await?;
        (held.renewed, held.unsure) = (sent, false);
        Ok(sent)
    }

    /// Renews the lease for ever. Returns only if the run has been lost.
    pub async fn keep_alive(&self) -> LeaseError {
        let period = self.duration() / 3;
        loop {
            let age = self.held.lock().await.renewed.age();
            if age >= period
                && let Err(error) = self.write(None, |_| {}).await
                && !error.is_transient()
            {
                return error;
            }
            sleep(period.saturating_sub(age).max(POLL)).await;
        }
    }
}
