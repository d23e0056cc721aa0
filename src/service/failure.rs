//! Why a request was not carried out, and the exit status that says so.

use serde::Serialize;

use crate::adapter::admission::webhook_down;
use crate::adapter::{ApiError, Cluster};
use crate::journal::StoreError;
use crate::model::{Finding, Unknown};
use crate::workflow::one_node::BadRequest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Exit {
    Done = 0,
    Stopped = 1,
    BadInput = 2,
    /// Nothing was changed.
    Refused = 3,
}

/// What a command returns. `Ok` means that it has printed its own result.
pub type Outcome = Result<Exit, Failure>;

#[derive(Debug, Serialize)]
pub struct Failure {
    #[serde(rename = "outcome")]
    pub exit: Exit,
    /// What failed, and why.
    #[serde(rename = "error")]
    pub message: String,
    pub findings: Vec<Finding>,
    /// What to do about it.
    pub hints: Vec<String>,
    /// The API server gave no usable answer.
    #[serde(skip)]
    pub unanswered: bool,
    /// The request names a node or a host that the cluster does not have.
    #[serde(skip)]
    pub is_unknown_name: bool,
}

impl Failure {
    fn new(exit: Exit, message: impl Into<String>) -> Self {
        Self {
            exit,
            message: message.into(),
            findings: Vec::new(),
            hints: Vec::new(),
            unanswered: false,
            is_unknown_name: false,
        }
    }

    pub fn stopped(message: impl Into<String>) -> Self {
        Self::new(Exit::Stopped, message)
    }

    pub fn bad_input(message: impl Into<String>) -> Self {
        Self::new(Exit::BadInput, message)
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(Exit::Refused, message)
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hints.push(hint.into());
        self
    }

    pub fn findings(mut self, findings: impl IntoIterator<Item = Finding>) -> Self {
        self.findings.extend(findings);
        self
    }
}

pub fn not_openshift(cluster: &Cluster) -> Failure {
    let why = format!(
        "{} is not an OpenShift cluster: it has no ClusterVersion. This command works only on OpenShift",
        cluster.server()
    );
    Failure::refused(why).hint("if you mean another cluster, choose it with --context or --kubeconfig. On Cluster API, `replace-node NODE` replaces a node")
}

pub fn not_managed(cluster: &Cluster) -> Failure {
    let why = format!(
        "{} is not an OpenShift cluster, and Cluster API has made none of its nodes",
        cluster.server()
    );
    Failure::refused(why).hint("choose another cluster with --context or --kubeconfig. With --management-kubeconfig, --kubeconfig is the workload cluster's")
}

/// A failed read, before anything has been changed.
pub fn unreadable(cluster: &Cluster, error: &StoreError) -> Failure {
    let server = cluster.server();
    let error = match error {
        StoreError::Api(error) => error,
        StoreError::Unreadable(record) => {
            return Failure::refused("nothing was changed").findings([record.finding(true)]);
        }
    };
    match error {
        ApiError::Unauthorized => {
            Failure::refused(format!("{server} does not accept the login; it may have expired"))
                .hint("log in again with `oc login`. If OAuth is down, pass the installer's kubeconfig with --kubeconfig")
        }
        ApiError::Forbidden(why) => Failure::refused(format!("a permission is missing: {why}"))
            .hint("log in as a cluster administrator"),
        ApiError::WebhookDown(why) => webhook_down(why).into(),
ApiError::Unavailable(why) | ApiError::Throttled(why) => Failure {
            unanswered: true,
            ..Failure::refused(format!("cannot reach {server}: {why}")).hint(
                "check the address, the port and the network. If they are right, etcd may have lost quorum, which can stop the API servers too",
            )
        },
        _ => Failure::refused(format!("cannot read {server}: {error}")),
    }
}

pub fn refusal(findings: Vec<Finding>) -> Failure {
    Failure::refused("refused; nothing was changed").findings(findings)
}

impl From<Finding> for Failure {
    fn from(finding: Finding) -> Self {
        refusal(vec![finding])
    }
}

impl From<Unknown> for Failure {
    fn from(unknown: Unknown) -> Self {
        Finding::from(unknown).into()
    }
}

impl From<BadRequest> for Failure {
    fn from(BadRequest(why): BadRequest) -> Self {
        Self {
            is_unknown_name: true,
            ..Self::bad_input(why).hint("`replace-node status` lists the nodes and hosts")
        }
    }
}
