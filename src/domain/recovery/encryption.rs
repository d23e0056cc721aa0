//! The API server's encryption of Secrets and ConfigMaps in etcd.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::cipher::{AES_256, DecryptionContext, PaddedBlockDecryptingKey, UnboundCipherKey};
use secrecy::{ExposeSecret, SecretSlice};
use serde_json::Value;

use crate::domain::objects::{Parsed, Raw};

const PREFIX: &[u8] = b"k8s:enc:";

/// Each key by its name, such as `aescbc:v1:2`.
#[derive(Default)]
pub struct Keys(Vec<(String, SecretSlice<u8>)>);

/// The name of the key that `value` is encrypted with, and the rest of it.
pub fn split(value: &[u8]) -> Option<(&str, &[u8])> {
    let rest = value.strip_prefix(PREFIX)?;
    let (end, _) = rest
        .iter()
        .enumerate()
        .filter(|(_, byte)| **byte == b':')
        .nth(2)?;
    Some((str::from_utf8(&rest[..end]).ok()?, &rest[end + 1..]))
}

impl Keys {
    /// From any number of EncryptionConfigurations in a row.
    pub fn read(text: &str) -> Self {
        let mut keys = Vec::new();
        for config in serde_json::Deserializer::from_str(text)
            .into_iter::<Value>()
            .map_while(Result::ok)
        {
            for provider in config
                .items("/resources")
                .iter()
                .flat_map(|resource| resource.items("/providers"))
            {
                for kind in ["aescbc", "aesgcm"] {
                    let own = provider[kind].items("/keys").iter();
                    keys.extend(own.filter_map(|key| {
                        Some((
                            format!("{kind}:v1:{}", key.text("/name")),
                            key.base64("/secret")?.into(),
                        ))
                    }));
                }
            }
        }
        Self(keys)
    }

    /// The key that is written with comes first.
    pub fn names(&self) -> Vec<String> {
        itertools::Itertools::unique(self.0.iter().map(|(name, _)| name.clone())).collect()
    }

    /// The value that etcd has under `path`, decrypted if it is encrypted.
    pub fn open(&self, path: &str, value: &[u8]) -> Parsed<Vec<u8>> {
        let Some((name, sealed)) = split(value) else {
            return Ok(value.into());
        };
        let decrypt = |key: &[u8]| {
            let (start, rest) =
                sealed.split_at_checked(if name.starts_with("aescbc") { 16 } else { 12 })?;
            let mut rest = rest.to_vec();
            let plain = match <[u8; 16]>::try_from(start) {
                Ok(iv) => {
                    PaddedBlockDecryptingKey::cbc_pkcs7(UnboundCipherKey::new(&AES_256, key).ok()?)
                        .ok()?
                        .decrypt(&mut rest, DecryptionContext::Iv128(iv.into()))
                }
                Err(_) => LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key).ok()?).open_in_place(
                    Nonce::try_assume_unique_for_key(start).ok()?,
                    Aad::from(path),
                    &mut rest,
                ),
            };
            Some(plain.ok()?.to_vec())
        };
        let mut keys = self.0.iter().filter(|(own, _)| own == name);
        keys.find_map(|(_, key)| decrypt(key.expose_secret()))
            .ok_or(format!(
                "{path} is encrypted with key {name}, which this master does not have"
            ))
    }
}
