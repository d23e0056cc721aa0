//! Writes a backup's folder. Until all of it is checked and on disk, no name in it is one that
//! a restore would pick up.

use object_store::ObjectStoreExt;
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

use super::checksum::{SnapshotCheck, sha256};
use super::cipher::{ENCRYPTED, Recipients};
use super::layout::{ArchiveKind, BackupError, RECORD_FILE, RECORD_VERSION, StoredRecord};
use super::place::{Bucket, Place, explained};
use crate::adapter::process;
use crate::model::{BackupContents, BackupFile, BackupOrigin, BackupRecord, NodeName, Time};

pub const UNFINISHED: &str = ".unfinished-";
/// The smallest part that S3 takes. Three are in memory at a time, and 10,000 make 52 GB.
const PART_BYTES: usize = 5 << 20;

/// Where a backup goes, and who can read it.
#[derive(Clone)]
pub struct Destination {
    pub parent: Place,
    recipients: Recipients,
}

impl Destination {
    pub fn new(parent: Place, public_keys: &[String]) -> Result<Self, String> {
        Ok(Self {
            parent: parent.absolute(),
            recipients: Recipients::parse(public_keys)?,
        })
    }

    pub fn plain(parent: &Path) -> Self {
        Self {
            parent: Place::from(parent).absolute(),
            recipients: Recipients::default(),
        }
    }
}

/// On a disk, it removes itself unless it is published. In a bucket, an object appears only once
/// it is whole, and the record comes last.
pub struct Draft {
    place: Place,
    recipients: Recipients,
    kind: ArchiveKind,
    taken: Time,
    stamp: String,
}

fn unwritten(place: &Place) -> impl Fn(io::Error) -> BackupError {
    move |error| {
        let error = if matches!(place, Place::Bucket(_)) {
            explained(&error)
        } else {
            error
        };
        BackupError::Disk(format!("cannot write in {place}: {error}"))
    }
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

/// Copies a snapshot and checks its trailer. Gives the size and the SHA-256 of what it has written.
async fn copy_checked(
    chunks: impl Stream<Item = Result<impl AsRef<[u8]>, String>>,
    sink: impl AsyncWrite + Unpin,
    (place, recipients): (&Place, &Recipients),
) -> Result<(u64, String), BackupError> {
    let (mut chunks, failed) = (pin!(chunks), &unwritten(place));
    let mut sink = BufWriter::with_capacity(1 << 20, sink);
    let (mut check, mut cipher) = (
        SnapshotCheck::default(),
        recipients.cipher().map_err(failed)?,
    );
    while let Some(chunk) = chunks.try_next().await.map_err(BackupError::Source)? {
        check.update(chunk.as_ref());
        let encrypted = cipher
            .as_mut()
            .map(|cipher| cipher.push(chunk.as_ref()))
            .transpose()
            .map_err(failed)?;
        sink.write_all(encrypted.as_deref().unwrap_or(chunk.as_ref()))
            .await
            .map_err(failed)?;
    }
    let plain = check.finish().map_err(BackupError::Source)?;
    let (rest, sums) = cipher
        .map_or(Ok((Vec::new(), plain)), |cipher| cipher.finish())
        .map_err(failed)?;
    sink.write_all(&rest).await.map_err(failed)?;
    sink.flush().await.map_err(failed)?;
    Ok(sums)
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

fn partial(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!(".{name}.partial"))
}

async fn put(bucket: &Bucket, name: &str, content: Vec<u8>) -> io::Result<()> {
    bucket
        .store
        .put(&bucket.key(name), content.into())
        .await
        .map(drop)
        .map_err(io::Error::other)
}

impl Draft {
    pub fn create(to: &Destination, kind: ArchiveKind, taken: Time) -> Result<Self, BackupError> {
        let (stamp, token) = (taken.format("%Y-%m-%d_%H%M%S"), process::token());
        let place = to.parent.join(&match to.parent {
            Place::Disk(_) => format!("{UNFINISHED}{stamp}-{token}"),
            Place::Bucket(_) => format!("etcd-backup_{stamp}_{token}"),
        });
        if let Place::Disk(path) = &place {
            private_folder(path).map_err(unwritten(&to.parent))?;
        }
        Ok(Self {
            place,
            recipients: to.recipients.clone(),
            kind,
            taken,
            stamp,
        })
    }

    fn name(&self, start: &str, end: &str) -> String {
        format!(
            "{start}_{}{end}{}",
            self.stamp,
            if self.recipients.is_empty() {
                ""
            } else {
                ENCRYPTED
            }
        )
    }

    pub async fn snapshot(
        &self,
        chunks: impl Stream<Item = Result<impl AsRef<[u8]>, String>>,
    ) -> Result<BackupFile, BackupError> {
        let (name, to, failed) = (
            self.name("snapshot", ".db"),
            (&self.place, &self.recipients),
            &unwritten(&self.place),
        );
        let (bytes, sha256) = match &self.place {
            Place::Disk(folder) => {
                let path = partial(folder, &name);
                let mut file = tokio::fs::File::from(new_file(&path).map_err(failed)?);
                let copied = tokio::select! {
                    copied = copy_checked(chunks, &mut file, to) => copied?,
                    never = write_behind(&path) => match never {},
                };
                file.sync_all().await.map_err(failed)?;
                copied
            }
            Place::Bucket(bucket) => {
                let upload = object_store::buffered::BufWriter::with_capacity(
                    bucket.store.clone(),
                    bucket.key(&name),
                    PART_BYTES,
                );
                let mut upload = upload.with_max_concurrency(2);
                let copied = copy_checked(chunks, &mut upload, to).await;
                match copied {
                    Ok(_) => upload.shutdown().await.map_err(failed)?,
                    Err(_) => drop(upload.abort().await),
                }
                copied?
            }
        };
        Ok(BackupFile {
            name,
            bytes,
            sha256,
        })
    }

    async fn archive(&self, mut content: Vec<u8>) -> io::Result<BackupFile> {
        if let Some(mut cipher) = self.recipients.cipher()? {
            content = [cipher.push(&content)?, cipher.finish()?.0].concat();
        }
        let own = BackupFile {
            name: self.name(self.kind.stem(), ".tar.gz"),
            bytes: content.len() as u64,
            sha256: sha256(&content),
        };
        match &self.place {
            Place::Disk(folder) => {
                let mut file = tokio::fs::File::from(new_file(&partial(folder, &own.name))?);
                file.write_all(&content).await?;
                file.flush().await?;
                file.sync_all().await?;
            }
            Place::Bucket(bucket) => put(bucket, &own.name, content).await?,
        }
        Ok(own)
    }

    /// Gives the files and the folder their real names.
    fn rename(&self, draft: &Path, stored: &mut StoredRecord) -> io::Result<()> {
        let parent = draft.parent().unwrap_or(draft);
        let _lock = lock_backups(parent)?;
        let mut folder = parent.join(format!("etcd-backup_{}", self.stamp));
        if folder.exists() {
            folder.set_file_name(format!("etcd-backup_{}_{}", self.stamp, process::token()));
        }
        stored.record.folder = folder.display().to_string();
        let mut file = new_file(&draft.join(RECORD_FILE))?;
        file.write_all(&serde_json::to_vec_pretty(&stored)?)?;
        file.sync_all()?;
        for file in &stored.record.files {
            fs::rename(partial(draft, &file.name), draft.join(&file.name))?;
        }
        fs::File::open(draft)?.sync_all()?;
        fs::rename(draft, &folder)?;
        fs::File::open(parent)?.sync_all()
    }

    /// Adds the archive and the record.
    pub async fn publish(
        &self,
        (origin, node): (BackupOrigin, NodeName),
        (snapshot, archive): (BackupFile, Vec<u8>),
        contents: Option<BackupContents>,
    ) -> Result<BackupRecord, BackupError> {
        let write = async {
            let record = BackupRecord {
                machine: process::hostname(),
                folder: self.place.to_string(),
                node,
                taken: self.taken,
                files: vec![snapshot, self.archive(archive).await?],
                cluster: Some(origin),
            };
            let mut stored = StoredRecord {
                format_version: RECORD_VERSION,
                record,
                contents,
            };
            match &self.place {
                Place::Disk(draft) => self.rename(draft, &mut stored)?,
                Place::Bucket(bucket) => {
                    put(bucket, RECORD_FILE, serde_json::to_vec_pretty(&stored)?).await?
                }
            }
            Ok(stored.record)
        };
        write.await.map_err(unwritten(&self.place))
    }

    /// Deletes what a failed backup has left in a bucket.
    pub async fn discard(&self) {
        if let Place::Bucket(bucket) = &self.place {
            for name in [
                RECORD_FILE.into(),
                self.name("snapshot", ".db"),
                self.name(self.kind.stem(), ".tar.gz"),
            ] {
                let _ = bucket.store.delete(&bucket.key(&name)).await;
            }
        }
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Place::Disk(path) = &self.place {
            let _ = fs::remove_dir_all(path);
        }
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
                (&Path::new("x").into(), &Recipients::default()),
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
            let draft = Draft::create(
                &Destination::plain(parent.path()),
                ArchiveKind::StaticPods,
                Time(0),
            )
            .unwrap();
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
        let copied = copy_checked(
            stream::iter(pieces(&snapshot(), 1024)),
            full,
            (&path.into(), &Recipients::default()),
        )
        .await;
        assert!(matches!(copied, Err(BackupError::Disk(why)) if why.contains("No space")));
    }

    #[tokio::test]
    async fn a_file_of_a_backup_is_never_written_over() {
        let parent = tempfile::tempdir().unwrap();
        let draft = Draft::create(
            &Destination::plain(parent.path()),
            ArchiveKind::StaticPods,
            Time(0),
        )
        .unwrap();
        let first = draft.archive(b"first".into()).await.unwrap();
        assert!(draft.archive(b"second".into()).await.is_err());
        assert_eq!(
            fs::read(partial(Path::new(&draft.place.to_string()), &first.name)).unwrap(),
            b"first"
        );
    }
}
