//! The host lists of the agent-based installer, of GitOps ZTP and of dev-scripts.

use super::hosts::{LOGIN, METAL3_HOST, fill, fill_bmc, fill_from, listed};
use super::report::Report;
use super::row::{Field, Row, truth};
use super::secrets::{Secrets, login};
use super::tree::Node;
use crate::model::RootHints;

fn list_at<'a>(node: &'a Node, path: &[&str], report: &mut Report) -> &'a [Node] {
    node.at(path).map_or(&[], |list| listed(list, report))
}

/// The MAC that each NIC name stands for. Of several interfaces, nothing says which one boots.
pub fn fill_macs(row: &mut Row, holder: &Node, report: &mut Report) {
    let interfaces = list_at(holder, &["interfaces"], report);
    for interface in interfaces {
        if !interface.expect_no_slips("an interface", &["macAddress", "name"], report) {
            continue;
        }
        if interfaces.len() == 1 && row.cell(Field::BootMac).is_none() {
            fill_from(row, interface, &[("macAddress", Field::BootMac)], report);
        }
        match interface
            .text_at(&["name"])
            .zip(interface.text_at(&["macAddress"]).map(str::parse))
        {
            Some((name, Ok(mac))) => drop(row.nic_macs.insert(name.into(), mac)),
            Some((_, Err(why))) if interfaces.len() > 1 => report.error(
                interface.line,
                format!("macAddress of {}: {why}", row.title()),
            ),
            Some(_) | None => {}
        }
    }
}

/// Accounts for each key of a host beyond the `used` ones. `network` is where its nmstate belongs.
fn note_others(row: &mut Row, host: &Node, (used, network): (&[&str], &str), report: &mut Report) {
    const NMSTATE: [&str; 5] = ["dns-resolver", "ovn", "ovs-db", "route-rules", "routes"];
    /// They steer an installer or a hub, and leave the node as it is.
    const IDLE: [&str; 9] = [
        "automatedCleaningMode",
        "crSuppression",
        "crTemplates",
        "hostRef",
        "ironicInspect",
        "pruneManifests",
        "role",
        "suppressedManifests",
        "templateRefs",
    ];
    for entry in host
        .entries()
        .iter()
        .filter(|entry| !entry.value.is_null() && entry.value.text() != Some(""))
    {
        let key = entry.key.as_str();
        if NMSTATE.contains(&key) {
            report.error(
                entry.line,
                format!("{key} is a part of the nmstate; indent it under {network}"),
            );
        } else if !used.contains(&key) && !IDLE.contains(&key) {
            row.left_out.push(entry.shown().into());
        }
    }
}

/// The `key` of a host, or else that of its cluster. A cluster's x86_64 is only the default.
fn fill_architecture(
    row: &mut Row,
    (host, cluster): (&Node, &Node),
    key: &str,
    report: &mut Report,
) {
    let is_default = matches!(cluster.text_at(&[key]), Some("multi" | "x86_64" | "amd64"));
    for holder in [Some(cluster).filter(|_| !is_default), Some(host)]
        .into_iter()
        .flatten()
    {
        fill_from(row, holder, &[(key, Field::Architecture)], report);
    }
}

/// `nodes-config.yaml` has no kind, and is told from our own format by its hosts' keys.
pub fn is_nodes_config(document: &Node) -> bool {
    let mut hosts = document
        .get("hosts")
        .and_then(Node::items)
        .into_iter()
        .flatten();
    hosts.any(|host| {
        ["interfaces", "networkConfig", "bmc"]
            .iter()
            .any(|key| host.get(key).is_some_and(Node::is_collection))
    })
}

/// `agent-config.yaml` and `nodes-config.yaml`.
pub fn agent_hosts(document: &Node, report: &mut Report) -> Vec<Row> {
    const HOST: &[&str] = &[
        "bmc",
        "cpuArchitecture",
        "hostname",
        "interfaces",
        "networkConfig",
        "rootDeviceHints",
    ];
    document.expect_no_slips("this file", &["hosts"], report);

    let hosts = list_at(document, &["hosts"], report);
    let row = |host: &Node| {
        let mut row = Row::at(host.line);
        (row.bare_is_ipmi, row.bmc_elsewhere) = (true, true);
        row.excused = !host.expect_no_slips("a host", HOST, report);
        let keys = [
            ("hostname", Field::Name),
            ("rootDeviceHints", Field::RootDevice),
            ("networkConfig", Field::NetworkData),
        ];
        fill_from(&mut row, host, &keys, report);
        fill_macs(&mut row, host, report);
        row.boot_mac_key = Some("a second --inventory with the columns name and boot_mac");
        fill_architecture(&mut row, (host, document), "cpuArchitecture", report);
        note_others(&mut row, host, (HOST, "networkConfig"), report);
        fill_bmc(&mut row, host, report);
        row
    };
    hosts.iter().map(row).collect()
}

/// A node of a SiteConfig or ClusterInstance.
pub struct SiteNode<'a> {
    pub node: &'a Node,
    cluster: &'a Node,
    /// That of its Secret.
    namespace: Option<&'a str>,
}

pub fn site_nodes<'a>(object: &'a Node, report: &mut Report) -> Vec<SiteNode<'a>> {
    let clusters = match object.at(&["spec", "clusters"]) {
        Some(clusters) => listed(clusters, report),
        None => object
            .get("spec")
            .map(std::slice::from_ref)
            .unwrap_or_default(),
    };
    let mut nodes = Vec::new();
    for cluster in clusters {
        cluster.expect_no_slips("a cluster", &["clusterName", "clusters", "nodes"], report);
        let namespace = cluster
            .text_at(&["clusterName"])
            .or(object.text_at(&["metadata", "namespace"]));
        nodes.extend(
            list_at(cluster, &["nodes"], report)
                .iter()
                .map(|node| SiteNode {
                    node,
                    cluster,
                    namespace,
                }),
        );
    }
    nodes
}

pub fn site_node<'a>(
    SiteNode {
        node,
        cluster,
        namespace,
    }: SiteNode<'a>,
    secrets: &mut Secrets<'a>,
    report: &mut Report,
) -> Row {
    const NODE: &[&str] = &[
        "bmcAddress",
        "bmcCredentialsName",
        "bootMACAddress",
        "bootMode",
        "cpuArchitecture",
        "hostName",
        "nodeNetwork",
        "rootDeviceHints",
    ];
    let mut row = Row::at(node.line);
    row.bare_is_ipmi = true;
    row.excused = !node.expect_no_slips("a node", NODE, report);
    fill_from(
        &mut row,
        node,
        &[
            &[("hostName", Field::Name), ("bmcAddress", Field::Address)],
            METAL3_HOST,
        ]
        .concat(),
        report,
    );
    if let Some(network) = node.get("nodeNetwork")
        && network.expect_keys("nodeNetwork", &["config", "interfaces"], report)
    {
        fill_from(&mut row, network, &[("config", Field::NetworkData)], report);
        fill_macs(&mut row, network, report);
    }
    row.boot_mac_key = Some("bootMACAddress");
    fill_architecture(&mut row, (node, cluster), "cpuArchitecture", report);
    note_others(&mut row, node, (NODE, "nodeNetwork.config"), report);
    if let Some(secret) = node.get("bmcCredentialsName")
        && secret.expect_keys("bmcCredentialsName", &["name"], report)
    {
        login(&mut row, (secret, "name"), namespace, secrets, report);
    }
    row
}

/// dev-scripts has its nodes under `nodes`, and its extra hosts in a plain list.
pub fn ironic_list(document: &Node) -> Option<&Node> {
    let list = document.get("nodes").unwrap_or(document);
    list.items()?
        .iter()
        .any(|node| node.get("driver_info").is_some())
        .then_some(list)
}

/// Ironic's hints have other names than Metal3's, and may hold operators, which Metal3's may not.
fn ironic_hints(hints: &Node, report: &mut Report) -> Option<RootHints> {
    const KEYS: &[&str] = &[
        "by_path",
        "hctl",
        "model",
        "name",
        "rotational",
        "serial",
        "vendor",
        "wwn",
        "wwn_vendor_extension",
        "wwn_with_extension",
    ];
    hints.expect_keys("root_device", KEYS, report);
    let mut root = RootHints::default();
    for entry in hints
        .entries()
        .iter()
        .filter(|entry| KEYS.contains(&entry.key.as_str()))
    {
        let key = if matches!(entry.key.as_str(), "name" | "by_path") {
            "deviceName".into()
        } else {
            entry.key.replace('_', "")
        };
        let value = entry
            .value
            .text()
            .unwrap_or_default()
            .trim_start_matches("s== ");
        let set = match value.contains(['<', '>', '=']) {
            true => Err("Metal3 takes no operator here".into()),
            false => root.set(&key, value),
        };
        if let Err(why) = set {
            report.error(entry.line, format!("{}: {why}", entry.key));
        }
    }
    Some(root).filter(|root| !root.is_empty())
}

pub fn ironic_nodes(list: &Node, report: &mut Report) -> Vec<Row> {
    let nodes = listed(list, report);
    let row = |node: &Node| {
        let mut row = Row::at(node.line);
        row.bare_is_ipmi = true;
        row.excused = !node.expect_no_slips(
            "a node",
            &["driver_info", "name", "ports", "properties"],
            report,
        );
        fill_from(&mut row, node, &[("name", Field::Name)], report);
        if let Some(driver) = node.get("driver_info") {
            row.excused |= !driver.expect_no_slips(
                "driver_info",
                &["address", "password", "redfish_verify_ca", "username"],
                report,
            );
            fill_from(
                &mut row,
                driver,
                &[&[("address", Field::Address)], LOGIN].concat(),
                report,
            );
            // With virtual BMCs, only the port tells the servers apart.
            if let Some((port, address)) = driver.text_at(&["port"]).zip(row.address())
                && let Some(ipmi) = address
                    .ipmi()
                    .filter(|ipmi| !port.is_empty() && ipmi.port.to_string() != port)
            {
                let text = format!(
                    "driver_info has port {port}, and its address means port {}; write the port in the address",
                    ipmi.port
                );
                report.error(driver.line, text);
            }
            // It may also be the path of an authority.
            if let Some(verify) = driver.text_at(&["redfish_verify_ca"]) {
                row.set(
                    Field::Insecure,
                    "redfish_verify_ca",
                    driver.line,
                    &(truth(verify) == Ok(false)).to_string(),
                );
            }
        }
        row.boot_mac_key = Some("ports, with the MAC as the address of the first");
        // dev-scripts boots from the first.
        if let Some(mac) = list_at(node, &["ports"], report)
            .first()
            .and_then(|port| port.entry("address"))
        {
            fill(&mut row, Field::BootMac, mac, report);
        }
        if let Some(properties) = node.get("properties") {
            fill_from(
                &mut row,
                properties,
                &[("boot_mode", Field::BootMode)],
                report,
            );
            if properties.text_at(&["cpu_arch"]) != Some("x86_64") {
                fill_from(
                    &mut row,
                    properties,
                    &[("cpu_arch", Field::Architecture)],
                    report,
                );
            }
            row.root = properties
                .get("root_device")
                .and_then(|hints| ironic_hints(hints, report));
        }
        row
    };
    nodes.iter().map(row).collect()
}
