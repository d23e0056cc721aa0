//! Asks each host's node for its root disk and network settings, and adds them to its row.

use futures::future::OptionFuture;
use futures::{StreamExt, stream};

use super::report::{Row, Status};
use crate::adapter::Cluster;
use crate::model::Server;
use crate::workflow::onboard::Fleet;

const NODES_AT_ONCE: usize = 16;

async fn add_to(cluster: &Cluster, fleet: &Fleet, row: &mut Row, servers: &[Server]) {
    let subject = fleet
        .find(&row.name)
        .filter(|subject| fleet.has_to_record(subject));
    let (Some(subject), Some(mut change)) = (subject, row.change.clone()) else {
        return;
    };
    let node = subject.node.as_ref().filter(|node| node.ready);
    let report = OptionFuture::from(node.map(|node| cluster.node_report(node))).await;
    let is_own = |server: &&Server| {
        fleet
            .find(server.name.as_str())
            .is_some_and(|own| own.name() == subject.name())
    };
    // The row has the change's warnings, and may have more.
    change.warnings = std::mem::take(&mut row.findings);
    fleet.record(
        subject,
        &mut change,
        servers.iter().find(is_own),
        report.as_ref(),
    );
    *row = Row::planned(subject.name(), change);
}

/// With `everyone`, hosts whose BMC needs nothing get a row too, if they have something to record.
pub async fn record(
    cluster: &Cluster,
    fleet: &Fleet,
    rows: &mut Vec<Row>,
    servers: &[Server],
    everyone: bool,
) {
    let others = fleet
        .subjects
        .iter()
        .filter(|subject| everyone && rows.iter().all(|row| row.name != subject.name()));
    let mut others: Vec<_> = others
        .filter_map(|subject| Some(Row::planned(subject.name(), fleet.unchanged(subject)?)))
        .collect();
    let all = stream::iter(rows.iter_mut().chain(&mut others));
    all.for_each_concurrent(NODES_AT_ONCE, |row| add_to(cluster, fleet, row, servers))
        .await;
    rows.extend(
        others
            .into_iter()
            .filter(|row| row.status == Status::Planned),
    );
}
