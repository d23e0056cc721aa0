//! The result of `onboard`: a row for each host.

use serde::Serialize;
use serde_json::Value;

use crate::domain::objects::{provisioning, render};
use crate::model::{BmcAddress, Finding};
use crate::service::failure::Exit;
use crate::workflow::onboard::{Change, SecretWrite};

named_enum!(#[derive(Default)] Status {
    #[default]
    Planned = "planned",
    Onboarded = "onboarded",
    Updated = "updated",
    Unchanged = "unchanged",
    Skipped = "skipped",
    Refused = "refused",
    Failed = "failed",
});

#[derive(Default, Serialize)]
pub struct Row {
    /// The host, or a BMC that `--match` could not pair.
    pub name: String,
    #[serde(rename = "result")]
    pub status: Status,
    pub detail: String,
    pub address: Option<BmcAddress>,
    pub proof: Option<String>,
    /// What is recorded on the host for a reinstall.
    pub recorded: Vec<String>,
    /// Whether anything was, or may have been, written.
    pub changed: bool,
    pub findings: Vec<Finding>,
    #[serde(skip)]
    pub change: Option<Change>,
}

impl Row {
    pub fn new(name: &str, status: Status, detail: &str) -> Self {
        Self {
            name: name.into(),
            status,
            detail: detail.into(),
            ..Self::default()
        }
    }

    pub fn refused(name: &str, findings: Vec<Finding>) -> Self {
        let first = findings.iter().find(|finding| finding.blocks());
        let row = Self::new(
            name,
            Status::Refused,
            first.map_or("", |finding| finding.code.as_str()),
        );
        Self { findings, ..row }
    }

    pub fn planned(name: &str, change: Change) -> Self {
        let bmc = change
            .patch
            .as_ref()
            .and_then(|patch| patch["spec"].get("bmc"));
        let (status, detail) = match (change.secret_write, bmc) {
            _ if change.settled => (Status::Unchanged, "login accepted"),
            _ if change.host.is_some() => (Status::Planned, "new host"),
            (Some(SecretWrite::Create), Some(_)) => (Status::Planned, "new Secret, spec.bmc"),
            (Some(SecretWrite::Create), None) => (Status::Planned, "new Secret"),
            (Some(SecretWrite::Update), Some(_)) => (Status::Planned, "new login, spec.bmc"),
            (Some(SecretWrite::Update), None) => (Status::Planned, "new login"),
            (None, Some(_)) => (Status::Planned, "spec.bmc"),
            (None, None) if !change.recorded.is_empty() => (Status::Planned, "record settings"),
            (None, None) => (Status::Planned, "wait for Metal3"),
        };
        Self {
            address: Some(change.address.clone()),
            proof: change.proof.clone(),
            recorded: change.recorded.clone(),
            findings: change.warnings.clone(),
            change: Some(change),
            ..Self::new(name, status, detail)
        }
    }

    pub fn fail(&mut self, finding: Finding) {
        self.status = Status::Failed;
        self.detail = finding.code.to_string();
        self.findings.push(finding);
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    outcome: Exit,
    pub dry_run: bool,
    /// With `--enable-metal3`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provisioning: Option<Row>,
    pub hosts: Vec<Row>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub manifests: Vec<Value>,
}

impl Report {
    pub fn new(provisioning: Option<Row>, mut hosts: Vec<Row>, dry_run: bool) -> Self {
        hosts.sort_by(|a, b| a.name.cmp(&b.name));
        Self {
            outcome: Exit::Done,
            dry_run,
            provisioning,
            hosts,
            manifests: Vec::new(),
        }
    }

    pub fn count(&self, status: Status) -> usize {
        self.hosts.iter().filter(|row| row.status == status).count()
    }

    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.hosts.iter().filter_map(|row| row.change.as_ref())
    }

    pub fn enables_metal3(&self) -> bool {
        self.provisioning
            .as_ref()
            .is_some_and(|row| row.status == Status::Planned)
    }
    /// Whether there is anything to write or wait for. Metal3 stays off if its hosts were all refused.
    pub fn has_work(&self) -> bool {
        self.count(Status::Planned) > 0
            || (self.provisioning.is_some() && self.count(Status::Refused) == 0)
    }

    /// The objects and the patches that would be written.
    pub fn manifests(&self, show_secrets: bool) -> (Vec<Value>, Vec<Value>) {
        let shown = |secret: &Value| {
            let mut secret = if show_secrets {
                secret.clone()
            } else {
                render::withhold(secret)
            };
            // A UID means nothing in Git.
            secret["metadata"]
                .as_object_mut()
                .map(|metadata| metadata.remove("ownerReferences"));
            secret
        };
        let secrets = self.changes().flat_map(|change| {
            change
                .secret_write
                .map(|_| &change.secret)
                .into_iter()
                .chain(&change.network_secret)
        });
        let provisioning = self
            .enables_metal3()
            .then(provisioning::manifest)
            .into_iter();
        let hosts = self.changes().filter_map(Change::whole_host);
        let patches = self
            .changes()
            .filter(|change| change.host.is_none())
            .filter_map(|change| change.patch.clone());
        (
            provisioning
                .chain(secrets.map(shown))
                .chain(hosts)
                .collect(),
            patches.collect(),
        )
    }

    /// "Refused" promises that nothing changed, so a refusal among successes is a stop.
    pub fn conclude(&mut self) -> Exit {
        let rows = || self.hosts.iter().chain(&self.provisioning);
        let changed = rows().any(|row| row.changed);
        let failed = rows().filter(|row| row.status == Status::Failed).count();
        self.outcome = match (failed, self.count(Status::Refused)) {
            (0, 0) => Exit::Done,
            (0, _) if !changed => Exit::Refused,
            _ => Exit::Stopped,
        };
        self.outcome
    }
}
