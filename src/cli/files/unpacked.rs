//! The plain, local copy that a restore needs of a backup that is encrypted or in S3.

use std::path::{Path, PathBuf};

use crate::adapter::backup::{self, Identities, Place};
use crate::service::Failure;

/// Listings skip a folder whose name starts with a dot.
const PREFIX: &str = ".unpacked-";

/// Gives the copy's folder under `parent`, and whether this call has made it. The same backup
/// always gets the same folder, so that a repeated `restore` finds its open recovery.
pub fn make(place: &Place, keys: &Identities, parent: &Path) -> Result<(PathBuf, bool), Failure> {
    let source = place.to_string();
    let name = Path::new(&source).file_name().unwrap_or("backup".as_ref());
    let copy = parent
        .join(format!(
            "{PREFIX}{:.12}",
            backup::sha256(source.trim_end_matches('/').as_bytes())
        ))
        .join(name);
    if backup::verify(&copy.as_path().into(), keys).is_ok() {
        return Ok((copy, false));
    }
    backup::unpack(place, keys, &copy).map_err(|why| {
        remove(&copy);
        Failure::bad_input(format!("{source} cannot be restored: {why}"))
    })?;
    Ok((copy, true))
}

/// Deletes `folder` only if it is such a copy.
pub fn remove(folder: &Path) {
    let is_ours = |parent: &&Path| {
        parent
            .file_name()
            .is_some_and(|name| name.to_string_lossy().starts_with(PREFIX))
    };
    let _ = folder.parent().filter(is_ours).map(std::fs::remove_dir_all);
}
