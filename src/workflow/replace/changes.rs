//! Says in words what an amendment changes.

use secrecy::ExposeSecret;

use crate::model::{Credentials, Fence, Plan, Trust, wanted};

fn certificate_check(trust: &Trust) -> &'static str {
    match trust {
        Trust::Verify => "on",
        Trust::Insecure => "off",
        Trust::Ca(_) => "by --bmc-ca",
    }
}

/// What differs between two plans, in words. It is empty only if nothing does.
pub fn differences(before: (&Plan, &Credentials), after: (&Plan, &Credentials)) -> Vec<String> {
    let describe = |plan: &Plan| {
        let fence = plan.old().map(|old| match &old.fence {
            Fence::Bmc(server) => format!(
                "fence through {}, certificate check {}",
                server.bmc,
                certificate_check(&server.trust)
            ),
            Fence::Attested { by, .. } => format!("{by} states that the old server is off"),
            Fence::StopEtcd | Fence::Delegated => String::new(),
        });
        let drain = plan
            .old()
            .into_iter()
            .flat_map(|old| &old.drain)
            .chain(plan.batch().into_iter().map(|batch| &batch.drain))
            .map(|options| format!("drain {}", serde_json::json!(options)));
        let new = plan.successor().into_iter().flat_map(|new| {
            [
                format!("name {}", new.name),
                format!("host {}", new.host),
                format!("BMC {}", new.bmc),
                format!("certificate check {}", certificate_check(&new.trust)),
                format!("boot MAC {}", new.boot_mac),
                format!(
                    "boot mode {}",
                    new.boot_mode
                        .map(|mode| mode.to_string())
                        .unwrap_or_default()
                ),
                format!("root device {}", new.root),
                format!("network {}", new.network),
            ]
        });
        let iso = plan.iso().into_iter().flat_map(|iso| {
            let base = iso
                .base
                .as_ref()
                .map(|base| format!("ISO {}, SHA-256 {}", base.place, base.sha256));
            base.into_iter()
                .chain([format!("served by {}", iso.serving)])
        });
        let batch = plan.batch().into_iter().flat_map(|batch| {
            [
                batch.dhcp.then(|| "network DHCP".into()),
                batch
                    .assume_off
                    .then(|| "unreachable servers are assumed to be off".into()),
            ]
        });
        let dead = plan
            .old()
            .filter(|old| old.drain.is_none())
            .map(|old| format!("{} is dead, and is not drained", old.name));
        let waivers = (!plan.waivers.is_empty())
            .then(|| format!("accepted {}", serde_json::json!(&plan.waivers)));
        fence
            .into_iter()
            .chain(dead)
            .chain(waivers)
            .chain(drain)
            .chain(batch.flatten())
            .chain(new)
            .chain(iso)
            .collect::<Vec<_>>()
    };
    let earlier = describe(before.0);
    let mut changes: Vec<_> = describe(after.0)
        .into_iter()
        .filter(|line| !earlier.contains(line))
        .collect();
    let nmstate = |credentials: &Credentials| {
        credentials
            .network
            .as_ref()
            .map(|text| text.expose_secret().to_string())
    };
    let secrets = [
        (before.1.old != after.1.old, "the old BMC's login"),
        (before.1.new != after.1.new, "the new BMC's login"),
        (nmstate(before.1) != nmstate(after.1), "the network data"),
        (
            before.1.iso_token.is_some() != after.1.iso_token.is_some(),
            "the path of the ISO",
        ),
    ];
    changes.extend(wanted(secrets).into_iter().map(String::from));
    if changes.is_empty() && before.0 != after.0 {
        changes.push("a setting of the plan, such as a BMC's certificate".into());
    }
    changes
}
