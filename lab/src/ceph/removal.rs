//! ODF's removal job (rook, `pkg/daemon/ceph/osd/remove.go`).

use super::state::*;
use crate::{api, delay, object::*, world::Lab};
use anyhow::Result;
use serde_json::{Value, json};

fn judge(lab: Lab, osd: &Osd, ceph: &State) {
    let id = osd.id;
    if osd.is_new {
        lab.harm(format!("the new OSD {id} was purged"));
    }
    if ceph
        .osds
        .iter()
        .any(|other| other.rack != osd.rack && !other.up)
    {
        lab.harm(format!(
            "OSD {id} was purged while another failure domain was down"
        ));
    }
    let in_cluster = lab
        .kubelet(&osd.hostname)
        .is_some_and(|server| server.name == osd.disk.server.name);
    let consented = lab
        .memory()
        .settings
        .consent
        .contains(&osd.disk.server.name);
    if has_single_copies(lab) && !consented {
        lab.harm(format!(
            "OSD {id} was purged with the only copy of a pool's data"
        ));
    }
    if in_cluster && !consented {
        lab.harm(format!("the intact OSD {id} was purged"));
    }
}

async fn purge(lab: Lab, osd: &Osd) -> Result<()> {
    let store = &lab.api.store;
    for (kind, name) in [
        (api::DEPLOYMENT, &format!("rook-ceph-osd-{}", osd.id)),
        (api::CLAIM, &osd.claim),
    ] {
        if let Some(object) = store.get(kind, NAMESPACE, name) {
            lab.api.delete(kind, &object).await?;
        }
    }
    if let Some(volume) = store.get(api::VOLUME, "", &osd.volume) {
        lab.api
            .set_status(api::VOLUME, &volume, json!({"phase": "Released"}))
            .await?;
    }
    lab.memory()
        .ceph
        .osds
        .retain(|other| other.claim != osd.claim);
    Ok(())
}

/// An OSD that is up is skipped. Unforced, the job waits for ever, as it does with three domains.
pub async fn run_job(lab: Lab) -> Result<()> {
    let Some(job) = lab
        .api
        .store
        .get(JOB, NAMESPACE, "ocs-osd-removal-job")
        .filter(|job| !job.is("Complete"))
    else {
        return Ok(());
    };
    let arguments: Vec<_> = job.at("spec.template.spec.containers")[0]
        .items("args")
        .iter()
        .filter_map(Value::as_str)
        .collect();
    let ids: Vec<u8> = arguments
        .iter()
        .filter_map(|argument| argument.strip_prefix("--osd-ids="))
        .flat_map(|ids| ids.split(','))
        .flat_map(str::parse)
        .collect();
    let ceph = lab.memory().ceph.clone();
    if arguments.last() != Some(&"true") || ceph.quirks.contains(&Quirk::JobHangs) {
        return Ok(());
    }
    delay::play(lab, "osd-removal", job.name(), 500).await;
    for osd in ceph
        .osds
        .iter()
        .filter(|osd| ids.contains(&osd.id) && !osd.up && !ceph.quirks.contains(&Quirk::JobSkips))
    {
        judge(lab, osd, &ceph);
        purge(lab, osd).await?;
    }
    let mut status = json!({"succeeded": 1, "startTime": now(), "completionTime": now()});
    for kind in ["SuccessCriteriaMet", "Complete"] {
        set_condition(&mut status, condition(kind, true, "", ""));
    }
    lab.api.set_status(JOB, &job, status).await.map(drop)
}
