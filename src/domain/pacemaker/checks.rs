//! Whether Pacemaker could fence a new server.

use secrecy::ExposeSecret;

use crate::domain::bmc::sources::Probe;
use crate::domain::survey::assessment::Assessment;
use crate::model::{Code, Finding, New};

/// `probe` has the BMC's login, unless an amendment leaves that as it was.
pub fn check(out: &mut Assessment, old: &str, new: &New, probe: Option<&Probe>) {
    if !new.bmc.is_redfish() || new.bmc.is_cleartext() {
        let evidence = format!(
            "Pacemaker fences only over Redfish with TLS, and the new server's BMC is {}.",
            new.bmc
        );
        out.block(
            Code::FencingUnfit,
            evidence,
            "Give the BMC's host alone with --bmc-address.",
        );
    }
    let has = |test: &dyn Fn(char) -> bool| {
        let login = probe.and_then(|probe| probe.endpoint.login.as_ref());
        login.is_some_and(|login| {
            login.username.contains(test) || login.password.expose_secret().contains(test)
        })
    };
    if has(&|c| !c.is_alphanumeric() && !"@%+=:,./_-!^".contains(c)) {
        out.add(Finding::new(
            has(&|c| c.is_whitespace() || r#";&|<>()$`\'""#.contains(c)),
            Code::FencingUnfit,
            "The new BMC's login has a space or a shell character, and the etcd operator passes it to a shell unquoted. That can fail its fencing Job.",
            "Give that account a password of letters, digits and `-_.` first.",
        ));
    }
    if new.name.as_str() != old {
        let evidence = format!(
            "The new node is called {}. The etcd operator allows that, but OpenShift's procedure keeps the name and the address.",
            new.name
        );
        out.warn(
            Code::FencingUnfit,
            evidence,
            format!("To keep the name, add --new-name {old}."),
        );
    }
}
