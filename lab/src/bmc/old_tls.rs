//! TLS as old firmware has it.

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::{KeyPair, PublicKeyData, SigningKey};
use std::sync::Arc;
use tokio_rustls::rustls::{
    ServerConfig,
    crypto::aws_lc_rs,
    pki_types::PrivateKeyDer,
    sign::{CertifiedKey, SingleCertAndKey},
    version::TLS12,
};

/// The alert with which a server answers a client that offers none of its cipher suites.
pub const HANDSHAKE_FAILURE: [u8; 7] = [21, 3, 3, 0, 2, 2, 40];

fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let length = match (content.len() as u16).to_be_bytes() {
        [0, short @ 0..128] => vec![short],
        [0, low] => vec![0x81, low],
        [high, low] => vec![0x82, high, low],
    };
    [vec![tag], length, content].concat()
}

/// A TLS 1.2 server with an X.509 version 1 certificate, and that as PEM. rcgen writes only version 3.
pub fn version_one() -> Result<(ServerConfig, String)> {
    const SEQUENCE: u8 = 0x30;
    let key = KeyPair::generate()?;
    let ecdsa_sha256 = der(
        SEQUENCE,
        &[&der(6, &[&[0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 2]])],
    );
    let common_name = der(SEQUENCE, &[&der(6, &[&[0x55, 4, 3]]), &der(12, &[b"bmc"])]);
    let name = der(SEQUENCE, &[&der(0x31, &[&common_name])]);
    let validity = der(
        SEQUENCE,
        &[
            &der(0x17, &[b"100101000000Z"]),
            &der(0x17, &[b"490101000000Z"]),
        ],
    );
    let signed = der(
        SEQUENCE,
        &[
            &der(2, &[&[1]]),
            &ecdsa_sha256,
            &name,
            &validity,
            &name,
            &key.subject_public_key_info(),
        ],
    );
    let certificate = der(
        SEQUENCE,
        &[
            &signed,
            &ecdsa_sha256,
            &der(3, &[&[0], &key.sign(&signed)?]),
        ],
    );
    let pem = format!(
        "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
        STANDARD.encode(&certificate)
    );
    let provider = Arc::new(aws_lc_rs::default_provider());
    let key = provider
        .key_provider
        .load_private_key(PrivateKeyDer::Pkcs8(key.serialize_der().into()))?;
    let resolver = SingleCertAndKey::from(CertifiedKey::new(vec![certificate.into()], key));
    let builder =
        ServerConfig::builder_with_provider(provider).with_protocol_versions(&[&TLS12])?;
    Ok((
        builder
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(resolver)),
        pem,
    ))
}
