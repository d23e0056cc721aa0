//! What PerformanceProfiles and SR-IOV policies need of a node's server.

use serde_json::Value;

use crate::domain::objects::{Parsed, Raw};
use crate::model::{Demand, HardwareNeed, PortSelector, Tuning};

fn tuning(raw: &Value, kind: &str, demands: impl IntoIterator<Item = Demand>) -> Parsed<Tuning> {
    let of = format!("{kind} {}", raw.text("/metadata/name"));
    let required = |demand| HardwareNeed {
        of: of.clone(),
        demand,
    };
    Ok(Tuning {
        selector: raw.typed("/spec/nodeSelector")?,
        requirements: demands.into_iter().map(required).collect(),
    })
}

fn page_mib(size: &str) -> Option<u64> {
    let (number, unit) = size.split_at_checked(size.find(|c: char| !c.is_ascii_digit())?)?;
    let number: u64 = number.parse().ok()?;
    match unit {
        "M" => Some(number),
        "G" => number.checked_mul(1024),
        _ => None,
    }
}

/// A kubelet does not start if a reserved CPU is missing, or if huge pages take all the memory.
pub fn performance_profile(raw: &Value) -> Parsed<Tuning> {
    let lists =
        ["reserved", "isolated", "offlined", "shared"].map(|key| raw.at("/spec/cpu")[key].text(""));
    let numbers = lists.iter().flat_map(|list| list.split([',', '-']));
    let highest = numbers
        .filter_map(|number| number.trim().parse::<u32>().ok())
        .max();
    let size = |pages: &Value| page_mib(pages.text("/size"))?.checked_mul(pages["count"].as_u64()?);
    let pages = raw
        .items("/spec/hugepages/pages")
        .iter()
        .filter_map(size)
        .reduce(u64::saturating_add);
    // The system needs about this much beside the huge pages.
    const SYSTEM_MIB: u64 = 4096;
    let demands = [
        highest.map(|highest| Demand::Cpus(highest.saturating_add(1))),
        pages.map(|pages| Demand::MemoryMib(pages.saturating_add(SYSTEM_MIB))),
    ];
    tuning(raw, "PerformanceProfile", demands.into_iter().flatten())
}

pub fn sriov_policy(raw: &Value) -> Parsed<Tuning> {
    let own = raw.at("/spec/nicSelector");
    // A name may carry a range of virtual functions, as in `ens1f0#0-3`.
    let name = |name: String| name.split('#').next().unwrap_or_default().to_owned();
    let selector = PortSelector {
        names: own
            .typed::<Vec<String>>("/pfNames")?
            .into_iter()
            .map(name)
            .collect(),
        vendor: own.some_text("/vendor").map(|id| id.to_lowercase()),
        device: own.some_text("/deviceID").map(|id| id.to_lowercase()),
        pci_addresses: own.typed("/rootDevices")?,
    };
    let is_used = selector != PortSelector::default() && raw.at("/spec/numVfs").as_u64() != Some(0);
    tuning(
        raw,
        "SriovNetworkNodePolicy",
        is_used.then_some(Demand::Port(selector)),
    )
}
