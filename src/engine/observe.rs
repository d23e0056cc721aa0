//! Reads the facts that the current step declares, and waits for them to change.

use std::collections::BTreeSet;
use std::time::Duration;

use super::old_server::OldServer;
use super::reader::{Focus, Reader};
use super::tick::next;
use crate::adapter::Query;
use crate::adapter::process::Moment;
use crate::adapter::read::pods_on;
use crate::adapter::watch::Waker;
use crate::model::{Facts, Finding, Journal, Kind, Plan, Read, Reads, Scope, Situation};
use crate::platform::HOSTS_NAMESPACE;
use crate::step::{Goal, reads, waits_on_server};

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
    let mut queries = vec![(Read::Nodes, Query::all(Node, ""))];
    queries.extend(beside_hosts.iter().map(|&kind| {
        let read = match kind {
            BareMetalHost | Hardware => Read::Hosts,
            Machine | CapiMachine => Read::Machines,
            _ => Read::Pools,
        };
        (read, Query::all(kind, namespace))
    }));
    let declared = plan.steps.iter().flat_map(|step| step.declared().reads);
    let declared: Reads = declared.copied().chain([Read::EtcdOperator]).collect();
    for read in declared.into_iter().filter(|read| read.concerns(plan)) {
        let more: Vec<_> = match read {
            Read::Csrs => all(&[CertificateSigningRequest], ""),
            Read::Operators => all(&[ClusterOperator], ""),
            Read::EtcdOperator => all(&[Etcd], ""),
            Read::Pacemaker => all(&[PacemakerCluster], ""),
            Read::Rollouts => all(&[KubeAPIServer, KubeControllerManager, KubeScheduler], ""),
            Read::HostSecrets => all(&[Secret], HOSTS_NAMESPACE),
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

fn focus(plan: &Plan) -> Focus<'_> {
    let (old, new, pooled) = (plan.old(), plan.successor(), plan.scope().is_some());
    let hosts = !pooled && (new.is_some() || old.is_some_and(|old| old.host.is_some()));
    let machines = pooled
        || old.is_some_and(|old| old.machine.is_some())
        || new.is_some_and(|new| new.reservation.is_some());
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
        ceph_namespace: plan.ceph().map_or("", |ceph| &ceph.namespace),
        relied_on: relied_on.into_iter().flatten().collect(),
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

    /// The facts, all fresh, and the moment from which their age counts. It fails only on a
    /// refused BMC login.
    pub async fn observe(
        &self,
        journal: &Journal,
        old_server: Option<&OldServer>,
    ) -> Result<(Facts, Moment), Finding> {
        let (mut facts, mut moment, focus) =
            (Facts::default(), Moment::now(), focus(&journal.plan));
        self.waker.take();
        let mut read = Reads::from([Read::Nodes, Read::Hosts, Read::Machines]);
        // Another API's pools come with its Machines.
        read.extend(
            matches!(focus.scope, Some(Scope::ClusterApi { .. }))
                .then_some([Read::Pools, Read::Autoscalers, Read::HealthChecks])
                .into_iter()
                .flatten(),
        );
        self.reader.read(&mut facts, &read, &focus).await;
        if facts.nodes.all().is_err() {
            return Ok((facts, moment));
        }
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
                read.remove(&Read::Nodes);
            }
        }
        loop {
            let missing = &reads(Situation::new(journal, &facts), self.goal) - &read;
            if missing.is_empty() {
                return Ok((facts, moment));
            }
            self.reader.read(&mut facts, &missing, &focus).await;
            read.extend(missing);
        }
    }

    /// Returns once the next move would be another, or after `at_most`. Only the kinds that have
    /// changed are read meanwhile, and nothing is done on such a mix of old and new facts.
    pub async fn wait(&self, journal: &Journal, mut facts: Facts, at_most: Duration) {
        let choose = |facts: &Facts| next(Situation::new(journal, facts), self.goal);
        let (before, focus) = (choose(&facts), focus(&journal.plan));
        let wanted = reads(Situation::new(journal, &facts), self.goal);
        let unchanged = async {
            while choose(&facts) == before {
                let changed = &self.waker.next().await & &wanted;
                self.reader.read(&mut facts, &changed, &focus).await;
            }
        };
        let _ = tokio::time::timeout(at_most, unchanged).await;
    }
}
