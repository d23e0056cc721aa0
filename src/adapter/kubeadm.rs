//! What Cluster API keeps of a kubeadm control plane: its object, and its certificate authorities.

use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair, KeyUsagePurpose};
use serde_json::Value;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use super::cluster::Cluster;
use crate::domain::objects::Raw;
use crate::domain::pool::control_plane::has_external_etcd;
use crate::model::{Kind, Scope};

pub struct Kubeadm<'a> {
    cluster: &'a Cluster,
    pub namespace: &'a str,
    pub name: &'a str,
}

/// KubeadmControlPlane signs itself a client certificate in the same way. Its key stays in memory.
fn client_identity(authority: &str, key: &str) -> Result<Identity, rcgen::Error> {
    let issuer = Issuer::from_ca_cert_pem(authority, KeyPair::from_pem(key)?)?;
    let (own, mut params) = (KeyPair::generate()?, CertificateParams::default());
    params
        .distinguished_name
        .push(DnType::CommonName, "replace-node");
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    Ok(Identity::from_pem(
        params.signed_by(&own, &issuer)?.pem(),
        own.serialize_pem(),
    ))
}

impl<'a> Kubeadm<'a> {
    /// `None` unless Cluster API has the cluster.
    pub fn of(cluster: &'a Cluster, scope: Option<&'a Scope>) -> Option<Self> {
        match scope? {
            Scope::ClusterApi {
                namespace,
                cluster: name,
            } => Some(Self {
                cluster,
                namespace,
                name,
            }),
            Scope::MachineApi | Scope::Unmanaged => None,
        }
    }

    /// `None` if the cluster has another kind of control plane.
    pub async fn control_plane(&self) -> Result<Option<Value>, String> {
        let own = self
            .cluster
            .cluster_api_cluster(self.namespace, self.name)
            .await
            .map_err(|error| self.cluster.of_management(error).to_string())?;
        let (reference, kind) = (own.at("/spec/controlPlaneRef"), Kind::KubeadmControlPlane);
        match reference["kind"] == kind.to_string() {
            true => self.existing(kind, reference.text("/name")).await.map(Some),
            false => Ok(None),
        }
    }

    /// An object beside the Cluster.
    pub async fn existing(&self, kind: Kind, name: &str) -> Result<Value, String> {
        let found = self
            .cluster
            .management()
            .get(kind, self.namespace, name)
            .await;
        found
            .map_err(|error| self.cluster.of_management(error).to_string())?
            .ok_or_else(|| format!("{kind} {}/{name} does not exist", self.namespace))
    }

    /// The Secret of one authority, such as `etcd`.
    pub async fn authority(&self, purpose: &str) -> Result<Value, String> {
        self.existing(Kind::Secret, &format!("{}-{purpose}", self.name))
            .await
    }

    /// `None` unless a KubeadmControlPlane runs etcd on its own nodes.
    pub async fn etcd_tls(&self) -> Result<Option<ClientTlsConfig>, String> {
        let (control_plane, secret) = tokio::join!(self.control_plane(), self.authority("etcd"));
        if control_plane?.is_none_or(|raw| has_external_etcd(&raw)) {
            return Ok(None);
        }
        let (secret, unfit) = (secret?, |why: String| {
            format!("Secret {}-etcd cannot be used: {why}", self.name)
        });
        let text = |key| {
            let bytes = secret
                .base64(&format!("/data/{key}"))
                .filter(|bytes| !bytes.is_empty());
            bytes
                .and_then(|bytes| String::from_utf8(bytes).ok())
                .ok_or_else(|| unfit(format!("it has no {key}")))
        };
        let authority = text("tls.crt")?;
        let identity = client_identity(&authority, &text("tls.key")?)
            .map_err(|error| unfit(error.to_string()))?;
        Ok(Some(
            ClientTlsConfig::new()
                .ca_certificate(Certificate::from_pem(authority))
                .identity(identity),
        ))
    }
}
