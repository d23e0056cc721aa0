//! Checks a manifest against the cluster's own CRD. 4.10 ignores strict field validation, and
//! would drop a field that it does not know without a word.

use serde_json::Value;

use super::Raw;

fn walk(schema: &Value, value: &Value, path: &str, problems: &mut Vec<String>) {
    let allowed = schema.items("/enum");
    if !allowed.is_empty() && !allowed.contains(value) {
        problems.push(format!("{path} cannot be {value}"));
    }
    match value {
        Value::Object(fields) => {
            for (key, field) in fields {
                let known = schema
                    .at("/properties")
                    .get(key)
                    .or(schema.get("additionalProperties"));
                match known {
                    Some(inner) => walk(inner, field, &format!("{path}.{key}"), problems),
                    None if schema.flag("/x-kubernetes-preserve-unknown-fields") => {}
                    None => problems.push(format!("{path}.{key} is unknown")),
                }
            }
            let required = schema.items("/required").iter().filter_map(Value::as_str);
            let missing = required.filter(|key| !fields.contains_key(*key));
            problems.extend(missing.map(|key| format!("{path}.{key} is required")));
        }
        Value::Array(items) if schema.get("items").is_some() => {
            for item in items {
                walk(&schema["items"], item, path, problems);
            }
        }
        _ => {}
    }
}

/// What `crd` would drop or reject in the spec of `manifest`.
pub fn problems(crd: &Value, manifest: &Value) -> Vec<String> {
    let wanted = manifest.text("/apiVersion").rsplit('/').next();
    let mut versions = crd.items("/spec/versions").iter();
    let Some(version) = versions.find(|version| version["name"].as_str() == wanted) else {
        return vec![format!("{} is not served", manifest.text("/apiVersion"))];
    };
    let mut problems = Vec::new();
    if let Some(spec) = version.pointer("/schema/openAPIV3Schema/properties/spec") {
        walk(spec, &manifest["spec"], "spec", &mut problems);
    }
    problems
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_that_would_be_dropped_is_named() {
        let spec = json!({
            "required": ["online"],
            "properties": {"mode": {"enum": ["a"]}, "free": {"x-kubernetes-preserve-unknown-fields": true}},
        });
        let schema = json!({"openAPIV3Schema": {"properties": {"spec": spec}}});
        let crd = json!({"spec": {"versions": [{"name": "v1", "schema": schema}]}});
        let manifest =
            json!({"apiVersion": "g/v1", "spec": {"mode": "b", "free": {"x": 1}, "hint": 1}});
        let mut found = problems(&crd, &manifest);
        found.sort();
        assert_eq!(
            found,
            [
                "spec.hint is unknown",
                "spec.mode cannot be \"b\"",
                "spec.online is required"
            ]
        );
    }
}
