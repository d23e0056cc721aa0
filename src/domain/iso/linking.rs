//! On a cluster that has hosts and Machines, gives the new node its own, as Red Hat's procedure does:
//! a host with no BMC that is externally provisioned, and a Machine that is tied to it.

use serde_json::{Value, json};

use crate::domain::host::manifest::running_host;
use crate::domain::machine::provision::machine_sound;
use crate::domain::objects::HOSTS_NAMESPACE;
use crate::domain::objects::machine_api::consumer_ref;
use crate::model::{
    Action, Decision, GoAhead, New, Object, RUN_ANNOTATION, RunId, Situation, Target, act,
};

pub fn host(new: &New, run: &RunId) -> Value {
    let mut manifest = running_host(&new.host, HOSTS_NAMESPACE, new.boot_mac, new.boot_mode);
    manifest["metadata"]["labels"] = json!(new.host_labels);
    manifest["metadata"]["annotations"] = json!({RUN_ANNOTATION: run});
    manifest["spec"]["rootDeviceHints"] = json!(new.root);
    if let Some(machine) = &new.machine {
        manifest["spec"]["consumerRef"] = consumer_ref(machine.as_str());
    }
    manifest
}

/// Turns the manifest of a Machine that installs its host into that of one that only stands for it.
pub fn without_deploy(mut machine: Value) -> Value {
    if let Some(spec) = machine["spec"]["providerSpec"]["value"].as_object_mut() {
        spec.remove("customDeploy");
    }
    machine
}

pub fn with_provider_id(mut machine: Value, host: &Target) -> Value {
    machine["spec"]["providerID"] = format!(
        "baremetalhost:///{}/{}/{}",
        host.namespace, host.name, host.uid
    )
    .into();
    machine
}

/// The Machine gets its addresses from this status, and the etcd operator adds a member only for a
/// Node whose address a Machine has.
pub fn status(raw: &Value, new: &New, given: &GoAhead) -> Value {
    let nic = |(ip, mac): (_, &Option<_>)| json!({"ip": ip, "mac": mac.unwrap_or(new.boot_mac)});
    let nics = Vec::from_iter(given.addresses.iter().zip(&given.macs).map(nic));
    let mut status = json!({"poweredOn": true, "hardware": {"hostname": new.name, "nics": nics}});
    // Where Metal3 is not running, nothing else writes the fields that a status must have.
    if raw["status"]["provisioning"]["state"]
        .as_str()
        .is_none_or(str::is_empty)
    {
        status["provisioning"] = json!({"ID": "", "state": "unmanaged"});
        (
            status["operationalStatus"],
            status["errorCount"],
            status["errorMessage"],
        ) = (json!("discovered"), json!(0), json!(""));
    }
    json!({"status": status})
}

pub fn link(s: Situation) -> Decision {
    machine_sound(s)?;
    let new = s.successor()?;
    let Some(host) = s.new_host()? else {
        return act(Action::CreateUnmanagedHost);
    };
    if host.hardware.addresses.is_empty() {
        return act(Action::DescribeHost(host.target()));
    }
    match (&new.machine, s.new_machine()?) {
        (Some(_), None) => act(Action::CreateLinkedMachine(host.target())),
        (Some(name), Some(_)) => Ok(format!("host {} and Machine {name} exist", new.host)),
        (None, _) => Ok(format!("host {} exists", new.host)),
    }
}
