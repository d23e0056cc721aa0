//! What a reinstall needs and an installer does not record: the root disk and the network settings.

use secrecy::SecretString;
use serde_json::{Value, json};

use super::{Change, Fleet, Subject, hazards, is_done};
use crate::manifest::host::{network_secret, network_secret_name};
use crate::manifest::{nmstate, render};
use crate::model::{Code, DHCP_ANNOTATION, Finding, Kind, NodeReport, RootHints, Server, distinct};
use crate::platform::{HOSTS_NAMESPACE, resource};
use crate::safety::fit;
use crate::workflow::shared::network;
use crate::workflow::shared::old_root::Installed;
use crate::workflow::shared::root_disk::hint_for;

enum Settings {
    Dhcp,
    Data(SecretString),
}

impl Subject {
    fn lacks_root(&self) -> bool {
        self.host().externally_provisioned && self.host().root.is_none()
    }

    fn lacks_network(&self) -> bool {
        let host = self.host();
        host.externally_provisioned
            && host.network_secret.is_none()
            && host.meta.annotation(DHCP_ANNOTATION).is_none()
    }

    pub fn lacks_record(&self) -> bool {
        self.lacks_root() || self.lacks_network()
    }
}

/// Why the node itself gave no answer.
fn silence<T>(report: Option<&NodeReport>, part: fn(&NodeReport) -> &Result<T, String>) -> String {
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
    match given.map(|given| (given, fit::root_disk(given, &disks, ""))) {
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
    fn settings(
        &self,
        subject: &Subject,
        row: Option<&Server>,
        report: Option<&NodeReport>,
    ) -> Result<Settings, Finding> {
        let host = subject.host();
        if let Some(given) = row.and_then(|row| row.network_data.clone()) {
            return Ok(Settings::Data(given));
        }
        // An inventory's columns cannot describe a bond, so the node itself comes first.
        if let Some(Ok(uplink)) = report.map(|report| &report.uplink) {
            let text = || render::yaml(&[nmstate::of(uplink)]).into();
            return Ok(if uplink.is_plain_dhcp() {
                Settings::Dhcp
            } else {
                Settings::Data(text())
            });
        }
        if let Some((row, mac)) = row.and_then(|row| Some((row, row.boot_mac.or(host.boot_mac)?)))
            && let Some((_, text)) = network::of_row(row, mac, Some(host), self.version)?
        {
            return Ok(Settings::Data(text));
        }
        let evidence = format!(
            "the network settings of {} are not recorded: {}",
            subject.name(),
            silence(report, |report| &report.uplink)
        );
        Err(Finding::warning(
            Code::NetworkUnknown,
            evidence,
            "run this again once the node is Ready, or give its nmstate in an inventory",
        ))
    }

    /// The Secret for a host's network data. The host owns it, so that they are deleted together.
    fn network_secret(&self, subject: &Subject, text: &SecretString) -> Result<Value, Finding> {
        let (host, name) = (subject.host(), network_secret_name(&subject.host().name()));
        let is_own = |stored: &&crate::platform::registration::StoredLogin| {
            stored
                .meta
                .owners
                .iter()
                .any(|owner| owner.uid == host.meta.uid)
        };
        if self.stored(&name).is_some_and(|stored| !is_own(&stored)) {
            let evidence = format!(
                "the network settings of {} are not recorded: the Secret {name} exists, and the host does not use it",
                subject.name()
            );
            return Err(Finding::warning(
                Code::NameTaken,
                evidence,
                "name it in the host's spec.preprovisioningNetworkDataName, or delete it",
            ));
        }
        let mut secret = network_secret(&name, HOSTS_NAMESPACE, text);
        secret["metadata"]["ownerReferences"] = json!([{
            "apiVersion": resource(Kind::BareMetalHost).api_version(), "kind": "BareMetalHost",
            "name": host.meta.name, "uid": host.meta.uid,
        }]);
        Ok(secret)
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
        if subject.lacks_root()
            && let Some(hint) = root(subject, row, report, &mut change.warnings)
        {
            patch["spec"]["rootDeviceHints"] = json!(hint);
            change.recorded.push(format!("root disk {hint}"));
        }
        let secret = |settings| match settings {
            Settings::Dhcp => Ok(None),
            Settings::Data(text) => self.network_secret(subject, &text).map(Some),
        };
        match subject
            .lacks_network()
            .then(|| self.settings(subject, row, report).and_then(secret))
        {
            Some(Ok(Some(secret))) => {
                patch["spec"]["preprovisioningNetworkDataName"] =
                    secret["metadata"]["name"].clone();
                let seen = report
                    .and_then(|report| report.uplink.as_ref().ok())
                    .filter(|_| row.is_none_or(|row| row.network_data.is_none()));
                change
                    .recorded
                    .push(seen.map_or("network from the inventory".into(), |uplink| {
                        format!("network {uplink}")
                    }));
                change.network_secret = Some(secret);
            }
            // DHCP is what a host gets anyway, so it is not worth a write of its own.
            Some(Ok(None)) if change.patch.is_some() || !change.recorded.is_empty() => {
                patch["metadata"]["annotations"] = json!({DHCP_ANNOTATION: "true"});
                change.recorded.push("network DHCP".into());
            }
            Some(Err(finding)) => change.warnings.push(finding.into_warning()),
            Some(Ok(None)) | None => {}
        }
        if !change.recorded.is_empty() {
            (change.patch, change.settled) = (Some(patch), false);
        }
    }
}
