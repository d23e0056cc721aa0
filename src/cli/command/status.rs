//! `status`: nodes with their hosts, Machines and members; open runs; holds.

use clap::Args;

use crate::cli::args::ClusterArgs;
use crate::cli::render::ui::{self, Ui, table, wrap};
use crate::model::NodeName;
use crate::service::{Exit, MemberRow, NodeRow, Options, Outcome, StatusReport};

#[derive(Args)]
pub struct StatusArgs {
    /// Dial the etcd members, instead of going through the API server
    #[arg(long)]
    etcd_direct: bool,
}

pub async fn run(args: StatusArgs, cluster: &ClusterArgs, ui: Ui) -> Outcome {
    let options = Options {
        etcd_direct: args.etcd_direct,
        ..Options::default()
    };
    let standing = cluster.service(options, ui).await?.status().await?;
    let (report, whole) = standing.report();
    ui.result(&report, || text(&report));
    Ok(if whole { Exit::Done } else { Exit::Stopped })
}

fn text(report: &StatusReport) -> String {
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
            report.cluster.name, report.cluster.version
        ),
        table(
            ["NODE", "STATUS", "HOST", "MACHINE"],
            &report.nodes.iter().map(node).collect::<Vec<_>>(),
        ),
    ];
    if !report.members.is_empty() {
        sections.push(table(
            ["ETCD MEMBER", "NODE", "ROLE", "HEALTH"],
            &report.members.iter().map(member).collect::<Vec<_>>(),
        ));
    }
    if !report.other_hosts.is_empty() {
        let rows: Vec<_> = report
            .other_hosts
            .iter()
            .map(|row| [row.name.into(), row.state.clone()])
            .collect();
        sections.push(table(["HOST WITH NO NODE", "STATE"], &rows));
    }
    for run in &report.runs {
        let mut text = wrap(
            "",
            &format!(
                "Run {} is {} at \"{}\".",
                run.run,
                run.outcome,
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
    sections.push(ui::findings(&report.findings));
    sections.join("\n")
}
