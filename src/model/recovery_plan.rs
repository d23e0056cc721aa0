//! What `recover` and `restore` are asked for, and what their plan freezes.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::bmc::Trust;
use super::finding::Finding;
use super::iso::IsoRequest;
use super::masters::{Master, Script, SshOptions};
use super::names::{NodeName, RunId, quoted};
use super::note::{BackupFile, BackupOrigin};
use super::time::{Time, minutes};

/// What the operator has asked for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RecoveryRequest {
    pub ssh: SshOptions,
    /// Where to look first.
    pub masters: Vec<String>,
    pub inventory: Vec<PathBuf>,
    pub trust: Option<Trust>,
    pub survivor: Option<String>,
    pub assume_off: Vec<String>,
    /// How long restarted servers get. `None` if none is to be restarted.
    pub boot_seconds: Option<u64>,
    /// The masters whose hardware work is over, so that they may be powered on and installed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub end_maintenance: Vec<String>,
    /// The dead masters stay taken out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_reinstall: bool,
    /// As in [`super::Waivers`], for the runs on the dead masters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accept_data_loss: Option<Vec<String>>,
    /// The dead masters are installed from this ISO.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub iso: Option<IsoRequest>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlannedBackup {
    pub folder: PathBuf,
    pub files: Vec<BackupFile>,
    pub taken: Option<Time>,
    pub cluster: Option<BackupOrigin>,
    /// The names of the encryption keys that it can read. It is written with the first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecoveryPlan {
    pub run: RunId,
    /// Its ID is empty, and its version has no z-stream, if no member answers.
    pub cluster: BackupOrigin,
    pub request: RecoveryRequest,
    pub masters: Vec<Master>,
    /// Set for a restore.
    pub backup: Option<PlannedBackup>,
    /// For a restore, where it is done. Otherwise the newest as the plan saw them.
    pub survivor: Option<NodeName>,
    /// The masters have the scripts of 4.18 and later.
    pub has_scripts: bool,
    pub warnings: Vec<Finding>,
    #[serde(default, flatten)]
    pub known: Circumstances,
}

/// What a recovery's plan has learned from the cluster's own data.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Circumstances {
    /// For a restore: today's hosts, Machines and runs can be read, and so are kept.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keeps_servers: bool,
    /// The masters that an open run has powered off. The recovery does not power them on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fenced: Vec<NodeName>,
    /// The masters in which someone may be working.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub in_maintenance: Vec<NodeName>,
    /// The masters whose members an open replacement has removed, and that it has yet to bring back.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub being_replaced: Vec<NodeName>,
    /// The open run on the control plane.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub open_run: Option<RunId>,
    /// The masters whose kubelets have a certificate that is newer than the backup.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub renewed_kubelets: Vec<NodeName>,
}

impl RecoveryPlan {
    pub fn command(&self) -> &'static str {
        if self.backup.is_some() {
            "restore"
        } else {
            "recover"
        }
    }

    /// The command that resumes the run, and takes more flags for it.
    pub fn repeated(&self) -> String {
        match &self.backup {
            Some(backup) => format!(
                "replace-node restore {}",
                quoted(&backup.folder.display().to_string())
            ),
            None => "replace-node recover".into(),
        }
    }

    pub fn script(&self) -> Script {
        if self.backup.is_some() {
            Script::Restore
        } else {
            Script::Force
        }
    }

    pub fn is_attested(&self, master: &Master) -> bool {
        self.request
            .assume_off
            .iter()
            .any(|name| master.is_called(name))
    }

    /// Whether someone may be working in the server, so that it must not be powered on or installed.
    pub fn is_in_maintenance(&self, name: &NodeName) -> bool {
        let is_ended = |master: &Master| {
            master.name == *name
                && self
                    .request
                    .end_maintenance
                    .iter()
                    .any(|own| master.is_called(own))
        };
        self.known.in_maintenance.contains(name) && !self.masters.iter().any(is_ended)
    }

    pub fn reinstalls(&self, name: &NodeName) -> bool {
        // The backup's host may be that of a server which has been retired since.
        let is_server_known =
            self.backup.is_none() || self.known.keeps_servers || !self.request.inventory.is_empty();
        !self.request.no_reinstall && !self.is_in_maintenance(name) && is_server_known
    }

    /// How many voters the whole control plane has.
    pub fn voters(&self) -> usize {
        self.masters.iter().filter(|master| master.voter).count() + self.known.being_replaced.len()
    }

    pub fn majority(&self) -> usize {
        self.masters.iter().filter(|master| master.voter).count() / 2 + 1
    }
}

named_enum! {
    RecoveryStep {
        Revive = "revive",
        Save = "save",
        Upload = "upload",
        StopApi = "stop-api",
        Fence = "fence",
        Capture = "capture",
        Stop = "stop",
        Rebuild = "rebuild",
        Rewrite = "rewrite",
        StartApi = "start-api",
        Kubelets = "kubelets",
        Hold = "hold",
        TakeOver = "take-over",
        TakeOut = "take-out",
        Redeploy = "redeploy",
        Resume = "resume",
        Rejoin = "rejoin",
        Replace = "replace",
        Verify = "verify",
    }
}

impl RecoveryStep {
    /// Its title, and how long it may wait.
    pub fn declared(self) -> (&'static str, Duration) {
        let (title, limit) = match self {
            Self::Revive => ("Start the stopped members and servers", 10),
            Self::Save => ("Save the survivors' data", 15),
            Self::Upload => ("Copy the backup to the master", 15),
            Self::StopApi => ("Stop the API servers", 10),
            Self::Capture => ("Save today's hosts, Machines and BMC logins", 10),
            Self::Rewrite => ("Hold Metal3 and the health checks, in etcd", 30),
            Self::StartApi => ("Start the API servers", 15),
            Self::Kubelets => ("Reconnect the masters' kubelets", 30),
            Self::TakeOver => ("Take over the open runs", 30),
            Self::Redeploy => ("Force an etcd redeployment", 30),
            Self::Resume => ("Finish the run that was open", 240),
            Self::Fence => ("Fence the silent masters", 10),
            Self::Stop => ("Stop the other members", 10),
            Self::Rebuild => ("Start a cluster of one member", 30),
            Self::Hold => ("Move the operators off the dead masters", 30),
            Self::TakeOut => ("Take the dead masters out", 30),
            Self::Rejoin => ("Wait for the live masters to rejoin", 60),
            Self::Replace => ("Replace the dead masters", 30),
            Self::Verify => ("Compare the members' hashes", 90),
        };
        (title, minutes(limit))
    }
}
