//! What a plan is made from, and what comes of it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde_json::Value;

use crate::model::{
    Code, Credentials, DamagedRecord, Disk, Fact, Facts, Finding, ForcedWipe, Hooks, Journal, Mac,
    Need, NodeName, NodeReport, Plan, Pod, Role, RunId, Step, Time, Unknown, Uplink, Waivers, Work,
};
use crate::platform::openshift::{Profile, UserData};

/// The cluster as it stood just before planning.
#[derive(Clone, Debug)]
pub struct Survey {
    pub profile: Profile,
    pub facts: Facts,
    /// Who is asking, for the record.
    pub user: String,
    /// A few random characters, which keep this run's names apart from any other's.
    pub token: String,
    /// The time in the run's ID.
    pub asked: Time,
    pub user_data: BTreeMap<String, Result<UserData, String>>,
    /// The CRDs that new objects have to fit.
    pub schemas: Vec<Value>,
    pub control_plane_machine_sets: Fact<Vec<String>>,
    pub forced_wipes: Fact<Vec<ForcedWipe>>,
    pub open_runs: Vec<Journal>,
    /// The open journals that cannot be read.
    pub damaged: Vec<DamagedRecord>,
}

/// What is known of the one node that a plan is for.
#[derive(Clone, Debug, Default)]
pub struct NodeSurvey {
    pub pods: Fact<Vec<Pod>>,
    /// The labels that storage drivers have put on it.
    pub topology_keys: Fact<Vec<String>>,
    /// From its NodeNetworkState, which outlives the server.
    pub network_state: Fact<Uplink>,
    /// Its own if it answers, and otherwise those of the nodes most like it, best first.
    pub reports: Vec<NodeReport>,
    pub reverse_names: BTreeMap<IpAddr, Result<Option<String>, String>>,
}

impl NodeSurvey {
    pub fn report_of(&self, node: &NodeName) -> Option<&NodeReport> {
        self.reports.iter().find(|report| report.node == *node)
    }
}

impl Survey {
    pub fn run_id(&self, subject: &str) -> RunId {
        RunId::of(subject, self.asked, &self.token)
    }

    /// A plan on a worker, with no options.
    pub fn plan(&self, subject: &str, slot: String, work: Work, steps: Vec<Step>) -> Plan {
        Plan {
            run: self.run_id(subject),
            slot,
            cluster: self.profile.identity.clone(),
            role: Role::Worker,
            work,
            parent: None,
            hooks: Hooks::default(),
            workloads: Vec::new(),
            waivers: Waivers::default(),
            unwell_operators: Vec::new(),
            warnings: Vec::new(),
            steps,
            amendment: 0,
        }
    }
}

/// A plan, if enough is known to make one, and whatever stands in its way.
#[derive(Clone, Default)]
pub struct Assessment {
    pub plan: Option<Plan>,
    pub credentials: Credentials,
    pub findings: Vec<Finding>,
    /// What an answer from a person could settle.
    pub questions: Vec<Question>,
    /// The permissions that this plan needs, beyond those of every plan for its job.
    pub needs: Vec<Need>,
}

impl Assessment {
    pub fn refusal(finding: Finding) -> Self {
        Self {
            findings: vec![finding],
            ..Self::default()
        }
    }

    pub fn blocked(&self) -> bool {
        self.plan.is_none() || self.findings.iter().any(Finding::blocks)
    }

    pub fn add(&mut self, finding: Finding) {
        if !self.findings.contains(&finding) {
            self.findings.push(finding);
        }
    }

    pub fn block(&mut self, code: Code, evidence: impl Into<String>, next: impl Into<String>) {
        self.add(Finding::blocker(code, evidence, next));
    }

    pub fn warn(&mut self, code: Code, evidence: impl Into<String>, next: impl Into<String>) {
        self.add(Finding::warning(code, evidence, next));
    }

    /// The value, or `None` with the finding kept.
    pub fn keep<T, E: Into<Finding>>(&mut self, result: Result<T, E>) -> Option<T> {
        result.map_err(|finding| self.add(finding.into())).ok()
    }

    /// Runs a workflow's `draft`. No two runs share a slot, a node or a host, and the plan
    /// carries the warnings into the audit record.
    pub fn of(survey: &Survey, draft: impl FnOnce(&mut Self) -> Option<Plan>) -> Self {
        let mut out = Self::default();
        if let Some(plan) = draft(&mut out) {
            no_other_run(&mut out, survey, &plan);
            let warnings = out.findings.iter().filter(|finding| !finding.blocks());
            out.plan = Some(Plan {
                warnings: warnings.cloned().collect(),
                ..plan
            });
        }
        out
    }
}

impl From<Unknown> for Finding {
    fn from(Unknown(why): Unknown) -> Self {
        let evidence = format!("Part of the cluster cannot be read: {why}.");
        Self::blocker(
            Code::ClusterUnreadable,
            evidence,
            "Try again in a minute; or, if it is forbidden, with a login that may read it.",
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Old,
    New,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Question {
    Address(Side),
    Login(Side, String),
    Certificate(String),
    AssumeOff(String),
    BootMac(Vec<Mac>),
    RootDisk(Vec<Disk>),
    /// Whether the node may take the name that the network gives its server.
    Rename(NodeName),
    /// Whether a server whose host has `disablePowerOff` may be powered off.
    PowerOff,
}

/// A journal that cannot be read stands in the way of its own slot alone.
pub fn damaged(out: &mut Assessment, survey: &Survey, slot: &str) {
    for record in &survey.damaged {
        out.add(record.finding(record.slot.as_deref() == Some(slot)));
    }
}

/// No two runs share a slot, a node or a host.
pub fn no_other_run(out: &mut Assessment, survey: &Survey, plan: &Plan) {
    let names = plan.names();
    damaged(out, survey, &plan.slot);
    for other in survey.open_runs.iter().filter(|other| !other.state.over()) {
        if other.plan.slot == plan.slot
            || other.plan.names().iter().any(|name| names.contains(name))
        {
            let subject = other.plan.subject();
            let (run, by, state) = (&other.plan.run, &other.started_by, other.state.as_str());
            out.add(run_in_progress(
                format!("Run {run} on {subject}, started by {by}, is {state}."),
                &other.plan,
            ));
        }
    }
}

pub fn run_in_progress(evidence: String, open: &Plan) -> Finding {
    let subject = open.subject();
    let next = format!(
        "Finish it with `replace-node resume {subject}`, or end it with `replace-node abort {subject}`."
    );
    Finding::blocker(Code::RunInProgress, evidence, next)
}
