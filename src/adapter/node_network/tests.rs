//! The parsers and the generator on what real programs printed, in `fixtures/nodes`.

use serde_json::json;

use super::*;
use crate::domain::disk::lsblk;
use crate::domain::network::{network_data, to_nmstate};
use crate::model::RootHints;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/nodes");

/// Lines that start with `$ ` are commands, and the lines after each are its output.
struct Recording(String);

impl Recording {
    fn of(name: &str) -> Self {
        Self(std::fs::read_to_string(format!("{FOLDER}/{name}")).unwrap())
    }

    fn and(self, more: &str) -> Self {
        Self(format!("{}\n{more}", self.0.trim_end()))
    }

    fn addresses(&self) -> Vec<IpAddr> {
        let list = self
            .0
            .split_once("InternalIP ")
            .unwrap()
            .1
            .split_once(". ")
            .unwrap()
            .0;
        list.split(", ").map(|ip| ip.parse().unwrap()).collect()
    }

    async fn uplink(&self) -> Uplink {
        read(self, &self.addresses()).await.unwrap().0
    }

    /// The nmstate, once the library has made keyfiles from it.
    async fn nmstate(&self) -> Value {
        let state = to_nmstate::of(&self.uplink().await).unwrap();
        assert_eq!(network_data::check(&to_nmstate::yaml(&state)), Ok(()));
        state
    }
}

impl Shell for Recording {
    async fn text(&self, command: &[&str]) -> Result<String, String> {
        let command = command.join(" ");
        let output = |wanted: &str| {
            let mut runs = self
                .0
                .split("\n$ ")
                .map(|run| run.split_once('\n').unwrap_or((run, "")));
            Some(runs.find(|(own, _)| *own == wanted)?.1.to_string())
        };
        // Most recordings have only the default routes.
        output(&command)
            .or_else(|| output(&format!("{command} default")))
            .ok_or(format!("`{command}` is not recorded"))
    }
}

async fn state(name: &str) -> Value {
    Recording::of(&format!("{name}.txt")).nmstate().await
}

fn interface<'a>(state: &'a Value, name: &str) -> &'a Value {
    let found = state
        .items("/interfaces")
        .iter()
        .find(|own| own["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {state}"))
}

#[tokio::test]
async fn name_servers_that_the_uplink_cannot_use_are_left_out() {
    for name in ["nic-static-with-ra", "nic-static-with-ra-global"] {
        assert_eq!(
            state(name).await["dns-resolver"]["config"]["server"],
            json!(["192.0.2.53"]),
            "{name}"
        );
    }
    assert_eq!(
        state("nic-static4-dhcp6").await["dns-resolver"]["config"]["server"],
        json!(["192.0.2.53", "2001:db8::53"])
    );
    let mut mixed = Recording::of("nic-static-dual.txt");
    mixed.0 = mixed.0.replace(
        "nameserver 2001:db8::53",
        "nameserver 2001:db8::53\nnameserver 192.0.2.54",
    );
    assert_eq!(
        mixed.nmstate().await["dns-resolver"]["config"]["server"],
        json!(["192.0.2.53", "192.0.2.54", "2001:db8::53"])
    );
    let mut unusable = Recording::of("nic-static-with-ra.txt");
    unusable.0 = unusable.0.replace("nameserver 192.0.2.53\n", "");
    assert!(
        unusable
            .uplink()
            .await
            .shortfall()
            .unwrap()
            .contains("name server")
    );
}

#[tokio::test]
async fn a_dhcp_node_keeps_what_its_lease_does_not_give() {
    assert!(Recording::of("nic-dhcp.txt").uplink().await.is_plain_dhcp());
    assert!(
        !Recording::of("nic-dhcp-9000-own-dns.txt")
            .uplink()
            .await
            .is_plain_dhcp()
    );
    assert_eq!(
        interface(&state("nic-dhcp-9000-own-dns").await, "eno1")["mtu"],
        9000
    );
    for name in ["nic-dhcp-9000-own-dns", "vlan-dhcp-own-dns"] {
        let state = state(name).await;
        assert_eq!(
            state["dns-resolver"]["config"]["server"],
            json!(["192.0.2.53"]),
            "{name}"
        );
        assert_eq!(
            state.items("/interfaces").last().unwrap()["ipv4"]["auto-dns"],
            false,
            "{name}"
        );
    }
}

#[tokio::test]
async fn a_bond_on_dhcp_keeps_its_mac_and_a_static_one_needs_none() {
    let recording = Recording::of("bond-backup-dhcp.txt");
    let links = recording
        .json(&["ip", "-json", "-details", "address", "show"])
        .await
        .unwrap();
    let second = links
        .items("")
        .iter()
        .find(|link| link["ifname"] == "eno2")
        .unwrap();
    let written = interface(&recording.nmstate().await, "bond0")
        .text("/mac-address")
        .to_lowercase();
    assert_eq!(
        written,
        second.text("/linkinfo/info_slave_data/perm_hwaddr")
    );
    assert!(interface(&state("bond-vlan-9000").await, "bond0")["mac-address"].is_null());
}

#[tokio::test]
async fn the_uplinks_own_routes_are_carried_and_no_gateway_is_a_shortfall() {
    let recording = Recording::of("nic-static-routes.txt");
    assert!(
        recording
            .uplink()
            .await
            .shortfall()
            .unwrap()
            .contains("no default route")
    );
    assert_eq!(
        recording.nmstate().await["routes"]["config"],
        json!([{"destination": "203.0.113.0/24", "next-hop-address": "192.0.2.1", "next-hop-interface": "eno1"}])
    );
}

#[tokio::test]
async fn no_bond_option_is_lost() {
    let options = |state: &Value| interface(state, "bond0")["link-aggregation"]["options"].clone();
    let lacp = options(&state("bond-vlan-9000").await);
    assert_eq!(
        (&lacp["min_links"], &lacp["ad_select"]),
        (&json!(1), &json!("bandwidth"))
    );
    assert_eq!(
        options(&state("bond-arp-static").await)["fail_over_mac"],
        "active"
    );

    let kernel_only = Recording::of("bond-xor-slb.txt");
    assert!(read(&kernel_only, &kernel_only.addresses()).await.is_err());
    let with_profile = kernel_only.and(
        "$ nmcli --get-values GENERAL.CONNECTION device show bond0\nuplink\n\
         $ nmcli --get-values bond.options connection show uplink\nmode=balance-xor,balance-slb=1,xmit_hash_policy=vlan+srcmac",
    );
    assert_eq!(options(&with_profile.nmstate().await)["balance_slb"], true);
}

#[tokio::test]
async fn open_vswitch_bonds_are_followed() {
    const MODE: &str = "$ ovs-vsctl get port ovs-bond bond_mode lacp\nbalance-slb\n[]";
    let direct = Recording::of("ovs-slb.txt")
        .and("$ ovs-vsctl list-ports br-ex\novs-bond\npatch-br-ex_node-a-to-br-int");
    let patched = Recording::of("ovs-slb-behind-patch.txt").and(
        "$ ovs-vsctl get interface patch-ex-to-phy options:peer\npatch-phy-to-ex\n\
         $ ovs-vsctl iface-to-br patch-phy-to-ex\nbr-phy\n\
         $ ovs-vsctl get port patch-phy-to-ex tag\n[]\n\
         $ ovs-vsctl list-ifaces br-phy\neno1\neno2\npatch-phy-to-ex\n\
         $ ovs-vsctl list-ports br-phy\novs-bond\npatch-phy-to-ex",
    );
    for recording in [direct, patched] {
        let state = recording.and(MODE).nmstate().await;
        let bond = state.items("/interfaces").last().unwrap();
        assert_eq!(
            (
                &bond["link-aggregation"]["port"],
                &bond["ipv4"]["address"][0]["ip"]
            ),
            (&json!(["eno1", "eno2"]), &json!("192.0.2.12"))
        );
    }
    assert_eq!(
        state("ovs-second-internal-port")
            .await
            .items("/interfaces")
            .len(),
        1
    );
}

#[tokio::test]
async fn tags_and_ipv6_are_read() {
    for (name, pointer, value) in [
        ("ovs-tag-on-bond", "/vlan/id", json!(100)),
        (
            "nic-static6-only",
            "/ipv6/address/0/ip",
            json!("2001:db8::12"),
        ),
        ("vlan-dhcp6-only", "/ipv6/dhcp", json!(true)),
    ] {
        assert_eq!(
            *state(name)
                .await
                .items("/interfaces")
                .last()
                .unwrap()
                .at(pointer),
            value,
            "{name}"
        );
    }
}

#[tokio::test]
async fn a_node_network_state_gives_what_the_node_itself_does() {
    for (shown, recorded) in [
        ("nmstate-show-bond-vlan.yaml", "bond-vlan-9000"),
        ("nmstate-show-ra.yaml", "nic-static-with-ra-global"),
    ] {
        let current: Value = serde_saphyr::from_str(&Recording::of(shown).0).unwrap();
        let raw = json!({"status": {"currentState": current}});
        let uplink =
            crate::domain::network::nmstate::running_uplink(&raw, &[[192, 0, 2, 12].into()])
                .unwrap();
        let (own, theirs) = (to_nmstate::of(&uplink).unwrap(), state(recorded).await);
        assert_eq!(network_data::check(&to_nmstate::yaml(&own)), Ok(()));
        let [own, theirs] =
            [own, theirs].map(|state| network_data::desired(&to_nmstate::yaml(&state)));
        assert_eq!(own, theirs, "{shown}");
    }
}

#[tokio::test]
async fn a_name_server_that_refuses_is_passed_over() {
    let dig = |server, status, answer| {
        format!(
            "$ dig +noall +comments +answer +time=2 +tries=1 @{server} -x 192.0.2.12\n;; ->>HEADER<<- opcode: QUERY, status: {status}, id: 1\n{answer}"
        )
    };
    let names = "12.2.0.192.in-addr.arpa. 0 IN PTR a.example.test.\n12.2.0.192.in-addr.arpa. 0 IN PTR b.example.test.";
    let answers = async |first| {
        let resolver = Recording(format!(
            "\n$ cat {RESOLVER}\nnameserver 192.0.2.1\nnameserver 192.0.2.53"
        ));
        let both =
            resolver
                .and(&dig("192.0.2.1", first, ""))
                .and(&dig("192.0.2.53", "NOERROR", names));
        reverse_names(&both, [192, 0, 2, 12].into()).await.unwrap()
    };
    assert_eq!(
        answers("REFUSED").await,
        ["a.example.test", "b.example.test"]
    );
    assert!(answers("NXDOMAIN").await.is_empty());
}

#[test]
fn a_wwn_of_32_digits_picks_one_of_two_volumes_that_share_16() {
    let output: Value =
        serde_json::from_str(Recording::of("disks.txt").0.lines().nth(2).unwrap()).unwrap();
    let devices = lsblk::devices(&output).unwrap();
    let long = Vec::from_iter(
        output
            .items("/blockdevices")
            .iter()
            .filter(|disk| disk.text("/wwn").starts_with("0x6001405")),
    );
    assert_eq!(long.len(), 2);
    for disk in long {
        let hint: RootHints = format!("wwn={}", disk.text("/wwn")).parse().unwrap();
        let picked = Vec::from_iter(
            devices
                .iter()
                .filter(|own| hint.matches(&own.disk))
                .map(|own| own.disk.name.clone()),
        );
        assert_eq!(picked, [Some(format!("/dev/{}", disk.text("/name")))]);
        assert_eq!(json!(hint), json!({"wwnWithExtension": disk["wwn"]}));
    }
}

#[tokio::test]
async fn a_vlan_keeps_an_mtu_of_1500_over_a_larger_one() {
    let mut recording = Recording::of("bond-vlan-9000.txt");
    let at = recording.0.find(r#""ifname":"bond0.100""#).unwrap();
    recording.0 = recording.0[..at].to_string()
        + &recording.0[at..].replacen(r#""mtu":9000"#, r#""mtu":1500"#, 1);
    assert_eq!(
        interface(&recording.nmstate().await, "bond0.100")["mtu"],
        1500
    );
}

#[tokio::test]
async fn a_dhcpv6_address_has_neighbours() {
    let own = Recording::of("vlan-dhcp6-only.txt")
        .uplink()
        .await
        .addresses
        .remove(0);
    assert!(
        own.is_near("2001:db8::13".parse().unwrap())
            && !own.is_near("2001:db8:1::13".parse().unwrap())
    );
}
