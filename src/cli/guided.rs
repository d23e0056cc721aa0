//! The guided run: asks a person for what planning found missing, one thing at a time.

use std::cell::RefCell;

use super::args::ask_login;
use super::prompt;
use super::render::ui::{Ui, wrap};
use crate::model::{BmcAddress, Code, Disk, Login, Request, RootHints, Trust, sentence};
use crate::service::onboard::plan::Person;
use crate::service::{Assessment, Failure, Question, Side, names_replacement};

/// Picks one of `choices`, or has it typed. `None` gives up.
fn choose<T: std::str::FromStr<Err = String>>(
    ui: Ui,
    what: &str,
    forms: &str,
    choices: Vec<(String, T)>,
) -> Result<Option<T>, Failure> {
    let (mut labels, values): (Vec<_>, Vec<_>) = choices.into_iter().unzip();
    if !labels.is_empty() {
        labels.push("another one".into());
        let picked = prompt::pick(what, &labels)?;
        if let Some(value) = values.into_iter().nth(picked) {
            return Ok(Some(value));
        }
    }
    prompt::parsed(ui, &format!("{what} ({forms})"))
}

/// Device names can change between boots; serial numbers and WWNs do not.
fn disk_choice(disk: &Disk, all: &[Disk]) -> Option<(String, RootHints)> {
    let hint = disk
        .stable_hint(all)
        .or_else(|| disk.name.as_ref()?.parse().ok())?;
    let label = Disk {
        wwn: None,
        wwn_with_extension: None,
        ..disk.clone()
    };
    Some((
        if disk.serial.is_some() { &label } else { disk }.to_string(),
        hint,
    ))
}

/// Asks the first open question, and says whether `request` has changed.
pub fn ask(ui: Ui, assessment: &Assessment, request: &mut Request) -> Result<bool, Failure> {
    let Some(question) = assessment.question() else {
        return Ok(false);
    };
    let node = request.node.clone();
    let explain = |codes: &[Code]| {
        if let Some(finding) = assessment
            .findings
            .iter()
            .find(|f| f.blocks() && codes.contains(&f.code))
        {
            ui.note(&wrap("", &sentence(&finding.evidence)));
        }
    };
    Ok(match question {
        Question::Address(Side::Old) => {
            ui.note(&wrap(
                "",
                &format!("The cluster does not know where the BMC of {node} is."),
            ));
            request.old.bmc_address = prompt::parsed(ui, "Its address (HOST[:PORT])")?;
            request.old.bmc_address.is_some()
        }
        Question::Address(Side::New) => {
            explain(&[Code::BmcUnreachable, Code::BmcReply, Code::BmcIpmi]);
            let address = prompt::parsed(
                ui,
                "BMC of the server to install (HOST[:PORT], or Enter to stop)",
            )?;
            let answered = address.is_some();
            request.new.bmc_address = address;
            answered
        }
        Question::Login(side, bmc) => {
            explain(&[Code::BmcLoginRefused]);
            let login = Some(ask_login(&format!("the BMC at {bmc}"))?);
            match side {
                Side::Old if request.bmc.login.is_none() || names_replacement(request) => {
                    request.old.login = login
                }
                Side::Old | Side::New => request.bmc.login = login,
            }
            true
        }
        Question::Certificate(why) => {
            ui.note(&wrap("", &sentence(why)));
            let accepted = prompt::yes("Continue without verifying BMC certificates?")?;
            request.bmc.trust = accepted.then_some(Trust::Insecure);
            accepted
        }
        Question::AssumeOff(why) => {
            ui.note(&wrap("", &sentence(why)));
            let options = [
                "Try another address",
                "I have checked that the server is off",
                "Stop",
            ];
            match prompt::pick("What now", &options.map(String::from))? {
                0 => {
                    request.old.bmc_address =
                        prompt::parsed(ui, &format!("BMC of {node} (HOST[:PORT])"))?;
                    request.old.bmc_address.is_some()
                }
                picked => {
                    request.old.assume_off = picked == 1;
                    request.old.assume_off
                }
            }
        }
        Question::Rename(name) => {
            explain(&[Code::HostnameMismatch]);
            let accepted = prompt::yes(&format!("Call the new node {name}?"))?;
            request.new.name = accepted.then(|| name.clone()).or(request.new.name.take());
            accepted
        }
        Question::NewBoard => {
            explain(&[Code::BmcWrongServer, Code::BmcUnproven]);
            let asked = std::mem::replace(&mut request.old.new_board, true);
            !asked && prompt::yes("Was its motherboard changed?")?
        }
        Question::PowerOff => {
            explain(&[Code::PowerOffDisabled]);
            request.waivers.allow_power_off = prompt::yes("Power it off anyway?")?;
            request.waivers.allow_power_off
        }
        Question::BootMac(macs) => {
            let choices = macs.iter().map(|mac| (mac.to_string(), *mac)).collect();
            request.new.boot_mac = choose(ui, "NIC to boot from", "its MAC", choices)?;
            request.new.boot_mac.is_some()
        }
        Question::RootDisk(disks) => {
            explain(&[Code::RootDiskUnfit]);
            let choices = disks
                .iter()
                .filter_map(|disk| disk_choice(disk, disks))
                .collect();
            request.new.root = choose(
                ui,
                "Disk to overwrite",
                "/dev/NAME, serial=… or wwn=…",
                choices,
            )?;
            request.new.root.is_some()
        }
    })
}

/// Answers what onboarding asks.
pub struct AtTerminal {
    ui: Ui,
    /// The last login that was typed.
    typed: RefCell<Option<Login>>,
}

impl AtTerminal {
    pub fn new(ui: Ui) -> Self {
        Self {
            ui,
            typed: RefCell::default(),
        }
    }
}

impl Person for AtTerminal {
    fn address(&self, host: &str) -> Result<Option<BmcAddress>, Failure> {
        prompt::parsed(self.ui, &format!("BMC of {host} (Enter skips it)"))
    }

    fn login(&self, bmc: &str) -> Result<Login, Failure> {
        let mut typed = self.typed.borrow_mut();
        match &*typed {
            Some(last)
                if prompt::yes(&format!(
                    "Log in as {} with the same password?",
                    last.username
                ))? =>
            {
                Ok(last.clone())
            }
            _ => Ok(typed.insert(ask_login(bmc)?).clone()),
        }
    }

    fn another_login(&self, bmc: &str) -> Result<Option<Login>, Failure> {
        let again = prompt::yes(&format!("{bmc} refused the login. Type another?"))?;
        again.then(|| ask_login(bmc)).transpose()
    }

    fn accepts_unverified(&self, bmcs: &[String]) -> Result<bool, Failure> {
        let text = format!("No certificate could be verified for {}.", bmcs.join(", "));
        self.ui.note(&wrap("", &text));
        prompt::yes("Continue unverified, here and in Metal3?")
    }
}
