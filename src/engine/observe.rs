//! Reads the facts that the current step declares, and waits for them to change.

use std::collections::BTreeSet;
use std::time::Duration;

use super::iso_server::IsoServer;
use super::old_server::OldServer;
use super::reader::{Focus, Reader};
use super::tick::next;
use crate::adapter::Query;
use crate::adapter::process::Moment;
use crate::adapter::read::{etcd_pods, pods_on};
use crate::adapter::watch::Waker;
use crate::domain::objects::HOSTS_NAMESPACE;
use crate::domain::pod::eviction::{evictable, is_guarding};
use crate::model::New;
use crate::model::{Fact, Facts, Finding, Journal, Kind, Plan, Read, Reads, Scope, Situation};
use crate::run::{Goal, Watched, reads, waits_on_server};

/// Each fact of the plan's steps that is worth waking up for, with where a change to it shows.
fn watched(plan: &Plan) -> Vec<(Read, Query)> {
    use Kind::*;
    let (namespace, beside_hosts): (&str, &[_]) = match plan.scope() {
        None => (HOSTS_NAMESPACE, &[BareMetalHost, Machine]),
        Some(_) if plan.batch().is_some() => return Vec::new(),
        Some(Scope::Unmanaged) => ("", &[]),
        Some(Scope::MachineApi) => (HOSTS_NAMESPACE, &[BareMetalHost, Machine, MachineSet]),
        Some(Scope::ClusterApi { namespace, .. }) => (
            namespace,
            &[BareMetalHost, Hardware, CapiMachine, MachineDeployment],
        ),
    };
    let all = |kinds: &[Kind], namespace| {
        kinds
            .iter()
            .map(|kind| Query::all(*kind, namespace))
            .collect()
    };
    let (only, nodes) = (Watched::of_plan(plan), Query::all(Node, ""));
    // A pool's new Node shows in its Machine.
    let old = Some(plan.old().iter().map(|old| old.name.to_string()).collect());
    let mut queries = vec![(Read::Nodes, nodes.clone().among(&only.nodes.or(old)))];
    let roles: &[_] = if plan.has_etcd_operator() {
        &["master", "arbiter"]
    } else {
        &["control-plane"]
    };
    let control_plane = plan.etcd().into_iter().flat_map(|_| roles);
    queries.extend(control_plane.map(|role| {
        let label = format!("node-role.kubernetes.io/{role}");
        (Read::Nodes, nodes.clone().labels(label))
    }));
    queries.extend(beside_hosts.iter().map(|&kind| {
        let (read, names) = match kind {
            BareMetalHost | Hardware => (Read::Hosts, &only.hosts),
            Machine | CapiMachine => (Read::Machines, &only.machines),
            _ => (Read::Pools, &None),
        };
        (read, Query::all(kind, namespace).among(names))
    }));
    if let Some(hub) = plan.hub() {
        let machines = plan
            .hosted()
            .map(|own| Query::all(HubMachine, &own.machine.namespace));
        queries.extend(
            [HubHost, Agent]
                .map(|kind| Query::all(kind, &hub.namespace))
                .into_iter()
                .chain(machines)
                .map(|query| (Read::Hub, query)),
        );
    }
    // A hold that someone else releases has to be taken again soon.
    let held = plan
        .successor()
        .map(|_| [Read::HealthChecks, Read::Pools, Read::Autoscalers]);
    let declared = plan.steps.iter().flat_map(|step| step.declared().reads);
    let declared: Reads = (declared
        .copied()
        .chain([Read::EtcdOperator])
        .chain(held.into_iter().flatten()))
    .chain(plan.drains().then_some(Read::Budgets))
    .collect();
    for read in declared.into_iter().filter(|read| read.concerns(plan)) {
        let more: Vec<_> = match read {
            Read::Csrs => all(&[CertificateSigningRequest], ""),
            Read::Operators => all(&[ClusterOperator], ""),
            Read::EtcdOperator => all(&[Etcd], ""),
            Read::EtcdPods => vec![etcd_pods(plan.scope())],
            Read::Pacemaker => all(&[PacemakerCluster], ""),
            Read::Rollouts => all(&[KubeAPIServer, KubeControllerManager, KubeScheduler], ""),
            Read::HostSecrets => {
                vec![Query::all(Secret, HOSTS_NAMESPACE).among(&only.host_secrets)]
            }
            Read::HealthChecks => vec![
                Query::all(MachineHealthCheck, HOSTS_NAMESPACE),
                Query::all(NodeHealthCheck, ""),
            ],
            Read::Pools => all(&[MachineSet], HOSTS_NAMESPACE),
            Read::Autoscalers => all(&[MachineAutoscaler], HOSTS_NAMESPACE),
            Read::Budgets => all(&[PodDisruptionBudget], ""),
            Read::Pods => Vec::from_iter(plan.old().map(|old| pods_on(&old.name))),
            Read::Workloads => {
                let places = plan
                    .workloads
                    .iter()
                    .map(|w| (w.target.kind, &w.target.namespace));
                // Beyond these, polling does.
                let places = BTreeSet::from_iter(places).into_iter().take(16);
                places
                    .map(|(kind, namespace)| Query::all(kind, namespace))
                    .collect()
            }
            _ => Vec::new(),
        };
        queries.extend(more.into_iter().map(|query| (read, query)));
    }
    queries
}

fn focus<'a>(journal: &'a Journal, facts: &Facts) -> Focus<'a> {
    let plan = &journal.plan;
    let (old, new, pooled) = (plan.old(), plan.successor(), plan.scope().is_some());
    let has_host = |new: &New| new.is_by_metal3() || new.host_manifest.is_some();
    let hosts = !pooled && (new.is_some_and(has_host) || old.is_some_and(|old| old.host.is_some()));
    let machines = pooled
        || old.is_some_and(|old| old.machine.is_some())
        || new.is_some_and(|new| new.machine.is_some())
        || plan.set().is_some();
    let relied_on = [
        hosts.then_some(Read::Hosts),
        machines.then_some(Read::Machines),
        Some(Read::Pools),
    ];
    Focus {
        scope: plan.scope(),
        node: old.map(|old| old.name.clone()).unwrap_or_default(),
        successor: new.map(|new| new.name.clone()).unwrap_or_default(),
        workloads: &plan.workloads,
        storage_namespace: plan.storage_namespace().unwrap_or_default(),
        hub_secret: new
            .filter(|new| new.hub.is_some())
            .map(|new| new.bmc_secret.as_str()),
        relied_on: relied_on.into_iter().flatten().collect(),
        watched: Watched::of(Situation::new(journal, facts)),
    }
}

pub struct Observer {
    pub reader: Reader,
    waker: Waker,
    goal: Goal,
}

impl Observer {
    pub fn new(reader: Reader, plan: &Plan, goal: Goal) -> Self {
        Self {
            waker: Waker::new(&reader.cluster, watched(plan)),
            reader,
            goal,
        }
    }

    async fn read(&self, journal: &Journal, facts: &mut Facts, wanted: &Reads) {
        let focus = focus(journal, facts);
        self.reader.read(facts, wanted, &focus).await
    }

    /// The facts, all fresh, and the moment from which their age counts. It fails only on a
    /// refused BMC login.
    pub async fn observe(
        &self,
        journal: &Journal,
        (old_server, iso_server): (Option<&OldServer>, Option<&IsoServer>),
    ) -> Result<(Facts, Moment), Finding> {
        let mut facts = Facts::default();
        // A BMC is slow, so it is asked before the facts begin to age.
        if let Some(server) = iso_server {
            if reads(Situation::new(journal, &facts), self.goal).contains(&Read::VirtualCd) {
                facts.virtual_cd = match server.virtual_cd().await {
                    // An abort does without a BMC that it cannot use.
                    Err(refusal) if self.goal == Goal::Abort => Fact::Unknown(refusal.evidence),
                    read => read?,
                };
            }
            facts.live_system = server.live_system();
        }
        let mut moment = Moment::now();
        self.waker.take();
        let mut read = Reads::from([Read::Nodes, Read::Hosts, Read::Machines]);
        // Another API's pools come with its Machines.
        read.extend(
            matches!(journal.plan.scope(), Some(Scope::ClusterApi { .. }))
                .then_some([Read::Pools, Read::Autoscalers, Read::HealthChecks])
                .into_iter()
                .flatten(),
        );
        // It says which Nodes to read.
        let first = Reads::from_iter(
            journal
                .plan
                .has_etcd_operator()
                .then_some(Read::EtcdOperator),
        );
        self.read(journal, &mut facts, &first).await;
        let hosts = |facts: &Facts| Watched::of(Situation::new(journal, facts)).hosts;
        let by_name = hosts(&facts);
        self.read(journal, &mut facts, &read).await;
        if facts.nodes.all().is_err() {
            return Ok((facts, moment));
        }
        // What was read by name may show that every host matters.
        if hosts(&facts) != by_name {
            self.read(journal, &mut facts, &[Read::Hosts].into()).await;
        }
        read.extend(first);
        // After the host, so that an `Off` is seen after the host's detachment.
        if let Some(old_server) = old_server {
            let s = Situation::new(journal, &facts);
            if waits_on_server(s) {
                facts.server = old_server.status().await?;
            } else if reads(s, self.goal).contains(&Read::Server) {
                facts.server = old_server.glance().await;
            }
            if moment.age() > Duration::from_secs(2) {
                moment = Moment::now();
                read.retain(|read| !matches!(read, Read::Nodes | Read::EtcdOperator));
                // The pool's provider may have released the server meanwhile.
                read.retain(|_| !journal.plan.is_left_to_pool());
            }
        }
        loop {
            let missing = &reads(Situation::new(journal, &facts), self.goal) - &read;
            if missing.is_empty() {
                return Ok((facts, moment));
            }
            self.read(journal, &mut facts, &missing).await;
            read.extend(missing);
        }
    }

    /// Returns once the next move or what the budgets allow has changed, or after `at_most`.
    /// Only what has changed is read meanwhile, so nothing may be done on these facts.
    pub async fn wait(&self, journal: &Journal, mut facts: Facts, at_most: Duration) {
        let choose = |facts: &Facts| {
            (
                next(Situation::new(journal, facts), self.goal),
                evictable(facts),
            )
        };
        let before = choose(&facts);
        let wanted = reads(Situation::new(journal, &facts), self.goal);
        let unchanged = async {
            while choose(&facts) == before {
                let changes = self.waker.next().await.into_iter();
                let mut changed: Reads = changes
                    .filter(|(read, namespace, name)| {
                        wanted.contains(read)
                            && (*read != Read::Budgets || is_guarding(&facts, namespace, name))
                    })
                    .map(|(read, ..)| read)
                    .collect();
                // etcd has no watch, but its operator and its pods show when it has changed.
                if changed.contains(&Read::EtcdOperator) || changed.contains(&Read::EtcdPods) {
                    changed.extend(
                        &wanted
                            & &[
                                Read::Etcd,
                                Read::EtcdOperator,
                                Read::EtcdEndpoints,
                                Read::RevisionInputs,
                                Read::EtcdSecrets,
                            ]
                            .into(),
                    );
                }
                self.read(journal, &mut facts, &changed).await;
            }
        };
        let _ = tokio::time::timeout(at_most, unchanged).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model_check::fixture::Fixture;
    use crate::model_check::setup::Setup;

    #[test]
    fn budgets_wake_a_drain_and_the_etcd_pods_a_masters_run() {
        let wakes = |setup, wanted| {
            let watches = watched(&Fixture::new(setup).plan());
            watches.iter().any(|(read, _)| *read == wanted)
        };
        assert!(wakes(Setup::LIVE_SET, Read::Budgets));
        assert!(!wakes(Setup::SET_WORKER, Read::Budgets));
        assert!(wakes(Setup::DEAD_MASTER, Read::EtcdPods));
        assert!(!wakes(Setup::SET_WORKER, Read::EtcdOperator));
    }

    #[test]
    fn a_masters_run_is_not_woken_by_other_nodes_hosts_machines_or_secrets() {
        let numerous = [Read::Nodes, Read::Hosts, Read::Machines, Read::HostSecrets];
        let watches = watched(&Fixture::new(Setup::DEAD_MASTER).plan());
        for read in numerous {
            let parts = watches.iter().filter(|(own, _)| *own == read);
            let parts = Vec::from_iter(parts.flat_map(|(_, query)| query.split()));
            assert!(!parts.is_empty(), "{read:?}");
            for part in parts {
                assert!(
                    part.fields.starts_with("metadata.name=")
                        || part.labels.starts_with("node-role"),
                    "{part:?}"
                );
            }
        }
    }
}
