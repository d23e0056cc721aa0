//! BareMetalHosts.

use serde_json::Value;

use super::json::{Parsed, Raw, ip};
use crate::model::{
    Capacity, Disk, Hardware, Host, HostName, HostState, InspectedPort, Meta, Nic, RootHints, Time,
};
use itertools::Itertools;

/// What the annotations that steer a host begin with.
pub const CONTROLS: &str = "baremetalhost.metal3.io/";
pub const DETACHED: &str = "baremetalhost.metal3.io/detached";
/// Marks a host that is detached because its password is being changed.
pub const ROTATING: &str = "replace-node.dev/rotating-password";
pub const PAUSED: &str = "baremetalhost.metal3.io/paused";
/// Metal3 keeps the server off while a host has this, and never removes it.
pub const KEPT_OFF: &str = "reboot.metal3.io/replace-node";
/// No Machine of Cluster API chooses a host that has one of these. The second arrived in Metal3's
/// provider 1.13, which honours both.
pub const UNHEALTHY: [&str; 2] = ["capi.metal3.io/unhealthy", "capm3.metal3.io/unhealthy"];
/// Their value while a host is kept off, so that no Machine is installed and then powered off.
pub const WHILE_KEPT_OFF: &str = "kept-off-by-replace-node";
/// Asks for a new inspection. Metal3 removes it once that has begun.
pub const INSPECT: &str = "inspect.metal3.io";
/// Says which request of a run the host was last inspected for.
pub const INSPECTED_FOR: &str = "replace-node.dev/inspected-for";
pub const HOST_ANNOTATION: &str = "metal3.io/BareMetalHost";
pub const NODE_REUSE: &str = "infrastructure.cluster.x-k8s.io/node-reuse";

/// Who has claimed a host. From 1.14, Cluster API's provider names the Cluster itself on a free
/// host that it keeps for reuse.
pub fn consumer(raw: &Value) -> Option<String> {
    let reference = raw.at("/spec/consumerRef");
    let kept = reference["kind"] == "Cluster" && raw.at("/metadata/labels")[NODE_REUSE].is_string();
    reference.some_text("/name").filter(|_| !kept)
}

pub fn host(raw: &Value) -> Parsed<Host> {
    let meta = raw.meta();
    let (spec, status) = (raw.at("/spec"), raw.at("/status"));
    let state = match status.text("/provisioning/state") {
        "unmanaged" => HostState::Unmanaged,
        "" | "registering" => HostState::Registering,
        "available" | "ready" => HostState::Available,
        "provisioning" => HostState::Provisioning,
        "provisioned" => HostState::Provisioned,
        "externally provisioned" => HostState::ExternallyProvisioned,
        other => HostState::Other(other.into()),
    };
    // Each retry clears the type and the message; only the count persists.
    let count = status["errorCount"].as_u64().unwrap_or(0);
    let error = match status.some_text("/errorMessage") {
        Some(message) => Some(format!(
            "{}: {message} (error {count})",
            status.text("/errorType")
        )),
        None if count > 0 => Some(format!("retrying after error {count}")),
        None => None,
    };
    let hints = |holder: &Value| {
        Parsed::Ok(
            Some(holder.typed::<RootHints>("/rootDeviceHints")?).filter(|hints| !hints.is_empty()),
        )
    };
    // Any other host has the default there, which says nothing of its disks.
    let installed = state == HostState::Provisioned;
    Ok(Host {
        state,
        bmc_address: spec.some_text("/bmc/address"),
        bmc_secret: spec.some_text("/bmc/credentialsName"),
        bmc_insecure: spec.flag("/bmc/disableCertificateVerification"),
        boot_mac: spec.text("/bootMACAddress").parse().ok(),
        boot_mode: spec.text("/bootMode").parse().ok(),
        root: hints(spec)?,
        installed_root: hints(&status["provisioning"])?.filter(|_| installed),
        meta_data_secret: spec.some_text("/metaData/name"),
        architecture: spec.some_text("/architecture"),
        disable_power_off: spec.flag("/disablePowerOff"),
        has_raid: !spec["raid"].is_null(),
        has_firmware: !spec["firmware"].is_null(),
        paused: meta.annotations.contains_key(PAUSED),
        detach_has_options: meta
            .annotation(DETACHED)
            .is_some_and(|value| !value.is_empty()),
        network_secret: spec.some_text("/preprovisioningNetworkDataName"),
        consumer: consumer(raw),
        reuse: meta.labels.get(NODE_REUSE).cloned(),
        externally_provisioned: spec.flag("/externallyProvisioned"),
        cleans_disks: spec["automatedCleaningMode"] != "disabled",
        deploying: !spec.text("/customDeploy/method").is_empty()
            || !spec.text("/image/url").is_empty(),
        detach_asked: meta.annotations.contains_key(DETACHED),
        detached: status["operationalStatus"] == "detached",
        error,
        errors: count,
        inspection_failed: status["errorType"] == "inspection error",
        inspection_asked: meta
            .annotation(INSPECT)
            .is_some_and(|value| value != "disabled"),
        inspected: Time::parse(status.text("/operationHistory/inspect/end")),
        online: spec.flag("/online"),
        powered_on: status.flag("/poweredOn"),
        hardware: hardware(status.at("/hardware")),
        meta,
    })
}

/// Metal3 writes 0 for what it does not know.
fn number(raw: &Value, path: &str) -> Option<u64> {
    raw.at(path).as_u64().filter(|number| *number > 0)
}

/// Inspection also lists bonds and VLANs, which have no PCI IDs.
fn is_physical(nic: &&Value) -> bool {
    !nic.text("/model").trim().is_empty()
}

fn port(nic: &Value) -> InspectedPort {
    let id = |text: &str| text.trim_start_matches("0x").to_lowercase();
    InspectedPort {
        name: nic.text("/name").into(),
        ids: nic
            .text("/model")
            .split_whitespace()
            .map(id)
            .collect_tuple(),
        pci_address: nic.some_text("/pciAddress"),
        gigabits: number(nic, "/speedGbps"),
    }
}

fn hardware(raw: &Value) -> Hardware {
    let nics = raw.items("/nics");
    Hardware {
        hostname: raw.text("/hostname").into(),
        capacity: Capacity {
            architecture: raw.some_text("/cpu/arch"),
            cpus: number(raw, "/cpu/count").and_then(|count| count.try_into().ok()),
            memory_mib: number(raw, "/ramMebibytes"),
        },
        firmware: raw.some_text("/firmware/bios/version"),
        ports: nics
            .iter()
            .filter(is_physical)
            .unique_by(|nic| nic.text("/name"))
            .map(port)
            .collect(),
        model: raw.some_text("/systemVendor/productName"),
        nics: nics
            .iter()
            .map(|nic| Nic {
                name: nic.text("/name").into(),
                mac: nic.text("/mac").parse().ok(),
                address: ip(nic.text("/ip")),
            })
            .collect(),
        serial: raw.some_text("/systemVendor/serialNumber"),
        macs: nics
            .iter()
            .filter_map(|nic| nic.text("/mac").parse().ok())
            .collect(),
        addresses: nics.iter().filter_map(|nic| ip(nic.text("/ip"))).collect(),
        disks: raw
            .items("/storage")
            .iter()
            .map(Disk::from_inspection)
            .collect(),
    }
}

/// The host in `baremetalhost:///<namespace>/<host>[/<uid>]` or `metal3://<namespace>/<host>/<machine>`.
pub fn host_in_provider_id(id: &str) -> Option<HostName> {
    let path = id
        .strip_prefix("baremetalhost:///")
        .or(id.strip_prefix("metal3://"))?;
    path.split('/').nth(1)?.parse().ok()
}

/// The tool that would create this object again from Git, if there is one.
pub fn gitops_owner(meta: &Meta) -> Option<String> {
    let marks = [
        ("argocd.argoproj.io/tracking-id", "Argo CD application"),
        ("argocd.argoproj.io/instance", "Argo CD application"),
        ("app.kubernetes.io/instance", "Argo CD application"),
        (
            "apps.open-cluster-management.io/hosting-subscription",
            "ACM subscription",
        ),
        ("kustomize.toolkit.fluxcd.io/name", "Flux kustomization"),
    ];
    let marked = marks.iter().find_map(|(key, tool)| {
        let value = meta.annotations.get(*key).or(meta.labels.get(*key))?;
        Some(format!(
            "{tool} {}",
            value.split(':').next().unwrap_or(value)
        ))
    });
    marked.or_else(|| {
        let acm = ["AppliedManifestWork", "ClusterInstance"];
        let owner = meta
            .owners
            .iter()
            .find(|o| acm.contains(&o.kind.as_str()))?;
        Some(format!("ACM {} {}", owner.kind, owner.name))
    })
}

/// The annotations with which a run keeps the host off. An old Metal3 removes one of them by itself.
pub fn kept_off_by(host: &Host) -> Vec<&str> {
    let all = host.meta.annotations.iter();
    all.filter(|(key, value)| *key == KEPT_OFF || *value == WHILE_KEPT_OFF)
        .map(|(key, _)| key.as_str())
        .collect()
}

/// Whether the host is detached until someone attaches it. A rotation attaches its own hosts again.
pub fn stays_detached(host: &Host) -> bool {
    host.detach_asked && host.meta.annotation(ROTATING).is_none()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_state_is_shown_as_metal3_names_it() {
        for state in [
            "unmanaged",
            "registering",
            "available",
            "provisioning",
            "provisioned",
            "externally provisioned",
            "powering off before delete",
        ] {
            let raw = json!({"status": {"provisioning": {"state": state}}});
            assert_eq!(super::host(&raw).unwrap().state.to_string(), state);
        }
    }
}
