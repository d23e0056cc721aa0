//! CertificateSigningRequests, and the PKCS#10 request inside them.

use std::net::IpAddr;

use serde_json::Value;
use x509_parser::prelude::{
    AttributeTypeAndValue, FromDer, GeneralName, ParsedExtension, X509CertificationRequest,
    parse_x509_pem,
};

use crate::domain::objects::{Parsed, Raw};
use crate::model::{CertificateRequest, Csr};

pub fn csr(raw: &Value) -> Parsed<Csr> {
    let approval = raw
        .items("/status/conditions")
        .iter()
        .find(|own| own["type"] == "Approved");
    Ok(Csr {
        meta: raw.meta(),
        signer: raw.text("/spec/signerName").into(),
        requester: raw.text("/spec/username").into(),
        groups: raw.typed("/spec/groups")?,
        usages: raw.typed("/spec/usages")?,
        approved: raw.is("Approved"),
        approval: approval
            .map(|own| {
                own.some_text("/message")
                    .unwrap_or_else(|| own.text("/reason").into())
            })
            .unwrap_or_default(),
        denied: raw.is("Denied") || raw.is("Failed"),
        request: raw.base64("/spec/request").and_then(|pem| request(&pem)),
    })
}

fn request(pem: &[u8]) -> Option<CertificateRequest> {
    let (_, pem) = parse_x509_pem(pem).ok()?;
    let (_, parsed) = X509CertificationRequest::from_der(&pem.contents).ok()?;
    parsed.verify_signature().ok()?;
    let subject = &parsed.certification_request_info.subject;
    let text = |attribute: &AttributeTypeAndValue| attribute.as_str().ok().map(String::from);
    let mut request = CertificateRequest {
        common_names: subject
            .iter_common_name()
            .map(text)
            .collect::<Option<_>>()?,
        organizations: subject
            .iter_organization()
            .map(text)
            .collect::<Option<_>>()?,
        ..CertificateRequest::default()
    };
    for extension in parsed.requested_extensions().into_iter().flatten() {
        match extension {
            ParsedExtension::SubjectAlternativeName(alternatives) => {
                for name in &alternatives.general_names {
                    match name {
                        GeneralName::DNSName(name) => request.dns_names.push((*name).into()),
                        GeneralName::IPAddress(bytes) => request.addresses.push(address(bytes)?),
                        _ => request.other_names = true,
                    }
                }
            }
            ParsedExtension::ParseError { .. } => return None,
            _ => {}
        }
    }
    Some(request)
}

fn address(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    let address = v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
    address.ok().map(|address| address.to_canonical())
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use rcgen::{CertificateParams, DnType, KeyPair};

    use super::*;

    fn pem(der: &[u8]) -> Vec<u8> {
        let label = "CERTIFICATE REQUEST-----";
        format!(
            "-----BEGIN {label}\n{}\n-----END {label}\n",
            STANDARD.encode(der)
        )
        .into()
    }

    #[test]
    fn a_request_is_read_only_if_its_signature_holds() {
        let mut params = CertificateParams::new(["n1".into(), "2001:db8::1".into()]).unwrap();
        params
            .distinguished_name
            .push(DnType::CommonName, "system:node:n1");
        let signed = params
            .serialize_request(&KeyPair::generate().unwrap())
            .unwrap();
        let mut der = signed.der().to_vec();

        let read = request(&pem(&der)).unwrap();
        assert_eq!(read.common_names, ["system:node:n1"]);
        assert_eq!(read.dns_names, ["n1"]);
        assert_eq!(read.addresses, ["2001:db8::1".parse::<IpAddr>().unwrap()]);

        let name = der.windows(6).position(|w| w == b"system").unwrap();
        der[name] = b'S';
        assert_eq!(request(&pem(&der)), None);
    }
}
