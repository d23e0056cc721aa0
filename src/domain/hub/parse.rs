//! Views of the hub's objects.

use serde_json::{Value, json};

use crate::domain::objects::{Parsed, Raw, ip, metal3};
use crate::model::{
    Agent, ClusterInstance, Disk, HostedMachine, HubHost, InfraEnv, NetworkConfig, NodePool,
    text_of,
};

const INSTANCE_PAUSED: &str = "clusterinstance.siteconfig.open-cluster-management.io/paused";

/// The hub gives a WWN with its extension, and Metal3 without it.
fn short_wwn(whole: &str) -> &str {
    whole
        .get(..18)
        .filter(|_| whole.starts_with("0x"))
        .unwrap_or(whole)
}

pub fn host(raw: &Value) -> Parsed<HubHost> {
    let mut host = metal3::host(raw)?;
    if let Some(root) = &mut host.root
        && let Some(whole) = root.wwn.take_if(|wwn| short_wwn(wwn) != wwn)
    {
        root.wwn_with_extension = Some(whole);
    }
    let metadata = json!({"labels": host.meta.labels, "annotations": host.meta.annotations, "ownerReferences": raw.items("/metadata/ownerReferences")});
    Ok(HubHost {
        manifest: json!({"metadata": metadata, "spec": raw["spec"]}),
        host,
    })
}

/// The message of a condition that is false.
fn unmet(raw: &Value, condition: &str) -> Option<String> {
    let own = raw.condition(condition);
    (own["status"] == "False").then(|| {
        own.some_text("/message")
            .unwrap_or(format!("{condition} is False"))
    })
}

fn disk(raw: &Value) -> Disk {
    let wwn = text_of(&raw["wwn"]);
    Disk::from_inspection(&json!({
        "name": raw["path"],
        "alternateNames": Vec::from_iter(text_of(&raw["byPath"])),
        "serialNumber": raw["serial"],
        "wwn": wwn.as_deref().map(short_wwn),
        "wwnWithExtension": wwn,
        "hctl": raw["hctl"],
        "model": raw["model"],
        "vendor": raw["vendor"],
        "sizeBytes": raw["sizeBytes"],
        "rotational": raw["driveType"] == "HDD",
    }))
}

pub fn agent(raw: &Value) -> Parsed<Agent> {
    let (meta, inventory) = (raw.meta(), raw.at("/status/inventory"));
    let nics = inventory.items("/interfaces");
    let with_lengths = nics.iter().flat_map(|nic| {
        nic.items("/ipV4Addresses")
            .iter()
            .chain(nic.items("/ipV6Addresses"))
    });
    let (cluster, installed) = (
        raw.some_text("/spec/clusterDeploymentName/name"),
        raw.condition("Installed"),
    );
    let is_free =
        cluster.is_none() && !meta.labels.contains_key("agentMachineRef") && !meta.deleting;
    Ok(Agent {
        hostname: raw
            .some_text("/spec/hostname")
            .unwrap_or(inventory.text("/hostname").into()),
        model: inventory.text("/systemVendor/productName").into(),
        macs: nics
            .iter()
            .filter_map(|nic| nic.text("/macAddress").parse().ok())
            .collect(),
        addresses: with_lengths
            .filter_map(|own| ip(own.as_str()?.split('/').next()?))
            .collect(),
        disks: inventory
            .items("/disks")
            .iter()
            .filter(|own| own["driveType"] != "ODD")
            .map(disk)
            .collect(),
        is_spare: is_free
            && raw.flag("/spec/approved")
            && raw.is("Connected")
            && raw.is("Validated"),
        lacks_disk: raw.text("/spec/installation_disk_id") == "/dev/not-found-by-hints",
        stage: raw.text("/status/progress/currentStage").into(),
        obstacle: ["SpecSynced", "Connected", "Validated", "RequirementsMet"]
            .iter()
            .find_map(|condition| unmet(raw, condition)),
        failure: (installed["reason"] == "InstallationFailed")
            .then(|| installed.text("/message").into()),
        cluster,
        meta,
    })
}

pub fn infra_env(raw: &Value) -> Parsed<InfraEnv> {
    Ok(InfraEnv {
        meta: raw.meta(),
        cluster: raw.some_text("/spec/clusterRef/name"),
        network_labels: raw.strings("/spec/nmStateConfigLabelSelector/matchLabels"),
        obstacle: unmet(raw, "ImageCreated"),
    })
}

pub fn network(raw: &Value) -> Parsed<NetworkConfig> {
    let nic = |own: &Value| {
        Some((
            own.some_text("/name")?,
            own.text("/macAddress").parse().ok()?,
        ))
    };
    Ok(NetworkConfig {
        meta: raw.meta(),
        config: raw.at("/spec/config").clone(),
        nics: raw
            .items("/spec/interfaces")
            .iter()
            .filter_map(nic)
            .collect(),
    })
}

pub fn instance(raw: &Value) -> Parsed<ClusterInstance> {
    let meta = raw.meta();
    let paused = meta
        .annotation(INSTANCE_PAUSED)
        .map(|_| format!("it has the annotation {INSTANCE_PAUSED}"));
    let unprovisioned =
        (!raw.is("Provisioned")).then(|| "its condition Provisioned is not True".into());
    Ok(ClusterInstance {
        entries: raw.items("/spec/nodes").to_vec(),
        obstacle: paused.or(unprovisioned),
        meta,
    })
}

pub fn node_pool(raw: &Value) -> Parsed<NodePool> {
    Ok(NodePool {
        meta: raw.meta(),
        selector: raw.typed("/spec/platform/agent/agentLabelSelector")?,
        auto_repair: raw.flag("/spec/management/autoRepair"),
        is_paused: raw
            .some_text("/spec/pausedUntil")
            .is_some_and(|until| until != "false"),
    })
}

pub fn hosted_machine(raw: &Value, agent_machines: &[Value]) -> HostedMachine {
    let meta = raw.meta();
    let own = agent_machines
        .iter()
        .find(|own| own.at("/metadata/name") == raw.at("/spec/infrastructureRef/name"));
    let annotated = meta
        .annotation("hypershift.openshift.io/nodePool")
        .and_then(|own| own.rsplit('/').next());
    let labelled = ["deployment-name", "set-name"]
        .iter()
        .find_map(|key| meta.labels.get(&format!("cluster.x-k8s.io/{key}")));
    HostedMachine {
        pool: annotated
            .or(labelled.map(String::as_str))
            .unwrap_or_default()
            .into(),
        node: raw.text("/status/nodeRef/name").parse().ok(),
        agent: own.and_then(|own| own.some_text("/status/agentRef/name")),
        meta,
    }
}

/// The repository and the path of an Argo CD application, without any login in the address.
pub fn repository(application: &Value) -> Option<String> {
    let source = application
        .items("/spec/sources")
        .first()
        .unwrap_or(application.at("/spec/source"));
    let url = source.some_text("/repoURL")?;
    let url = match url.split_once("://") {
        Some((scheme, rest)) => format!("{scheme}://{}", rest.rsplit('@').next()?),
        None => url,
    };
    let path = source
        .some_text("/path")
        .map(|path| format!(", path {path}"));
    text_of(&json!(url + &path.unwrap_or_default()))
}
