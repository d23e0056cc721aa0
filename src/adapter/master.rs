//! One master with no API: its system over SSH, and its etcd member through that.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use etcd_client::{Channel, Client};
use hyper_util::rt::TokioIo;
use itertools::Itertools;
use tokio::time::timeout;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use super::api_error::explain;
use super::backup::{self, BackupError};
use super::etcd::{PORT, describe, endpoint};
use super::log::Call;
use super::ssh::{Ssh, SshError, as_root};
use crate::domain::recovery::{master_report, on_master};
use crate::model::{
    BackupOrigin, Master, MemberStatus, PlannedBackup, Reach, RunId, SshOptions, Time, minutes,
    quoted,
};

/// A member that was restarted with no quorum accepts a connection, and never answers.
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const CALL_DEADLINE: Duration = Duration::from_secs(5);
/// SSH's own keep-alive ends a copy that has stalled.
pub(super) const COPY_DEADLINE: Duration = minutes(120);

pub async fn inspect(ssh: &Ssh, run: &RunId) -> Reach {
    match ssh
        .text("look at etcd", &as_root(&on_master::inspection(run)))
        .await
    {
        Ok(output) => master_report::report(&output)
            .map_or_else(Reach::Barred, |report| Reach::Up(Box::new(report))),
        Err(SshError::Silent(why)) => Reach::Silent(why),
        Err(SshError::Failed(why)) => Reach::Barred(why),
    }
}

pub struct MasterAccess {
    pub master: Master,
    pub ssh: Ssh,
    client: RefCell<Option<Client>>,
}

impl MasterAccess {
    pub fn new(master: &Master, options: &SshOptions) -> Self {
        let ssh = Ssh {
            options: options.clone(),
            destination: master.destination.clone(),
        };
        Self {
            master: master.clone(),
            ssh,
            client: RefCell::default(),
        }
    }

    pub async fn as_root(&self, what: &str, script: &str) -> Result<String, String> {
        self.ssh
            .text(what, &as_root(script))
            .await
            .map_err(|error| error.to_string())
    }

    /// Those of `addresses` that this master finds alive.
    pub async fn hears(&self, addresses: &[IpAddr]) -> Result<Vec<IpAddr>, SshError> {
        let output = self
            .ssh
            .text(
                "look for the silent masters",
                &on_master::greetings(addresses),
            )
            .await?;
        Ok(output.lines().flat_map(str::parse).collect())
    }

    async fn connect(&self) -> Result<Client, String> {
        let login = self
            .as_root(
                "read etcd's certificates",
                &on_master::etcd_login(&self.master.name),
            )
            .await?;
        let [authority, certificate, key] =
            login.split(on_master::SEPARATOR).collect::<Vec<_>>()[..]
        else {
            return Err("its certificates cannot be read".into());
        };
        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(authority))
            .identity(Identity::from_pem(certificate, key));
        let (ssh, target) = (
            self.ssh.clone(),
            SocketAddr::new(self.master.address, PORT).to_string(),
        );
        let forward =
            tower::service_fn(move |_| std::future::ready(ssh.forward(&target).map(TokioIo::new)));
        let endpoint = endpoint(self.master.address, &self.master.address.to_string(), &tls)?;
        let channel = timeout(CONNECT_DEADLINE, endpoint.connect_with_connector(forward)).await;
        let channel = channel
            .map_err(|error| error.to_string())?
            .map_err(|error| explain(&error))?;
        Client::from_channel(Channel::Tonic(channel), None)
            .await
            .map_err(|error| describe(&error))
    }

    /// Forgets the connection if the call fails.
    async fn call<T>(
        &self,
        what: &str,
        call: impl AsyncFnOnce(&mut Client) -> Result<T, etcd_client::Error>,
    ) -> Result<T, String> {
        self.call_within(CALL_DEADLINE, what, call).await
    }

    pub(super) async fn call_within<T>(
        &self,
        deadline: Duration,
        what: &str,
        call: impl AsyncFnOnce(&mut Client) -> Result<T, etcd_client::Error>,
    ) -> Result<T, String> {
        let logged = Call::new("etcd", format!("{what} on {}", self.master.name));
        let mut client = match self.client.take() {
            Some(client) => client,
            None => self.connect().await?,
        };
        let answer = timeout(deadline, call(&mut client))
            .await
            .map_err(|error| error.to_string())?;
        let answer = answer.map_err(|error| describe(&error))?;
        self.client.replace(Some(client));
        logged.ended("ok");
        Ok(answer)
    }

    pub async fn status(&self) -> Option<MemberStatus> {
        let status = self
            .call("Status", async |client| client.status().await)
            .await
            .ok()?;
        let read = self.call("Range", async |client| client.get("health", None).await);
        Some(MemberStatus {
            cluster_id: status.header()?.cluster_id(),
            index: status.raft_index(),
            revision: status.header()?.revision(),
            learner: status.is_learner(),
            serving: status.leader() != 0 && read.await.is_ok(),
        })
    }

    /// Runs `script` with `input` as its standard input.
    pub async fn send(&self, what: &str, script: &str, input: &[u8]) -> Result<(), String> {
        let mut file = tempfile::tempfile().map_err(|error| error.to_string())?;
        file.write_all(input)
            .and_then(|()| file.rewind())
            .map_err(|error| error.to_string())?;
        let sent = self
            .ssh
            .run(
                (what, &as_root(script)),
                (file.into(), Stdio::null()),
                COPY_DEADLINE,
            )
            .await;
        sent.map(drop).map_err(|error| error.to_string())
    }

    /// Saves a backup that a restore accepts. Only a member that still answers can give one.
    pub async fn back_up(
        &self,
        origin: &BackupOrigin,
        parent: &Path,
        now: Time,
    ) -> Result<PathBuf, BackupError> {
        // The folder is this run's own, so whatever is unfinished in it was left by a kill.
        for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
            if entry
                .file_name()
                .to_string_lossy()
                .starts_with(backup::UNFINISHED)
            {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        let snapshot = self.call("Snapshot", async |client| client.snapshot().await);
        let run = async |words: &[&str]| {
            let line = format!("sudo -n {}", words.iter().copied().map(quoted).join(" "));
            self.ssh
                .run(
                    (words[0], &line),
                    (Stdio::null(), Stdio::piped()),
                    minutes(5),
                )
                .await
                .map_err(|error| error.to_string())
        };
        let record = backup::save(
            (snapshot, run),
            async { Ok((origin.clone(), None)) },
            (self.master.name.clone(), now),
            &backup::Destination::plain(parent),
        )
        .await?;
        Ok(record.folder.into())
    }

    /// Saves the member's folder as it is. The inner error says why the master cannot read it.
    pub async fn copy_data(&self, parent: &Path) -> Result<Result<PathBuf, String>, BackupError> {
        let (part, path) = (
            parent.join(".partial"),
            parent.join(format!("member_{}.tar.gz", self.master.name)),
        );
        let disk = |error: std::io::Error| {
            BackupError::Disk(format!("cannot write {}: {error}", path.display()))
        };
        let file = backup::private_file(&part).map_err(disk)?;
        let streams = (Stdio::null(), file.try_clone().map_err(disk)?.into());
        let copied = self
            .ssh
            .run(
                ("copy etcd's data", &as_root(&on_master::data_archive())),
                streams,
                COPY_DEADLINE,
            )
            .await;
        match copied {
            Ok(_) => {}
            Err(SshError::Silent(why)) => return Err(BackupError::Source(why)),
            Err(SshError::Failed(why)) => return Ok(Err(why)),
        }
        // ssh does not fail if its output cannot be written, so only the checksum shows a full disk.
        let check = || {
            std::io::copy(
                &mut flate2::read::GzDecoder::new(File::open(&part)?),
                &mut std::io::sink(),
            )
        };
        file.sync_all()
            .and_then(|()| check())
            .and_then(|_| fs::rename(&part, &path))
            .map_err(disk)?;
        Ok(Ok(path))
    }

    pub async fn upload(&self, run: &RunId, backup: &PlannedBackup) -> Result<(), BackupError> {
        for file in &backup.files {
            let path = backup.folder.join(&file.name);
            let input = File::open(&path).map_err(|error| {
                BackupError::Disk(format!("cannot read {}: {error}", path.display()))
            })?;
            let sent = self
                .ssh
                .run(
                    ("copy the backup", &as_root(&on_master::upload(run, file))),
                    (input.into(), Stdio::null()),
                    COPY_DEADLINE,
                )
                .await;
            sent.map_err(|error| BackupError::Source(error.to_string()))?;
        }
        Ok(())
    }
}
