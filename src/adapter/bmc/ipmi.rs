//! IPMI, through the system's `ipmitool`. The password goes in its environment.

use std::process::Stdio;
use std::time::Duration;

use secrecy::ExposeSecret;
use tokio::process::Command;
use tokio::sync::Mutex;

use super::error::BmcError;
use crate::adapter::log::Call;
use crate::model::{IpmiTarget, Login, Power, System, SystemStatus, SystemUuid};

const MAX_PASSWORD_BYTES: usize = 20;
const DEADLINE: Duration = Duration::from_secs(60);
const BUSY_PAUSE: Duration = Duration::from_secs(5);
const BUSY_TRIES: u32 = 6;

// ipmitool exits with 1 whatever went wrong, so only these words tell the causes apart.
const WRONG_LOGIN: [&str; 2] = ["rakp 2 hmac is invalid", "unauthorized name"];
// With no reason after "failed", the BMC's answer was lost.
const DENIED: [&str; 5] = [
    "insufficient privilege",
    "unauthorized role",
    "level to administrator failed:",
    "level to operator failed:",
    "level to user failed:",
];
/// Completion codes: busy, timed out, no response, being updated, starting, unspecified.
const NOT_NOW: [&str; 6] = [
    "rsp=0xc0", "rsp=0xc3", "rsp=0xce", "rsp=0xd1", "rsp=0xd2", "rsp=0xff",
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

    /// Whether the BMC has said that it has no such data, and not only that it cannot answer now.
    fn is_absent(&self) -> bool {
        self.failed_with(&["rsp=0x"]).is_some() && self.failed_with(&NOT_NOW).is_none()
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
    fru: Mutex<Option<(SystemUuid, String)>>,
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
            fru: Mutex::default(),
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
            } else if state.cipher_suite == "17" && output.failed_with(&NO_SESSION[..1]).is_none() {
                // It has answered, and then ignored the offer or chosen another algorithm.
                state.cipher_suite = "3";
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
            rejected if rejected.is_absent() => Ok(None),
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
        // It is slow to read, so it is kept for as long as the BMC reports the same GUID.
        let mut known = self.fru.lock().await;
        let fru = match known.take().filter(|(of, _)| Some(*of) == uuid) {
            Some((_, fru)) => fru,
            None => self.read_fru().await?,
        };
        let serial = field(&fru, "Product Serial");
        *known = uuid
            .filter(|_| serial.is_some())
            .map(|uuid| (uuid, fru.clone()));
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

#[cfg(test)]
mod tests {
    use super::*;

    fn failure(stderr: &str) -> Output {
        Output {
            succeeded: false,
            stdout: String::new(),
            stderr: stderr.into(),
        }
    }

    #[test]
    fn a_lost_or_late_answer_is_neither_a_refusal_nor_an_absence() {
        let level = "Set Session Privilege Level to ADMINISTRATOR failed";
        assert_eq!(failure(level).failed_with(&DENIED), None);
        assert!(
            failure(&format!("{level}: Unknown (0x81)"))
                .failed_with(&DENIED)
                .is_some()
        );
        let raw = |code: &str| {
            failure(&format!(
                "Unable to send RAW command (channel=0x0 netfn=0x6 lun=0x0 cmd=0x37{code})"
            ))
        };
        assert_eq!(
            [" rsp=0xc1", " rsp=0xcb", " rsp=0xc3", ""].map(|code| raw(code).is_absent()),
            [true, true, false, false]
        );
    }
}
