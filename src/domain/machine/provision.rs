//! Creates the new host, has it inspected, and only then has it installed.

use crate::domain::host::fit::HOST_FIT;
use crate::domain::host::guards::HOST_FREE;
use crate::domain::host::inspection;
use crate::domain::{fence, hold, storage};
use crate::model::{
    AMENDMENT_ANNOTATION, Action, Change, Code, Decision, FORGET, Host, HostState, Installer,
    Machine, MachineName, Network, New, Object, Pending, Pool, RESUME, RUN_ANNOTATION, Situation,
    Target, Trust, act, blocked, includes, lacks, named, pinned, wait,
};

fn secret(s: Situation, name: &str, write: fn(Option<Target>) -> Action) -> Result<(), Pending> {
    let plan = s.plan();
    let Some(secret) = named(s.facts.host_secrets.all()?, name) else {
        return act(write(None));
    };
    if secret.meta.deleting || !secret.meta.made_by(&plan.run) {
        return wait(format!(
            "waiting for the old Secret {name} to be deleted with its host"
        ));
    }
    if secret.meta.annotation(AMENDMENT_ANNOTATION) != Some(&plan.amendment.to_string()) {
        return act(write(Some(secret.target())));
    }
    Ok(())
}

/// Whether an amendment has changed something that a host cannot change, or was inspected with.
fn outdated(host: &Host, new: &New) -> bool {
    let network = matches!(new.network, Network::Data { .. });
    host.bmc().as_ref() != Some(&new.bmc)
        || host.boot_mac != Some(new.boot_mac)
        || host.bmc_insecure != (new.trust == Trust::Insecure)
        || (new.boot_mode.is_some() && host.boot_mode != new.boot_mode)
        || host.network_secret.is_some() != network
}

/// Makes sure that the old server is not running under the name that is about to be used.
fn keep_old_off(s: Situation) -> Result<(), Pending> {
    let reused = s.successor()?.same_server && s.new_host()?.is_some();
    if s.journal.old_server_is_fenced() && !reused {
        fence::steps::keep_off(s)?;
    }
    Ok(())
}

pub fn create_host(s: Situation) -> Decision {
    let new = s.successor()?;
    let host = s.new_host()?;
    if new.spare.is_none() {
        match host {
            Some(host) if host.meta.deleting => return wait(host.condition()),
            Some(host) if outdated(host, new) => return act(Action::DiscardHost(host.target())),
            _ => secret(s, &new.bmc_secret, Action::WriteBmcSecret)?,
        }
    }
    if let Network::Data { .. } = new.network {
        secret(s, &new.network_secret, Action::WriteNetworkSecret)?;
    }
    if let Some(name) = &new.extras.meta_data_secret {
        secret(s, name, Action::WriteMetaDataSecret)?;
    }
    let Some(host) = host else {
        HOST_FREE.check(s)?;
        keep_old_off(s)?;
        return act(Action::CreateHost);
    };
    hold::steps::reserve_spare(s)?;
    let labelled = includes(&host.meta.labels, &new.host_labels);
    let networked = !matches!(new.network, Network::Data { .. })
        || host.network_secret.as_ref() == Some(&new.network_secret);
    // A host that is booted again gets its network with that request.
    if host.root.as_ref() != Some(&new.root) || !labelled || !(networked || new.inspects_again) {
        return act(Action::ConfigureHost(host.target()));
    }
    if new.inspects_again && !inspection::is_booted(s, host) {
        keep_old_off(s)?;
    }
    inspection::boot_again(s, host)?;
    inspection::stop_on_failure(s, host)?;
    HOST_FIT.check(s)
}

fn decorated(machine: &Machine, new: &New) -> bool {
    let (labels, taints) = new.machine_decoration();
    includes(&machine.node_labels, labels)
        && taints.iter().all(|taint| machine.taints.contains(taint))
}

/// A MachineSet's new Machine takes any free host, so ours is made the only one it can get.
fn claim_through_set(s: Situation, host: &Host) -> Result<(), Pending> {
    let new = s.successor()?;
    let machine = s.new_machine()?;
    if let Some(machine) = machine.filter(|m| host.consumer.as_ref() == Some(&m.meta.name)) {
        return wait(format!(
            "waiting for {} to claim the host",
            machine.target()
        ));
    }
    hold::steps::reserve_free_hosts(s)?;
    HOST_FIT.check(s)?;
    hold::steps::close(s, |hold| matches!(hold.change, Change::ScaledDown { .. }))?;
    let own = s.owning_set()?;
    let is_short = |set: &&Pool| set.count + 1 == own.replicas && machine.is_none();
    if s.old()?.taken_out.is_some()
        && let Some(set) = pinned(s.facts.pools.all()?, &own.set).filter(is_short)
    {
        return act(Action::GrowSet(set.target()));
    }
    let Some(machine) = machine else {
        let hosts = s.facts.hosts.all()?;
        let is_waiting = |other: &&Machine| {
            other.belongs_to(&own.set)
                && other.host.is_none()
                && !other.meta.deleting
                && !other.failed()
                && other.meta.annotation(RUN_ANNOTATION).is_none()
                && hosts
                    .iter()
                    .all(|host| host.consumer.as_ref() != Some(&other.meta.name))
        };
        if let Some(waiting) = s
            .facts
            .machines
            .all()?
            .iter()
            .find(is_waiting)
            .filter(|_| own.is_shared)
        {
            return act(Action::AdoptMachine(waiting.target()));
        }
        let machines = s.facts.machines.all()?.iter();
        let staying = machines.filter(|other| other.belongs_to(&own.set) && !other.meta.deleting);
        if own.is_shared && staying.count() >= own.replicas as usize {
            return blocked(
                Code::HostInUse,
                format!(
                    "{} has all its Machines, and none waits for host {}: its new Machine has taken another host.",
                    own.set, new.host
                ),
                advice![
                    "To keep that host, run ",
                    FORGET,
                    ". Otherwise delete that Machine and run ",
                    RESUME,
                    "."
                ],
            );
        }
        return wait("waiting for the MachineSet to make a Machine");
    };
    if let Some(taken) = &machine.host {
        return blocked(
            Code::HostInUse,
            format!(
                "The set's new {} has taken host {taken}, not {}.",
                machine.target(),
                new.host
            ),
            advice![
                "To keep that host, run ",
                FORGET,
                ". Otherwise delete the Machine and run ",
                RESUME,
                "."
            ],
        );
    }
    if !decorated(machine, new) {
        return act(Action::Decorate(machine.target()));
    }
    let machine = MachineName::trusted(&machine.meta.name);
    act(Action::AssignHost {
        host: host.target(),
        machine,
    })
}

/// Stops the run on a Machine that has failed, which is final.
pub fn machine_sound(s: Situation) -> Result<(), Pending> {
    match s.new_machine()?.filter(|machine| machine.failed()) {
        Some(machine) => blocked(
            Code::MachineFailed,
            format!(
                "{} has failed: {}",
                machine.target(),
                machine.error.as_deref().unwrap_or("no reason given")
            ),
            advice![
                "Run ",
                FORGET,
                format!(", then `replace-node {}` again.", s.successor()?.name)
            ],
        ),
        None => Ok(()),
    }
}

pub fn install(s: Situation) -> Decision {
    let new = s.successor()?;
    machine_sound(s)?;
    let Some(host) = s.new_host()? else {
        return wait(format!("host {} does not exist", new.host));
    };
    if !s.installing() {
        HOST_FREE.check(s)?;
        storage::guards::may_overwrite_root(s)?;
    }
    if !host.deploying {
        if let (Some(machine), None) = (s.new_machine()?, s.plan().set()) {
            return wait(format!(
                "waiting for {} to claim the host",
                machine.target()
            ));
        }
        hold::steps::reserve_spare(s)?;
        keep_old_off(s)?;
        match s.plan().installer() {
            Installer::Set(_) => claim_through_set(s, host)?,
            Installer::Machine(_) => return act(Action::CreateMachine),
            Installer::Host(_) => return act(Action::Deploy(host.target())),
            Installer::Nobody
            | Installer::Iso(_)
            | Installer::Hub(_)
            | Installer::NodePool(_)
            | Installer::Pool
            | Installer::Earlier(_) => {
                return Err(lacks("new"));
            }
        }
    }
    hold::steps::close(s, |hold| {
        matches!(hold.change, Change::Reserved { .. } | Change::Booted(_))
    })?;
    match host.state {
        HostState::Provisioned => Ok(format!("host {} is provisioned", new.host)),
        _ => wait(host.condition()),
    }
}
