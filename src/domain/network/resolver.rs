//! What a node knows of names: its resolv.conf, its DHCP lease and the answers of `dig`.

use std::net::IpAddr;

use crate::domain::objects::ip;
use crate::model::Uplink;

/// The words after `key` in a resolv.conf.
pub fn words(text: &str, key: &str) -> Vec<String> {
    let lines = text.lines().map(str::split_whitespace);
    let values = lines.filter_map(|mut words| (words.next() == Some(key)).then_some(words));
    values.flatten().map(String::from).collect()
}

/// The output of `nmcli --terse --fields DHCP4,DHCP6 device show`. Empty for a static address.
#[derive(Clone, Default)]
pub struct Lease(pub String);

impl Lease {
    fn option(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| {
            let (key, value) = line.split_once(':')?.1.split_once(" = ")?;
            (key == name).then(|| value.trim())
        })
    }

    pub fn host_name(&self) -> Option<String> {
        let name = self
            .option("host_name")
            .or_else(|| self.option("fqdn_fqdn"));
        name.map(|name| name.trim_end_matches('.').to_lowercase())
    }

    /// Tells the settings that DHCP gives again from those that only the node's profile has.
    pub fn settle(&self, uplink: &mut Uplink) {
        let lists = ["domain_name_servers", "dhcp6_name_servers"].map(|name| self.option(name));
        let offered = lists.into_iter().flatten().flat_map(str::split_whitespace);
        let offered: Vec<IpAddr> = offered.filter_map(ip).collect();
        uplink.own_dns = uplink.is_dynamic()
            && uplink
                .name_servers()
                .iter()
                .any(|own| !offered.contains(own));
        let leased = self
            .option("interface_mtu")
            .and_then(|mtu| mtu.parse().ok());
        if let ([only], None, None) = (&mut uplink.ports[..], &uplink.bond, &uplink.vlan) {
            only.mtu.take_if(|mtu| Some(*mtu) == leased);
        }
    }
}

/// The names in the output of `dig +noall +comments +answer -x`. `dig` succeeds even if the server
/// refuses, and the C library then asks the next server.
pub fn reverse_names(text: &str) -> Result<Vec<String>, String> {
    let status = text
        .split_once("status: ")
        .and_then(|(_, rest)| rest.split(',').next());
    if !matches!(status, Some("NOERROR" | "NXDOMAIN")) {
        return Err(format!(
            "the name server answered {}",
            status.unwrap_or("nothing")
        ));
    }
    let name = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, _, "IN", "PTR", name] => Some(name.trim_end_matches('.').to_lowercase()),
        _ => None,
    };
    Ok(text.lines().filter_map(name).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_classless_delegation_gives_the_name_and_not_its_alias() {
        let answer = ";; ->>HEADER<<- opcode: QUERY, status: NOERROR, id: 1\n\
            2.2.0.192.in-addr.arpa. 0 IN CNAME 2.0/25.2.0.192.in-addr.arpa.\n\
            2.0/25.2.0.192.in-addr.arpa. 0 IN PTR Master-2.example.test.\n";
        assert_eq!(reverse_names(answer).unwrap(), ["master-2.example.test"]);
    }
}
