//! Reads the cluster's objects from a master's etcd, and writes the recovery's holds there.

use std::path::Path;

use super::observe::Observer;
use crate::adapter::etcd_file;
use crate::adapter::master::MasterAccess;
use crate::domain::objects::{HOSTS_NAMESPACE, Parsed, Raw};
use crate::domain::recovery::encryption::Keys;
use crate::domain::recovery::stored::{self, Data};
use crate::journal::ledger::{self, LEDGER};
use crate::journal::taken_out::{self, TAKEN_OUT};
use crate::journal::{self, RECORD};
use crate::model::{
    Kind, Ledger, Milestone, NodeName, Recovery, Sighting, TaskLease, TaskRecord, sorted,
};
use crate::workflow::recovery::Today;
use crate::workflow::recovery::rewrite::{Rewrite, changes};

/// A database file is up to 100 ms behind its member, and a member can be behind its leader. So
/// clients may have seen a few more revisions than any master shows. This is more than etcd accepts
/// in that time.
const UNSEEN_REVISIONS: i64 = 1000;

/// From the member if it answers, and otherwise from a copy of its database in `folder`.
async fn read(access: &MasterAccess, seen: &Sighting, folder: &Path) -> Result<Data, String> {
    if seen.member.is_some_and(|member| !member.learner)
        && let Ok(data) = access.data_of_member().await
    {
        return Ok(data);
    }
    access.data_on_disk(folder).await
}

/// Why today's data could not be read.
pub struct Unread {
    pub why: String,
    /// Another try may work.
    pub is_passing: bool,
}

/// The data with the highest revision among `sources`, and the master that has it. A damaged
/// database is left out. One that cannot be read for another reason may be the newest.
pub async fn newest<'a>(
    observer: &Observer,
    sources: &[&'a Sighting],
    folder: &Path,
) -> Result<(&'a NodeName, Data), Unread> {
    let mut newest: Result<(_, Data), _> = Err(Unread {
        why: "no master that can be reached has current etcd data".into(),
        is_passing: false,
    });
    for seen in sources {
        let name = seen.name();
        match async { read(observer.access(name)?, seen, folder).await }.await {
            Ok(data)
                if newest
                    .as_ref()
                    .is_ok_and(|(_, best)| best.revision >= data.revision) => {}
            Ok(data) => newest = Ok((name, data)),
            Err(why) => {
                let unread = Unread {
                    is_passing: why != etcd_file::DAMAGED,
                    why: format!("on {name}, {why}"),
                };
                if unread.is_passing {
                    return Err(unread);
                }
                newest = newest.or(Err(unread));
            }
        }
    }
    newest
}

pub fn today(data: &Data, keys: &Keys, server: &str) -> Parsed<Today> {
    let mut today = Today::read(data, keys, server)?;
    for raw in data
        .objects(&stored::own_prefix(Kind::ConfigMap), keys)?
        .values()
    {
        match raw.meta().labels.get(RECORD).map(String::as_str) {
            Some("journal") => match journal::stored(raw) {
                Ok(run) => today
                    .runs
                    .extend(Some(run.journal).filter(|run| !run.state.over())),
                Err(error) => today.damaged_run = Some(error.to_string()),
            },
            Some(TAKEN_OUT) => today.taken_out.push(taken_out::read(raw).name),
            _ => {}
        }
    }
    today.contents.open_runs = today.runs.iter().map(|run| run.plan.run.clone()).collect();
    Ok(today)
}

/// A ledger that cannot be read is replaced: nothing could repair it with no API, and open runs keep
/// their claims without it.
fn ledger_in(data: &Data, path: &str, keys: &Keys) -> Ledger {
    let raw = data
        .values
        .get(path)
        .and_then(|value| stored::object(path, value, keys).ok());
    raw.and_then(|raw| ledger::read(&raw).ok())
        .unwrap_or_default()
}

/// Writes the holds, today's objects and the recovery's own claim. No API server runs, so nothing
/// else writes meanwhile.
pub async fn rewrite(
    access: &MasterAccess,
    run: &Recovery,
    lease: TaskLease,
) -> Result<Milestone, String> {
    let (before, (_, keys)) = (access.data_of_member().await?, access.keys().await?);
    let today = match run.has(&Milestone::Captured) {
        true => Some(access.today(&run.plan.run).await?),
        false => None,
    };
    let path = stored::key(Kind::ConfigMap, HOSTS_NAMESPACE, LEDGER);
    let mut ledger = ledger_in(today.as_ref().unwrap_or(&before), &path, &keys);
    let earlier = ledger
        .recovery()
        .map(|(task, _)| task.run.clone())
        .filter(|id| *id != run.plan.run);

    let mut rewrite = Rewrite::new(run, &keys, before.clone());
    let mut done = rewrite.apply(today.as_ref(), earlier.as_ref())?;
    done.plain.retain(|object| object.name != LEDGER);
    // If no member answered, only today's data shows the revision that clients have seen.
    let seen = run
        .rebuilding()
        .map(|(_, revision)| revision)
        .max(today.as_ref().map(|data| data.revision));
    done.revision = access
        .raise_revision(seen.unwrap_or_default().saturating_add(UNSEEN_REVISIONS))
        .await?;
    let (milestone, now) = (Milestone::Rewritten(done.into()), lease.renewed);

    let mut reached = run.clone();
    reached.reach(now, milestone.clone());
    ledger.seize(
        TaskRecord {
            lease: Some(lease),
            ..TaskRecord::of_recovery(&reached)
        },
        now,
    );
    // The API server reads JSON as well as its own encoding, and makes no UID for what it reads.
    let mut object = ledger::config_map(HOSTS_NAMESPACE, &ledger);
    object["metadata"]["uid"] = run.plan.run.as_str().into();
    object["metadata"]["creationTimestamp"] = now.to_string().into();
    rewrite
        .data
        .values
        .insert(path, sorted(object).to_string().into());
    access.write(&changes(&before, &rewrite.data)).await?;
    Ok(milestone)
}
