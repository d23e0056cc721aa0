//! Longhorn's replicas, which live on the root disk (longhorn-manager, `types/types.go`).

use super::*;
use crate::object::now;

pub const REPLICA: Kind = api::kind("longhorn.io/v1beta2", "Replica", "replicas");

pub fn objects(lab: Lab) -> Vec<(Kind, Value)> {
    let mut all = Vec::new();
    for owner in workers(lab) {
        let first = workers(lab).next().filter(|first| first.name != owner.name);
        for holder in first.into_iter().chain([owner]) {
            holder.state().data.insert(claim_of(owner), ROOT_DISK);
            let body = json!({
                "spec": {"volumeName": format!("pv-{}", owner.name), "nodeID": holder.node, "active": true, "healthyAt": now(), "failedAt": ""},
                "status": {"currentState": "running"},
            });
            all.push(object(
                REPLICA,
                NAMESPACE,
                &format!("pv-{}-r-{}", owner.name, holder.name),
                body,
            ));
        }
    }
    all
}

/// A replica fails when its node stops. The lab never rebuilds one.
pub async fn fail_replicas(lab: Lab) -> Result<()> {
    for replica in lab.api.store.all(REPLICA) {
        if replica.text("spec.failedAt").is_empty()
            && lab.running(replica.text("spec.nodeID")).is_none()
        {
            let fail = |new: &mut Value| {
                (new["spec"]["failedAt"], new["status"]["currentState"]) =
                    (json!(now()), json!("unknown"))
            };
            lab.api.edit(REPLICA, &replica, fail).await?;
        }
    }
    Ok(())
}
