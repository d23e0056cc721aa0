//! Keys, certificates and random identifiers.

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::jiff::{Timestamp, tz::TimeZone};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use std::{fs, io::Write, os::unix::fs::OpenOptionsExt, path::Path, sync::Arc};
use tokio_rustls::rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::{self, CryptoProvider},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};

/// A certificate and its key, in PEM.
#[derive(Clone)]
pub struct Pair {
    pub cert: String,
    pub key: String,
}

pub struct Authority {
    pub pair: Pair,
    issuer: Issuer<'static, KeyPair>,
}

pub fn random(below: usize) -> usize {
    let mut bytes = [0; size_of::<usize>()];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has randomness");
    usize::from_le_bytes(bytes) % below
}

pub fn hex(digits: usize) -> String {
    (0..digits).map(|_| format!("{:x}", random(16))).collect()
}

pub fn uuid() -> String {
    format!("{}-{}-4{}-a{}-{}", hex(8), hex(4), hex(3), hex(3), hex(12))
}

/// Writes a file that only its owner can read.
pub fn write_private(path: &Path, content: &str) -> Result<()> {
    let mut file = fs::File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(path)?;
    Ok(file.write_all(content.as_bytes())?)
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(crypto::aws_lc_rs::default_provider())
}

/// P-256, as a kubelet makes it. With rcgen's own choice, P-384, the handshakes between the API
/// server and etcd take a fifth of a lab's processor time.
fn key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}
fn params(name: &str, group: Option<&str>, hosts: &[String]) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    if let Some(group) = group {
        params
            .distinguished_name
            .push(DnType::OrganizationName, group);
    }
    params.distinguished_name.push(DnType::CommonName, name);
    let year = i32::from(Timestamp::now().to_zoned(TimeZone::UTC).year());
    params.not_before = rcgen::date_time_ymd(year - 1, 1, 1);
    params.not_after = rcgen::date_time_ymd(year + 9, 1, 1);
    Ok(params)
}

pub fn self_signed(name: &str, hosts: &[String]) -> Result<Pair> {
    let key = key()?;
    Ok(Pair {
        cert: params(name, None, hosts)?.self_signed(&key)?.pem(),
        key: key.serialize_pem(),
    })
}

/// A kubelet's PKCS#10 request and its key.
pub fn node_request(node: &str, hosts: &[String]) -> Result<(String, String)> {
    let key = key()?;
    let params = params(&format!("system:node:{node}"), Some("system:nodes"), hosts)?;
    Ok((params.serialize_request(&key)?.pem()?, key.serialize_pem()))
}

/// The PEM of the RSA key in a PKCS#8 document, whose header has a fixed length at these sizes.
fn pkcs1(pkcs8: &[u8]) -> Result<String> {
    let text = STANDARD.encode(pkcs8.get(26..).context("the RSA key is too short")?);
    let lines = text.as_bytes().chunks(64).map(String::from_utf8_lossy);
    let (label, body) = ("RSA PRIVATE KEY", Vec::from_iter(lines).join("\n"));
    Ok(format!(
        "-----BEGIN {label}-----\n{body}\n-----END {label}-----\n"
    ))
}

pub fn public_key(private: &str) -> Result<String> {
    Ok(KeyPair::from_pem(private)?.public_key_pem())
}

impl Authority {
    pub fn new(name: &str) -> Result<Self> {
        let key = key()?;
        let mut params = params(name, None, &[])?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![
            KeyUsagePurpose::KeyCertSign,
            KeyUsagePurpose::DigitalSignature,
        ];
        let pair = Pair {
            cert: params.self_signed(&key)?.pem(),
            key: key.serialize_pem(),
        };
        Ok(Self {
            pair,
            issuer: Issuer::new(params, key),
        })
    }

    /// With RSA 2048, a PKCS#1 key and the serial number 0 (cluster-api, `util/secret/certificates.go`).
    pub fn of_cluster_api() -> Result<Self> {
        let key = KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, rcgen::RsaKeySize::_2048)?;
        let mut params = params("kubernetes", None, &[])?;
        params.serial_number = Some(0.into());
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![
            KeyUsagePurpose::KeyCertSign,
            KeyUsagePurpose::DigitalSignature,
            KeyUsagePurpose::KeyEncipherment,
        ];
        let pair = Pair {
            cert: params.self_signed(&key)?.pem(),
            key: pkcs1(key.serialized_der())?,
        };
        Ok(Self {
            pair,
            issuer: Issuer::new(params, key),
        })
    }

    /// Issues a certificate that is good for both ends of a connection.
    pub fn issue(&self, name: &str, group: Option<&str>, hosts: &[String]) -> Result<Pair> {
        let key = key()?;
        let mut params = params(name, group, hosts)?;
        params.extended_key_usages = vec![
            ExtendedKeyUsagePurpose::ServerAuth,
            ExtendedKeyUsagePurpose::ClientAuth,
        ];
        Ok(Pair {
            cert: params.signed_by(&key, &self.issuer)?.pem(),
            key: key.serialize_pem(),
        })
    }

    fn roots(&self) -> Result<Arc<RootCertStore>> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(self.pair.cert.as_bytes())?)?;
        Ok(Arc::new(roots))
    }
}

impl Pair {
    /// Writes `STEM.crt` and `STEM.key` into `dir`.
    pub fn save(&self, dir: &Path, stem: &str) -> Result<()> {
        fs::create_dir_all(dir)?;
        fs::write(dir.join(format!("{stem}.crt")), &self.cert)?;
        write_private(&dir.join(format!("{stem}.key")), &self.key)
    }

    fn der(&self) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
        let cert = CertificateDer::from_pem_slice(self.cert.as_bytes())?;
        Ok((
            vec![cert],
            PrivateKeyDer::from_pem_slice(self.key.as_bytes())?,
        ))
    }

    /// Serves this certificate, demanding one from `clients` if given.
    pub fn server(&self, clients: Option<&Authority>) -> Result<ServerConfig> {
        let verifier = match clients {
            Some(authority) => {
                WebPkiClientVerifier::builder_with_provider(authority.roots()?, provider())
                    .build()?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let (chain, key) = self.der()?;
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?;
        Ok(builder
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)?)
    }

    pub fn client(&self, servers: &Authority) -> Result<ClientConfig> {
        let (chain, key) = self.der()?;
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(servers.roots()?);
        Ok(builder.with_client_auth_cert(chain, key)?)
    }
}
