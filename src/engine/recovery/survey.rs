//! The diagnosis: finds the masters, reads what a survivor knows, and proves their BMCs. Nothing
//! here writes.

use std::cell::Cell;
use std::path::Path;

use futures::future::join_all;
use futures::{StreamExt, stream};

use super::data;
use super::observe::Observer;
use crate::adapter::backup::Restorable;
use crate::adapter::master::inspect;
use crate::adapter::ssh::Ssh;
use crate::adapter::{Cluster, process};
use crate::domain::recovery::encryption::Keys;
use crate::domain::recovery::survivor::{todays_sources, unreachable};
use crate::domain::recovery::{encryption, master_report};
use crate::engine::probes::BmcProbes;
use crate::engine::reader::Reader;
use crate::journal::local::{self, Logins};
use crate::model::{
    BackupOrigin, Circumstances, Fact, Finding, MasterReport, Reach, Recovery, RecoveryFacts,
    RecoveryPlan, RecoveryRequest, Request, RunId, Sighting, SshOptions,
};
use crate::workflow::recovery::{self, Comparison, Today};

const DIALLED_AT_ONCE: usize = 32;

pub struct Diagnosis {
    pub plan: RecoveryPlan,
    pub facts: RecoveryFacts,
    pub findings: Vec<Finding>,
    pub logins: Logins,
    /// A recovery that another machine has begun, and that has left its journal on the masters.
    pub open: Option<Recovery>,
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

/// Today's objects, and the names of the keys that the API servers use. `floor` is the revision of
/// a backup: data that is older than that is not today's.
async fn read_today(
    observer: &Observer,
    all: &[Sighting],
    folder: &Path,
    floor: Option<i64>,
) -> (Today, Vec<String>) {
    let any_data = || all.iter().find(|seen| seen.has_data() && floor.is_none());
    let mut sources = todays_sources(all);
    if sources.is_empty() {
        sources.extend(any_data());
    }
    let with_api = || {
        all.iter().find(|seen| {
            seen.report()
                .is_some_and(|report| report.fingerprint.is_some())
        })
    };
    let keys = async {
        observer
            .access(with_api().ok_or("no master runs an API server")?.name())?
            .keys()
            .await
    }
    .await;
    let is_passing = Cell::new(false);
    let read = async {
        let (name, data) = data::newest(observer, &sources, folder)
            .await
            .map_err(|unread| {
                is_passing.set(unread.is_passing);
                unread.why
            })?;
        if floor.is_some_and(|floor| data.revision < floor) {
            return Err(format!("the data on {name} is older than the backup"));
        }
        data::today(
            &data,
            keys.as_ref().map_or(&Keys::default(), |(_, all)| all),
            observer.cluster().server(),
        )
    };
    (
        read.await.unwrap_or_else(|why| Today {
            may_be_readable: is_passing.get(),
            ..Today::unknown(why)
        }),
        keys.map(|(own, _)| own.names()).unwrap_or_default(),
    )
}

/// `bmcs` has the inventory, and how BMCs are trusted.  `folder` takes a copy of a database that has to be read.
pub async fn diagnose(
    cluster: &Cluster,
    request: RecoveryRequest,
    bmcs: &Request,
    backup: Option<Restorable>,
    folder: &Path,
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
    let open = reached
        .iter()
        .filter_map(|(_, report)| local::from_text(report.open_recovery.as_ref()?.as_bytes()).ok());
    let open = open.max_by_key(|run| (run.started, run.milestones.len()));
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
        has_scripts: first.has_scripts,
        known: Circumstances::default(),
        survivor: None,
        warnings: Vec::new(),
        run,
        request,
        backup: backup.as_ref().map(|backup| backup.planned.clone()),
    };
    let observer = Observer::new(Reader::new(cluster, false, None), &plan, &Logins::new());
    let mut facts = observer.with_no_api(&plan, &[]).await;
    for (master, seen) in plan.masters.iter_mut().zip(&mut facts.masters) {
        master.machine_id = seen.report().and_then(|report| report.machine_id.clone());
        seen.master = master.clone();
    }
    let floor = backup.as_ref().map(|backup| backup.snapshot.revision);
    let (today, keys) = read_today(&observer, &facts.masters, folder, floor).await;
    plan.cluster = today.cluster.clone().unwrap_or(plan.cluster);
    today.apply(&mut plan, &mut facts.masters);

    // Also those of the live masters, which may fail later.
    let (probes, mut logins, mut bmc_findings) = (BmcProbes::default(), Logins::new(), Vec::new());
    let probe = async |master| {
        let first = probes.one(recovery::endpoint(bmcs, &today, master)).await?;
        let second = probes
            .one(recovery::with_next_password(&today, &first))
            .await;
        Some(
            second
                .filter(|probe| probe.systems.is_ok())
                .unwrap_or(first),
        )
    };
    let probed = join_all(plan.masters.iter().map(probe)).await;
    let all: Vec<Sighting> = facts.masters.clone();
    for ((master, seen), probe) in plan.masters.iter_mut().zip(&mut facts.masters).zip(probed) {
        let Some(probe) = probe else { continue };
        match recovery::prove_server(bmcs, &today, (seen, &all), &probe) {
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
    let saved = backup.map_or_else(Comparison::default, |backup| Comparison {
        fingerprint: master_report::fingerprint(&backup.controller_manifest),
        contents: backup.contents.unwrap_or_else(|| {
            // Hosts and Nodes are never encrypted, and the backup's own keys are not at hand.
            let mut plain = backup.snapshot;
            plain
                .values
                .retain(|_, value| encryption::split(value).is_none());
            data::today(&plain, &Keys::default(), "")
                .unwrap_or_default()
                .contents
        }),
        keys,
        has_oauth_token: cluster.has_oauth_token(),
    });
    let findings = recovery::assess(&mut plan, &facts, &bmc_findings, &saved, &today);
    Ok(Diagnosis {
        plan,
        facts,
        findings,
        logins,
        open,
    })
}
