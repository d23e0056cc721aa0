//! NetworkManager keyfiles: whether a node could have got on its network by DHCP alone.

/// What a profile sets up that a freshly installed node would lack.
pub fn needs(keyfile: &str) -> Vec<&'static str> {
    let mut section = "";
    let mut needs = Vec::new();
    for line in keyfile.lines().map(str::trim) {
        if let Some(name) = line
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
        {
            section = name;
        }
        let Some((key, value)) = line.split_once('=') else {
            continue;
        };
        match (section, key.trim(), value.trim()) {
            // OVN makes its own profiles on every node, copying whatever address DHCP gave.
            ("connection", "type", kind) if kind.starts_with("ovs-") || kind == "loopback" => {
                return Vec::new();
            }
            ("connection", "type", "bond" | "team") => needs.push("a bond"),
            ("connection", "type", "vlan") => needs.push("a VLAN"),
            ("ipv4" | "ipv6", "method", "manual") => needs.push("a static address"),
            _ => {}
        }
    }
    needs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_dhcp_cannot_give_counts() {
        let profile =
            |kind, method| format!("[connection]\ntype={kind}\n[ipv6]\nmethod = {method}");
        assert!(needs(&profile("ethernet", "auto")).is_empty());
        assert!(needs(&profile("ovs-interface", "manual")).is_empty());
        assert_eq!(needs(&profile("ethernet", "manual")), ["a static address"]);
        assert_eq!(needs(&profile("bond", "auto")), ["a bond"]);
        assert_eq!(
            needs(&profile("vlan", "manual")),
            ["a VLAN", "a static address"]
        );
    }
}
