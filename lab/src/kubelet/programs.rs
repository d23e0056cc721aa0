//! The programs that look at a server's hardware and network, and so cannot be this machine's own.

use crate::{
    disks,
    network::{self, Uplink},
    server::Server,
    world::Lab,
};
use serde_json::{Value, json};

/// A network for storage, which is no part of the uplink.
const STORAGE_VLAN: u64 = 200;

/// What the program prints, if it is one of the played ones with arguments that are played.
pub fn output(lab: Lab, server: &Server, program: &str, args: &[&str]) -> Option<String> {
    let uplink = server.install()?.uplink?;
    Some(match (program, args) {
        ("lsblk", ["--json", "--bytes", ..]) => disks::lsblk(server).to_string(),
        ("ip", ["-json", "-details", "address", "show"]) => interfaces(server, &uplink).to_string(),
        ("ip", ["-4", "-json", "route", "show"]) => {
            let [a, b, c, _] = uplink.ip.octets();
            let protocol = if uplink.dynamic { "dhcp" } else { "static" };
            // The last two are OVN's, to its masquerade address and to the services.
            json!([
    {"dst": "default", "gateway": lab.ip, "dev": "br-ex", "protocol": protocol, "metric": 48},
    {"dst": format!("{a}.{b}.{c}.0/24"), "dev": "br-ex", "protocol": "kernel", "scope": "link", "metric": 48},
    {"dst": "169.254.0.1", "dev": "br-ex"},
    {"dst": "172.30.0.0/16", "gateway": "169.254.0.4", "dev": "br-ex"},
  ]).to_string()
        }
        ("openssl", ["x509", "-noout", "-enddate", "-in", _]) => {
            let end = k8s_openapi::jiff::Timestamp::now() + std::time::Duration::from_hours(9 * 24);
            end.strftime("notAfter=%b %e %H:%M:%S %Y GMT\n").to_string()
        }
        ("ip", ["-6", "-json", "route", "show"]) => "[]".into(),
        ("ovs-vsctl", ["list-ifaces", "br-ex"]) => {
            format!("{}\npatch-br-ex_{}-to-br-int\n", uplink.top(), server.name)
        }
        ("ovs-vsctl", ["get", "port", "br-ex", "tag"]) => "[]\n".into(),
        (
            "nmcli",
            [
                "--terse",
                "--fields",
                "DHCP4,DHCP6",
                "device",
                "show",
                "br-ex",
            ],
        ) => {
            let name = server
                .state()
                .dhcp_name
                .clone()
                .map(|name| format!("host_name = {name}"));
            let options = name.into_iter().chain([
                format!("domain_name_servers = {}", lab.ip),
                format!("ip_address = {}", uplink.ip),
            ]);
            let lines = options
                .zip(1..)
                .map(|(option, n)| format!("DHCP4.OPTION[{n}]:{option}\n"));
            lines.filter(|_| uplink.dynamic).collect()
        }
        ("dig", ["+noall", "+comments", "+answer", .., "-x", address]) => {
            let name = address
                .parse()
                .ok()
                .and_then(|ip| lab.memory().pointers.get(&ip).cloned());
            let reversed = Vec::from_iter(address.rsplit('.')).join(".");
            let (status, answer) = name.map_or(("NXDOMAIN", String::new()), |name| {
                (
                    "NOERROR",
                    format!(";; ANSWER SECTION:\n{reversed}.in-addr.arpa. 0\tIN\tPTR\t{name}.\n"),
                )
            });
            format!(
                ";; Got answer:\n;; ->>HEADER<<- opcode: QUERY, status: {status}, id: 1\n\n{answer}"
            )
        }
        _ => return None,
    })
}

/// OVN has moved the addresses from the uplink to `br-ex`
/// (machine-config-operator, `configure-ovs-network.yaml`).
fn interfaces(server: &Server, uplink: &Uplink) -> Value {
    let link = |name: &str, kind: &str, data: Value| {
        let mut link = json!({"ifname": name, "link_type": "ether", "mtu": 1500, "addr_info": []});
        if !kind.is_empty() {
            link["linkinfo"] = json!({"info_kind": kind, "info_data": data});
        }
        if name == uplink.top() {
            link["master"] = json!("ovs-system");
        } else if uplink.ports.contains(&name) && uplink.bond.is_some() {
            link["master"] = json!(uplink.bond);
        }
        link
    };
    let vlan = |name: &str, base: &str, id: u64| {
        let mut link = link(name, "vlan", json!({"protocol": "802.1Q", "id": id}));
        link["link"] = json!(base);
        link
    };
    let address = |ip: String, length: u8| json!({"family": if ip.contains(':') { "inet6" } else { "inet" }, "local": ip, "prefixlen": length});
    let mut all = vec![
        json!({"ifname": "lo", "link_type": "loopback", "mtu": 65536, "addr_info": [address("127.0.0.1".into(), 8)]}),
    ];
    all.extend(network::NICS.map(|name| link(name, "", Value::Null)));
    let lacp = json!({"mode": "802.3ad", "miimon": 100, "updelay": 0, "ad_lacp_rate": "slow", "xmit_hash_policy": "layer2"});
    all.extend(
        uplink
            .bond
            .iter()
            .map(|name| link(name, "bond", lacp.clone())),
    );
    all.extend(
        uplink
            .vlan
            .iter()
            .map(|(name, id)| vlan(name, uplink.base(), *id)),
    );

    let base = uplink.bond.as_deref().unwrap_or(network::NICS[1]);
    let mut storage = vlan(&format!("{base}.{STORAGE_VLAN}"), base, STORAGE_VLAN);
    storage["addr_info"] = json!([address(format!("127.1.200.{}", server.ip.octets()[3]), 24)]);

    let mut own = address(uplink.ip.to_string(), 24);
    if uplink.dynamic {
        own["dynamic"] = json!(true);
    }
    // OVN's masquerade address and a link-local one are always there too.
    let mut addresses = vec![
        address("169.254.0.2".into(), 17),
        own,
        address("fe80::1".into(), 64),
    ];
    addresses.extend(uplink.ipv6.map(|ip| address(ip.to_string(), 64)));
    let mut bridge = link("br-ex", "openvswitch", Value::Null);
    bridge["addr_info"] = json!(addresses);
    all.extend([
        storage,
        link("ovs-system", "openvswitch", Value::Null),
        bridge,
    ]);
    json!(all)
}
