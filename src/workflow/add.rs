//! The plan for new workers: their hosts, the pool that takes them, and what their Nodes wear.

use serde_json::{Value, json};

use super::delegate;
use super::new_host::NewHost;
use super::one_node::BadRequest;
use crate::domain::bmc::sources::{self, Probe};
use crate::domain::host::{self};
use crate::domain::node::preflight;
use crate::domain::objects::HOSTS_NAMESPACE;
use crate::domain::objects::machine_api::consumer_ref;
use crate::domain::pool::cluster_api::{is_kept_for, quarantined};
use crate::domain::pool::{self, machine_set};
use crate::domain::survey::assessment::{Assessment, Survey};
use crate::model::Object;
use crate::model::some_of;
use crate::model::{
    Choices, Code, Finding, Group, Host, HostName, HostState, Installer, Job, Kind, Plan, Pool,
    Pooling, RUN_ANNOTATION, Request, Role, RunId, Scope, Server, Step, Steps, Uid, WantedHost,
    all_of, named, wanted,
};

/// What `add` was asked for, beyond what a [`Request`] holds.
#[derive(Clone, Default)]
pub struct Addition {
    pub names: Vec<HostName>,
    pub count: Option<u32>,
    pub pool: Option<String>,
    pub set_file: Option<Value>,
}

impl Addition {
    /// Whether `pool` is the one that `--pool` names, if that is given.
    fn means(&self, pool: &Pool) -> bool {
        (self.pool.as_ref())
            .is_none_or(|name| pool.target.name == *name || pool.entry.as_ref() == Some(name))
    }

    /// Whether an open run's `group` grows the pool that this one would.
    pub fn concerns(&self, group: &Group, survey: &Survey) -> bool {
        let mut pools = survey.facts.pools.all().unwrap_or_default().iter();
        self.pool
            .as_ref()
            .is_none_or(|name| *name == group.pool.name)
            || pools.any(|pool| pool.target == group.pool && self.means(pool))
    }

    /// Whether an open run's `group` is what this asks for.
    pub fn is(&self, group: &Group, request: &Request) -> bool {
        let hosts = || group.hosts.iter();
        let named = self.names.is_empty()
            || (self.names.len() == group.hosts.len()
                && hosts().all(|host| self.names.contains(&host.name)));
        let described = hosts().all(|host| {
            host.manifest.is_none() || sources::row(request, host.name.as_str()).is_some()
        });
        let set = self
            .set_file
            .as_ref()
            .is_none_or(|file| file["metadata"]["name"] == group.pool.name.as_str());
        named && described && set && self.count.is_none_or(|count| count == group.arrivals)
    }

    /// The one row that is to be installed from an ISO.
    pub fn only_row<'a>(
        &self,
        request: &'a Request,
        survey: &Survey,
    ) -> Result<&'a Server, BadRequest> {
        let bad = |text: String| Err(BadRequest(text));
        match (&self.names[..], &self.rows(request, survey)[..]) {
            ([name], _) => sources::row(request, name.as_str()).ok_or(BadRequest(format!(
                "--iso needs a row for {name} in --inventory"
            ))),
            ([], [only]) => Ok(only),
            ([], []) => bad(
                "--iso needs --inventory, with a row for a server that is not in the cluster"
                    .into(),
            ),
            (_, rows) => bad(format!(
                "--iso adds one server for each command, and several commands may run at once; name one of {}",
                some_of(rows.iter().map(|row| &row.name))
            )),
        }
    }

    /// The inventory's rows that have to become hosts.
    pub fn rows<'a>(&self, request: &'a Request, survey: &Survey) -> Vec<&'a Server> {
        let facts = &survey.facts;
        let unknown = |row: &&Server| {
            let name = row.name.as_str();
            named(facts.hosts.all().unwrap_or_default(), name).is_none()
                && named(facts.nodes.all().unwrap_or_default(), name).is_none()
        };
        let rows = request.inventory.iter().filter(unknown);
        match self.names[..] {
            [] => rows
                .take(self.count.map_or(usize::MAX, |count| count as usize))
                .collect(),
            _ => rows.filter(|row| self.names.contains(&row.name)).collect(),
        }
    }
}

pub struct Growth<'a> {
    pub addition: &'a Addition,
    pub request: &'a Request,
    pub survey: &'a Survey,
    pub scope: &'a Scope,
    pub probed: &'a [(&'a Server, Probe)],
}

impl Growth<'_> {
    /// The pool to grow, with its manifest if it has to be made.
    fn pool(&self) -> Result<(Pool, Option<Value>), Finding> {
        let missing =
            |evidence: String, next: &str| Finding::blocker(Code::PoolMissing, evidence, next);
        let pools: Vec<_> = self
            .survey
            .facts
            .pools
            .all()?
            .iter()
            .filter(|pool| !pool.control_plane)
            .collect();
        let wanted = self.addition.pool.as_deref();
        let meant = |pool: &&&Pool| self.addition.means(pool);
        let names = all_of(pools.iter().map(|pool| &pool.target.name));
        let cluster = &self.survey.profile.identity.name;
        let manifest = match (
            &self.addition.set_file,
            &pools.iter().filter(meant).collect::<Vec<_>>()[..],
        ) {
            (Some(file), _) if *self.scope == Scope::MachineApi => file.clone(),
            (Some(_), _) => {
                return Err(missing(
                    "This cluster has no Machine API.".into(),
                    "Leave --machineset-file out.",
                ));
            }
            (None, [only]) => return Ok(((**only).clone(), None)),
            (None, [])
                if *self.scope == Scope::MachineApi
                    && self.survey.profile.platform == "BareMetal"
                    && (pools.is_empty() || wanted.is_none()) =>
            {
                let name = wanted.map_or(format!("{cluster}-worker-0"), String::from);
                machine_set::manifest(
                    &name,
                    cluster,
                    &self.request.metadata.labels,
                    &self.request.metadata.taints,
                )
            }
            (None, []) if pools.is_empty() => {
                return Err(missing(
                    "The cluster has no pool of workers, and none can be made for its platform."
                        .into(),
                    "On OpenShift, give one with --machineset-file.",
                ));
            }
            (None, _) => {
                return Err(missing(
                    format!("The pools of workers are: {names}."),
                    "Name one with --pool.",
                ));
            }
        };
        let pool = machine_set::pool(&manifest).map_err(|why| {
            missing(
                format!("The MachineSet cannot be used: {why}."),
                "Correct the file.",
            )
        })?;
        if pools
            .iter()
            .any(|other| other.target.name == pool.target.name)
        {
            return Err(Finding::blocker(
                Code::NameTaken,
                format!("{} exists already.", pool.target),
                "Grow it with --pool.",
            ));
        }
        Ok((pool, Some(manifest)))
    }

    fn new_host(
        &self,
        out: &mut Assessment,
        (row, probe): &(&Server, Probe),
        pool: &Pool,
        run: &RunId,
    ) -> Option<WantedHost> {
        let NewHost {
            spec, mut secrets, ..
        } = NewHost::of_row(
            out,
            (self.request, self.survey),
            (row, probe),
            self.scope
                .cluster_api_namespace()
                .unwrap_or(HOSTS_NAMESPACE),
            None,
        )?;
        for secret in &mut secrets {
            secret["metadata"]["annotations"] = json!({RUN_ANNOTATION: run});
        }
        out.credentials
            .secrets
            .insert(row.name.clone(), Value::from(secrets).to_string().into());

        let mut labels = row.labels.clone();
        labels.extend(pool.host_selector.match_labels.clone());
        delegate::selected(out, row.name.as_str(), &labels, pool);
        let mut manifest = host::manifest::host(&spec);
        manifest["metadata"]["labels"] = json!(labels);
        manifest["metadata"]["annotations"] = json!({RUN_ANNOTATION: run});
        // No Machine may take it before its root disk has been checked.
        manifest["spec"]["consumerRef"] = consumer_ref(&run.placeholder());
        Some(WantedHost {
            name: row.name.clone(),
            root: spec.root,
            labels,
            manifest: Some(manifest),
        })
    }

    fn hosts(
        &self,
        out: &mut Assessment,
        pool: &Pool,
        count: u32,
        run: &RunId,
    ) -> Option<Vec<WantedHost>> {
        let all = out.or_report(self.survey.facts.hosts.all())?;
        let mut wanted: Vec<_> = self
            .probed
            .iter()
            .filter_map(|probed| self.new_host(out, probed, pool, run))
            .collect();
        let mut existing: Vec<&Host> = Vec::new();
        for name in self
            .addition
            .names
            .iter()
            .filter(|name| self.probed.iter().all(|(row, _)| row.name != **name))
        {
            match named(all, name.as_str()) {
                Some(host) => existing.push(host),
                None => out.block(
                    Code::HostMissing,
                    format!("{name} is neither a host nor a new row of the inventory."),
                    "Check the name, and --inventory.",
                ),
            }
        }
        let chooses_hosts = pool.bare_metal
            || (*self.scope != Scope::MachineApi
                && all.iter().any(|host| host.kind() == Kind::BareMetalHost));
        if self.addition.names.is_empty() && chooses_hosts {
            let free = |h: &&Host| {
                h.claimable()
                    && h.state == HostState::Available
                    && !quarantined(h)
                    && is_kept_for(h, pool) != Some(false)
                    && pool.host_selector.matches(&h.meta.labels)
            };
            existing.extend(all.iter().filter(free));
            // The pool takes those that are kept for it first.
            existing.sort_by_key(|host| host.reuse.is_none());
            existing.truncate((count as usize).saturating_sub(self.probed.len()));
            if existing.len() + self.probed.len() < count as usize {
                let evidence = format!(
                    "{count} hosts are needed, and {} are available.",
                    existing.len() + self.probed.len()
                );
                out.block(
                    Code::HostMissing,
                    evidence,
                    "Describe new servers with --inventory.",
                );
            }
        }
        let hardware: Vec<_> = all
            .iter()
            .filter(|host| host.kind() == Kind::Hardware)
            .collect();
        let free = hardware
            .iter()
            .filter(|host| host.consumer.is_none())
            .count();
        if !chooses_hosts && !hardware.is_empty() && free < count as usize {
            out.block(
                Code::HostMissing,
                format!("{count} servers are needed, and {free} Hardware objects are free."),
                "Register more with Tinkerbell first.",
            );
        }
        for host in existing {
            wanted.extend(delegate::free_host(out, host, pool, self.request));
        }
        if !chooses_hosts
            && !self.probed.is_empty()
            && (*self.scope == Scope::MachineApi || !all.is_empty())
        {
            out.block(
                Code::OptionUnsupported,
                format!("{} does not install Metal3 hosts.", pool.target),
                "Register the servers with its provider, and give --count.",
            );
        }
        Some(wanted)
    }

    fn draft(&self, out: &mut Assessment) -> Option<Plan> {
        let (addition, request) = (self.addition, self.request);
        let (survey, scope) = (self.survey, self.scope);
        if *scope == Scope::Unmanaged {
            out.block(
                Code::PoolMissing,
                "Neither the Machine API nor Cluster API makes this cluster's nodes.",
                match survey.profile.identity.version.is_openshift() {
 true => "To install a server of the inventory from an ISO, add --iso auto or --iso FILE.",
 false => "Add nodes in the way that it was installed.", },
            );
            return None;
        }
        let (mut pool, mut manifest) = out.or_report(self.pool())?;
        let run = survey.run_id("add");
        let count = match (addition.names.len(), self.probed.len(), &addition.set_file) {
            (0, 0, _) if !request.inventory.is_empty() && addition.count.is_none() => {
                out.block(
                    Code::HostMissing,
                    "Every server of the inventory is in the cluster already.",
                    "Add a row, or name an available host.",
                );
                return None;
            }
            (0, 0, file) => {
                addition
                    .count
                    .unwrap_or(if file.is_some() { pool.count.max(1) } else { 1 })
            }
            (0, rows, _) => addition.count.unwrap_or(u32::try_from(rows).ok()?),
            (names, ..) => u32::try_from(names).ok()?,
        };
        if let Some(manifest) = &mut manifest {
            (pool.count, pool.target.namespace, pool.target.uid) =
                (0, HOSTS_NAMESPACE.into(), Uid::default());
            manifest["metadata"] = json!({"name": pool.target.name, "namespace": HOSTS_NAMESPACE, "labels": pool.meta.labels, "annotations": pool.meta.annotations});
            manifest["metadata"]["annotations"][RUN_ANNOTATION] = json!(run);
            manifest["spec"]["replicas"] = count.into();
            manifest.as_object_mut()?.remove("status");
        }
        let machines = out.or_report(survey.facts.machines.all())?;
        out.findings.extend(
            pool::guards::cannot_resize(&pool).or(pool::guards::unsettled(&pool, machines)),
        );
        out.findings.extend(pool::guards::stalled(&pool));
        if pool.bare_metal {
            preflight::user_data(out, survey, &pool.user_data, Role::Worker);
            preflight::provisioning(out, survey, preflight::BOTH_ROUTES);
        }
        let mut group = delegate::group(scope, &pool, machines);
        group.hosts = self.hosts(out, &pool, count, &run)?;
        out.findings.extend(pool::guards::misled_by_reuse(
            &pool,
            &group.hosts,
            survey.facts.hosts.all().ok()?,
        ));
        if let Some(waiting) = machines.iter().find(|m| {
            m.host.is_none() && m.node.is_none() && !m.meta.deleting && !group.hosts.is_empty()
        }) {
            out.block(
                Code::HostInUse,
                format!(
                    "Machine {} is waiting for a host, and would take one of these.",
                    waiting.meta.name
                ),
                "Scale its pool down first.",
            );
        }
        (group.to, group.arrivals, group.set_manifest) = (group.from + count, count, manifest);
        group.labels.extend(request.metadata.labels.clone());
        group.taints.retain(|taint| {
            !request
                .metadata
                .taints
                .iter()
                .any(|given| given.replaces(taint))
        });
        group.taints.extend(request.metadata.taints.clone());
        out.needs.extend(delegate::needs(
            Job::Add,
            (&group, &pool),
            None,
            &survey.facts,
        ));
        use Step::*;
        let steps = wanted([
            (true, Stage),
            (true, HoldScaling),
            (!group.hosts.is_empty(), PrepareHosts),
            (true, Grow),
            (true, AwaitNodes),
            (true, Release),
        ]);
        let slot = delegate::slot_of(&group);
        let choices = Choices {
            installer: Installer::Pool,
            pooling: Pooling::Controller(group.into()),
            ..Choices::default()
        };
        Some(Plan {
            waivers: request.waivers.clone(),
            ..out.or_report(survey.plan(
                ("add", Role::Worker),
                slot,
                choices,
                Steps::chain(steps),
            ))?
        })
    }

    pub fn assess(&self) -> Assessment {
        Assessment::of(self.survey, |out| self.draft(out))
    }
}
