//! Onboarding with no Metal3: what a host would have recorded goes into one Secret for each node.

use secrecy::ExposeSecret;

use super::{Change, SecretWrite};
use crate::domain::iso::stored_server;
use crate::domain::network::network_data;
use crate::domain::objects::Raw;
use crate::domain::objects::kubernetes::{secret_login, secret_text};
use crate::model::{DHCP_ANNOTATION, HostName, Server};

/// The stored servers as an inventory. The nodes themselves are asked for their disks and networks.
pub fn as_inventory(stored: &[Server], has_other_login: bool) -> Vec<Server> {
    let row = |own: &Server| Server {
        login: own.login.clone().filter(|_| !has_other_login),
        insecure: own.insecure,
        boot_mac: own.boot_mac,
        ..Server::new(own.name.clone(), own.bmc.clone())
    };
    stored.iter().map(row).collect()
}

impl Change {
    /// Turns the change for a planned host into that for its node's Secret. What could not be found out
    /// now stays as it was `earlier`.
    pub fn into_stored(self, name: &str, earlier: Option<&Server>) -> Self {
        let host = self.whole_host().unwrap_or_default();
        let mut server = Server {
            login: secret_login(&self.secret, ""),
            insecure: Some(host.flag("/spec/bmc/disableCertificateVerification")),
            boot_mac: host.text("/spec/bootMACAddress").parse().ok(),
            boot_mode: host.text("/spec/bootMode").parse().ok(),
            root: host.typed("/spec/rootDeviceHints").ok().flatten(),
            network_data: self
                .network_secret
                .as_ref()
                .and_then(|raw| secret_text(raw, "nmstate")),
            is_on_dhcp: host["metadata"]["annotations"][DHCP_ANNOTATION] == "true",
            ..Server::new(HostName::trusted(name), self.address.clone())
        };
        if let Some(earlier) = earlier {
            server.root = server.root.or(earlier.root.clone());
            let has_keys = |own: &Server| {
                own.network_data
                    .as_ref()
                    .is_some_and(|text| network_data::holds_keys(text.expose_secret()))
            };
            // A node does not show its keys, so what it says never replaces settings that have some.
            if (server.network_data.is_none() && !server.is_on_dhcp)
                || (has_keys(earlier) && !has_keys(&server))
            {
                (server.network_data, server.is_on_dhcp) =
                    (earlier.network_data.clone(), earlier.is_on_dhcp);
            }
        }
        let secret = stored_server::secret(&server);
        let settled = earlier.is_some_and(|earlier| stored_server::secret(earlier) == secret);
        Self {
            secret_name: stored_server::secret_name(name),
            secret_write: (!settled)
                .then_some(earlier.map_or(SecretWrite::Create, |_| SecretWrite::Update)),
            secret,
            patch: None,
            network_secret: None,
            host: None,
            recorded: if settled { Vec::new() } else { self.recorded },
            settled,
            ..self
        }
    }
}
