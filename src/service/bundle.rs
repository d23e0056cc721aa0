//! The cluster's side of a support bundle. No Secret is read, and of other objects only the parts
//! that cannot hold one are kept.

use futures::future::join_all;
use itertools::Itertools;
use serde_json::{Value, json};

use super::context::Service;
use crate::adapter::read::pods_on;
use crate::adapter::{ApiError, Query};
use crate::domain::objects::{ETCD_NAMESPACE, HOSTS_NAMESPACE, KNOWN_DOMAINS, resource};
use crate::model::{Kind, Plan, Scope};

const WITHHELD: &str = "<withheld>";

/// Takes `user:password@` and the query, which may hold a token, out of each URL in `value`.
fn withhold_logins(value: &mut Value) {
    match value {
        Value::String(text) if text.contains("://") => {
            let word = |word: &str| {
                let Some((scheme, rest)) = word.split_once("://") else {
                    return word.into();
                };
                let (login, rest) = rest
                    .rsplit_once('@')
                    .map_or((String::new(), rest), |(_, rest)| {
                        (format!("{WITHHELD}@"), rest)
                    });
                let (place, query) = rest
                    .split_once('?')
                    .map_or((rest, String::new()), |(place, _)| {
                        (place, format!("?{WITHHELD}"))
                    });
                format!("{scheme}://{login}{place}{query}")
            };
            *text = text.split(' ').map(word).join(" ");
        }
        Value::Array(items) => items.iter_mut().for_each(withhold_logins),
        Value::Object(fields) => fields.values_mut().for_each(withhold_logins),
        _ => {}
    }
}

fn shareable(kind: Kind, raw: &Value) -> Value {
    let mut object = raw.clone();
    for pointer in [
        "/metadata/managedFields",
        "/status/images",
        "/spec/observedConfig",
    ] {
        object.pointer_mut(pointer).map(Value::take);
    }
    // A pod's arguments and variables may be passwords.
    if kind == Kind::Pod {
        object["spec"] = json!({"nodeName": raw["spec"]["nodeName"]});
        for list in ["/status/containerStatuses", "/status/initContainerStatuses"] {
            for status in object
                .pointer_mut(list)
                .and_then(Value::as_array_mut)
                .into_iter()
                .flatten()
            {
                for message in ["/state/terminated/message", "/lastState/terminated/message"] {
                    status.pointer_mut(message).map(Value::take);
                }
            }
        }
    }
    let annotations = object
        .pointer_mut("/metadata/annotations")
        .and_then(Value::as_object_mut);
    for (key, value) in annotations.into_iter().flatten() {
        let domain = key.split_once('/').map_or("", |(domain, _)| domain);
        // The Assisted Installer's annotations hold whole Ignition files.
        if kind == Kind::Pod
            || domain.contains("agent-install")
            || !KNOWN_DOMAINS.iter().any(|known| domain.ends_with(known))
        {
            *value = WITHHELD.into();
        }
    }
    withhold_logins(&mut object);
    object
}

impl Service {
    /// The objects that a run on `nodes` involves, by file name. Each kind fails by itself.
    pub async fn involved(&self, plan: Option<&Plan>) -> Vec<(String, Result<Vec<Value>, String>)> {
        use Kind::*;
        let mut queries: Vec<(String, Query)> = Vec::new();
        let mut add = |kinds: &[Kind], namespace: &str| {
            queries.extend(
                kinds
                    .iter()
                    .map(|&kind| (resource(kind).crd_name(), Query::all(kind, namespace))),
            );
        };
        add(
            &[
                Node,
                CertificateSigningRequest,
                PodDisruptionBudget,
                VolumeAttachment,
            ],
            "",
        );
        let found = self.managed().await.ok().map(|surveyor| surveyor.scope);
        // A KubeadmControlPlane and Tinkerbell's Hardware are left out, since both can hold secrets.
        if let Some(Scope::ClusterApi { namespace, .. }) =
            plan.and_then(Plan::scope).or(found.as_ref())
        {
            add(
                &[
                    CapiMachine,
                    CapiMachineSet,
                    MachineDeployment,
                    CapiHealthCheck,
                    BareMetalHost,
                ],
                namespace,
            );
        } else {
            add(
                &[
                    ClusterVersion,
                    ClusterOperator,
                    Infrastructure,
                    Provisioning,
                    Etcd,
                    MachineConfigPool,
                    NodeHealthCheck,
                ],
                "",
            );
            add(
                &[
                    BareMetalHost,
                    Machine,
                    MachineSet,
                    MachineHealthCheck,
                    MachineAutoscaler,
                ],
                HOSTS_NAMESPACE,
            );
            for (kind, namespace) in [Pod, Event]
                .into_iter()
                .flat_map(|kind| [(kind, HOSTS_NAMESPACE), (kind, ETCD_NAMESPACE)])
            {
                queries.push((
                    format!("{}.{namespace}", resource(kind).plural),
                    Query::all(kind, namespace),
                ));
            }
        }
        queries.extend(
            plan.and_then(Plan::old)
                .map(|old| ("pods.on-the-node".into(), pods_on(&old.name))),
        );
        let read = async |(name, query): (String, Query)| {
            let objects = match self
                .cluster
                .list(&query, |raw| shareable(query.kind, raw))
                .await
            {
                Err(ApiError::NotServed(_)) => Ok(Vec::new()),
                listed => listed.map_err(|error| error.to_string()),
            };
            (name.trim_end_matches('.').into(), objects)
        };
        join_all(queries.into_iter().map(read)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_could_hold_a_secret_is_left_out() {
        let metadata = json!({"name": "a", "annotations": {
            "kubectl.kubernetes.io/last-applied-configuration": "hunter2", "note": "hunter2",
            "baremetalhost.metal3.io/detached": "kept",
        }});
        let host = json!({"metadata": metadata, "spec": {"image": {"url": "https://me:hunter2@images.example.test/a"}}});
        let pod = json!({
            "metadata": metadata, "spec": {"nodeName": "n", "containers": [{"args": ["hunter2"]}]},
            "status": {"containerStatuses": [{"state": {"terminated": {"message": "hunter2", "exitCode": 1}}}]},
        });
        let shared = json!([
            shareable(Kind::BareMetalHost, &host),
            shareable(Kind::Pod, &pod)
        ])
        .to_string();
        assert!(!shared.contains("hunter2"), "{shared}");
        for kept in ["kept", "images.example.test/a", "exitCode", "nodeName"] {
            assert!(shared.contains(kept), "{kept} in {shared}");
        }
    }

    #[test]
    fn a_token_in_an_image_url_and_an_ignition_override_are_withheld() {
        let host = json!({
            "metadata": {"annotations": {"bmac.agent-install.openshift.io/ignition-config-overrides": "hunter2"}},
            "spec": {"image": {"url": "https://images.example.test/a.iso?api_key=hunter2"}},
        });
        let shared = shareable(Kind::BareMetalHost, &host).to_string();
        assert!(
            !shared.contains("hunter2") && shared.contains("example.test/a.iso?"),
            "{shared}"
        );
    }
}
