//! Writes a backup's folder. Until all of it is checked and on disk, no name in it is one that
//! a restore would pick up.

use std::convert::Infallible;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use futures::{Stream, TryStreamExt};
use rustix::fs::{Advice, fadvise};
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};

use super::layout::{BackupError, RECORD_FILE, RECORD_VERSION, StoredRecord};
use super::verify::{SnapshotCheck, sha256};
use crate::adapter::process;
use crate::model::{BackupContents, BackupFile, BackupOrigin, BackupRecord, NodeName, Time};

pub const UNFINISHED: &str = ".unfinished-";
/// Removes itself unless it is published.
pub struct Draft {
    path: PathBuf,
    taken: Time,
    stamp: String,
}

fn disk(path: &Path) -> impl Fn(io::Error) -> BackupError {
    move |error| BackupError::Disk(format!("cannot write {}: {error}", path.display()))
}

/// Makes a folder that only its owner can read.
pub fn private_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Makes, or empties, a file that only its owner can read.
pub fn private_file(path: &Path) -> io::Result<fs::File> {
    let mut options = fs::OpenOptions::new();
    options
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(path)
}

/// Waits until no other process names or deletes a backup in `parent`. The lock ends with the file.
pub fn lock_backups(parent: &Path) -> io::Result<fs::File> {
    let file = private_file(&parent.join(".lock"))?;
    file.lock()?;
    Ok(file)
}

/// A backup's files are never written over.
fn new_file(path: &Path) -> io::Result<fs::File> {
    let mut options = fs::OpenOptions::new();
    options.write(true).create_new(true).mode(0o600).open(path)
}

/// Copies a snapshot and checks its trailer. Gives its size and its SHA-256.
async fn copy_checked(
    chunks: impl Stream<Item = Result<impl AsRef<[u8]>, String>>,
    sink: impl AsyncWrite + Unpin,
    path: &Path,
) -> Result<(u64, String), BackupError> {
    let mut chunks = pin!(chunks);
    let mut sink = BufWriter::with_capacity(1 << 20, sink);
    let mut check = SnapshotCheck::default();
    while let Some(chunk) = chunks.try_next().await.map_err(BackupError::Source)? {
        check.update(chunk.as_ref());
        sink.write_all(chunk.as_ref()).await.map_err(disk(path))?;
    }
    sink.flush().await.map_err(disk(path))?;
    check.finish().map_err(BackupError::Source)
}

/// Keeps the disk busy during the download, so that the last sync has little to do, and frees the
/// page cache of what is saved. The file is opened anew: a sync on the writer's own descriptor
/// would swallow the error that the last needs.
async fn write_behind(path: &Path) -> Infallible {
    loop {
        tokio::time::sleep(Duration::from_millis(50)).await;
        let path = path.to_owned();
        let flush = move || {
            let file = fs::File::open(path)?;
            file.sync_data()?;
            io::Result::Ok(fadvise(&file, 0, None, Advice::DontNeed)?)
        };
        let _ = tokio::task::spawn_blocking(flush).await;
    }
}

impl Draft {
    pub fn create(parent: &Path, taken: Time) -> Result<Self, BackupError> {
        let parent = std::path::absolute(parent).map_err(disk(parent))?;
        let stamp = taken.format("%Y-%m-%d_%H%M%S");
        let path = parent.join(format!("{UNFINISHED}{stamp}-{}", process::token()));
        private_folder(&path).map_err(disk(&parent))?;
        Ok(Self { path, taken, stamp })
    }

    fn partial(&self, name: &str) -> PathBuf {
        self.path.join(format!(".{name}.partial"))
    }

    fn open(&self, name: &str) -> Result<(tokio::fs::File, PathBuf), BackupError> {
        let path = self.partial(name);
        let file = new_file(&path).map_err(disk(&path))?;
        Ok((file.into(), path))
    }

    pub async fn snapshot(
        &self,
        chunks: impl Stream<Item = Result<impl AsRef<[u8]>, String>>,
    ) -> Result<BackupFile, BackupError> {
        let name = format!("snapshot_{}.db", self.stamp);
        let (mut file, path) = self.open(&name)?;
        let (bytes, sha256) = tokio::select! {
            copied = copy_checked(chunks, &mut file, &path) => copied?,
            never = write_behind(&path) => match never {},
        };
        file.sync_all().await.map_err(disk(&path))?;
        Ok(BackupFile {
            name,
            bytes,
            sha256,
        })
    }

    pub async fn archive(&self, content: &[u8]) -> Result<BackupFile, BackupError> {
        let name = format!("static_kuberesources_{}.tar.gz", self.stamp);
        let (mut file, path) = self.open(&name)?;
        file.write_all(content).await.map_err(disk(&path))?;
        file.flush().await.map_err(disk(&path))?;
        file.sync_all().await.map_err(disk(&path))?;
        Ok(BackupFile {
            name,
            bytes: content.len() as u64,
            sha256: sha256(content),
        })
    }

    /// Gives the files and the folder their real names.
    pub fn publish(
        self,
        (origin, node): (BackupOrigin, NodeName),
        files: Vec<BackupFile>,
        contents: Option<BackupContents>,
    ) -> Result<BackupRecord, BackupError> {
        let parent = self.path.parent().unwrap_or(&self.path);
        let _lock = lock_backups(parent).map_err(disk(parent))?;
        let mut folder = self
            .path
            .with_file_name(format!("etcd-backup_{}", self.stamp));
        if folder.exists() {
            folder.set_file_name(format!("etcd-backup_{}_{}", self.stamp, process::token()));
        }
        let record = BackupRecord {
            machine: process::hostname(),
            folder: folder.display().to_string(),
            node,
            taken: self.taken,
            files,
            cluster: Some(origin),
        };
        let stored = StoredRecord {
            format_version: RECORD_VERSION,
            record,
            contents,
        };
        let write = || {
            let mut file = new_file(&self.path.join(RECORD_FILE))?;
            file.write_all(&serde_json::to_vec_pretty(&stored)?)?;
            file.sync_all()?;
            for file in &stored.record.files {
                fs::rename(self.partial(&file.name), self.path.join(&file.name))?;
            }
            fs::File::open(&self.path)?.sync_all()?;
            fs::rename(&self.path, &folder)?;
            folder
                .parent()
                .map_or(Ok(()), |parent| fs::File::open(parent)?.sync_all())
        };
        write().map_err(disk(&folder))?;
        Ok(stored.record)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use futures::stream;

    use super::*;

    fn snapshot() -> Vec<u8> {
        let mut bytes: Vec<u8> = (0..8192u32).map(|i| (i % 251) as u8).collect();
        let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &bytes);
        bytes.extend(digest.as_ref());
        bytes
    }

    fn pieces(bytes: &[u8], size: usize) -> Vec<Result<&[u8], String>> {
        bytes.chunks(size).map(Ok).collect()
    }

    #[tokio::test]
    async fn a_snapshot_is_checked_however_it_is_cut_into_messages() {
        let bytes = snapshot();
        for size in [1, 31, 32, 33, 8192, 10_000] {
            let copied = copy_checked(
                stream::iter(pieces(&bytes, size)),
                Vec::new(),
                Path::new("x"),
            )
            .await;
            assert_eq!(copied.unwrap(), (8224, sha256(&bytes)), "{size}");
        }
    }

    #[tokio::test]
    async fn a_damaged_snapshot_leaves_nothing_behind() {
        let whole = snapshot();
        let mut flipped = whole.clone();
        flipped[100] ^= 1;
        let mut broken = pieces(&whole[..4096], 1024);
        broken.push(Err("connection lost".into()));
        for chunks in [
            pieces(&whole[..8192], 1024),
            pieces(&flipped, 1024),
            broken,
            Vec::new(),
        ] {
            let parent = tempfile::tempdir().unwrap();
            let draft = Draft::create(parent.path(), Time(0)).unwrap();
            let saved = draft.snapshot(stream::iter(chunks)).await;
            assert!(matches!(saved, Err(BackupError::Source(_))));
            drop(draft);
            assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 0);
        }
    }

    #[tokio::test]
    async fn a_full_disk_is_not_a_backup() {
        let path = Path::new("/dev/full");
        let full = tokio::fs::OpenOptions::new()
            .write(true)
            .open(path)
            .await
            .unwrap();
        let copied = copy_checked(stream::iter(pieces(&snapshot(), 1024)), full, path).await;
        assert!(matches!(copied, Err(BackupError::Disk(why)) if why.contains("No space")));
    }

    #[tokio::test]
    async fn a_file_of_a_backup_is_never_written_over() {
        let parent = tempfile::tempdir().unwrap();
        let draft = Draft::create(parent.path(), Time(0)).unwrap();
        let first = draft.archive(b"first").await.unwrap();
        assert!(draft.archive(b"second").await.is_err());
        assert_eq!(fs::read(draft.partial(&first.name)).unwrap(), b"first");
    }
}
