//! Whether a cluster, a server and an ISO can be used together.

use secrecy::{ExposeSecret, SecretString};

use crate::domain::bmc::servers::Chosen;
use crate::domain::network::network_data;
use crate::domain::objects::HOSTS_NAMESPACE;
use crate::domain::survey::assessment::{Assessment, Survey};
use crate::domain::survey::chain::Chain;
use crate::model::{
    BaseIso, Code, Facts, Finding, Host, IsoPlan, New, Node, Pool, Server, Serving,
};
use crate::model::{Kind, Need};

/// What has been found out on this machine, for a request that names an ISO.
#[derive(Clone, Default)]
pub struct IsoSurvey {
    pub base: Option<BaseIso>,
    /// Why the ISO could not be made or served.
    pub findings: Vec<Finding>,
    pub token: Option<SecretString>,
}

/// The architecture of the server to install: as its row says, or else like the old node or a master.
pub fn architecture(row: Option<&Server>, old: Option<&Node>, facts: &Facts) -> String {
    let masters = facts
        .nodes
        .all()
        .unwrap_or_default()
        .iter()
        .filter(|node| node.role.runs_etcd());
    let of_nodes = old
        .into_iter()
        .chain(masters)
        .find_map(|node| node.capacity.architecture.clone());
    row.and_then(|row| row.architecture.clone())
        .or(of_nodes)
        .unwrap_or("x86_64".into())
}

/// Whether the cluster's nodes have hosts and Machines, so that a new one needs them too.
pub fn has_machines(survey: &Survey) -> bool {
    survey.profile.platform == "BareMetal"
        && survey.facts.machines.all().is_ok_and(|all| !all.is_empty())
}

/// The permissions that the route needs, beyond those of every replacement.
pub fn needs(new: &New) -> Vec<Need> {
    let status = new
        .host_manifest
        .as_ref()
        .map(|_| Need::new(&["patch"], Kind::BareMetalHost, HOSTS_NAMESPACE).on("status"));
    status
        .into_iter()
        .chain([Need::new(&["get"], Kind::Secret, HOSTS_NAMESPACE)])
        .collect()
}

/// Refuses the nodes that only Metal3 can install.
pub fn cluster(
    out: &mut Assessment,
    (chain, survey): (&Chain, &Survey),
    set: Option<&Pool>,
    spare: Option<&Host>,
) {
    let why = match (set, spare) {
        (Some(set), _) => format!("{} would make a Machine that waits for Metal3", set.target),
        (_, Some(spare)) => format!("Metal3 controls the server of host {}", spare.meta.name),
        _ if survey.profile.is_pair() && chain.role.runs_etcd() => {
            "Pacemaker gets the BMC of a new node from its host".into()
        }
        _ => String::new(),
    };
    if !why.is_empty() {
        out.block(
            Code::OptionUnsupported,
            format!("An ISO cannot be used here: {why}."),
            "Leave out --iso.",
        );
    }
    if let Some(host) = chain.host.filter(|host| {
        !host.meta.finalizers.is_empty() && survey.profile.provisioning_network.is_none()
    }) {
        out.block(
            Code::Metal3Unavailable,
            format!("Host {} has a finalizer of Metal3, which is not running, so the host could never be deleted.", host.meta.name),
            "Turn Metal3 on again with `replace-node onboard --enable-metal3`.",
        );
    }
}

/// The part of the plan that says which server boots the ISO.
pub fn server(out: &mut Assessment, chosen: &Chosen) -> Option<IsoPlan> {
    let bmc = chosen.address.authority();
    let mut unfit = |why: &str, next: &str| {
        out.block(
            Code::VirtualMedia,
            format!("The BMC at {bmc} cannot boot an ISO: {why}."),
            next,
        );
    };
    let Some(system) = chosen.system.filter(|_| chosen.address.is_redfish()) else {
        unfit(
            "that needs Redfish",
            "Give the BMC's host alone as its address.",
        );
        return None;
    };
    match (system.virtual_media, &system.media_obstacle) {
        (_, Some(why)) => unfit(why, "Correct that on the BMC's own pages."),
        (Some(true), None) => {}
        (Some(false), None) => unfit(
            "it offers no virtual CD",
            "Enable virtual media on the BMC. It may need a licence, such as iDRAC Enterprise, iLO Advanced, XCC Enterprise or Supermicro DCMS.",
        ),
        (None, None) => unfit(
            &format!(
                "its virtual media cannot be read ({})",
                system.gaps.join("; ")
            ),
            "Try again in a minute.",
        ),
    }
    let Some(uuid) = system.status.uuid else {
        unfit(
            "it reports no UUID, by which the ISO could tell its server from others",
            "Use another server, or Metal3.",
        );
        return None;
    };
    Some(IsoPlan {
        base: None,
        serving: Serving::default(),
        system: system.path.clone(),
        uuid,
        device: String::new(),
    })
}

/// Adds what was found on this machine.
pub fn image(out: &mut Assessment, new: &mut New, found: &IsoSurvey, architecture: &str) {
    found
        .findings
        .iter()
        .for_each(|finding| out.add(finding.clone()));
    let Some(plan) = &mut new.iso else { return };
    plan.base = found.base.clone().or(plan.base.take());
    out.credentials.iso_token = out.credentials.iso_token.take().or(found.token.clone());
    if let Some(base) = plan
        .base
        .as_ref()
        .filter(|base| base.architecture != architecture)
    {
        out.block(
            Code::IsoUnfit,
            format!("{} is for {}, and the server is {architecture}.", base.place, base.architecture),
            format!("Give the live ISO for {architecture}, or --iso auto. If the server is {}, say so in its inventory row.", base.architecture),
        );
    }
    let has_keys = out
        .credentials
        .network
        .as_ref()
        .is_some_and(|text| network_data::holds_keys(text.expose_secret()));
    if has_keys
        && !plan
            .serving
            .web
            .as_ref()
            .is_some_and(|web| web.url.starts_with("https://"))
    {
        out.block(
            Code::IsoNotServed,
            "The network data holds a password or a key, and the ISO would cross the network unencrypted.",
            "Offer it from a web server with HTTPS, with --iso-dir DIR and --iso-url URL.",
        );
    }
}

/// For `check`, on a cluster that has no Metal3.
pub fn iso_is_needed() -> Finding {
    Finding::warning(
        Code::IsoNeeded,
        "The cluster has no Metal3, so each node was checked for an installation from an ISO.",
        "Add --iso auto or --iso FILE to a replacement. Give it to `check` too, to have the ISO itself checked.",
    )
}
