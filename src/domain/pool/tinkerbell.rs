//! Tinkerbell's Hardware, and its records of BMCs.

use serde_json::Value;

use crate::domain::objects::kubernetes::secret_login;
use crate::domain::objects::{Parsed, Raw};
use crate::model::{Hardware, Host, HostName, HostState, Server};

pub(super) const HARDWARE_OWNER: &str = "v1alpha1.tinkerbell.org/ownerName";

/// Hardware, as far as it resembles a host. It has no address that Metal3 could use.
pub fn hardware(raw: &Value) -> Host {
    let meta = raw.meta();
    let macs = raw
        .items("/spec/interfaces")
        .iter()
        .filter_map(|nic| nic.text("/dhcp/mac").parse().ok());
    Host {
        consumer: meta.labels.get(HARDWARE_OWNER).cloned(),
        state: HostState::Hardware,
        hardware: Hardware {
            macs: macs.collect(),
            ..Hardware::default()
        },
        meta,
        ..Host::default()
    }
}

/// The name of the Hardware's BMC record, which is in the same namespace.
pub fn bmc_name(hardware: &Value) -> Option<String> {
    hardware.some_text("/spec/bmcRef/name")
}

/// The namespace and the name of the Secret with the BMC's login.
pub fn login_secret(record: &Value) -> Option<(String, String)> {
    let reference = record.at("/spec/connection/authSecretRef");
    let namespace = reference
        .some_text("/namespace")
        .unwrap_or(record.meta().namespace);
    Some((namespace, reference.some_text("/name")?))
}

/// The record as a row of an inventory. `None` if it names neither Redfish nor IPMI.
pub fn server(name: HostName, record: &Value, secret: Option<&Value>) -> Parsed<Option<Server>> {
    let connection = record.at("/spec/connection");
    let options = connection.at("/providerOptions");
    if options["rpc"].is_object() || options["intelAMT"].is_object() {
        return Ok(None);
    }
    // `port` is IPMI's. Tinkerbell tries Redfish too, unless it is told an order.
    let (scheme, port) = match options.text("/preferredOrder/0").to_lowercase().as_str() {
        "ipmitool" => (
            "ipmi://",
            options["ipmitool"]["port"]
                .as_u64()
                .or(connection["port"].as_u64()),
        ),
        _ => ("", options["redfish"]["port"].as_u64()),
    };
    let host = match connection.text("/host") {
        host if host.parse::<std::net::Ipv6Addr>().is_ok() => format!("[{host}]"),
        host => host.into(),
    };
    let port = port
        .filter(|port| *port > 0)
        .map(|port| format!(":{port}"))
        .unwrap_or_default();
    Ok(Some(Server {
        login: secret.and_then(|raw| secret_login(raw, "")),
        insecure: Some(connection.flag("/insecureTLS")),
        ..Server::new(name, format!("{scheme}{host}{port}").parse()?)
    }))
}
