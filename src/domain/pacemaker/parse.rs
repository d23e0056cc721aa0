//! The PacemakerCluster, and the Secrets from which the etcd operator makes its fence devices.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use crate::domain::objects::kubernetes::{secret_login, secret_text};
use crate::domain::objects::{ETCD_NAMESPACE, Raw};
use crate::model::{
    BmcAddress, FencingSecret, HostName, Login, NodeName, Pacemaker, PacemakerNode, Server, Time,
    Trust,
};

pub const SETUP_JOBS: &str = "app.kubernetes.io/component=two-node-fencing-setup";

pub fn cluster(raw: &Value) -> Pacemaker {
    let node = |entry: &Value| {
        let as_object = json!({"status": entry});
        PacemakerNode {
            name: NodeName::trusted(entry.text("/nodeName")),
            online: as_object.is("Online"),
            unclean: as_object.condition("Clean")["status"] == "False",
            can_be_fenced: as_object.is("FencingAvailable"),
        }
    };
    let wanted = ["Healthy", "InService", "NodeCountAsExpected"].into_iter();
    Pacemaker {
        updated: Time::parse(raw.text("/status/lastUpdated")).unwrap_or_default(),
        unmet: wanted
            .filter(|condition| !raw.is(condition))
            .map(String::from)
            .collect(),
        nodes: raw.items("/status/nodes").iter().map(node).collect(),
    }
}

pub fn secret_name(node: &NodeName) -> String {
    format!("fencing-credentials-{node}")
}

/// The operator needs the word `redfish`, and takes the default port from the word `https`.
pub fn address(bmc: &BmcAddress) -> String {
    format!(
        "redfish+{}{}",
        bmc.origin(),
        bmc.system_path().unwrap_or_default()
    )
}

fn text(raw: &Value, key: &str) -> String {
    secret_text(raw, key)
        .map(|text| text.expose_secret().into())
        .unwrap_or_default()
}

pub fn fencing(raw: &Value) -> FencingSecret {
    FencingSecret {
        meta: raw.meta(),
        address: text(raw, "address"),
    }
}

/// The node's BMC as Pacemaker reaches it. Its scheme says nothing of how to install the server.
pub fn server(node: &NodeName, raw: &Value) -> Option<Server> {
    let address = text(raw, "address");
    let (_, bare) = address.split_once("://")?;
    Some(Server {
        login: secret_login(raw, ""),
        insecure: Some(text(raw, "certificateVerification") == "Disabled"),
        ..Server::new(HostName::trusted(node.as_str()), bare.parse().ok()?)
    })
}

pub fn secret(node: &NodeName, bmc: &BmcAddress, trust: &Trust, login: &Login) -> Value {
    let verification = if *trust == Trust::Insecure {
        "Disabled"
    } else {
        "Enabled"
    };
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": secret_name(node), "namespace": ETCD_NAMESPACE},
        "data": {
            "address": STANDARD.encode(address(bmc)),
            "username": STANDARD.encode(&login.username),
            "password": STANDARD.encode(login.password.expose_secret()),
            "certificateVerification": STANDARD.encode(verification),
        },
    })
}
