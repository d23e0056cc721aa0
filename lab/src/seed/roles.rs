//! Kubernetes' built-in roles, kept from one lab to the next.
//!
//! An API server on an empty etcd creates some 130 of these objects, one by one. On an installed
//! cluster it finds them and only compares them, which is much quicker.

use crate::{control_plane::Site, etcd, pki, world::Lab};
use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use std::{collections::BTreeMap, fs, os::unix::fs::MetadataExt, path::PathBuf};

const KINDS: [&str; 4] = [
    "clusterroles/",
    "clusterrolebindings/",
    "roles/",
    "rolebindings/",
];

/// Another build of the API server may have other roles.
fn file(lab: Lab) -> Result<PathBuf> {
    let server = fs::metadata(lab.tools.join("kube-apiserver"))?;
    let name = format!("roles-{}-{}.json", server.len(), server.mtime());
    Ok(lab.tools.join(name))
}

/// Writes the kept roles to etcd, and says whether there were any.
pub async fn restore(lab: Lab, site: Site) -> Result<bool> {
    let Ok(text) = fs::read(file(lab)?) else {
        return Ok(false);
    };
    let kept: BTreeMap<String, String> = serde_json::from_slice(&text)?;
    let decoded = |(key, value)| Ok((key, STANDARD.decode(value)?));
    etcd::keys::write(
        lab,
        site,
        kept.into_iter().map(decoded).collect::<Result<_>>()?,
    )
    .await?;
    Ok(true)
}

/// Keeps what the API server has created. No role of the lab's own may exist yet.
pub async fn keep(lab: Lab) -> Result<()> {
    let mut kept = BTreeMap::new();
    for kind in KINDS {
        let stored = etcd::keys::read(lab, kind).await?.into_iter();
        kept.extend(stored.map(|(key, value)| (key, STANDARD.encode(value))));
    }
    // Other labs are starting too, and must not read half a file.
    let draft = file(lab)?.with_extension(pki::hex(8));
    fs::write(&draft, serde_json::to_vec(&kept)?)?;
    Ok(fs::rename(draft, file(lab)?)?)
}
