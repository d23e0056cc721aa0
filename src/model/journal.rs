//! The journal: a run's plan, its finished steps, its holds and its history. Also its lock.

use super::terms::{Sightings, Terms};
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::action::Action;
use super::entry::{About, Entry, EntryKind};
use super::finding::{Code, Finding};
use super::hold::{Change, Hold, OpenHold};
use super::hub::HubChange;
use super::names::{MemberId, NodeName, RunId, Uid};
use super::note::{Awaited, BackupRecord, Done, Evictee, Mark, Note, PeerNetwork};
use super::plan::Plan;
use super::recovery::Recovery;
use super::step::Step;
use super::target::Kind;
use super::target::Target;
use super::time::{Time, minutes};

/// Keeps the journal well inside a ConfigMap's megabyte.
const MAX_ENTRIES: usize = 600;

#[derive(Clone, Debug, PartialEq)]
pub struct Journal {
    pub plan: Plan,
    pub state: State,
    pub finished: BTreeSet<Step>,
    pub holder: Option<Holder>,
    /// Counts the holders that the run has had.
    pub epoch: u64,
    /// Counts renewals, so that a live holder's journal never stands still.
    pub beat: u64,
    pub holds: Vec<OpenHold>,
    /// An irreversible action has been tried.
    pub committed: bool,
    pub backup: Option<BackupRecord>,
    /// Those that had grown too old to rely on.
    pub earlier_backups: Vec<BackupRecord>,
    pub peer_network: Option<PeerNetwork>,
    /// The pods that the drain has taken on since the node was cordoned.
    pub evicting: Vec<Evictee>,
    /// The Node that has been given the plan's labels and taints. That is done only once.
    pub decorated: Option<Uid>,
    pub etcd_stopped: bool,
    pub done: Vec<Done>,
    /// Those that the run has tried to put on.
    pub marks: BTreeSet<Mark>,
    /// The latest etcd revision when the redeployment was forced.
    pub forced_at_revision: Option<u64>,
    /// When nothing was left to wait for but other operators.
    pub settled: Option<Time>,
    /// Why the run last stopped, or what spoiled its result.
    pub finding: Option<Finding>,
    pub started: Time,
    pub started_by: String,
    pub entries: Vec<Entry>,
    pub terms: Terms,
    pub sightings: Sightings,
}

named_enum!(State {
    Running = "running",
    Stopped = "stopped",
    /// Aborted too late to be undone. It can still be resumed.
    Suspended = "suspended",
    /// The server is off until `maintain --done`.
    Maintenance = "maintenance",
    Succeeded = "succeeded",
    /// The node is back, but an operator that was healthy is not.
    Degraded = "degraded",
    Aborted = "aborted",
    /// The node came back after `--reboot-first`, and was not replaced.
    Rebooted = "rebooted",
});

impl State {
    pub fn over(self) -> bool {
        matches!(
            self,
            Self::Succeeded | Self::Degraded | Self::Aborted | Self::Rebooted
        )
    }

    /// Whether the run has ended with the old node still in its place, or half removed.
    pub fn is_called_off(self) -> bool {
        matches!(self, Self::Aborted | Self::Rebooted)
    }

    pub fn is_success(self) -> bool {
        matches!(self, Self::Succeeded | Self::Rebooted)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    /// Unique to one process.
    pub id: String,
    /// The cluster user, the machine and the process ID.
    pub who: String,
    /// The holder acts on this lease, so nobody may take over sooner.
    pub lease_seconds: u64,
}

/// A journal, or a finished run's record, that cannot be read.
#[derive(Clone, Debug, PartialEq)]
pub struct DamagedRecord {
    pub object: Target,
    /// The slot that it holds, if it is an open run's journal.
    pub slot: Option<String>,
    pub run: Option<RunId>,
    pub why: String,
}

impl DamagedRecord {
    /// A blocker only for whoever needs its slot.
    pub fn finding(&self, blocks: bool) -> Finding {
        let Target {
            namespace, name, ..
        } = &self.object;
        let delete = format!("`oc -n {namespace} delete configmap {name}`");
        let (effect, next) = match &self.slot {
            Some(slot) => (
                format!("No run can start in slot {slot}"),
                format!(
                    "If no newer replace-node wrote it, save a copy, release the holds that `replace-node status` lists, and run {delete}."
                ),
            ),
            None if blocks => (
                "No operation can start".into(),
                format!(
                    "If no newer replace-node wrote it, wait until no command is running, save a copy, and run {delete}. Open runs keep their claims."
                ),
            ),
            None => (
                "It is skipped".into(),
                format!("To remove it, run {delete}."),
            ),
        };

        Finding::new(
            blocks,
            Code::RecordDamaged,
            format!("ConfigMap {namespace}/{name}: {}. {effect}.", self.why),
            next,
        )
    }
}

impl Journal {
    pub fn open(plan: Plan, holder: Holder, now: Time) -> Self {
        Self {
            marks: BTreeSet::new(),
            plan,
            state: State::Running,
            finished: BTreeSet::new(),
            started_by: holder.who.clone(),
            holder: Some(holder),
            epoch: 1,
            beat: 0,
            holds: Vec::new(),
            committed: false,
            backup: None,
            earlier_backups: Vec::new(),
            peer_network: None,
            evicting: Vec::new(),
            decorated: None,
            etcd_stopped: false,
            done: Vec::new(),
            forced_at_revision: None,
            settled: None,
            finding: None,
            started: now,
            entries: Vec::new(),
            terms: Terms::default(),
            sightings: Sightings::default(),
        }
    }

    /// The first of the steps that are ready, or the plan's last step once all are finished.
    pub fn step(&self) -> Step {
        let steps = &self.plan.steps;
        let step = steps.ready(&self.finished).next();
        step.or(steps.iter().next_back()).unwrap_or(Step::Finish)
    }

    /// The steps that a tick tries. There is always at least one.
    pub fn ready(&self) -> impl Iterator<Item = Step> + '_ {
        std::iter::once(self.step()).chain(self.plan.steps.ready(&self.finished).skip(1))
    }

    pub fn steps_left(&self) -> impl Iterator<Item = Step> + '_ {
        self.plan
            .steps
            .iter()
            .filter(|step| !self.finished.contains(step))
    }

    /// Whether it has finished a step or tried an action.
    pub fn has_begun(&self) -> bool {
        !self.finished.is_empty()
            || self
                .entries
                .iter()
                .any(|entry| entry.kind == EntryKind::Intent)
    }

    /// Whether a restore from the run's backup would lose more than an hour.
    pub fn backup_is_stale(&self, now: Time) -> bool {
        self.backup
            .as_ref()
            .is_some_and(|backup| now.since(backup.taken) > minutes(60))
    }

    /// Its state, as words that follow "is".
    pub fn standing(&self) -> &'static str {
        match self.state {
            State::Maintenance => "in maintenance",
            state => state.as_str(),
        }
    }
    pub fn finished_with(&self, node: &NodeName) -> bool {
        self.done.contains(&Done::Node(node.clone()))
    }

    /// When it was last written to, but for its lease.
    pub fn last_entry(&self) -> Time {
        self.entries.last().map_or(self.started, |entry| entry.at)
    }
    pub fn held(&self, hold: &Hold) -> Option<&OpenHold> {
        self.holds.iter().find(|open| open.hold == *hold)
    }

    fn log(&mut self, entry: Entry) {
        if let Some(earlier) = self
            .entries
            .iter_mut()
            .find(|earlier| entry.repeats(earlier))
        {
            // The try that worked is the last, so its time and evidence are the ones to keep.
            (earlier.at, earlier.evidence) = (entry.at, entry.evidence);
            return;
        }
        if self.entries.len() >= MAX_ENTRIES {
            // Only a run that is resumed over and over gets here, so drop one of those lines.
            let oldest = self.entries.iter().position(|e| e.kind == EntryKind::Run);
            self.entries.remove(oldest.unwrap_or(0));
        }
        self.entries.push(entry);
    }

    /// Records something that happened to the run itself.
    pub fn remark(&mut self, now: Time, text: impl Into<String>) {
        self.log(Entry::new(now, self.step(), EntryKind::Run, text.into()));
    }

    /// Records that `action` is about to be tried.
    pub fn intend(&mut self, step: Step, action: &Action, evidence: &[String], now: Time) {
        self.marks.extend(match action {
            Action::MarkForDeletion(_) | Action::MarkInPool(_) => Some(Mark::Delete),
            Action::Remediate(_) => Some(Mark::Remediate),
            Action::Quarantine(_) => Some(Mark::Quarantine),
            _ => None,
        });
        if let Action::Take(hold) = action
            && self.held(hold).is_none()
        {
            let hold = hold.clone();
            self.holds.push(OpenHold { hold, since: now });
        }
        // Pods that came while the node was not cordoned have not come back; they are new.
        if matches!(action, Action::Take(hold) if hold.change == Change::Cordoned) {
            self.evicting.clear();
        }
        // An abort may be cut off and the run resumed, which then has to inspect the server again.
        let unboots =
            matches!(action, Action::Release(hold) if matches!(hold.change, Change::Booted(_)));
        if unboots || matches!(action, Action::DeleteOwn(_)) {
            self.finished.remove(&Step::CreateHost);
        }
        self.intend_for_iso(action, now);
        if matches!(
            action,
            Action::CreateOnHub(Kind::HubHost)
                | Action::ChangeInstance(HubChange::AddHost)
                | Action::WriteCommit(HubChange::AddHost)
        ) {
            self.note(Note::Done(Done::HubAsked), now);
        }
        if let Action::ForceRedeployment { revision, .. } = action {
            self.forced_at_revision.get_or_insert(*revision);
        }
        self.log(Entry {
            evidence: evidence.to_vec(),
            about: About::of(action),
            ..Entry::new(now, step, EntryKind::Intent, action.to_string())
        });
    }

    fn intend_for_iso(&mut self, action: &Action, now: Time) {
        let is_wait = |done: &Done| {
            matches!(
                done,
                Done::Waiting(Awaited::LiveSystem | Awaited::Writing, _)
            )
        };
        match action {
            Action::BootIso => {
                self.done.retain(|done| !is_wait(done));
                self.done.push(Done::Waiting(Awaited::LiveSystem, now));
                if self.go_ahead().is_some() {
                    self.note(Note::Done(Done::GoAheadVoid), now);
                }
            }
            Action::GoAhead(given) => {
                self.done.retain(|done| {
                    !is_wait(done) && !matches!(done, Done::GoAhead { .. } | Done::GoAheadVoid)
                });
                let given = given.clone();
                self.done.extend([
                    Done::GoAhead { given, at: now },
                    Done::Waiting(Awaited::Writing, now),
                ]);
            }
            Action::Release(hold) if hold.change == Change::Inserted && !self.committed => {
                self.finished.remove(&Step::BootIso);
            }
            _ => {}
        }
    }

    pub fn note(&mut self, note: Note, now: Time) {
        match note {
            Note::Backup(backup) => {
                let earlier = self.backup.replace(backup.clone());
                self.earlier_backups
                    .extend(earlier.filter(|old| *old != backup));
            }
            Note::Evicting(pods) => self.evicting.extend(pods),
            Note::Decorated(node) => self.decorated = Some(node),
            Note::PeerNetwork(peer_network) => self.peer_network = Some(peer_network),
            Note::EtcdStopped => self.etcd_stopped = true,
            Note::Done(what) if self.done.contains(&what) => {}
            Note::Done(what) => self.done.push(what),
            Note::HoldClosed(hold) => self.holds.retain(|open| open.hold != hold),
            Note::InMaintenance => self.let_go(State::Maintenance, "the server is off", now),
            Note::Rebooted(evidence) => {
                self.log(Entry::new(now, self.step(), EntryKind::Done, evidence));
                self.state = State::Rebooted;
            }
            Note::Settled => self.settled = Some(now),
            Note::Spoiled(finding) => self.finding = Some(finding),
        }
    }

    /// Records that `step` is finished. The last one ends the run.
    pub fn finish(&mut self, step: Step, evidence: String, now: Time) {
        self.log(Entry::new(now, step, EntryKind::Done, evidence));
        self.finished.insert(step);
        if step == Step::BootIso {
            self.done
                .retain(|done| !matches!(done, Done::Waiting(Awaited::LiveSystem, _)));
        }
        if self.steps_left().next().is_none() {
            let spoiled = self.finding.is_some();
            self.state = if spoiled {
                State::Degraded
            } else {
                State::Succeeded
            };
        }
    }

    /// Puts a corrected plan in force. A host that is not being installed yet is looked at again.
    pub fn amend(&mut self, plan: Plan, changes: &str, installing: bool, now: Time) {
        self.plan = Plan {
            amendment: self.plan.amendment + 1,
            ..plan
        };
        if !installing && !self.new_server_is_installed() {
            self.finished.retain(|step| {
                !matches!(step, Step::CreateHost | Step::BootIso | Step::UpdateFencing)
            });
        }
        self.remark(now, format!("amended: {changes}"));
    }

    pub fn take_over(&mut self, holder: Holder, now: Time) {
        let text = match &self.holder {
            Some(dead) => format!("taken over by {} from {}", holder.who, dead.who),
            None => format!("resumed by {}", holder.who),
        };
        self.remark(now, text);
        self.holder = Some(holder);
        self.epoch += 1;
        // What was waited for may have been undone while nobody was looking.
        self.done
            .retain(|done| !matches!(done, Done::Waiting(..) | Done::CommitWritten { .. }));
        for done in &mut self.done {
            if let Done::InspectionFailed { is_reported, .. } = done {
                *is_reported = true;
            }
        }
        if !self.state.over() {
            (self.state, self.finding, self.settled) = (State::Running, None, None);
        }
    }

    /// Takes the run from its holder, and corrects its plan for an etcd cluster that `recovery` has
    /// rebuilt from `voters`.
    pub fn adopt(&mut self, recovery: &Recovery, voters: &[MemberId], now: Time) {
        let has_new_member = self.new_member_has_voted();
        let is_adopted = self.plan.departure().is_deleted_by_run() && !self.plan.is_in_pair();
        if let Some(etcd) = self.plan.etcd_mut().filter(|_| is_adopted) {
            // Its new member is gone with the others, and is added again.
            etcd.survivors = if has_new_member {
                Vec::new()
            } else {
                voters.into()
            };
            etcd.quorum_override = true;
            self.plan
                .old_mut()
                .into_iter()
                .for_each(|old| old.drain = None);
        }
        // Ceph cannot recover until the other dead masters are back, and they wait for this run.
        if recovery
            .dead()
            .iter()
            .any(|name| name.as_str() != self.plan.subject())
        {
            self.plan.steps.remove(Step::RebuildStorage);
            self.plan.steps.remove(Step::AwaitStorage);
        }
        (self.forced_at_revision, self.finding) = (None, None);
        self.epoch += 1;
        self.let_go(
            State::Stopped,
            &format!("taken over by run {}", recovery.plan.run),
            now,
        );
    }

    /// Gives up the lock, so that the next holder need not wait for the lease.
    pub fn let_go(&mut self, state: State, why: &str, now: Time) {
        self.remark(now, format!("{}: {why}", state));
        self.state = state;
        self.holder = None;
    }
}
