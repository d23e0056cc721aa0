//! The kinds that a Cluster API lab serves, which depend on its version and provider.

use crate::{
    api::{self, Kind, kind},
    hub,
    object::Object,
    options::{Infrastructure, Owner},
    world::Lab,
};
use serde_json::{Value, json};

pub const HARDWARE: Kind = kind("tinkerbell.org/v1alpha1", "Hardware", "hardware");
pub const EKSA_CLUSTER: Kind = kind("anywhere.eks.amazonaws.com/v1alpha1", "Cluster", "clusters");

pub struct Kinds {
    pub cluster: Kind,
    pub deployment: Kind,
    pub set: Kind,
    pub machine: Kind,
    pub health_check: Kind,
    pub drain_rule: Kind,
    pub control_plane: Kind,
    /// The provider's machine, and its template.
    pub infrastructure: Kind,
    pub template: Kind,
}

pub fn is_v1beta1(lab: Lab) -> bool {
    lab.options.capi == "v1beta1"
}

pub fn kinds(lab: Lab) -> Kinds {
    const OLD_PROVIDER: &str = "infrastructure.cluster.x-k8s.io/v1beta1";
    let (core, control_plane, provider) = match is_v1beta1(lab) {
        true => (
            "cluster.x-k8s.io/v1beta1",
            "controlplane.cluster.x-k8s.io/v1beta1",
            OLD_PROVIDER,
        ),
        false => (
            "cluster.x-k8s.io/v1beta2",
            "controlplane.cluster.x-k8s.io/v1beta2",
            "infrastructure.cluster.x-k8s.io/v1beta2",
        ),
    };
    let (infrastructure, template) = match lab.options.infrastructure {
        _ if lab.options.is_hosted() => (hub::kinds::AGENT_MACHINE, hub::kinds::AGENT_TEMPLATE),
        Infrastructure::Metal3 => (
            kind(provider, "Metal3Machine", "metal3machines"),
            kind(provider, "Metal3MachineTemplate", "metal3machinetemplates"),
        ),
        Infrastructure::Tinkerbell => (
            kind(OLD_PROVIDER, "TinkerbellMachine", "tinkerbellmachines"),
            kind(
                OLD_PROVIDER,
                "TinkerbellMachineTemplate",
                "tinkerbellmachinetemplates",
            ),
        ),
    };
    Kinds {
        cluster: kind(core, "Cluster", "clusters"),
        deployment: kind(core, "MachineDeployment", "machinedeployments"),
        set: kind(core, "MachineSet", "machinesets"),
        machine: kind(core, "Machine", "machines"),
        health_check: kind(core, "MachineHealthCheck", "machinehealthchecks"),
        drain_rule: kind(core, "MachineDrainRule", "machinedrainrules"),
        control_plane: kind(control_plane, "KubeadmControlPlane", "kubeadmcontrolplanes"),
        infrastructure,
        template,
    }
}

pub fn watched(lab: Lab) -> Vec<Kind> {
    let k = kinds(lab);
    let mut all = vec![
        k.cluster,
        k.deployment,
        k.set,
        k.machine,
        k.health_check,
        k.drain_rule,
        k.control_plane,
        k.infrastructure,
        k.template,
    ];
    match lab.options.infrastructure {
        Infrastructure::Metal3 => all.push(api::HOST),
        Infrastructure::Tinkerbell => all.extend([HARDWARE, super::rufio::BMC, super::rufio::JOB]),
    }
    all.extend((lab.options.owner == Owner::Eksa).then_some(EKSA_CLUSTER));
    all
}

pub fn served(lab: Lab) -> Vec<Kind> {
    let mut all = watched(lab);
    if all.contains(&api::HOST) {
        all.push(api::HARDWARE_DATA);
    }
    all
}

/// A reference as the served version spells it.
pub fn reference(lab: Lab, kind: Kind, namespace: &str, name: &str) -> Value {
    match is_v1beta1(lab) {
        true => {
            json!({"apiVersion": kind.api_version, "kind": kind.name, "name": name, "namespace": namespace})
        }
        false => json!({"apiGroup": kind.group(), "kind": kind.name, "name": name}),
    }
}

/// Whether a provider's machine says that its server is installed.
pub fn is_provisioned(machine: &Value) -> bool {
    machine.flag("status.ready") || machine.flag("status.initialization.provisioned")
}
