//! The diagnosis: finds the masters, reads what a survivor knows, and proves their BMCs. Nothing
//! here writes.

use futures::future::join_all;
use futures::{StreamExt, stream};
use serde_json::Value;

use super::observe::Observer;
use crate::adapter::master::{MasterAccess, inspect};
use crate::adapter::ssh::Ssh;
use crate::adapter::{Cluster, process};
use crate::engine::probes::BmcProbes;
use crate::engine::reader::Reader;
use crate::journal::local::Logins;
use crate::model::{
    BackupOrigin, Fact, Finding, Kind, Master, MasterReport, PlannedBackup, Reach, RecoveryFacts,
    RecoveryPlan, RecoveryRequest, Request, RunId, Sighting, SshOptions,
};
use crate::platform::openshift::backup_origin;
use crate::platform::{HOSTS_NAMESPACE, metal3, on_master, stored};
use crate::safety::survivor::unreachable;
use crate::workflow::recovery::{self, Stored};

const DIALLED_AT_ONCE: usize = 32;

pub struct Diagnosis {
    pub plan: RecoveryPlan,
    pub facts: RecoveryFacts,
    pub findings: Vec<Finding>,
    pub logins: Logins,
}

impl Diagnosis {
    pub fn blocked(&self) -> bool {
        self.findings.iter().any(Finding::blocks)
    }
}

/// What each destination shows, or why it cannot be used.
pub async fn look_for_masters<'a>(
    options: &SshOptions,
    destinations: &'a [String],
    run: &RunId,
) -> Vec<(&'a String, Result<MasterReport, Finding>)> {
    let look = async |destination: &'a String| {
        let ssh = Ssh {
            options: options.clone(),
            destination: destination.clone(),
        };
        (
            destination,
            match inspect(&ssh, run).await {
                Reach::Up(report) if report.masters.is_empty() => {
                    Err(unreachable(destination, "it is not a master"))
                }
                Reach::Up(report) => Ok(*report),
                Reach::Barred(why) | Reach::Silent(why) => Err(unreachable(destination, &why)),
            },
        )
    };
    stream::iter(destinations)
        .map(look)
        .buffered(DIALLED_AT_ONCE)
        .collect()
        .await
}

/// What cannot be read is left out. A BMC is then not proved, and the plan says so.
async fn read_stored(access: &MasterAccess, masters: &[Master], server: &str) -> Stored {
    let values = async |key: String| access.read(&key).await.unwrap_or_default();
    let objects = async |kind, namespace, name| {
        let all = values(stored::key(kind, namespace, name)).await;
        Vec::<Value>::from_iter(all.iter().flat_map(|value| serde_json::from_slice(value)))
    };
    let (version, infrastructure) = (
        objects(Kind::ClusterVersion, "", "version").await,
        objects(Kind::Infrastructure, "", "cluster").await,
    );
    let mut found = Stored {
        cluster: version
            .first()
            .zip(infrastructure.first())
            .map(|(version, infrastructure)| backup_origin(version, infrastructure, server)),
        hosts: objects(Kind::BareMetalHost, HOSTS_NAMESPACE, "")
            .await
            .iter()
            .flat_map(metal3::host)
            .collect(),
        ..Stored::default()
    };
    for master in masters {
        let node = values(stored::node_key(&master.name)).await;
        found.uuids.extend(
            node.iter()
                .filter_map(|value| Some((master.name.clone(), stored::node_uuid(value)?))),
        );
        if let Some(secret) = master
            .host(&found.hosts)
            .and_then(|host| host.bmc_secret.as_ref())
        {
            let secret = values(stored::secret_key(secret)).await;
            found.logins.extend(
                secret
                    .iter()
                    .filter_map(|value| Some((master.name.clone(), stored::login(value).ok()?))),
            );
        }
    }
    found
}

/// `bmcs` has the inventory, and how BMCs are trusted. `backup` comes with its controller manager's manifest.
pub async fn diagnose(
    cluster: &Cluster,
    request: RecoveryRequest,
    bmcs: &Request,
    backup: Option<(PlannedBackup, String)>,
) -> Result<Diagnosis, Vec<Finding>> {
    let run = RunId::of(
        if backup.is_some() {
            "restore"
        } else {
            "recover"
        },
        process::now(),
        &process::token(),
    );
    let rows = bmcs.inventory.iter().flat_map(|row| {
        [
            Some(row.name.to_string()),
            row.network.address.map(|address| address.to_string()),
        ]
    });
    let given = if request.masters.is_empty() {
        rows.flatten().collect()
    } else {
        request.masters.clone()
    };
    let looked = look_for_masters(&request.ssh, &given, &run).await;
    let reached = Vec::from_iter(
        looked
            .iter()
            .filter_map(|(destination, report)| Some((*destination, report.clone().ok()?))),
    );
    let Some(first) = reached
        .iter()
        .map(|(_, report)| report)
        .max_by_key(|report| report.fingerprint.is_some())
    else {
        return Err(looked
            .into_iter()
            .filter_map(|(_, report)| report.err())
            .take(5)
            .collect());
    };
    let (backup, manifest) = backup.unzip();
    let mut plan = RecoveryPlan {
        cluster: BackupOrigin {
            id: String::new(),
            name: first.fingerprint.clone().unwrap_or_default().cluster,
            api_url: cluster.server().into(),
            version: first
                .version
                .map_or("unknown".into(), |version| version.to_string()),
        },
        masters: recovery::roll_call(&given, &reached),
        has_scripts: reached.iter().all(|(_, report)| report.has_scripts),
        survivor: None,
        warnings: Vec::new(),
        run,
        request,
        backup,
    };
    let observer = Observer::new(Reader::new(cluster, false), &plan, &Logins::new());
    let mut facts = observer.with_no_api(&plan, &[]).await;
    let answering = observer
        .masters
        .iter()
        .zip(&facts.masters)
        .filter_map(|(access, seen)| Some((access, seen.member?.index)));
    let stored = match answering.max_by_key(|(_, index)| *index) {
        Some((access, _)) => read_stored(access, &plan.masters, cluster.server()).await,
        None => Stored::default(),
    };
    plan.cluster = stored.cluster.clone().unwrap_or(plan.cluster);

    // Also those of the live masters, which may fail later.
    let (probes, mut logins, mut bmc_findings) = (BmcProbes::default(), Logins::new(), Vec::new());
    let probed = join_all(
        plan.masters
            .iter()
            .map(|master| probes.one(recovery::endpoint(bmcs, &stored, master))),
    )
    .await;
    let all: Vec<Sighting> = facts.masters.clone();
    for ((master, seen), probe) in plan.masters.iter_mut().zip(&mut facts.masters).zip(probed) {
        let Some(probe) = probe else { continue };
        match recovery::prove_server(bmcs, &stored, (seen, &all), &probe) {
            Ok(server) => master.server = server,
            Err(finding) => bmc_findings.push((master.name.clone(), finding)),
        }
        let system = probe.systems.iter().flatten().find(|system| {
            master
                .server
                .as_ref()
                .is_some_and(|server| server.system == system.path)
        });
        (seen.master, seen.server) = (
            master.clone(),
            system.map_or_else(Fact::default, |system| Fact::Present(system.status.clone())),
        );
        logins.extend(
            probe
                .endpoint
                .login
                .clone()
                .filter(|_| system.is_some())
                .map(|login| (master.name.clone(), login)),
        );
    }
    let saved = manifest.as_deref().and_then(on_master::fingerprint);
    let findings = recovery::assess(&mut plan, &facts, &bmc_findings, saved.as_ref());
    Ok(Diagnosis {
        plan,
        facts,
        findings,
        logins,
    })
}
