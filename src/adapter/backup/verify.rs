//! Checks a backup as a restore would. `etcdctl snapshot status` does not: it passes a flipped byte.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;

use flate2::read::GzDecoder;
use itertools::Itertools;
use k8s_openapi::jiff::civil::DateTime;
use serde::Serialize;

use super::checksum::{Checksum, SnapshotCheck, Summed, sha256};
use super::cipher::{ENCRYPTED, Identities};
use super::folder::{private_file, private_folder};
use super::layout::{ArchiveKind, COMPONENTS, KUBEADM_FILES, RECORD_FILE};
use super::listing::{self, is_archive, is_snapshot};
use super::place::Place;
use crate::adapter::etcd_file::read_file;
use crate::domain::recovery::encryption::Keys;
use crate::domain::recovery::stored::Data;
use crate::model::{BackupContents, BackupFile, BackupOrigin, PlannedBackup, Time};

/// The archive must unpack whole. OpenShift's must hold each static pod's manifest once, two folders deep.
pub fn archive(kind: ArchiveKind, content: impl Read) -> Result<(), String> {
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
    if kind == ArchiveKind::Kubeadm {
        let paths = read().map_err(|error| format!("the kubeadm archive is damaged: {error}"))?;
        let missing = KUBEADM_FILES
            .iter()
            .find(|file| paths.iter().all(|path| path != *file));
        return missing.map_or(Ok(()), |file| {
            Err(format!("the kubeadm archive has no {file}"))
        });
    }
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
    pub folder: String,
    /// Whether it is encrypted, and so only its checksums could be compared.
    pub unopened: bool,
    pub files: Vec<BackupFile>,
    pub taken: Option<Time>,
    pub cluster: Option<BackupOrigin>,
    /// `None` if a restore can use it.
    pub problem: Option<String>,
}

/// The names of its snapshot and its archive.
fn parts(folder: &Place) -> Result<[String; 2], String> {
    let names = folder.names().map_err(|error| error.to_string())?;
    // A restore picks the last of each by name, so two backups in a folder could be mixed.
    let only = |wanted: fn(&str) -> bool, what: &str| {
        let found = names.iter().filter(|name| wanted(name)).exactly_one();
        let found = found.cloned().map_err(Iterator::count);
        found.map_err(|count| format!("it has {count} files named {what}, and needs exactly one"))
    };
    Ok([
        only(is_snapshot, "snapshot*.db")?,
        only(
            is_archive,
            "static_kuberesources*.tar.gz or kubeadm_resources*.tar.gz",
        )?,
    ])
}

/// Copies a file's content, decrypted if there are `keys`. Of an encrypted file, it gives the size and
/// the SHA-256 as stored.
fn copy(
    folder: &Place,
    name: &str,
    keys: &Identities,
    mut to: impl Write,
) -> Result<Option<(u64, String)>, String> {
    let mut read = || {
        let (mut file, mut stored) = (
            BufReader::with_capacity(1 << 20, folder.open(name)?),
            Checksum::default(),
        );
        if !name.ends_with(ENCRYPTED) {
            return io::copy(&mut file, &mut to).map(|_| None);
        }
        let mut file = Summed(file, &mut stored);
        if !keys.is_empty() {
            io::copy(&mut keys.decrypt(&mut file)?, &mut to)?;
        }
        io::copy(&mut file, &mut io::sink())?;
        Ok(Some(stored.finish()))
    };
    read().map_err(|error| format!("{name}: {error}"))
}

fn file(name: String, (bytes, sha256): (u64, String)) -> BackupFile {
    BackupFile {
        name,
        bytes,
        sha256,
    }
}

const OTHER_FILES: &str = "its files are not the ones that backup.json records";

/// With no `keys`, an encrypted backup is only compared with its record.
pub fn verify(folder: &Place, keys: &Identities) -> Result<Vec<BackupFile>, String> {
    let ([snapshot, static_pods], record) = (parts(folder)?, listing::record(folder)?);
    let (mut check, mut content) = (SnapshotCheck::default(), Vec::new());
    let stored = (
        copy(folder, &snapshot, keys, &mut check)?,
        copy(folder, &static_pods, keys, &mut content)?,
    );
    let sums = match stored {
        (Some(_), Some(_)) if keys.is_empty() && record.is_none() => {
            return Err(format!(
                "it is encrypted, and has no {RECORD_FILE}; give --identity FILE"
            ));
        }
        (Some(first), Some(second)) if keys.is_empty() => (first, second),
        (first, second) => {
            let plain = check.finish()?;
            archive(
                ArchiveKind::of_file(&static_pods).unwrap_or(ArchiveKind::StaticPods),
                content.as_slice(),
            )?;
            (
                first.unwrap_or(plain),
                second.unwrap_or_else(|| (content.len() as u64, sha256(&content))),
            )
        }
    };
    let files = vec![file(snapshot, sums.0), file(static_pods, sums.1)];
    match record.is_some_and(|record| record.files != files) {
        true => Err(OTHER_FILES.into()),
        false => Ok(files),
    }
}

/// Whether a restore can read the backup where it is.
pub fn is_at_hand(folder: &Place) -> bool {
    matches!(folder, Place::Disk(_))
        && !parts(folder).is_ok_and(|names| names.iter().any(|name| name.ends_with(ENCRYPTED)))
}

/// Downloads and decrypts a backup into the folder `into`.
pub fn unpack(folder: &Place, keys: &Identities, into: &Path) -> Result<(), String> {
    let (names, stored) = (parts(folder)?, listing::stored(folder)?);
    if keys.is_empty() && names.iter().any(|name| name.ends_with(ENCRYPTED)) {
        return Err("it is encrypted; give its private key with --identity FILE".into());
    }
    let disk = |error| format!("cannot write in {}: {error}", into.display());
    let _ = std::fs::remove_dir_all(into);
    private_folder(into).map_err(disk)?;
    let mut encrypted = Vec::new();
    for name in names {
        let plain = private_file(&into.join(name.trim_end_matches(ENCRYPTED))).map_err(disk)?;
        encrypted.extend(copy(folder, &name, keys, plain)?.map(|sums| file(name, sums)));
    }
    let Some(mut stored) = stored else {
        return Ok(());
    };
    if !encrypted.is_empty() {
        if encrypted != stored.record.files {
            return Err(OTHER_FILES.into());
        }
        stored.record.files = verify(&into.into(), keys)?;
    }
    let record = private_file(&into.join(RECORD_FILE)).map_err(disk)?;
    serde_json::to_writer_pretty(record, &stored).map_err(|error| disk(error.into()))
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
    let (files, stored) = (
        verify(&folder.into(), &Identities::default())?,
        listing::stored(&folder.into())?,
    );
    if files
        .iter()
        .any(|file| ArchiveKind::of_file(&file.name) == Some(ArchiveKind::Kubeadm))
    {
        return Err("it is of a kubeadm cluster, and this command restores only OpenShift; docs/cluster-api.md has the steps with etcdutl".into());
    }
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
pub fn verify_all(folder: &Place, keys: &Identities) -> io::Result<Vec<Verified>> {
    let verified = |folder: Place| {
        let (result, record) = (
            verify(&folder, keys),
            listing::record(&folder).ok().flatten(),
        );
        Verified {
            problem: result.as_ref().err().cloned(),
            unopened: keys.is_empty()
                && result
                    .iter()
                    .flatten()
                    .any(|file| file.name.ends_with(ENCRYPTED)),
            files: result.unwrap_or_default(),
            taken: record.as_ref().map(|record| record.taken),
            cluster: record.and_then(|record| record.cluster),
            folder: folder.to_string(),
        }
    };
    Ok(listing::find(folder, listing::DEPTH)?
        .into_iter()
        .map(verified)
        .collect())
}
