//! Shows a world to the product, as the facts that it would read from a real cluster.

use serde_json::json;

use super::parts::{self, NOW, Parts, labels, meta, name, owner, uid};
use super::setup::{FREE, Health, PEER, RESTARTED, Replacement, SIBLING, SPARE, Setup, Via};
use super::world::{self, Consumer, Id, Phase, Seat, Workload, World};
use super::{ceph, hub, iso, pair};
use crate::domain::objects::kubernetes::{OUT_OF_SERVICE, SCALE_DOWN_DISABLED};
use crate::domain::objects::openshift::etcd_secret_names;
use crate::domain::objects::patch::pause_reason;
use crate::domain::objects::{ETCD_NAMESPACE, HOSTS_NAMESPACE, Raw, machine_api, metal3};
use crate::domain::pool::machine_set;
use crate::model::{
    Autoscaler, Csr, Endpoints, Etcd, EtcdOperator, Fact, Facts, Former, Group, Hardware,
    HealthCheck, Host, HostName, HostState, Kept, Kind, Labels, Machine, Member, MemberId, Meta,
    New, Node, NodeRevision, Operator, Plan, Pod, Pool, Power, RUN_ANNOTATION, RevisionInputs,
    Role, Rollout, RunId, Secret, Selector, System, Taint, TakenOut, Time,
};

const SET_MACHINE: &str = "workers-fresh";

pub fn member_id(setup: Setup, id: Id) -> MemberId {
    MemberId(setup.old_server() as u64 + 0x100 * id as u64)
}

/// The objects of a setup, to which a world adds what changes.
pub struct Scene {
    pub setup: Setup,
    plan: Option<Plan>,
    /// By server number.
    bystanders: Vec<(usize, Parts)>,
    old: Parts,
    new: Parts,
    free: Parts,
    new_secret: Meta,
}

impl Scene {
    pub fn new(setup: Setup) -> Self {
        let role = if setup.master() {
            Role::Master
        } else {
            Role::Worker
        };
        let old_name = name(setup.old_server());
        let new_name = if setup.same_name() {
            old_name.clone()
        } else {
            name(SPARE)
        };
        let masters = setup.survivors().map(|n| (n, Role::Master));
        let mut scene = Self {
            setup,
            plan: None,
            bystanders: (masters.chain([(SIBLING, Role::Worker)]))
                .map(|(n, role)| (n, Parts::new(n, &name(n), role, n)))
                .collect(),
            old: Parts::new(setup.old_server(), &old_name, role, Id::Old),
            new: Parts::new(setup.new_server(), &new_name, role, Id::New),
            free: Parts::new(FREE, &name(FREE), Role::Worker, Id::Free),
            new_secret: Meta::default(),
        };
        scene.old.node.meta.labels.extend(labels(&[
            ("node-role.kubernetes.io/worker", ""),
            ("example.test/storage", "fast"),
        ]));
        if setup.new_board {
            let system = &mut scene.old.system;
            system.status.uuid = "ffeeddcc-4455-6677-8899-aabbccddeeff".parse().ok();
            (system.status.serial, system.macs) = (
                Some("NEWBOARD".into()),
                vec!["00:00:5e:00:53:b0".parse().unwrap()],
            );
        }
        (scene.new.node.meta.created, scene.new.node.since) = (NOW, NOW);
        scene.new.machine.meta.name = SET_MACHINE.into();
        scene.new.machine.meta.created = NOW;
        let others = scene.bystanders.iter_mut().map(|(_, parts)| parts);
        for parts in others.chain([&mut scene.old, &mut scene.new]) {
            if setup.pool() && parts.machine.role == Role::Worker {
                parts
                    .machine
                    .meta
                    .owners
                    .push(owner("MachineSet", uid(Kind::MachineSet, 0)));
            }
            if !setup.machines() {
                (parts.node.machine, parts.node.host, parts.host.consumer) = (None, None, None);
            }
        }
        if setup.via.is_some() {
            scene.new.machine.meta.owners.clear();
        }
        if setup.via == Some(Via::NodePool) {
            scene.old.node.provider_id = "agent://agent-old".into();
        }
        scene
    }

    /// From here on, what the run creates is read back from the plan's own manifests.
    pub fn follow(&mut self, plan: &Plan) {
        self.plan = Some(plan.clone());
        let Some(new) = plan.successor() else { return };
        if let Some(manifest) = &new.host_manifest {
            let mut host = metal3::host(manifest).unwrap();
            (host.meta.uid, host.meta.created) = (uid(Kind::BareMetalHost, Id::New), NOW);
            host.hardware = self.new.host.hardware.clone();
            self.new.host = host;
        }
        if let Some(name) = new.machine.as_ref().filter(|_| new.hub.is_some()) {
            self.new.machine.meta.name = name.to_string();
        }
        if let Some(manifest) = &new.machine_manifest {
            let meta = machine_api::machine(manifest).unwrap().meta;
            self.new.machine.meta = Meta {
                uid: uid(Kind::Machine, Id::New),
                created: NOW,
                ..meta
            };
        }
        let secret =
            crate::domain::host::replacement::bmc_secret(plan, new, &super::fixture::login());
        self.new_secret = Meta {
            uid: uid(Kind::Secret, Id::New),
            ..secret.meta()
        };
    }

    fn group(&self) -> Option<&Group> {
        self.plan.as_ref()?.group()
    }
    fn successor(&self) -> Option<&New> {
        self.plan.as_ref()?.successor()
    }

    /// What answers at the BMC address that was given for `server`.
    pub fn bmc(&self, w: &World, server: usize) -> Option<System> {
        let with_power = |parts: &Parts, on| {
            let mut system = parts.system.clone();
            system.status.power = if on { Power::On } else { Power::Off };
            Some(system)
        };
        if server != self.setup.old_server() {
            let running = self.bystanders.iter().find(|(n, _)| *n == server);
            running.map_or(with_power(&self.new, false), |(_, parts)| {
                with_power(parts, true)
            })
        } else if self.setup.health == Health::Unplugged {
            None
        } else if w.trouble.bmc_moved {
            self.bmc(w, PEER)
        } else {
            with_power(&self.old, w.power)
        }
    }

    fn nodes(&self, w: &World) -> Vec<Node> {
        let others = self.bystanders.iter().map(|(n, parts)| Node {
            ready: !(*n == PEER && w.trouble.peer_down),
            ..parts.node.clone()
        });
        let own = |state: world::Node, parts: &Parts, ready| {
            let mut node = Node {
                ready,
                cordoned: state.cordoned,
                ..parts.node.clone()
            };
            node.meta.uid = uid(Kind::Node, state.id);
            if self.setup.iso && (w.trouble.recovered || w.trouble.override_ignored) {
                node.since = NOW;
            }
            node.taints.extend(state.out_of_service.then(|| Taint {
                key: OUT_OF_SERVICE.into(),
                ..Taint::default()
            }));
            node.meta.annotations.extend(
                state
                    .kept
                    .then(|| (SCALE_DOWN_DISABLED.into(), "true".into())),
            );
            if let Some(group) = self.group().filter(|_| state.decorated) {
                node.meta.labels.extend(group.labels.clone());
            }
            if let Some(own) = self
                .plan
                .as_ref()
                .and_then(Plan::hosted)
                .filter(|_| state.decorated)
            {
                node.meta.labels.extend(own.labels.clone());
            }
            if let Some(new) = self.successor().filter(|_| state.decorated) {
                node.meta.labels.extend(new.labels.clone());
                node.taints.extend(new.taints.clone());
            }
            node
        };
        (others.chain(w.old_node.map(|node| own(node, &self.old, w.old_runs()))))
            .chain(w.new_node.map(|node| own(node, &self.new, true)))
            .collect()
    }

    fn host(&self, state: world::Host, parts: &Parts) -> Host {
        let is_on = state.booted || self.setup.replacement != Replacement::ColdSpare;
        let mut host = Host {
            state: match state.phase {
                Phase::Unmanaged => HostState::Unmanaged,
                Phase::External => HostState::ExternallyProvisioned,
                Phase::Registering => HostState::Registering,
                Phase::Available => HostState::Available,
                Phase::Provisioning => HostState::Provisioning,
                Phase::Provisioned => HostState::Provisioned,
            },
            consumer: state.consumer.and_then(|consumer| match consumer {
                Consumer::OldMachine => Some(self.old.machine.meta.name.clone()),
                Consumer::Reservation => match self.successor() {
                    Some(new) => new.reservation.clone(),
                    None => Some(self.plan.as_ref()?.run.placeholder()),
                },
                Consumer::SetMachine => Some(SET_MACHINE.into()),
                Consumer::Stranger => Some("someone-else".into()),
            }),
            externally_provisioned: matches!(state.phase, Phase::Unmanaged | Phase::External),
            deploying: matches!(state.phase, Phase::Provisioning | Phase::Provisioned),
            cleans_disks: state.cleans,
            detach_asked: state.detach_asked,
            detached: state.detached,
            online: is_on,
            powered_on: is_on,
            ..parts.host.clone()
        };
        host.meta.deleting = state.deleting;
        if let Some(plan) = self.plan.as_ref().filter(|_| state.booted) {
            host.meta
                .annotations
                .insert(metal3::INSPECTED_FOR.into(), format!("{}/0", plan.run));
        }
        host.bmc_address
            .take_if(|_| state.phase == Phase::Unmanaged);
        if let Some(new) = self.successor().filter(|_| state.configured) {
            host.meta.labels.extend(new.host_labels.clone());
            host.root = Some(new.root.clone());
        }
        host
    }

    fn hosts(&self, w: &World) -> Vec<Host> {
        let new = w.new_host.map(|state| {
            let mut host = self.host(state, &self.new);
            if self.setup.iso && !w.iso.is_described {
                host.hardware = Hardware::default();
            } else if state.phase == Phase::Registering {
                host.hardware = Hardware::default();
                (host.inspection_failed, host.errors) = (
                    w.trouble.inspection_fails,
                    w.trouble.inspection_fails.into(),
                );
            } else if w.trouble.disk_swapped {
                host.hardware.disks[0] = parts::disk("/dev/sda", "SWAPPED");
            }
            host
        });
        (self.bystanders.iter().map(|(_, parts)| parts.host.clone()))
            .filter(|_| !self.setup.no_metal3)
            .chain(w.old_host.map(|host| self.host(host, &self.old)))
            .chain(w.free_host.map(|host| self.host(host, &self.free)))
            .chain(new)
            .collect()
    }

    fn machines(&self, w: &World) -> Vec<Machine> {
        let fail = |machine: &mut Machine, failed: bool| {
            if failed {
                (machine.phase, machine.error) =
                    ("Failed".into(), Some("can't find created instance".into()));
            }
        };
        let others = self.bystanders.iter().map(|(n, parts)| {
            let mut machine = parts.machine.clone();
            fail(&mut machine, *n == SIBLING && w.trouble.sibling_failed);
            machine
        });
        let old = w.old_machine.map(|state| {
            let mut machine = Machine {
                marked: state.marked,
                ..self.old.machine.clone()
            };
            machine.meta.deleting = state.deleting;
            machine
                .hooks
                .extend(w.etcd.old_member.then(|| "EtcdQuorumOperator".into()));
            fail(&mut machine, w.old_host.is_none());
            machine
        });
        let new = w.new_machine.map(|state| {
            let mut machine = self.new.machine.clone();
            machine
                .node
                .take_if(|_| w.new_node.is_none() || state.failed);
            machine.host = state.host.map(|id| {
                let parts = match id {
                    Id::Old | Id::Namesake => &self.old,
                    Id::New => &self.new,
                    Id::Free => &self.free,
                };
                HostName::trusted(&parts.host.meta.name)
            });
            if let Some(new) = self.successor().filter(|_| state.decorated) {
                let (labels, taints) = new.machine_decoration();
                (machine.node_labels, machine.taints) = (labels.clone(), taints.to_vec());
            }
            if let Some(plan) = self.plan.as_ref().filter(|_| state.adopted) {
                machine
                    .meta
                    .annotations
                    .insert(RUN_ANNOTATION.into(), plan.run.to_string());
            }
            fail(&mut machine, state.failed);
            machine
        });
        others.chain(old).chain(new).collect()
    }

    fn masters(&self) -> impl Iterator<Item = &(usize, Parts)> {
        self.bystanders.iter().filter(|(n, _)| *n != SIBLING)
    }

    fn etcd(&self, w: &World) -> Etcd {
        let trouble = |down: bool| down.then(|| "no answer".to_string());
        let others = self.masters().map(|(n, parts)| Member {
            trouble: trouble(
                (*n == PEER && w.trouble.peer_down) || (*n == RESTARTED && w.etcd.restarting),
            ),
            ..parts.member.clone()
        });
        let seats = [
            (
                Id::Old,
                w.etcd.old_member.then_some(Seat::Voter),
                &self.old,
                w.old_etcd_runs(),
            ),
            (Id::Namesake, w.etcd.rejoined, &self.old, w.old_etcd_runs()),
            (Id::New, w.etcd.new_member, &self.new, true),
        ];
        let own = seats.into_iter().filter_map(|(id, seat, parts, runs)| {
            Some(Member {
                learner: seat? == Seat::Learner,
                id: member_id(self.setup, id),
                trouble: trouble(!runs),
                ..parts.member.clone()
            })
        });
        let members: Vec<_> = others.chain(own).collect();
        let healthy = members
            .iter()
            .find(|member| member.healthy_voter())
            .map(|member| member.id);
        let leader = w
            .etcd
            .old_leads
            .then(|| member_id(self.setup, Id::Old))
            .or(healthy);
        Etcd {
            members,
            leader,
            alarms: Vec::new(),
        }
    }

    /// A promoted member is listed from the next revision on.
    fn endpoints(&self, w: &World) -> Endpoints {
        let joined = [Id::Namesake, Id::New].map(|id| member_id(self.setup, id));
        let listed = |member: &Member| {
            !(member.learner || (w.etcd.revision_due && joined.contains(&member.id)))
        };
        let members = self.etcd(w).members.into_iter().filter(listed);
        Endpoints {
            voters: members
                .map(|member| (Some(member.id), member.addresses[0]))
                .collect(),
        }
    }

    fn rollout(&self, w: &World, component: &str, latest: u8, current: u8) -> Rollout {
        let entry = |parts: &Parts, current: u8| NodeRevision {
            node: parts.node.name(),
            current: current.into(),
            installing: false,
        };
        let new = (self.setup.master() && w.new_node.is_some())
            .then(|| entry(&self.new, if w.etcd.new_pod { current + 1 } else { 0 }));
        Rollout {
            component: component.into(),
            latest: u64::from(latest) + 1,
            nodes: (self
                .masters()
                .map(|(_, parts)| parts)
                .chain(w.etcd.old_entry.then_some(&self.old)))
            .map(|parts| entry(parts, current + 1))
            .chain(new)
            .collect(),
            unsettled: None,
        }
    }

    fn pods(&self, w: &World) -> Vec<Pod> {
        let node = self.old.node.name();
        let workload = w.workload.map(|state| {
            let mut pod = parts::pod("shop", "web", &node, Id::Old);
            pod.meta.deleting = state == Workload::Terminating;
            pod
        });
        let metal3 = w
            .metal3_pod
            .then(|| parts::pod(HOSTS_NAMESPACE, "metal3-0", &node, "metal3"));
        workload.into_iter().chain(metal3).collect()
    }

    fn csrs(&self, w: &World) -> Vec<Csr> {
        let node = &self.new.node;
        let with = |state, csr| Csr {
            approved: state == world::Csr::Approved,
            ..csr
        };
        let client = w
            .client_csr
            .map(|state| with(state, parts::client_csr(&node.meta.name, "client")));
        let serving = w
            .serving_csr
            .map(|state| with(state, parts::serving_csr(&node.meta.name, &node.addresses)));
        [
            Some(parts::client_csr("intruder", "foreign")),
            client,
            serving,
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    fn machine_api(&self, w: &World, facts: &mut Facts) {
        facts.machines = Fact::Present(self.machines(w));
        let paused_by = self
            .plan
            .iter()
            .filter(|_| w.paused)
            .map(|plan| pause_reason(&plan.run));
        facts.health_checks = Fact::Present(vec![HealthCheck::new(
            meta(Kind::MachineHealthCheck, HOSTS_NAMESPACE, "all", 0)
                .target(Kind::MachineHealthCheck),
            Selector::default(),
            paused_by.collect(),
        )]);
        if !self.setup.pool() {
            return;
        }
        let scaler = [(crate::domain::objects::machine_api::SCALERS[0], "yes")];
        let mut manifest = machine_set::manifest("workers", "test", &Labels::new(), &[]);
        manifest["metadata"]["uid"] = json!(uid(Kind::MachineSet, 0));
        facts.pools = Fact::Present(vec![Pool {
            count: 2 + u32::from(w.grown) - u32::from(w.scaled_down || self.setup.taken_out),
            scalers: labels(if w.scaler_removed { &[] } else { &scaler }),
            ..machine_set::pool(&manifest).unwrap()
        }]);
        let pinned = if self.setup.fences() { 1 } else { 2 };
        let pinned = pinned + u32::from(self.setup.shares_set);
        let (min, max) = if w.limits_pinned {
            (pinned, pinned)
        } else {
            (2, 5)
        };
        let meta = meta(Kind::MachineAutoscaler, HOSTS_NAMESPACE, "workers", 0);
        facts.autoscalers = Fact::Present(vec![Autoscaler {
            meta,
            set: "workers".into(),
            min,
            max,
        }]);
    }

    fn record(&self) -> TakenOut {
        let Parts {
            node,
            host,
            machine,
            ..
        } = self.old.clone();
        let own = self.plan.as_ref().filter(|_| !self.setup.taken_out);
        TakenOut {
            record: meta(Kind::ConfigMap, HOSTS_NAMESPACE, "out", 0).target(Kind::ConfigMap),
            name: node.name(),
            run: own.map_or(RunId::trusted("earlier"), |plan| plan.run.clone()),
            since: Time(NOW.0 - 3600),
            former: Ok(Former {
                role: node.role,
                addresses: node.addresses.clone(),
                node: Some(Node {
                    ready: false,
                    ..node
                }),
                host: (!self.setup.no_metal3).then_some(host),
                machine: self.setup.machines().then_some(machine),
                kept: Kept::default(),
            }),
        }
    }
    /// Everything that could be read. Without quorum that is nothing.
    pub fn facts(&self, w: &World) -> Facts {
        if !w.quorum(self.setup) {
            return Facts {
                now: NOW,
                ..Facts::default()
            };
        }
        let (etcd, old) = (&w.etcd, &self.old);
        let host_secret = w.bmc_secret.map(|id| Meta {
            owners: vec![owner("BareMetalHost", old.host.meta.uid.clone())],
            ..meta(
                Kind::Secret,
                HOSTS_NAMESPACE,
                &format!("{}-bmc-secret", old.host.meta.name),
                id,
            )
        });
        let host_secrets = host_secret
            .into_iter()
            .chain(w.new_secret.then(|| self.new_secret.clone()));
        let etcd_secret = etcd.secret.map(|id| {
            meta(
                Kind::Secret,
                ETCD_NAMESPACE,
                &etcd_secret_names(&old.node.name())[0],
                id,
            )
        });
        let secrets = |meta: Option<Meta>| {
            Fact::Present(meta.map(|meta| Secret { meta }).into_iter().collect())
        };
        let with_pod = (self.masters().map(|(_, parts)| parts))
            .chain((etcd.old_entry && !etcd.aside).then_some(old))
            .chain(etcd.new_pod.then_some(&self.new));
        let etcd_pod = |parts: &Parts| Pod {
            ready: parts.etcd_pod.meta.uid != old.etcd_pod.meta.uid || w.old_etcd_runs(),
            ..parts.etcd_pod.clone()
        };
        let reason = self
            .plan
            .as_ref()
            .and_then(|plan| plan.etcd())
            .filter(|_| etcd.forced);
        let operator = |name: &str| Operator {
            name: name.into(),
            available: true,
            ..Operator::default()
        };
        let server = self.bmc(w, self.setup.old_server());
        let mut facts = Facts {
            now: NOW,

            all_nodes: Fact::default(),
            replicas: Fact::Absent,
            workloads: Fact::default(),
            taken_out: Fact::Present(Vec::from_iter(w.record.then(|| self.record()))),
            nodes: Fact::Present(self.nodes(w)),
            hosts: Fact::Present(self.hosts(w)),
            machines: Fact::Absent,
            pools: Fact::Absent,
            autoscalers: Fact::Absent,
            health_checks: Fact::Absent,
            remediation_leases: Fact::Absent,
            config_pools: Fact::Absent,
            budgets: Fact::Absent,
            volumes: Fact::Absent,
            ceph: Fact::Absent,
            rebuild: Fact::default(),
            virtual_machines: Fact::Absent,
            pacemaker: Fact::Absent,
            fencing: Fact::Absent,
            etcd_endpoints: Fact::Present(self.endpoints(w)),
            host_secrets: Fact::Present(host_secrets.map(|meta| Secret { meta }).collect()),
            tunings: Fact::Absent,
            virtual_cd: Fact::default(),
            live_system: Fact::Absent,
            all_hub_hosts: Fact::Absent,
            hub: match self.setup.via {
                Some(_) => Fact::Present(hub::show(
                    w,
                    self.setup,
                    [old, &self.new, &self.free],
                    self.plan.is_some(),
                )),
                None => Fact::Absent,
            },
            revision_inputs: Fact::Present(RevisionInputs {
                changed: Vec::from_iter(etcd.revision_due.then(|| "etcd-pod".into())),
                certified: Vec::from_iter(etcd.old_certified.then(|| old.node.name())),
                up_to_date: Vec::from_iter(etcd.secret.map(|_| old.node.name())),
                pod_endpoints: None,
            }),
            etcd: Fact::Present(self.etcd(w)),
            etcd_operator: Fact::Present(EtcdOperator {
                meta: meta(Kind::Etcd, "", "cluster", 0),
                rollout: self.rollout(w, "Etcd", etcd.latest, etcd.rolled_out),
                gate_shut: (!w.gate_is_open(self.setup)).then_some(NOW),
                quorum_override: etcd.overridden.then_some(json!(true)),
                redeployment_reason: reason.map(|plan| plan.reason.clone()).unwrap_or_default(),
                ..EtcdOperator::default()
            }),
            etcd_secrets: secrets(etcd_secret),
            etcd_pods: Fact::Present(with_pod.map(etcd_pod).collect()),
            rollouts: Fact::Present(vec![self.rollout(w, "KubeAPIServer", 0, 0)]),
            operators: Fact::Present(vec![operator("baremetal"), operator("ingress")]),
            csrs: Fact::Present(self.csrs(w)),
            pods: Fact::Present(self.pods(w)),
            attachments: Fact::Present(w.workload.iter().map(|_| "data".into()).collect()),
            server: server.map_or_else(Fact::default, |system| Fact::Present(system.status)),
        };
        if self.setup.machines() {
            self.machine_api(w, &mut facts);
        }
        if self.setup.iso {
            iso::show(
                w,
                self.setup,
                (&self.new, self.bmc(w, self.setup.new_server())),
                &mut facts,
            );
        }
        if self.setup.ceph {
            ceph::show(w, self.plan.as_ref().map(|plan| &plan.run), &mut facts);
        }
        if self.setup.pair() {
            pair::show(w, self.setup, self.plan.as_ref(), &mut facts);
        }
        facts
    }
}
