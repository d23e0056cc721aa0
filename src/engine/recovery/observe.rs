//! Looks at the masters, and at the cluster once it answers.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use tokio::time::timeout;

use crate::adapter::bmc::Bmc;
use crate::adapter::master::{MasterAccess, inspect};
use crate::adapter::{Cluster, Query, fact, process};
use crate::domain::objects::openshift::is_needed_operator;
use crate::domain::objects::{ETCD_NAMESPACE, Raw};
use crate::engine::reader::{Focus, Reader};
use crate::journal::local::Logins;
use crate::journal::{Store, StoreError, Stored};
use crate::model::{
    Fact, Kind, Master, Milestone, NodeName, Object, Reach, Read, Recovery, RecoveryFacts,
    RecoveryPlan, Sighting, SystemStatus, Unknown,
};

/// With no quorum the read hangs.
const API_DEADLINE: Duration = Duration::from_secs(3);
/// These two keep a whole look shorter than the time for which facts permit an action.
const MEMBER_DEADLINE: Duration = Duration::from_secs(8);
const BMC_DEADLINE: Duration = Duration::from_secs(15);

pub struct Observer {
    pub reader: Reader,
    pub masters: Vec<MasterAccess>,
    pub bmcs: BTreeMap<NodeName, Bmc>,
    /// The masters that did not answer at the last look.
    silent: RefCell<Vec<NodeName>>,
}

impl Observer {
    pub fn new(reader: Reader, plan: &RecoveryPlan, logins: &Logins) -> Self {
        let bmc = |master: &Master| {
            let server = master.server.as_ref()?;
            Some((
                master.name.clone(),
                Bmc::proved(
                    &server.bmc,
                    logins.get(&master.name)?.clone(),
                    &server.trust,
                )
                .ok()?,
            ))
        };
        Self {
            reader,
            masters: plan
                .masters
                .iter()
                .map(|master| MasterAccess::new(master, &plan.request.ssh))
                .collect(),
            bmcs: plan.masters.iter().filter_map(bmc).collect(),
            silent: RefCell::default(),
        }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.reader.cluster
    }

    pub fn access(&self, name: &NodeName) -> Result<&MasterAccess, String> {
        self.masters
            .iter()
            .find(|access| access.master.name == *name)
            .ok_or(format!("{name} is not a master"))
    }

    pub async fn server(&self, master: &Master) -> Fact<SystemStatus> {
        match self.bmcs.get(&master.name).zip(master.server.as_ref()) {
            Some((bmc, server)) => match timeout(BMC_DEADLINE, bmc.status(&server.system)).await {
                Ok(status) => fact(status.map_err(|error| format!("its BMC {error}"))),
                Err(_) => Fact::Unknown(format!("its BMC has not answered in {BMC_DEADLINE:?}")),
            },
            None => Fact::Unknown("no login is known for its BMC".into()),
        }
    }

    pub async fn api(&self, deadline: Duration) -> Fact<String> {
        match timeout(
            deadline,
            self.cluster().get(Kind::Infrastructure, "", "cluster"),
        )
        .await
        {
            Ok(Ok(found)) => Fact::Present(
                found
                    .unwrap_or_default()
                    .text("/status/infrastructureName")
                    .into(),
            ),
            Ok(Err(error)) => Fact::Unknown(format!("waiting for the API: {error}")),
            Err(_) => Fact::Unknown("waiting for the API".into()),
        }
    }

    async fn sight(&self, access: &MasterAccess, plan: &RecoveryPlan) -> Sighting {
        let master = access.master.clone();
        let reach = match inspect(&access.ssh, &plan.run).await {
            Reach::Up(report) if !report.addresses.contains(&master.address) => {
                Reach::Barred(format!(
                    "{} is a system without the address {}",
                    master.destination, master.address
                ))
            }
            reach => reach,
        };
        Sighting {
            master,
            reach,
            member: None,
            server: Fact::default(),
        }
    }

    /// A master that another can hear is alive, whatever this machine's network makes of it.
    async fn ask_neighbours(&self, all: &mut [Sighting]) {
        let is_silent = |seen: &Sighting| matches!(seen.reach, Reach::Silent(_));
        let silent = Vec::from_iter(
            all.iter()
                .filter(|seen| is_silent(seen))
                .map(|seen| seen.master.address),
        );
        let alive = self
            .masters
            .iter()
            .zip(&*all)
            .filter(|(_, seen)| seen.report().is_some() && !silent.is_empty());
        let answers = join_all(
            alive.map(async |(access, _)| (&access.master.name, access.hears(&silent).await)),
        )
        .await;
        for seen in all.iter_mut().filter(|seen| is_silent(seen)) {
            let Reach::Silent(why) = &seen.reach else {
                continue;
            };
            if let Some((name, _)) = answers.iter().find(|(_, heard)| {
                heard
                    .as_ref()
                    .is_ok_and(|heard| heard.contains(&seen.master.address))
            }) {
                seen.reach = Reach::Barred(format!(
                    "{why}; but it answers {name}, so the fault is on the way from this machine"
                ));
            } else if let Some((name, Err(error))) = answers
                .first()
                .filter(|_| answers.iter().all(|(_, heard)| heard.is_err()))
            {
                seen.reach = Reach::Barred(format!(
                    "{why}; and {name} could not be asked about it: {error}"
                ));
            }
        }
    }

    /// The BMCs of masters that were silent before are asked at once, and not after their SSH has failed.
    pub async fn with_no_api(&self, plan: &RecoveryPlan, dead: &[NodeName]) -> RecoveryFacts {
        let masters = async {
            let mut all =
                join_all(self.masters.iter().map(|access| self.sight(access, plan))).await;
            let running = Vec::from_iter(
                all.iter()
                    .map(|seen| seen.report().is_some_and(|report| report.may_run)),
            );
            let status = async |(access, runs): (&MasterAccess, bool)| match runs {
                true => timeout(MEMBER_DEADLINE, access.status())
                    .await
                    .ok()
                    .flatten(),
                false => None,
            };
            let (members, ()) = tokio::join!(
                join_all(self.masters.iter().zip(running).map(status)),
                self.ask_neighbours(&mut all)
            );
            all.iter_mut()
                .zip(members)
                .for_each(|(seen, member)| seen.member = member);
            all
        };
        let silent = self.silent.take();
        let expected = plan
            .masters
            .iter()
            .filter(|master| silent.contains(&master.name) || dead.contains(&master.name));
        let servers =
            join_all(expected.map(async |master| (master.name.clone(), self.server(master).await)));
        let (mut masters, servers, api) = tokio::join!(masters, servers, self.api(API_DEADLINE));
        let servers = BTreeMap::from_iter(servers);
        let down = masters
            .iter_mut()
            .filter(|seen| seen.report().is_none() || dead.contains(seen.name()));
        let ask = async |seen: &mut Sighting| {
            seen.server = match servers.get(seen.name()) {
                Some(known) => known.clone(),
                None => self.server(&seen.master).await,
            };
            seen.name().clone()
        };
        self.silent.replace(join_all(down.map(ask)).await);
        RecoveryFacts {
            now: process::now(),
            masters,
            api,
            ..RecoveryFacts::default()
        }
    }

    async fn through_the_api(&self, run: &Recovery) -> RecoveryFacts {
        let watch = async |master: &Master| Sighting {
            master: master.clone(),
            reach: Reach::Silent("it is fenced".into()),
            member: None,
            server: self.server(master).await,
        };
        let (masters, api) = tokio::join!(
            join_all(run.watched().map(watch)),
            self.api(API_DEADLINE * 2)
        );
        let mut facts = RecoveryFacts {
            now: process::now(),
            masters,
            api,
            ..RecoveryFacts::default()
        };
        if facts.api.known().is_err() {
            return facts;
        }
        // Before the records, which a run deletes before it ends.
        let open = Store(self.cluster().clone()).open_runs().await;
        let is_driven = |run: &&Stored| run.is_driven(self.cluster().now());
        facts.driven = open
            .iter()
            .flat_map(|open| &open.runs)
            .filter(is_driven)
            .map(|run| run.journal.plan.run.clone())
            .collect();
        facts.open_runs = fact(open.and_then(|open| match open.damaged.into_iter().next() {
            Some(record) => Err(StoreError::Unreadable(record.into())),
            None => Ok(open.runs.into_iter().map(|run| run.journal).collect()),
        }));
        let wanted = [
            Read::Nodes,
            Read::Hosts,
            Read::HealthChecks,
            Read::Etcd,
            Read::EtcdOperator,
            Read::TakenOut,
            Read::Csrs,
            Read::Rollouts,
        ];
        self.reader
            .read(&mut facts.cluster, &wanted.into(), &Focus::default())
            .await;
        let stranded = async |master: &Master| {
            let pods = self.cluster().pods(&master.name).await;
            let needed = pods
                .all()?
                .iter()
                .filter(|pod| is_needed_operator(pod) && !pod.held_by_finalizer());
            Ok::<_, Unknown>((master.name.clone(), needed.map(Object::target).collect()))
        };
        facts.stranded = fact(
            try_join_all(run.watched().map(stranded))
                .await
                .map_err(|unknown| unknown.0),
        );
        if !run.plan.has_scripts && !run.has(&Milestone::NetworkRestarted) {
            let pods = Query::all(Kind::Pod, "openshift-ovn-kubernetes").metadata_only();
            facts.network_pods = self
                .cluster()
                .every(pods, false, |raw| Ok(raw.meta().target(Kind::Pod)))
                .await;
        }
        if run.has(&Milestone::Rejoined) {
            let ours = Query::all(Kind::Pod, ETCD_NAMESPACE)
                .labels("app.kubernetes.io/managed-by=replace-node");
            facts.helper_pods = self
                .cluster()
                .every(ours, false, |raw| Ok(raw.meta().target(Kind::Pod)))
                .await;
            let nodes = facts.cluster.nodes.all().unwrap_or_default().iter();
            facts.hashes = fact(
                self.reader
                    .etcd
                    .hashes(&Vec::from_iter(nodes.filter(|node| node.role.runs_etcd())))
                    .await,
            );
        }
        facts
    }

    pub async fn observe(&self, run: &Recovery) -> RecoveryFacts {
        match run.uses_api() {
            true => self.through_the_api(run).await,
            false => self.with_no_api(&run.plan, run.dead()).await,
        }
    }
}
