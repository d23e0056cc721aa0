//! Reads a running node's uplink, and its site's reverse DNS, with programs that only read.

use std::net::IpAddr;

use serde_json::Value;

use crate::domain::network::links::{self, Bridge, Layer, Link, OvsBond};
use crate::domain::network::resolver::{self, Lease};
use crate::domain::objects::Raw;
use crate::model::Uplink;

/// On bare metal, `/etc/resolv.conf` leads to the node's own CoreDNS, which a ramdisk lacks.
const RESOLVER: &str = "/var/run/NetworkManager/resolv.conf";

/// Runs programs on one node.
pub trait Shell {
    /// What the program prints, if it succeeds.
    async fn text(&self, command: &[&str]) -> Result<String, String>;

    async fn json(&self, command: &[&str]) -> Result<Value, String> {
        let text = self.text(command).await?;
        serde_json::from_str(&text).map_err(|_| format!("`{}` printed no JSON", command.join(" ")))
    }
}

async fn read_links(shell: &impl Shell, addresses: &[IpAddr]) -> Result<Vec<Link>, String> {
    let routes = async |family, wanted: fn(&IpAddr) -> bool| match addresses.iter().any(wanted) {
        true => shell.json(&["ip", family, "-json", "route", "show"]).await,
        false => Ok(Value::Null),
    };
    let (interfaces, v4, v6) = tokio::try_join!(
        shell.json(&["ip", "-json", "-details", "address", "show"]),
        routes("-4", IpAddr::is_ipv4),
        routes("-6", IpAddr::is_ipv6),
    )?;
    Ok(links::from_ip(
        interfaces.items(""),
        &[v4.items(""), v6.items("")].concat(),
    ))
}

/// The lines that `ovs-vsctl` prints. It prints `[]` for a value that is not set.
async fn ovs(shell: &impl Shell, words: &[&str]) -> Result<Vec<String>, String> {
    let text = shell.text(&[&["ovs-vsctl"], words].concat()).await?;
    Ok(text
        .lines()
        .map(|line| line.trim_matches(['"', '[', ']']).into())
        .collect())
}

async fn tag(shell: &impl Shell, port: &str) -> Result<Option<u16>, String> {
    let printed = ovs(shell, &["get", "port", port, "tag"]).await?.concat();
    Ok(printed.parse().ok().filter(|tag| *tag != 0))
}

/// What lies beneath the bridge `name`, or beneath a bridge that is patched to it.
async fn bridge(shell: &impl Shell, links: &[Link], name: &str) -> Result<Bridge, String> {
    let list = ["list-ifaces", name];
    let (mut interfaces, mut tagged) = tokio::try_join!(ovs(shell, &list), tag(shell, name))?;
    let mut name = name.to_string();
    // OVN's own patch port leads to br-int, which has no uplink.
    let is_patch = |port: &&String| {
        !port.ends_with("-to-br-int") && links.iter().all(|link| link.name != **port)
    };
    if let (Some(patch), []) = (
        interfaces.iter().find(is_patch),
        &links::beneath(links, &interfaces)[..],
    ) {
        let peer = ovs(shell, &["get", "interface", patch, "options:peer"])
            .await?
            .concat();
        name = ovs(shell, &["iface-to-br", &peer]).await?.concat();
        tagged = tagged.or(tag(shell, &peer).await?);
        interfaces = ovs(shell, &["list-ifaces", &name]).await?;
    }
    let (nics, mut bond) = (links::beneath(links, &interfaces), None);
    if nics.len() > 1 {
        // A bond is a port that is no interface, and its interfaces are no ports.
        let ports = ovs(shell, &["list-ports", &name]).await?;
        let bonds = Vec::from_iter(ports.iter().filter(|port| !interfaces.contains(port)));
        if let ([only], true) = (
            &bonds[..],
            nics.iter().all(|nic| !ports.contains(&nic.name)),
        ) && let [mode, lacp] =
            &ovs(shell, &["get", "port", only, "bond_mode", "lacp"]).await?[..]
        {
            bond = Some(OvsBond {
                mode: if mode.is_empty() {
                    "active-backup"
                } else {
                    mode
                }
                .into(),
                lacp: ["active", "passive"].contains(&lacp.as_str()),
            });
        }
    }
    Ok(Bridge {
        interfaces,
        tag: tagged,
        bond,
    })
}

/// The kernel sees NetworkManager's `balance-slb` as plain `balance-xor`, so the profile is asked.
async fn add_balance_slb(shell: &impl Shell, uplink: &mut Uplink) -> Result<(), String> {
    let by_source = |policy: &Value| policy == "vlan+srcmac";
    let Some(bond) = (uplink.bond.as_mut()).filter(|bond| {
        bond.mode == "balance-xor" && bond.options.get("xmit_hash_policy").is_some_and(by_source)
    }) else {
        return Ok(());
    };
    let profile = shell
        .text(&[
            "nmcli",
            "--get-values",
            "GENERAL.CONNECTION",
            "device",
            "show",
            &bond.name,
        ])
        .await?;
    let options = shell
        .text(&[
            "nmcli",
            "--get-values",
            "bond.options",
            "connection",
            "show",
            profile.trim(),
        ])
        .await?;
    if options
        .trim()
        .split(',')
        .any(|option| option == "balance-slb=1")
    {
        bond.options.insert("balance-slb".into(), true.into());
    }
    Ok(())
}

async fn lease(shell: &impl Shell, link: &Link) -> Result<Lease, String> {
    if link.addresses.iter().all(|(_, dynamic)| !dynamic) {
        return Ok(Lease::default());
    }
    let command = [
        "nmcli",
        "--terse",
        "--fields",
        "DHCP4,DHCP6",
        "device",
        "show",
        &link.name,
    ];
    shell.text(&command).await.map(Lease)
}

/// The uplink of the node that has these addresses, and the host name in its DHCP lease.
pub async fn read(
    shell: &impl Shell,
    addresses: &[IpAddr],
) -> Result<(Uplink, Option<String>), String> {
    let mut links = read_links(shell, addresses).await?;
    let holder = links::holder(&links, addresses)?;
    let layer = async {
        Ok(match &links[holder].layer {
            Layer::Bridge(_) => Layer::Bridge(bridge(shell, &links, &links[holder].name).await?),
            other => other.clone(),
        })
    };
    let (layer, lease, resolver) = tokio::try_join!(
        layer,
        lease(shell, &links[holder]),
        shell.text(&["cat", RESOLVER])
    )?;
    links[holder].layer = layer;
    let mut uplink = links::uplink(&links, addresses)?;
    uplink.dns = resolver::words(&resolver, "nameserver");
    uplink.search = resolver::words(&resolver, "search");
    lease.settle(&mut uplink);
    add_balance_slb(shell, &mut uplink).await?;
    Ok((uplink, lease.host_name()))
}

/// The names that the site's own DNS servers give `address`.
pub async fn reverse_names(shell: &impl Shell, address: IpAddr) -> Result<Vec<String>, String> {
    let (resolver, address) = (shell.text(&["cat", RESOLVER]).await?, address.to_string());
    let mut answer = Ok(Vec::new());
    for server in resolver::words(&resolver, "nameserver").iter().take(3) {
        let command = [
            "dig",
            "+noall",
            "+comments",
            "+answer",
            "+time=2",
            "+tries=1",
            &format!("@{server}"),
            "-x",
            &address,
        ];
        answer = shell
            .text(&command)
            .await
            .and_then(|text| resolver::reverse_names(&text));
        if answer.is_ok() {
            break;
        }
    }
    answer
}

#[cfg(test)]
mod tests;
