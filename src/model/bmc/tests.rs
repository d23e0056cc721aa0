use super::*;

fn address(text: &str) -> BmcAddress {
    text.parse().unwrap()
}

#[test]
fn one_system_has_many_spellings() {
    let one = address("redfish://[2001:db8::1]/redfish/v1/Systems/1");
    for (other, same) in [
        (
            "idrac-virtualmedia+https://[2001:DB8:0::1]:443/redfish/v1/Systems/1/",
            true,
        ),
        ("[2001:db8::1]", true),
        ("ipmi://[2001:db8::1]:623", true),
        ("redfish://[2001:db8::1]/redfish/v1/Systems/10", false),
        ("redfish://[2001:db8::1]:8443/redfish/v1/Systems/1", false),
        ("redfish://[2001:db8::10]/redfish/v1/Systems/1", false),
    ] {
        assert_eq!(one.same_system(&address(other)), same, "{other}");
    }
}

#[test]
fn no_scheme_means_discovery_to_us_and_ipmi_to_metal3() {
    assert!(address("192.0.2.1").is_bare());
    let stored = BmcAddress::from_cluster("192.0.2.1").unwrap();
    let journalled = serde_json::to_value(&stored).unwrap();
    assert_eq!(journalled, "ipmi://192.0.2.1");
    assert!(
        !serde_json::from_value::<BmcAddress>(journalled)
            .unwrap()
            .is_redfish()
    );
}

#[test]
fn a_password_in_an_address_is_never_repeated() {
    let text = "redfish://root:hun/ter2@192.0.2.1/redfish/v1/Systems/1";
    assert!(!text.parse::<BmcAddress>().unwrap_err().contains("ter2"));
    let stored = BmcAddress::from_cluster(text).unwrap();
    assert_eq!(
        stored.to_string(),
        "redfish://192.0.2.1/redfish/v1/Systems/1"
    );
    let login = Login::new("root", "hunter2").unwrap();
    assert!(!format!("{login:?}").contains("hunter2"));
}

#[test]
fn a_scheme_must_suit_the_cluster() {
    let check = |text, minor, network| address(text).check_for(Version(4, minor), network);
    assert!(check("redfish://192.0.2.1", 10, true).is_ok());
    assert!(check("redfish://192.0.2.1", 10, false).is_err());
    assert!(check("redfish-uefihttp://192.0.2.1", 17, true).is_err());
    assert!(check("idrac://192.0.2.1", 15, true).is_ok());
    assert!(check("idrac://192.0.2.1", 16, true).is_err());
}

/// The table holds what baremetal-operator's own parser made of each address, by release.
#[test]
#[ignore = "needs REPLACE_NODE_UPSTREAM"]
fn addresses_are_read_as_metal3_reads_them() {
    let root = std::env::var("REPLACE_NODE_UPSTREAM").unwrap();
    let table = std::fs::read_to_string(root + "/../inputs/bmc-addresses.tsv").unwrap();
    let rows: Vec<Vec<_>> = (table.lines().filter(|line| line.starts_with('"')))
        .map(|line| line.split('\t').collect())
        .collect();
    assert!(!rows.is_empty());
    for row in rows {
        let text: String = serde_json::from_str(row[0]).unwrap();
        let strict = text
            .parse::<BmcAddress>()
            .and_then(|_| BmcAddress::from_cluster(&text));
        assert_eq!(strict.is_err(), row[12] == "reject", "{text}");
        let Ok(address) = strict else { continue };
        assert_eq!(
            address.to_string().split("://").next(),
            Some(row[6]),
            "{text}"
        );
        assert_eq!(address.host, row[7]);
        if address.is_redfish() {
            assert_eq!(address.origin(), row[9]);
            let path: String = serde_json::from_str(row[10]).unwrap_or_default();
            assert_eq!(address.path, path);
        }
        for (minor, verdict) in [10, 14, 18, 22].into_iter().zip(&row[1..]) {
            let allowed = address.check_for(Version(4, minor), true).is_ok();
            assert_eq!(allowed, verdict.starts_with("ok"), "{text} on 4.{minor}");
            let needs_mac = allowed && address.needs_boot_mac(Version(4, minor));
            assert_eq!(needs_mac, *verdict == "ok+mac", "{text} on 4.{minor}");
        }
    }
}

#[test]
fn only_three_schemes_and_a_bare_address_speak_ipmi() {
    let target = |text| {
        BmcAddress::from_cluster(text)
            .unwrap()
            .ipmi()
            .map(|own| format!("{} {} {}", own.host, own.port, own.privilege))
    };
    assert_eq!(target("192.0.2.1").unwrap(), "192.0.2.1 623 ADMINISTRATOR");
    assert_eq!(
        target("libvirt://[2001:db8::1]:6230/?privilegelevel=operator").unwrap(),
        "2001:db8::1 6230 OPERATOR"
    );
    assert_eq!(target("irmc://bmc:443").unwrap(), "bmc 623 ADMINISTRATOR");
    assert_eq!(
        [target("redfish://bmc"), target("ilo4://bmc")],
        [None, None]
    );
}
