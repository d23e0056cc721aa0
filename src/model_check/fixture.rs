//! Plans against a simulated cluster, and walks a run through it with no fault.

use serde_json::json;

use super::parts::{self, NOW, bmc_address, name, root_hint};
use super::scene::Scene;
use super::setup::{FREE, Health, PEER, Replacement, SIBLING, SPARE, Setup, Via};
use super::sight;
use super::world::{Phase, World};
use crate::domain::bmc::sources::{self, Endpoint, HostSecrets, Probe};
use crate::domain::hub::records;
use crate::domain::iso::checks::IsoSurvey;
use crate::domain::objects::openshift::{Profile, UserData};
use crate::domain::storage::stateful;
use crate::domain::survey::assessment::{Assessment, NodeSurvey, Survey};
use crate::engine::{Move, next};
use crate::model::{
    Batch, BmcAccess, ClusterIdentity, Code, Fact, Facts, Finding, Holder, Host, HostName, Job,
    Journal, Login, NodeMetadata, NodeName, OldServer, Plan, Request, Scope, Situation, Step,
    System, Version, named,
};
use crate::model::{IsoSource, Server};
use crate::run::Goal;
use crate::workflow::add::{Addition, Growth};
use crate::workflow::add_from_iso::IsoAddition;
use crate::workflow::batch;
use crate::workflow::one_node::{NodeJob, Route};
use crate::workflow::snapshot::{ForPlan, Snapshot};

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
            topology: if scene.setup.pair() {
                "DualReplica"
            } else {
                "HighlyAvailable"
            }
            .into(),
            provisioning_network: (!scene.setup.no_metal3 && scene.setup.via.is_none())
                .then_some(false),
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
    pub iso: IsoSurvey,
    /// The hosts of the hub's other clusters.
    pub hub_hosts: Vec<Host>,
    /// Changes what the BMCs report.
    pub at_bmc: fn(&mut System),
}

impl Fixture {
    /// The plan of a pool's own controller for the node.
    pub fn delegated(&self, job: Job) -> Assessment {
        let mut snapshot = Snapshot::default();
        (snapshot.node.pods, snapshot.node.drivers) =
            (self.survey.facts.pods.clone(), Fact::Absent);
        let own = NodeJob {
            job,
            request: &self.request,
            survey: &self.survey,
            delegated_to: Some(&Scope::MachineApi),
        };
        own.assess(&snapshot).unwrap()
    }

    pub fn new(setup: Setup) -> Self {
        let (scene, world) = (Scene::new(setup), World::new(setup));
        let mut request = Request {
            node: NodeName::trusted(name(setup.old_server())),
            bmc: BmcAccess {
                login: Some(login()),
                ..BmcAccess::default()
            },
            old: OldServer {
                assume_off: setup.health == Health::Unplugged && !setup.taken_out,
                new_board: setup.new_board,
                bmc_address: (setup.host == Phase::Unmanaged && setup.via.is_none())
                    .then(|| bmc_address(setup.old_server()).parse().unwrap()),
                ..OldServer::default()
            },
            ..Request::default()
        };
        request.shares_set = setup.shares_set;
        request.new.iso.source = setup.iso.then_some(IsoSource::Auto);
        if setup.no_metal3 && setup.via.is_none() {
            (request.old.login, request.new.root) =
                (Some(login()), Some(root_hint(setup.new_server())));
        }
        // No time passes in the model, so the node comes back at once or not at all.
        request.old.reboot_first = setup.reboots_first.then_some(std::time::Duration::ZERO);
        request.waivers.rebuild_storage = setup.ceph && !setup.same_server();
        match setup.replacement {
            Replacement::SameServer => {}
            _ if setup.via == Some(Via::NodePool) => {
                request.new.with = Some(HostName::trusted(name(SPARE)))
            }
            Replacement::NamedServer => {
                request.new.name = Some(NodeName::trusted(name(SPARE)));
                request.new.bmc_address = bmc_address(SPARE).parse().ok();
                request.new.root = Some(root_hint(SPARE));
            }
            Replacement::Spare | Replacement::ColdSpare => {
                request.new.with = Some(HostName::trusted(name(SPARE)))
            }
            Replacement::NewServer => {
                request.new.bmc_address = bmc_address(SPARE).parse().ok();
                request.new.root = Some(root_hint(SPARE));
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
            iso: super::iso::found(),
            hub_hosts: Vec::new(),
            scene,
            world,
            request,
            secrets,
        }
    }

    /// What the product would read for the job.
    fn snapshot(&self, own: NodeJob) -> Snapshot {
        let facts = &self.survey.facts;
        let mut snapshot = Snapshot {
            old_secrets: self.secrets.clone(),
            node: NodeSurvey {
                pods: facts.pods.clone(),
                ..self.node.clone()
            },
            for_plan: ForPlan {
                rebuild: facts.rebuild.clone(),
                selectors: Fact::Absent,
            },
            iso: self.iso.clone(),
            hub_hosts: Fact::Present(self.hub_hosts.clone()),
            ..Snapshot::default()
        };
        if let Ok(Route::WithBmcs(chain, _)) = own.route() {
            if let Ok(Some((hub, host))) = own.hub_host(&chain) {
                snapshot.stored_row = records::row(hub, host, chain.name.as_str(), Some(login()))
                    .map(|row| Server {
                        nic_macs: Default::default(),
                        ..row
                    });
                snapshot.old_secrets.network = snapshot
                    .stored_row
                    .as_ref()
                    .and_then(|row| row.network_data.clone());
            }
            let request = &*own.request_with(snapshot.stored_row.as_ref());
            let named = sources::replacement(request, &chain, facts).unwrap();
            let (old, new) = sources::endpoints(
                request,
                &chain.former(),
                named,
                (&self.secrets, &self.secrets),
            );
            [snapshot.old_bmc, snapshot.new_bmc] = [old, new].map(|endpoint| {
                let mut probe = probe(&self.scene, &self.world, endpoint?);
                probe.systems.iter_mut().flatten().for_each(self.at_bmc);
                Some(probe)
            });
        }
        snapshot
    }

    fn assess_node(&self, job: Job) -> Assessment {
        let own = NodeJob {
            job,
            request: &self.request,
            survey: &self.survey,
            delegated_to: None,
        };
        own.assess(&self.snapshot(own)).unwrap()
    }

    pub fn assess(&self) -> Assessment {
        let (request, survey) = (&self.request, &self.survey);
        match self.scene.setup.job {
            Job::Add if self.scene.setup.iso => {
                let row = &Server::new(
                    HostName::trusted(name(SPARE)),
                    bmc_address(SPARE).parse().unwrap(),
                );
                let mut request = request.clone();
                request.metadata.labels = parts::labels(&[("example.test/rack", "r7")]);
                let probe = &probe(&self.scene, &self.world, sources::of_row(&request, row));
                IsoAddition {
                    request: &request,
                    survey,
                    row,
                    probe,
                    found: &self.iso,
                }
                .assess()
            }
            Job::Add => {
                let addition = &Addition {
                    names: Vec::from_iter(request.new.with.clone()),
                    ..Addition::default()
                };
                let request = &Request {
                    metadata: NodeMetadata {
                        labels: parts::labels(&[("example.test/rack", "r7")]),
                        ..request.metadata.clone()
                    },
                    ..request.clone()
                };
                let mut assessment = Growth {
                    addition,
                    request,
                    survey,
                    scope: &Scope::MachineApi,
                    probed: &[],
                }
                .assess();
                stateful::complete(&mut assessment, survey);
                assessment
            }
            Job::Recycle => {
                let all = Batch {
                    scope: Scope::MachineApi,
                    ..Batch::of(Job::Replace, request.drain.clone())
                };
                let node = named(survey.facts.nodes.all().unwrap(), request.node.as_str()).unwrap();
                batch::assess(all, survey, vec![(node, self.assess_node(Job::Replace))])
            }
            job => self.assess_node(job),
        }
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
            Move::Act(_) | Move::Delegate => {
                let (world, note) = self.scene.perform(&self.world, &chosen).unwrap();
                self.world = world;
                note.into_iter()
                    .for_each(|note| self.journal.note(note, NOW));
            }
            Move::Wait(why) => {
                let turn = self.world.turns(self.scene.setup).into_iter().next();
                self.world = turn.unwrap_or_else(|| panic!("stuck: {why}")).1.unwrap();
            }
            Move::Blocked(finding) => panic!("blocked: {finding:?}"),
            Move::Done(..) | Move::Record(_) => {}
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
