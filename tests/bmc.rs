//! BMCs as they really are: their quirks, IPMI, and changing their passwords.

mod ipmi;
mod quirks;
mod rotation;

use crate::offline::Ran;
use crate::support::{Lab, Running};

fn profile(lab: &Lab, server: &str, profiles: &[&str]) {
    lab.control(&[&["set", "bmc-profile", server], profiles].concat());
}

/// `discover -o json` on a server, with its inventory's login unless `password` is given.
fn discover(lab: &Lab, server: &str, password: Option<&str>, more: &[&str]) -> Ran {
    let address = lab.inventory(server, "bmc_address");
    let mut command = lab.command(&[&["discover", &address, "-o", "json"], more].concat());
    command.env("BMC_USERNAME", lab.inventory(server, "bmc_username"));
    command.env(
        "BMC_PASSWORD",
        password.map_or(lab.inventory(server, "bmc_password"), String::from),
    );
    Running::start(&mut command).wait()
}
