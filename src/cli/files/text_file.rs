//! Reads a file that a person saved, up to a limit.

use std::fs::File;
use std::io::Read;
use std::path::Path;

const MAX_MIB: u64 = 32;

/// The file's text. The error names the file.
pub fn read_text(path: &Path) -> Result<String, String> {
    read_unnamed(path).map_err(|why| format!("{} {why}", path.display()))
}

/// The file's text. The error reads on from the file's name.
pub fn read_unnamed(path: &Path) -> Result<String, String> {
    let text = read_lossy(path)?;
    match text
        .lines()
        .position(|line| line.contains(char::REPLACEMENT_CHARACTER))
    {
        Some(index) => Err(format!(
            "has a character on line {} that is not UTF-8; save it as UTF-8",
            index + 1
        )),
        None => Ok(text),
    }
}

/// With U+FFFD for each byte that is not UTF-8, for a file of which only a part is used.
pub fn read_lossy(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take((MAX_MIB << 20) + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot be read: {error}"))?;
    if bytes.len() as u64 > MAX_MIB << 20 {
        return Err(format!("is over the limit of {MAX_MIB} MiB"));
    }
    // A byte-order mark makes it UTF-16.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    match text.contains('\0') {
        true => Err("is not plain text; save it as UTF-8, and a spreadsheet as CSV".into()),
        false => Ok(text.into_owned()),
    }
}
