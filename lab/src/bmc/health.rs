//! Memory, power supplies, fans and the hardware log.

use super::{profile::Profile, state::link};
use crate::server::{Server, Vendor};
use serde_json::{Value, json};

pub const CHASSIS: &str = "/redfish/v1/Chassis/1";
const PAGE: usize = 64;

pub fn status(server: &Server, may_fail: bool) -> Value {
    let failed = may_fail && server.state().bmc.has(Profile::FailedParts);
    json!({"State": "Enabled", "Health": if failed { "Critical" } else { "OK" }})
}

/// `logs` is where the vendor keeps its log services. HPE is played with the newer subsystems.
pub fn resources(server: &Server, system: &str, logs: &str) -> Vec<(String, Value)> {
    let dell = server.vendor == Vendor::Dell;
    let service = format!("{logs}/{}", if dell { "Sel" } else { "IML" });
    let mut all = vec![
        (logs.into(), json!({"Members": [link(&service)]})),
        (
            service.clone(),
            json!({"Entries": link(&format!("{service}/Entries"))}),
        ),
    ];
    let pair = |name: &str| {
        [1, 2].map(|n| json!({"Name": format!("{name}{n}"), "Status": status(server, n == 2)}))
    };
    let listed = |at: String, parts: [Value; 2]| {
        let paths = [1, 2].map(|n| format!("{at}/{n}"));
        let collection = json!({"Members": paths.each_ref().map(|path| link(path))});
        paths.into_iter().zip(parts).chain([(at, collection)])
    };
    all.extend(listed(format!("{system}/Memory"), pair("DIMM A")));
    let mut chassis = json!({});
    for (group, kind, name) in [
        ("Power", "PowerSupplies", "PSU "),
        ("Thermal", "Fans", "Fan "),
    ] {
        let key = if dell {
            group.into()
        } else {
            format!("{group}Subsystem")
        };
        let at = format!("{CHASSIS}/{key}");
        chassis[&key] = link(&at);
        if dell {
            all.push((at, json!({kind: pair(name)})));
        } else {
            all.extend(listed(format!("{at}/{kind}"), pair(name)));
            all.push((at.clone(), json!({kind: link(&format!("{at}/{kind}"))})));
        }
    }
    all.push((CHASSIS.into(), chassis));
    all
}

/// One page. Dell lists the newest entry first, and HPE the oldest. The clock was never set.
pub fn entries(server: &Server, path: &str, query: &str) -> Value {
    let bmc = &server.state().bmc;
    let total: usize = if bmc.has(Profile::FailedParts) {
        5000
    } else {
        1
    };
    let number = |name| {
        query
            .split('&')
            .find_map(|pair| pair.strip_prefix(name)?.parse::<usize>().ok())
    };
    let start = number("from=")
        .or(number("$skip=").filter(|_| !bmc.has(Profile::NoSkip)))
        .unwrap_or(0);
    let dell = server.vendor == Vendor::Dell;
    let entry = |index: usize| {
        let id = if dell { total - index } else { index + 1 };
        let (severity, message) = match id {
            1 => ("Critical", "The chassis is open while the power is off."),
            4998 => ("Critical", "Power supply 2 has failed."),
            4999 if !dell => ("Critical", "A fault that was repaired."),
            5000 => ("Critical", "Uncorrectable memory error in DIMM A2."),
            _ => ("OK", "The system has started."),
        };
        let oem = if dell {
            json!({"Dell": {}})
        } else {
            json!({"Hpe": {"Repaired": id == 4999}})
        };
        json!({"Id": id.to_string(), "Severity": severity, "Message": message, "Created": "1970-01-01T00:00:00Z", "Oem": oem})
    };
    let mut page = json!({"Members": (start..total.min(start + PAGE)).map(entry).collect::<Vec<_>>(), "Members@odata.count": total});
    if start + PAGE < total {
        page["Members@odata.nextLink"] = json!(format!("{path}?from={}", start + PAGE));
    }
    page
}
