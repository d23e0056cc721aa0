//! The permissions that every run of a job needs. A plan adds those of its own objects.

use crate::domain::etcd::kubeadm;
use crate::domain::node::csr_rules::{CLIENT_SIGNER, SERVING_SIGNER};
use crate::domain::objects::{ETCD_NAMESPACE, HOSTS_NAMESPACE};
use crate::model::{Job, Kind, Need, Role, Scope, Version};

const OWN: &[&str] = &["create", "update", "delete"];

/// For a job that we carry out ourselves, on a node of this role.
pub fn needs(job: Job, role: Role, version: Version) -> Vec<Need> {
    let mut needs = vec![
        Need::new(OWN, Kind::ConfigMap, HOSTS_NAMESPACE),
        Need::new(OWN, Kind::Secret, HOSTS_NAMESPACE),
    ];
    if job == Job::RebuildStorage {
        return needs;
    }
    if job == Job::Maintain {
        needs.extend([
            Need::new(&["get", "patch"], Kind::BareMetalHost, HOSTS_NAMESPACE),
            Need::new(&["patch"], Kind::MachineHealthCheck, HOSTS_NAMESPACE),
            Need::new(&["get", "patch"], Kind::Node, ""),
            Need::new(&["create"], Kind::Pod, "").on("eviction"),
        ]);
        return needs;
    }
    if role.runs_etcd() {
        needs.extend(backup_needs(version, &Scope::MachineApi));
        needs.extend([
            Need::new(&["patch"], Kind::Etcd, ""),
            Need::new(&["delete"], Kind::Secret, ETCD_NAMESPACE),
            Need::new(&["get"], Kind::ConfigMap, ETCD_NAMESPACE),
        ]);
    }
    if job != Job::RepairEtcd {
        needs.extend([
            Need::new(
                &["get", "create", "patch", "delete"],
                Kind::BareMetalHost,
                HOSTS_NAMESPACE,
            ),
            Need::new(
                &["get", "create", "patch", "delete"],
                Kind::Machine,
                HOSTS_NAMESPACE,
            ),
            Need::new(&["patch"], Kind::MachineSet, HOSTS_NAMESPACE),
            Need::new(&["patch"], Kind::MachineHealthCheck, HOSTS_NAMESPACE),
            Need::new(&["get", "patch", "delete"], Kind::Node, ""),
            Need::new(&["delete"], Kind::Pod, ""),
            Need::new(&["create"], Kind::Pod, "").on("eviction"),
            Need::new(&["list"], Kind::VolumeAttachment, ""),
        ]);
    }
    if job == Job::Replace {
        needs.extend([
            Need::new(&["get", "list"], Kind::CertificateSigningRequest, ""),
            Need::new(&["patch"], Kind::CertificateSigningRequest, "").on("approval"),
        ]);
        needs.extend(
            [CLIENT_SIGNER, SERVING_SIGNER]
                .map(|signer| Need::new(&["approve"], Kind::Signer, "").named(signer)),
        );
    }
    needs
}

pub fn backup_needs(version: Version, scope: &Scope) -> Vec<Need> {
    if let Scope::ClusterApi { namespace, .. } = scope {
        return kubeadm::backup_needs(version, namespace);
    }
    vec![
        Need::new(&["get"], Kind::Secret, ETCD_NAMESPACE).named("etcd-client"),
        Need::new(&["create", "delete"], Kind::Pod, ETCD_NAMESPACE),
        Need::stream("exec", ETCD_NAMESPACE, version),
        Need::stream("portforward", ETCD_NAMESPACE, version),
    ]
}

/// For a job that a pool's controller carries out, whose journal is in the namespace `home`.
pub fn pool_needs(job: Job, home: &str) -> Vec<Need> {
    let mut needs = vec![
        Need::new(OWN, Kind::ConfigMap, home),
        Need::new(&["get", "list", "create", "delete"], Kind::Secret, home),
        Need::new(&["get", "patch"], Kind::Node, ""),
    ];
    needs.extend((job != Job::Add).then(|| Need::new(&["create"], Kind::Pod, "").on("eviction")));
    needs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn from_4_22_a_stream_to_a_pod_needs_create_as_well_as_get() {
        for subresource in ["exec", "portforward"] {
            let verbs = |minor| {
                let all = needs(Job::Replace, Role::Master, Version(4, minor));
                all.iter()
                    .find(|need| need.subresource == subresource)
                    .unwrap()
                    .verbs
            };
            assert_eq!(
                (verbs(21), verbs(22)),
                (&["get"][..], &["get", "create"][..])
            );
        }
    }
}
