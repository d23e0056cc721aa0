//! What users read, from the recorded runs. `INSTA_UPDATE=always` accepts a change.

use std::path::Path;

use insta::assert_snapshot;

use super::{audit, plan_text, ui};
use crate::journal::tests::{RUNS, recorded};
use crate::journal::v1;
use crate::model::{Journal, State};
use crate::service::refusal;
use crate::simulation::fixture::Fixture;
use crate::simulation::setup::Setup;

fn journals(name: &str) -> impl Iterator<Item = Journal> {
    recorded(name)
        .into_iter()
        .map(|text| v1::read(&text).unwrap())
}

fn command(verb: &str) -> String {
    format!("replace-node {verb} NODE")
}

#[test]
fn plans() {
    let text = |name| {
        let plan = journals(name).next().unwrap().plan;
        plan_text::plan(
            &plan,
            ("https://api.example.test:6443", Path::new("/backups")),
            &plan.warnings,
        )
    };
    assert_snapshot!(RUNS.map(text).join("\n"));
}

#[test]
fn stop_screens() {
    let open = ["dead-master", "remove", "aborted"]
        .into_iter()
        .flat_map(journals)
        .filter(|run| !run.state.over() && run.plan.parent.is_none());
    let screens = open.map(|run| ui::failed(&audit::stopped(&run, run.finding.clone(), command)));
    assert_snapshot!(screens.collect::<Vec<_>>().join("\n"));
}

#[test]
fn endings() {
    let mut ends: Vec<_> = RUNS
        .iter()
        .filter_map(|name| journals(name).last())
        .collect();
    ends.extend(journals("dead-master").nth(8).map(|run| Journal {
        state: State::Suspended,
        ..run
    }));
    let summaries = ends.iter().map(|run| audit::summary(run, None, command));
    assert_snapshot!(summaries.collect::<Vec<_>>().join("\n"));
}

#[test]
fn record() {
    assert_snapshot!(audit::markdown(&journals("dead-master").last().unwrap()));
}

#[test]
fn findings() {
    let mut fixture = Fixture::new(Setup::HEALTHY_MASTER);
    (
        fixture.survey.profile.upgrading,
        fixture.survey.profile.provisioning_network,
    ) = (true, None);
    assert_snapshot!(ui::failed(&refusal(fixture.assess().findings)));
}
