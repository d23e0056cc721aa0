//! The periodic `check` behind a metric. It runs as a child process, so that the memory which a
//! survey of every node takes goes back to the system.

use std::process::Stdio;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use tokio::process::Command;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::replica::Agent;
use crate::adapter::process::now;
use crate::domain::objects::Raw;
use crate::model::{State, minutes};
use crate::service::{Checked, Verdict};

impl Agent {
    async fn check(&self) -> Result<Checked, Box<dyn std::error::Error>> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["check", "--output=json", "--etcd-direct", "--backup-dir"]);
        command.arg(&self.service.options.backup_dir);
        command.args(
            self.service
                .options
                .terms
                .backup_to
                .iter()
                .map(|place| format!("--backup-to={place}")),
        );
        for (flag, value) in &self.settings.cluster_args {
            command.arg(format!("{flag}={value}"));
        }
        let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
        let report: Value = serde_json::from_slice(&timeout(minutes(30), output).await??.stdout)?;
        if let Some(error) = report.some_text("/error") {
            return Err(error.into());
        }
        let nodes = Vec::<Verdict>::deserialize(report.at("/nodes"))?;
        Ok(Checked::new(
            now(),
            &nodes,
            Vec::deserialize(report.at("/spares"))?,
        ))
    }

    /// While a run is open most nodes would fail for that reason alone, so the check waits.
    pub(super) async fn keep_checking(&self) {
        let Some(interval) = self.settings.check_interval else {
            return;
        };
        let mut pause = Duration::ZERO;
        loop {
            sleep(pause.max(interval.min(minutes(1)))).await;
            pause = Duration::ZERO;
            let due = self
                .metrics
                .update(|m| m.leading && !m.runs().any(|record| record.state == State::Running));
            if !due {
                continue;
            }
            pause = interval;
            match self.check().await {
                Ok(checked) => {
                    info!(failing = checked.failing.len(), "checked every node");
                    self.metrics.update(|m| m.checked = Some(checked));
                }
                Err(error) => warn!("the check failed: {error}"),
            }
        }
    }
}
