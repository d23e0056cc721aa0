//! Compares another server with the one that a node ran on.

use itertools::Itertools;

use crate::model::HostName;
use crate::model::{
    Capacity, Code, Comparison, Demand, Difference, Equipment, Finding, Hardware, HardwareNeed,
    Host, InspectedPort, Labels, Node, PortSelector, Role, Tuning, Waivers, all_of, includes,
};

fn gib(mib: u64) -> String {
    format!("{} GiB", mib.saturating_add(512) / 1024)
}

/// Such as `2 x 480 GB, 1 x 1920 GB`. `None` if there is nothing to count.
fn counted(kinds: impl Iterator<Item = String>) -> Option<String> {
    let counts = kinds.sorted().dedup_with_count();
    Some(all_of(
        counts.map(|(count, kind)| format!("{count} x {kind}")),
    ))
    .filter(|text| !text.is_empty())
}

pub fn equipment(host: &Host) -> Equipment {
    let own = &host.hardware;
    let port = |port: &InspectedPort| {
        let ids = port
            .ids
            .as_ref()
            .map(|(vendor, device)| format!("{vendor}:{device}"));
        let speed = port.gigabits.map(|speed| format!("{speed} Gb/s"));
        ids.into_iter().chain(speed).join(" at ")
    };
    Equipment {
        capacity: own.capacity.clone(),
        nics: counted(own.ports.iter().map(port)),
        disks: counted(
            own.disks
                .iter()
                .filter_map(|disk| Some(disk.size_bytes? / 1_000_000_000))
                // The Assisted Installer lists the virtual CD that the server booted from.
                .filter(|gigabytes| *gigabytes >= 5)
                .map(|gigabytes| format!("{gigabytes} GB")),
        ),
        boot_mode: host.boot_mode,
        firmware: own.firmware.clone(),
    }
}

/// What is known of both servers, and is not the same.
pub fn differences(old: &Equipment, new: &Equipment) -> Vec<Difference> {
    let aspects = |own: &Equipment| {
        [
            ("architecture", own.capacity.architecture.clone()),
            ("CPUs", own.capacity.cpus.map(|count| count.to_string())),
            ("memory", own.capacity.memory_mib.map(gib)),
            ("NICs", own.nics.clone()),
            ("disks", own.disks.clone()),
            ("boot mode", own.boot_mode.map(|mode| mode.to_string())),
            ("firmware", own.firmware.clone()),
        ]
    };
    // A Node reports its memory without what the kernel keeps.
    let is_near = |(old, new): (u64, u64)| old.abs_diff(new) <= old / 20;
    let has_same_memory = old
        .capacity
        .memory_mib
        .zip(new.capacity.memory_mib)
        .is_some_and(is_near);
    let pairs = aspects(old).into_iter().zip(aspects(new));
    pairs
        .filter_map(|((what, old), (_, new))| {
            Some(Difference {
                what: what.into(),
                old: old?,
                new: new?,
            })
        })
        .filter(|own| own.old != own.new && !(own.what == "memory" && has_same_memory))
        .collect()
}

/// The old node's equipment, and what a node with these `labels` needs.
pub fn of_node(
    node: Option<&Node>,
    host: Option<&Host>,
    (role, labels): (Role, &Labels),
    tunings: &[Tuning],
) -> Comparison {
    let mut old = host.map(equipment).unwrap_or_default();
    let (recorded, reported) = (
        old.capacity,
        node.map(|node| node.capacity.clone()).unwrap_or_default(),
    );
    old.capacity = Capacity {
        architecture: reported.architecture.or(recorded.architecture),
        cpus: recorded.cpus.or(reported.cpus),
        memory_mib: recorded.memory_mib.or(reported.memory_mib),
    };
    // A node that ran with less than the documented minimum shows that less is enough.
    let (cpus, memory) = if role == Role::Master {
        (4, 16 * 1024)
    } else {
        (2, 8 * 1024)
    };
    let own = &old.capacity;
    let basics = [
        own.architecture
            .clone()
            .map(|name| ("the node's images", Demand::Architecture(name))),
        Some((
            "its role",
            Demand::Cpus(own.cpus.map_or(cpus, |own| own.min(cpus))),
        )),
        Some((
            "its role",
            Demand::MemoryMib(own.memory_mib.map_or(memory, |own| own.min(memory))),
        )),
    ];
    let basics = basics
        .into_iter()
        .flatten()
        .map(|(of, demand)| HardwareNeed {
            of: of.into(),
            demand,
        });
    let applied = tunings
        .iter()
        .filter(|tuning| includes(labels, &tuning.selector));
    // A policy may select many nodes, and a port that only some of them have.
    let was_met = |requirement: &&HardwareNeed| {
        host.is_none_or(|host| shortfall(&requirement.demand, &host.hardware).is_none())
    };
    let tuned = applied
        .flat_map(|tuning| &tuning.requirements)
        .filter(was_met)
        .cloned();
    Comparison {
        requirements: basics.chain(tuned).collect(),
        differences: None,
        old,
    }
}

fn selects(selector: &PortSelector, port: &InspectedPort) -> bool {
    let (vendor, device) = port.ids.clone().unzip();
    let is_at = |address: &String| {
        selector.pci_addresses.is_empty() || selector.pci_addresses.contains(address)
    };
    (selector.names.is_empty() || selector.names.contains(&port.name))
        && (selector.vendor.is_none() || selector.vendor == vendor)
        && (selector.device.is_none() || selector.device == device)
        // Older releases of Metal3 record no PCI address.
        && port.pci_address.as_ref().is_none_or(is_at)
}

/// What is needed and what the server has, if inspection shows that it falls short.
fn shortfall(demand: &Demand, hardware: &Hardware) -> Option<(String, String)> {
    let own = &hardware.capacity;
    match demand {
        Demand::Architecture(name) => Some((
            name.clone(),
            own.architecture.clone().filter(|own| own != name)?,
        )),
        Demand::Cpus(count) => Some((
            format!("{count} CPUs"),
            own.cpus.filter(|own| own < count)?.to_string(),
        )),
        Demand::MemoryMib(size) => Some((
            format!("{} of memory", gib(*size)),
            gib(own.memory_mib.filter(|own| own < size)?),
        )),
        Demand::Port(selector) => {
            let ports = &hardware.ports;
            let parts = selector
                .names
                .iter()
                .chain(&selector.vendor)
                .chain(&selector.device)
                .chain(&selector.pci_addresses);
            (!ports.is_empty() && !ports.iter().any(|port| selects(selector, port))).then(|| {
                (
                    format!("a NIC that matches {}", all_of(parts)),
                    format!("only {}", all_of(ports.iter().map(|port| &port.name))),
                )
            })
        }
    }
}

/// Why a node would not work on the server of `host`.
pub fn unfit(
    comparison: &Comparison,
    (host, hardware): (&HostName, &Hardware),
    waivers: &Waivers,
) -> Option<Finding> {
    let unmet = |requirement: &HardwareNeed| {
        let (needed, has) = shortfall(&requirement.demand, hardware)?;
        Some(format!("{needed} for {}, and has {has}", requirement.of))
    };
    let unmet = comparison
        .requirements
        .iter()
        .filter_map(unmet)
        .join("; it needs ");
    (!unmet.is_empty()).then(|| {
        let evidence = format!("The server of host {host} needs {unmet}.");
        Finding::blocker(Code::HardwareUnfit, evidence, "Use another server.")
            .unless_waived(waivers.trust_hardware, "--trust-hardware")
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::domain::host::tuning::{performance_profile, sriov_policy};
    use crate::model_check::asserts::mentions;
    use crate::model_check::parts::labels;

    fn server(cpus: u32, memory_gib: u64, port: &str) -> Host {
        let mut host = Host::default();
        host.hardware.capacity = Capacity {
            architecture: Some("x86_64".into()),
            cpus: Some(cpus),
            memory_mib: Some(memory_gib * 1024),
        };
        host.hardware.ports = vec![InspectedPort {
            name: port.into(),
            ids: Some(("8086".into(), "159b".into())),
            ..InspectedPort::default()
        }];
        host
    }

    fn tunings() -> Vec<Tuning> {
        let named = |spec| json!({"metadata": {"name": "ran"}, "spec": spec});
        let pages = json!({"pages": [{"size": "1G", "count": 60}, {"size": "2M", "count": 1024}]});
        let policy = |port| {
            named(json!({"numVfs": 8, "nicSelector": {"vendor": "8086", "pfNames": [port]}}))
        };
        vec![
            performance_profile(&named(json!({
                "nodeSelector": {"du": ""}, "cpu": {"reserved": "0-1,32", "isolated": "2-31, 33-47"}, "hugepages": pages,
            })))
            .unwrap(),
            sriov_policy(&policy("ens1f0#0-3")).unwrap(),
            sriov_policy(&policy("on-other-nodes")).unwrap(),
        ]
    }

    fn refusal(node_labels: &[(&str, &str)], spare: &Host) -> Option<String> {
        let old = server(64, 128, "ens1f0");
        let needs = of_node(
            None,
            Some(&old),
            (Role::Worker, &labels(node_labels)),
            &tunings(),
        );
        unfit(
            &needs,
            (&spare.name(), &spare.hardware),
            &Waivers::default(),
        )
        .map(|finding| finding.evidence)
    }

    #[test]
    fn a_profile_needs_its_highest_cpu_and_room_for_its_huge_pages() {
        let du = [("du", "")];
        assert_eq!(refusal(&du, &server(48, 66, "ens1f0")), None);
        mentions(
            &refusal(&du, &server(47, 65, "ens1f0")).unwrap(),
            &[
                "48 CPUs for PerformanceProfile ran, and has 47",
                "66 GiB of memory",
            ],
        );
        assert_eq!(refusal(&[], &server(47, 65, "ens1f0")), None);
    }

    #[test]
    fn an_sriov_policy_needs_its_port_only_if_the_old_server_had_it() {
        let evidence = refusal(&[], &server(64, 128, "ens2f0")).unwrap();
        mentions(&evidence, &["a NIC that matches ens1f0", "only ens2f0"]);
        assert!(!evidence.contains("on-other-nodes"), "{evidence}");
    }

    #[test]
    fn another_architecture_is_refused_and_an_uninspected_server_is_not() {
        let mut arm = server(64, 128, "ens1f0");
        arm.hardware.capacity.architecture = Some("aarch64".into());
        mentions(&refusal(&[], &arm).unwrap(), &["x86_64", "has aarch64"]);
        assert_eq!(refusal(&[("du", "")], &Host::default()), None);
    }

    #[test]
    fn only_what_is_known_of_both_and_differs_is_shown() {
        let (old, mut new) = (server(64, 125, "a"), server(32, 128, "b"));
        new.hardware.firmware = Some("2.1".into());
        let shown = differences(&equipment(&old), &equipment(&new));
        assert_eq!(all_of(&shown), "CPUs: 32, was 64");
    }
}
