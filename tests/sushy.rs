//! `discover` against sushy-tools. Fencing meets it in the Redfish adapter's own tests.

use serde_json::json;

use crate::offline::run;
use crate::servers::sushy::{PASSWORD, Sushy, UUIDS};

#[test]
#[ignore = "needs SUSHY_EMULATOR"]
fn sushy_tools_is_discovered_over_verified_tls() {
    let sushy = Sushy::start();
    let ca = sushy.dir.path().join("cert.pem");
    let args = [
        "discover",
        &sushy.address,
        "--bmc-ca",
        ca.to_str().unwrap(),
        "-o",
        "json",
    ];
    let with = |password| {
        run(
            &args,
            &[("BMC_USERNAME", "admin"), ("BMC_PASSWORD", password)],
        )
    };

    let found = with(PASSWORD).json();
    let systems = found["systems"].as_array().unwrap();
    assert_eq!(systems.len(), 2);
    for (index, uuid) in UUIDS.iter().enumerate() {
        let system = systems
            .iter()
            .find(|system| system["uuid"] == *uuid)
            .unwrap();
        let address = format!(
            "redfish-virtualmedia://{}/redfish/v1/Systems/{uuid}",
            sushy.address
        );
        assert_eq!(system["address"], address);
        assert_eq!(
            system["macs"],
            json!([format!("00:00:5e:00:53:0{}", index + 1)])
        );
        assert_eq!(system["powerState"], "On");
    }
    with("wrong").says(1, &["bmc-login-refused"]);
}
