//! The real programs that read what the product writes.

use std::path::Path;
use std::process::Command;

use super::{Lab, succeed};

pub fn peer(name: &str) -> Command {
    let folder =
        std::env::var_os("PEER_TOOLS").expect("PEER_TOOLS is what `scripts/tools.sh peers` prints");
    let mut command = Command::new(Path::new(&folder).join(name));
    command.env_clear();
    command
}

#[track_caller]
pub fn peer_output(name: &str, args: &[&str]) -> String {
    succeed(peer(name).args(args))
}

/// Makes an age key. Gives the private key's file, and the public key.
pub fn age_key(lab: &Lab, name: &str) -> (String, String) {
    let file = lab.file(name, &peer_output("age-keygen", &[]));
    let public = peer_output("age-keygen", &["-y", &file]);
    (file, public.trim().into())
}

#[track_caller]
pub fn assert_promtool_accepts(lab: &Lab, page: &str) {
    let input = std::fs::File::open(lab.file("metrics.prom", page)).unwrap();
    succeed(peer("promtool").args(["check", "metrics"]).stdin(input));
}
