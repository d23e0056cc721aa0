//! What users read, from the recorded runs. `INSTA_UPDATE=always` accepts a change.

use insta::assert_snapshot;

use super::journal_text::{self, Commands};
use super::setting::Setting;
use super::{audit, audit_page, change_page, impact, plan_text, ui};
use crate::domain::ledger::claims::run_in_progress;
use crate::journal::format;
use crate::journal::tests::{RUNS, recorded};
use crate::model::{Code, Finding, Job, Journal, Plan, State, Time};
use crate::model_check::fixture::Fixture;
use crate::model_check::setup::Setup;
use crate::service::{Estimate, Open, OpenRun, Overview, Recorded, refusal};

fn journals(name: &str) -> impl Iterator<Item = Journal> {
    recorded(name)
        .into_iter()
        .map(|text| format::read(&text).unwrap())
}

fn commands(run: &Journal) -> Commands {
    Commands::new(&run.plan, "")
}

fn setting(plan: &Plan) -> Setting {
    Setting {
        server: "https://api.example.test:6443".into(),
        backups: "/backups".into(),
        estimate: Estimate::of(plan, &[]),
        now: plan
            .old()
            .and_then(|old| old.down_since)
            .map_or(Time(0), |since| Time(since.0 + 840)),
        ..Setting::default()
    }
}

#[test]
fn plans() {
    let text = |name| {
        let plan = journals(name).next().unwrap().plan;
        plan_text::plan(&plan, &setting(&plan), &plan.warnings)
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
            (
                &OpenRun {
                    progress: None,
                    overview: Overview::of(journal),
                    driven,
                    claims: Vec::new(),
                    open: Open::Run(journal),
                },
                journal.started,
            ),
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

    assert!(status(&journal, false).contains("is interrupted at step 11"));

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
        &Setting::default(),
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
        plan_text::plan(&plan, &setting(&plan), &plan.warnings)
    };
    assert_snapshot!(setups.map(text).join("\n"));
}

#[test]
fn the_last_screen_names_the_cluster_the_server_and_the_disk() {
    let setups = [
        Setup::DEAD_MASTER,
        Setup::DEAD_MASTER.rebooting(),
        Setup::HEALTHY_MASTER.doing(Job::Maintain),
    ];
    let plans = setups
        .map(|setup| Fixture::new(setup).plan())
        .into_iter()
        .chain(RUNS.map(|name| journals(name).next().unwrap().plan));
    assert_snapshot!(String::from_iter(plans.map(|plan| impact::recap(
        "You are about to",
        &plan,
        &setting(&plan)
    ))));
}

#[test]
fn a_stop_screen_offers_abort_only_before_the_point_of_no_return() {
    let open = Vec::from_iter(journals("dead-master").filter(|run| !run.state.over()));
    assert!(open.iter().any(|run| run.committed) && open.iter().any(|run| !run.committed));
    for run in open {
        let screen = ui::failed(&journal_text::stopped(&run, None, &commands(&run)));
        assert_eq!(
            screen.contains("replace-node abort"),
            !run.committed,
            "{screen}"
        );
    }
}

#[test]
fn a_users_text_stays_text_in_both_reports() {
    let mut journal = journals("dead-master").last().unwrap();
    journal.terms.reason = Some("</td><script>alert(1)</script> & \u{202e}".into());
    let setting = Setting {
        terms: journal.terms.clone(),
        ..setting(&journal.plan)
    };
    let before = change_page::page(&journal.plan, &setting, &[]);
    for page in [before, audit_page::page(&Recorded::Run(journal.into()))] {
        assert!(
            page.contains("&lt;/td&gt;&lt;script&gt;alert(1)&lt;/script&gt; &amp; \\u{202e}"),
            "{page}"
        );
        assert!(!page.contains("<script") && !page.contains(" src=") && !page.contains(" href="));
    }
}

#[test]
fn the_record_adds_up_the_time_with_too_few_voters() {
    let mut journal = journals("dead-master").last().unwrap();
    let at = |seconds| Time(journal.started.0 + seconds);
    journal.sightings.voters = vec![(at(0), 2), (at(3), 3), (at(4), 2), (at(6), 3)];
    let page = audit_page::page(&Recorded::Run(journal.into()));
    assert!(
        page.contains("fewer than 3 healthy voters for 5s."),
        "{page}"
    );
}

#[test]
fn whoever_takes_a_run_over_sees_what_is_still_to_be_powered_off_and_erased() {
    let labels = |run: Journal| {
        ["Power off", "Erase"].map(|label| impact::ahead(&run.plan, &run).contains(label))
    };
    let mut seen = Vec::from_iter(journals("dead-master").map(labels));
    seen.dedup();
    assert_eq!(seen, [[true, true], [false, true], [false, false]]);
}
