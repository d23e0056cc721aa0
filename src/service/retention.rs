//! Deletes old backups. Only one that holds just what its own record lists is ever a candidate,
//! and never one that an open run relies on.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use super::context::Service;
use super::task::TaskResult;
use crate::adapter::backup::{self, RECORD_FILE};
use crate::adapter::process;
use crate::model::{BackupRecord, Claim, Journal, Task};

/// How long it waits for another process that deletes backups in the same folder.
const TURN_WAIT: Duration = Duration::from_secs(60);

/// The backup's files, if it lies directly in `parent` and nobody has added to it.
fn files(parent: &Path, record: &BackupRecord) -> Option<Vec<PathBuf>> {
    let folder = Path::new(&record.folder);
    if folder.parent()? != parent || !folder.symlink_metadata().ok()?.is_dir() {
        return None;
    }
    let stored = fs::read(folder.join(RECORD_FILE)).ok()?;
    let stored: BackupRecord = serde_json::from_slice(&stored).ok()?;
    let entries = fs::read_dir(folder)
        .ok()?
        .map(|entry| Some(entry.ok()?.file_name()));
    let found: BTreeSet<_> = entries.collect::<Option<_>>()?;
    let recorded = record.files.iter().map(|file| file.name.as_str());
    let recorded: BTreeSet<_> = recorded.chain([RECORD_FILE]).map(OsString::from).collect();
    (stored == *record && found == recorded)
        .then(|| found.iter().map(|name| folder.join(name)).collect())
}

/// Deletes all but the newest `keep` of `finished`, and gives the folders that went.
fn prune(
    parent: &Path,
    mut finished: Vec<BackupRecord>,
    in_use: &[BackupRecord],
    keep: usize,
) -> io::Result<Vec<String>> {
    let parent = std::path::absolute(parent)?;
    finished.retain(|record| in_use.iter().all(|used| used.folder != record.folder));
    finished.sort_by_key(|record| std::cmp::Reverse(record.taken));
    let whole = finished
        .into_iter()
        .filter_map(|record| Some((files(&parent, &record)?, record.folder)));
    let mut deleted = Vec::new();
    for (files, folder) in whole.skip(keep) {
        files.iter().try_for_each(fs::remove_file)?;
        fs::remove_dir(&folder)?;
        deleted.push(folder);
    }
    Ok(deleted)
}

/// Deletes all but the newest `keep` of the backups in `newest`'s folder that are of its cluster
/// and that verify. One that is damaged is neither counted nor deleted.
fn rotate(newest: &BackupRecord, in_use: &[BackupRecord], keep: usize) -> io::Result<Vec<String>> {
    let (Some(parent), Some(cluster)) = (Path::new(&newest.folder).parent(), &newest.cluster)
    else {
        return Ok(Vec::new());
    };
    // Another `backup --keep` may have deleted `newest`, and then its own backup has to stay.
    let _lock = backup::lock_backups(parent)?;
    if !Path::new(&newest.folder).exists() {
        return Ok(Vec::new());
    }
    // A clock that was wrong once must not make the backup that was just taken look old.
    let candidate = |listed: &backup::Listed| {
        listed.origin().filter(|own| own.id == cluster.id)?;
        let record = listed.known().filter(|record| *record != newest)?;
        let in_place = listed.folder == Path::new(&record.folder);
        (in_place && backup::verify(&listed.folder).is_ok()).then(|| record.clone())
    };
    let others = backup::list(parent)?.iter().filter_map(candidate).collect();
    prune(parent, others, in_use, keep.saturating_sub(1))
}

fn backups(journal: Journal) -> Vec<BackupRecord> {
    (journal.earlier_backups.into_iter().chain(journal.backup)).collect()
}

impl Service {
    /// Calls `delete` with the backups that open runs rely on, while `parent` is this process's own.
    /// Gives the folders that went.
    async fn deleting_in(
        &self,
        parent: &Path,
        delete: impl FnOnce(&[BackupRecord]) -> io::Result<Vec<String>> + Send + 'static,
    ) -> Result<Vec<String>, String> {
        let place = parent.canonicalize().unwrap_or(parent.into());
        let claims = vec![Claim::BackupFolder(format!(
            "{}:{}",
            process::hostname(),
            place.display()
        ))];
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
        let (folder, newest) = (Path::new(&newest.folder), newest.clone());
        self.deleting_in(folder.parent().unwrap_or(folder), move |in_use| {
            rotate(&newest, in_use, keep)
        })
        .await
    }

    /// Keeps the newest `keep` backups of finished runs, and gives the folders that went.
    pub async fn prune_backups(&self, keep: usize) -> Result<Vec<String>, String> {
        let finished = self.store().finished_runs(|run| Some(backups(run))).await;
        let finished = finished.map_err(|error| error.to_string())?.runs.concat();
        if finished.len() <= keep {
            return Ok(Vec::new());
        }
        let parent = self.options.backup_dir.clone();
        self.deleting_in(&self.options.backup_dir, move |in_use| {
            prune(&parent, finished, in_use, keep)
        })
        .await
    }
}

#[cfg(test)]
mod tests {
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
        fs::write(folder.join(RECORD_FILE), json!(record).to_string()).unwrap();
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
            volume.path(),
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
