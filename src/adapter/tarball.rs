//! Packs files that only their owner may read.

use std::io;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::model::Time;

pub fn pack(
    files: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<[u8]>)>,
    time: Time,
) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    for (path, content) in files {
        let (content, mut header) = (content.as_ref(), tar::Header::new_gnu());
        header.set_size(content.len() as u64);
        header.set_mode(0o600);
        header.set_mtime(time.0.unsigned_abs());
        archive.append_data(&mut header, path, content)?;
    }
    archive.into_inner()?.finish()
}
