//! Records that belong to no open run: old audit records, and the note of the last backup.

use std::time::Duration;

use serde_json::json;

use super::store::{RECORD, Store, records};
use crate::adapter::ApiError;
use crate::domain::objects::Raw;
use crate::model::{BackupRecord, Kind, Meta, Time, minutes};

/// An audit record is deleted only when it is beyond both limits.
const RECORDS_KEPT: usize = 100;
const KEPT_FOR: Duration = minutes(90 * 24 * 60);

/// The value of the record label on the note of the last backup.
pub const LAST_BACKUP: &str = "backup";

fn expired(mut records: Vec<Meta>, now: Time) -> Vec<Meta> {
    records.sort_by_key(|record| std::cmp::Reverse(record.created));
    let older = records.into_iter().skip(RECORDS_KEPT);
    older
        .filter(|record| now.since(record.created) > KEPT_FOR)
        .collect()
}

impl Store {
    pub async fn prune(&self) -> Result<(), ApiError> {
        let query = records(self.0.home().await?, Kind::ConfigMap, "audit").metadata_only();
        for record in expired(self.0.list(&query, Raw::meta).await?, self.0.now()) {
            self.0.delete(&record.target(Kind::ConfigMap), None).await?;
        }
        Ok(())
    }

    /// Tells the agent's metrics of a backup that is no part of a run.
    pub async fn note_backup(&self, backup: &BackupRecord) -> Result<(), ApiError> {
        let note = json!({
            "apiVersion": "v1", "kind": "ConfigMap",
            "metadata": {
                "name": "replace-node-last-backup", "namespace": self.0.home().await?,
                "labels": {"app.kubernetes.io/managed-by": "replace-node", RECORD: LAST_BACKUP},
            },
            "data": {"taken": backup.taken, "machine": backup.machine, "folder": backup.folder},
        });
        self.put(Kind::ConfigMap, &note).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_goes_only_when_it_is_old_and_not_among_the_newest() {
        const DAY: i64 = 86_400;
        let going = |ages: Vec<i64>| {
            let record = |days: i64| Meta {
                created: Time(-days * DAY),
                ..Meta::default()
            };
            let gone = expired(ages.into_iter().map(record).collect(), Time(0));
            gone.iter()
                .map(|record| -record.created.0 / DAY)
                .collect::<Vec<_>>()
        };
        assert_eq!(going((0..=101).rev().collect()), [100, 101]);
        assert_eq!(going(vec![1000; 100]), [0i64; 0]);
        assert_eq!(going([vec![90; 300], vec![91]].concat()), [91]);
    }
}
