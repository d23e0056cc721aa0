//! Finds backups on a disk, and reads what they say of themselves.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::layout::{RECORD_FILE, RECORD_VERSION, StoredRecord};
use crate::model::{BackupOrigin, BackupRecord};

pub fn names(folder: &Path) -> io::Result<Vec<String>> {
    let entries =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into()));
    let mut names = entries.collect::<io::Result<Vec<String>>>()?;
    names.sort();
    Ok(names)
}

pub fn is_snapshot(name: &str) -> bool {
    name.starts_with("snapshot") && name.ends_with(".db")
}

pub fn is_archive(name: &str) -> bool {
    name.starts_with("static_kuberesources") && name.ends_with(".tar.gz")
}

/// `folder` if it is a backup, or else the backups down to `depth` folders under it.
pub fn find(folder: &Path, depth: u8) -> io::Result<Vec<PathBuf>> {
    let inside = names(folder)?;
    if inside
        .iter()
        .any(|name| is_snapshot(name) || is_archive(name) || name == RECORD_FILE)
    {
        return Ok(vec![folder.into()]);
    }
    let below = inside
        .iter()
        .filter(|_| depth > 0)
        .flat_map(|name| find(&folder.join(name), depth - 1));
    Ok(below.flatten().collect())
}

/// The default folder has one for each cluster, and that has one for each backup.
pub const DEPTH: u8 = 2;

/// `None` if there is none: OpenShift's own script writes no record.
pub fn record(folder: &Path) -> Result<Option<BackupRecord>, String> {
    Ok(stored(folder)?.map(|stored| stored.record))
}

pub fn stored(folder: &Path) -> Result<Option<StoredRecord>, String> {
    let text = match fs::read(folder.join(RECORD_FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        text => text.map_err(|error| format!("{RECORD_FILE}: {error}"))?,
    };
    let stored: StoredRecord =
        serde_json::from_slice(&text).map_err(|error| format!("{RECORD_FILE}: {error}"))?;
    if stored.format_version > RECORD_VERSION {
        return Err(format!(
            "{RECORD_FILE} is from a newer replace-node; use that one"
        ));
    }
    Ok(Some(stored))
}

pub struct Listed {
    pub folder: PathBuf,
    pub record: Result<Option<BackupRecord>, String>,
}

impl Listed {
    pub fn known(&self) -> Option<&BackupRecord> {
        self.record.as_ref().ok()?.as_ref()
    }

    pub fn origin(&self) -> Option<&BackupOrigin> {
        self.known()?.cluster.as_ref()
    }
}

/// The backups in `folder`, newest first. Their files are not read.
pub fn list(folder: &Path) -> io::Result<Vec<Listed>> {
    let listed = |folder: PathBuf| Listed {
        record: record(&folder),
        folder,
    };
    let mut all: Vec<_> = find(folder, DEPTH)?.into_iter().map(listed).collect();
    all.sort_by_key(|backup| std::cmp::Reverse(backup.known().map(|record| record.taken)));
    Ok(all)
}
