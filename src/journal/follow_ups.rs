//! Stores each piece of work that is left for a person, in a ConfigMap of its own.

use serde_json::{Value, json};

use super::store::{RECORD, Store, records};
use crate::adapter::ApiError;
use crate::domain::objects::Raw;
use crate::model::{FollowUp, Journal, Kind, Target, short, sorted};
use crate::run::follow_ups::{left_by, settles};

const LEFT_TO_DO: &str = "left-to-do";
const KEY: &str = "item.json";

impl Store {
    /// Leaves out one that this release cannot read. The run's own record has it too.
    pub async fn follow_ups(&self) -> Result<Vec<(Target, FollowUp)>, ApiError> {
        let read = |raw: &Value| {
            let item = serde_json::from_str(raw["data"][KEY].as_str()?).ok()?;
            Some((raw.meta().target(Kind::ConfigMap), item))
        };
        let query = records(self.0.home().await?, Kind::ConfigMap, LEFT_TO_DO);
        Ok(self
            .0
            .list(&query, read)
            .await?
            .into_iter()
            .flatten()
            .collect())
    }

    /// Deletes what the run has done, and stores what it leaves.
    pub(super) async fn file_follow_ups(&self, over: &Journal) -> Result<(), ApiError> {
        for (object, _) in self
            .follow_ups()
            .await?
            .iter()
            .filter(|(_, earlier)| settles(over, earlier))
        {
            self.0.delete(object, None).await?;
        }
        for item in left_by(over) {
            let digest = crate::adapter::backup::sha256(
                format!(
                    "{} {:?}",
                    item.node,
                    item.bmc.as_ref().map(ToString::to_string)
                )
                .as_bytes(),
            );
            let object = json!({
                "apiVersion": "v1", "kind": "ConfigMap",
                "metadata": {
                    "name": format!("replace-node-{}-{:.63}-{digest:.8}", item.kind, short(item.node.as_str())), "namespace": self.0.home().await?,
                    "labels": {"app.kubernetes.io/managed-by": "replace-node", RECORD: LEFT_TO_DO},
                },
                "data": {KEY: sorted(&item).to_string()},
            });
            self.put(Kind::ConfigMap, &object).await?;
        }
        Ok(())
    }
}
