//! What a reinstall needs and an installer does not record: the root disk and the network settings.

use serde_json::{Value, json};

use super::{Change, Fleet, Subject, hazards, is_done};
use crate::domain::disk::hints;
use crate::domain::disk::old_root::Installed;
use crate::domain::disk::root_disk::hint_for;
use crate::domain::objects::{HOSTS_NAMESPACE, resource};
use crate::model::{
    Code, Finding, Fix, Kind, MULTIPATH_ANNOTATION, NodeReport, RootHints, Server, distinct,
};

impl Subject {
    /// Whether the host has no root device, or only a kernel name that its record does not explain.
    fn lacks_root(&self) -> bool {
        let host = self.host();
        match &host.root {
            None => host.externally_provisioned,
            Some(hint) => {
                let disks = &host.hardware.disks;
                self.node.is_some()
                    && hint.has_kernel_name()
                    && distinct(disks).len() != 1
                    && !matches!(hints::root_disk(hint, disks, Fix::AddFlag), Ok(Some(_)))
            }
        }
    }
}

/// Why the node itself gave no answer.
pub(super) fn silence<T>(
    report: Option<&NodeReport>,
    part: fn(&NodeReport) -> &Result<T, String>,
) -> String {
    match report.map(part) {
        None => "its node is not Ready".into(),
        Some(Err(why)) => why.clone(),
        Some(Ok(_)) => "its node does not run from one disk".into(),
    }
}

fn root(
    subject: &Subject,
    row: Option<&Server>,
    report: Option<&NodeReport>,
    warnings: &mut Vec<Finding>,
) -> Option<RootHints> {
    let (name, given) = (subject.name(), row.and_then(|row| row.root.as_ref()));
    let installed = report
        .map(|report| Installed::running(Some(subject.host()), report))
        .unwrap_or_default();
    let disks = installed.disks();
    let Some(running) = installed.root_disk() else {
        if given.is_none() {
            let evidence = format!(
                "the root disk of {name} is not recorded: {}",
                silence(report, |report| &report.devices)
            );
            warnings.push(Finding::warning(
                Code::RootDiskUnknown,
                evidence,
                "give its root_device in an inventory, and run this again",
            ));
        }
        return given.cloned();
    };
    let own = hint_for(running, &disks);
    if own.has_kernel_name() && given.is_none() && distinct(&disks).len() > 1 {
        let evidence = format!(
            "the root disk of {name} is not recorded: nothing but its name {own} tells it from the others"
        );
        warnings.push(Finding::warning(
            Code::RootDiskUnknown,
            evidence,
            "give its /dev/disk/by-path name in an inventory, and run this again",
        ));
        return None;
    }
    match given.map(|given| (given, hints::root_disk(given, &disks, Fix::AddFlag))) {
        Some((given, Ok(Some(disk)))) if disk == running && !given.has_kernel_name() => return Some(given.clone()),
        Some((_, Ok(Some(disk)))) if disk == running => {}
Some((given, Ok(None))) if own.has_kernel_name() => return Some(given.clone()),
        Some((given, _)) => warnings.push(Finding::warning(
            Code::RootDiskMoved,
            format!("the inventory gives {given} as the root disk of {name}, but it runs from {running}, which is recorded instead"),
            "correct the inventory",
        )),
        None => {}
    }
    Some(own)
}

impl Fleet {
    /// Whether the host's node has to be asked.
    pub fn has_to_record(&self, subject: &Subject) -> bool {
        self.refresh || subject.lacks_root() || subject.lacks_network()
    }

    /// A change that leaves the BMC of an onboarded host as it is, for [`Fleet::record`] to add to.
    pub fn unchanged(&self, subject: &Subject) -> Option<Change> {
        let secret_name = subject.host().bmc_secret.clone()?;
        let accepted = is_done(&subject.registration, &self.stored(&secret_name)?.version);
        let address = subject.address.clone()?;
        accepted.then(|| Change {
            address,
            proof: None,
            secret_name,
            secret: Value::Null,
            secret_write: None,
            patch: None,
            network_secret: None,
            host: None,
            recorded: Vec::new(),
            settled: true,
            warnings: Vec::new(),
        })
    }

    /// Adds what the host lacks to `change`, from its inventory row and its node's report.
    pub fn record(
        &self,
        subject: &Subject,
        change: &mut Change,
        row: Option<&Server>,
        report: Option<&NodeReport>,
    ) {
        if !hazards(&subject.registration, subject.node.is_some()).is_empty() {
            return;
        }
        let mut patch = change.patch.clone().unwrap_or_else(|| {
            json!({
                "apiVersion": resource(Kind::BareMetalHost).api_version(), "kind": "BareMetalHost",
                "metadata": {"name": subject.name(), "namespace": HOSTS_NAMESPACE}, "spec": {},
            })
        });
        let host = subject.host();
        if subject.lacks_root()
            && (host.root.is_none() || report.is_some())
            && let Some(hint) = root(subject, row, report, &mut change.warnings)
                .filter(|hint| host.root.as_ref() != Some(hint))
        {
            // A merge patch would keep the old hint's keys, and a disk has to match them all.
            let mut hints = json!(hint);
            for key in json!(host.root)
                .as_object()
                .into_iter()
                .flatten()
                .map(|(key, _)| key)
            {
                hints[key] = hints[key].take();
            }
            patch["spec"]["rootDeviceHints"] = hints;
            change.recorded.push(format!("root disk {hint}"));
        }
        if let Err(finding) = self.record_network(subject, (change, &mut patch), row, report) {
            change.warnings.push(finding.into_warning());
        }
        let multipath = report
            .map(NodeReport::multipath)
            .filter(|own| !own.is_empty());
        if let Some(text) = multipath
            .map(|own| json!(own).to_string())
            .filter(|text| host.meta.annotation(MULTIPATH_ANNOTATION) != Some(text))
        {
            patch["metadata"]["annotations"][MULTIPATH_ANNOTATION] = text.into();
            change
                .recorded
                .push("the WWNs of its multipath disks".into());
        }
        if !change.recorded.is_empty() {
            (change.patch, change.settled) = (Some(patch), false);
        }
    }
}
