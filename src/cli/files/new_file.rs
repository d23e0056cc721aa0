//! Writes a file that must not exist yet, such as a plan that someone may have reviewed.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::service::Failure;

/// Refuses early, for a command that writes several files.
pub fn check(path: &Path) -> Result<(), Failure> {
    if path.symlink_metadata().is_ok() {
        return Err(Failure::bad_input(format!(
            "{} exists, and is not overwritten",
            path.display()
        ))
        .hint("delete it, or choose another name"));
    }
    match path
        .parent()
        .filter(|folder| *folder != Path::new("") && !folder.is_dir())
    {
        Some(folder) => Err(Failure::bad_input(format!(
            "{} cannot be written: there is no folder {}",
            path.display(),
            folder.display()
        ))),
        None => Ok(()),
    }
}

pub fn write(path: &Path, content: &[u8]) -> Result<(), Failure> {
    check(path)?;
    let cannot = |error| format!("{} cannot be written: {error}", path.display());
    let opened = std::fs::File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path);
    let mut file = opened.map_err(|error| Failure::bad_input(cannot(error)))?;
    file.write_all(content)
        .and_then(|()| file.sync_all())
        .map_err(|error| {
            let _ = std::fs::remove_file(path);
            Failure::stopped(cannot(error))
        })
}
