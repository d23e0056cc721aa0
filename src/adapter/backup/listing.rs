//! Finds backups, and reads what they say of themselves.

use std::io::{self, Read};

use super::cipher::ENCRYPTED;
use super::layout::{ArchiveKind, RECORD_FILE, RECORD_VERSION, StoredRecord};
use super::place::Place;
use crate::model::{BackupOrigin, BackupRecord};

pub fn is_snapshot(name: &str) -> bool {
    name.starts_with("snapshot") && name.trim_end_matches(ENCRYPTED).ends_with(".db")
}

pub fn is_archive(name: &str) -> bool {
    ArchiveKind::of_file(name).is_some() && name.trim_end_matches(ENCRYPTED).ends_with(".tar.gz")
}

/// `folder` if it is a backup, or else the backups down to `depth` folders under it.
pub fn find(folder: &Place, depth: u8) -> io::Result<Vec<Place>> {
    let inside = folder.names()?;
    if inside
        .iter()
        .any(|name| is_snapshot(name) || is_archive(name) || name == RECORD_FILE)
    {
        return Ok(vec![folder.clone()]);
    }
    let mut all = Vec::new();
    for name in inside
        .iter()
        .filter(|name| depth > 0 && !name.starts_with('.'))
    {
        match (find(&folder.join(name), depth - 1), folder) {
            (Ok(found), _) => all.extend(found),
            // It is a file, or someone else's folder.
            (Err(_), Place::Disk(_)) => {}
            (Err(error), Place::Bucket(_)) => return Err(error),
        }
    }
    Ok(all)
}

/// The default folder has one for each cluster, and that has one for each backup.
pub const DEPTH: u8 = 2;

/// `None` if there is none: OpenShift's own script writes no record.
pub fn record(folder: &Place) -> Result<Option<BackupRecord>, String> {
    Ok(stored(folder)?.map(|stored| stored.record))
}

pub fn stored(folder: &Place) -> Result<Option<StoredRecord>, String> {
    let text = match folder
        .open(RECORD_FILE)
        .and_then(|file| io::read_to_string(file.take(16 << 20)))
    {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        text => text.map_err(|error| format!("{RECORD_FILE}: {error}"))?,
    };
    let stored: StoredRecord =
        serde_json::from_str(&text).map_err(|error| format!("{RECORD_FILE}: {error}"))?;
    if stored.format_version > RECORD_VERSION {
        return Err(format!(
            "{RECORD_FILE} is from a newer replace-node; use that one"
        ));
    }
    Ok(Some(stored))
}

pub struct Listed {
    pub folder: Place,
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
pub fn list(folder: &Place) -> io::Result<Vec<Listed>> {
    let listed = |folder: Place| Listed {
        record: record(&folder),
        folder,
    };
    let mut all: Vec<_> = find(folder, DEPTH)?.into_iter().map(listed).collect();
    all.sort_by_key(|backup| std::cmp::Reverse(backup.known().map(|record| record.taken)));
    Ok(all)
}
