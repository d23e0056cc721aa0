//! What a resource's status says, and the patch that stores it.

use serde_json::{Value, json};

use super::resource::{Condition, Phase, RETRY, Remark, Replacement, Status};
use crate::journal::stored_plan::StoredPlan;
use crate::model::{Fence, Finding, Journal, Plan, State, Time, all_of};
use crate::service::Proposal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Approval {
    Awaited,
    /// `approvedPlan` names another plan.
    Stale,
    Given,
    ByPolicy,
}

impl Approval {
    pub fn of(resource: &Replacement, digest: Option<&str>) -> Self {
        match digest {
            Some(digest) if resource.approves(digest) => Self::Given,
            Some(_) if resource.spec.approved_plan.is_some() => Self::Stale,
            _ => Self::Awaited,
        }
    }

    pub fn granted(self) -> bool {
        matches!(self, Self::Given | Self::ByPolicy)
    }
}

fn summary(plan: &Plan) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(old) = plan.old() {
        let state = match old.drain {
            Some(_) => "Ready, and will be drained",
            None => "not Ready",
        };
        lines.push(format!("Goes: {} {}, {state}", plan.role, old.name));
        let objects = [&old.node, &old.host, &old.machine].into_iter().flatten();
        lines.extend(objects.map(|object| format!("Deletes: {object}")));
        if let Fence::Bmc(server) = &old.fence {
            let (model, bmc) = (&server.model, server.bmc.authority());
            lines.push(format!("Powers off: {model} at {bmc}; {}", server.proof));
        }
    }
    if let Some(etcd) = plan.etcd().filter(|etcd| !etcd.remove.is_empty()) {
        lines.push(format!("Removes: etcd member {}", all_of(&etcd.remove)));
    }
    if let Some(new) = plan.successor() {
        let server = if new.same_server {
            "the same"
        } else {
            "another"
        };
        lines.push(format!(
            "Comes: {}, on {server} server, at {}",
            new.name, new.bmc
        ));
        lines.push(format!("Overwrites: disk {}", new.root));
        lines.push(format!("Network: {}", new.network));
    }
    lines.extend(plan.steps.iter().enumerate().map(|(index, step)| {
        let mark = if step.declared().irreversible {
            " (irreversible)"
        } else {
            ""
        };
        format!("Step {}: {}{mark}", index + 1, step.title())
    }));
    lines
}

impl Status {
    fn show(&mut self, plan: Option<&Plan>) {
        self.summary = plan.map(summary).unwrap_or_default();
        self.plan = plan.map(|plan| json!(StoredPlan::from(plan)));
    }

    fn set(&mut self, kind: &str, status: Option<bool>, reason: &str, message: &str, now: Time) {
        let status = status.map_or("Unknown", |yes| if yes { "True" } else { "False" });
        let mut condition = Condition {
            r#type: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.into(),
            last_transition_time: now.to_string(),
            observed_generation: self.observed_generation.unwrap_or_default(),
        };
        match self.conditions.iter_mut().find(|old| old.r#type == kind) {
            Some(old) => {
                if old.status == status {
                    condition.last_transition_time = old.last_transition_time.clone();
                }
                *old = condition;
            }
            None => self.conditions.push(condition),
        }
    }

    pub fn approval(&mut self, approval: Approval, now: Time) {
        let (reason, message) = match approval {
            Approval::Awaited => ("AwaitingApproval", "No plan has been approved."),
            Approval::Stale => (
                "StaleDigest",
                "spec.approvedPlan is not this plan's digest.",
            ),
            Approval::Given => ("DigestApproved", "spec.approvedPlan named this plan."),
            Approval::ByPolicy => ("PolicyApproved", "The agent's policy allows this plan."),
        };
        self.set("Approved", Some(approval.granted()), reason, message, now);
    }

    /// A NodeHealthCheck escalates on Succeeded=False, so that is kept for a final failure. It
    /// deletes the resource along with the Node, unless it is told to expect the Node to go.
    pub fn enter(&mut self, phase: Phase, reason: &str, message: String, now: Time) {
        let outcome = match phase {
            Phase::Succeeded => Some(true),
            Phase::Failed => Some(false),
            Phase::Planned | Phase::Running | Phase::Blocked => None,
        };
        self.set(
            "Processing",
            Some(phase == Phase::Running),
            reason,
            &message,
            now,
        );
        self.set("Succeeded", outcome, reason, &message, now);
        let why = "A replacement deletes the Node.";
        self.set(
            "PermanentNodeDeletionExpected",
            Some(true),
            "NodeReplaced",
            why,
            now,
        );
        (self.phase, self.message) = (Some(phase), message);
    }

    pub fn block(&mut self, reason: &str, finding: &Finding, now: Time) {
        if !self.findings.contains(&finding.into()) {
            self.findings.push(finding.into());
        }
        let message = format!("[{}] {}", finding.code, finding.evidence);
        self.enter(Phase::Blocked, reason, message, now);
    }

    pub fn proposed(&mut self, proposal: &Proposal, approval: Approval, now: Time) {
        let findings = &proposal.assessment.findings;
        self.show(proposal.assessment.plan.as_ref());
        self.findings = findings.iter().map(Remark::from).collect();
        self.plan_digest = proposal.digest.clone();
        self.approval(approval, now);
        match (&proposal.digest, findings.iter().find(|f| f.blocks())) {
            (_, Some(blocker)) => self.block("Refused", blocker, now),
            (None, None) => self.enter(
                Phase::Blocked,
                "Refused",
                "No plan could be made.".into(),
                now,
            ),
            (Some(_), None) if approval.granted() => self.enter(
                Phase::Running,
                "Starting",
                "Opening the journal.".into(),
                now,
            ),
            (Some(digest), None) => {
                let message = format!("To continue, set spec.approvedPlan to {digest}.");
                self.enter(Phase::Planned, "AwaitingApproval", message, now)
            }
        }
    }

    /// Follows a journal, whoever writes it. `doing` is what our own driver last said.
    pub fn mirror(&mut self, journal: &Journal, doing: Option<String>, now: Time) {
        let plan = &journal.plan;
        self.show(Some(plan));
        self.run = Some(plan.run.to_string());
        let findings = plan.warnings.iter().chain(&journal.finding);
        self.findings = findings.map(Remark::from).collect();
        self.holds = journal
            .holds
            .iter()
            .map(|open| open.hold.to_string())
            .collect();
        self.backup = journal.backup.as_ref().map(|backup| backup.folder.clone());
        let (step, steps) = (journal.step(), &plan.steps);
        self.step = journal
            .steps_left()
            .next()
            .map(|_| format!("{}/{} {}", steps.number(step), steps.count(), step.title()));
        let last = journal.entries.last().map(|entry| entry.text.clone());
        let last = last.unwrap_or_default();
        let retry = format!("To continue, change the annotation {RETRY}.");
        let (phase, reason, message) = match (journal.state, &journal.finding) {
            (State::Running, _) => {
                let holder = journal
                    .holder
                    .as_ref()
                    .map(|h| format!("Held by {}.", h.who));
                (
                    Phase::Running,
                    "Running",
                    doing.or(holder).unwrap_or_default(),
                )
            }
            (State::Stopped, None) => (Phase::Running, "Interrupted", last),
            (State::Stopped, Some(_)) => (Phase::Blocked, "Stopped", format!("{last} {retry}")),
            (State::Suspended | State::Maintenance, _) => {
                (Phase::Blocked, "Suspended", format!("{last}. {retry}"))
            }
            (State::Succeeded, _) => (Phase::Succeeded, "Replaced", last),
            (State::Rebooted, _) => (Phase::Succeeded, "Rebooted", last),
            (State::Degraded, finding) => {
                let why = finding.as_ref().map_or(last, |f| f.evidence.clone());
                (Phase::Failed, "Degraded", why)
            }
            (State::Aborted, _) => (Phase::Failed, "Aborted", last),
        };
        self.enter(phase, reason, message, now);
    }
}

/// The merge patch that turns `from` into `to`, in which a null stands for an absent key.
pub fn difference(from: &Value, to: &Value) -> Value {
    let Some(wanted) = to.as_object() else {
        return to.clone();
    };
    let present = from.as_object().into_iter().flatten().map(|(key, _)| key);
    let keys = present.chain(wanted.keys());
    keys.map(|key| (key, difference(&from[key], &to[key])))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_removes_what_the_new_status_lacks() {
        let from = json!({"plan": {"labels": {"a": "1"}}, "run": "r"});
        let to = json!({"plan": {"labels": {"b": "2"}}});
        let patch = json!({"plan": {"labels": {"a": null, "b": "2"}}, "run": null});
        assert_eq!(difference(&from, &to), patch);
    }

    #[test]
    fn only_a_final_failure_makes_a_health_check_escalate() {
        let mut status = Status::default();
        let mut succeeded = |phase, at| {
            status.enter(phase, "Why", String::new(), Time(at));
            let found = status.conditions.iter().find(|c| c.r#type == "Succeeded");
            found
                .map(|c| format!("{} {}", c.status, c.last_transition_time))
                .unwrap()
        };
        assert_eq!(succeeded(Phase::Planned, 1), "Unknown 1970-01-01T00:00:01Z");
        assert_eq!(succeeded(Phase::Blocked, 2), "Unknown 1970-01-01T00:00:01Z");
        assert_eq!(succeeded(Phase::Failed, 3), "False 1970-01-01T00:00:03Z");
    }
}
