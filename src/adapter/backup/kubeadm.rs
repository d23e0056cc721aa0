//! What a restore of kubeadm's etcd needs beside the snapshot. All of it comes from the API servers,
//! so no pod is started on a node.

use futures::future::try_join_all;
use itertools::Itertools;

use super::checksum::sha256;
use crate::adapter::kubeadm::Kubeadm;
use crate::adapter::{Cluster, tarball};
use crate::domain::objects::{Raw, SYSTEM_NAMESPACE};
use crate::domain::pool::control_plane::file_secrets;
use crate::model::{BackupOrigin, Kind, Time};

/// Each Secret's purpose, and the names that kubeadm gives its two files in `/etc/kubernetes`.
const AUTHORITIES: [(&str, &str, &str); 4] = [
    ("ca", "pki/ca.crt", "pki/ca.key"),
    ("etcd", ETCD_AUTHORITY, "pki/etcd/ca.key"),
    ("proxy", "pki/front-proxy-ca.crt", "pki/front-proxy-ca.key"),
    ("sa", "pki/sa.pub", "pki/sa.key"),
];
const ETCD_AUTHORITY: &str = "pki/etcd/ca.crt";

type File = (String, Vec<u8>);

async fn authorities(kubeadm: &Kubeadm<'_>) -> Result<Vec<File>, String> {
    let read = async |(purpose, certificate, key): (&str, &str, &str)| {
        let secret = kubeadm.authority(purpose).await?;
        // An authority that is outside the cluster has no key here.
        let file = |path: &str, key| {
            Some((
                path.into(),
                secret.base64(key).filter(|own| !own.is_empty())?,
            ))
        };
        Ok::<_, String>([
            file(certificate, "/data/tls.crt"),
            file(key, "/data/tls.key"),
        ])
    };
    Ok(try_join_all(AUTHORITIES.map(read))
        .await?
        .into_iter()
        .flatten()
        .flatten()
        .collect())
}

/// The KubeadmControlPlane, and the Secrets of the files that it writes, such as the encryption keys.
async fn control_plane(kubeadm: &Kubeadm<'_>) -> Result<Vec<File>, String> {
    let own = kubeadm
        .control_plane()
        .await?
        .ok_or("the cluster has no KubeadmControlPlane")?;
    let read = async |name: String| {
        let secret = kubeadm.existing(Kind::Secret, &name).await?;
        Ok::<_, String>((
            format!("secrets/{name}.json"),
            format!("{secret:#}\n").into(),
        ))
    };
    let mut files = try_join_all(file_secrets(&own).unique().map(read)).await?;
    files.push((
        "kubeadmcontrolplane.json".into(),
        format!("{own:#}\n").into(),
    ));
    Ok(files)
}

/// The archive, and the cluster that it is of.
pub async fn archive(
    cluster: &Cluster,
    kubeadm: &Kubeadm<'_>,
    now: Time,
) -> Result<(Vec<u8>, BackupOrigin), String> {
    let from_cluster = async {
        let read = tokio::try_join!(
            cluster.get(Kind::ConfigMap, SYSTEM_NAMESPACE, "kubeadm-config"),
            cluster.raw("/version")
        );
        read.map_err(|error| error.to_string())
    };
    let (mut files, written, (configuration, version)) =
        tokio::try_join!(authorities(kubeadm), control_plane(kubeadm), from_cluster)?;
    files.extend(written);
    let configuration = configuration.and_then(|raw| raw.some_text("/data/ClusterConfiguration"));
    files.extend(configuration.map(|text| ("kubeadm-config.yaml".into(), text.into())));
    // Unlike its address or its Cluster's UID, these stay the same for the life of the cluster.
    // Several clusters may have been given one authority.
    let authority = files.iter().find(|(path, _)| path == ETCD_AUTHORITY);
    let known_by = [
        kubeadm.namespace.as_bytes(),
        kubeadm.name.as_bytes(),
        authority.map_or(&[], |(_, content)| content),
    ];
    let origin = BackupOrigin {
        id: sha256(&known_by.join(&b'/')).chars().take(32).collect(),
        name: kubeadm.name.into(),
        api_url: cluster.server().into(),
        version: version.text("/gitVersion").trim_start_matches('v').into(),
    };
    Ok((
        tarball::pack(files, now).map_err(|error| error.to_string())?,
        origin,
    ))
}
