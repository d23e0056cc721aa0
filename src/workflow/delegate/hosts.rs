//! Which hosts a pool's controller may install.

use crate::domain::disk::hints;
use crate::domain::disk::root_disk::any_disk;
use crate::domain::hold::paused_hosts::paused;
use crate::domain::host::compare;
use crate::domain::node::metadata;
use crate::domain::objects::metal3::kept_off_by;
use crate::domain::pool::cluster_api::quarantined;
use crate::domain::survey::assessment::Assessment;
use crate::model::{
    Code, Fix, Group, Host, HostState, Kind, Labels, Object, Pool, Request, WantedHost, distinct,
    named,
};
use crate::workflow::Inputs;

pub fn selected(out: &mut Assessment, host: &str, labels: &Labels, pool: &Pool) {
    if !pool.host_selector.matches(labels) {
        let evidence = format!(
            "Host {host} would not match the hostSelector of {}.",
            pool.target
        );
        out.block(
            Code::ManifestRejected,
            evidence,
            "Give it the labels that are needed.",
        );
    }
}

/// An existing host that is to be installed, if it is free and its root disk is certain.
pub fn free_host(
    out: &mut Assessment,
    host: &Host,
    pool: &Pool,
    request: &Request,
) -> Option<WantedHost> {
    if !(host.claimable() || host.is_spare())
        || host.state != HostState::Available
        || host.error.is_some()
        || quarantined(host)
        || !kept_off_by(host).is_empty()
    {
        let evidence = format!("It is not free to use: {}.", host.condition());
        out.block(
            Code::HostInUse,
            evidence,
            "Name a host that is `available` and not marked unhealthy.",
        );
        return None;
    }
    let disks = &host.hardware.disks;
    let Some(root) = request
        .new
        .root
        .clone()
        .or(host.root.clone())
        .or((distinct(disks).len() == 1).then(any_disk))
    else {
        let evidence = format!(
            "Host {} has no root hint. Its disks are: {}.",
            host.meta.name,
            hints::listed(disks)
        );
        out.block(
            Code::RootDiskUnknown,
            evidence,
            "Set its rootDeviceHints, or give --root-device.",
        );
        return None;
    };
    out.or_report(paused(host).map_or(Ok(()), Err))?;
    out.or_report(hints::root_disk(&root, disks, Fix::AddFlag))?;
    let labels = pool.host_selector.match_labels.clone();
    selected(
        out,
        &host.meta.name,
        &host
            .meta
            .labels
            .clone()
            .into_iter()
            .chain(labels.clone())
            .collect(),
        pool,
    );
    Some(WantedHost {
        name: host.name(),
        root: Some(root),
        labels,
        manifest: None,
    })
}

/// Adds what takes the place of the node to `group`.
pub fn replacement(
    out: &mut Assessment,
    inputs: &Inputs,
    pool: &Pool,
    group: &mut Group,
) -> Option<()> {
    let (request, chain) = (inputs.request, inputs.chain);
    if request.describes_new_server() {
        let evidence = "Here the pool's controller installs the node, so a BMC, NIC, network or name cannot be given. --root-device needs --with.";
        out.block(
            Code::OptionUnsupported,
            evidence,
            "Make the new server a spare with `replace-node spare add`, and name it with --with.",
        );
    }
    let own = chain.host.filter(|host| host.kind() == Kind::BareMetalHost);
    match request
        .new
        .with
        .as_ref()
        .filter(|with| own.is_none_or(|own| own.meta.name != with.as_str()))
    {
        Some(with) => match named(inputs.survey.facts.hosts.all().ok()?, with.as_str()) {
            Some(host) => {
                group.hosts.push(free_host(out, host, pool, request)?);
                let labels = chain
                    .node
                    .map(|node| node.meta.labels.clone())
                    .unwrap_or_default();
                let needed = compare::of_node(chain.node, chain.host, (chain.role, &labels), &[]);
                out.findings.extend(compare::unfit(
                    &needed,
                    (&host.name(), &host.hardware),
                    &request.waivers,
                ));
            }
            None => out.block(
                Code::HostMissing,
                format!("There is no host {with}."),
                format!(
                    "Name a host that is `available`. A server from the inventory has to \
                    become a spare first: `replace-node spare add {with} --inventory FILE`."
                ),
            ),
        },
        None => {
            if let Some(own) = own.filter(|own| quarantined(own)) {
                out.block(
                    Code::HostInUse,
                    format!(
                        "Host {} is marked unhealthy, so it would not be used again.",
                        own.meta.name
                    ),
                    "Name another with --with.",
                );
            }
            if let Some(own) = own {
                selected(out, &own.meta.name, &own.meta.labels, pool);
            }
            group.hosts.extend(own.map(|own| WantedHost {
                name: own.name(),
                root: None,
                labels: Labels::new(),
                manifest: None,
            }));
        }
    }
    group.arrivals = 1;
    group.labels.extend(metadata::labels(
        chain,
        request,
        "",
        &metadata::left_labels(chain, &[]),
    ));
    group.taints = metadata::taints(chain, request);
    Some(())
}
