//! The NodeReplacement resource. The comments on its fields become the CRD's descriptions.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA256, digest};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::domain::objects::{Raw, remediation};
use crate::model::{Finding, Kind, Meta, NodeName, RunId, Target, Terms};
use crate::service::Withdrawal;

pub const FINALIZER: &str = "replace-node.dev/abort";
pub const RETRY: &str = "replace-node.dev/retry";
/// Kubernetes does not store who has changed an object. An admission policy can vouch for this.
const APPROVED_BY: &str = "replace-node.dev/approved-by";
/// A health check copies a template's spec as it stands, so the template cannot name the node.
pub const FROM_HEALTH_CHECK: &str = "@health-check";

/// What to replace, and with what. Only approvedPlan can be changed.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// The Node to replace, dead or alive.
    #[schemars(length(max = 253))]
    #[schemars(regex(pattern = r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?|@health-check)$"))]
    pub node_name: String,
    /// Set this to status.planDigest to let the agent carry out that plan.
    #[schemars(length(max = 80))]
    pub approved_plan: Option<String>,
    /// An available host to install; with bmcAddress, the new server's name. By default the same server is reinstalled.
    #[schemars(length(max = 253))]
    pub with: Option<String>,
    /// Install the spare that fits the node best. It cannot be combined with the fields with and bmcAddress.
    #[serde(default)]
    pub any_spare: bool,
    /// Give the new node the old one's name. It cannot be combined with newName.
    #[serde(default)]
    pub keep_name: bool,
    /// Reboot a dead node first, and replace it only if it is not Ready within 15 minutes.
    #[serde(default)]
    pub reboot_first: bool,
    /// Why the node is replaced. It goes into the record and the notifications.
    #[schemars(length(max = 500))]
    pub reason: Option<String>,
    /// The change ticket. It goes into the record and the notifications.
    #[schemars(length(max = 500))]
    pub ticket: Option<String>,
    /// The name of the new node.
    #[schemars(length(max = 253))]
    pub new_name: Option<String>,
    /// The new server's BMC: a Metal3 address, or HOST or HOST:PORT to discover the rest.
    #[schemars(length(max = 1024), regex(pattern = r"^[^@\s]+$"))]
    pub bmc_address: Option<String>,
    /// The login for bmcAddress: a Secret of type replace-node.dev/bmc-login that names that address.
    pub bmc_secret_ref: Option<SecretRef>,
    /// The old server's BMC, if its host has none or a wrong one.
    #[schemars(length(max = 1024), regex(pattern = r"^[^@\s]+$"))]
    pub old_bmc_address: Option<String>,
    /// The login for oldBmcAddress, in the same form.
    pub old_bmc_secret_ref: Option<SecretRef>,
    /// Accept a new server whose BMC speaks only IPMI, and so cannot be identified.
    #[serde(default)]
    pub allow_ipmi: bool,
    /// The MAC of the NIC that the new server boots from.
    #[schemars(length(max = 17))]
    pub boot_mac: Option<String>,
    /// Accept a boot MAC that the BMC does not list.
    #[serde(default)]
    pub trust_boot_mac: bool,
    /// UEFI, UEFISecureBoot or legacy.
    #[schemars(length(max = 20))]
    pub boot_mode: Option<String>,
    /// The disk to install on: /dev/NAME, wwn=WWN or serial=SERIAL.
    #[schemars(length(max = 253))]
    pub root_device: Option<String>,
    /// The new server's nmstate: a Secret of type replace-node.dev/network-data.
    pub network_data_secret_ref: Option<SecretRef>,
    /// The new server needs no network settings but DHCP.
    #[serde(default)]
    pub dhcp: bool,
    /// If the old BMC cannot be used, assume that the server is off. This is recorded.
    #[serde(default)]
    pub assume_off: bool,
    /// Continue even though volumes on the node will be deleted or wiped.
    #[serde(default)]
    pub accept_data_loss: bool,
    /// Power the server off even though its host has disablePowerOff.
    #[serde(default)]
    pub allow_power_off: bool,
    /// Continue even though another remediator is working on the node.
    #[serde(default)]
    pub ignore_remediation: bool,
    /// Continue even though DHCP or reverse DNS seems to give the server another name.
    #[serde(default)]
    pub trust_name: bool,
    /// Continue even though the network settings are a guess, or seem incomplete or out of date.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub trust_network: bool,
    /// Continue even though the root disk is not certain or is failing, or another disk had a system on it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub trust_root_device: bool,
    /// Continue even though the new server lacks something that the node seems to need.
    #[serde(default)]
    pub trust_hardware: bool,
    /// Continue even though a GitOps tool manages an object that the run changes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignore_gitops: bool,
    /// When to force an etcd redeployment. The default is Always.
    pub redeploy: Option<Redeploy>,
    /// How to drain a live node, as with kubectl drain.
    pub drain: Option<Drain>,
    /// Labels to add to the new node, or to change.
    #[serde(default)]
    #[schemars(extend("maxProperties" = 64))]
    pub labels: BTreeMap<String, String>,
    /// Taints to add to the new node, as KEY=VALUE:EFFECT.
    #[serde(default)]
    #[schemars(length(max = 64))]
    pub taints: Vec<String>,
    /// Keys of labels and taints that are not carried over.
    #[serde(default)]
    #[schemars(length(max = 64))]
    pub drop_labels: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// A Secret in this resource's own namespace.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum Redeploy {
    Always,
    IfNeeded,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Drain {
    /// Evict pods that no controller would recreate.
    pub force: bool,
    /// Evict pods whose emptyDir data is then lost.
    pub delete_emptydir_data: bool,
    /// Seconds that each pod gets to stop, in place of its own setting.
    #[schemars(range(min = 1, max = 86400))]
    pub grace_period: Option<u32>,
    /// Stop waiting for a pod whose deletion is overdue by this many seconds.
    #[schemars(range(max = 86400))]
    pub skip_wait_for_delete_timeout: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Planned,
    Running,
    Blocked,
    Succeeded,
    Failed,
}

/// The plan, and the state of its run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    /// Succeeded and Failed are final.
    pub phase: Option<Phase>,
    /// What is happening, or what to do next.
    pub message: String,
    /// The node that is replaced.
    pub node_name: Option<String>,
    pub observed_generation: Option<i64>,
    /// Changes whenever the plan would do something else. Copy it to spec.approvedPlan.
    pub plan_digest: Option<String>,
    /// The plan in words.
    pub summary: Vec<String>,
    /// The plan, as the command line prints it with -o json.
    #[schemars(schema_with = "any_object")]
    pub plan: Option<Value>,
    pub findings: Vec<Remark>,
    /// The run's ID, once it has a journal.
    pub run: Option<String>,
    pub step: Option<String>,
    /// Temporary changes that are still in force.
    pub holds: Vec<String>,
    /// The folder of the run's etcd backup.
    pub backup: Option<String>,
    /// The value of the replace-node.dev/retry annotation that was last acted on.
    pub observed_retry: Option<String>,
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

fn any_object(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// A finding, with its code as text so that another release's can be read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Remark {
    pub code: String,
    pub severity: String,
    pub evidence: String,
    pub next: String,
}

impl From<&Finding> for Remark {
    fn from(finding: &Finding) -> Self {
        Self {
            code: finding.code.to_string(),
            severity: finding.severity.to_string(),
            evidence: finding.evidence.clone(),
            next: finding.next.to_string(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    #[schemars(extend("format" = "date-time"))]
    pub last_transition_time: String,
    pub observed_generation: i64,
}

#[derive(Clone, Debug, Default)]
pub struct Replacement {
    pub meta: Meta,
    pub generation: i64,
    pub spec: Spec,
    pub status: Status,
    /// The client that has set `approvedPlan`, such as `kubectl-patch`.
    approving_client: Option<String>,
}

impl Replacement {
    pub fn parse(raw: &Value) -> Result<Self, String> {
        let unreadable = |error| format!("the resource cannot be read: {error}");
        Ok(Self {
            approving_client: raw
                .items("/metadata/managedFields")
                .iter()
                .find(|entry| entry.pointer("/fieldsV1/f:spec/f:approvedPlan").is_some())
                .and_then(|entry| entry.some_text("/manager")),
            meta: raw.meta(),
            generation: raw.typed("/metadata/generation")?,
            spec: Spec::deserialize(raw.at("/spec")).map_err(unreadable)?,
            status: (Option::deserialize(raw.at("/status")).map_err(unreadable)?)
                .unwrap_or_default(),
        })
    }

    pub fn target(&self) -> Target {
        self.meta.target(Kind::NodeReplacement)
    }

    pub fn key(&self) -> String {
        format!("{}/{}", self.meta.namespace, self.meta.name)
    }

    pub fn finished(&self) -> bool {
        matches!(self.status.phase, Some(Phase::Succeeded | Phase::Failed))
    }

    pub fn by_health_check(&self) -> bool {
        self.spec.node_name == FROM_HEALTH_CHECK
    }

    /// Whoever asked for the replacement no longer does.
    pub fn withdrawn(&self) -> bool {
        self.meta.deleting || remediation::timed_out(&self.meta)
    }

    /// Why a request that was never carried out has ended.
    pub fn withdrawal(&self) -> String {
        if self.meta.deleting {
            return "The request was withdrawn; nothing was changed.".into();
        }
        let Meta {
            namespace, name, ..
        } = &self.meta;
        format!(
            "The request expired before it was approved: its NodeHealthCheck timed it out. Nothing was changed. To have it ask again, run `oc -n {namespace} delete nodereplacement {name}`."
        )
    }

    pub fn withdrawn_by(&self) -> Option<Withdrawal> {
        self.withdrawn().then_some(match self.by_health_check() {
            true => Withdrawal::ByHealthCheck,
            false => Withdrawal::ByAuthor,
        })
    }

    /// Whether its author has chosen nothing about the replacement but the node.
    pub fn plain(&self) -> bool {
        self.spec
            == Spec {
                node_name: self.spec.node_name.clone(),
                reboot_first: self.spec.reboot_first,
                reason: self.spec.reason.clone(),
                ticket: self.spec.ticket.clone(),
                ..Spec::default()
            }
    }
    /// Who has approved it, as words that follow "approved".
    pub fn approver(&self) -> String {
        match (&self.spec.approved_plan, self.meta.annotation(APPROVED_BY)) {
            (None, _) => "by the agent's policy".into(),
            (Some(_), Some(user)) => format!("by {user:.200}"),
            (Some(_), None) => format!(
                "with {}",
                self.approving_client
                    .as_deref()
                    .unwrap_or("an unknown client")
            ),
        }
    }

    pub fn terms(&self) -> Terms {
        Terms {
            reason: self.spec.reason.clone(),
            ticket: self.spec.ticket.clone(),
            ..Terms::default()
        }
    }

    pub fn guarded(&self) -> bool {
        self.meta.finalizers.iter().any(|name| name == FINALIZER)
    }

    pub fn approves(&self, digest: &str) -> bool {
        self.spec.approved_plan.as_deref() == Some(digest)
    }

    /// Stands in for a plan's random token. It is the same at every planning, and differs for a
    /// namesake of this resource.
    pub fn token(&self) -> String {
        const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
        let hash = digest(&SHA256, self.meta.uid.as_str().as_bytes());
        let letter = |byte: &u8| char::from(LETTERS[usize::from(*byte) % LETTERS.len()]);
        hash.as_ref().iter().take(5).map(letter).collect()
    }

    /// The ID of the only run that this resource can ever start.
    pub fn run_id(&self, node: &NodeName) -> RunId {
        RunId::of(node.as_str(), self.meta.created, &self.token())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_its_health_check_timed_out_says_how_to_ask_again() {
        let annotations =
            serde_json::json!({"remediation.medik8s.io/nhc-timed-out": "2030-01-01T00:00:00Z"});
        let raw = serde_json::json!({"metadata": {"name": "w1", "namespace": "ops", "annotations": annotations}, "spec": {"nodeName": "w1"}});
        let request = Replacement::parse(&raw).unwrap();
        let words = request.withdrawal();
        assert!(
            request.withdrawn() && words.contains("expired") && words.contains("oc -n ops delete"),
            "{words}"
        );
    }

    #[test]
    fn the_example_health_check_leaves_days_for_an_approval() {
        let example = include_str!("../../manifests/examples/node-health-check.yaml");
        let documents: Vec<Value> = serde_saphyr::from_multiple(example).unwrap();
        let spec = &documents[1]["spec"];
        let hours = spec["escalatingRemediations"][0]["timeout"]
            .as_str()
            .unwrap()
            .strip_suffix('h')
            .unwrap();
        assert!(spec["remediationTemplate"].is_null() && hours.parse::<u32>().unwrap() >= 48);
    }

    #[test]
    fn the_first_release_s_resources_are_read_whole() {
        let recorded = crate::journal::tests::recorded("node-replacement");
        assert_eq!(recorded.len(), 4);
        for text in recorded {
            let raw: Value = serde_json::from_str(&text).unwrap();
            let resource = Replacement::parse(&raw).unwrap();
            assert!(resource.spec.dhcp && resource.spec.labels["example.test/rack"] == "r7");
            let status = serde_json::json!(resource.status);
            for (key, stored) in raw["status"].as_object().into_iter().flatten() {
                assert_eq!(status[key], *stored, "{key}");
            }
            let run = resource.run_id(&NodeName::trusted("cu-worker1"));
            assert!(
                resource
                    .status
                    .run
                    .is_none_or(|stored| stored == run.as_str())
            );
        }
    }
}
