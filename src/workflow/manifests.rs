//! Secrets and BareMetalHosts from an inventory alone, with no cluster and no BMC to ask.

use secrecy::ExposeSecret;
use serde_json::{Value, json};

use crate::domain::host;
use crate::domain::network::network_data::desired;
use crate::domain::network::row_network;
use crate::domain::objects::{HOSTS_NAMESPACE, render};
use crate::model::{BmcAddress, Login, Server, Version};

/// How servers are to be described.
pub struct Description {
    /// The hosts exist already, and get only a Secret and a patch.
    pub onboard: bool,
    pub show_secrets: bool,
    pub namespace: Option<String>,
    pub bmc_scheme: Option<String>,
    pub bmc_system: Option<String>,
    pub allow_ipmi: bool,
    pub insecure: bool,
}

/// The objects of one host.
pub struct Described {
    pub secrets: Vec<Value>,
    pub host: Value,
}

impl Description {
    fn address(&self, given: &BmcAddress) -> Result<BmcAddress, String> {
        if given.is_bare() && self.bmc_scheme.is_none() {
            return Err(format!(
                "needs a full BMC address; take it from `replace-node discover {given}`, or pass --bmc-scheme and --bmc-system"
            ));
        }
        let path = self
            .bmc_system
            .as_ref()
            .map(|id| format!("/redfish/v1/Systems/{id}"));
        let scheme = self.bmc_scheme.as_deref().unwrap_or_default();
        let full = given.completed(scheme.trim_end_matches("://"), &path.unwrap_or_default());
        let full =
            full.map_err(|why| format!("cannot take --bmc-scheme and --bmc-system: {why}"))?;
        if !full.can_be_asked() && !self.allow_ipmi {
            return Err("has an address that is neither Redfish nor IPMI, so its server can never be identified or fenced; \
                        use Redfish, or pass --allow-ipmi"
                .into());
        }
        Ok(full)
    }

    /// The objects of a server, or everything that it lacks.
    pub fn describe(
        &self,
        server: &Server,
        fallback: Option<&Login>,
    ) -> Result<Described, Vec<String>> {
        let mut lacks = Vec::new();
        let address = self.address(&server.bmc).map_err(|why| lacks.push(why));
        let login = server.login.as_ref().or(fallback);
        if login.is_none() && self.show_secrets {
            lacks.push(
                "has no BMC login; add it to the file, or set BMC_USERNAME and BMC_PASSWORD".into(),
            );
        }
        let boot_mac = server.boot_mac.filter(|_| !self.onboard);
        if boot_mac.is_none() && !self.onboard {
            lacks.push(format!(
                "needs a boot MAC; add {}, or pass --onboard if the host exists already",
                server.boot_mac_key
            ));
        }
        let network = boot_mac.map_or(Ok(None), |mac| {
            row_network::checked(server, mac, &[], Version::NEWEST)
        });
        let network = network.map_err(|why| lacks.push(why)).unwrap_or_default();
        let (Ok(bmc), true) = (address, lacks.is_empty()) else {
            return Err(lacks);
        };

        let namespace = self.namespace.as_deref().or(server.namespace.as_deref());
        let namespace = namespace.unwrap_or(HOSTS_NAMESPACE);
        let insecure = self.insecure || server.insecure == Some(true);
        let secret = host::manifest::bmc_secret_name(&server.name);
        // With no login, the values are about to be withheld anyway.
        let blank = Login {
            username: String::new(),
            password: "".into(),
        };
        let mut secrets = vec![host::manifest::bmc_secret(
            &secret,
            namespace,
            login.unwrap_or(&blank),
        )];
        let host = if let Some(boot_mac) = boot_mac {
            let network_secret = network.as_ref().map(|(_, nmstate)| {
                let name = host::manifest::network_secret_name(&server.name);
                secrets.push(host::manifest::network_secret(&name, namespace, nmstate));
                name
            });
            let mut host = host::manifest::host(&host::manifest::HostSpec {
                name: server.name.clone(),
                namespace: namespace.into(),
                bmc,
                secret,
                insecure,
                boot_mac,
                boot_mode: server.boot_mode,
                root: server.root.clone(),
                architecture: server.architecture.clone(),
                network_secret,
            });
            if !server.labels.is_empty() {
                host["metadata"]["labels"] = json!(server.labels);
            }
            host
        } else {
            host::manifest::bmc_patch(&server.name, namespace, &bmc, &secret, insecure)
        };
        if !self.show_secrets {
            secrets = secrets.iter().map(render::withhold).collect();
        }
        Ok(Described { secrets, host })
    }

    /// What is allowed but likely to disappoint, each said once with the hosts it concerns.
    pub fn cautions(&self, servers: &[Server]) -> Vec<String> {
        let new = !self.onboard;
        let address = |server: &Server| self.address(&server.bmc).ok();
        type Rule<'a> = (&'a dyn Fn(&Server) -> bool, &'a str);
        let rules: [Rule; 5] = [
            (
                &|server| new && server.root.is_none(),
                "no root device, so Metal3 will install on /dev/sda",
            ),
            (
                &|server| {
                    new && server
                        .network_data
                        .as_ref()
                        .is_some_and(|text| desired(text.expose_secret()).is_unrouted())
                },
                "the network data has a static address and no default route",
            ),
            (
                &|server| {
                    new && match server.network_data {
                        Some(_) => !server.nic_macs.is_empty(),
                        None => !server.network.is_empty(),
                    }
                },
                "the network data picks a NIC by its MAC, which needs OpenShift 4.14, or 4.22 under a VLAN or a bond",
            ),
            (
                &|server| {
                    address(server).is_some_and(|a| a.is_redfish() && a.system_path().is_none())
                },
                "no system path, which works only if the BMC has exactly one system",
            ),
            (
                &|server| address(server).is_some_and(|a| a.is_cleartext()),
                "the BMC password will travel unencrypted",
            ),
        ];
        let caution = |(applies, text): Rule| {
            let mut hosts = servers.iter().filter(|server| applies(server));
            let first = &hosts.next()?.name;
            Some(match hosts.count() {
                0 => format!("{first}: {text}"),
                more => format!("{first} and {more} more: {text}"),
            })
        };
        rules.into_iter().filter_map(caution).collect()
    }
}
