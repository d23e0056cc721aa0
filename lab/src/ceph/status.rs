//! Ceph's health, the harm that can be done to it, and how Rook shows it (rook,
//! `cluster/cephstatus.go` and `disruption/clusterdisruption/osd.go`).

use super::{daemons::budget, state::*};
use crate::{
    api,
    object::*,
    server::{Os, Power},
    world::Lab,
};
use anyhow::Result;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Map, Value, json};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// Whether a daemon on this node went down by a fault, and not by what someone did.
fn by_fault(lab: Lab, hostname: &str) -> bool {
    lab.servers
        .iter()
        .filter(|server| {
            server
                .install()
                .is_some_and(|install| install.node == hostname)
        })
        .any(|server| {
            let crashed = {
                let state = server.state();
                state.os != Os::Running && state.power == Power::On
            };
            let ceph = &lab.memory().ceph;
            crashed || ceph.crashing.contains(&server.name) || ceph.flapping.contains(&server.name)
        })
}

pub fn observe(lab: Lab) {
    let State {
        mut osds,
        mut mons,
        mut unclean,
        quirks,
        flapping,
        ..
    } = lab.memory().ceph.clone();
    for osd in &mut osds {
        let up =
            works(lab, "ceph.rook.io/pvc", &osd.claim) && !flapping.contains(&osd.disk.server.name);
        let was_up = std::mem::replace(&mut osd.up, up);
        if was_up && !osd.up {
            if unclean.as_ref().is_some_and(|(rack, _)| *rack != osd.rack)
                && !by_fault(lab, &osd.hostname)
            {
                lab.harm(format!(
                    "OSD {} was stopped while another failure domain had not recovered",
                    osd.id
                ));
            }
            unclean = Some((unclean.map_or(osd.rack.clone(), |(rack, _)| rack), None));
        }
    }
    if let Some((_, since)) = &mut unclean {
        *since = Some(since.unwrap_or_else(Instant::now)).filter(|_| {
            osds.len() == usize::from(wanted_osds(lab)) && osds.iter().all(|osd| osd.up)
        });
    }
    let recovery = Duration::from_secs(if quirks.contains(&Quirk::SlowRecovery) {
        60
    } else {
        4
    });
    unclean.take_if(|(_, since)| since.is_some_and(|since| since.elapsed() > recovery));
    let was_whole = mons.iter().all(|mon| mon.down_since.is_none());
    for mon in &mut mons {
        let up = works(lab, "mon", &mon.name.to_string());
        if !up
            && mon.down_since.is_none()
            && !was_whole
            && lab.memory().ready
            && !by_fault(lab, &mon.hostname)
        {
            lab.harm(format!(
                "the mons lost their quorum as mon {} was stopped",
                mon.name
            ));
        }
        mon.down_since = (!up).then(|| mon.down_since.unwrap_or_else(Instant::now));
    }
    let ceph = &mut lab.memory().ceph;
    (ceph.osds, ceph.mons, ceph.unclean) = (osds, mons, unclean);
}

fn health(lab: Lab, ceph: &State) -> Value {
    let up = || ceph.osds.iter().filter(|osd| osd.up);
    let down = usize::from(wanted_osds(lab)) - up().count();
    let is_whole = |rack: &&String| {
        up().filter(|osd| osd.rack == **rack).count() == usize::from(lab.options.osds)
    };
    let whole_racks = BTreeSet::from_iter(up().map(|osd| &osd.rack).filter(is_whole)).len();
    let recovered = ceph
        .unclean
        .as_ref()
        .and_then(|(_, since)| *since)
        .map_or(0, |since| since.elapsed().as_secs());
    let codes = [
        (
            ceph.osds.iter().any(|osd| !osd.up),
            "OSD_DOWN",
            format!("{down} osds down"),
        ),
        (
            ceph.mons.iter().any(|mon| mon.down_since.is_some()),
            "MON_DOWN",
            "1/3 mons down".into(),
        ),
        (
            ceph.unclean.is_some(),
            "PG_DEGRADED",
            format!(
                "Degraded data redundancy: {}/900 objects degraded",
                300 / (recovered + 1)
            ),
        ),
        (
            whole_racks < 2 || (down > 0 && has_single_copies(lab)),
            "PG_AVAILABILITY",
            "Reduced data availability: 96 pgs inactive".into(),
        ),
    ];
    let details: Map<_, _> = codes
        .into_iter()
        .filter(|(stands, ..)| *stands)
        .map(|(_, code, message)| {
            (
                code.into(),
                json!({"severity": "HEALTH_WARN", "message": message}),
            )
        })
        .collect();
    json!({"health": if details.is_empty() { "HEALTH_OK" } else { "HEALTH_WARN" }, "details": details, "lastChecked": now()})
}

async fn keep_budgets(lab: Lab, ceph: &State) -> Result<()> {
    let wanted: Vec<_> = match &ceph.unclean {
        None => vec![budget("rook-ceph-osd", json!({"app": "rook-ceph-osd"}), 1)],
        Some((drained, _)) => {
            let others = BTreeSet::from_iter(ceph.osds.iter().map(|osd| &osd.rack))
                .into_iter()
                .filter(|rack| *rack != drained);
            others
                .map(|rack| {
                    budget(
                        &format!("rook-ceph-osd-rack-{rack}"),
                        json!({"topology-location-rack": rack}),
                        0,
                    )
                })
                .collect()
        }
    };
    for stale in lab.api.store.all(api::BUDGET).iter().filter(|own| {
        own.name().starts_with("rook-ceph-osd") && wanted.iter().all(|new| new.name() != own.name())
    }) {
        lab.api.delete(api::BUDGET, stale).await?;
    }
    for missing in wanted.iter().filter(|new| {
        lab.api
            .store
            .get(api::BUDGET, NAMESPACE, new.name())
            .is_none()
    }) {
        lab.api.create(api::BUDGET, missing).await?;
    }
    Ok(())
}

/// Ceph is asked once a second, where Rook asks once a minute.
pub async fn publish(lab: Lab) -> Result<()> {
    let ceph = lab.memory().ceph.clone();
    for cluster in lab.api.store.all(CLUSTER) {
        let mut status = cluster.at("status.ceph").clone();
        if !ceph.quirks.contains(&Quirk::Frozen) && status.age("lastChecked") >= 1 {
            status = health(lab, &ceph);
        } else if ceph.quirks.contains(&Quirk::Frozen) && status.age("lastChecked") < 600 {
            status["lastChecked"] = json!(
                (Timestamp::now() - SignedDuration::from_secs(601))
                    .strftime("%Y-%m-%dT%H:%M:%SZ")
                    .to_string()
            );
        }
        lab.api
            .set_status(CLUSTER, &cluster, json!({"ceph": status}))
            .await?;
    }
    if ceph.quirks.contains(&Quirk::Frozen) {
        return Ok(());
    }
    for cluster in lab
        .api
        .store
        .all(STORAGE_CLUSTER)
        .iter()
        .filter(|cluster| !cluster.has("status.failureDomain"))
    {
        lab.api
            .set_status(
                STORAGE_CLUSTER,
                cluster,
                json!({"failureDomain": "rack", "failureDomainKey": RACK}),
            )
            .await?;
    }
    keep_budgets(lab, &ceph).await?;
    let mut places: Map<_, _> = ceph
        .mons
        .iter()
        .map(|mon| {
            (
                mon.name.into(),
                json!({"Name": mon.hostname, "Hostname": mon.hostname, "Address": mon.address}),
            )
        })
        .collect();
    // The restore edits only `data` (kubectl-rook-ceph, `pkg/mons/restore_quorum.go`).
    for (name, mon) in ["y", "z"]
        .into_iter()
        .zip(&ceph.mons)
        .filter(|_| ceph.quirks.contains(&Quirk::Restored))
    {
        places.insert(
            name.into(),
            json!({"Name": mon.hostname, "Hostname": mon.hostname}),
        );
    }
    let endpoints = Vec::from_iter(
        ceph.mons
            .iter()
            .map(|mon| format!("{}=127.30.0.{}:3300", mon.name, mon.name as u8)),
    );
    let out: Vec<_> = ceph
        .mons
        .iter()
        .filter(|mon| mon.down_since.is_some())
        .map(|mon| mon.name.to_string())
        .collect();
    let maps = json!({
        "rook-ceph-mon-endpoints": {"data": endpoints.join(","), "mapping": json!({"node": places}).to_string(), "outOfQuorum": out.join(",")},
        "rook-ceph-pdbstatemap": {"draining-failure-domain": ceph.unclean.as_ref().map_or("", |(rack, _)| rack)},
    });
    for (name, data) in entries(&maps).filter(|(name, data)| ceph.published[name] != **data) {
        lab.api
            .apply(
                api::CONFIG_MAP,
                &api::CONFIG_MAP.object(NAMESPACE, name, json!({"data": data})),
            )
            .await?;
    }
    lab.memory().ceph.published = maps;
    Ok(())
}
