//! `status`: nodes with their hosts, Machines and members; open runs; holds.

use clap::Args;
use serde::Serialize;

use crate::adapter::store::{Records, Store};
use crate::cli::audit::Overview;
use crate::cli::connect::{ClusterArgs, unreadable_store};
use crate::cli::failure::{Exit, Outcome};
use crate::cli::ui::{self, Ui, table, wrap};
use crate::engine::intake::Intake;
use crate::model::facts::{Facts, Member};
use crate::model::finding::Finding;
use crate::model::names::{MemberId, NodeName};
use crate::model::objects::{Host, Node, Role};
use crate::model::plan::ClusterIdentity;
use crate::safety::quorum;
use crate::workflow::chain::{self, Chain};
use crate::workflow::leftovers;

#[derive(Args)]
pub struct StatusArgs {
    /// Dial the etcd members, instead of going through the API server
    #[arg(long)]
    etcd_direct: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NodeRow<'a> {
    name: &'a str,
    role: Role,
    ready: bool,
    cordoned: bool,
    host: Option<&'a str>,
    host_state: Option<String>,
    machine: Option<&'a str>,
    member: Option<MemberId>,
}

#[derive(Serialize)]
struct MemberRow<'a> {
    id: MemberId,
    name: &'a Option<NodeName>,
    learner: bool,
    leader: bool,
    healthy: bool,
    trouble: &'a Option<String>,
}

#[derive(Serialize)]
struct HostRow<'a> {
    name: &'a str,
    state: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    cluster: &'a ClusterIdentity,
    nodes: Vec<NodeRow<'a>>,
    members: Vec<MemberRow<'a>>,
    /// Hosts that belong to no Node.
    other_hosts: Vec<HostRow<'a>>,
    runs: Vec<Overview<'a>>,
    findings: Vec<Finding>,
}

fn host_state(host: &Host) -> String {
    let notes = [
        (host.detached, ", detached"),
        (host.error.is_some(), ", error"),
        (host.meta.deleting, ", deleting"),
    ];
    notes
        .iter()
        .filter(|(holds, _)| *holds)
        .fold(host.state.to_string(), |text, (_, note)| text + note)
}

fn node_row<'a>(node: &'a Node, chain: Option<&Chain<'a>>) -> NodeRow<'a> {
    let host = chain.and_then(|chain| chain.host);
    NodeRow {
        name: &node.meta.name,
        role: node.role,
        ready: node.ready,
        cordoned: node.cordoned,
        host: host.map(|host| host.meta.name.as_str()),
        host_state: host.map(host_state),
        machine: chain
            .and_then(|chain| chain.machine)
            .map(|machine| machine.meta.name.as_str()),
        member: chain
            .and_then(|chain| chain.members.first())
            .map(|member| member.id),
    }
}

impl<'a> Report<'a> {
    fn fill(&mut self, facts: &'a Facts) -> Result<(), Finding> {
        for node in facts.nodes.all()? {
            let chain = chain::resolve(&node.name(), facts);
            self.nodes.push(node_row(node, chain.as_ref().ok()));
            self.findings.extend(
                chain
                    .err()
                    .filter(|finding| !self.findings.contains(finding)),
            );
        }
        let linked: std::collections::HashSet<_> =
            self.nodes.iter().filter_map(|row| row.host).collect();
        let others = facts
            .hosts
            .all()?
            .iter()
            .filter(|host| !linked.contains(host.meta.name.as_str()));
        self.other_hosts = others
            .map(|host| HostRow {
                name: &host.meta.name,
                state: host_state(host),
            })
            .collect();
        let etcd = facts.etcd.present("etcd")?;
        let row = |member: &'a Member| MemberRow {
            id: member.id,
            name: &member.name,
            learner: member.learner,
            leader: etcd.leader == Some(member.id),
            healthy: member.trouble.is_none(),
            trouble: &member.trouble,
        };
        self.members = etcd.members.iter().map(row).collect();
        Ok(())
    }

    fn text(&self) -> String {
        let node = |row: &NodeRow| {
            let ready = if row.ready { "Ready" } else { "NotReady" };
            let cordoned = if row.cordoned { ",cordoned" } else { "" };
            let state = row.host_state.clone().unwrap_or("-".into());
            let host = match row.host.filter(|host| *host != row.name) {
                Some(name) => format!("{name}: {state}"),
                None => state,
            };
            [
                row.name.into(),
                format!("{ready}{cordoned}"),
                host,
                row.machine.unwrap_or("-").into(),
            ]
        };
        let member = |row: &MemberRow| {
            let role = if row.learner {
                "learner"
            } else if row.leader {
                "leader"
            } else {
                "voter"
            };
            let name = row.name.as_ref().map_or("(unstarted)", NodeName::as_str);
            [
                row.id.to_string(),
                name.into(),
                role.into(),
                row.trouble.clone().unwrap_or("healthy".into()),
            ]
        };
        let mut sections = vec![
            format!(
                "Cluster {}, OpenShift {}\n",
                self.cluster.name, self.cluster.version
            ),
            table(
                ["NODE", "STATUS", "HOST", "MACHINE"],
                &self.nodes.iter().map(node).collect::<Vec<_>>(),
            ),
        ];
        if !self.members.is_empty() {
            sections.push(table(
                ["ETCD MEMBER", "NODE", "ROLE", "HEALTH"],
                &self.members.iter().map(member).collect::<Vec<_>>(),
            ));
        }
        if !self.other_hosts.is_empty() {
            let rows: Vec<_> = self
                .other_hosts
                .iter()
                .map(|row| [row.name.into(), row.state.clone()])
                .collect();
            sections.push(table(["HOST WITH NO NODE", "STATE"], &rows));
        }
        for run in &self.runs {
            let mut text = wrap(
                "",
                &format!(
                    "Run {} is {} at \"{}\".",
                    run.run,
                    run.outcome.as_str(),
                    run.step.title()
                ),
            );
            text.extend(run.holder.map(|holder| wrap("  holder: ", holder)));
            text.extend(
                run.holds
                    .iter()
                    .map(|open| wrap("  hold: ", &open.hold.to_string())),
            );
            text.extend(
                run.finding
                    .iter()
                    .map(|finding| wrap("  why: ", &finding.evidence)),
            );
            sections.push(text + &wrap("  next: ", &format!("replace-node resume {}", run.node)));
        }
        sections.push(ui::findings(&self.findings));
        sections.join("\n")
    }
}

pub async fn run(args: StatusArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let (cluster, profile) = cluster.connect().await?;
    let (intake, store) = (
        Intake::new(&cluster, args.etcd_direct),
        Store(cluster.clone()),
    );
    let (facts, runs) = tokio::join!(intake.outline(), store.open_runs());
    let Records { runs, damaged } = runs.map_err(|error| unreadable_store(&cluster, &error))?;
    let runs: Vec<_> = runs.into_iter().map(|run| run.journal).collect();
    let mut report = Report {
        cluster: &profile.identity,
        nodes: Vec::new(),
        members: Vec::new(),
        other_hosts: Vec::new(),
        runs: runs.iter().map(Overview::of).collect(),
        findings: leftovers::orphaned(&facts, &runs),
    };
    report.findings.extend(leftovers::unmanaged_nodes(&facts));
    report
        .findings
        .extend(damaged.iter().map(|record| record.finding(false)));
    report
        .findings
        .extend(facts.etcd.known().ok().flatten().and_then(quorum::alarm));
    let gap = report.fill(&facts).err();
    let exit = if gap.is_some() {
        Exit::Stopped
    } else {
        Exit::Done
    };
    report.findings.extend(gap);
    ui.result(&report, || report.text());
    Ok(exit)
}
