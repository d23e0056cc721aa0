//! The journal of a recovery, as a file: the cluster has no API, and a restore would rewind it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::store::{RECORD, Store};
use crate::adapter::ApiError;
use crate::adapter::backup::{private_file, private_folder, sha256};
use crate::domain::objects::{HOSTS_NAMESPACE, Raw};
use crate::model::{Kind, Login, NodeName, Recovery, RunId};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored<T> {
    format_version: u32,
    #[serde(flatten)]
    run: T,
}

pub type Logins = BTreeMap<NodeName, Login>;

/// Where the one open recovery of a cluster is kept.
pub struct LocalStore {
    folder: PathBuf,
    name: String,
}

/// Written whole or not at all, and readable only by its owner.
fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let part = path.with_extension("partial");
    let mut file = private_file(&part)?;
    file.write_all(content)?;
    file.sync_all()?;
    fs::rename(part, path)?;
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

pub fn to_text(run: &Recovery) -> io::Result<Vec<u8>> {
    Ok(serde_json::to_vec_pretty(&Stored {
        format_version: FORMAT,
        run,
    })?)
}

pub fn from_text(text: &[u8]) -> io::Result<Recovery> {
    if serde_json::from_slice::<Stored<serde_json::Value>>(text)?.format_version > FORMAT {
        return Err(io::Error::other(
            "it is from a newer replace-node; use that one",
        ));
    }
    Ok(serde_json::from_slice::<Stored<Recovery>>(text)?.run)
}

fn logins_text(logins: &Logins) -> String {
    let plain: BTreeMap<_, _> = logins
        .iter()
        .map(|(name, login)| (name, (&login.username, login.password.expose_secret())))
        .collect();
    json!(plain).to_string()
}

/// Without them a BMC counts as one that does not answer.
fn logins_of(text: &[u8]) -> Logins {
    let plain: BTreeMap<NodeName, (String, String)> =
        serde_json::from_slice(text).unwrap_or_default();
    plain
        .into_iter()
        .filter_map(|(name, (user, password))| Some((name, Login::new(&user, &password).ok()?)))
        .collect()
}

impl Store {
    /// Lets another machine finish the recovery. The Secret goes when the recovery is filed.
    pub async fn share_logins(&self, run: &RunId, logins: &Logins) -> Result<(), ApiError> {
        let labels = json!({"app.kubernetes.io/managed-by": "replace-node", RECORD: "recovery"});
        let metadata = json!({"name": format!("replace-node-{run}"), "namespace": HOSTS_NAMESPACE, "labels": labels});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"logins": logins_text(logins)}});
        self.put(Kind::Secret, &secret).await.map(drop)
    }

    pub async fn shared_logins(&self, run: &RunId) -> Result<Logins, ApiError> {
        let secret = self
            .0
            .get(
                Kind::Secret,
                HOSTS_NAMESPACE,
                &format!("replace-node-{run}"),
            )
            .await?;
        Ok(logins_of(
            &secret
                .unwrap_or_default()
                .base64("/data/logins")
                .unwrap_or_default(),
        ))
    }
}

impl LocalStore {
    pub fn new(folder: &Path, api_server: &str) -> Self {
        Self {
            folder: folder.into(),
            name: format!("open-recovery-{:.12}", sha256(api_server.as_bytes())),
        }
    }

    pub fn path(&self, extension: &str) -> PathBuf {
        self.folder.join(format!("{}.{extension}", self.name))
    }

    /// For the data that the run saves.
    pub fn folder_of(&self, run: &RunId) -> io::Result<PathBuf> {
        let folder = std::path::absolute(self.folder.join(run.as_str()))?;
        private_folder(&folder)?;
        Ok(folder)
    }

    /// The lock lasts as long as the file, and ends with the process.
    pub fn lock(&self) -> io::Result<File> {
        private_folder(&self.folder)?;
        let file = File::create(self.path("lock"))?;
        file.try_lock()?;
        Ok(file)
    }

    pub fn read(&self) -> io::Result<Option<Recovery>> {
        let text = match fs::read(self.path("json")) {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                ) =>
            {
                return Ok(None);
            }
            text => text?,
        };
        from_text(&text).map(Some)
    }

    pub fn write(&self, run: &Recovery) -> io::Result<()> {
        replace(&self.path("json"), &to_text(run)?)
    }

    /// They may come from a member that is stopped before a resume could ask it.
    pub fn keep_logins(&self, logins: &Logins) -> io::Result<()> {
        replace(&self.path("logins"), logins_text(logins).as_bytes())
    }

    pub fn logins(&self) -> Logins {
        logins_of(&fs::read(self.path("logins")).unwrap_or_default())
    }

    /// Removes a journal whose run was refused.
    pub fn discard(&self) {
        for extension in ["json", "logins"] {
            let _ = fs::remove_file(self.path(extension));
        }
    }

    /// Files the journal under the run's ID, and deletes the logins.
    pub fn close(&self, run: &RunId) -> io::Result<()> {
        match fs::remove_file(self.path("logins")) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => fs::rename(self.path("json"), self.folder.join(format!("{run}.json"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RECORDED: &str = include_str!("../../fixtures/stored/recovery-v1.json");

    #[test]
    fn format_1_is_written_back_whole_and_a_newer_one_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let store = LocalStore::new(folder.path(), "https://api.example.test:6443");
        assert_eq!(store.read().unwrap(), None);
        fs::write(store.path("json"), RECORDED).unwrap();
        store.write(&store.read().unwrap().unwrap()).unwrap();
        let written = fs::read_to_string(store.path("json")).unwrap();
        assert_eq!(written, RECORDED.trim_end());
        fs::write(
            store.path("json"),
            RECORDED.replace("\"formatVersion\": 1", "\"formatVersion\": 2"),
        )
        .unwrap();
        assert!(store.read().unwrap_err().to_string().contains("newer"));
    }

    #[test]
    fn a_recovery_opens_whole_at_each_of_its_steps() {
        let folder = tempfile::tempdir().unwrap();
        let store = LocalStore::new(folder.path(), "https://api.example.test:6443");
        let parsed = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        for text in crate::journal::tests::recorded("recovery") {
            fs::write(store.path("json"), &text).unwrap();
            store.write(&store.read().unwrap().unwrap()).unwrap();
            assert_eq!(
                parsed(&fs::read_to_string(store.path("json")).unwrap()),
                parsed(&text)
            );
        }
    }

    #[test]
    fn only_one_process_drives_a_clusters_recovery() {
        let folder = tempfile::tempdir().unwrap();
        let store = |server| LocalStore::new(folder.path(), server);
        let _held = store("one").lock().unwrap();
        assert_eq!(
            store("one").lock().unwrap_err().kind(),
            io::ErrorKind::WouldBlock
        );
        assert!(store("another").lock().is_ok());
    }
}
