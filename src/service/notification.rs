//! Tells a webhook what has happened to a run. One body serves Slack, Teams and scripts.

use serde::Serialize;
use serde_json::{Value, json};

use super::record::Overview;
use crate::adapter::{process, webhook};
use crate::model::{Finding, Journal, Plan, Recovery, State, Terms, printable};
use crate::run::follow_ups::left_by;
use crate::run::next_for;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Occasion {
    Started,
    Resumed,
    Stopped,
    AwaitingApproval,
    Ended,
}

fn body(
    occasion: Occasion,
    cluster: &str,
    mut lines: Vec<String>,
    terms: &Terms,
    mut data: Value,
) -> Value {
    lines.extend(
        terms
            .notes()
            .map(|(label, text)| format!("{label}: {text}")),
    );
    let lines = Vec::from_iter(
        lines
            .iter()
            .map(|line| printable(console::truncate_str(line, 1500, " ...").as_ref())),
    );
    // Slack reads these three characters as markup, as in `<!channel>`. A TextRun in Teams has none.
    let text = lines
        .join("\n")
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    let blocks = lines.iter().map(
        |line| json!({"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": line}]}),
    );
    let card = json!({"type": "AdaptiveCard", "version": "1.2", "body": Vec::from_iter(blocks)});
    let own = json!({
        "formatVersion": 1, "event": occasion, "time": process::now(), "cluster": cluster, "ticket": terms.ticket, "reason": terms.reason,
        "text": text,
        "type": "message", "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "content": card}],
    });
    if let (Some(data), Value::Object(own)) = (data.as_object_mut(), own) {
        data.extend(own);
    }
    data
}

fn of_run(occasion: Occasion, journal: &Journal, why: Option<&str>) -> Value {
    let (plan, left) = (&journal.plan, left_by(journal));
    let holder = journal
        .holder
        .as_ref()
        .map_or(&journal.started_by, |holder| &holder.who);
    let what = match occasion {
        Occasion::Started => format!("was started by {holder}"),
        Occasion::Resumed => format!("was resumed by {holder}"),
        Occasion::Ended => format!("has ended as {}", journal.state),
        Occasion::Stopped | Occasion::AwaitingApproval => format!(
            "is {} at step \"{}\"",
            journal.standing(),
            journal.step().title()
        ),
    };
    let mut lines = vec![format!(
        "Cluster {}: {} {what}. Its run is {}.",
        plan.cluster.name,
        plan.title(),
        plan.run
    )];
    lines.extend(
        why.or(journal.finding.as_ref().map(|finding| &*finding.evidence))
            .map(|why| format!("Cause: {why}")),
    );
    lines.extend(
        matches!(occasion, Occasion::Stopped)
            .then(|| next_for(journal, journal.finding.as_ref()).to_string()),
    );
    lines.extend(left.iter().map(|item| format!("Left to do: {}", item.text)));
    let own = Overview::of(journal);
    let data = json!({"run": own.run, "job": own.job, "node": own.node, "outcome": own.outcome, "step": own.step, "finding": own.finding, "leftToDo": left});
    body(occasion, &plan.cluster.name, lines, &journal.terms, data)
}

/// The nodes of a batch get no notifications of their own.
pub(super) fn run(occasion: Occasion, journal: &Journal) {
    if journal.plan.parent.is_none() {
        webhook::post(|| of_run(occasion, journal, None));
    }
}

/// It is sent before the stop is stored, since the API server may be the reason.
pub(super) fn stopped(journal: &Journal, why: &str, finding: Option<&Finding>) {
    if journal.plan.parent.is_none() {
        webhook::post(|| {
            of_run(
                Occasion::Stopped,
                &Journal {
                    state: State::Stopped,
                    finding: finding.cloned(),
                    ..journal.clone()
                },
                Some(why),
            )
        });
    }
}

/// `request` is the resource's namespace and name, and `next` says how to approve it.
pub fn awaiting_approval(plan: &Plan, request: &str, next: &str) {
    let line = format!(
        "Cluster {}: {} awaits approval in NodeReplacement {request}. {next}",
        plan.cluster.name,
        plan.title()
    );
    let data = json!({"job": plan.job(), "node": plan.subject(), "resource": request});
    webhook::post(|| {
        body(
            Occasion::AwaitingApproval,
            &plan.cluster.name,
            vec![line],
            &Terms::default(),
            data,
        )
    });
}

/// `what` is a sentence about `recovery`.
pub fn recovery(occasion: Occasion, recovery: &Recovery, what: &str, terms: &Terms) {
    let plan = &recovery.plan;
    let lines = vec![
        format!(
            "Cluster {}: {}, run {}.",
            plan.cluster.name,
            plan.command(),
            plan.run
        ),
        what.into(),
    ];
    webhook::post(|| {
        body(
            occasion,
            &plan.cluster.name,
            lines,
            terms,
            json!({"run": plan.run, "job": plan.command()}),
        )
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model_check::fixture::Fixture;
    use crate::model_check::setup::Setup;

    #[test]
    fn a_reason_is_not_markup_in_slack_or_teams() {
        let mut journal = Fixture::new(Setup::DEAD_MASTER).start().journal;
        journal.terms.reason = Some("<!channel> & **now**".into());
        let body = of_run(Occasion::Started, &journal, None);
        assert!(
            body["text"]
                .as_str()
                .unwrap()
                .ends_with("Reason: &lt;!channel&gt; &amp; **now**"),
            "{body}"
        );
        let line = &body["attachments"][0]["content"]["body"][1]["inlines"][0];
        assert_eq!(
            *line,
            json!({"type": "TextRun", "text": "Reason: <!channel> & **now**"})
        );
        assert_eq!(
            (&body["event"], &body["node"]),
            (&json!("started"), &json!("master-2"))
        );
    }
}
