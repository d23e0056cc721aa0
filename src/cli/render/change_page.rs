//! `--dry-run --report`: one page for a change board.

use maud::html;

use super::html::{self, facts};
use super::impact::{on_servers, on_users, point_of_no_return};
use super::plan_text::pool_change;
use super::setting::Setting;
use crate::model::{Finding, Job, Plan, sentence};

fn way_back(plan: &Plan, setting: &Setting) -> Vec<(&'static str, String)> {
    let name = plan.subject();
    let mut rows = match (plan.job(), point_of_no_return(plan)) {
        (Job::Maintain, _) => vec![("At any time", format!("Run `replace-node maintain {name} --done`. It powers the server on, and brings the node back."))],
        (_, None) => vec![("At any time", format!("Run `replace-node abort {name}`. It undoes the run's temporary changes."))],
        (_, Some(_)) if plan.batch().is_some() => vec![
            ("Between nodes", "Stop with Ctrl-C, or with --stop-starting-at. The nodes that were not begun stay as they are. The work on a finished node cannot be undone.".into()),
            ("If it stops", format!("Run `replace-node resume {name}`, from any machine.")),
        ],
        (_, Some(_)) => vec![
            ("Before that point", format!("Run `replace-node abort {name}`. It undoes the run's changes. Pods that were evicted do not move back.")),
            ("After that point", format!("The run only goes forward. If it stops, run `replace-node resume {name}`, from any machine.")),
        ],
    };
    if plan.job() == Job::TakeOut {
        rows.push((
            "After the repair",
            format!("Run `replace-node {name}`. It reinstalls the server."),
        ));
    }
    if plan.backs_up() && !plan.cluster.version.is_openshift() {
        rows.push((
            "If quorum is lost",
            format!(
                "Restore the backup that this run saves in {}, with etcdutl.",
                setting.backup_place()
            ),
        ));
    } else if plan.backs_up() {
        rows.push(("If quorum is lost", format!("Run `replace-node recover`. As a last resort, `replace-node restore` goes back to the backup that this run saves in {}.", setting.backup_place())));
    }
    rows
}

pub fn page(plan: &Plan, setting: &Setting, findings: &[Finding]) -> String {
    let cluster = &plan.cluster;
    let mut summary = vec![(
        "Cluster",
        format!(
            "{}, {}, {}",
            cluster.name,
            cluster.version.titled(),
            setting.server
        ),
    )];
    summary.extend(setting.terms.notes());
    summary.push(("Duration", setting.duration()));
    summary.extend(setting.window().map(|window| ("Window", window)));
    summary.push((
        "Planned at",
        format!("{}. No check refused the plan then.", setting.now),
    ));
    let pool = plan.group().map(|group| ("Pool", pool_change(group)));
    let successor = plan
        .successor()
        .map(|new| ("New node", new.name.to_string()));
    let last = point_of_no_return(plan);
    let body = html! {
        (facts(summary))
        h2 { "Impact" }
        (facts(on_users(plan).into_iter().chain(on_servers(plan)).chain(successor).chain(pool)))
        h2 { "Steps" }
        table {
            @for step in plan.steps.iter() {
                tr .line[Some(step) == last] {
                    td .short { (plan.steps.number(step)) }
                    td { (step.title()) }
                    td .short { (setting.step_duration(step)) }
                    td .short { @if Some(step) == last { "point of no return" } @else if step.declared().irreversible { "irreversible" } }
                }
            }
        }
        h2 { "Point of no return, and the way back" }
        p {
            @match last {
                Some(step) => { "The point of no return is step " (plan.steps.number(step)) ", \"" (step.title()) "\"." }
                None => "This plan has no point of no return.",
            }
        }
        (facts(way_back(plan, setting)))
        @if !findings.is_empty() {
            h2 { "Warnings" }
            (facts(findings.iter().map(|own| (own.code.as_str(), format!("{} {}", sentence(&own.evidence), sentence(&own.next.to_string()))))))
        }
    };
    html::page(&format!("Change plan: {}", plan.title()), &body)
}
