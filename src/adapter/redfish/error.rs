//! Why a BMC gave no usable answer, and what to do about it.

use std::error::Error;
use std::time::Duration;

use rustls::CertificateError;

use crate::model::{BmcAddress, Code, Finding};

/// Each message reads on from "the BMC at HOST".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BmcError {
    #[error("is not addressed over Redfish, so it cannot be asked which server it controls")]
    NotRedfish,
    #[error("cannot be reached: {0}")]
    Unreachable(String),
    #[error("did not answer within {0} s")]
    Silent(u64),
    #[error("has a certificate that cannot be verified: {0}")]
    Certificate(String),
    #[error("failed the TLS handshake: {0}")]
    Handshake(String),
    #[error("refused the login")]
    LoginRefused,
    #[error("answered {code} for {path}")]
    Status {
        code: u16,
        path: String,
        /// Set when the BMC says that it is busy, to how long it wants to be left alone.
        busy: Option<Duration>,
    },
    #[error("gave an answer that cannot be used: {0}")]
    Reply(String),
    #[error("exceeded a limit: {0}")]
    Limit(String),
}

impl BmcError {
    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable(_) | Self::Silent(_) => true,
            Self::Status { code, busy, .. } => {
                busy.is_some() || matches!(code, 409 | 500 | 502 | 504)
            }
            Self::NotRedfish
            | Self::Certificate(_)
            | Self::Handshake(_)
            | Self::LoginRefused
            | Self::Reply(_)
            | Self::Limit(_) => false,
        }
    }

    /// Whether the BMC has refused the login, or what it may do. Trying again could lock the account.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::LoginRefused | Self::Status { code: 403, .. })
    }

    pub fn finding(&self, address: &BmcAddress) -> Finding {
        let bmc = address.authority();
        let (code, next) = match self {
            Self::NotRedfish => (
                Code::BmcIpmi,
                format!("give just {bmc} as the address to use Redfish, or accept it unproved with --allow-ipmi"),
            ),
            Self::Unreachable(_) | Self::Silent(_) => (
                Code::BmcUnreachable,
                "check the address, and that this machine can reach the BMC's network".into(),
            ),
            Self::Certificate(_) => (
                Code::BmcCertificate,
                "pass its certificate or authority with --bmc-ca FILE, or skip the check with --bmc-insecure".into(),
            ),
            Self::Handshake(_) => (
                Code::BmcCertificate,
                "check the port; the BMC must offer TLS 1.2 or later with ECDHE and GCM, which old \
                 firmware may not"
                    .into(),
            ),
            Self::LoginRefused => (
                Code::BmcLoginRefused,
                "correct the username or password; it was tried once, and three failures can lock \
                 the account"
                    .into(),
            ),
            Self::Status { code: 403, .. } => (
                Code::BmcLoginRefused,
                "give the account the Operator role, and change its password if that has expired".into(),
            ),
            Self::Status { code: 404, .. } if address.system_path().is_some() => (
                Code::BmcReply,
                format!("list its systems with `replace-node discover {bmc}`"),
            ),
            Self::Status { .. } if self.is_transient() => (
                Code::BmcReply,
                "try again in a minute, and restart the BMC if it stays so".into(),
            ),
            Self::Status { .. } | Self::Reply(_) | Self::Limit(_) => (
                Code::BmcReply,
                "check that this is a BMC's address, and that Redfish is enabled on it".into(),
            ),
        };
        Finding::blocker(code, format!("the BMC at {bmc} {self}"), next)
    }
}

impl From<reqwest::Error> for BmcError {
    fn from(error: reqwest::Error) -> Self {
        let mut cause: &(dyn Error + 'static) = &error;
        loop {
            match cause.downcast_ref() {
                Some(rustls::Error::InvalidCertificate(why)) => {
                    return Self::Certificate(explain(why));
                }
                Some(other) => return Self::Handshake(other.to_string()),
                None => {}
            }
            // `io::Error::source` skips the error that it wraps.
            let wrapped = cause.downcast_ref().and_then(std::io::Error::get_ref);
            match wrapped.map(|inner| inner as _).or(cause.source()) {
                Some(next) => cause = next,
                None => return Self::Unreachable(cause.to_string()),
            }
        }
    }
}

fn explain(error: &CertificateError) -> String {
    let text = error.to_string();
    if *error == CertificateError::UnknownIssuer || text.contains("CaUsedAsEndEntity") {
        return "it is self-signed, or signed by an unknown authority".into();
    }
    text
}
