//! From a resource's spec, and the Secrets that it may use, to the engine's request.

use std::str::FromStr;

use serde_json::Value;

use super::resource::{self, Replacement, SecretRef, Spec};
use crate::adapter::Cluster;
use crate::model::{
    BmcAccess, Code, DrainOptions, Finding, HostName, Kind, NewServer, NodeMetadata, NodeName,
    OldServer, Redeploy, Request, Unknown, Waivers, check_name, parse_label,
};
use crate::service::request_secrets;

/// No host can have this name, so it is never taken for a spare.
const UNNAMED: &str = "(spec.bmcAddress)";

pub fn invalid(field: &str, why: impl std::fmt::Display) -> Finding {
    Finding::blocker(
        Code::RequestInvalid,
        format!("spec.{field}: {why}."),
        "Correct the Secret, or create another NodeReplacement.",
    )
}

fn parsed<T: FromStr<Err = String>>(
    field: &str,
    text: &Option<String>,
) -> Result<Option<T>, Finding> {
    let parsed = text.as_deref().map(str::parse).transpose();
    parsed.map_err(|why| invalid(field, why))
}

/// The referenced Secrets. One that does not exist is null.
#[derive(Default)]
pub struct Secrets {
    login: Value,
    old_login: Value,
    pub network: Value,
}

impl Secrets {
    pub async fn read(cluster: &Cluster, resource: &Replacement) -> Result<Self, Finding> {
        let read = async |reference: &Option<SecretRef>| {
            let Some(SecretRef { name }) =
                reference.as_ref().filter(|r| check_name(&r.name).is_ok())
            else {
                return Ok(Value::Null);
            };
            let found = cluster.get_own(Kind::Secret, &resource.meta.namespace, name);
            let found = found.await.map_err(|error| Unknown(error.to_string()));
            found.map(Option::unwrap_or_default)
        };
        Ok(Self {
            login: read(&resource.spec.bmc_secret_ref).await?,
            old_login: read(&resource.spec.old_bmc_secret_ref).await?,
            network: read(&resource.spec.network_data_secret_ref).await?,
        })
    }
}

/// What the spec asks for, without its Secrets.
pub fn choices(spec: &Spec, node: &NodeName) -> Result<Request, Finding> {
    if spec.any_spare && (spec.with.is_some() || spec.bmc_address.is_some()) {
        return Err(invalid(
            "anySpare",
            "it cannot be combined with spec.with or spec.bmcAddress",
        ));
    }
    if spec.keep_name && spec.new_name.is_some() {
        return Err(invalid(
            "keepName",
            "it cannot be combined with spec.newName",
        ));
    }
    let drain = spec.drain.clone().unwrap_or_default();
    let labels = (spec.labels.iter()).map(|(key, value)| parse_label(&format!("{key}={value}")));
    let taints = spec.taints.iter().map(|taint| taint.parse());
    let mut request = Request {
        node: node.clone(),
        waivers: Waivers {
            accept_data_loss: spec.accept_data_loss.then(Vec::new),
            ignore_gitops: spec.ignore_gitops,
            trust_network: spec.trust_network,
            trust_root_device: spec.trust_root_device,
            trust_hardware: spec.trust_hardware,
            // The agent has no right to purge.
            no_rebuild_storage: true,
            allow_power_off: spec.allow_power_off,
            ignore_remediation: spec.ignore_remediation,
            trust_name: spec.trust_name,
            ..Waivers::default()
        },
        redeploy: match spec.redeploy {
            None | Some(resource::Redeploy::Always) => Redeploy::Always,
            Some(resource::Redeploy::IfNeeded) => Redeploy::IfNeeded,
        },
        drain: DrainOptions {
            force: drain.force,
            delete_emptydir_data: drain.delete_emptydir_data,
            grace_period: drain.grace_period,
            skip_wait_for_delete_timeout: drain.skip_wait_for_delete_timeout,
        },
        new: NewServer {
            with: parsed::<HostName>("with", &spec.with)?.filter(|h| h.as_str() != node.as_str()),
            any_spare: spec.any_spare,
            name: parsed("newName", &spec.new_name)?.or(spec.keep_name.then(|| node.clone())),
            bmc_address: parsed("bmcAddress", &spec.bmc_address)?,
            boot_mac: parsed("bootMac", &spec.boot_mac)?,
            trust_boot_mac: spec.trust_boot_mac,
            boot_mode: parsed("bootMode", &spec.boot_mode)?,
            root: parsed("rootDevice", &spec.root_device)?,
            dhcp: spec.dhcp,
            ..NewServer::default()
        },
        old: OldServer {
            bmc_address: parsed("oldBmcAddress", &spec.old_bmc_address)?,
            assume_off: spec.assume_off,
            reboot_first: spec
                .reboot_first
                .then_some(crate::service::reboot::USUAL_WAIT),
            ..OldServer::default()
        },
        bmc: BmcAccess {
            allow_ipmi: spec.allow_ipmi,
            ..BmcAccess::default()
        },
        metadata: NodeMetadata {
            labels: (labels.collect::<Result<_, _>>()).map_err(|why| invalid("labels", why))?,
            taints: (taints.collect::<Result<_, String>>())
                .map_err(|why| invalid("taints", why))?,
            drop_labels: spec.drop_labels.clone(),
        },
        ..Request::default()
    };
    if request.new.bmc_address.is_some() && request.new.with.is_none() {
        request.new.name.get_or_insert_with(|| node.clone());
    }
    Ok(request)
}

pub fn request(spec: &Spec, node: &NodeName, secrets: &Secrets) -> Result<Request, Finding> {
    let mut request = choices(spec, node)?;
    if spec.network_data_secret_ref.is_some() {
        let text = request_secrets::network_data(&secrets.network);
        request.new.network_data = Some(text.map_err(|why| invalid("networkDataSecretRef", why))?);
    }
    if let Some(address) = &request.old.bmc_address {
        let old = request_secrets::row(
            HostName::trusted(node.as_str()),
            address,
            &secrets.old_login,
        );
        (request.inventory).push(old.map_err(|why| invalid("oldBmcSecretRef", why))?);
    }
    if let Some(address) = &request.new.bmc_address {
        let name = request.new.with.get_or_insert(HostName::trusted(UNNAMED));
        let new = request_secrets::row(name.clone(), address, &secrets.login);
        (request.inventory).push(new.map_err(|why| invalid("bmcSecretRef", why))?);
    }
    Ok(request)
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use serde_json::json;

    use super::*;
    use crate::service::request_secrets::LOGIN_TYPE;

    fn ask(address: &str, kind: &str) -> Result<Request, Finding> {
        let data = [
            ("address", "bmc.test:8443"),
            ("username", "u"),
            ("password", "p"),
            ("insecure", "true"),
        ];
        let data: Value = data
            .map(|(key, text)| (key, STANDARD.encode(text)))
            .into_iter()
            .collect();
        let secrets = Secrets {
            login: json!({"type": kind, "data": data}),
            ..Secrets::default()
        };
        let spec = Spec {
            bmc_address: Some(address.into()),
            ..Spec::default()
        };
        request(&spec, &NodeName::trusted("old"), &secrets)
    }

    #[test]
    fn a_login_and_its_waiver_hold_for_their_own_bmc_alone() {
        let request = ask("redfish://bmc.test:8443/redfish/v1/Systems/1", LOGIN_TYPE).unwrap();
        assert!(request.bmc.login.is_none() && request.bmc.trust.is_none());
        assert_eq!(request.inventory[0].insecure, Some(true));
        assert_eq!(request.new.name.unwrap().as_str(), "old");
    }

    #[test]
    fn a_login_is_refused_for_any_other_address_or_type() {
        for (address, kind) in [
            ("other.test:8443", LOGIN_TYPE),
            ("bmc.test:8444", LOGIN_TYPE),
            (
                "redfish+http://bmc.test:8443/redfish/v1/Systems/1",
                LOGIN_TYPE,
            ),
            ("bmc.test:8443", "Opaque"),
        ] {
            let code = ask(address, kind).err().map(|finding| finding.code);
            assert_eq!(code, Some(Code::RequestInvalid), "{address} {kind}");
        }
    }
}
