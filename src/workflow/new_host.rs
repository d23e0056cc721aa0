//! The host for an inventory's server that is to run no particular node yet.

use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use crate::domain::bmc::boot::Described;
use crate::domain::bmc::identity::other_servers;
use crate::domain::bmc::servers::{self, Chosen};
use crate::domain::bmc::sources::Probe;
use crate::domain::disk::old_root::Installed;
use crate::domain::disk::root_disk;
use crate::domain::host::manifest::{HostSpec, bmc_secret_name, network_secret_name};
use crate::domain::host::{self, host_fields};
use crate::domain::network::network_data::desired;
use crate::domain::network::{self, row_network};
use crate::domain::survey::assessment::{Assessment, Survey};
use crate::model::Code;
use crate::model::Disk;
use crate::model::{Fix, Host, NewServer, Request, Server, Trust};

pub struct NewHost<'a> {
    pub chosen: Chosen<'a>,
    pub root_disk: Option<Disk>,
    pub spec: HostSpec,
    pub secrets: Vec<Value>,
    pub nmstate: Option<SecretString>,
}

impl<'a> NewHost<'a> {
    /// Proves that the row's BMC is no other host's. `own` is a host that the server has already.
    pub fn of_row(
        out: &mut Assessment,
        (request, survey): (&Request, &Survey),
        (row, probe): (&Server, &'a Probe),
        namespace: &str,
        own: Option<&Host>,
    ) -> Option<Self> {
        let facts = &survey.facts;
        let profile = survey.profile.for_hosts();
        let request = Request {
            new: NewServer {
                bmc_address: Some(row.bmc.clone()),
                ..request.new.clone()
            },
            ..request.clone()
        };
        let others = out.or_report(other_servers(facts, "", None, own.as_slice()))?;
        let chosen = servers::replacement(out, (&request, &profile), probe, &others, |_| false)?;
        if own.is_none() {
            servers::check_off(out, &chosen, &request.waivers);
        }
        if request.new.iso.source.is_none() {
            servers::check_authority(out, &chosen, &survey.facts);
        }
        host_fields::left_out(out, Some(row));
        let server = Described {
            request: &request,
            row: Some(row),
            host: None,
            chosen: &chosen,
            version: profile.identity.version,
        };
        let hosts: Vec<_> = facts
            .hosts
            .all()
            .ok()?
            .iter()
            .filter(|host| Some(*host) != own)
            .collect();
        let (boot_mac, root) = (
            server.boot_mac(out, &hosts, &[]),
            root_disk::choose(out, &server, &Installed::default(), Fix::AddFlag),
        );
        let nmstate = match request.new.dhcp {
            true => None,
            false => out.or_report(row_network::of_row(
                row,
                boot_mac?,
                None,
                profile.identity.version,
            ))?,
        };
        if let Some((source, _)) = nmstate
            .as_ref()
            .filter(|_| !survey.profile.identity.version.is_openshift())
        {
            out.block(
                Code::NetworkUnfit,
                format!("The network settings from {source} would become nmstate, which only OpenShift's Metal3 reads."),
                "If the server can be inspected with DHCP, add --dhcp; its Metal3DataTemplate gives the node its network. If not, create its host yourself.",
            );
        } else if let Some((source, text)) = &nmstate {
            network::checks::check_written(
                out,
                source,
                text,
                profile.identity.version,
                &request.waivers,
            );
            let nodes = facts.nodes.all().ok()?.iter();
            network::checks::check(out, &desired(text.expose_secret()), (None, false), nodes);
        }
        let root = root?;
        let spec = HostSpec {
            name: row.name.clone(),
            namespace: namespace.into(),
            bmc: chosen.address.clone(),
            secret: bmc_secret_name(&row.name),
            insecure: chosen.trust == Trust::Insecure,
            boot_mac: boot_mac?,
            boot_mode: server.boot_mode(out),
            root: Some(root.hint),
            architecture: row.architecture.clone(),
            network_secret: nmstate.as_ref().map(|_| network_secret_name(&row.name)),
        };
        let mut secrets = vec![host::manifest::bmc_secret(
            &spec.secret,
            namespace,
            probe.endpoint.login.as_ref()?,
        )];
        let nmstate = nmstate.map(|(_, text)| text);
        secrets.extend(nmstate.as_ref().map(|nmstate| {
            host::manifest::network_secret(&network_secret_name(&row.name), namespace, nmstate)
        }));
        Some(Self {
            chosen,
            root_disk: root.disk,
            spec,
            secrets,
            nmstate,
        })
    }
}
