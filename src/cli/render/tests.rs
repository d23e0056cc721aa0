//! What users read, from the recorded runs. `INSTA_UPDATE=always` accepts a change.

use insta::assert_snapshot;

use super::journal_text::{self, Commands};
use super::{audit, plan_text, ui};
use crate::domain::ledger::claims::run_in_progress;
use crate::journal::format;
use crate::journal::tests::{RUNS, recorded};
use crate::model::{Code, Finding, Job, Journal, State};
use crate::model_check::fixture::Fixture;
use crate::model_check::setup::Setup;
use crate::service::{Open, OpenRun, Overview, refusal};

fn journals(name: &str) -> impl Iterator<Item = Journal> {
    recorded(name)
        .into_iter()
        .map(|text| format::read(&text).unwrap())
}

fn commands(run: &Journal) -> Commands {
    Commands::new(&run.plan, "")
}

#[test]
fn plans() {
    let text = |name| {
        let plan = journals(name).next().unwrap().plan;
        plan_text::plan(
            &plan,
            ("https://api.example.test:6443", "/backups".into()),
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
    let screens = open.map(|run| {
        ui::failed(&journal_text::stopped(
            &run,
            run.finding.clone(),
            &commands(&run),
        ))
    });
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
    let summaries = ends
        .iter()
        .map(|run| journal_text::summary(run, None, &commands(run)));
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

#[test]
fn status_and_the_stop_screen_give_the_same_command_and_none_for_a_run_that_is_alive() {
    let mut journal = journals("dead-master").nth(9).unwrap();
    let commands = Commands::new(&journal.plan, " --context prod");
    let status = |journal: &Journal, driven| {
        journal_text::open(
            &OpenRun {
                overview: Overview::of(journal),
                driven,
                claims: Vec::new(),
                open: Open::Run(journal),
            },
            journal,
            &commands,
        )
    };
    let alive = status(&journal, true);
    assert!(
        alive.contains("is driving it now")
            && alive.contains("step 11 of")
            && !alive.contains("next:"),
        "{alive}"
    );

    let finding = Finding::blocker(
        Code::RootDiskUnfit,
        "No disk fits.",
        advice![
            "Name one: ",
            crate::model::Fix::Amend.giving("--root-device serial=SERIAL")
        ],
    );
    journal.finding = Some(finding.clone());
    for screen in [
        status(&journal, false),
        ui::failed(&journal_text::stopped(&journal, Some(finding), &commands)),
    ] {
        assert_eq!(screen.matches("replace-node resume").count(), 1, "{screen}");
        assert!(
            screen.contains("resume cu-master2 --context prod --amend --root-device"),
            "{screen}"
        );
    }
    journal.state = State::Suspended;
    assert!(
        run_in_progress(&journal)
            .next
            .to_string()
            .contains("abort cu-master2 --forget")
    );
}

#[test]
fn a_dead_node_is_not_shown_as_ready_for_a_repair() {
    let assessment = Fixture::new(Setup::DEAD_MASTER.doing(Job::RepairEtcd)).assess();
    let text = plan_text::plan(
        &assessment.plan.unwrap(),
        ("", "".into()),
        &assessment.findings,
    );
    assert!(text.contains("master-2 (master, not Ready"), "{text}");
}

#[test]
fn plans_of_a_node_that_goes_away() {
    let setups = [
        Setup::DEAD_MASTER.doing(Job::TakeOut),
        Setup::DEAD_MASTER.taken_out(),
        Setup::HEALTHY_MASTER.doing(Job::Maintain),
        Setup::DEAD_MASTER.new_board(),
    ];
    let text = |setup| {
        let plan = Fixture::new(setup).plan();
        plan_text::plan(
            &plan,
            ("https://api.example.test:6443", "/backups".into()),
            &plan.warnings,
        )
    };
    assert_snapshot!(setups.map(text).join("\n"));
}
