//! Creates the Provisioning, waits for Metal3, and creates the hosts that are only planned.

use std::time::Duration;

use serde_json::Value;

use super::report::{Row, Status};
use super::write::{create, retried};
use crate::adapter::{ApiError, Cluster, Query, retry, viewed};
use crate::domain::host::registration::registration;
use crate::domain::objects::{HOSTS_NAMESPACE, provisioning};
use crate::model::{Code, Finding, Kind, span};
use crate::service::context::Service;
use crate::workflow::onboard::Fleet;

/// Says whether Metal3 runs. `row` is the Provisioning's, which is created if that is planned.
pub async fn start(service: &Service, row: &mut Row, timeout: Duration) -> bool {
    let cluster = &service.cluster;
    if row.status == Status::Planned {
        let created =
            retried(async || create(cluster, Kind::Provisioning, &provisioning::manifest()).await)
                .await;
        row.changed = created.as_ref().err().is_none_or(ApiError::is_outage);
        if let Err(error) = created {
            row.fail(Finding::blocker(
                Code::WriteRejected,
                error.to_string(),
                "fix that, then run this again",
            ));
            return false;
        }
        service.tell("Waiting for Metal3 to start...");
    }
    let deployments =
        Query::all(Kind::Deployment, HOSTS_NAMESPACE).labels(provisioning::DEPLOYMENTS);
    let runs = async || {
        let read = tokio::try_join!(
            cluster.get(Kind::Provisioning, "", provisioning::NAME),
            cluster.list(&deployments, Value::clone)
        );
        let (own, deployments) = read.map_err(|error| error.to_string())?;
        provisioning::not_running(
            &own.ok_or("the Provisioning has been deleted")?,
            &deployments,
        )
        .map_or(Ok(()), Err)
    };
    let started = retry(timeout, |_| true, &drop, runs).await;
    match &started {
        Ok(()) => (row.status, row.detail) = (Status::Onboarded, "Metal3 runs".into()),
        Err(why) => row.fail(Finding::blocker(
            Code::TimedOut,
            format!("Metal3 has not started after {}: {why}", span(timeout)),
            "look at `oc -n openshift-machine-api get pods`, and run this again to wait longer",
        )),
    }
    started.is_ok()
}

pub async fn create_hosts(cluster: &Cluster, fleet: &mut Fleet, rows: &mut [Row]) {
    for row in rows.iter_mut().filter(|row| row.status == Status::Planned) {
        let Some((manifest, change)) = row
            .change
            .as_mut()
            .and_then(|change| Some((change.host.clone()?, change)))
        else {
            continue;
        };
        // Metal3's webhook answers a little after its Deployment is available.
        let made = async || {
            viewed(
                Kind::BareMetalHost,
                &create(cluster, Kind::BareMetalHost, &manifest).await?,
                registration,
            )
        };
        let made = retry(Duration::from_secs(30), ApiError::is_outage, &drop, made).await;
        row.changed = made.as_ref().err().is_none_or(ApiError::is_outage);
        match made {
            Ok(made) => fleet.adopt(made, change),
            Err(error) => row.fail(Finding::blocker(
                Code::WriteRejected,
                format!("its host was not created: {error}"),
                "fix that, then run this again",
            )),
        }
    }
}
