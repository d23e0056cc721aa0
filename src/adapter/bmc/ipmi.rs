//! IPMI, through the system's `ipmitool`. The password goes in its environment.

use std::process::Stdio;
use std::time::Duration;

use secrecy::ExposeSecret;
use tokio::process::Command;
use tokio::sync::{Mutex, OnceCell};

use super::error::BmcError;
use crate::adapter::log::Call;
use crate::model::{IpmiTarget, Login, Power, System, SystemStatus, SystemUuid};

const MAX_PASSWORD_BYTES: usize = 20;
const DEADLINE: Duration = Duration::from_secs(60);
const BUSY_PAUSE: Duration = Duration::from_secs(5);
const BUSY_TRIES: u32 = 6;

// ipmitool exits with 1 whatever went wrong, so only these words tell the causes apart.
const WRONG_LOGIN: [&str; 2] = ["rakp 2 hmac is invalid", "unauthorized name"];
const DENIED: [&str; 3] = [
    "insufficient privilege",
    "set session privilege level",
    "unauthorized role",
];
const BUSY: [&str; 2] = ["insufficient resources for session", "node busy"];
const OTHER_SUITE: [&str; 2] = ["error in open session response", "unsupported cipher suite"];
const NO_SESSION: [&str; 3] = [
    "get auth capabilities error",
    "unable to establish",
    "could not open socket",
];

struct Output {
    succeeded: bool,
    stdout: String,
    /// A success writes here too.
    stderr: String,
}

impl Output {
    fn failed_with(&self, phrases: &[&str]) -> Option<String> {
        let says = |line: &&str| {
            phrases
                .iter()
                .any(|phrase| line.to_lowercase().contains(phrase))
        };
        self.stderr
            .lines()
            .find(says)
            .filter(|_| !self.succeeded)
            .map(short)
    }

    fn checked(self) -> Result<String, BmcError> {
        match self.succeeded {
            true => Ok(self.stdout),
            false => Err(BmcError::Unreachable(format!(
                "ipmitool says: {}",
                short(self.stderr.lines().last().unwrap_or("nothing"))
            ))),
        }
    }
}

fn short(line: &str) -> String {
    line.trim()
        .replace(char::is_control, " ")
        .chars()
        .take(200)
        .collect()
}

/// A line of `fru print`.
fn field(fru: &str, name: &str) -> Option<String> {
    let mut fields = fru.lines().filter_map(|line| line.split_once(':'));
    fields
        .find(|(key, _)| key.trim() == name)
        .map(|(_, value)| short(value))
        .filter(|value| !value.is_empty())
}

struct State {
    cipher_suite: &'static str,
    refused: bool,
}

pub struct Ipmi {
    target: IpmiTarget,
    login: Login,
    /// Locked during a command: a BMC has few sessions, and a wrong password is sent once.
    state: Mutex<State>,
    fru: OnceCell<String>,
}

impl Ipmi {
    pub fn new(target: IpmiTarget, login: Login) -> Result<Self, BmcError> {
        if login.password.expose_secret().len() > MAX_PASSWORD_BYTES {
            return Err(BmcError::Denied(format!(
                "an IPMI password is at most {MAX_PASSWORD_BYTES} bytes"
            )));
        }
        Ok(Self {
            target,
            login,
            state: Mutex::new(State {
                cipher_suite: "17",
                refused: false,
            }),
            fru: OnceCell::new(),
        })
    }

    async fn once(&self, cipher_suite: &str, words: &[&str]) -> Result<Output, BmcError> {
        let IpmiTarget {
            host,
            port,
            privilege,
        } = &self.target;
        let mut command = Command::new("ipmitool");
        command.args([
            "-I",
            "lanplus",
            "-H",
            host,
            "-p",
            &port.to_string(),
            "-U",
            &self.login.username,
            "-L",
            privilege,
        ]);
        command
            .args(["-C", cipher_suite, "-R", "1", "-N", "5", "-v", "-E"])
            .args(words);
        command
            .env("IPMITOOL_PASSWORD", self.login.password.expose_secret())
            .stdin(Stdio::null())
            .kill_on_drop(true);
        let call = Call::new("bmc", format!("ipmitool {host}:{port} {}", words.join(" ")));
        let output = tokio::time::timeout(DEADLINE, command.output())
            .await
            .map_err(|_| BmcError::Silent(DEADLINE.as_secs()))?;
        let output = output.map_err(|error| BmcError::NoIpmitool(error.to_string()))?;
        call.ended(output.status);
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
        Ok(Output {
            succeeded: output.status.success(),
            stdout,
            stderr,
        })
    }

    /// Fails unless the BMC has opened a session. The command itself may still have failed.
    async fn run(&self, words: &[&str]) -> Result<Output, BmcError> {
        let (mut state, mut busy) = (self.state.lock().await, 0);
        while !state.refused {
            let output = self.once(state.cipher_suite, words).await?;
            if let Some(why) = output.failed_with(&BUSY) {
                busy += 1;
                if busy == BUSY_TRIES {
                    return Err(BmcError::Unreachable(why));
                }
                tokio::time::sleep(BUSY_PAUSE).await;
            } else if let Some(why) = output.failed_with(&DENIED) {
                return Err(BmcError::Denied(why));
            } else if output.failed_with(&OTHER_SUITE).is_some() && state.cipher_suite == "17" {
                state.cipher_suite = "3";
            } else if let Some(why) = output.failed_with(&OTHER_SUITE) {
                return Err(BmcError::Unreachable(format!(
                    "it takes neither cipher suite 17 nor 3: {why}"
                )));
            } else if output.failed_with(&NO_SESSION).is_none() {
                return Ok(output);
            } else if output.failed_with(&WRONG_LOGIN).is_some() {
                state.refused = true;
            } else {
                return Err(BmcError::Unreachable(format!(
                    "nothing answers IPMI on UDP port {}",
                    self.target.port
                )));
            }
        }
        Err(BmcError::LoginRefused)
    }

    /// `None` only if the BMC says that it has none. `mc guid` would guess the byte order.
    async fn uuid(&self) -> Result<Option<SystemUuid>, BmcError> {
        match self.run(&["raw", "0x06", "0x37"]).await? {
            rejected if rejected.failed_with(&["rsp=0x"]).is_some() => Ok(None),
            output => Ok(output
                .checked()?
                .split_whitespace()
                .collect::<String>()
                .parse()
                .ok()),
        }
    }

    /// ipmitool fails on a BMC with no such data, and on some after it has printed all of it.
    async fn read_fru(&self) -> Result<String, BmcError> {
        Ok(self.run(&["fru", "print", "0"]).await?.stdout)
    }

    async fn status_and_fru(&self) -> Result<(SystemStatus, String), BmcError> {
        let uuid = self.uuid().await?;
        // It is slow to read, so it is read again only where nothing else identifies the server.
        let fru = match (uuid, self.fru.get()) {
            (Some(_), Some(known)) => known.clone(),
            _ => self.read_fru().await?,
        };
        let serial = field(&fru, "Product Serial");
        if serial.is_some() {
            let _ = self.fru.set(fru.clone());
        }
        let power = match self.run(&["power", "status"]).await?.checked()?.trim() {
            "Chassis Power is off" => Power::Off,
            "Chassis Power is on" => Power::On,
            _ => Power::Unknown,
        };
        Ok((
            SystemStatus {
                uuid,
                serial,
                power,
                reset_target: Some("power".into()),
            },
            fru,
        ))
    }

    pub async fn status(&self) -> Result<SystemStatus, BmcError> {
        Ok(self.status_and_fru().await?.0)
    }

    /// IPMI lists neither the host's MACs nor its disks.
    pub async fn system(&self) -> Result<System, BmcError> {
        let (status, fru) = self.status_and_fru().await?;
        Ok(System {
            path: "chassis".into(),
            status,
            vendor: field(&fru, "Product Manufacturer"),
            model: field(&fru, "Product Name"),
            ..System::default()
        })
    }

    pub async fn power(&self, verb: &str) -> Result<(), BmcError> {
        self.run(&["power", verb]).await?.checked().map(drop)
    }
}
