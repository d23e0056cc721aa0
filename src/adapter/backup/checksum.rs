//! SHA-256 sums of files, and the one that ends a snapshot.

use std::io::{self, Read, Write};

use aws_lc_rs::digest::{Context, SHA256, digest};
use itertools::Itertools;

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

pub struct Checksum(Context, u64);

impl Default for Checksum {
    fn default() -> Self {
        Self(Context::new(&SHA256), 0)
    }
}

impl Checksum {
    pub fn update(&mut self, chunk: &[u8]) {
        self.0.update(chunk);
        self.1 += chunk.len() as u64;
    }

    /// The size and the SHA-256.
    pub fn finish(self) -> (u64, String) {
        (self.1, hex(self.0.finish()))
    }
}

/// Adds to a checksum whatever is read through it.
pub struct Summed<'a, R>(pub R, pub &'a mut Checksum);

impl<R: Read> Read for Summed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0
            .read(buffer)
            .inspect(|count| self.1.update(&buffer[..*count]))
    }
}
