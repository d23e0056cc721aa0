//! Random values that make a snapshot as large as a busy cluster's.

use super::membership::client;
use crate::{pki, reconcile::pause, world::Lab};
use anyhow::{Result, anyhow};
use futures::future::join_all;

/// Small, since each member keeps its last 15,000 writes in memory.
const VALUE: usize = 32_000;
const AT_ONCE: usize = 32;

pub async fn fill(lab: Lab, bytes: i64) -> Result<()> {
    let mut values = vec![0; VALUE * AT_ONCE];
    while client(lab)?.status().await?.db_size() < bytes {
        aws_lc_rs::rand::fill(&mut values).map_err(|_| anyhow!("no random bytes"))?;
        let client = client(lab)?;
        let puts = values.chunks(VALUE).map(async |value| {
            let key = format!("/ballast/{}", pki::uuid());
            client.kv_client().put(key, value, None).await
        });
        // The load can cause an election, which loses writes.
        if join_all(puts).await.iter().any(Result::is_err) {
            pause(500).await;
        }
    }
    Ok(())
}
