//! Plans against a simulated cluster, and walks a run through it with no fault.

use serde_json::json;

use super::parts::{self, NOW, bmc_address, name, root_hint};
use super::scene::Scene;
use super::setup::{FREE, Health, PEER, Replacement, SIBLING, SPARE, Setup};
use super::sight;
use super::world::{Phase, World};
use crate::domain::bmc::sources::{self, Endpoint, HostSecrets, Probe};
use crate::domain::ceph;
use crate::domain::objects::openshift::{Profile, UserData};
use crate::domain::storage::stateful;
use crate::domain::survey::assessment::{Assessment, NodeSurvey, Survey};
use crate::domain::survey::chain;
use crate::engine::{Move, next};
use crate::model::{
    Batch, ClusterIdentity, Code, Fact, Facts, Finding, Holder, HostName, Job, Journal, Login,
    NodeName, Plan, Request, Scope, Situation, Step, System, Version,
};
use crate::run::Goal;
use crate::workflow::add::{Addition, Growth};
use crate::workflow::by_job::{Workflow, workflow};
use crate::workflow::{Inputs, batch};

pub fn login() -> Login {
    Login::new("admin", "simulated").unwrap()
}

pub fn holder() -> Holder {
    Holder {
        id: "driver".into(),
        who: "operator".into(),
        lease_seconds: 30,
    }
}

pub fn profile(version: Version) -> Profile {
    Profile {
        identity: ClusterIdentity {
            id: "id".into(),
            name: "test".into(),
            version,
        },
        platform: "BareMetal".into(),
        topology: "HighlyAvailable".into(),
        upgrading: false,
        provisioning_network: Some(false),
        missing_capabilities: Vec::new(),
    }
}
pub fn survey(scene: &Scene, world: &World) -> Survey {
    let user_data = |pool: &str| {
        (
            format!("{pool}-user-data-managed"),
            Ok(UserData {
                pool: pool.into(),
                expires: None,
            }),
        )
    };
    let crd =
        |kind, version| json!({"spec": {"names": {"kind": kind}, "versions": [{"name": version}]}});
    Survey {
        unrebuilt: Vec::new(),
        profile: Profile {
            platform: if scene.setup.machines() {
                "BareMetal"
            } else {
                "None"
            }
            .into(),
            ..profile(Version::NEWEST)
        },
        facts: scene.facts(world),
        user: "operator".into(),
        token: "abcde".into(),
        asked: NOW,
        user_data: ["master", "worker"].map(user_data).into(),
        schemas: vec![crd("BareMetalHost", "v1alpha1"), crd("Machine", "v1beta1")],
        control_plane_machine_sets: Fact::Absent,
        forced_wipes: Fact::Absent,
        hub: Fact::Absent,
        drain_rules: Fact::Absent,
        open: Default::default(),
    }
}

pub fn probe(scene: &Scene, world: &World, endpoint: Endpoint) -> Probe {
    let (host, _) = endpoint.address.endpoint();
    let server = (1..=FREE).find(|n| parts::bmc_address(*n).contains(&format!("//{host}/")));
    let silent = || {
        Finding::blocker(
            Code::BmcUnreachable,
            format!("{host} does not answer"),
            "Check it",
        )
    };
    let systems = server
        .and_then(|n| scene.bmc(world, n))
        .map(|system| vec![system])
        .ok_or_else(silent);
    Probe { endpoint, systems }
}

/// All that the planner is given. A test changes one thing in it.
pub struct Fixture {
    pub scene: Scene,
    pub world: World,
    pub request: Request,
    pub survey: Survey,
    pub secrets: HostSecrets,
    /// Its pods are taken from the survey.
    pub node: NodeSurvey,
    /// Changes what the BMCs report.
    pub at_bmc: fn(&mut System),
}

impl Fixture {
    pub fn new(setup: Setup) -> Self {
        let (scene, world) = (Scene::new(setup), World::new(setup));
        let mut request = Request {
            node: NodeName::trusted(name(setup.old_server())),
            login: Some(login()),
            assume_off: setup.health == Health::Unplugged && !setup.taken_out,
            new_board: setup.new_board,
            old_bmc_address: (setup.host == Phase::Unmanaged)
                .then(|| bmc_address(setup.old_server()).parse().unwrap()),
            ..Request::default()
        };
        match setup.replacement {
            Replacement::SameServer => {}
            Replacement::Spare => request.with = Some(HostName::trusted(name(SPARE))),
            Replacement::NewServer => {
                request.bmc_address = bmc_address(SPARE).parse().ok();
                request.root = Some(root_hint(SPARE));
            }
        }
        let secrets = HostSecrets {
            login: Some(login()),
            ..HostSecrets::default()
        };
        let speaker = match (world.old_runs(), setup.master()) {
            (true, _) => setup.old_server(),
            (false, true) => PEER,
            (false, false) => SIBLING,
        };
        Self {
            node: NodeSurvey {
                topology_keys: Fact::Absent,
                drivers: Fact::Absent,
                network_state: Fact::Absent,
                reports: vec![parts::report(speaker)],
                ..NodeSurvey::default()
            },
            survey: survey(&scene, &world),
            at_bmc: |_| {},
            scene,
            world,
            request,
            secrets,
        }
    }

    pub fn assess(&self) -> Assessment {
        let mut assessment = self.assess_node();
        stateful::complete(&mut assessment, &self.survey);
        let plan = assessment.plan.as_ref();
        if plan.is_some_and(|plan| plan.rebuilds_storage()) {
            ceph::checks::check_rebuild(&mut assessment, &self.survey.facts.rebuild);
        }
        assessment
    }

    fn assess_node(&self) -> Assessment {
        let Self {
            request,
            survey,
            secrets,
            ..
        } = self;
        let chain = match chain::resolve(&request.node, &survey.facts) {
            Ok(chain) => chain,
            Err(finding) => return Assessment::refusal(finding),
        };
        let job = self.scene.setup.job;
        if job == Job::Add {
            let addition = &Addition {
                names: Vec::from_iter(request.with.clone()),
                ..Addition::default()
            };
            let request = &Request {
                labels: parts::labels(&[("example.test/rack", "r7")]),
                ..request.clone()
            };
            return Growth {
                addition,
                request,
                survey,
                scope: &Scope::MachineApi,
                probed: &[],
            }
            .assess();
        }
        let each = if job == Job::Recycle {
            Job::Replace
        } else {
            job
        };
        let draft = match workflow(each, &chain, survey).unwrap() {
            Workflow::FromSurvey(assess) => return assess(&chain, survey),
            Workflow::WithBmcs(draft) => draft,
        };
        let named = sources::replacement(request, &chain, &survey.facts).unwrap();
        let former = &chain.former();
        let (old, new) = sources::endpoints(request, former, named, (secrets, secrets));
        let [old, new] = [old, new].map(|endpoint| {
            let mut probe = probe(&self.scene, &self.world, endpoint?);
            probe.systems.iter_mut().flatten().for_each(self.at_bmc);
            Some(probe)
        });
        let inputs = Inputs {
            request,
            survey,
            chain: &chain,
            former,
            named,
            node: &NodeSurvey {
                pods: survey.facts.pods.clone(),
                ..self.node.clone()
            },
            old_secrets: secrets,
            spare_secrets: &HostSecrets::default(),
            old_bmc: old.as_ref(),
            new_bmc: new.as_ref(),
        };
        if job != Job::Recycle {
            return inputs.assess(draft);
        }
        let all = Batch {
            scope: Scope::MachineApi,
            ..Batch::of(each, request.drain.clone())
        };
        batch::assess(
            all,
            survey,
            vec![(chain.node.unwrap(), inputs.assess(draft))],
        )
    }

    #[track_caller]
    pub fn plan(&self) -> Plan {
        let assessment = self.assess();
        assert!(!assessment.blocked(), "refused: {:#?}", assessment.findings);
        assessment.plan.unwrap()
    }

    #[track_caller]
    pub fn start(mut self) -> Run {
        let plan = self.plan();
        self.scene.follow(&plan);
        Run {
            scene: self.scene,
            world: self.world,
            journal: Journal::open(plan, holder(), NOW),
        }
    }
}

pub struct Run {
    pub scene: Scene,
    pub world: World,
    pub journal: Journal,
}

impl Run {
    /// The next move, after one change to the facts.
    pub fn decide_if(&self, change: impl FnOnce(&mut Facts)) -> Move {
        let mut all = self.scene.facts(&self.world);
        change(&mut all);
        sight::show(&self.journal, Goal::Finish, &mut all, |facts, _| {
            next(Situation::new(&self.journal, facts), Goal::Finish)
        })
    }

    pub fn decide(&self) -> Move {
        self.decide_if(|_| {})
    }

    /// Makes the next move. The controllers get a turn only when the run waits for them.
    #[track_caller]
    pub fn tick(&mut self) {
        self.make(self.decide());
    }

    #[track_caller]
    pub fn make(&mut self, chosen: Move) {
        chosen.record(&mut self.journal, NOW);
        match chosen {
            Move::Act(permit) => {
                let (world, note) = self.scene.perform(&self.world, permit.action()).unwrap();
                self.world = world;
                note.into_iter()
                    .for_each(|note| self.journal.note(note, NOW));
            }
            Move::Wait(why) => {
                let turn = self.world.turns(self.scene.setup).into_iter().next();
                self.world = turn.unwrap_or_else(|| panic!("stuck: {why}")).1.unwrap();
            }
            Move::Blocked(finding) => panic!("blocked: {finding:?}"),
            Move::Done(_) | Move::Record(_) => {}
        }
    }

    #[track_caller]
    pub fn until(mut self, reached: impl Fn(&Self) -> bool) -> Self {
        for _ in 0..500 {
            if reached(&self) {
                return self;
            }
            self.tick();
        }
        panic!("still at {:?}: {:?}", self.journal.step(), self.decide());
    }

    #[track_caller]
    pub fn at(self, step: Step) -> Self {
        self.until(|run| run.journal.step() == step)
    }
}
