//! Writes the planned Secrets and patches, then waits for Metal3's verdict on each.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures::stream::{self, StreamExt};
use serde_json::{Value, json};

use super::report::{Row, Status};
use crate::adapter::{ApiError, Cluster, Query, retry, viewed};
use crate::domain::host::registration::{registration, secret_version};
use crate::domain::objects::{HOSTS_NAMESPACE, Raw};
use crate::model::{Code, Finding, Kind, Object, span};
use crate::service::context::Service;
use crate::workflow::onboard::{
    Change, Fleet, SecretWrite, Subject, guarded_patch, has_failed, hazards, is_done,
};

/// Every patch goes through Metal3's webhook, which is one pod.
const MAX_WRITERS: usize = 16;
const POLL: Duration = Duration::from_millis(500);
const REMINDER: Duration = Duration::from_secs(20);

/// Each of our calls is safe to repeat.
pub async fn retried<T>(call: impl AsyncFn() -> Result<T, ApiError>) -> Result<T, ApiError> {
    retry(Duration::from_secs(4), ApiError::is_outage, &drop, call).await
}

/// The object as it is stored. One that exists already may be from our own first try.
pub async fn create(cluster: &Cluster, kind: Kind, manifest: &Value) -> Result<Value, ApiError> {
    let (meta, created) = (manifest.meta(), cluster.create(kind, manifest).await);
    let Err(conflict @ ApiError::Conflict(_)) = created else {
        return created;
    };
    let is_ours = |found: &Value| {
        let mut spec = manifest["spec"].as_object().into_iter().flatten();
        found["data"] == manifest["data"] && spec.all(|(key, value)| found["spec"][key] == *value)
    };
    let found = cluster.get(kind, &meta.namespace, &meta.name).await?;
    found.filter(is_ours).ok_or(conflict)
}

/// Writes one host's change. `touched` says whether anything of it may have stayed.
async fn write_one(
    cluster: &Cluster,
    fleet: &Fleet,
    subject: &Subject,
    change: &Change,
    touched: &mut bool,
) -> Result<(), ApiError> {
    let uncertain = |error: &ApiError| matches!(error, ApiError::Unavailable(_));
    let mut created = Vec::new();
    if let Some(write) = change.secret_write {
        let written = match fleet
            .stored(&change.secret_name)
            .filter(|_| write == SecretWrite::Update)
        {
            None => retried(async || create(cluster, Kind::Secret, &change.secret).await)
                .await
                .map(|secret| created.push(secret)),
            Some(stored) => {
                // A working login is all that Metal3 may be waiting for, so the host is checked again.
                let now = retried(async || {
                    cluster
                        .get(Kind::BareMetalHost, HOSTS_NAMESPACE, subject.name())
                        .await
                })
                .await?;
                let now = now.ok_or_else(|| ApiError::NotFound("the host is gone".into()))?;
                if let Some(hazard) = hazards(
                    &viewed(Kind::BareMetalHost, &now, registration)?,
                    subject.node.is_some(),
                )
                .pop()
                {
                    return Err(ApiError::Conflict(hazard.evidence));
                }
                let (target, data) = (
                    stored.meta.target(Kind::Secret),
                    json!({"data": change.secret["data"]}),
                );
                retried(async || cluster.edit(&target, None, |_| Ok(data.clone())).await)
                    .await
                    .map(drop)
            }
        };
        *touched = written.as_ref().err().is_none_or(uncertain);
        written?;
    }
    if let Some(secret) = &change.network_secret {
        let written = retried(async || create(cluster, Kind::Secret, secret).await).await;
        *touched |= written.as_ref().err().is_none_or(uncertain);
        created.push(written?);
    }
    let Some(patch) = &change.patch else {
        return Ok(());
    };
    let (target, edit) = (subject.host().target(), |raw: &Value| {
        guarded_patch(subject, patch, &registration(raw)?)
    });
    let Err(error) = retried(async || cluster.edit(&target, None, edit).await).await else {
        *touched = true;
        return Ok(());
    };
    *touched |= uncertain(&error);
    // The Secrets are taken back only from a host that is seen not to use them.
    let used = |now: &Value, secret: &Value| {
        [
            "/spec/bmc/credentialsName",
            "/spec/preprovisioningNetworkDataName",
        ]
        .iter()
        .any(|field| now.text(field) == secret.text("/metadata/name"))
    };
    if !created.is_empty()
        && !uncertain(&error)
        && let Ok(now) = cluster
            .get(Kind::BareMetalHost, HOSTS_NAMESPACE, subject.name())
            .await
        && now.is_none_or(|now| !created.iter().any(|secret| used(&now, secret)))
    {
        *touched = change.secret_write == Some(SecretWrite::Update);
        for secret in created {
            *touched |= cluster
                .delete(&secret.meta().target(Kind::Secret), None)
                .await
                .is_err();
        }
    }
    Err(error)
}

pub async fn write(cluster: &Cluster, fleet: &Fleet, rows: &mut [Row], parallel: usize) {
    let planned = rows.iter_mut().filter(|row| row.status == Status::Planned);
    let writes =
        stream::iter(planned).for_each_concurrent(parallel.min(MAX_WRITERS), async |row| {
            let (Some(subject), Some(change)) = (fleet.find(&row.name), &row.change) else {
                return;
            };
            let mut touched = false;
            let written = write_one(cluster, fleet, subject, change, &mut touched).await;
            row.changed |= touched;
            if let Err(error) = written {
                let left = if row.changed {
                    "Its Secrets or its spec may have been written."
                } else {
                    "Nothing of it was changed."
                };
                let next = format!("fix that, then run this again for {}", row.name);
                row.fail(Finding::blocker(
                    Code::WriteRejected,
                    format!("{error}. {left}"),
                    next,
                ));
            }
        });
    writes.await;
}

/// Polls until each planned host is done, has failed or has run out of time.
pub async fn wait(service: &Service, fleet: &Fleet, rows: &mut [Row], timeout: Duration) {
    let cluster = &service.cluster;
    let hosts = Query::all(Kind::BareMetalHost, HOSTS_NAMESPACE);
    let secrets = Query::all(Kind::Secret, HOSTS_NAMESPACE).metadata_only();
    // Each row with its host as it was, and the fewest errors that it has shown.
    let mut waiting: Vec<_> = (rows.iter_mut().filter(|row| row.status == Status::Planned))
        .filter_map(|row| {
            fleet
                .find(&row.name)
                .map(|subject| (row, subject, subject.host().errors))
        })
        .collect();
    if !waiting.is_empty() {
        service.tell("Waiting for Metal3 to accept each login...");
    }
    let (start, mut reminded) = (Instant::now(), Instant::now());
    while !waiting.is_empty() {
        let asked = Instant::now();
        // Hosts first: a Secret that changes in between then only delays the verdict.
        let read = async {
            Ok::<_, ApiError>((
                cluster.read(&hosts, registration).await?,
                cluster.list(&secrets, secret_version).await?,
            ))
        };
        match read.await {
            Err(error) => waiting
                .iter_mut()
                .for_each(|(row, ..)| row.detail = format!("the cluster cannot be read: {error}")),
            Ok((hosts, secrets)) => {
                let hosts: HashMap<_, _> =
                    hosts.iter().map(|now| (&now.host.meta.uid, now)).collect();
                let secrets: HashMap<_, _> = secrets
                    .iter()
                    .map(|secret| (&secret.name, secret))
                    .collect();
                for (row, subject, errors) in &mut waiting {
                    let Some(now) = hosts.get(&subject.host().meta.uid) else {
                        row.fail(Finding::blocker(
                            Code::HostMissing,
                            "the host was deleted meanwhile",
                            "find out by whom",
                        ));
                        continue;
                    };
                    row.detail = now.host.condition();
                    *errors = now.host.errors.min(*errors);
                    match row.change.as_ref().and_then(|change| secrets.get(&change.secret_name)) {
                        Some(secret) if is_done(now, secret) => {
                            row.status = if subject.is_new() { Status::Onboarded } else { Status::Updated };
                            row.detail = now.host.state.to_string();
                        }
                        Some(secret) if has_failed(now, secret, *errors) => row.fail(Finding::blocker(
                            Code::HostError,
                            now.host.condition(),
                            "check that the control plane can reach the BMC and trusts its certificate \
                             (or pass --bmc-insecure), then run this again",
                        )),
                        Some(_) | None => {}
                    }
                }
            }
        }
        waiting.retain(|(row, ..)| row.status == Status::Planned);
        if start.elapsed() >= timeout {
            for (row, ..) in waiting.drain(..) {
                let evidence = format!(
                    "Metal3 has not accepted the login after {}: {}",
                    span(timeout),
                    row.detail
                );
                let next = "run this again to wait longer; `oc get co baremetal` shows whether Metal3 works";
                row.fail(Finding::blocker(Code::TimedOut, evidence, next));
            }
        }
        let Some((first, ..)) = waiting.first() else {
            break;
        };
        if reminded.elapsed() >= REMINDER {
            reminded = Instant::now();
            service.tell(format!(
                "{:>6}  {} to go; {}",
                span(start.elapsed()),
                waiting.len(),
                first.detail
            ));
        }
        // A large cluster is polled less often.
        tokio::time::sleep(POLL.max(asked.elapsed())).await;
    }
}
