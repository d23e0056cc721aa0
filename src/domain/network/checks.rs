//! The new host's nmstate: given, built from an inventory's columns, carried over, or made from
//! what the nodes show.

use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::network_data::{Desired, desired};
use super::row_network::of_row;
use super::uplink::Found;
use super::{network_data, stored_network, to_nmstate, uplink};
use crate::domain::bmc::boot::Described;
use crate::domain::objects::openshift::NETWORK_ANNOTATIONS;
use crate::domain::survey::assessment::{Assessment, NodeSurvey};
use crate::domain::survey::chain::Chain;
use crate::model::{
    Code, Facts, Finding, Host, Mac, Network, NetworkRecord, Node, Uplink, Version, Waivers, all_of,
};

/// A blocker for settings that are not shown to work, and that only the operator can vouch for.
fn doubted(finding: Finding, waivers: &Waivers) -> Finding {
    finding.unless_waived(waivers.trust_network, "--trust-network")
}

/// Asks the nmstate library, as Metal3 will once the old node is gone.
pub fn accepted(source: &str, text: &SecretString) -> Result<(), Finding> {
    network_data::check(text.expose_secret()).map_err(|rejection| {
        let line = rejection
            .line
            .map(|line| format!(", at line {line}"))
            .unwrap_or_default();
        unfit(format!(
            "The network data from {source} cannot be used{line}: {}.",
            rejection.why
        ))
    })
}

/// The checks of network data that a person wrote, and that no node has booted with.
pub fn check_written(
    out: &mut Assessment,
    source: &str,
    text: &SecretString,
    version: Version,
    waivers: &Waivers,
) {
    out.or_report(accepted(source, text));
    let desired = desired(text.expose_secret());
    if desired.is_unrouted() {
        let evidence =
            format!("The network data from {source} has a static address and no default route.");
        out.add(doubted(
            Finding::blocker(
                Code::NetworkUnfit,
                evidence,
                "Add the route under routes.config.",
            ),
            waivers,
        ));
    }
    if desired
        .paths
        .iter()
        .any(|path| path.by_mac && !uplink::picks_by_mac(path.vlan.is_none(), version))
    {
        let evidence = format!(
            "The network data from {source} picks a NIC by its MAC, in a way that OpenShift {version} does not support."
        );
        out.add(doubted(
            Finding::blocker(
                Code::NetworkUnfit,
                evidence,
                "Give the NIC its kernel name, and remove `identifier`.",
            ),
            waivers,
        ));
    }
}

fn unfit(evidence: String) -> Finding {
    let next =
        "Give the new server's nmstate with --network-data FILE, or --dhcp if it needs none.";
    Finding::blocker(Code::NetworkUnfit, evidence, next)
}

/// Puts `new` in place of `old`, and refuses any other MAC that the new server does not have.
fn map_macs(nmstate: &str, old: Option<Mac>, new: Mac, own: &[Mac]) -> Result<String, Finding> {
    let words = nmstate.split(|c: char| !c.is_ascii_hexdigit() && c != ':');
    let macs = words
        .filter(|word| word.len() == 17)
        .filter_map(|word| Some((word, word.parse::<Mac>().ok()?)));
    let (mut mapped, mut strangers) = (nmstate.to_string(), Vec::new());
    for (word, mac) in macs {
        if Some(mac) == old {
            mapped = mapped.replace(word, &new.to_string());
        } else if mac != new && !own.contains(&mac) {
            strangers.push(mac);
        }
    }
    if strangers.is_empty() {
        return Ok(mapped);
    }
    Err(unfit(format!(
        "The old host's network data names {}, and only the boot NIC can be matched to one of the new server's.",
        all_of(strangers)
    )))
}

/// How the new host gets on the network.
pub struct Settings {
    pub network: Network,
    pub data: Option<SecretString>,
    /// The data, if it was made from what nodes show and so holds no key.
    pub shown: Option<Value>,
}

impl Settings {
    fn without_data(network: Network) -> Self {
        Self {
            network,
            data: None,
            shown: None,
        }
    }

    fn data(source: &str, text: SecretString) -> Self {
        Self {
            network: Network::Data {
                source: source.into(),
            },
            data: Some(text),
            shown: None,
        }
    }

    pub fn desired(&self) -> Desired {
        desired(self.data.as_ref().map_or("", |text| text.expose_secret()))
    }
}

/// The old node, as far as its network goes.
pub struct Predecessor<'a> {
    pub chain: &'a Chain<'a>,
    pub node: &'a NodeSurvey,
    pub facts: &'a Facts,
    /// The content of its host's network Secret.
    pub secret: Option<&'a SecretString>,
    /// The object that has that content for a node whose host has none.
    pub stored_in: Option<String>,
    /// The installer finds each NIC by its MAC, and gives it the name that the data uses.
    pub renames_nics: bool,
    /// Both nodes will be up at once.
    pub stays_up: bool,
}

impl Predecessor<'_> {
    fn keeps_its_address(&self) -> Finding {
        unfit(format!(
            "{} keeps its static address until the new node has joined.",
            self.chain.name
        ))
    }

    fn carried(&self, name: &str, server: &Described, mac: Mac) -> Result<Settings, Finding> {
        let text = self.secret.ok_or_else(|| {
            unfit(format!(
                "The old host's {name} is gone, or has no nmstate key."
            ))
        })?;
        if self.stays_up && !desired(text.expose_secret()).static_addresses.is_empty() {
            return Err(self.keeps_its_address());
        }
        let old_mac = self.chain.host.and_then(|host| host.boot_mac);
        let mapped = match map_macs(text.expose_secret(), old_mac, mac, &server.macs()) {
            Err(_) if server.chosen.same_server && old_mac == Some(mac) => text.clone(),
            mapped => mapped?.into(),
        };
        Ok(Settings::data(name, mapped))
    }

    /// `is_own` says that the uplink was read from the old node itself.
    fn fit_bond(&self, uplink: &mut Uplink, server: &Described, is_own: bool) {
        let Some(bond) = &mut uplink.bond else { return };
        if !(is_own && server.chosen.same_server && !server.request.old.new_board) {
            let (own, noted) = (
                server.macs(),
                self.chain.node.and_then(|node| node.gateway.mac),
            );
            bond.mac = bond
                .mac
                .into_iter()
                .chain(noted)
                .find(|mac| own.contains(mac));
        }
        if self
            .node
            .reports
            .iter()
            .any(|report| !report.bridge_files.is_empty())
        {
            uplink.leave_bond_to_open_vswitch();
        }
    }

    fn observed(
        &self,
        out: &mut Assessment,
        server: &Described,
        mac: Mac,
    ) -> Result<Settings, Finding> {
        let (name, waivers) = (&self.chain.name, &server.request.waivers);
        let Found {
            mut uplink,
            source,
            doubt,
            is_own,
        } = uplink::of_old_node(self.chain, self.node, self.facts)?;
        const GIVE: &str = "Give its nmstate with --network-data FILE, or --dhcp if it needs none.";
        // Metal3 installed such a host with no network data, which shows that DHCP is enough.
        let proved = uplink.is_plain_dhcp()
            && self
                .chain
                .host
                .is_some_and(|host| !host.externally_provisioned && host.installed_root.is_some());
        if let Some(doubt) = doubt.filter(|_| !proved) {
            let evidence = format!("The network settings of {name} are a guess: {doubt}.");
            let finding = Finding::blocker(Code::NetworkUnknown, evidence, GIVE);
            // The subnet has DHCP. If this server gets no fitting lease, inspection shows it before any disk is written.
            out.add(match uplink.is_plain_dhcp() {
                true => finding.into_warning(),
                false => doubted(finding, waivers),
            });
        }
        if let Some(why) = uplink.shortfall() {
            let evidence = format!(
                "The network settings of {name}, taken from {source}, are not complete: {why}."
            );
            out.add(doubted(
                Finding::blocker(Code::NetworkUnfit, evidence, GIVE),
                waivers,
            ));
        }
        if uplink.is_plain_dhcp() {
            return Ok(Settings::without_data(Network::Dhcp));
        }
        if self.stays_up && !uplink.is_dynamic() {
            return Err(self.keeps_its_address());
        }
        let next = match self.chain.alive() {
            true => format!("To record them while the node runs: `replace-node onboard {name}`."),
            false => {
                "Check the nmstate in the plan, or give your own with --network-data FILE.".into()
            }
        };
        out.warn(
            Code::NetworkDerived,
            format!(
                "{name} has no network Secret, and needs {uplink}. That is taken from {source}."
            ),
            next,
        );
        self.fit_bond(&mut uplink, server, is_own);
        if !server.chosen.same_server {
            uplink::move_to(&mut uplink, server, mac);
        }
        let shown = to_nmstate::of(&uplink)
            .map_err(|why| unfit(format!("No nmstate can be made for {uplink}: {why}.")))?;
        let text = to_nmstate::yaml(&shown);
        Ok(Settings {
            shown: Some(shown),
            ..Settings::data(&source, text.into())
        })
    }

    /// The old node's settings, for the server to install.
    fn inherited(
        &self,
        out: &mut Assessment,
        server: &Described,
        mac: Mac,
    ) -> Result<Settings, Finding> {
        let settings = match self
            .chain
            .host
            .and_then(|host| host.network_secret.as_ref())
        {
            Some(name) => self.carried(&format!("Secret {name}"), server, mac)?,
            None if let Some(name) = self.stored_in.as_ref().filter(|_| self.secret.is_some()) => {
                self.carried(name, server, mac)?
            }
            None => self.observed(out, server, mac)?,
        };
        if let (Network::Data { source }, Some(text)) = (&settings.network, &settings.data) {
            accepted(source, text)?;
        }
        if settings.shown.is_none()
            && self
                .chain
                .host
                .is_some_and(|host| host.network_secret.is_some() || uplink::is_on_dhcp(host))
        {
            let outdated =
                stored_network::outdated(&settings.desired(), self.chain, self.node, self.facts);
            out.findings
                .extend(outdated.map(|finding| doubted(finding, &server.request.waivers)));
        }
        let nics = settings.desired().nics;
        let recorded = server
            .host
            .is_some_and(|host| !host.hardware.nics.is_empty());
        if !nics.is_empty() && !recorded && !self.renames_nics && !server.chosen.same_server {
            let evidence = format!(
                "The network settings name {}, and what the new server calls its NICs is not known until it is inspected.",
                all_of(nics)
            );
            // Whoever wrote a Secret may have allowed for other servers; what we derive does not.
            let finding = unfit(evidence);
            let likely = settings.shown.is_none() || uplink::is_same_model(server, self.chain.host);
            out.add(if likely {
                finding.into_warning()
            } else {
                finding
            });
        }
        Ok(settings)
    }

    pub fn choose(
        &self,
        out: &mut Assessment,
        server: &Described,
        mac: Mac,
    ) -> Result<Settings, Finding> {
        let Described {
            request,
            row,
            host,
            chosen,
            version,
        } = *server;
        if request.new.dhcp
            || (request.new.network_data.is_none() && row.is_some_and(|row| row.is_on_dhcp))
        {
            return Ok(Settings::without_data(Network::Dhcp));
        }
        let mut written = |source: &str, text: SecretString| {
            check_written(out, source, &text, version, &request.waivers);
            Ok(Settings::data(source, text))
        };
        if let Some(given) = &request.new.network_data {
            return written("--network-data", given.clone());
        }
        // A spare has been proved with its own settings. Only the old name brings the old ones along.
        if let Some(spare) = host.filter(|host| host.is_spare()) {
            return match (
                request.new.name.as_ref() == Some(&self.chain.name),
                &spare.network_secret,
            ) {
                (true, _) => self.inherited(out, server, mac),
                (false, Some(_)) => Ok(Settings::without_data(Network::Kept)),
                (false, None) => Ok(Settings::without_data(Network::Dhcp)),
            };
        }
        // What the same server was installed with says more than an inventory's columns can.
        let reinstalled =
            chosen.same_server && host.is_some_and(|host| host.network_secret.is_some());
        if let Some(row) = row.filter(|row| row.network_data.is_some() || !reinstalled)
            && let Some((source, nmstate)) = of_row(row, mac, host, version)?
        {
            return written(source, nmstate);
        }
        if !chosen.same_server && host.is_some_and(|spare| spare.network_secret.is_some()) {
            return Ok(Settings::without_data(Network::Kept));
        }
        self.inherited(out, server, mac)
    }
}

/// What would keep a server with this network data from joining. `host` has its recorded NICs,
/// and `inspected` says that it has to keep the address that it was inspected at.
pub fn check<'a>(
    out: &mut Assessment,
    desired: &Desired,
    (host, inspected): (Option<&Host>, bool),
    mut others: impl Iterator<Item = &'a Node>,
) {
    let wanted = &desired.static_addresses;
    if let Some(node) = others.find(|node| node.addresses.iter().any(|ip| wanted.contains(ip))) {
        let evidence = format!(
            "The network data has an address that {} is using.",
            node.meta.name
        );
        out.block(
            Code::AddressUnfit,
            evidence,
            "Give other nmstate with --network-data FILE.",
        );
    }
    let Some(host) = host.filter(|host| !host.hardware.nics.is_empty()) else {
        return;
    };
    let has = |name: &&String| host.hardware.nics.iter().any(|nic| nic.name == **name);
    let missing = all_of(desired.nics.iter().filter(|name| !has(name)));
    if !missing.is_empty() {
        let all = all_of(host.hardware.nics.iter().map(|nic| &nic.name));
        let finding = unfit(format!(
            "The network data names {missing}, and host {} has recorded only {all}.",
            host.meta.name
        ));
        // A card may have been added since.
        out.add(if desired.nics.iter().any(|name| has(&name)) {
            finding.into_warning()
        } else {
            finding
        });
    }
    // A Machine finds its Node, and a CSR is approved, by the addresses that inspection saw.
    if inspected
        && !desired.dynamic
        && !wanted.iter().any(|ip| host.hardware.addresses.contains(ip))
    {
        let evidence = format!(
            "Host {} was inspected at {}, and the network data would give it {}.",
            host.meta.name,
            all_of(&host.hardware.addresses),
            all_of(wanted)
        );
        out.block(
            Code::AddressUnfit,
            evidence,
            "Keep its own address with --dhcp, or have it inspected with that network data first.",
        );
    }
}

/// What the Node and the host say of the network, which goes when they do.
pub fn record(chain: &Chain, node: &NodeSurvey) -> NetworkRecord {
    let mut annotations = chain
        .node
        .map(|node| node.meta.annotations.clone())
        .unwrap_or_default();
    annotations.retain(|key, _| NETWORK_ANNOTATIONS.contains(&key.as_str()));
    let own = node
        .report_of(&chain.name)
        .and_then(|own| own.uplink.as_ref().ok());
    NetworkRecord {
        annotations,
        nics: chain
            .host
            .map(|host| host.hardware.nics.clone())
            .unwrap_or_default(),
        nmstate: own
            .or(node.network_state.known().ok().flatten())
            .and_then(|uplink| to_nmstate::of(uplink).ok()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mac(last: u8) -> Mac {
        format!("00:00:5e:00:53:{last:02x}").parse().unwrap()
    }

    #[test]
    fn the_boot_mac_is_mapped_and_any_other_is_refused() {
        let nmstate = "mac-address: 00:00:5E:00:53:0A\nip: 2001:db8::1:2:3:4\n";
        let mapped = map_macs(nmstate, Some(mac(10)), mac(1), &[]).unwrap();
        assert_eq!(
            mapped,
            "mac-address: 00:00:5e:00:53:01\nip: 2001:db8::1:2:3:4\n"
        );
        let bond = format!("{nmstate}mac-address: \"00:00:5e:00:53:0b\"");
        let refusal = map_macs(&bond, Some(mac(10)), mac(1), &[mac(2)]).unwrap_err();
        assert!(refusal.evidence.contains("00:00:5e:00:53:0b"));
    }
}
