//! A Machine API MachineSet as a pool, and the one that a bare-metal cluster gets if it has none.

use serde_json::{Value, json};

use crate::domain::objects::machine_api::{self, machine_labels, provider_spec};
use crate::domain::objects::{HOSTS_NAMESPACE, MACHINE_GROUP, Parsed, Raw, resource};
use crate::model::{Kind, Labels, Pool, Role, Taint, includes, parse_label};

/// The values of tags such as `k8s.io/cluster-autoscaler/node-template/label/KEY`, by key.
fn node_template<'a>(raw: &'a Value, what: &str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let prefix = format!("k8s.io/cluster-autoscaler/node-template/{what}/");
    let tags = raw
        .items("/spec/template/spec/providerSpec/value/tags")
        .iter();
    tags.filter_map(move |tag| Some((tag.text("/name").strip_prefix(&prefix)?, tag.text("/value"))))
}

pub fn pool(raw: &Value) -> Parsed<Pool> {
    let (meta, provider) = (raw.meta(), raw.at("/spec/template/spec/providerSpec/value"));
    let target = meta.target(Kind::MachineSet);
    let scaler = |key: &&str| Some((key.to_string(), meta.annotation(key)?.to_string()));
    // These tags only inform the autoscaler's simulation; they label nothing.
    let mut labels: Labels = node_template(raw, "label")
        .filter_map(|(key, value)| parse_label(&format!("{key}={value}")).ok())
        .collect();
    labels.extend(raw.typed::<Labels>("/spec/template/spec/metadata/labels")?);
    let tagged = node_template(raw, "taint")
        .filter_map(|(key, value)| format!("{key}={value}").parse().ok());

    Ok(Pool {
        owner: target.clone(),
        stalled: None,
        deferred: None,
        on_delete: None,
        unsaved_file: None,
        target,
        control_plane: false,
        owns: vec![meta.uid.clone()],
        entry: None,
        count: raw.typed::<Option<u32>>("/spec/replicas")?.unwrap_or(1),
        obstacle: meta.deleting.then(|| "it is being deleted".into()),
        scalers: machine_api::SCALERS.iter().filter_map(scaler).collect(),
        host_selector: provider.typed("/hostSelector")?,
        bare_metal: provider["kind"] == "BareMetalMachineProviderSpec",
        user_data: provider.text("/userData/name").into(),
        labels,
        taints: raw
            .typed::<Vec<Taint>>("/spec/template/spec/taints")?
            .into_iter()
            .chain(tagged)
            .collect(),
        meta,
    })
}

/// Whether `manifest` is a MachineSet that the Machine API would act on.
pub fn check(manifest: &Value) -> Result<(), String> {
    let wanted = resource(Kind::MachineSet).api_version();
    if manifest["kind"] != "MachineSet" || manifest["apiVersion"] != wanted.as_str() {
        return Err(format!("it is not a MachineSet of {wanted}"));
    }
    crate::model::check_name(manifest.text("/metadata/name"))?;
    if !["", HOSTS_NAMESPACE].contains(&manifest.text("/metadata/namespace")) {
        return Err(format!("its namespace must be {HOSTS_NAMESPACE}"));
    }
    let selector: Labels = manifest.typed("/spec/selector/matchLabels")?;
    let labels: Labels = manifest.typed("/spec/template/metadata/labels")?;
    if selector.is_empty() || !includes(&labels, &selector) {
        return Err("its selector must match its template's labels".into());
    }
    pool(manifest).map(drop)
}

/// A set of workers. Its user data is the workers' own, never a copy of a master's.
pub fn manifest(name: &str, cluster: &str, labels: &Labels, taints: &[Taint]) -> Value {
    let mut template = machine_labels(None, cluster, Role::Worker);
    template.insert(
        format!("{MACHINE_GROUP}/cluster-api-machineset"),
        name.into(),
    );
    let mut selector = template.clone();
    selector.retain(|key, _| key.ends_with("-cluster") || key.ends_with("-machineset"));
    json!({
        "apiVersion": resource(Kind::MachineSet).api_version(),
        "kind": "MachineSet",
        "metadata": {"name": name, "namespace": HOSTS_NAMESPACE, "labels": machine_labels(None, cluster, Role::Worker)},
        "spec": {
            "replicas": 0,
            "selector": {"matchLabels": selector},
            "template": {
                "metadata": {"labels": template},
                "spec": {
                    "metadata": {"labels": labels},
                    "taints": taints,
                    "providerSpec": provider_spec("worker-user-data-managed", json!({})),
                },
            },
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn node_template_tags_count_as_declared_labels_and_taints() {
        let mut set = manifest("s", "c", &Labels::from([("a".into(), "1".into())]), &[]);
        assert_eq!(check(&set), Ok(()));
        set["spec"]["template"]["spec"]["providerSpec"]["value"] = json!({"kind": "AWSMachineProviderConfig", "tags": [
            {"name": "k8s.io/cluster-autoscaler/node-template/label/node-role.kubernetes.io/infra", "value": ""},
            {"name": "k8s.io/cluster-autoscaler/node-template/taint/gpu", "value": "yes:NoSchedule"},
            {"name": "team", "value": "x"},
        ]});
        let pool = pool(&set).unwrap();
        assert_eq!(
            pool.labels.keys().collect::<Vec<_>>(),
            ["a", "node-role.kubernetes.io/infra"]
        );
        assert_eq!(pool.taints, ["gpu=yes:NoSchedule".parse().unwrap()]);
        assert!(!pool.bare_metal);
    }
}
