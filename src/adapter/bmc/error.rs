//! Why a BMC gave no usable answer, and what to do about it.

use std::error::Error;

use rustls::CertificateError;

use crate::model::{BmcAddress, Code, Finding};

/// Each message reads on from "the BMC at HOST".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BmcError {
    #[error(
        "is addressed over neither Redfish nor IPMI, so it cannot be asked which server it controls"
    )]
    Unsupported,
    #[error("speaks IPMI, and ipmitool cannot be started: {0}")]
    NoIpmitool(String),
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
    #[error("refused a login that has worked before; it is tried once more after 30 s")]
    LoginDoubted,
    #[error("says that the password has expired, and allows nothing until it is changed")]
    PasswordExpired,
    #[error("does not let this login do that: {0}")]
    Denied(String),
    #[error("answered {code} for {path}{reason}")]
    Status {
        code: u16,
        path: String,
        busy: bool,
        /// Empty, or a colon and the BMC's own words.
        reason: String,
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
            Self::Unreachable(_) | Self::Silent(_) | Self::LoginDoubted => true,
            Self::Status { code, busy, .. } => *busy || matches!(code, 409 | 500 | 502 | 504),
            Self::Unsupported
            | Self::NoIpmitool(_)
            | Self::Denied(_)
            | Self::Certificate(_)
            | Self::Handshake(_)
            | Self::LoginRefused
            | Self::PasswordExpired
            | Self::Reply(_)
            | Self::Limit(_) => false,
        }
    }

    /// Whether the BMC has refused the login, or what it may do. Trying again could lock the account.
    pub fn is_refusal(&self) -> bool {
        matches!(
            self,
            Self::LoginRefused
                | Self::PasswordExpired
                | Self::Denied(_)
                | Self::Status { code: 403, .. }
        )
    }

    pub fn finding(&self, address: &BmcAddress) -> Finding {
        let bmc = address.authority();
        let (code, next) = match self {
            Self::NoIpmitool(_) => (Code::BmcIpmi, "install ipmitool, so that it is on the PATH".into()),
Self::Denied(_) => (Code::BmcLoginRefused, "correct the account, or name its level in the address, as in ipmi://HOST?privilegelevel=OPERATOR".into()),
Self::Unsupported => (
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
                format!("check the port. The BMC must offer TLS 1.2 or later with ECDHE and GCM; if its firmware is too old, fence it with --old-bmc-address ipmi://{}. With take-out, remove and maintain, the flag is --bmc-address", address.host()),
            ),
            Self::LoginRefused | Self::LoginDoubted => ( Code::BmcLoginRefused,
                "correct the username or password; it is not tried again, since three failures can lock the account".into(),
            ),
            Self::PasswordExpired => (Code::BmcLoginRefused, "change the password on the BMC's own web page, then store it with `replace-node rotate-bmc-password HOST --secret-only --new-password-file FILE`".into()),
Self::Status { code: 403, .. } => (Code::BmcLoginRefused,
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
