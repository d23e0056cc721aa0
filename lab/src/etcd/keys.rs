//! The API server's keys, read and written without it.

use super::{briefly, connect_to, membership};
use crate::{control_plane::Site, reconcile::pause, world::Lab};
use anyhow::Result;
use etcd_client::{Client, GetOptions, Txn, TxnOp};
use std::time::{Duration, Instant};

pub const PREFIX: &str = "/kubernetes.io";
/// etcd takes 128 writes and 1.5 MB in one request.
const AT_ONCE: usize = 16;

/// Keys without the prefix, and their values.
pub type Entries = Vec<(String, Vec<u8>)>;

async fn client(lab: Lab, site: Site) -> Result<Client> {
    match site == Site::Hub || !lab.options.has_stacked_etcd() {
        true => connect_to(site.socket()).await,
        false => membership::client(lab),
    }
}

/// Waits for etcd to have a leader, as it may have just started.
pub async fn write(lab: Lab, site: Site, entries: Entries) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(120);
    for some in entries.chunks(AT_ONCE) {
        let put =
            |(key, value): &(_, Vec<_>)| TxnOp::put(format!("{PREFIX}/{key}"), &**value, None);
        let all = Txn::new().and_then(Vec::from_iter(some.iter().map(put)));
        while let Err(error) =
            async { briefly(client(lab, site).await?.txn(all.clone())).await }.await
        {
            if Instant::now() > deadline {
                return Err(error);
            }
            pause(100).await;
        }
    }
    Ok(())
}

/// Everything whose key begins with `start`.
pub async fn read(lab: Lab, start: &str) -> Result<Entries> {
    let below = Some(GetOptions::new().with_prefix());
    let reply = briefly(
        client(lab, Site::Cluster)
            .await?
            .get(format!("{PREFIX}/{start}"), below),
    )
    .await?;
    let entry = |pair: &etcd_client::KeyValue| {
        let key = &pair.key_str()?[PREFIX.len() + 1..];
        Ok((key.into(), pair.value().into()))
    };
    reply.kvs().iter().map(entry).collect()
}
