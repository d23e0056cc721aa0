//! Encrypts a backup's files with age, and decrypts them. No error quotes a key.

use std::io::{self, Read, Write};
use std::sync::Arc;

use age::stream::StreamWriter;
use age::{Decryptor, Encryptor, IdentityFile, pq, x25519};
use parking_lot::Mutex;

use super::checksum::Checksum;

pub const ENCRYPTED: &str = ".age";

/// The public keys that a backup is encrypted to. With none, it is not encrypted.
#[derive(Clone, Default)]
pub struct Recipients(Vec<Arc<dyn age::Recipient + Send + Sync>>);

impl Recipients {
    #[expect(deprecated, reason = "`age-keygen` makes X25519 keys by default")]
    pub fn parse(keys: &[String]) -> Result<Self, String> {
        let mut all = Self::default();
        for key in keys.iter().map(|key| key.trim()) {
            all.0.push(match (key.parse::<x25519::Recipient>(), key.parse::<pq::Recipient>()) {
                (Ok(key), _) => Arc::new(key),
                (_, Ok(key)) => Arc::new(key),
                _ if key.to_uppercase().contains("AGE-SECRET-KEY") => {
                    return Err("that is a private key. Give its public key, which `age-keygen -y FILE` prints".into());
                }
                _ => return Err("that is not an age public key, which starts with age1".into()),
            });
        }
        all.cipher()
            .map_err(|_| "age does not mix post-quantum keys with other keys")?;
        Ok(all)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn cipher(&self) -> io::Result<Option<Cipher>> {
        if self.is_empty() {
            return Ok(None);
        }
        let (spool, keys) = (Spool::default(), self.0.iter().map(|key| &**key as _));
        let writer = Encryptor::with_recipients(keys)
            .map_err(io::Error::other)?
            .wrap_output(spool.clone())?;
        Ok(Some(Cipher {
            writer,
            spool,
            checksum: Checksum::default(),
        }))
    }
}

/// Takes what the encryption writes, until it is sent on.
#[derive(Clone, Default)]
struct Spool(Arc<Mutex<Vec<u8>>>);

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Spool {
    fn drain(&self, checksum: &mut Checksum) -> Vec<u8> {
        let bytes = std::mem::take(&mut *self.0.lock());
        checksum.update(&bytes);
        bytes
    }
}

/// Encrypts one file, piece by piece.
pub(super) struct Cipher {
    writer: StreamWriter<Spool>,
    spool: Spool,
    checksum: Checksum,
}

impl Cipher {
    /// Gives the encrypted bytes that are ready.
    pub fn push(&mut self, plain: &[u8]) -> io::Result<Vec<u8>> {
        self.writer.write_all(plain)?;
        Ok(self.spool.drain(&mut self.checksum))
    }

    /// Gives the last bytes, and the size and the SHA-256 of the whole encrypted file.
    pub fn finish(mut self) -> io::Result<(Vec<u8>, (u64, String))> {
        self.writer.finish()?;
        Ok((self.spool.drain(&mut self.checksum), self.checksum.finish()))
    }
}

/// Private keys.
#[derive(Default)]
pub struct Identities(Vec<Box<dyn age::Identity + Send + Sync>>);

impl Identities {
    pub fn parse(file: &str) -> Result<Self, String> {
        let keys = IdentityFile::from_buffer(file.as_bytes())
            .ok()
            .and_then(|file| file.into_identities().ok());
        keys.filter(|keys| !keys.is_empty())
            .map(Self)
            .ok_or("it is not a file that `age-keygen` wrote".into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn decrypt(&self, encrypted: impl Read) -> io::Result<impl Read> {
        let keys = self.0.iter().map(|key| &**key as _);
        Decryptor::new(encrypted)
            .and_then(|file| file.decrypt(keys))
            .map_err(|error| match error {
                age::DecryptError::NoMatchingKeys => {
                    io::Error::other("it is encrypted to another key")
                }
                error => io::Error::other(error),
            })
    }
}
