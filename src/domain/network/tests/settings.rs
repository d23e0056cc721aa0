//! The network settings of a node that has no network Secret.

use secrecy::ExposeSecret;
use serde_json::{Value, json};

use crate::domain::survey::{chain, siblings};
use crate::model::{
    Bond, Code, Fact, HostName, Nic, Node, NodeReport, Port, Server, StaticNetwork, Uplink,
    Version, Vlan, all_of,
};
use crate::model_check::asserts::{mentions, no_finding, old_host, refusal, warning};
use crate::model_check::fixture::Fixture;
use crate::model_check::parts::report;
use crate::model_check::setup::{Replacement, SIBLING, Setup};

fn make_static(uplink: &mut Uplink) {
    uplink.addresses[0].dynamic = false;
}

fn bond_and_vlan(uplink: &mut Uplink) {
    make_static(uplink);
    uplink.ports.push(Port {
        name: "eno2".into(),
        ..Port::default()
    });
    uplink.bond = Some(Bond {
        name: "bond0".into(),
        mode: "802.3ad".into(),
        ..Bond::default()
    });
    uplink.vlan = Some(Vlan {
        name: "bond0.100".into(),
        id: 100,
        mtu: None,
    });
}

/// The one node that answers has this uplink.
fn speaking(setup: Setup, change: fn(&mut Uplink)) -> Fixture {
    let mut f = Fixture::new(setup);
    change(f.node.reports[0].uplink.as_mut().unwrap());
    f.node
        .reverse_names
        .insert([192, 0, 2, 2].into(), Ok(Vec::new()));
    old_host(&mut f).hardware.nics.push(Nic {
        name: "eno2".into(),
        ..Nic::default()
    });
    f
}

fn shown(f: &Fixture) -> Value {
    f.plan().successor().cloned().unwrap().nmstate.unwrap()
}

#[test]
fn a_dead_node_gets_a_siblings_bond_and_vlan_with_its_own_address() {
    let f = speaking(Setup::DEAD_MASTER, bond_and_vlan);
    mentions(
        &warning(&f, Code::NetworkDerived).evidence,
        &["192.0.2.2/24 on VLAN 100 over bond0", "master-1"],
    );
    let nmstate = shown(&f);
    assert_eq!(
        nmstate["interfaces"][2]["link-aggregation"]["port"],
        json!(["eno1", "eno2"])
    );
    let top = &nmstate["interfaces"][3];
    assert_eq!(top["vlan"], json!({"base-iface": "bond0", "id": 100}));
    assert_eq!(
        top["ipv4"]["address"],
        json!([{"ip": "192.0.2.2", "prefix-length": 24}])
    );
    assert_eq!(
        nmstate["routes"]["config"][0]["next-hop-interface"],
        "bond0.100"
    );
    assert_eq!(
        nmstate["dns-resolver"]["config"]["server"],
        json!(["192.0.2.253"])
    );
    assert!(
        !nmstate.to_string().contains("mac-address"),
        "nmstate would clone it"
    );
    assert!(f.assess().credentials.network.is_some());
}

#[test]
fn a_live_node_and_a_node_network_state_outrank_a_sibling() {
    let live = speaking(Setup::HEALTHY_MASTER, bond_and_vlan);
    mentions(
        &warning(&live, Code::NetworkDerived).evidence,
        &["the node itself"],
    );
    let mut dead = speaking(Setup::DEAD_MASTER, |_| {});
    dead.node.network_state = Fact::Present(live.node.reports[0].uplink.clone().unwrap());
    mentions(
        &warning(&dead, Code::NetworkDerived).evidence,
        &["NodeNetworkState"],
    );
}

#[test]
fn a_worker_takes_after_a_worker_and_not_after_a_master_on_dhcp() {
    let mut f = Fixture::new(Setup::SET_WORKER);
    make_static(f.node.reports[0].uplink.as_mut().unwrap());
    f.node.reports.insert(0, report(1));
    assert_eq!(
        shown(&f)["interfaces"][0]["ipv4"]["address"][0]["ip"],
        "192.0.2.6"
    );
    f.node.reports.pop();
    refusal(&f, Code::NetworkUnknown);
}

#[test]
fn a_sibling_on_another_subnet_or_other_nics_is_no_guide() {
    let elsewhere = speaking(Setup::DEAD_MASTER, |uplink| {
        make_static(uplink);
        uplink.addresses[0].net = "198.51.100.1/24".parse().unwrap();
    });
    mentions(
        &refusal(&elsewhere, Code::NetworkUnknown).evidence,
        &["198.51.100.0/24"],
    );
    let mut recabled = speaking(Setup::DEAD_MASTER, bond_and_vlan);
    old_host(&mut recabled).hardware.nics[0].name = "ens5f0".into();
    mentions(
        &refusal(&recabled, Code::NetworkUnknown).evidence,
        &["no port ens5f0"],
    );
}

#[test]
fn a_node_that_no_other_can_speak_for_is_refused_at_preflight() {
    let mut f = Fixture::new(Setup::DEAD_MASTER);
    f.node.reports[0].uplink = Err("pods/exec is forbidden".into());
    mentions(
        &refusal(&f, Code::NetworkUnknown).evidence,
        &["master-1: pods/exec is forbidden"],
    );
    f.request.new.dhcp = true;
    no_finding(&f, Code::NetworkUnknown);
}

#[test]
fn before_4_22_a_vlan_from_an_inventory_needs_its_nics_kernel_name() {
    let with_vlan = |setup, minor| {
        let mut f = Fixture::new(setup);
        f.survey.profile.identity.version = Version(4, minor);
        let mut row = Server::new(
            HostName::trusted("master-2"),
            crate::model_check::parts::bmc_address(2).parse().unwrap(),
        );
        row.network = StaticNetwork {
            address: Some([192, 0, 2, 2].into()),
            netmask: Some("24".into()),
            gateway: Some([192, 0, 2, 254].into()),
            vlan: Some(100),
            ..StaticNetwork::default()
        };
        f.request.inventory = vec![row];
        f
    };
    let recorded = with_vlan(Setup::DEAD_MASTER, 14)
        .assess()
        .credentials
        .network
        .unwrap();
    let nmstate: Value = serde_saphyr::from_str(recorded.expose_secret()).unwrap();
    assert_eq!(nmstate["interfaces"][1]["vlan"]["base-iface"], "eno1");

    let mut unrecorded = with_vlan(Setup::DEAD_MASTER, 14);
    old_host(&mut unrecorded).hardware.nics.clear();
    mentions(
        &refusal(&unrecorded, Code::NetworkUnfit).evidence,
        &["a VLAN's interface by its MAC"],
    );
    unrecorded.survey.profile.identity.version = Version(4, 22);
    unrecorded.plan();
}

#[test]
fn on_another_server_a_single_nic_is_chosen_by_its_own_mac() {
    let nmstate = shown(&speaking(
        Setup::DEAD_MASTER.onto(Replacement::NewServer),
        make_static,
    ));
    let nic = &nmstate["interfaces"][0];
    assert_eq!(
        (&nic["identifier"], &nic["mac-address"]),
        (&json!("mac-address"), &json!("00:00:5e:00:53:08"))
    );
}

#[test]
fn the_other_nodes_of_its_role_stand_in_for_the_two_nearest() {
    let f = Fixture::new(Setup::DEAD_MASTER.masters(5));
    let facts = &f.survey.facts;
    let chain = chain::resolve(&f.request.node, facts).unwrap();
    let names = |nodes: Vec<&Node>| all_of(nodes.into_iter().map(Node::name));
    let next = |reports: &[NodeReport]| names(siblings::next_nearest(&chain, facts, reports));
    let silent = |n| NodeReport::unreadable(report(n).node, "it has no running pod");
    assert_eq!(
        names(siblings::nearest(&chain, facts)),
        "master-1, master-3"
    );
    assert_eq!(next(&[silent(1), report(3)]), "");
    // A worker of the same model, asked for its disks, does not speak for a master's network.
    assert_eq!(
        next(&[silent(1), silent(3), report(SIBLING)]),
        "master-4, master-5"
    );
}

const STORED: &str = "interfaces:
- {name: eno1.100, type: vlan, vlan: {base-iface: eno1, id: 100}, ipv4: {enabled: true, address: [{ip: 192.0.2.2, prefix-length: 24}]}}
routes: {config: [{destination: 0.0.0.0/0, next-hop-address: 192.0.2.254, next-hop-interface: eno1.100}]}";

#[test]
fn stored_settings_are_compared_with_the_live_node_or_else_with_its_siblings() {
    let on_vlan_100: fn(&mut Uplink) = |uplink| {
        make_static(uplink);
        uplink.vlan = Some(Vlan {
            name: "eno1.100".into(),
            id: 100,
            mtu: None,
        });
    };
    for (setup, next) in [
        (Setup::HEALTHY_MASTER, "onboard --refresh master-2"),
        (Setup::DEAD_MASTER, "--network-data"),
    ] {
        let mut f = speaking(setup, on_vlan_100);
        (old_host(&mut f).network_secret, f.secrets.network) =
            (Some("network".into()), Some(STORED.into()));
        no_finding(&f, Code::NetworkOutdated);
        f.node.reports[0]
            .uplink
            .as_mut()
            .unwrap()
            .vlan
            .as_mut()
            .unwrap()
            .id = 200;
        let finding = refusal(&f, Code::NetworkOutdated);
        mentions(
            &(finding.evidence + &finding.next.to_string()),
            &["VLAN 200", next],
        );
    }
}

#[test]
fn network_data_that_nmstate_rejects_is_refused_whatever_its_source() {
    let misspelt = STORED.replace("address: [", "adress: [");
    let mut stored = Fixture::new(Setup::DEAD_MASTER);
    (old_host(&mut stored).network_secret, stored.secrets.network) =
        (Some("network".into()), Some(misspelt.as_str().into()));
    let mut given = Fixture::new(Setup::DEAD_MASTER);
    given.request.new.network_data = Some(misspelt.as_str().into());
    for mut f in [stored, given] {
        f.request.waivers.trust_network = true;
        mentions(
            &refusal(&f, Code::NetworkUnfit).evidence,
            &["line 2", "adress"],
        );
    }
}

#[test]
fn a_static_address_with_no_default_route_needs_trust() {
    let mut written = Fixture::new(Setup::DEAD_MASTER);
    written.request.new.network_data = STORED.split("\nroutes").next().map(Into::into);
    let seen = speaking(Setup::HEALTHY_MASTER, |uplink| {
        make_static(uplink);
        uplink.addresses[0].gateway = None;
    });
    for mut f in [written, seen] {
        mentions(&refusal(&f, Code::NetworkUnfit).next, &["--trust-network"]);
        f.request.waivers.trust_network = true;
        warning(&f, Code::NetworkUnfit);
    }
}

#[test]
fn settings_for_a_second_network_alone_leave_the_first_to_dhcp() {
    let storage = "interfaces: [{name: eno2, type: ethernet, ipv4: {enabled: true, address: [{ip: 203.0.113.2, prefix-length: 24}]}}]";
    for setup in [Setup::HEALTHY_MASTER, Setup::DEAD_MASTER] {
        let mut f = speaking(setup, |_| {});
        (old_host(&mut f).network_secret, f.secrets.network) =
            (Some("network".into()), Some(storage.into()));
        no_finding(&f, Code::NetworkOutdated);
    }
}
