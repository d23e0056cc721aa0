//! Custom resource definitions: the lab's own, or upstream's where a folder has them.
//!
//! They are in etcd before the API server starts, as on an installed cluster. Creating them
//! through the API would be a large part of a lab's start.

use crate::{
    api, capi,
    control_plane::Site,
    etcd, hub,
    object::{Object, condition, unset},
    options::Optional,
    pki,
    world::Lab,
};
use anyhow::{Context, Result};
use serde_json::{Value, json};
use std::{fs, path::Path};

const STORED_UNDER: &str = "apiextensions.k8s.io/customresourcedefinitions";
/// The API server delays a create for a kind that is less than five seconds old.
const INSTALLED: &str = "2024-01-01T00:00:00Z";

const OWN: [&str; 3] = [
    include_str!("../../../fixtures/crds/baremetalhost.yaml"),
    include_str!("../../../fixtures/crds/machine.yaml"),
    include_str!("../../../fixtures/crds/schemaless.yaml"),
];

const OPTIONAL: &str = include_str!("../../../fixtures/crds/optional.yaml");
const CLUSTER_API: &str = include_str!("../../../fixtures/crds/cluster-api.yaml");
const RUFIO: &str = include_str!("../../crds/rufio.yaml");
const HUB: &str = include_str!("../../../fixtures/crds/hub.yaml");

pub async fn install_on_hub(lab: Lab) -> Result<()> {
    if lab.options.is_managed_apart() {
        return install_at(lab, Site::Hub).await;
    }
    let mut documents = Vec::new();
    if let Some(dir) = &lab.options.crds {
        let capi = lab.options.is_hosted().then_some("capi");
        for folder in ["hub", "metal3/newest"].into_iter().chain(capi) {
            documents.extend(read(&dir.join(folder))?);
        }
    }
    let own = [OWN[0], HUB, CLUSTER_API]
        .into_iter()
        .flat_map(|file| file.split("\n---\n"));
    let kinds = hub::kinds::watched(lab);
    // The largest upstream CRDs take long to parse.
    let is_served = |document: &&str| {
        kinds
            .iter()
            .any(|kind| document.contains(&format!("name: {}.{}", kind.plural, kind.group())))
    };
    let documents = documents
        .iter()
        .map(String::as_str)
        .chain(own)
        .filter(is_served);
    store(lab, Site::Hub, served(lab, documents, Some(&kinds))?).await
}

async fn store(lab: Lab, site: Site, crds: Vec<Value>) -> Result<()> {
    let entry = |crd: Value| {
        let key = format!("{STORED_UNDER}/{}", crd.name());
        (key, established(crd).to_string().into_bytes())
    };
    etcd::keys::write(lab, site, crds.into_iter().map(entry).collect()).await
}

pub async fn install(lab: Lab) -> Result<()> {
    if lab.options.is_managed_apart() {
        // A workload cluster has none. This waits for etcd's leader all the same.
        return etcd::keys::write(lab, Site::Cluster, vec![("lab".into(), Vec::new())]).await;
    }
    install_at(lab, Site::Cluster).await
}

async fn install_at(lab: Lab, site: Site) -> Result<()> {
    let mut documents = Vec::new();
    if let Some(dir) = &lab.options.crds {
        let metal3 = if lab.since(11) {
            "metal3/newest"
        } else {
            "metal3/release-4.10"
        };
        let platform = if lab.is_openshift() {
            "openshift"
        } else {
            "capi"
        };
        documents.extend(read(&dir.join(metal3))?);
        documents.extend(read(&dir.join(platform))?);
        if lab.options.storage.is_some() {
            documents.extend(read(&dir.join("storage"))?);
        }
        anyhow::ensure!(
            !documents.is_empty(),
            "{} has no CRDs in {metal3} or {platform}",
            dir.display()
        );
    }
    let optional = lab.options.storage.is_some()
        || lab.options.vms
        || lab.options.replay.is_some()
        || lab.options.fencing_pair
        || lab.options.hub;
    let own = OWN
        .into_iter()
        .chain(
            [CLUSTER_API, RUFIO]
                .into_iter()
                .filter(|_| !lab.is_openshift()),
        )
        .chain(optional.then_some(OPTIONAL));
    let own = own.flat_map(|file| file.split("\n---\n"));
    let only = (!lab.is_openshift()).then(|| capi::served(lab));
    let mut crds = served(
        lab,
        documents.iter().map(String::as_str).chain(own),
        only.as_deref(),
    )?;
    if lab.options.is_hosted() {
        let absent = [
            "metal3.io",
            api::MACHINE.group(),
            api::POOL.group(),
            api::AUTOSCALER.group(),
        ];
        crds.retain(|crd| !absent.contains(&crd.text("spec.group")));
    }
    // cluster-baremetal-operator, `manifests/`: each belongs to the capability.
    if !lab.options.plays(Optional::BaremetalCapability) {
        crds.retain(|crd| crd.text("spec.group") != "metal3.io");
    }
    store(lab, site, crds).await
}

fn read(dir: &Path) -> Result<Vec<String>> {
    let paths = fs::read_dir(dir)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    paths
        .filter(|path| {
            path.extension()
                .is_some_and(|extension| extension == "yaml")
        })
        .map(|path| {
            fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
        })
        .collect()
}

/// Most of an upstream CRD is prose, which the API server would decode and keep.
fn drop_descriptions(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            fields.retain(|name, value| name != "description" || !value.is_string());
            fields.values_mut().for_each(drop_descriptions);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_descriptions),
        _ => {}
    }
}

/// The CRD with the version of one of `kinds`, if it is among them. With no conversion webhook, a kind can
/// have only one version.
fn narrowed(kinds: &[api::Kind], mut crd: Value) -> Result<Option<Value>> {
    let named = |kind: &&api::Kind| format!("{}.{}", kind.plural, kind.group()) == crd.name();
    let Some(kind) = kinds.iter().find(named) else {
        return Ok(None);
    };
    let (_, wanted) = kind.api_version.split_once('/').unwrap_or_default();
    let versions = crd.items("spec.versions");
    let version = versions.iter().find(|version| version["name"] == wanted);
    let mut version = version
        .or(versions.first())
        .context("a CRD has no version")?
        .clone();
    (version["name"], version["served"], version["storage"]) =
        (json!(wanted), json!(true), json!(true));
    version["deprecated"] = json!(false);
    unset(&mut version, "deprecationWarning");
    crd["spec"]["versions"] = json!([version]);
    Ok(Some(crd))
}

/// Those that the cluster has. Of two with one name, the first counts.
fn served<'a>(
    lab: Lab,
    documents: impl Iterator<Item = &'a str>,
    only: Option<&[api::Kind]>,
) -> Result<Vec<Value>> {
    let too_new = |document: &&str| {
        !lab.since(12)
            && ["name: hardwaredata.", "name: controlplanemachinesets."]
                .iter()
                .any(|name| document.contains(name))
    };
    let mut wanted: Vec<Value> = Vec::new();
    for document in documents.filter(|document| !too_new(document)) {
        let mut crd: Value = serde_saphyr::from_str(document).context("reading a CRD")?;
        if wanted.iter().any(|earlier| earlier.name() == crd.name()) {
            continue;
        }
        drop_descriptions(&mut crd);
        wanted.extend(match only {
            None => Some(crd),
            Some(kinds) => narrowed(kinds, crd)?,
        });
    }
    Ok(wanted)
}

/// The CRD as the API server leaves it once it serves the kind
/// (apiextensions-apiserver, `pkg/controller/status` and `pkg/controller/establish`).
fn established(mut crd: Value) -> Value {
    let kind = crd.text("spec.names.kind").to_owned();
    for (name, default) in [
        ("singular", kind.to_lowercase()),
        ("listKind", kind + "List"),
    ] {
        if !crd["spec"]["names"].has(name) {
            crd["spec"]["names"][name] = json!(default);
        }
    }
    let conditions = [
        ("NamesAccepted", "NoConflicts", "no conflicts found"),
        (
            "Established",
            "InitialNamesAccepted",
            "the initial names have been accepted",
        ),
    ]
    .map(|(kind, reason, message)| {
        let mut holds = condition(kind, true, reason, message);
        holds["lastTransitionTime"] = json!(INSTALLED);
        holds
    });
    crd["status"] = json!({"acceptedNames": crd["spec"]["names"], "conditions": conditions});
    crd["metadata"]["uid"] = json!(pki::uuid());
    crd["metadata"]["generation"] = json!(1);
    crd["metadata"]["creationTimestamp"] = json!(INSTALLED);
    crd
}
