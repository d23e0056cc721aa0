//! The CustomResourceDefinitions, made from the types in `resource`.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::resource::{FROM_HEALTH_CHECK, Spec, Status};
use crate::domain::objects::{render, resource};
use crate::model::{Kind, sorted};

/// Takes out what a structural schema may not have, and the defaults, which would be stored.
fn tidy(schema: &mut Value) {
    let Some(fields) = schema.as_object_mut() else {
        return;
    };
    for key in ["$schema", "title", "default", "nullable"] {
        fields.remove(key);
    }
    if fields.get("type").is_some_and(|kind| kind == "integer") {
        fields.remove("format");
    }
    for (key, value) in fields {
        match (key.as_str(), value) {
            ("enum", Value::Array(values)) => values.retain(|value| !value.is_null()),
            ("properties", Value::Object(each)) => each.values_mut().for_each(tidy),
            ("items" | "additionalProperties", inner) => tidy(inner),
            _ => {}
        }
    }
}

fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3().with(|s| s.inline_subschemas = true);
    let mut schema = (settings.into_generator().into_root_schema_for::<T>()).to_value();
    tidy(&mut schema);
    sorted(schema)
}

fn rule(rule: String, message: String) -> Value {
    json!({"rule": rule, "message": message})
}

fn consistency() -> Vec<Value> {
    let paired = |(address, secret)| {
        let message = format!("{address} and {secret} go together");
        rule(
            format!("has(self.{address}) == has(self.{secret})"),
            message,
        )
    };
    let pairs = [
        ("bmcAddress", "bmcSecretRef"),
        ("oldBmcAddress", "oldBmcSecretRef"),
    ];
    let network = rule(
        "!(has(self.dhcp) && self.dhcp && has(self.networkDataSecretRef))".into(),
        "give dhcp or networkDataSecretRef, not both".into(),
    );
    pairs.into_iter().map(paired).chain([network]).collect()
}

/// The rules are on the spec, since one on a field would not see it added or removed.
fn immutability(spec: &Value) -> Vec<Value> {
    let fields = spec["properties"].as_object().into_iter().flatten();
    let frozen = fields.filter(|(name, _)| *name != "approvedPlan");
    let unchanged = |(name, _): (&String, _)| {
        let (new, old) = (format!("self.{name}"), format!("oldSelf.{name}"));
        rule(
            format!("has({new}) ? has({old}) && {new} == {old} : !has({old})"),
            format!("{name} is immutable; create another NodeReplacement"),
        )
    };
    frozen.map(unchanged).collect()
}

fn definition(kind: &str, short: &str, mut version: Value) -> Value {
    let served = resource(Kind::NodeReplacement);
    let singular = kind.to_lowercase();
    version["name"] = json!(served.version);
    (version["served"], version["storage"]) = (json!(true), json!(true));
    json!({
        "apiVersion": resource(Kind::CustomResourceDefinition).api_version(),
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{singular}s.{}", served.group)},
        "spec": {
            "group": served.group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": format!("{singular}s"), "singular": singular, "shortNames": [short]},
            "versions": [version],
        },
    })
}

fn holding(key: &str, inner: Value) -> Value {
    json!({"type": "object", "required": [key], "properties": {key: inner}})
}

fn replacement() -> Value {
    let mut spec = schema::<Spec>();
    spec["x-kubernetes-validations"] = [consistency(), immutability(&spec)].concat().into();
    let mut root = holding("spec", spec);
    root["description"] = json!("A request to replace one bare-metal node.");
    root["properties"]["status"] = schema::<Status>();
    let column = |name: &str, field: &str, priority: u8| {
        let path = format!(".status.{field}");
        json!({"name": name, "type": "string", "jsonPath": path, "priority": priority})
    };
    let version = json!({
        "schema": {"openAPIV3Schema": root},
        "subresources": {"status": {}},
        "additionalPrinterColumns": [
            column("Node", "nodeName", 0),
            column("Phase", "phase", 0),
            column("Digest", "planDigest", 0),
            column("Step", "step", 0),
            {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
            column("Run", "run", 1),
            column("Message", "message", 1),
        ],
    });
    definition("NodeReplacement", "nrep", version)
}

fn template() -> Value {
    let mut spec = schema::<Spec>();
    spec["description"] = json!("Copied into each NodeReplacement that a health check makes.");
    spec["x-kubernetes-validations"] = consistency().into();
    spec["properties"]["nodeName"] = json!({
        "description": "A placeholder for the node that the health check finds unhealthy.",
        "type": "string",
        "enum": [FROM_HEALTH_CHECK],
        "default": FROM_HEALTH_CHECK,
    });
    if let Some(fields) = spec["properties"].as_object_mut() {
        fields.remove("approvedPlan");
    }
    let mut root = holding("spec", holding("template", holding("spec", spec)));
    root["description"] = json!("A remediation template for health checks.");
    let version = json!({"schema": {"openAPIV3Schema": root}});
    definition("NodeReplacementTemplate", "nrept", version)
}

/// The content of manifests/crds.yaml.
pub fn crds() -> String {
    let yaml = render::yaml(&[replacement(), template()]);
    format!("# Generated by `replace-node agent --print-crds`. Do not edit.\n{yaml}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_shipped_crds_match_the_types() {
        assert!(
            super::crds() == include_str!("../../manifests/crds.yaml"),
            "run `cargo run --bin replace-node -- agent --print-crds > manifests/crds.yaml`"
        );
    }
}
