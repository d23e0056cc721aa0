//! Onboarding with no Metal3: reads and writes the Secrets that hold each node's server.

use super::report::{Row, Status};
use super::write::retried;
use crate::adapter::{ApiError, Cluster, Query};
use crate::domain::iso::stored_server;
use crate::domain::objects::HOSTS_NAMESPACE;
use crate::journal::Store;
use crate::model::{Code, Finding, Kind, Server};
use crate::workflow::onboard::SecretWrite;

pub async fn read(cluster: &Cluster) -> Result<Vec<Server>, ApiError> {
    let query =
        Query::all(Kind::Secret, HOSTS_NAMESPACE).fields(format!("type={}", stored_server::TYPE));
    Ok(cluster
        .list(&query, stored_server::row)
        .await?
        .into_iter()
        .flatten()
        .collect())
}

/// Makes each planned host a Secret instead.
pub fn plan(rows: &mut [Row], stored: &[Server]) {
    for row in rows {
        if let Some(mut change) = row.change.take() {
            change.warnings = std::mem::take(&mut row.findings);
            let earlier = stored.iter().find(|own| own.name.as_str() == row.name);
            *row = Row::planned(&row.name, change.into_stored(&row.name, earlier));
            if row.status == Status::Planned && earlier.is_some() {
                row.detail = "new settings".into();
            }
        }
    }
}

pub async fn write(cluster: &Cluster, rows: &mut [Row]) {
    let store = Store(cluster.clone());
    for row in rows.iter_mut().filter(|row| row.status == Status::Planned) {
        let Some(change) = row.change.clone() else {
            continue;
        };
        let written = retried(async || store.put(Kind::Secret, &change.secret).await).await;
        row.changed = !written.as_ref().is_err_and(ApiError::is_final);
        match (written, change.secret_write) {
            (Ok(_), Some(SecretWrite::Create)) => {
                (row.status, row.detail) = (Status::Onboarded, "stored".into())
            }
            (Ok(_), _) => (row.status, row.detail) = (Status::Updated, "stored".into()),
            (Err(error), _) => {
                let evidence = format!(
                    "the Secret {} could not be written: {error}",
                    change.secret_name
                );
                row.fail(Finding::blocker(
                    Code::WriteRejected,
                    evidence,
                    "correct that, and run this again",
                ));
            }
        }
    }
}
