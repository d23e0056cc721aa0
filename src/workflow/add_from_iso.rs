//! The plan for one new worker that is installed from an ISO, and that belongs to no pool.

use super::new_host::NewHost;
use crate::domain::bmc::servers::model;
use crate::domain::bmc::sources::Probe;
use crate::domain::iso::checks::{self, IsoSurvey};
use crate::domain::iso::{contents, linking, stored_server};
use crate::domain::node::preflight;
use crate::domain::objects::HOSTS_NAMESPACE;
use crate::domain::objects::machine_api::{machine_labels, machine_manifest};
use crate::domain::survey::assessment::{Assessment, Survey};
use crate::model::{
    Choices, Code, HostExtras, Installer, Labels, MachineName, Network, New, NodeName, Plan,
    RUN_ANNOTATION, Request, Role, RunId, Server, Step, Steps, named, wanted,
};

pub struct IsoAddition<'a> {
    pub request: &'a Request,
    pub survey: &'a Survey,
    pub row: &'a Server,
    pub probe: &'a Probe,
    pub found: &'a IsoSurvey,
}

impl IsoAddition<'_> {
    fn node(&self, out: &mut Assessment, run: &RunId) -> Option<New> {
        let Self {
            request,
            survey,
            row,
            probe,
            ..
        } = *self;
        let host = NewHost::of_row(out, (request, survey), (row, probe), HOSTS_NAMESPACE, None)?;
        let (mut iso, root) = (checks::server(out, &host.chosen)?, host.spec.root?);
        iso.device = contents::device(&root, host.root_disk.as_ref());
        iso.serving = request.new.iso.serving.clone();
        let network = host
            .nmstate
            .as_ref()
            .map_or(Network::Dhcp, |_| Network::Data {
                source: row.place.clone(),
            });
        (out.credentials.new, out.credentials.network) =
            (probe.endpoint.login.clone(), host.nmstate);
        let cluster = &survey.profile.identity.name;
        let has_machines = checks::has_machines(survey);
        let mut new = New {
            hub: None,
            name: NodeName::trusted(row.name.as_str()),
            host: row.name.clone(),
            spare: None,
            inspects_again: false,
            comparison: None,
            machine: has_machines
                .then(|| MachineName::trusted(format!("{cluster}-worker-{}", survey.token))),
            reservation: None,
            same_server: false,
            model: host.chosen.system.map(model).unwrap_or_default(),
            bmc: host.chosen.address,
            trust: host.chosen.trust,
            boot_mac: host.spec.boot_mac,
            boot_mode: host.spec.boot_mode,
            root,
            root_given: None,
            network,
            nmstate: None,
            extras: HostExtras {
                architecture: row.architecture.clone(),
                ..HostExtras::default()
            },
            bmc_secret: host.spec.secret,
            network_secret: crate::domain::host::manifest::network_secret_name(&row.name),
            user_data: "worker-user-data-managed".into(),
            host_labels: row
                .labels
                .clone()
                .into_iter()
                .chain([(RUN_ANNOTATION.into(), run.to_string())])
                .collect(),
            labels: request.metadata.labels.clone(),
            taints: request.metadata.taints.clone(),
            on_machine: None,
            annotations: Labels::new(),
            left_labels: Vec::new(),
            iso: Some(iso),
            host_manifest: None,
            machine_manifest: None,
        };
        new.host_manifest = has_machines.then(|| linking::host(&new, run));
        let labels = machine_labels(None, cluster, Role::Worker);
        new.machine_manifest = (new.machine.as_ref()).map(|name| {
            linking::without_deploy(machine_manifest(name, &new, &labels, &Labels::new(), run))
        });
        preflight::manifests(out, survey, &new);
        checks::image(
            out,
            &mut new,
            self.found,
            &checks::architecture(Some(row), None, &survey.facts),
        );
        Some(new)
    }

    fn draft(&self, out: &mut Assessment) -> Option<Plan> {
        let (survey, name) = (self.survey, self.row.name.as_str());
        let (nodes, hosts) = (
            out.or_report(survey.facts.nodes.all())?,
            out.or_report(survey.facts.hosts.all())?,
        );
        if named(nodes, name).is_some() || named(hosts, name).is_some() {
            let next = format!(
                "To install that node again, run `replace-node {name}`. A new node needs a row with a name of its own."
            );
            out.block(
                Code::NameTaken,
                format!("The cluster has a Node or a host called {name}."),
                next,
            );
            return None;
        }
        preflight::user_data(out, survey, "worker-user-data-managed", Role::Worker);
        let new = self.node(out, &survey.run_id(name))?;
        out.needs.extend(checks::needs(&new));
        let steps = wanted([
            (true, Step::Stage),
            (true, Step::BootIso),
            (true, Step::Install),
            (new.host_manifest.is_some(), Step::LinkHost),
            (true, Step::ApproveCsrs),
            (stored_server::are_in_use(&survey.facts), Step::StoreServer),
            (true, Step::Finish),
        ]);
        let choices = Choices {
            installer: Installer::Iso(new),
            ..Choices::default()
        };
        let operators = out.or_report(survey.facts.operators.all())?.iter();
        Some(Plan {
            waivers: self.request.waivers.clone(),
            unwell_operators: operators
                .filter(|own| !own.healthy())
                .map(|own| own.name.clone())
                .collect(),
            ..out.or_report(survey.plan(
                (name, Role::Worker),
                format!("node-{name}"),
                choices,
                Steps::chain(steps),
            ))?
        })
    }

    pub fn assess(&self) -> Assessment {
        Assessment::of(self.survey, |out| self.draft(out))
    }
}
