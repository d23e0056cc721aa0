//! The network settings that a reinstall needs, and that an installer may not have recorded.

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::record::silence;
use super::{Change, Fleet, Subject};
use crate::domain::host::manifest::{network_secret, network_secret_name};
use crate::domain::network::network_data::{check, desired};
use crate::domain::network::{row_network, stored_network, to_nmstate};
use crate::domain::objects::{HOSTS_NAMESPACE, resource};
use crate::model::{Code, DHCP_ANNOTATION, Finding, Kind, NodeReport, Server, Uplink};

/// The network data, which DHCP alone does without, and the settings in words.
type Settings = (Option<SecretString>, String);

impl Subject {
    pub(super) fn lacks_network(&self) -> bool {
        let host = self.host();
        host.externally_provisioned
            && host.network_secret.is_none()
            && host.meta.annotation(DHCP_ANNOTATION).is_none()
    }

    fn unrecorded(&self, code: Code, why: impl std::fmt::Display, next: &str) -> Finding {
        Finding::warning(
            code,
            format!(
                "the network settings of {} are not recorded: {why}",
                self.name()
            ),
            next,
        )
    }

    fn as_seen(&self, uplink: &Uplink, has_bridge_file: bool) -> Result<Settings, Finding> {
        let uplink = &mut uplink.clone();
        if has_bridge_file {
            uplink.leave_bond_to_open_vswitch();
        }
        if uplink.is_plain_dhcp() {
            return Ok((None, "DHCP".into()));
        }
        let built = uplink
            .shortfall()
            .map_or_else(|| to_nmstate::of(uplink), |why| Err(why.to_string()));
        let state = built.map_err(|why| {
            self.unrecorded(Code::NetworkUnfit, why, "give its nmstate in an inventory")
        })?;
        Ok((Some(to_nmstate::yaml(&state).into()), uplink.to_string()))
    }
}

impl Fleet {
    fn settings(
        &self,
        subject: &Subject,
        row: Option<&Server>,
        report: Option<&NodeReport>,
    ) -> Result<Settings, Finding> {
        let (host, seen) = (
            subject.host(),
            report.and_then(|report| report.uplink.as_ref().ok()),
        );
        // An inventory's columns cannot describe a bond, so the node itself comes before them.
        let row = row.filter(|row| row.network_data.is_some() || seen.is_none());
        if let Some((row, mac)) = row.and_then(|row| Some((row, row.boot_mac.or(host.boot_mac)?)))
            && let Some((_, text)) = row_network::of_row(row, mac, Some(host), self.version)?
        {
            return match seen
                .filter(|seen| !stored_network::describes(&desired(text.expose_secret()), seen))
            {
                Some(seen) => Err(subject.unrecorded(
                    Code::NetworkOutdated,
                    format!(
                        "those at {} differ from the node's, which has {seen}",
                        row.place
                    ),
                    "correct the inventory, or run this again without it",
                )),
                None => Ok((Some(text), "from the inventory".into())),
            };
        }
        match seen {
            Some(uplink) => subject.as_seen(
                uplink,
                report.is_some_and(|own| !own.bridge_files.is_empty()),
            ),
            None => Err(subject.unrecorded(
                Code::NetworkUnknown,
                silence(report, |report| &report.uplink),
                "run this again once the node is Ready, or give its nmstate in an inventory",
            )),
        }
    }

    /// The Secret for a host's network data. The host owns it, so that they are deleted together.
    /// One that the host has now is kept, since a person may have written it.
    fn network_secret(&self, subject: &Subject, text: &SecretString) -> Result<Value, Finding> {
        let (host, first) = (subject.host(), network_secret_name(&subject.host().name()));
        let is_usable = |name: &String| {
            self.stored(name).is_none_or(|stored| {
                stored
                    .meta
                    .owners
                    .iter()
                    .any(|owner| owner.uid == host.meta.uid)
                    && stored
                        .nmstate
                        .as_ref()
                        .is_some_and(|own| own.expose_secret() == text.expose_secret())
            })
        };
        let numbered = (2..100)
            .filter(|_| self.refresh)
            .map(|number| format!("{first}-{number}"));
        let name = std::iter::once(first.clone())
            .chain(numbered)
            .find(is_usable)
            .ok_or_else(|| {
                subject.unrecorded(
                    Code::NameTaken,
                    format!("the Secret {first} exists, and the host does not use it"),
                    "name it in the host's spec.preprovisioningNetworkDataName, or delete it",
                )
            })?;
        let mut secret = network_secret(&name, HOSTS_NAMESPACE, text);
        secret["metadata"]["ownerReferences"] = json!([{
            "apiVersion": resource(Kind::BareMetalHost).api_version(), "kind": "BareMetalHost",
            "name": host.meta.name, "uid": host.meta.uid,
        }]);
        Ok(secret)
    }

    fn is_outdated(&self, subject: &Subject, report: Option<&NodeReport>) -> bool {
        let stored = subject
            .host()
            .network_secret
            .as_ref()
            .and_then(|name| self.stored(name)?.nmstate.as_ref());
        let seen = report.and_then(|report| report.uplink.as_ref().ok());
        let is_rejected = stored.is_some_and(|text| check(text.expose_secret()).is_err());
        seen.is_some_and(|seen| {
            is_rejected
                || !stored_network::describes(
                    &desired(stored.map_or("", ExposeSecret::expose_secret)),
                    seen,
                )
        })
    }

    /// Adds the settings to `change` and its `patch`, if the host has none or they are to be refreshed.
    pub(super) fn record_network(
        &self,
        subject: &Subject,
        (change, patch): (&mut Change, &mut Value),
        row: Option<&Server>,
        report: Option<&NodeReport>,
    ) -> Result<(), Finding> {
        const NAME: &str = "preprovisioningNetworkDataName";
        let host = subject.host();
        if !(subject.lacks_network() || (self.refresh && self.is_outdated(subject, report))) {
            return Ok(());
        }
        let (data, words) = self.settings(subject, row, report)?;
        if let Some(text) = data {
            let secret = self.network_secret(subject, &text)?;
            patch["spec"][NAME] = secret["metadata"]["name"].clone();
            change.network_secret = Some(secret);
            if host.meta.annotation(DHCP_ANNOTATION).is_some() {
                patch["metadata"]["annotations"][DHCP_ANNOTATION] = Value::Null;
            }
        } else {
            patch["metadata"]["annotations"][DHCP_ANNOTATION] = "true".into();
            if host.network_secret.is_some() {
                patch["spec"][NAME] = Value::Null;
            }
        }
        change.recorded.push(format!("network {words}"));
        Ok(())
    }
}
