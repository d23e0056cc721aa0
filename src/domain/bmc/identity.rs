//! Proves that a BMC belongs to a node. Metal3 never checks, and acts on whatever answers.

use crate::model::{BmcAddress, Code, Facts, Finding, Host, Mac, Node, System, SystemUuid};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// What the cluster knows of a node's hardware.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    pub uuid: Option<SystemUuid>,
    pub serial: Option<String>,
    pub macs: Vec<Mac>,
}

/// Whether a system is a given server. The strings are the evidence.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Proof {
    Same(String),
    Different(String),
    Unproven,
}

/// A serial number, unless it is one of the fillers that firmware ships with.
fn real_serial(serial: &Option<String>) -> Option<&str> {
    const FILLERS: &[&str] = &[
        "0123456789",
        "1234567890",
        "123456789",
        "chassis serial number",
        "default string",
        "empty",
        "n/a",
        "na",
        "none",
        "not applicable",
        "not available",
        "not specified",
        "system serial number",
        "to be filled by o.e.m.",
        "unknown",
    ];
    let serial = serial.as_deref()?.trim();
    let varied = serial.bytes().any(|byte| byte != serial.as_bytes()[0]);
    let filler = FILLERS
        .iter()
        .any(|filler| filler.eq_ignore_ascii_case(serial));
    (varied && !filler).then_some(serial)
}

impl Identity {
    /// Leaves out whatever another node has too, since that tells neither apart.
    fn apart_from<'a>(&self, others: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut own = self.clone();
        for other in others {
            own.uuid = own
                .uuid
                .filter(|uuid| !other.uuid.is_some_and(|o| o.same(uuid)));
            own.serial = own.serial.filter(|serial| {
                !(other.serial.as_ref()).is_some_and(|o| o.eq_ignore_ascii_case(serial))
            });
            own.macs.retain(|mac| !other.macs.contains(mac));
        }
        own
    }
}

/// The UUID weighs most, then the serial number. MACs that differ prove nothing, because a BMC
/// need not list every card; one that agrees is proof unless something contradicts it.
pub fn compare(identity: &Identity, system: &System) -> Proof {
    let mac = identity.macs.iter().find(|mac| system.macs.contains(mac));
    let serial = real_serial(&identity.serial);
    let reported = real_serial(&system.status.serial);
    // Dell keeps the service tag, which Linux calls the serial number, in the SKU.
    let same_serial = serial.filter(|serial| {
        let mut known = reported.into_iter().chain(real_serial(&system.sku));
        known.any(|known| known.eq_ignore_ascii_case(serial))
    });
    let other_serial = serial.zip(reported).filter(|_| same_serial.is_none());
    let despite = mac.map(|mac| format!(", though both have MAC {mac}"));
    let despite = despite.unwrap_or_default();

    match (identity.uuid.zip(system.status.uuid), other_serial) {
        (Some((own, theirs)), _) if !own.same(&theirs) => Proof::Different(format!(
            "the BMC reports UUID {theirs} and the node has {own}{despite}"
        )),
        // Boards of one batch can share a UUID.
        (Some(_), Some(_)) if mac.is_none() => Proof::Unproven,
        (Some((own, _)), _) => Proof::Same(format!("UUID {own}")),
        (None, Some((own, theirs))) => Proof::Different(format!(
            "the BMC reports serial number {theirs} and the node has {own}{despite}"
        )),
        (None, None) => match (same_serial, mac) {
            (Some(serial), _) => Proof::Same(format!("serial number {serial}")),
            (None, Some(mac)) => Proof::Same(format!("MAC {mac}")),
            (None, None) => Proof::Unproven,
        },
    }
}

fn listed<'a>(systems: impl IntoIterator<Item = &'a System>) -> String {
    match systems.into_iter().join(" and ") {
        none if none.is_empty() => "no system".into(),
        all => all,
    }
}

/// Picks the system that is node `name`, with the evidence.
pub fn prove<'a>(
    name: &str,
    own: &Identity,
    others: &[(String, Identity)],
    address: &BmcAddress,
    systems: &'a [System],
) -> Result<(&'a System, String), Finding> {
    let bmc = address.authority();
    let others = || others.iter().filter(|(other, _)| other != name);
    let distinct = own.apart_from(others().map(|(_, identity)| identity));
    let owner = |system: &System| {
        others().find_map(|(other, identity)| {
            let Proof::Same(_) = compare(identity, system) else {
                return None;
            };
            match compare(&identity.apart_from([own]), system) {
                Proof::Same(evidence) => Some((other, evidence)),
                Proof::Different(_) | Proof::Unproven => None,
            }
        })
    };
    let wrong = |evidence: String| {
        let next = format!(
            "correct the BMC address of {name}; `replace-node discover {bmc}` shows what is there"
        );
        Finding::blocker(Code::BmcWrongServer, evidence, next)
    };
    let belongs = |(other, evidence)| {
        wrong(format!(
            "the BMC at {bmc} belongs to {other} ({evidence}), not to {name}"
        ))
    };

    let mut matches: Vec<_> = (systems.iter())
        .filter_map(
            |system| match (compare(own, system), compare(&distinct, system)) {
                (Proof::Same(_), Proof::Same(evidence)) => Some((system, evidence)),
                _ => None,
            },
        )
        .collect();
    if matches.iter().any(|(system, _)| system.is_manageable()) {
        matches.retain(|(system, _)| system.is_manageable());
    }
    if matches.len() > 1 {
        return Err(Finding::blocker(
            Code::BmcAmbiguous,
            format!(
                "{name} matches {} at {bmc}",
                listed(matches.iter().map(|m| m.0))
            ),
            "give the full address, with the system's path",
        ));
    }
    if let Some((system, evidence)) = matches.pop() {
        return owner(system).map_or(Ok((system, evidence)), |owner| Err(belongs(owner)));
    }
    if let Some(owner) = systems.iter().find_map(owner) {
        return Err(belongs(owner));
    }
    let candidates = systems.iter().filter(|system| system.is_manageable());
    let differences: Option<Vec<_>> = candidates
        .map(|system| match compare(own, system) {
            Proof::Different(evidence) => Some(evidence),
            Proof::Same(_) | Proof::Unproven => None,
        })
        .collect();
    if let Some(differences) = differences.filter(|all| !all.is_empty()) {
        let evidence = differences.join("; ");
        return Err(wrong(format!(
            "the BMC at {bmc} is not {name}'s: {evidence}"
        )));
    }
    Err(Finding::blocker(
        Code::BmcUnproven,
        format!(
            "nothing proves that the BMC at {bmc} is {name}'s: it lists {}, and no UUID, serial \
             number or MAC ties that to this node alone",
            listed(systems)
        ),
        format!(
            "compare `replace-node discover {bmc}` with the Node's systemUUID and the host's \
             bootMACAddress; some BMCs list MACs only once the server has booted"
        ),
    ))
}

/// Picks the system of a server that the cluster has never seen: the only one that can be managed.
pub fn choose<'a>(address: &BmcAddress, systems: &'a [System]) -> Result<&'a System, Finding> {
    let bmc = address.authority();
    let manageable: Vec<_> = systems.iter().filter(|s| s.is_manageable()).collect();
    let evidence = match manageable[..] {
        [only] => return Ok(only),
        [] => format!(
            "no system at {bmc} offers power control; it lists {}",
            listed(systems)
        ),
        _ => format!(
            "the BMC at {bmc} manages several servers: {}",
            listed(manageable)
        ),
    };
    let next = format!("give one of the full addresses that `replace-node discover {bmc}` prints");
    Err(Finding::blocker(Code::BmcAmbiguous, evidence, next))
}

pub fn identity(node: Option<&Node>, host: Option<&Host>) -> Identity {
    let macs = host
        .into_iter()
        .flat_map(|host| host.boot_mac.iter().chain(&host.hardware.macs));
    Identity {
        uuid: node.and_then(|node| node.uuid),
        serial: host.and_then(|host| host.hardware.serial.clone()),
        macs: macs.copied().collect(),
    }
}

/// Every server that the cluster knows, by name, but for node `own`, and the Node and hosts given.
/// One that is taken out may be on a workbench, and is not free.
pub fn other_servers(
    facts: &Facts,
    own: &str,
    node: Option<&Node>,
    hosts: &[&Host],
) -> Result<Vec<(String, Identity)>, Finding> {
    let nodes = facts
        .nodes
        .all()?
        .iter()
        .filter(|other| node.is_none_or(|n| n.meta.uid != other.meta.uid));
    let others = facts
        .hosts
        .all()?
        .iter()
        .filter(|other| hosts.iter().all(|h| h.meta.uid != other.meta.uid));
    let absent = facts
        .taken_out
        .all()
        .unwrap_or_default()
        .iter()
        .filter(|out| out.name.as_str() != own)
        .filter_map(|out| {
            let former = out.former.as_ref().ok()?;
            Some((
                out.name.to_string(),
                identity(former.node.as_ref(), former.host.as_ref()),
            ))
        });
    Ok(nodes
        .map(|node| (node.meta.name.clone(), identity(Some(node), None)))
        .chain(absent)
        .chain(others.map(|host| (host.meta.name.clone(), identity(None, Some(host)))))
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::SystemStatus;

    fn identity(n: u8) -> Identity {
        Identity {
            uuid: format!("0011223{n}-4455-6677-8899-aabbccddeeff")
                .parse()
                .ok(),
            serial: Some(format!("SN{n}")),
            macs: vec![format!("00:00:5e:00:53:0{n}").parse().unwrap()],
        }
    }

    fn system(n: u8) -> System {
        let Identity { uuid, serial, macs } = identity(n);
        System {
            path: format!("/redfish/v1/Systems/{n}"),
            status: SystemStatus {
                uuid,
                serial,
                reset_target: Some("/reset".into()),
                ..SystemStatus::default()
            },
            macs,
            ..System::default()
        }
    }

    fn proved(own: &Identity, other: Identity, systems: &[System]) -> Result<String, Finding> {
        let others = [("two".into(), other)];
        let found = prove("one", own, &others, &"bmc".parse().unwrap(), systems)?;
        Ok(found.0.path.clone())
    }

    #[test]
    fn the_system_is_picked_by_identity_and_not_by_position() {
        let path = proved(&identity(1), identity(2), &[system(2), system(1)]);
        assert_eq!(path.unwrap(), "/redfish/v1/Systems/1");
    }

    #[test]
    fn another_nodes_bmc_is_refused_by_name() {
        let finding = proved(&identity(1), identity(2), &[system(2)]).unwrap_err();
        assert_eq!(finding.code, Code::BmcWrongServer);
        assert!(finding.evidence.contains("belongs to two"));
    }

    #[test]
    fn a_moved_card_does_not_outvote_the_uuid() {
        let mut stranger = system(3);
        stranger.macs = identity(1).macs;
        let finding = proved(&identity(1), identity(2), &[stranger]).unwrap_err();
        assert_eq!(finding.code, Code::BmcWrongServer);
    }

    #[test]
    fn a_uuid_that_two_nodes_share_proves_nothing() {
        let cloned = |n| Identity {
            uuid: identity(1).uuid,
            serial: None,
            ..identity(n)
        };
        let mut silent = system(1);
        assert!(proved(&cloned(1), cloned(2), &[silent.clone()]).is_ok());
        silent.macs.clear();
        let finding = proved(&cloned(1), cloned(2), &[silent]).unwrap_err();
        assert_eq!(finding.code, Code::BmcUnproven);
    }

    #[test]
    fn filler_serial_numbers_prove_nothing() {
        for filler in ["To be filled by O.E.M.", "........", ""] {
            let own = Identity {
                serial: Some(filler.into()),
                ..Identity::default()
            };
            let mut system = system(1);
            system.status.serial = own.serial.clone();
            assert_eq!(compare(&own, &system), Proof::Unproven);
        }
    }

    #[test]
    fn a_service_tag_counts_as_the_serial_number() {
        let own = Identity {
            serial: Some("TAG1234".into()),
            ..Identity::default()
        };
        let mut dell = system(1);
        assert!(matches!(compare(&own, &dell), Proof::Different(_)));
        dell.sku = own.serial.clone();
        assert!(matches!(compare(&own, &dell), Proof::Same(_)));
    }

    #[test]
    fn a_new_server_must_be_the_only_manageable_system() {
        let address = "bmc".parse().unwrap();
        let mut systems = [system(1), system(2)];
        assert_eq!(
            choose(&address, &systems).unwrap_err().code,
            Code::BmcAmbiguous
        );
        systems[0].status.reset_target = None;
        assert_eq!(choose(&address, &systems).unwrap(), &systems[1]);
    }
}
