//! The system's `ssh`, so that the operator's agent, jump hosts and known hosts apply.

use std::process::Stdio;
use std::time::Duration;

use tokio::io::DuplexStream;
use tokio::process::Command;

use super::log::Call;
use crate::model::{SshOptions, quoted};

/// What ssh says when there is a system at the other end.
const ALIVE: [&str; 4] = [
    "Permission denied",
    "Host key verification failed",
    "Too many authentication failures",
    "no matching",
];

#[derive(Debug, thiserror::Error)]
pub enum SshError {
    #[error("{0}")]
    Silent(String),
    /// The login, or the command, has failed.
    #[error("{0}")]
    Failed(String),
}

#[derive(Clone)]
pub struct Ssh {
    pub options: SshOptions,
    pub destination: String,
}

pub fn as_root(script: &str) -> String {
    format!("sudo -n bash -c {}", quoted(script))
}

/// ssh refuses a host whose key has changed, and asks no question either.
fn changed_key(said: &str) -> Option<String> {
    let host = said
        .split_once(" has changed and you have requested strict checking")?
        .0
        .rsplit(' ')
        .next()?;
    let file = said
        .lines()
        .find_map(|line| line.strip_prefix("Offending ")?.split_once(" key in "))?
        .1
        .rsplit_once(':')?
        .0;
    Some(format!(
        "Its host key has changed, as it does when a node is reinstalled. If that is the cause, remove the old key with `ssh-keygen -f {} -R {}`",
        quoted(file),
        quoted(host)
    ))
}

impl Ssh {
    fn command(&self, more: &[&str]) -> Command {
        let SshOptions { user, key, config } = &self.options;
        let mut command = Command::new("ssh");
        // A shared connection that this made would outlive the process.
        for option in [
            "BatchMode=yes",
            "StrictHostKeyChecking=yes",
            "ConnectTimeout=8",
            "ServerAliveInterval=5",
            "ServerAliveCountMax=3",
            "ControlMaster=no",
            "LogLevel=ERROR",
        ] {
            command.args(["-o", option]);
        }
        for (flag, path) in [("-F", config), ("-i", key)] {
            command.args(
                path.iter()
                    .flat_map(|path| [flag.as_ref(), path.as_os_str()]),
            );
        }
        let user = user.as_deref().or(config.is_none().then_some("core"));
        command.args(user.into_iter().flat_map(|user| ["-l", user]));
        command
            .args(more)
            .args(["-T", "--", &self.destination])
            .kill_on_drop(true);
        command
    }

    /// Gives its output, unless `output` takes that.
    pub async fn run(
        &self,
        (what, line): (&str, &str),
        (input, output): (Stdio, Stdio),
        deadline: Duration,
    ) -> Result<Vec<u8>, SshError> {
        let logged = Call::new("ssh", format!("{what} on {}", self.destination));
        let mut command = self.command(&[]);
        let child = command
            .arg(line)
            .stdin(input)
            .stdout(output)
            .stderr(Stdio::piped())
            .spawn();
        let ended = tokio::time::timeout(deadline, async { child?.wait_with_output().await }).await;
        let ended = ended.map_err(|_| SshError::Silent(format!("no answer in {deadline:?}")))?;
        let ended =
            ended.map_err(|error| SshError::Failed(format!("ssh cannot be run: {error}")))?;
        logged.ended(ended.status);
        let said = String::from_utf8_lossy(&ended.stderr);
        let last = said
            .trim()
            .lines()
            .last()
            .map_or(ended.status.to_string(), |line| {
                line.trim().trim_end_matches('.').into()
            });
        match ended.status.code() {
            Some(0) => Ok(ended.stdout),
            Some(255) | None if !ALIVE.iter().any(|words| said.contains(words)) => {
                Err(SshError::Silent(last))
            }
            _ => Err(SshError::Failed(
                changed_key(&said).map_or(last.clone(), |advice| format!("{last}. {advice}")),
            )),
        }
    }

    pub async fn text(&self, what: &str, line: &str) -> Result<String, SshError> {
        let output = self
            .run(
                (what, line),
                (Stdio::null(), Stdio::piped()),
                Duration::from_secs(40),
            )
            .await?;
        Ok(String::from_utf8_lossy(&output).into())
    }

    /// A connection to `target`, as the master sees it. It ends when the stream is dropped.
    pub fn forward(&self, target: &str) -> std::io::Result<DuplexStream> {
        let mut child = self
            .command(&["-W", target])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let (mut input, mut output) = child
            .stdin
            .take()
            .zip(child.stdout.take())
            .ok_or(std::io::ErrorKind::BrokenPipe)?;
        let (ours, theirs) = tokio::io::duplex(1 << 20);
        tokio::spawn(async move {
            let (mut from, mut to) = tokio::io::split(ours);
            tokio::select! {
                _ = tokio::io::copy(&mut from, &mut input) => {}
                _ = tokio::io::copy(&mut output, &mut to) => {}
            }
            drop(child);
        });
        Ok(theirs)
    }
}
