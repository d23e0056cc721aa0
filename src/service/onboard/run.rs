//! The two halves of onboarding: a plan for each host, and then the writes.

use futures::future::OptionFuture;
use std::time::Duration;

use super::enable::{create_hosts, start};
use super::plan::{OnboardRequest, Pairing, Person};
use super::record::record;
use super::report::{Report, Row, Status};
use super::store;
use super::write::{wait, write};
use crate::adapter::{Cluster, Query};
use crate::domain::host::registration::{registration, stored_login};
use crate::domain::ledger::claims::Stage;
use crate::domain::objects::kubernetes::node;
use crate::domain::objects::openshift::Profile;
use crate::domain::objects::{HOSTS_NAMESPACE, provisioning};
use crate::model::Server;
use crate::model::{Claim, Code, Finding, Kind, Need, Task};
use crate::service::context::Service;
use crate::service::failure::{Failure, unreadable};
use crate::service::task::TaskResult;
use crate::workflow::onboard::stored::as_inventory;
use crate::workflow::onboard::{Fleet, enable};

/// The cluster's hosts, and the warnings about turning Metal3 on if `enables` has to do that.
pub async fn observe(
    cluster: &Cluster,
    profile: &Profile,
    enables: bool,
) -> Result<(Fleet, Vec<Finding>), Failure> {
    let nodes = cluster
        .read(&Query::all(Kind::Node, ""), node)
        .await
        .map_err(|error| unreadable(cluster, &error.into()))?;
    let findings = match profile.provisioning_network {
        Some(_) => Vec::new(),
        None if enables => enable::findings(profile, &nodes),
        None => vec![Finding::blocker(
            Code::Metal3Unavailable,
            "the cluster has no Provisioning resource, so Metal3 is not running and would never register a host",
            "run `replace-node onboard --enable-metal3`",
        )],
    };
    if findings.iter().any(Finding::blocks) {
        return Err(Failure::refused("nothing was changed").findings(findings));
    }
    let (hosts, secrets) = (
        Query::all(Kind::BareMetalHost, HOSTS_NAMESPACE),
        Query::all(Kind::Secret, HOSTS_NAMESPACE),
    );
    let (hosts, secrets) = tokio::try_join!(
        cluster.read(&hosts, registration),
        cluster.list(&secrets, stored_login)
    )
    .map_err(|error| unreadable(cluster, &error.into()))?;
    Ok((
        Fleet::new(hosts, &nodes, secrets, profile, enables),
        findings,
    ))
}

/// The nodes of a cluster that has no Metal3 and no host, with the servers that are stored for them.
async fn observe_without_metal3(
    cluster: &Cluster,
    profile: &Profile,
) -> Result<Option<(Fleet, Vec<Server>)>, Failure> {
    let hosts = cluster
        .every(
            Query::all(Kind::BareMetalHost, HOSTS_NAMESPACE),
            true,
            |_| Ok(()),
        )
        .await;
    if !hosts.all()?.is_empty() {
        return Ok(None);
    }
    let (nodes, stored) = (cluster.nodes().await, store::read(cluster).await);
    let mut fleet = Fleet::new(Vec::new(), nodes.all()?, Vec::new(), profile, true);
    fleet.stores = true;
    Ok(Some((
        fleet,
        stored.map_err(|error| unreadable(cluster, &error.into()))?,
    )))
}

fn claims(row: &Row) -> Vec<Claim> {
    Claim::of_onboarding(&row.name, row.address.clone())
}

pub struct Onboarding {
    pub cluster_name: String,
    fleet: Fleet,
    pub report: Report,
}

impl Service {
    /// Asks every BMC and node, and writes nothing.
    pub async fn plan_onboarding(
        &self,
        request: &OnboardRequest,
        person: Option<&dyn Person>,
    ) -> Result<Onboarding, Failure> {
        let (cluster, profile) = (&self.cluster, self.profile().await?);
        let has_no_metal3 = profile.provisioning_network.is_none()
            && !request.enable_metal3
            && profile.is_on_bare_metal();
        let without =
            OptionFuture::from(has_no_metal3.then(|| observe_without_metal3(cluster, &profile)));
        let (mut fleet, findings, stored) = match without.await.transpose()?.flatten() {
            Some((fleet, stored)) => {
                self.tell("The cluster has no Metal3, so each node's BMC, root disk and network go into a Secret, for a replacement with --iso. To turn Metal3 on instead, add --enable-metal3.");
                (fleet, Vec::new(), stored)
            }
            None => {
                let (fleet, findings) = observe(cluster, &profile, request.enable_metal3).await?;
                (fleet, findings, Vec::new())
            }
        };
        fleet.refresh = request.refresh;
        let mut needs = match fleet.stores {
            true => vec![Need::new(
                &["create", "update"],
                Kind::Secret,
                HOSTS_NAMESPACE,
            )],
            false => vec![
                Need::new(&["get", "patch"], Kind::BareMetalHost, HOSTS_NAMESPACE),
                Need::new(&["get", "create", "patch"], Kind::Secret, HOSTS_NAMESPACE),
            ],
        };
        needs.insert(0, self.ledger_need().await);
        if request.enable_metal3 {
            needs.extend([
                Need::new(&["create"], Kind::Provisioning, ""),
                Need::new(&["create"], Kind::BareMetalHost, HOSTS_NAMESPACE),
                Need::new(&["list"], Kind::Deployment, HOSTS_NAMESPACE),
            ]);
        }
        let provisioning = request
            .enable_metal3
            .then(|| match profile.provisioning_network {
                Some(_) => Row::new(provisioning::NAME, Status::Unchanged, "it exists"),
                None => Row {
                    findings,
                    ..Row::new(
                        provisioning::NAME,
                        Status::Planned,
                        "it is created, with no provisioning network",
                    )
                },
            });
        if let Some(missing) = self.lacks(needs).await {
            return Err(Failure::refused("nothing was changed").findings([missing]));
        }
        let (hosts, matches) = (&request.hosts, &request.matches);
        let is_undescribed =
            request.servers.is_none() && request.address.is_none() && matches.is_empty();
        let recorded = match is_undescribed {
            true => {
                self.with_hub_inventory(as_inventory(&stored, request.login.is_some()))
                    .await?
            }
            false => Vec::new(),
        };
        let servers = request
            .servers
            .clone()
            .or(Some(recorded).filter(|rows| !rows.is_empty()));
        let pairing = Pairing {
            service: self,
            request,
            fleet: &fleet,
            login: request.login.clone(),
            person,
        };
        let mut rows = match matches[..] {
            [] => pairing.by_name(servers.as_deref()).await?,
            _ => {
                pairing
                    .by_identity(matches, servers.as_deref().unwrap_or_default())
                    .await?
            }
        };
        // With --match an inventory's names mean nothing, so it lends only its logins.
        let listed = servers.as_deref().filter(|_| matches.is_empty());
        let everyone = hosts.is_empty() && servers.is_none() && matches.is_empty();
        record(
            cluster,
            &fleet,
            &mut rows,
            listed.unwrap_or_default(),
            everyone,
        )
        .await;
        if fleet.stores {
            store::plan(&mut rows, &stored);
        }
        let open = self.operations().await?;
        for row in rows.iter_mut().filter(|row| row.status == Status::Planned) {
            let obstacles = open.obstacles_to_task(Task::Onboard, &claims(row), Stage::Planning);
            if !obstacles.is_empty() {
                *row = Row::refused(&row.name, obstacles);
            }
        }
        Ok(Onboarding {
            cluster_name: profile.identity.name,
            fleet,
            report: Report::new(provisioning, rows, request.dry_run),
        })
    }

    /// Writes what is planned, and waits for Metal3's verdict on each host.
    pub async fn onboard(
        &self,
        Onboarding { fleet, report, .. }: &mut Onboarding,
        parallel: usize,
        timeout: Duration,
    ) -> Result<(), Failure> {
        // With nothing to write, it only waits for Metal3.
        if !report.enables_metal3() && !report.changes().any(|change| change.writes()) {
            self.write_hosts(fleet, report, parallel, timeout).await;
            return Ok(());
        }
        let claims = report
            .hosts
            .iter()
            .filter(|row| row.status == Status::Planned)
            .flat_map(claims)
            .collect();
        let work = async {
            self.write_hosts(fleet, report, parallel, timeout).await;
            let rows = || report.provisioning.iter().chain(&report.hosts);
            TaskResult {
                succeeded: rows().all(|row| row.status != Status::Failed),
                results: rows()
                    .map(|row| format!("{}: {}", row.name, row.status))
                    .collect(),
            }
        };
        self.as_task(Task::Onboard, claims, work).await
    }

    async fn write_hosts(
        &self,
        fleet: &mut Fleet,
        report: &mut Report,
        parallel: usize,
        timeout: Duration,
    ) {
        if fleet.stores {
            return store::write(&self.cluster, &mut report.hosts).await;
        }
        if let Some(row) = &mut report.provisioning {
            if !start(self, row, timeout).await {
                return;
            }
            create_hosts(&self.cluster, fleet, &mut report.hosts).await;
        }
        write(&self.cluster, fleet, &mut report.hosts, parallel).await;
        wait(self, fleet, &mut report.hosts, timeout).await;
    }
}
