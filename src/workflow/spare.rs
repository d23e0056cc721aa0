//! What `spare add` does for one server.

use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::new_host::NewHost;
use crate::domain::bmc::identity::other_servers;
use crate::domain::bmc::servers;
use crate::domain::bmc::sources::{HostSecrets, Probe};
use crate::domain::hold::paused_hosts::paused;
use crate::domain::host::manifest;
use crate::domain::node::preflight;
use crate::domain::objects::Raw;
use crate::domain::objects::machine_api::consumer_ref;
use crate::domain::survey::assessment::{Assessment, Survey};
use crate::model::{
    BmcAddress, Code, Host, HostName, HostState, NewServer, Object, Request, SPARE_CONSUMER,
    Server, Target, named,
};

/// Marks a Secret as written for the spare of this name, so that a repeated command may write it again.
const SECRET_OF: &str = "replace-node.dev/spare";

/// What is known of the server that is to be a spare.
pub struct Candidate<'a> {
    pub name: &'a HostName,
    pub row: Option<&'a Server>,
    pub host: Option<&'a Host>,
    pub secrets: HostSecrets,
    pub probe: Option<Probe>,
}

pub enum Preparation {
    /// Reserves a host that exists, and has it inspected again.
    Inspect(Target),
    Create {
        /// A spare's host that differs from its row, and is deleted first.
        outdated: Option<Target>,
        /// The Secrets, and then the host.
        objects: Vec<Value>,
    },
}

pub struct SparePlan {
    pub name: HostName,
    pub namespace: String,
    pub bmc: BmcAddress,
    pub preparation: Preparation,
}

impl Candidate<'_> {
    /// The row that describes it. A host that is no spare yet keeps its own settings.
    pub fn described_by(&self) -> Option<&Server> {
        self.row.filter(|_| self.host.is_none_or(Host::is_spare))
    }

    fn is_as_described(&self, host: &Host, new: &NewHost, probe: &Probe) -> bool {
        let text = |nmstate: &Option<secrecy::SecretString>| {
            nmstate.as_ref().map(|text| text.expose_secret().to_owned())
        };
        let spec = &new.spec;
        host.state == HostState::Available
            && host.bmc().as_ref() == Some(&spec.bmc)
            && (host.boot_mac, &host.root, host.bmc_insecure)
                == (Some(spec.boot_mac), &spec.root, spec.insecure)
            && self.secrets.login == probe.endpoint.login
            && text(&self.secrets.network) == text(&new.nmstate)
    }

    fn create(
        &self,
        out: &mut Assessment,
        survey: &Survey,
        (row, new): (&Server, NewHost),
        is_warm: bool,
    ) -> Option<Preparation> {
        let name = self.name.as_str();
        let mut objects = new.secrets;
        for secret in &mut objects {
            secret["metadata"]["annotations"] = json!({SECRET_OF: name});
            let existing = named(
                out.or_report(survey.facts.host_secrets.all())?,
                secret.text("/metadata/name"),
            );
            if let Some(other) = existing.filter(|own| own.meta.annotation(SECRET_OF) != Some(name))
            {
                out.block(
                    Code::NameTaken,
                    format!(
                        "Secret {} exists, and `spare add` did not write it.",
                        other.meta.name
                    ),
                    "If nothing uses it, delete it.",
                );
            }
        }
        let mut host = manifest::host(&new.spec);
        host["metadata"]["labels"] = json!(row.labels);
        (host["spec"]["consumerRef"], host["spec"]["online"]) =
            (consumer_ref(SPARE_CONSUMER), json!(is_warm));
        objects.push(host);
        Some(Preparation::Create {
            outdated: self.host.map(Object::target),
            objects,
        })
    }

    fn inspect(
        &self,
        out: &mut Assessment,
        (request, survey): (&Request, &Survey),
        host: &Host,
        probe: &Probe,
    ) -> Option<Preparation> {
        let others = out.or_report(other_servers(&survey.facts, "", None, &[host]))?;
        let new = NewServer {
            bmc_address: Some(probe.endpoint.address.clone()),
            ..NewServer::default()
        };
        servers::replacement(
            out,
            (
                &Request {
                    new,
                    ..request.clone()
                },
                &survey.profile.for_hosts(),
            ),
            probe,
            &others,
            |_| false,
        )?;
        Some(Preparation::Inspect(host.target()))
    }

    pub fn assess(
        &self,
        out: &mut Assessment,
        (request, survey): (&Request, &Survey),
        (namespace, is_warm): (&str, bool),
    ) -> Option<SparePlan> {
        let name = self.name;
        if survey.profile.identity.version.is_openshift() {
            preflight::provisioning(
                out,
                survey,
                "Run `replace-node onboard --enable-metal3 --inventory FILE`.",
            );
        }
        let facts = &survey.facts;
        let is_out = out
            .or_report(facts.taken_out.all())?
            .iter()
            .any(|own| own.name.as_str() == name.as_str());
        if is_out || named(out.or_report(facts.nodes.all())?, name.as_str()).is_some() {
            out.block(
                Code::NameTaken,
                format!("{name} is a node of this cluster."),
                "Name a server that runs no node.",
            );
            return None;
        }
        match self.host {
            Some(host) if host.is_spare() => out.or_report(paused(host).map_or(Ok(()), Err))?,
            Some(host) => out.or_report(servers::free(host))?,
            None => {}
        }
        let Some(probe) = &self.probe else {
            out.block(
                Code::BmcMissing,
                format!("No BMC is known for {name}."),
                "Give its row with --inventory.",
            );
            return None;
        };
        let preparation = match (self.described_by(), self.host) {
            (Some(row), host) => {
                let new = NewHost::of_row(out, (request, survey), (row, probe), namespace, host)?;
                match host.filter(|host| self.is_as_described(host, &new, probe)) {
                    Some(host) => Preparation::Inspect(host.target()),
                    None => self.create(out, survey, (row, new), is_warm)?,
                }
            }
            (None, host) => self.inspect(out, (request, survey), host?, probe)?,
        };
        Some(SparePlan {
            name: name.clone(),
            namespace: namespace.into(),
            bmc: probe.endpoint.address.clone(),
            preparation,
        })
    }
}
