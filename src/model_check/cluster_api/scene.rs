//! The facts that a simulated cluster shows, and the plan that is made from them.

use super::world::{Case, NewMachine, OldMachine, OtherHost, OwnHost, Peer, World};
use crate::domain::bmc::sources::{self, HostSecrets, Probe};
use crate::domain::objects::kubernetes::OUT_OF_SERVICE;
use crate::domain::objects::metal3::{KEPT_OFF, UNHEALTHY};
use crate::domain::objects::patch::pause_reason;
use crate::domain::pool::cluster_api::{CLEANUP_HOOK, REMEDIATE};
use crate::domain::pool::machine_set;
use crate::domain::survey::assessment::{Assessment, Survey};
use crate::model::{
    Etcd, Fact, Facts, HealthCheck, Host, HostName, HostState, Kind, Labels, Machine, NodeName,
    Pool, Power, Request, Role, RunId, SPARE_CONSUMER, Scope, Selector, Server, System, Taint,
    Version, wanted,
};
use crate::model_check::fixture::{Fixture, login, profile};
use crate::model_check::parts::{NOW, Parts, bmc_address, meta, name, owner, pod};
use crate::model_check::setup::{SPARE, Setup};
use crate::workflow::delegate::chain_of;
use crate::workflow::one_node::NodeJob;
use crate::workflow::snapshot::Snapshot;

const PEER: usize = 1;
pub const OLD: usize = 2;
const NAMESPACE: &str = "clusters";

pub struct Scene {
    pub case: Case,
    pub run: RunId,
    pool: Pool,
}

fn annotate(annotations: &mut Labels, key: &str, applies: bool) {
    annotations.extend(applies.then(|| (key.into(), "true".into())));
}

impl Scene {
    pub fn new(case: Case) -> Self {
        let kind = if case.is_control_plane {
            Kind::KubeadmControlPlane
        } else {
            Kind::MachineDeployment
        };
        let own = meta(kind, NAMESPACE, "pool", 0);
        let pool = Pool {
            target: own.target(kind),
            owner: own.target(kind),
            owns: vec![own.uid.clone()],
            control_plane: case.is_control_plane,
            bare_metal: false,
            meta: own,
            ..machine_set::pool(&serde_json::json!({})).unwrap()
        };
        Self {
            case,
            run: RunId::default(),
            pool,
        }
    }

    fn parts(&self, server: usize, which: &str) -> Parts {
        let role = if self.case.is_control_plane {
            Role::Master
        } else {
            Role::Worker
        };
        let mut parts = Parts::new(server, &name(server), role, (server, which));
        parts
            .machine
            .meta
            .owners
            .push(owner("pool", self.pool.meta.uid.clone()));
        parts
            .machine
            .hooks
            .extend(self.case.has_hook.then(|| CLEANUP_HOOK.into()));
        parts.host.meta = meta(Kind::BareMetalHost, NAMESPACE, &name(server), server);
        if !self.case.is_metal3 {
            (
                parts.host.state,
                parts.host.bmc_address,
                parts.host.deploying,
            ) = (HostState::Hardware, None, false);
        }
        parts
    }

    fn own_host(&self, w: &World, mut host: Host) -> Host {
        annotate(&mut host.meta.annotations, KEPT_OFF, w.kept_off);
        annotate(&mut host.meta.annotations, UNHEALTHY[0], w.quarantined);
        let (state, consumer) = match w.host {
            OwnHost::OldSystem => return host,
            OwnHost::Deprovisioning => (
                HostState::Other("deprovisioning".into()),
                host.consumer.take(),
            ),
            OwnHost::Available => (
                HostState::Available,
                w.own_reserved.then(|| self.run.placeholder()),
            ),
            OwnHost::Taken => (HostState::Provisioned, Some("new".into())),
        };
        match self.case.is_metal3 {
            true => Host {
                state,
                consumer,
                deploying: w.host == OwnHost::Taken,
                ..host
            },
            false => Host { consumer, ..host },
        }
    }

    fn other_host(&self, w: &World) -> Host {
        let is_taken = w.other == OtherHost::Taken;
        Host {
            state: if is_taken {
                HostState::Provisioned
            } else {
                HostState::Available
            },
            deploying: is_taken,
            consumer: match w.other {
                OtherHost::Spare => Some(SPARE_CONSUMER.into()),
                OtherHost::Reserved => Some(self.run.placeholder()),
                OtherHost::Free => None,
                OtherHost::Taken => Some("new".into()),
            },
            ..self.parts(SPARE, "spare").host
        }
    }

    /// What answers at the old server's BMC.
    fn system(&self, w: &World) -> System {
        let mut system = self.parts(if w.bmc_moved { PEER } else { OLD }, "").system;
        system.status.power = if w.power || w.bmc_moved {
            Power::On
        } else {
            Power::Off
        };
        system
    }

    pub fn facts(&self, w: &World) -> Facts {
        let [mut peer, mut old, third] = [PEER, OLD, 3].map(|server| self.parts(server, "first"));
        (peer.node.ready, peer.machine.marked) = (w.peer != Peer::NotReady, w.peer == Peer::Marked);
        peer.member.trouble = (w.peer == Peer::MemberDown).then(|| "down".into());
        (old.node.ready, old.node.cordoned) = (w.old_is_ready(), w.cordoned);
        let taint = || Taint {
            key: OUT_OF_SERVICE.into(),
            value: "nodeshutdown".into(),
            effect: "NoExecute".into(),
        };
        old.node.taints.extend(w.tainted.then(taint));
        old.member.trouble = (!old.node.ready).then(|| "down".into());
        (old.machine.marked, old.machine.meta.deleting) =
            (w.marked, w.machine >= OldMachine::Deleting);
        annotate(
            &mut old.machine.meta.annotations,
            REMEDIATE,
            w.machine == OldMachine::Condemned,
        );
        let mut new = self.parts(
            if w.other == OtherHost::Taken {
                SPARE
            } else {
                OLD
            },
            "new",
        );
        new.member.id.0 += 100;
        new.machine = Machine {
            node: new.machine.node.filter(|_| w.new >= NewMachine::Ready),
            host: new.machine.host.filter(|_| w.new >= NewMachine::Installing),
            ..new.machine
        };
        let (is_there, old_name) = (w.machine < OldMachine::Gone, old.node.name());
        let members = [
            (true, peer.member),
            (true, third.member),
            (w.machine < OldMachine::Terminating, old.member),
            (w.new == NewMachine::Voting, new.member),
        ];
        let paused_by = Vec::from_iter(w.paused.then(|| pause_reason(&self.run)));
        let check = HealthCheck::new(
            meta(Kind::CapiHealthCheck, NAMESPACE, "check", 0).target(Kind::CapiHealthCheck),
            Selector::default(),
            paused_by,
        );
        fn those<T, const N: usize>(all: [(bool, T); N]) -> Fact<Vec<T>> {
            Fact::Present(wanted(all))
        }
        Facts {
            now: NOW,
            nodes: those([
                (true, peer.node),
                (true, third.node),
                (is_there, old.node),
                (w.new >= NewMachine::Ready, new.node),
            ]),
            machines: those([
                (true, peer.machine),
                (true, third.machine),
                (is_there, old.machine),
                (w.new > NewMachine::None, new.machine),
            ]),
            hosts: those([
                (true, peer.host),
                (true, third.host),
                (true, self.own_host(w, old.host)),
                (self.case.is_metal3, self.other_host(w)),
            ]),
            pools: Fact::Present(vec![Pool {
                count: w.replicas,
                ..self.pool.clone()
            }]),
            health_checks: Fact::Present(vec![check]),
            etcd: Fact::Present(Etcd {
                members: wanted(members),
                ..Etcd::default()
            }),
            etcd_pods: Fact::Present(vec![peer.etcd_pod, third.etcd_pod]),
            pods: those([(w.has_pod, pod("default", "web", &old_name, 0))]),
            server: Fact::Present(self.system(w).status),
            autoscalers: Fact::Absent,
            remediation_leases: Fact::Absent,
            attachments: Fact::Absent,
            budgets: Fact::Absent,
            volumes: Fact::Absent,
            ceph: Fact::Absent,
            virtual_machines: Fact::Absent,
            config_pools: Fact::Absent,
            taken_out: Fact::Absent,
            ..Facts::default()
        }
    }

    /// The real planner's result, after `change` to what it is given.
    pub fn assess(&self, w: &World, change: impl FnOnce(&mut Request, &mut Facts)) -> Assessment {
        let mut request = Request {
            node: NodeName::trusted(name(OLD)),
            ..Request::default()
        };
        request.new.with = self.case.uses_spare.then(|| HostName::trusted(name(SPARE)));
        let mut survey = Survey {
            facts: self.facts(w),
            profile: profile(Version(1, 34)),
            ..Fixture::new(Setup::DEAD_MASTER).survey
        };
        change(&mut request, &mut survey.facts);
        let scope = Scope::ClusterApi {
            namespace: NAMESPACE.into(),
            cluster: "test".into(),
        };
        let own = NodeJob {
            job: self.case.job,
            request: &request,
            survey: &survey,
            delegated_to: Some(&scope),
        };

        let mut snapshot = Snapshot::default();
        (snapshot.node.pods, snapshot.node.drivers) = (survey.facts.pods.clone(), Fact::Absent);
        let record = Server {
            login: Some(login()),
            ..Server::new(
                HostName::trusted(name(OLD)),
                bmc_address(OLD).parse().unwrap(),
            )
        };
        snapshot.stored_row = Some(record).filter(|_| !self.case.is_metal3);
        let secrets = HostSecrets {
            login: Some(login()),
            ..HostSecrets::default()
        };
        let chain = chain_of(&survey.facts.nodes.all().unwrap()[2], &survey.facts);
        let (old, _) = sources::endpoints(
            &own.request_with(snapshot.stored_row.as_ref()),
            &chain,
            Default::default(),
            (&secrets, &secrets),
        );
        snapshot.old_bmc = old.map(|endpoint| Probe {
            endpoint,
            systems: Ok(vec![self.system(w)]),
        });
        snapshot.old_secrets = secrets;
        own.assess(&snapshot).unwrap()
    }
}
