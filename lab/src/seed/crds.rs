//! Custom resource definitions: the lab's own, or upstream's where a folder has them.

use super::patiently;
use crate::{
    api, capi,
    object::{Object, unset},
    reconcile::pause,
    world::Lab,
};
use anyhow::{Context, Result};
use serde_json::{Value, json};
use std::{fs, path::Path};

const OWN: [&str; 3] = [
    include_str!("../../../fixtures/crds/baremetalhost.yaml"),
    include_str!("../../../fixtures/crds/machine.yaml"),
    include_str!("../../../fixtures/crds/schemaless.yaml"),
];

const OPTIONAL: &str = include_str!("../../../fixtures/crds/optional.yaml");
const CLUSTER_API: &str = include_str!("../../../fixtures/crds/cluster-api.yaml");

pub async fn install(lab: Lab) -> Result<()> {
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
        .chain((!lab.is_openshift()).then_some(CLUSTER_API))
        .chain(optional.then_some(OPTIONAL));
    let own = own.flat_map(|file| file.split("\n---\n"));
    create(lab, documents.iter().map(String::as_str).chain(own)).await?;
    // The controller manager finds kinds through discovery, which follows establishment.
    let path = api::CRD.path("");
    while !patiently(|| lab.api.get(&path))
        .await?
        .items("items")
        .iter()
        .all(|crd| crd.is("Established"))
    {
        pause(100).await;
    }
    Ok(())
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

/// Most of an upstream CRD is prose, which the API server would encode again at each write.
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

/// The CRD as a Cluster API lab serves it, if it does. With no conversion webhook, a kind can
/// have only one version.
fn for_cluster_api(lab: Lab, mut crd: Value) -> Result<Option<Value>> {
    let named = |kind: &api::Kind| format!("{}.{}", kind.plural, kind.group()) == crd.name();
    let Some(kind) = capi::served(lab).into_iter().find(named) else {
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

/// Creates those that the cluster has. Of two with one name, the first counts.
async fn create(lab: Lab, documents: impl Iterator<Item = &str>) -> Result<()> {
    let too_new = |document: &&str| {
        !lab.since(12)
            && ["name: hardwaredata.", "name: controlplanemachinesets."]
                .iter()
                .any(|name| document.contains(name))
    };
    let post = |crd: &Value| {
        let request = lab
            .api
            .request(reqwest::Method::POST, &api::CRD.path(""))
            .json(crd);
        async move {
            api::tolerate(
                409,
                lab.api
                    .send(request.timeout(std::time::Duration::from_secs(60)))
                    .await,
            )
        }
    };
    let mut wanted: Vec<Value> = Vec::new();
    for document in documents.filter(|document| !too_new(document)) {
        let mut crd: Value = serde_saphyr::from_str(document).context("reading a CRD")?;
        if wanted.iter().any(|earlier| earlier.name() == crd.name()) {
            continue;
        }
        drop_descriptions(&mut crd);
        wanted.extend(match lab.is_openshift() {
            true => Some(crd),
            false => for_cluster_api(lab, crd)?,
        });
    }
    let creations = wanted.iter().map(|crd| patiently(move || post(crd)));
    futures::future::try_join_all(creations).await.map(drop)
}
