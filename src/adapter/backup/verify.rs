//! Checks a backup as a restore would. `etcdctl snapshot status` does not: it passes a flipped byte.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{Context, SHA256, digest};
use flate2::read::GzDecoder;
use itertools::Itertools;
use k8s_openapi::jiff::civil::DateTime;
use serde::Serialize;

use super::layout::{COMPONENTS, RECORD_FILE};
use super::listing::{self, is_archive, is_snapshot, names};
use crate::adapter::etcd_file::read_file;
use crate::domain::recovery::encryption::Keys;
use crate::domain::recovery::stored::Data;
use crate::model::{BackupContents, BackupFile, BackupOrigin, PlannedBackup, Time};

const TRAILER: usize = 32;

fn hex(bytes: impl AsRef<[u8]>) -> String {
    format!("{:02x}", bytes.as_ref().iter().format(""))
}

pub fn sha256(bytes: &[u8]) -> String {
    hex(digest(&SHA256, bytes))
}

/// A snapshot's last 32 bytes are the SHA-256 of the rest.
pub struct SnapshotCheck {
    body: Context,
    tail: Vec<u8>,
    bytes: u64,
}

impl Default for SnapshotCheck {
    fn default() -> Self {
        Self {
            body: Context::new(&SHA256),
            tail: Vec::new(),
            bytes: 0,
        }
    }
}

impl SnapshotCheck {
    pub fn update(&mut self, chunk: &[u8]) {
        self.bytes += chunk.len() as u64;
        let (body, end) = chunk.split_at(chunk.len().saturating_sub(TRAILER));
        let spilled = (self.tail.len() + end.len()).saturating_sub(TRAILER);
        self.body.update(&self.tail[..spilled]);
        self.body.update(body);
        self.tail.drain(..spilled);
        self.tail.extend(end);
    }

    /// The size and the SHA-256 of the whole file.
    pub fn finish(mut self) -> Result<(u64, String), String> {
        if self.bytes <= TRAILER as u64 || self.body.clone().finish().as_ref() != self.tail {
            return Err(
                "the snapshot does not match its SHA-256 trailer: it is truncated or damaged"
                    .into(),
            );
        }
        self.body.update(&self.tail);
        Ok((self.bytes, hex(self.body.finish())))
    }
}

impl Write for SnapshotCheck {
    fn write(&mut self, chunk: &[u8]) -> io::Result<usize> {
        self.update(chunk);
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The archive must unpack whole, and hold each static pod's manifest once, two folders deep.
pub fn archive(content: impl Read) -> Result<(), String> {
    let read = || {
        let mut archive = tar::Archive::new(GzDecoder::new(content));
        let paths = archive
            .entries()?
            .map(|entry| Ok(entry?.path()?.display().to_string()));
        let paths = paths.collect::<io::Result<Vec<_>>>()?;
        // The checksum comes after tar's end marker.
        io::copy(&mut archive.into_inner(), &mut io::sink())?;
        io::Result::Ok(paths)
    };
    let paths = read().map_err(|error| format!("the static-pod archive is damaged: {error}"))?;
    for component in COMPONENTS {
        let (folder, file) = (format!("{component}-pod-"), format!("{component}-pod.yaml"));
        let manifests = paths.iter().filter(|path| {
            let parts: Vec<_> = path.split('/').collect();
            matches!(parts[..], ["static-pod-resources", dir, name] if dir.starts_with(&folder) && name == file)
        });
        if manifests.count() != 1 {
            return Err(format!(
                "the static-pod archive must hold exactly one {file}"
            ));
        }
    }
    Ok(())
}

#[derive(Serialize)]
pub struct Verified {
    pub folder: PathBuf,
    pub files: Vec<BackupFile>,
    pub taken: Option<Time>,
    pub cluster: Option<BackupOrigin>,
    /// `None` if a restore can use it.
    pub problem: Option<String>,
}

pub fn verify(folder: &Path) -> Result<Vec<BackupFile>, String> {
    let names = names(folder).map_err(|error| error.to_string())?;
    // A restore picks the last of each by name, so two backups in a folder could be mixed.
    let only = |wanted: fn(&str) -> bool, what: &str| {
        let found = names.iter().filter(|name| wanted(name)).exactly_one();
        let found = found.cloned().map_err(Iterator::count);
        found.map_err(|count| format!("it has {count} files named {what}, and needs exactly one"))
    };
    let snapshot = only(is_snapshot, "snapshot*.db")?;
    let static_pods = only(is_archive, "static_kuberesources*.tar.gz")?;

    let mut check = SnapshotCheck::default();
    let file =
        File::open(folder.join(&snapshot)).map(|file| io::BufReader::with_capacity(1 << 20, file));
    file.and_then(|mut file| io::copy(&mut file, &mut check))
        .map_err(|e| format!("{snapshot}: {e}"))?;
    let (bytes, digest) = check.finish()?;
    let content = fs::read(folder.join(&static_pods)).map_err(|e| format!("{static_pods}: {e}"))?;
    archive(content.as_slice())?;
    let files = vec![
        BackupFile {
            name: snapshot,
            bytes,
            sha256: digest,
        },
        BackupFile {
            name: static_pods,
            bytes: content.len() as u64,
            sha256: sha256(&content),
        },
    ];

    if listing::record(folder)?.is_some_and(|record| record.files != files) {
        return Err(format!(
            "its files are not the ones that {RECORD_FILE} records"
        ));
    }
    Ok(files)
}

/// A verified backup, with what a restore compares.
pub struct Restorable {
    pub planned: PlannedBackup,
    pub controller_manifest: String,
    /// From `backup.json`, if that has it.
    pub contents: Option<BackupContents>,
    pub snapshot: Data,
}

/// The first file in the archive whose path ends with `name`, or else an empty text.
fn archived(archive: &Path, name: &str) -> io::Result<String> {
    for entry in tar::Archive::new(GzDecoder::new(File::open(archive)?)).entries()? {
        let entry = entry?;
        if entry.path()?.ends_with(name) {
            return io::read_to_string(entry.take(1 << 20));
        }
    }
    Ok(String::new())
}

pub fn for_restore(folder: &Path) -> Result<Restorable, String> {
    let (files, stored) = (verify(folder)?, listing::stored(folder)?);
    let (record, contents) = stored
        .map(|stored| (stored.record, stored.contents))
        .unzip();
    let path = |wanted: fn(&str) -> bool| {
        folder.join(
            files
                .iter()
                .map(|file| &*file.name)
                .find(|name| wanted(name))
                .unwrap_or_default(),
        )
    };
    let read = || {
        let part = |name| archived(&path(is_archive), name);
        io::Result::Ok((
            part("kube-controller-manager-pod.yaml")?,
            Keys::read(&part("encryption-config/encryption-config")?).names(),
            File::open(path(is_snapshot))?,
            std::path::absolute(folder)?,
        ))
    };
    let (controller_manifest, keys, snapshot, folder) =
        read().map_err(|error| error.to_string())?;
    // OpenShift's own script writes no record, but names the file after the time, in UTC on a node.
    let stamp = files
        .iter()
        .find_map(|file| file.name.strip_prefix("snapshot_")?.get(..17));
    let stamped = stamp
        .and_then(|stamp| DateTime::strptime("%Y-%m-%d_%H%M%S", stamp).ok())
        .and_then(|time| Time::parse(&format!("{time}Z")));
    let taken = record.as_ref().map(|record| record.taken).or(stamped);
    Ok(Restorable {
        planned: PlannedBackup {
            folder,
            files,
            taken,
            cluster: record.and_then(|record| record.cluster),
            keys,
        },
        controller_manifest,
        contents: contents.flatten(),
        snapshot: read_file(&snapshot)?,
    })
}

/// Verifies the backup in `folder`, or else each one under it.
pub fn verify_all(folder: &Path) -> io::Result<Vec<Verified>> {
    let verified = |folder: PathBuf| {
        let (result, record) = (verify(&folder), listing::record(&folder).ok().flatten());
        Verified {
            problem: result.as_ref().err().cloned(),
            files: result.unwrap_or_default(),
            taken: record.as_ref().map(|record| record.taken),
            cluster: record.and_then(|record| record.cluster),
            folder,
        }
    };
    Ok(listing::find(folder, listing::DEPTH)?
        .into_iter()
        .map(verified)
        .collect())
}
