//! Custom resource definitions: the lab's own, or upstream's where a folder has them.

use super::patiently;
use crate::{api, object::Object, reconcile::pause, world::Lab};
use anyhow::{Context, Result};
use std::{fs, path::Path};

const OWN: [&str; 3] = [
    include_str!("../../../fixtures/crds/baremetalhost.yaml"),
    include_str!("../../../fixtures/crds/machine.yaml"),
    include_str!("../../../fixtures/crds/schemaless.yaml"),
];

pub async fn install(lab: Lab) -> Result<()> {
    if let Some(dir) = &lab.options.crds {
        let metal3 = if lab.since(11) {
            "metal3/newest"
        } else {
            "metal3/release-4.10"
        };
        let mut documents = read(&dir.join(metal3))?;
        documents.extend(read(&dir.join("openshift"))?);
        anyhow::ensure!(
            !documents.is_empty(),
            "{} has no CRDs in {metal3} or openshift",
            dir.display()
        );
        create(lab, documents.iter().map(String::as_str)).await?;
    }
    create(lab, OWN.iter().flat_map(|file| file.split("\n---\n"))).await?;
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

/// Creates those that the release has and that do not exist yet.
async fn create(lab: Lab, documents: impl Iterator<Item = &str>) -> Result<()> {
    let too_new = |document: &&str| {
        !lab.since(12)
            && ["name: hardwaredata.", "name: controlplanemachinesets."]
                .iter()
                .any(|name| document.contains(name))
    };
    let post = |document: &str| {
        let request = lab.api.request(reqwest::Method::POST, &api::CRD.path(""));
        let request = request
            .header("content-type", "application/yaml")
            .body(document.to_owned());
        async move {
            api::tolerate(
                409,
                lab.api
                    .send(request.timeout(std::time::Duration::from_secs(60)))
                    .await,
            )
        }
    };
    let creations = documents
        .filter(|document| !too_new(document))
        .map(|document| patiently(move || post(document)));
    futures::future::try_join_all(creations).await.map(drop)
}
