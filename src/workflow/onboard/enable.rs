//! `--enable-metal3`: whether Metal3 can be turned on, and a host for each node that has none.

use serde_json::Value;

use super::subject::Subject;
use crate::domain::bmc::identity::{Proof, compare};
use crate::domain::host::manifest::running_host;
use crate::domain::host::registration::Registration;
use crate::domain::objects::HOSTS_NAMESPACE;
use crate::domain::objects::openshift::Profile;
use crate::model::{
    BootMode, Code, Finding, Host, HostState, Meta, Node, Server, System, Version, all_of,
};

/// What stands in the way of creating the Provisioning, or is worth a warning.
pub fn findings(profile: &Profile, nodes: &[Node]) -> Vec<Finding> {
    let (platform, version, missing) = (
        &profile.platform,
        profile.identity.version,
        &profile.missing_capabilities,
    );
    let refuse = |evidence: String, next: String| {
        vec![Finding::blocker(Code::Metal3Unavailable, evidence, next)]
    };
    if !["None", "BareMetal"].contains(&platform.as_str())
        || profile.topology == "External"
        || version < Version::OLDEST
    {
        return refuse(
            format!(
                "Metal3 cannot replace nodes on OpenShift {version} with platform {platform} and topology {}",
                profile.topology
            ),
            "replace them in the way that the cluster was installed".into(),
        );
    }
    if !missing.is_empty() {
        return refuse(
            format!("Metal3 needs cluster capabilities that are not enabled: {}", all_of(missing)),
            "a capability cannot be disabled again, so this tool never enables one. To do so, add them to spec.capabilities.additionalEnabledCapabilities with `oc edit clusterversion version`, wait for the rollout, and run this again".into(),
        );
    }
    let down = all_of(
        nodes
            .iter()
            .filter(|node| node.role.runs_etcd() && !node.ready)
            .map(Node::name),
    );
    Vec::from_iter((!down.is_empty()).then(|| {
        Finding::warning(
            Code::Metal3Unavailable,
            format!(
                "{down} is not Ready, and starting Metal3 beside a dead master has never been tried"
            ),
            "if it does not start, look at `oc -n openshift-machine-api get pods`",
        )
    }))
}

impl Subject {
    /// The host that `node` would get.
    pub(super) fn registration_for(node: &Node) -> Registration {
        let meta = Meta {
            namespace: HOSTS_NAMESPACE.into(),
            name: node.meta.name.clone(),
            ..Meta::default()
        };
        Registration {
            host: Host {
                meta,
                state: HostState::Unmanaged,
                externally_provisioned: true,
                ..Host::default()
            },
            online: true,
            ..Registration::default()
        }
    }

    /// The manifest of a host that does not exist yet, from what its BMC and its row say.
    pub(super) fn manifest(
        &self,
        systems: &[System],
        row: Option<&Server>,
    ) -> Result<Value, Finding> {
        let system = systems
            .iter()
            .find(|system| matches!(compare(&self.identity, system), Proof::Same(_)));
        let (name, listed) = (self.name(), system.map_or(&[][..], |system| &system.macs));
        // OVN's bridge takes the MAC of the NIC that has the node's address.
        let in_use = self.node.as_ref().and_then(|node| node.gateway.mac);
        let given = row.and_then(|row| row.boot_mac);
        let unknown = |evidence: String| {
            Finding::blocker(
                Code::BootMacUnknown,
                evidence,
                format!(
                    "give its boot_mac in the inventory; the BMC lists {}",
                    if listed.is_empty() {
                        "none".into()
                    } else {
                        all_of(listed)
                    }
                ),
            )
        };
        // Metal3 never lets it change.
        if let Some(mac) =
            given.filter(|mac| !listed.is_empty() && !listed.contains(mac) && Some(*mac) != in_use)
        {
            return Err(unknown(format!(
                "the inventory gives {mac} for {name}, which neither its BMC nor its Node has"
            )));
        }
        let only = listed.first().copied().filter(|_| listed.len() == 1);
        let mac = given
            .or(in_use)
            .or(only)
            .ok_or_else(|| unknown(format!("the NIC that {name} boots from is not known")))?;
        let mode: Option<BootMode> = row
            .and_then(|row| row.boot_mode)
            .or(system.and_then(|system| system.boot_mode));
        Ok(running_host(
            &self.host().name(),
            HOSTS_NAMESPACE,
            mac,
            mode,
        ))
    }
}
