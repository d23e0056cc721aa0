//! Which BMC certificates are accepted.

use std::sync::Arc;

use reqwest::ClientBuilder;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_parser::certificate::X509Certificate;

use crate::adapter::bmc::error::BmcError;
use crate::model::Trust;

pub fn configure(builder: ClientBuilder, trust: &Trust) -> Result<ClientBuilder, BmcError> {
    Ok(match trust {
        Trust::Verify => builder,
        Trust::Insecure => builder.tls_danger_accept_invalid_certs(true),
        Trust::Ca(pem) => {
            let unusable = |why| BmcError::Certificate(format!("the CA file is unusable: {why}"));
            builder.tls_backend_preconfigured(pinned(pem).map_err(unusable)?)
        }
    })
}

fn pinned(pem: &str) -> Result<ClientConfig, Box<dyn std::error::Error>> {
    let pins: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>()?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(pins.iter().cloned());
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let chain =
        WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build()?;
    let algorithms = provider.signature_verification_algorithms;
    Ok(ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Pinned {
            pins,
            chain,
            algorithms,
        }))
        .with_no_client_auth())
}

/// Accepts a chain to one of the given certificates, or one of them exactly. A factory
/// certificate seldom names the BMC's address and is often flagged as an authority, so it
/// would fail an ordinary check.
#[derive(Debug)]
struct Pinned {
    pins: Vec<CertificateDer<'static>>,
    chain: Arc<WebPkiServerVerifier>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Pinned {
    /// A pinned certificate is parsed here for its key, since rustls refuses X.509 version 1.
    fn pin<'a>(&self, own: &'a CertificateDer<'_>) -> Option<X509Certificate<'a>> {
        let parsed = x509_parser::parse_x509_certificate(own).ok();
        parsed
            .map(|(_, certificate)| certificate)
            .filter(|_| self.pins.iter().any(|pin| pin == own))
    }
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.pins.iter().any(|pin| pin == own) {
            return Ok(ServerCertVerified::assertion());
        }
        self.chain
            .verify_server_cert(own, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(certificate) = self.pin(own) else {
            return self.chain.verify_tls12_signature(message, own, signature);
        };
        let key = &certificate.public_key().subject_public_key.data;
        let offered = self
            .algorithms
            .mapping
            .iter()
            .filter(|(scheme, _)| *scheme == signature.scheme);
        match offered
            .flat_map(|(_, algorithms)| *algorithms)
            .any(|algorithm| {
                algorithm
                    .verify_signature(key, message, signature.signature())
                    .is_ok()
            }) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(rustls::CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.pin(own) {
            Some(certificate) => verify_tls13_signature_with_raw_key(
                message,
                &certificate.public_key().raw.into(),
                signature,
                &self.algorithms,
            ),
            None => self.chain.verify_tls13_signature(message, own, signature),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chain.supported_verify_schemes()
    }
}
