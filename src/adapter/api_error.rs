//! What can go wrong with a call to the API server, and whether it may pass.

use kube::client::AuthError;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub enum ApiError {
    #[error("the API server does not accept the login (401)")]
    Unauthorized,
    Forbidden(String),
    /// The API server says that this object does not exist.
    NotFound(String),
    /// Nothing is served at that path, which says nothing about any object.
    #[error("the cluster does not serve {0}")]
    NotServed(String),
    Conflict(String),
    Rejected(String),
    Throttled(String),
    /// An object that this release cannot make sense of.
    Malformed(String),
    /// The API server has refused a write, since an admission webhook does not answer.
    WebhookDown(String),
    /// No usable answer. A write may or may not have happened.
    #[error("the API server is not answering: {0}")]
    Unavailable(String),
}

impl ApiError {
    /// Whether the API server or a webhook gave no answer, or asked for patience.
    pub fn is_outage(&self) -> bool {
        matches!(
            self,
            Self::Unavailable(_) | Self::Throttled(_) | Self::WebhookDown(_)
        )
    }
    /// Whether the same request would only be refused again.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Forbidden(_) | Self::Rejected(_))
    }
}

/// An error with its causes, without the repeats that wrappers add.
pub fn explain(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    let mut cause = error.source();
    while let Some(error) = cause {
        let more = error.to_string();
        if !text.contains(&more) {
            text = format!("{text}: {more}");
        }
        cause = error.source();
    }
    text
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        let status = match error {
            kube::Error::Api(status) => status,
            // A credential plugin's failure quotes its output, which may hold a token.
            kube::Error::Auth(_) => return Self::Unauthorized,
            kube::Error::Service(cause) if cause.is::<AuthError>() => return Self::Unauthorized,
            kube::Error::Service(cause) => return Self::Unavailable(explain(&*cause)),
            other => return Self::Unavailable(explain(&other)),
        };
        let message = status.message.clone();
        let details = status.details.as_ref();
        let mut causes = details.iter().flat_map(|details| &details.causes);
        match status.code {
            401 => Self::Unauthorized,
            // Its pods are being deleted anyway.
            403 if causes.any(|cause| cause.reason == "NamespaceTerminating") => {
                Self::Throttled(message)
            }
            403 => Self::Forbidden(message),
            404 if details.is_some_and(|d| !d.name.is_empty()) => Self::NotFound(message),
            404 => Self::NotServed("that resource".into()),
            409 => Self::Conflict(message),
            400 | 405 | 413 | 415 | 422 => Self::Rejected(message),
            429 => {
                let cause = details.and_then(|details| details.causes.first());
                Self::Throttled(cause.map_or(message, |cause| cause.message.clone()))
            }
            500 if message.contains("failed calling webhook") => Self::WebhookDown(
                message
                    .trim_start_matches("Internal error occurred: ")
                    .into(),
            ),
            code => Self::Unavailable(format!("{code} {message}")),
        }
    }
}
