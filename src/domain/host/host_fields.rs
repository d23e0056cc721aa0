//! The old host's own settings: those that would stall the run, those that pass to the same
//! server's new host, and those that are left behind.

use itertools::Itertools;
use secrecy::{ExposeSecret, SecretString};

use crate::domain::bmc::sources::HostSecrets;
use crate::domain::disk::hints;
use crate::domain::disk::root_disk::Root;
use crate::domain::hold::paused_hosts;
use crate::domain::objects::HOSTS_NAMESPACE;
use crate::domain::survey::assessment::{Assessment, Question};
use crate::domain::survey::chain::Chain;
use crate::model::{Code, Fence, Finding, Host, HostState, Server, Waivers, all_of, wanted};

/// Whether Metal3 would detach and delete the host.
pub fn releasable(out: &mut Assessment, chain: &Chain, secrets: &HostSecrets) {
    let Some(old) = chain.host else { return };
    out.findings.extend(paused_hosts::paused(old));
    let managed = !matches!(old.state, HostState::Unmanaged | HostState::Hardware)
        && !old.detached
        && !old.meta.deleting;
    // Metal3 looks for the login before it looks at the detach annotation.
    if managed && secrets.login.is_none() {
        let (name, secret) = (
            &old.meta.name,
            old.bmc_secret.as_deref().unwrap_or_default(),
        );
        out.block(
            Code::HostError,
            format!("Host {name} names BMC Secret {secret:?}, which is missing or has no login, so Metal3 would never detach it."),
            match old.meta.namespace == HOSTS_NAMESPACE {
                true => format!("Correct its spec.bmc.credentialsName, or restore the Secret with `replace-node onboard {name} --inventory FILE`."),
                false => "Correct its spec.bmc.credentialsName, or create that Secret with a username and a password.".into(),
            },
        );
    }
}

pub fn power_off(out: &mut Assessment, chain: &Chain, fence: &Fence, waivers: &Waivers) {
    if let (Some(host), Fence::Bmc(_)) = (chain.host.filter(|host| host.disable_power_off), fence) {
        out.questions
            .extend((!waivers.allow_power_off).then_some(Question::PowerOff));
        let finding = Finding::blocker(
            Code::PowerOffDisabled,
            format!(
                "Host {} has disablePowerOff, and fencing powers it off. Its BMC may go off with it.",
                host.meta.name
            ),
            "Make sure that someone could power it on again.",
        );
        out.add(finding.unless_waived(waivers.allow_power_off, "--allow-power-off"));
    }
}

/// A new host with `raid` would delete the volumes and build them again, so it is never copied.
pub fn left_behind(out: &mut Assessment, old: &Host) {
    let fields = [
        (old.has_raid, "raid"),
        (old.has_firmware, "firmware"),
        (old.meta_data_secret.is_some(), "metaData"),
    ];
    let set = wanted(fields)
        .into_iter()
        .map(|name| format!("spec.{name}"))
        .join(" and ");
    if !set.is_empty() {
        let name = &old.meta.name;
        let evidence = format!("Host {name} has {set}, which another server does not get.");
        out.warn(Code::HostSettingsLost, evidence, "Set the new server up by hand, or make it an available host with those settings and name it with --with.");
    }
}

pub fn check_san(out: &mut Assessment, root: &Root, meta_data: Option<&SecretString>) {
    let (Some(disk), Some(argument)) = (&root.disk, root.san_argument) else {
        return;
    };
    let text = meta_data.map_or("", |text| text.expose_secret());
    let name = argument.split('=').next().unwrap_or(argument);
    if !(text.contains("coreos_append_karg") && text.contains(name)) {
        out.add(hints::root_on_san(disk, argument));
    }
}

/// Says which settings of an inventory's row the new host does not get.
pub fn left_out(out: &mut Assessment, row: Option<&Server>) {
    if let Some(row) = row.filter(|row| !row.left_out.is_empty()) {
        out.warn(
            Code::HostSettingsLost,
            format!("At {}, {} has {}, which the new host does not get.", row.place, row.name, all_of(&row.left_out)),
            "If the node needs them, set them in another way, such as with --label or a MachineConfig.",
        );
    }
}
