//! Writes a file that must not exist yet, such as a plan that someone may have reviewed.

use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use crate::service::Failure;

pub fn write(path: &Path, content: &[u8]) -> Result<(), Failure> {
    let cannot = |error| format!("{} cannot be written: {error}", path.display());
    let opened = std::fs::File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path);
    let mut file = opened.map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => {
            Failure::bad_input(format!("{} exists, and is not overwritten", path.display()))
                .hint("delete it, or choose another name")
        }
        _ => Failure::bad_input(cannot(error)),
    })?;
    file.write_all(content)
        .and_then(|()| file.sync_all())
        .map_err(|error| {
            let _ = std::fs::remove_file(path);
            Failure::stopped(cannot(error))
        })
}
