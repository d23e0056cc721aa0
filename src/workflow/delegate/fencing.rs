//! Fencing on Cluster API, where the provider powers off and installs whatever server its own
//! record names.

use crate::domain::bmc::servers::Probes;
use crate::domain::hold::paused_hosts::paused;
use crate::domain::hold::remediators::competitor;
use crate::domain::survey::assessment::Assessment;
use crate::domain::survey::chain::Chain;
use crate::domain::survey::consent::loss;
use crate::model::{
    BmcAddress, Code, Fence, Finding, Host, Job, Kind, Need, Object, Request, Scope, Server,
};
use crate::workflow::Inputs;

/// Whether the node's server is one of Metal3's or Tinkerbell's. A cloud ends its instance itself.
pub fn has_server_to_fence(chain: &Chain, scope: &Scope) -> bool {
    scope.cluster_api_namespace().is_some()
        && chain.node.is_some()
        && chain.machine.is_some_and(|machine| machine.host.is_some())
}

/// Whether the plan proves the node's BMC. A node that is alive is left to its pool's provider,
/// but `check` asks what would happen if it died.
pub fn proves_bmc(job: Job, request: &Request, chain: &Chain, scope: &Scope) -> bool {
    job != Job::Drain
        && has_server_to_fence(chain, scope)
        && (!chain.alive() || request.rehearses_death)
}

fn check_record(out: &mut Assessment, inputs: &Inputs, host: &Host, record: Option<&Server>) {
    let recorded = host.bmc().or(record.map(|row| row.bmc.clone()));
    let asked = inputs.old_bmc.map(|probe| &probe.endpoint.address);
    // One BMC may be named with Redfish's port or with IPMI's.
    let is_other = |(own, other): &(BmcAddress, &BmcAddress)| match own.is_redfish()
        == other.is_redfish()
        && record.is_none()
    {
        true => !own.same_system(other),
        false => own.endpoint().0 != other.endpoint().0,
    };
    if let Some((own, other)) = recorded.zip(asked).filter(is_other) {
        out.block(
            Code::BmcWrongServer,
            format!("The pool's provider has {} on record as the BMC of {}, and would power off and install that server, not the one at {}.", own.authority(), host.meta.name, other.authority()),
            "Correct the address that is wrong.",
        );
    }
    out.findings.extend(paused(host));
    if host.detach_asked {
        out.block(Code::HostUnsafe, format!("Host {} is detached, so Metal3 would never release it.", host.meta.name), "Find out who detached it, and why. `replace-node status` shows whether a run holds it.");
    }
    if host.disable_power_off {
        out.block(
            Code::PowerOffDisabled,
            format!(
                "Host {} has disablePowerOff, so Metal3 cannot keep its server off.",
                host.meta.name
            ),
            "If someone could power it on again, remove spec.disablePowerOff from the host.",
        );
    }
}

/// The permissions with which a run keeps health checks and Metal3 off a server that it powers off.
pub fn needs_for_power(out: &mut Assessment, inputs: &Inputs) {
    let checks = inputs
        .survey
        .facts
        .health_checks
        .all()
        .unwrap_or_default()
        .iter()
        .map(|check| check.target.clone());
    let host = inputs
        .chain
        .host
        .map(Object::target)
        .filter(|host| host.kind == Kind::BareMetalHost);
    for target in checks.chain(host) {
        let need = Need::new(&["get", "patch"], target.kind, &target.namespace);
        out.needs
            .extend((!out.needs.contains(&need)).then_some(need));
    }
}

/// What the provider does with a BMC that the run could not prove.
fn unfenced(inputs: &Inputs) -> Option<Finding> {
    let (name, probe) = (&inputs.chain.name, inputs.old_bmc?);
    let bmc = probe.endpoint.address.authority();
    Some(match probe.systems {
        Ok(_) => loss(
            Code::BmcUnproven,
            vec![format!("server:{bmc}")],
            format!(
                "The server at {bmc} is not proved to be that of {name}, and the pool's provider may erase and install it."
            ),
            "Correct the BMC address that the provider has on record.",
            &inputs.request.waivers,
        ),
        Err(_) => Finding::warning(
            Code::SlowDeletion,
            format!(
                "The pool's provider releases the server of {name} only once its BMC answers. Until then the Machine stays, and no new one is made."
            ),
            "Repair the BMC. Tinkerbell tries again only once its failed BMC Job is deleted. If the server is gone for good, start with --with on Metal3. Once the run waits for the Machine, detach and delete the host, or delete the Hardware.",
        ),
    })
}

/// Proves the node's BMC. `record` is Tinkerbell's.
pub fn fence(out: &mut Assessment, inputs: &Inputs, record: Option<&Server>) -> Option<Fence> {
    let Inputs {
        chain,
        survey,
        request,
        ..
    } = *inputs;
    let other = out.or_report(competitor(&chain.name, &survey.facts, &request.waivers));
    out.findings.extend(other.flatten());
    chain
        .host
        .into_iter()
        .for_each(|host| check_record(out, inputs, host, record));
    needs_for_power(out, inputs);
    out.needs.extend([
        Need::new(&["delete"], Kind::Pod, ""),
        Need::new(&["list"], Kind::VolumeAttachment, ""),
    ]);
    let (fence, login) = inputs.fence_by(
        out,
        Probes {
            old: inputs.old_bmc,
            new: None,
            may_be_attested: true,
        },
    )?;
    out.credentials.old = login;
    if matches!(fence, Fence::Attested { .. })
        && (record.is_some() || chain.host.is_some_and(|host| host.bmc_address.is_some()))
    {
        out.findings.extend(unfenced(inputs));
    }
    Some(fence)
}
