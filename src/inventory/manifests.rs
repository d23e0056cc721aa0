//! Kubernetes manifests. BareMetalHosts are checked for the slips that `oc` lets through.

use super::hosts::{METAL3_BMC, METAL3_HOST, fill_from, root_of_profile};
use super::installers;
use super::report::Report;
use super::row::{Field, Row};
use super::secrets::{Secrets, check_object, copy_values, login, reference, words};
use super::tree::Node;
use crate::domain::objects::resource;
use crate::model::slip_of;
use crate::model::{Kind, Line};

const HOST: &[&str] = &["apiVersion", "kind", "metadata", "spec", "status"];
const BMC: &[&str] = &[
    "address",
    "credentialsName",
    "disableCertificateVerification",
];
/// The keys of a host's spec that a `Server` carries, or that every new host gets.
const SPEC_KEPT: &str = "architecture automatedCleaningMode bmc bootMACAddress bootMode hardwareProfile online \
    preprovisioningNetworkDataName rootDeviceHints";
const SPEC_DROPPED: &str = "consumerRef customDeploy description disablePowerOff \
    externallyProvisioned firmware image inspectionMode metaData networkData raid taints userData";

fn host<'a>(node: &'a Node, secrets: &mut Secrets<'a>, report: &mut Report) -> Row {
    let mut row = Row::at(node.line);
    row.bare_is_ipmi = true;
    let version = resource(Kind::BareMetalHost).api_version();
    row.excused = !check_object(node, "a BareMetalHost", &version, HOST, report);
    if let Some(metadata) = node.get("metadata") {
        let keys = [
            ("name", Field::Name),
            ("namespace", Field::Namespace),
            ("labels", Field::Labels),
        ];
        fill_from(&mut row, metadata, &keys, report);
    }
    let Some(spec) = node.get("spec") else {
        return row;
    };
    row.excused |= !spec.expect_keys(
        "spec",
        &[words(SPEC_KEPT), words(SPEC_DROPPED)].concat(),
        report,
    );
    fill_from(&mut row, spec, METAL3_HOST, report);
    fill_from(
        &mut row,
        spec,
        &[("architecture", Field::Architecture)],
        report,
    );
    root_of_profile(&mut row, spec.get("hardwareProfile"), report);
    row.boot_mac_key = Some("spec.bootMACAddress");
    let namespace = node.text_at(&["metadata", "namespace"]);
    if let Some(bmc) = spec.get("bmc") {
        row.excused |= !bmc.expect_keys("bmc", BMC, report);
        fill_from(&mut row, bmc, METAL3_BMC, report);
        login(
            &mut row,
            (bmc, "credentialsName"),
            namespace,
            secrets,
            report,
        );
    }

    let mut dropped = words(SPEC_DROPPED);
    dropped.retain(|key| {
        spec.get(key)
            .is_some_and(|value| value.text() != Some("false"))
    });
    let network = "preprovisioningNetworkDataName";
    if let Some((name, _)) = reference(spec, network, String::new, report) {
        if let Some(secret) = secrets.node(name, namespace) {
            // Upstream Metal3 has this key, and OpenShift the other.
            let has = |key| {
                ["data", "stringData"]
                    .iter()
                    .any(|section| secret.at(&[section, key]).is_some())
            };
            let key = if has("networkData") && !has("nmstate") {
                "networkData"
            } else {
                "nmstate"
            };
            copy_values(&mut row, secret, &[(key, Field::NetworkData)], report);
        }
        dropped.extend(row.cell(Field::NetworkData).is_none().then_some(network));
    }
    row.left_out = dropped.into_iter().map(String::from).collect();
    row
}

const KINDS: [&str; 7] = [
    "AgentConfig",
    "BareMetalHost",
    "ClusterInstance",
    "NMStateConfig",
    "NodesConfig",
    "Secret",
    "SiteConfig",
];

/// The hosts among the objects of every file, and the NMStateConfigs. Other kinds in a file for
/// which `is_quiet` holds get no warning.
pub fn rows<'a>(
    documents: &'a [Node],
    is_quiet: impl Fn(Line) -> bool,
    report: &mut Report,
) -> (Vec<Row>, Vec<&'a Node>) {
    let objects = documents.iter().flat_map(|document| {
        let is_list = document
            .text_at(&["kind"])
            .is_some_and(|kind| kind.ends_with("List"));
        let items = document
            .get("items")
            .and_then(Node::items)
            .filter(|_| is_list);
        items.unwrap_or(std::slice::from_ref(document))
    });
    let (mut hosts, mut nodes, mut secrets, mut networks, mut rows) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for object in objects {
        let line = object.entry("kind").map_or(object.line, |entry| entry.line);
        match object.text_at(&["kind"]) {
            Some("BareMetalHost") => hosts.push(object),
            Some("Secret") => secrets.push(object),
            Some("SiteConfig" | "ClusterInstance") => {
                nodes.extend(installers::site_nodes(object, report))
            }
            Some("AgentConfig" | "NodesConfig") => {
                rows.extend(installers::agent_hosts(object, report))
            }
            Some("NMStateConfig") => networks.push(object),
            Some(other) => match slip_of(other, &KINDS) {
                Some(near) => {
                    report.error(line, format!("there is no such kind; did you mean {near}?"))
                }
                None if is_quiet(line) => {}
                None => report.warn(line, "this object describes no host, and is not used"),
            },
            None => report.error(line, "this document has no kind; look for a stray ---"),
        }
        if report.too_many(hosts.len() + nodes.len() + rows.len(), line) {
            return (Vec::new(), Vec::new());
        }
    }
    let named = hosts
        .iter()
        .filter_map(|host| host.text_at(&["spec", "bmc", "credentialsName"]));
    let named = named.chain(
        nodes
            .iter()
            .filter_map(|site| site.node.text_at(&["bmcCredentialsName", "name"])),
    );
    let mut secrets = Secrets::new(&secrets, &named.collect(), report);
    rows.extend(
        hosts
            .into_iter()
            .map(|node| host(node, &mut secrets, report)),
    );
    rows.extend(
        nodes
            .into_iter()
            .map(|node| installers::site_node(node, &mut secrets, report)),
    );
    (rows, networks)
}
