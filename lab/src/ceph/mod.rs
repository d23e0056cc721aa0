//! ODF on three nodes: Ceph, Rook and the Local Storage Operator, played from their source.

mod daemons;
mod disks;
mod removal;
mod seed;
mod state;
mod status;

pub use self::{
    disks::wipe_all,
    seed::objects,
    state::{Quirk, State, WATCHED, may_run},
};
use crate::{reconcile, world::Lab};

pub fn start(lab: Lab) {
    reconcile::whole(lab, "ceph", |lab| async move {
        status::observe(lab);
        disks::erase(lab).await?;
        disks::offer(lab).await?;
        removal::run_job(lab).await?;
        if state::operator_runs(lab) || !lab.memory().ready {
            daemons::reconcile(lab).await?;
            status::publish(lab).await?;
        }
        Ok(())
    });
}

pub fn is_healthy(lab: Lab) -> bool {
    lab.api
        .store
        .all(state::CLUSTER)
        .iter()
        .any(|cluster| cluster["status"]["ceph"]["health"] == "HEALTH_OK")
}
