//! What a plan is made from, and what comes of it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde_json::Value;

use super::chain::Chain;
use crate::domain::ledger::claims::Stage;
use crate::domain::objects::openshift::{Profile, UserData};
use crate::model::{
    Advice, CONTROL_PLANE_SLOT, Choices, Code, Credentials, Disk, Fact, Facts, Finding, ForcedWipe,
    Former, Hooks, Journal, MULTIPATH_ANNOTATION, Mac, Multipath, Need, NodeName, NodeReport,
    Operations, Plan, Pod, Role, RunId, Steps, TakenOut, Time, Unknown, Uplink, Waivers,
};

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
    /// The cluster's name at the hub that installed it, and still manages it.
    pub hub: Fact<String>,
    /// The names of Cluster API's MachineDrainRules.
    pub drain_rules: Fact<Vec<String>>,
    pub open: Operations,
    /// The finished replacements whose lost OSDs have not been purged.
    pub unrebuilt: Vec<Journal>,
}

/// What is known of the one node that a plan is for.
#[derive(Clone, Debug, Default)]
pub struct NodeSurvey {
    pub pods: Fact<Vec<Pod>>,
    /// The labels that storage drivers have put on it.
    pub topology_keys: Fact<Vec<String>>,
    /// From its CSINode.
    pub drivers: Fact<Vec<String>>,
    /// From its NodeNetworkState, which outlives the server.
    pub network_state: Fact<Uplink>,
    /// Its own if it answers, and otherwise those of the nodes most like it, best first.
    pub reports: Vec<NodeReport>,
    pub reverse_names: BTreeMap<IpAddr, Result<Vec<String>, String>>,
    /// When the client certificate of its kubelet expires. It is read only for maintenance.
    pub certificate_expires: Option<Time>,
    /// The name of a CSR with which its kubelet asks to be let in again.
    pub pending_csr: Option<String>,
}

impl NodeSurvey {
    /// Adds what `take-out` has kept, in place of the objects that went with the Node.
    pub fn recall(&mut self, chain: &Chain) {
        if let Some(Ok(Former { kept, .. })) = chain.taken_out.map(|out| &out.former) {
            self.topology_keys = Fact::Present(kept.topology_keys.clone());
            self.drivers = kept.drivers.clone().map_or(Fact::Absent, Fact::Present);
            self.network_state = kept.uplink.clone().map_or(Fact::Absent, Fact::Present);
        }
    }
    /// From the node itself, or else from what `take-out` or `onboard` has recorded.
    pub fn multipath(&self, former: &Chain) -> Multipath {
        let own = self
            .report_of(&former.name)
            .filter(|own| own.devices.is_ok());
        let kept = || {
            Some(
                former
                    .taken_out?
                    .former
                    .as_ref()
                    .ok()?
                    .kept
                    .multipath
                    .clone(),
            )
            .filter(|kept| !kept.is_empty())
        };
        let recorded =
            || serde_json::from_str(former.host?.meta.annotation(MULTIPATH_ANNOTATION)?).ok();
        own.map(NodeReport::multipath)
            .or_else(kept)
            .or_else(recorded)
            .unwrap_or_default()
    }

    pub fn report_of(&self, node: &NodeName) -> Option<&NodeReport> {
        self.reports.iter().find(|report| report.node == *node)
    }
}

impl Survey {
    pub fn run_id(&self, subject: &str) -> RunId {
        RunId::of(subject, self.asked, &self.token)
    }

    /// A plan with no options. `role` is the old node's.
    pub fn plan(
        &self,
        (subject, role): (&str, Role),
        slot: String,
        choices: Choices,
        steps: Steps,
    ) -> Result<Plan, Finding> {
        Ok(Plan {
            run: self.run_id(subject),
            slot,
            cluster: self.profile.identity.clone(),
            role,
            work: choices.checked(role)?,
            parent: None,
            hooks: Hooks::default(),
            workloads: Vec::new(),
            waivers: Waivers::default(),
            unwell_operators: Vec::new(),
            warnings: Vec::new(),
            steps,
            amendment: 0,
        })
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
    pub seen: Seen,
}

/// What planning has learned of the old server, and the account of its data needs.
#[derive(Clone, Default)]
pub struct Seen {
    /// The disk that is installed on, or that the node ran from.
    pub root: Option<Disk>,
    pub multipath: Multipath,
    /// The CSI drivers that the node runs. `None` if it has no CSINode.
    pub drivers: Option<Vec<String>>,
    /// Its BMC says that it is off.
    pub is_off: bool,
    /// A recovery has asked for the plan.
    pub is_recovery: bool,
    /// The static or inspected addresses of the new node.
    pub new_addresses: Vec<IpAddr>,
}

/// A plan that nothing blocks. Only such a plan can be started, and only an assessment gives one.
#[derive(Clone, Copy)]
pub struct Cleared<'a>(&'a Plan, &'a Credentials);

impl<'a> Cleared<'a> {
    pub fn plan(self) -> &'a Plan {
        self.0
    }

    pub fn credentials(self) -> &'a Credentials {
        self.1
    }
}

impl Assessment {
    pub fn refusal(finding: Finding) -> Self {
        Self {
            findings: vec![finding],
            ..Self::default()
        }
    }

    pub fn blocked(&self) -> bool {
        self.cleared().is_none()
    }

    pub fn cleared(&self) -> Option<Cleared<'_>> {
        let blocked = self.findings.iter().any(Finding::blocks);
        let plan = self.plan.as_ref().filter(|_| !blocked)?;
        Some(Cleared(plan, &self.credentials))
    }

    /// The first question, unless no answer could lift some blocker. Asking would then waste a
    /// person's time.
    pub fn question(&self) -> Option<&Question> {
        use Code::*;
        let is_hopeless = |found: &Finding| {
            found.blocks()
                && matches!(
                    found.code,
                    EtcdNoQuorum | EtcdSecondFault | TopologyUnsupported | ClusterUnreadable
                )
        };
        self.questions
            .first()
            .filter(|_| !self.findings.iter().any(is_hopeless))
    }

    pub fn add(&mut self, finding: Finding) {
        if !self.findings.contains(&finding) {
            self.findings.push(finding);
        }
    }

    pub fn block(&mut self, code: Code, evidence: impl Into<String>, next: impl Into<Advice>) {
        self.add(Finding::blocker(code, evidence, next));
    }

    pub fn warn(&mut self, code: Code, evidence: impl Into<String>, next: impl Into<Advice>) {
        self.add(Finding::warning(code, evidence, next));
    }

    /// What a plan carries into its record.
    pub fn warnings(&self) -> Vec<Finding> {
        self.findings
            .iter()
            .filter(|finding| !finding.blocks())
            .cloned()
            .collect()
    }
    /// The value, or `None` with the finding kept.
    pub fn or_report<T, E: Into<Finding>>(&mut self, result: Result<T, E>) -> Option<T> {
        result.map_err(|finding| self.add(finding.into())).ok()
    }

    /// Runs a workflow's `draft`. Its claims are compared with all others, and the plan
    /// carries the warnings into the audit record.
    pub fn of(survey: &Survey, draft: impl FnOnce(&mut Self) -> Option<Plan>) -> Self {
        let mut out = Self::default();
        if let Some(mut plan) = draft(&mut out) {
            beside_adopted_run(survey, &mut plan);
            no_other_run(&mut out, survey, &plan);

            out.plan = Some(Plan {
                warnings: out.warnings(),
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
    /// Whether the server's motherboard was changed.
    NewBoard,
    BootMac(Vec<Mac>),
    RootDisk(Vec<Disk>),
    /// Whether the node may take the name that the network gives its server.
    Rename(NodeName),
    /// Whether a server whose host has `disablePowerOff` may be powered off.
    PowerOff,
}

/// A journal that cannot be read stands in the way of its own slot alone.
pub fn damaged(out: &mut Assessment, survey: &Survey, slot: &str) {
    for record in &survey.open.damaged {
        out.add(record.finding(record.slot.as_deref() == Some(slot)));
    }
}

/// Blocks a plan that needs what another operation has claimed.
pub fn no_other_run(out: &mut Assessment, survey: &Survey, plan: &Plan) {
    let names = plan.names();
    damaged(out, survey, &plan.slot);
    let is_needed =
        |out: &&TakenOut| names.contains(&out.name.as_str()) && out.name.as_str() != plan.subject();
    for TakenOut { name, .. } in survey
        .facts
        .taken_out
        .all()
        .unwrap_or_default()
        .iter()
        .filter(is_needed)
    {
        out.block(
            Code::NameTaken,
            format!("{name} is the name of a node that is taken out."),
            format!("Bring it back with `replace-node {name}`, or free its name with `replace-node take-out {name} --forget`."),
        );
    }
    for finding in survey.open.obstacles_to_run(plan, Stage::Planning) {
        out.add(finding);
    }
}

/// A run that a recovery has taken over stays in the control plane's slot. The runs on the
/// recovery's other masters go beside it.
fn beside_adopted_run(survey: &Survey, plan: &mut Plan) {
    let Some((_, recovery)) = survey.open.ledger.recovery() else {
        return;
    };
    let is_adopted = |run: &Journal| {
        recovery
            .adopted()
            .is_some_and(|(own, _)| *own == run.plan.run)
    };
    if plan.slot == CONTROL_PLANE_SLOT && survey.open.runs.iter().any(is_adopted) {
        plan.slot = format!("node-{}", plan.subject());
    }
}
