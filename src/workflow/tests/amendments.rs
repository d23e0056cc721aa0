//! What `resume --amend` may correct, and when.

use crate::domain::bmc::sources::of_row;
use crate::domain::survey::assessment::Assessment;
use crate::engine::Move;
use crate::model::{
    Action, Code, Credentials, Fence, Finding, HostName, Login, NodeName, Request, Server,
    Severity, Situation, Step, Trust,
};
use crate::model_check::asserts::{action, blocks, finding, mentions};
use crate::model_check::fixture::{Fixture, Run, login, probe, survey};
use crate::model_check::parts::{NOW, bmc_address};
use crate::model_check::setup::{Health, Replacement, SPARE, Setup};
use crate::model_check::world::Phase;
use crate::workflow::replace::amend::{Amendment, endpoints, row, with_logins};
use crate::workflow::replace::changes::differences;
use crate::workflow::snapshot::{ForPlan, Snapshot};

const ONTO_NEW: Setup = Setup::DEAD_MASTER.onto(Replacement::NewServer);

fn staged() -> Credentials {
    Credentials {
        old: Some(login()),
        new: Some(login()),
        ..Credentials::default()
    }
}

fn request(change: impl FnOnce(&mut Request)) -> Request {
    let mut request = Request::default();
    change(&mut request);
    request
}

fn assess(run: &Run, change: impl FnOnce(&mut Request)) -> Assessment {
    let (request, staged) = (request(change), staged());
    let (request, facts) = (
        with_logins(&request, &run.journal.plan),
        run.scene.facts(&run.world),
    );
    let (old, new) = endpoints(&request, &run.journal.plan, &staged);
    let new = row(&request, &facts)
        .map(|row| of_row(&request, row))
        .or(new);
    let [old, new] = [old, new].map(|endpoint| Some(probe(&run.scene, &run.world, endpoint?)));
    let mut survey = survey(&run.scene, &run.world);
    survey.facts.volumes = crate::domain::storage::tests::volumes::on_device("ata-SAMSUNG_DATA6");
    Amendment {
        request: &request,
        journal: &run.journal,
        survey: &survey,
        staged: &staged,
        snapshot: &Snapshot {
            old_bmc: old,
            new_bmc: new,
            for_plan: ForPlan {
                rebuild: survey.facts.rebuild.clone(),
                selectors: crate::model::Fact::Absent,
            },
            ..Snapshot::default()
        },
    }
    .assess()
}

#[track_caller]
fn refused(run: &Run, code: Code, change: impl FnOnce(&mut Request)) -> Finding {
    finding(assess(run, change), code, Severity::Blocker)
}

/// Puts an amendment in force, and says what it changed.
#[track_caller]
fn amend(run: &mut Run, change: impl FnOnce(&mut Request)) -> Vec<String> {
    let assessment = assess(run, change);
    assert!(!assessment.blocked(), "{:#?}", assessment.findings);
    let (plan, facts) = (assessment.plan.unwrap(), run.scene.facts(&run.world));
    let changes = differences(
        (&run.journal.plan, &staged()),
        (&plan, &assessment.credentials),
    );
    let installing = Situation::new(&run.journal, &facts).installing();
    run.journal.amend(plan, "", installing, NOW);
    changes
}

fn inspected(setup: Setup) -> Run {
    Fixture::new(setup).start().until(|run| {
        run.world
            .new_host
            .is_some_and(|host| host.phase == Phase::Available)
    })
}

/// Gets past the rewriting of the Secret, which every amendment asks for.
fn rewrite_secret(run: &mut Run) -> Move {
    assert!(matches!(
        action(run.decide()),
        Action::WriteBmcSecret(Some(_))
    ));
    let amendment = run.journal.plan.amendment.to_string();
    run.decide_if(|facts| {
        let annotations = &mut crate::model_check::asserts::value(&mut facts.host_secrets)[0]
            .meta
            .annotations;
        annotations.insert(crate::model::AMENDMENT_ANNOTATION.into(), amendment);
    })
}

#[test]
fn an_amendment_that_names_nothing_changes_nothing() {
    assert_eq!(amend(&mut inspected(ONTO_NEW), |_| {}), [""; 0]);
}

#[test]
fn a_corrected_root_hint_is_put_on_the_host_that_it_blocked() {
    let mut run = inspected(ONTO_NEW);
    run.world.trouble.disk_swapped = true;
    blocks(run.decide(), Code::RootDiskUnfit);
    let changes = amend(&mut run, |r| r.new.root = "serial=SWAPPED".parse().ok());
    assert!(
        matches!(&changes[..], [only] if only.contains("SWAPPED")),
        "{changes:?}"
    );
    // The host still has the hint that it was made with.
    run.world.new_host.as_mut().unwrap().configured = false;
    assert!(matches!(
        action(rewrite_secret(&mut run)),
        Action::ConfigureHost(_)
    ));
}

#[test]
fn a_corrected_mac_has_the_host_made_again() {
    let mut run = inspected(ONTO_NEW).at(Step::Install);
    amend(&mut run, |r| {
        (r.new.boot_mac, r.new.trust_boot_mac) = ("00:00:5e:00:53:aa".parse().ok(), true)
    });
    assert!(matches!(action(run.decide()), Action::DiscardHost(_)));
    let manifest = run
        .journal
        .plan
        .successor()
        .cloned()
        .unwrap()
        .host_manifest
        .unwrap();
    assert_eq!(manifest["spec"]["bootMACAddress"], "00:00:5e:00:53:aa");
}

#[test]
fn an_amended_bmc_is_checked_like_the_first() {
    let run = Fixture::new(ONTO_NEW).start().at(Step::Fence);
    let new = refused(&run, Code::BmcWrongServer, |r| {
        r.new.bmc_address = bmc_address(3).parse().ok()
    });
    let old = refused(&run, Code::BmcWrongServer, |r| {
        r.old.bmc_address = bmc_address(1).parse().ok()
    });
    mentions(&new.evidence, &["master-3"]);
    mentions(&old.evidence, &["master-1"]);
}

#[test]
fn a_staged_login_never_goes_to_another_bmc() {
    let plan = Fixture::new(ONTO_NEW).plan();
    let login_for = |server| -> Option<Login> {
        let request = request(|r| r.new.bmc_address = bmc_address(server).parse().ok());
        endpoints(&request, &plan, &staged()).1.unwrap().login
    };
    assert_eq!((login_for(SPARE), login_for(3)), (Some(login()), None));
}

#[test]
fn assume_off_counts_only_if_the_bmc_cannot_say() {
    let mut run = Fixture::new(ONTO_NEW).start().at(Step::Fence);
    let attested = |run: &Run| {
        matches!(
            run.journal.plan.old().unwrap().fence,
            Fence::Attested { .. }
        )
    };
    amend(&mut run, |r| r.old.assume_off = true);
    assert!(!attested(&run));
    // The first run refuses a BMC that answers for another node, and so does this.
    run.world.trouble.bmc_moved = true;
    refused(&run, Code::BmcWrongServer, |r| r.old.assume_off = true);
    run.scene.setup.health = Health::Unplugged;
    amend(&mut run, |r| r.old.assume_off = true);
    assert!(attested(&run));
}

#[test]
fn once_the_install_has_begun_only_the_name_can_change() {
    let mut run = inspected(ONTO_NEW).until(|run| run.world.new_machine.is_some());
    refused(&run, Code::AmendRefused, |r| {
        r.new.root = "/dev/sdb".parse().ok()
    });
    refused(&run, Code::NameTaken, |r| {
        r.new.name = Some(NodeName::trusted("master-3"))
    });
    let changes = amend(&mut run, |r| {
        r.new.name = Some(NodeName::trusted("master-2.example.test"))
    });
    assert_eq!(changes, ["name master-2.example.test"]);
}

#[test]
fn a_spares_own_bmc_cannot_be_amended() {
    let run = Fixture::new(Setup::DEAD_MASTER.onto(Replacement::Spare)).start();
    refused(&run, Code::AmendRefused, |r| {
        r.new.bmc_address = bmc_address(SPARE).parse().ok()
    });
}

#[test]
fn a_change_of_certificate_trust_alone_is_applied() {
    let mut run = inspected(ONTO_NEW);
    let changes = amend(&mut run, |r| r.bmc.trust = Some(Trust::Insecure));
    mentions(&changes.join("; "), &["certificate check off"]);
    let manifest = run
        .journal
        .plan
        .successor()
        .cloned()
        .unwrap()
        .host_manifest
        .unwrap();
    assert_eq!(
        manifest["spec"]["bmc"]["disableCertificateVerification"],
        true
    );
}

#[test]
fn localhost_is_never_accepted_as_the_new_name() {
    let run = inspected(ONTO_NEW);
    refused(&run, Code::HostnameMismatch, |r| {
        r.new.name = Some(NodeName::trusted("localhost.localdomain"))
    });
}

#[test]
fn a_node_that_is_ready_is_not_declared_dead() {
    let run = Fixture::new(Setup::HEALTHY_MASTER).start().at(Step::Drain);
    refused(&run, Code::AmendRefused, |r| r.old.is_dead = true);
}

#[test]
fn an_amended_root_disk_is_checked_for_volumes_like_the_first() {
    let mut run = inspected(Setup::SET_WORKER);
    refused(&run, Code::DataLoss, |r| {
        r.new.root = "/dev/sdb".parse().ok()
    });
    refused(&run, Code::RootDiskUnfit, |r| {
        r.new.root = "serial=NONE".parse().ok()
    });
    amend(&mut run, |r| {
        (r.new.root, r.waivers.accept_data_loss) = ("/dev/sdb".parse().ok(), Some(Vec::new()))
    });
}

fn inventory(request: &mut Request, name: &str, server: usize) {
    request.inventory = vec![Server {
        login: Some(Login::new("admin", "from the file").unwrap()),
        root: Some(crate::model_check::parts::root_hint(server)),
        ..Server::new(
            HostName::trusted(name),
            bmc_address(server).parse().unwrap(),
        )
    }];
}

#[test]
fn a_run_is_switched_to_a_row_of_an_inventory_but_not_to_the_old_server() {
    let mut run = Fixture::new(ONTO_NEW).start().at(Step::CreateHost);
    let with = |server| {
        move |request: &mut Request| {
            inventory(request, "fresh", server);
            request.new.with = Some(HostName::trusted("fresh"));
        }
    };
    refused(&run, Code::BmcWrongServer, with(2));
    amend(&mut run, with(SPARE));
    let new = run.journal.plan.successor().unwrap();
    assert_eq!(
        (new.name.as_str(), new.host.as_str(), new.same_server),
        ("fresh", "fresh", false)
    );
    let manifest = new.host_manifest.as_ref().unwrap();
    assert_eq!(
        [
            &manifest["metadata"]["name"],
            &manifest["spec"]["bmc"]["address"]
        ],
        ["fresh", &bmc_address(SPARE)]
    );
    assert_eq!(amend(&mut run, with(SPARE)), [""; 0]);
}

#[test]
fn an_inventory_gives_a_run_the_login_of_its_own_bmc_only() {
    let mut run = Fixture::new(ONTO_NEW).start().at(Step::Fence);
    assert_eq!(
        amend(&mut run, |request| inventory(request, "other", 1)),
        [""; 0]
    );
    assert_eq!(
        amend(&mut run, |request| inventory(request, "any", 2)),
        ["the old BMC's login"]
    );
}
