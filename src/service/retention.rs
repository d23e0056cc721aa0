//! Deletes old backups. Only one that holds just what its own record lists is ever a candidate,
//! and never one that an open run relies on.

use itertools::Itertools;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use super::context::Service;
use super::task::TaskResult;
use crate::adapter::backup::{self, Identities, Place, RECORD_FILE};
use crate::adapter::process;
use crate::model::{BackupRecord, Claim, Journal, Task};

/// How long it waits for another process that deletes backups in the same folder.
const TURN_WAIT: Duration = Duration::from_secs(60);

/// The backup's folder and its files, if it lies directly in `parent` and nobody has added to it.
/// The record is the last file, so that a deletion which is cut short is not taken for another tool's backup.
fn files(parent: &Place, record: &BackupRecord) -> Option<(Place, Vec<String>)> {
    let folder = parent.join(Path::new(&record.folder).file_name()?.to_str()?);
    let is_link = matches!(&folder, Place::Disk(path) if path.is_symlink());
    if Path::new(&folder.to_string()) != Path::new(&record.folder)
        || is_link
        || backup::record(&folder).ok()?? != *record
    {
        return None;
    }
    let recorded = record
        .files
        .iter()
        .map(|file| file.name.clone())
        .chain([RECORD_FILE.into()])
        .collect_vec();
    folder
        .names()
        .ok()?
        .iter()
        .eq(recorded.iter().sorted())
        .then_some((folder, recorded))
}

/// Deletes all but the newest `keep` of `finished`, and gives the folders that went.
fn prune(
    parent: &Place,
    mut finished: Vec<BackupRecord>,
    in_use: &[BackupRecord],
    keep: usize,
) -> io::Result<Vec<String>> {
    finished.retain(|record| in_use.iter().all(|used| used.folder != record.folder));
    finished.sort_by_key(|record| std::cmp::Reverse(record.taken));
    let whole = finished.iter().filter_map(|record| files(parent, record));
    whole
        .skip(keep)
        .map(|(folder, names)| folder.remove(&names).map(|()| folder.to_string()))
        .collect()
}

/// In a bucket only the sizes are compared, since reading would download every backup each time.
fn is_undamaged(folder: &Place, record: &BackupRecord) -> bool {
    match folder {
        Place::Disk(_) => backup::verify(folder, &Identities::default()).is_ok(),
        Place::Bucket(_) => folder.entries().is_ok_and(|all| {
            record
                .files
                .iter()
                .all(|file| all.contains(&(file.name.clone(), file.bytes)))
        }),
    }
}

/// Deletes all but the newest `keep` of the backups in `parent` that are of `newest`'s cluster. One
/// that is damaged is neither counted nor deleted.
fn rotate(
    parent: &Place,
    newest: &BackupRecord,
    in_use: &[BackupRecord],
    keep: usize,
) -> io::Result<Vec<String>> {
    let _lock = match parent {
        Place::Disk(path) => Some(backup::lock_backups(path)?),
        Place::Bucket(_) => None,
    };
    let all = backup::list(parent)?;
    // Another `backup --keep` may have deleted `newest`, and then its own backup has to stay.
    let Some(cluster) = newest
        .cluster
        .as_ref()
        .filter(|_| all.iter().any(|listed| listed.known() == Some(newest)))
    else {
        return Ok(Vec::new());
    };
    // A clock that was wrong once must not make the backup that was just taken look old.
    let candidate = |listed: &backup::Listed| {
        listed.origin().filter(|own| own.id == cluster.id)?;
        let record = listed.known().filter(|record| *record != newest)?;
        let in_place = Path::new(&listed.folder.to_string()) == Path::new(&record.folder);
        (in_place && is_undamaged(&listed.folder, record)).then(|| record.clone())
    };
    prune(
        parent,
        all.iter().filter_map(candidate).collect(),
        in_use,
        keep.saturating_sub(1),
    )
}

fn backups(journal: Journal) -> Vec<BackupRecord> {
    (journal.earlier_backups.into_iter().chain(journal.backup)).collect()
}

impl Service {
    /// Calls `delete` with the backups that open runs rely on, while `parent` is this process's own.
    /// Gives the folders that went.
    async fn deleting_in(
        &self,
        parent: &Place,
        delete: impl FnOnce(&[BackupRecord]) -> io::Result<Vec<String>> + Send + 'static,
    ) -> Result<Vec<String>, String> {
        let claims = vec![Claim::BackupFolder(match parent {
            Place::Disk(path) => format!(
                "{}:{}",
                process::hostname(),
                path.canonicalize().unwrap_or(path.clone()).display()
            ),
            Place::Bucket(_) => parent.to_string(),
        })];
        let (mut delete, mut deleted, started) = (Some(delete), Ok(Vec::new()), Instant::now());
        loop {
            let work = async {
                deleted = async {
                    let open = self.operations().await.map_err(|failure| failure.message)?;
                    if let Some(record) = open.damaged.first() {
                        return Err(record.finding(true).evidence);
                    }
                    let (in_use, delete) = (
                        Vec::from_iter(open.runs.into_iter().flat_map(backups)),
                        delete.take(),
                    );
                    // A network volume may hang, and leases must be renewed meanwhile.
                    let done = tokio::task::spawn_blocking(move || {
                        delete.map_or(Ok(Vec::new()), |delete| delete(&in_use))
                    });
                    done.await
                        .map_err(io::Error::from)
                        .flatten()
                        .map_err(|error| error.to_string())
                }
                .await;
                TaskResult {
                    succeeded: deleted.is_ok(),
                    results: Vec::new(),
                }
            };
            match self.as_task(Task::Prune, claims.clone(), work).await {
                Ok(()) => return deleted,
                Err(_) if started.elapsed() < TURN_WAIT => {
                    tokio::time::sleep(Duration::from_millis(500)).await
                }
                Err(failure) => {
                    return Err(failure
                        .findings
                        .first()
                        .map_or(failure.message, |finding| finding.evidence.clone()));
                }
            }
        }
    }

    /// For `backup --keep`. Gives the folders that went.
    pub async fn rotate_backups(
        &self,
        newest: &BackupRecord,
        keep: usize,
    ) -> Result<Vec<String>, String> {
        let parent = Place::parse(
            newest
                .folder
                .rsplit_once('/')
                .map_or(".", |(parent, _)| parent),
        )?;
        let (place, newest) = (parent.clone(), newest.clone());
        self.deleting_in(&place, move |in_use| rotate(&parent, &newest, in_use, keep))
            .await
    }

    /// Keeps the newest `keep` backups of finished runs, and gives the folders that went.
    pub async fn prune_backups(&self, keep: usize) -> Result<Vec<String>, String> {
        let finished = self.store().finished_runs(|run| Some(backups(run))).await;
        let finished = finished.map_err(|error| error.to_string())?.runs.concat();
        if finished.len() <= keep {
            return Ok(Vec::new());
        }
        let cluster = self.identity().await.map_err(|failure| failure.message)?;
        let parent = self
            .options
            .destination(&cluster, &self.options.terms)?
            .parent;
        self.deleting_in(&parent.clone(), move |in_use| {
            prune(&parent, finished, in_use, keep)
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::json;

    use super::*;
    use crate::model::{BackupFile, Time};

    fn backup(parent: &Path, taken: i64) -> BackupRecord {
        let folder = parent.join(format!("etcd-backup_{taken}"));
        let record = BackupRecord {
            folder: folder.display().to_string(),
            taken: Time(taken),
            files: vec![BackupFile {
                name: "snapshot.db".into(),
                ..BackupFile::default()
            }],
            ..BackupRecord::default()
        };
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("snapshot.db"), "data").unwrap();
        let mut stored = json!(record);
        stored["formatVersion"] = json!(1);
        fs::write(folder.join(RECORD_FILE), stored.to_string()).unwrap();
        record
    }

    #[test]
    fn only_an_old_untouched_backup_of_a_finished_run_goes() {
        let (volume, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let [unrecorded, in_use, added_to, old, newest] =
            [1, 2, 3, 4, 5].map(|at| backup(volume.path(), at));
        let elsewhere = backup(other.path(), 0);
        fs::write(Path::new(&added_to.folder).join("notes"), "keep").unwrap();
        let finished = [&newest, &elsewhere, &in_use, &old, &added_to].map(Clone::clone);

        let deleted = prune(
            &volume.path().into(),
            finished.into(),
            std::slice::from_ref(&in_use),
            1,
        );
        assert!(!Path::new(&old.folder).exists());
        assert_eq!(deleted.unwrap(), [old.folder]);
        for kept in [unrecorded, in_use, added_to, newest, elsewhere] {
            assert!(
                Path::new(&kept.folder).join("snapshot.db").exists(),
                "{}",
                kept.folder
            );
        }
    }
}
