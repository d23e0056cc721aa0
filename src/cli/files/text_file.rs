//! Reads a file that a person saved, up to a limit.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};

const MAX_MIB: u64 = 32;

/// The file's text. The error names the file.
pub fn read_text(path: &Path) -> Result<String, String> {
    read_unnamed(path).map_err(|why| format!("{} {why}", path.display()))
}

/// The file's text. The error reads on from the file's name.
pub fn read_unnamed(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take((MAX_MIB << 20) + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot be read: {error}"))?;
    if bytes.len() as u64 > MAX_MIB << 20 {
        return Err(format!("is over the limit of {MAX_MIB} MiB"));
    }
    // Read as Windows-1252, the UTF-8 in the rest of the file would turn into other letters.
    let mut chunks = bytes.utf8_chunks();
    if let Err(error) = str::from_utf8(&bytes)
        && Encoding::for_bom(&bytes).is_none_or(|(marked, _)| marked == UTF_8)
        && chunks.any(|chunk| !chunk.valid().is_ascii())
    {
        let line = 1 + bytes[..error.valid_up_to()]
            .iter()
            .filter(|byte| **byte == b'\n')
            .count();
        return Err(format!(
            "is UTF-8, but line {line} has a character in another encoding; type it again"
        ));
    }
    // A byte-order mark overrides either encoding.
    let encoding = if str::from_utf8(&bytes).is_ok() {
        UTF_8
    } else {
        WINDOWS_1252
    };
    match encoding.decode(&bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err("is not plain text; save it as UTF-8, and a spreadsheet as CSV".into()),
    }
}
