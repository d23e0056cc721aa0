//! The cluster's objects in one master's etcd, read and written with no API server.

use std::path::Path;
use std::process::Stdio;

use etcd_client::{Client, GetOptions, Txn, TxnOp};
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;

use super::etcd_file::read_file;
use super::master::{COPY_DEADLINE, MasterAccess};
use super::ssh::as_root;
use crate::domain::recovery::encryption::Keys;
use crate::domain::recovery::on_master::{self, KEY_SEPARATOR};
use crate::domain::recovery::stored::{self, Data};
use crate::model::{Kind, RunId, minutes};

/// The most by which a revision is raised. That takes about half an hour.
const LARGEST_RAISE: i64 = 3_000_000;

/// From the member's own copy, which takes no quorum.
async fn read_member(client: &mut Client) -> Result<Data, etcd_client::Error> {
    let (mut keys, mut data) = (
        client.kv_client().max_decoding_message_size(1 << 30),
        Data::default(),
    );
    let below = || GetOptions::new().with_serializable().with_prefix();
    let names = keys
        .get(
            stored::key(Kind::ConfigMap, "", ""),
            Some(below().with_keys_only()),
        )
        .await?;
    let mons = names
        .kvs()
        .iter()
        .flat_map(|pair| pair.key_str())
        .filter(|path| stored::is_mon_list(path));
    for prefix in stored::prefixes().iter().map(String::as_str).chain(mons) {
        let found = keys.get(prefix, Some(below())).await?;
        data.revision = found.header().map_or(0, |header| header.revision());
        data.values.extend(
            found
                .kvs()
                .iter()
                .filter_map(|pair| Some((pair.key_str().ok()?.into(), pair.value().into()))),
        );
    }
    Ok(data)
}

impl MasterAccess {
    /// The keys that its API server uses, and those of every revision on its disk.
    pub async fn keys(&self) -> Result<(Keys, Keys), String> {
        let text = self
            .as_root("read the encryption keys", &on_master::encryption_keys())
            .await?;
        let (own, all) = text
            .split_once(KEY_SEPARATOR)
            .ok_or("its answer was cut short")?;
        Ok((Keys::read(own), Keys::read(all)))
    }

    pub async fn data_of_member(&self) -> Result<Data, String> {
        self.call_within(minutes(2), "Range", read_member).await
    }

    /// For a member that does not answer. The copy has no name, and lies in or above `folder`.
    pub async fn data_on_disk(&self, folder: &Path) -> Result<Data, String> {
        let local = |error: std::io::Error| {
            format!(
                "its database cannot be copied to {}: {error}",
                folder.display()
            )
        };
        let existing = folder
            .ancestors()
            .find(|path| path.is_dir())
            .unwrap_or(Path::new("."));
        let copy = tempfile::tempfile_in(existing).map_err(local)?;
        let streams = (Stdio::null(), copy.try_clone().map_err(local)?.into());
        let copied = self
            .ssh
            .run(
                ("copy etcd's database", &as_root(&on_master::database())),
                streams,
                COPY_DEADLINE,
            )
            .await;
        copied.map_err(|error| error.to_string())?;
        read_file(&copy)
    }

    pub async fn leave_today(&self, run: &RunId, data: &Data) -> Result<(), String> {
        self.send(
            "save today's objects",
            &on_master::leave_today(run),
            &data.encode_to_vec(),
        )
        .await
    }

    pub async fn today(&self, run: &RunId) -> Result<Data, String> {
        let line = as_root(&on_master::read_today(run));
        let read = self
            .ssh
            .run(
                ("read today's objects", &line),
                (Stdio::null(), Stdio::piped()),
                minutes(5),
            )
            .await;
        Data::decode(&read.map_err(|error| error.to_string())?[..])
            .map_err(|error| error.to_string())
    }

    /// Stores each value, and deletes each key that has none.
    pub async fn write(
        &self,
        changes: impl IntoIterator<Item = (&String, &Option<Vec<u8>>)>,
    ) -> Result<(), String> {
        let change = |(path, value): (&String, &Option<Vec<u8>>)| match value {
            Some(value) => TxnOp::put(path.as_str(), value.clone(), None),
            None => TxnOp::delete(path.as_str(), None),
        };
        let changes = Vec::from_iter(changes.into_iter().map(change));
        let write = async |client: &mut Client| {
            let each = stream::iter(changes).map(|change| {
                let mut keys = client.kv_client();
                async move { keys.txn(Txn::new().and_then([change])).await.map(drop) }
            });
            each.buffer_unordered(16).try_collect::<()>().await
        };
        self.call_within(minutes(10), "Txn", write).await
    }

    /// Where OpenShift's script has not raised the revision past `before`, writes until it is, and
    /// compacts. Programs that watch the API then read everything again. Gives the revision.
    pub async fn raise_revision(&self, before: i64) -> Result<i64, String> {
        const SCRATCH: &str = "/replace-node/revision";
        let raise = async |client: &mut Client| {
            let revision = |header: Option<&etcd_client::ResponseHeader>| {
                header.map_or(0, |header| header.revision())
            };
            let now = revision(client.get(SCRATCH, None).await?.header());
            if !(0..=LARGEST_RAISE).contains(&before.saturating_sub(now)) {
                return Ok(now);
            }
            let puts = stream::iter(now..=before).map(|_| {
                let mut keys = client.kv_client();
                async move { keys.put(SCRATCH, "", None).await.map(drop) }
            });
            puts.buffer_unordered(128).try_collect::<()>().await?;
            let raised = revision(client.delete(SCRATCH, None).await?.header());
            client.compact(raised, None).await.map(|_| raised)
        };
        self.call_within(minutes(25), "Put", raise).await
    }
}
