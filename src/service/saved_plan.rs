//! A plan that is reviewed today and applied later. Nothing in the file is acted on: the plan is
//! made again from the same command, and runs only if it comes out the same.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::context::Service;
use super::failure::Failure;
use crate::adapter::backup::sha256;
use crate::domain::host::replacement;
use crate::domain::hub::manifests::Manifests;
use crate::domain::objects::Raw;
use crate::engine::Surveyor;
use crate::journal::stored_plan::{self, StoredPlan};
use crate::model::{Code, Credentials, Fence, Finding, Old, Plan, sorted};
use crate::workflow::approved::approved_part;

const KIND: &str = "replace-node plan";
const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PlanFile {
    kind: String,
    format_version: u64,
    server: String,
    command: Vec<String>,
    plan: Value,
    secrets: BTreeMap<String, String>,
}

pub struct SavedPlan {
    pub server: String,
    /// The subcommand, and the arguments that say what to do.
    pub command: Vec<String>,
    pub plan: Plan,
    /// See [`fingerprints`].
    secrets: BTreeMap<String, String>,
}

fn checksum(value: &Value) -> String {
    sha256(sorted(value).to_string().as_bytes())
}

/// A hash of a password would let it be guessed.
fn blank_passwords(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(blank_passwords),
        Value::Object(fields) => {
            fields.retain(|key, _| {
                !["password", "psk", "secret", "key", "cak", "token"]
                    .iter()
                    .any(|word| key.to_lowercase().contains(word))
            });
            fields.values_mut().for_each(blank_passwords);
        }
        _ => {}
    }
}

/// A hash of the settings in each Secret that the plan creates, since the plan only names those.
fn fingerprints(plan: &Plan, credentials: &Credentials) -> BTreeMap<String, String> {
    let fingerprint = |secret: &Value| {
        let text = |key| {
            let encoded = STANDARD.decode(secret["data"][key].as_str()?).ok()?;
            String::from_utf8(encoded).ok()
        };
        let text = ["nmstate", "metaData"]
            .into_iter()
            .find_map(|key| text(key).or(secret["stringData"][key].as_str().map(String::from)))?;
        let mut settings: Value = serde_saphyr::from_str(&text).unwrap_or_default();
        blank_passwords(&mut settings);
        Some((secret.meta().name, checksum(&settings)))
    };
    let in_iso = plan
        .successor()
        .filter(|new| new.iso.is_some())
        .zip(credentials.network.as_ref());
    let in_iso = in_iso.map(|(new, nmstate)| replacement::network_secret(plan, new, nmstate));
    replacement::all(plan, credentials)
        .iter()
        .chain(&in_iso)
        .filter_map(fingerprint)
        .chain(
            Manifests::staged(credentials)
                .map(|own| ("hub".into(), checksum(&json!(own.withheld())))),
        )
        .collect()
}

/// Adds a line for each value that differs.
fn differences(path: &str, saved: &Value, now: &Value, lines: &mut Vec<String>) {
    match (saved, now) {
        _ if saved == now => {}
        (Value::Object(a), Value::Object(b)) => {
            for key in BTreeSet::from_iter(a.keys().chain(b.keys())) {
                differences(
                    format!("{path}.{key}").trim_start_matches('.'),
                    &saved[key],
                    &now[key],
                    lines,
                );
            }
        }
        _ => lines.push(format!("{path} was {saved}, and is now {now}")),
    }
}

/// Whoever applies it may be someone else. Warnings are compared by themselves.
fn comparable(plan: &Plan) -> Value {
    let mut plan = Plan {
        warnings: Vec::new(),
        ..approved_part(plan)
    };
    // What is accepted is in the warnings too.
    plan.waivers.accept_data_loss = None;
    plan.batch_mut()
        .into_iter()
        .for_each(|batch| batch.waivers.accept_data_loss = None);
    if let Some(old) = plan.old_mut() {
        // Controllers change these. Those that pass to the new node are compared there.
        old.node_labels.clear();
        if let Fence::Attested { by, .. } = &mut old.fence {
            by.clear();
        }
    }
    json!(StoredPlan::from(&plan))
}

impl SavedPlan {
    pub fn new(server: &str, command: Vec<String>, plan: &Plan, credentials: &Credentials) -> Self {
        Self {
            server: server.into(),
            command,
            plan: plan.clone(),
            secrets: fingerprints(plan, credentials),
        }
    }

    pub fn write(&self) -> String {
        let mut file = json!(PlanFile {
            kind: KIND.into(),
            format_version: VERSION,
            server: self.server.clone(),
            command: self.command.clone(),
            plan: json!(StoredPlan::from(&self.plan)),
            secrets: self.secrets.clone(),
        });
        file["sha256"] = checksum(&file).into();
        format!("{:#}\n", sorted(file))
    }

    pub fn read(text: &str) -> Result<Self, String> {
        let mut raw: Value = serde_json::from_str(text).map_err(|error| match error.is_eof() {
            true => "it is truncated".to_string(),
            false => format!("it is not JSON, at line {}", error.line()),
        })?;
        if raw["kind"] != KIND {
            return Err("it is not a plan that --save-plan wrote".into());
        }
        if raw["formatVersion"].as_u64() > Some(VERSION) {
            return Err("a newer replace-node wrote it".into());
        }
        let recorded = raw
            .as_object_mut()
            .and_then(|fields| fields.remove("sha256"));
        if recorded != Some(checksum(&raw).into()) {
            return Err("it has been edited: its checksum does not match".into());
        }
        let file = PlanFile::deserialize(raw).map_err(|error| error.to_string())?;
        let plan =
            stored_plan::read_plan(&file.plan).ok_or("this release cannot read the plan in it")?;
        Ok(Self {
            server: file.server,
            command: file.command,
            plan,
            secrets: file.secrets,
        })
    }

    /// A blocker for each way in which `plan` is not the one that was saved.
    pub fn changes(&self, plan: &Plan, credentials: &Credentials) -> Vec<Finding> {
        let mut lines = Vec::new();
        if let Some((before, now)) = self
            .plan
            .old()
            .zip(plan.old())
            .filter(|(a, b)| a.drain.is_some() != b.drain.is_some())
        {
            let state = |old: &Old| {
                if old.drain.is_some() {
                    "Ready"
                } else {
                    "not Ready"
                }
            };
            lines.push(format!(
                "{} was {}, and is now {}",
                now.name,
                state(before),
                state(now)
            ));
        } else {
            differences("", &comparable(&self.plan), &comparable(plan), &mut lines);
        }
        let secrets = fingerprints(plan, credentials).into_iter();
        let changed = secrets
            .filter(|(name, hash)| self.secrets.get(name).is_some_and(|saved| saved != hash));
        lines.extend(
            changed.map(|(name, _)| format!("the settings for Secret {name} are different")),
        );
        let (known, warned) = (
            approved_part(&self.plan).warnings,
            approved_part(plan).warnings,
        );
        let new = warned.iter().filter(|warning| !known.contains(warning));
        lines.extend(
            new.map(|warning| format!("the warning [{}] is new, or has changed", warning.code)),
        );
        let evidence = format!(
            "The plan is no longer the one that was saved: {}.",
            lines.join("; ")
        );
        Vec::from_iter((!lines.is_empty()).then(|| Self::outdated(evidence)))
    }

    pub(super) fn outdated(evidence: String) -> Finding {
        Finding::blocker(
            Code::PlanChanged,
            evidence,
            "Save a new plan, and have it reviewed.",
        )
    }
}

impl Service {
    /// Refuses another cluster's plan, and one that has been used.
    pub async fn may_apply(&self, saved: &SavedPlan) -> Result<(), Failure> {
        let surveyor = Surveyor::find(&self.cluster, false)
            .await
            .map_err(|error| self.unreadable(error))?;
        let (here, there) = (&surveyor.profile.identity, &saved.plan.cluster);
        if here.id != there.id {
            let evidence = format!(
                "The plan is for cluster {} ({}) at {}, and this is {} ({}).",
                there.name, there.id, saved.server, here.name, here.id
            );
            return Err(Finding::blocker(
                Code::PlanChanged,
                evidence,
                "Choose that cluster with --context or --kubeconfig.",
            )
            .into());
        }
        match self
            .finished_runs(|run| run.plan.run == saved.plan.run)
            .await?
            .first()
        {
            Some(run) => Err(SavedPlan::outdated(format!(
                "This plan has been applied already. Run {} ended as {}.",
                run.plan.run, run.state
            ))
            .into()),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Uid;
    use crate::service::approval::digest;

    const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/stored/v1/plans");

    #[test]
    fn every_recorded_plan_is_written_back_byte_for_byte() {
        let files = Vec::from_iter(std::fs::read_dir(FOLDER).unwrap());
        assert_eq!(files.len(), 10);
        for file in files {
            let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
            assert_eq!(SavedPlan::read(&text).unwrap().write(), text);
        }
    }

    /// A NodeReplacement stores the digest that was approved.
    #[test]
    fn a_plans_digest_is_that_of_its_json_with_sorted_keys() {
        let text = std::fs::read_to_string(format!("{FOLDER}/take-out.json")).unwrap();
        let plan = SavedPlan::read(&text).unwrap().plan;
        assert_eq!(
            digest(&Uid::trusted("uid"), &plan, &Value::Null),
            "050279edf5fcede2978f9b65"
        );
    }
}
