//! The flags that say how to log in to a BMC and whether to trust it. None takes a password.

use std::env::{self, VarError};
use std::path::{Path, PathBuf};

use clap::Args;
use secrecy::ExposeSecret;

use crate::cli::files::text_file::read_text;
use crate::cli::prompt;
use crate::model::{BmcAddress, Login, Trust};
use crate::service::Failure;

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "BMC access")]
pub struct BmcArgs {
    /// Log in to the BMC as this user
    #[arg(
        long,
        env = "BMC_USERNAME",
        value_name = "NAME",
        hide_env_values = true
    )]
    pub bmc_username: Option<String>,
    /// Read the BMC password from this file, instead of BMC_PASSWORD or a prompt
    #[arg(long, value_name = "FILE")]
    pub bmc_password_file: Option<PathBuf>,
    /// Do not verify the BMC's certificate
    #[arg(long, conflicts_with = "bmc_ca")]
    pub bmc_insecure: bool,
    /// Trust this PEM file: an authority, or the BMC's own certificate
    #[arg(long, value_name = "FILE")]
    pub bmc_ca: Option<PathBuf>,
    /// Accept an address that is not Redfish even if its server cannot be identified
    #[arg(long)]
    pub allow_ipmi: bool,
}

impl BmcArgs {
    /// The login that flags and variables give, if they give one.
    pub fn login(&self) -> Result<Option<Login>, Failure> {
        read_login(
            self.bmc_username.as_deref(),
            self.bmc_password_file.as_deref(),
            "BMC_PASSWORD",
        )
    }

    /// `None` when no flag says, which leaves it to the inventory or the host.
    pub fn trust(&self) -> Result<Option<Trust>, Failure> {
        read_trust(self.bmc_ca.as_deref(), self.bmc_insecure)
    }
}

pub fn read_trust(authority: Option<&Path>, insecure: bool) -> Result<Option<Trust>, Failure> {
    let Some(path) = authority else {
        return Ok(insecure.then_some(Trust::Insecure));
    };
    let text = read_text(path).map_err(Failure::bad_input)?;
    // Only the certificates are kept: the file may hold a private key too.
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let bodies = text
        .split(BEGIN)
        .skip(1)
        .filter_map(|rest| rest.split_once(END));
    let pem: String = bodies
        .map(|(body, _)| format!("{BEGIN}{body}{END}\n"))
        .collect();
    if pem.is_empty() {
        let message = format!("{} holds no PEM certificate", path.display());
        return Err(
            Failure::bad_input(message).hint("convert a DER file with `openssl x509 -inform der`")
        );
    }
    Ok(Some(Trust::Ca(pem)))
}

/// Joins a username with the password in a file, or else in a variable. With a username alone,
/// a person at a terminal is asked for the password.
pub fn read_login(
    username: Option<&str>,
    password_file: Option<&Path>,
    password_variable: &str,
) -> Result<Option<Login>, Failure> {
    use std::io::{IsTerminal, stderr, stdin};

    let password = match (password_file, env::var(password_variable)) {
        (Some(path), _) => Some(read_text(path).map_err(Failure::bad_input)?),
        (None, Ok(password)) => Some(password).filter(|password| !password.is_empty()),
        (None, Err(VarError::NotPresent)) => None,
        (None, Err(VarError::NotUnicode(_))) => {
            return Err(Failure::bad_input(format!(
                "{password_variable} is not UTF-8 text"
            )));
        }
    };
    let login = match (username.filter(|name| !name.is_empty()), password) {
        (None, None) => return Ok(None),
        (Some(username), Some(password)) => Login::new(username, &password),
        (Some(username), None) if stdin().is_terminal() && stderr().is_terminal() => {
            let password = prompt::password(&format!("BMC password of {username}"))?;
            Login::new(username, password.expose_secret())
        }
        (Some(_), None) => Err(format!(
            "a BMC username was given without a password; set {password_variable}, or name a password file"
        )),
        (None, Some(_)) => Err(format!(
            "a BMC password was given without a username; set {}",
            password_variable.replace("PASSWORD", "USERNAME")
        )),
    };
    login.map(Some).map_err(Failure::bad_input)
}

/// Asks for the login of the BMC that `label` describes.
pub fn ask_login(label: &str) -> Result<Login, Failure> {
    let username = prompt::line(&format!("Username for {label}"))?;
    if username.is_empty() {
        return Err(Failure::refused(
            "no username was given; nothing was changed",
        ));
    }
    let password = prompt::password("Password")?;
    Login::new(&username, password.expose_secret()).map_err(Failure::bad_input)
}

/// Parsed here and not by clap, whose error would repeat a password written into the address.
pub fn address(flag: &str, text: &str) -> Result<BmcAddress, Failure> {
    let parsed = text.trim().parse();
    parsed.map_err(|why| Failure::bad_input(format!("{flag}: {why}")))
}
