//! Plans for one node that a pool's controller removes or makes again, or that is only drained.

use super::plan_parts::{old, slot};
use crate::domain::disk::hints;
use crate::domain::disk::root_disk::any_disk;
use crate::domain::hold::paused_hosts::paused;
use crate::domain::node::{metadata, preflight};
use crate::domain::pod::eviction;
use crate::domain::pool::cluster_api::{self, DRAIN_LABEL, NO_DRAIN, host_kind, quarantined};
use crate::domain::pool::{self};
use crate::domain::survey::assessment::{Assessment, Survey};
use crate::domain::survey::chain::Chain;
use crate::domain::survey::consent::loss;
use crate::model::{
    Choices, Code, Departure, Facts, Fence, Finding, Fix, Group, Host, HostState, Installer, Job,
    Kind, Labels, Machine, Need, Node, Object, Old, Plan, Pod, Pool, Pooling, Request, Scope, Step,
    Steps, Unknown, WantedHost, all_of, distinct, named, wanted,
};

pub struct Delegation<'a> {
    pub job: Job,
    pub request: &'a Request,
    pub survey: &'a Survey,
    pub scope: &'a Scope,
    pub node: &'a Node,
}

pub fn never_control_plane(node: &str) -> Finding {
    let evidence = format!("{node} is a control-plane node, and those are never removed.");
    Finding::blocker(
        Code::TopologyUnsupported,
        evidence,
        format!("To replace it, run `replace-node {node}`."),
    )
}

/// A group that changes nothing yet.
pub fn group(scope: &Scope, pool: &Pool, machines: &[Machine]) -> Group {
    Group {
        scope: scope.clone(),
        pool: pool.target.clone(),
        owner: pool.entry.as_ref().map_or(pool.owner.to_string(), |entry| {
            format!("{entry} in {}", pool.owner)
        }),
        from: pool.count,
        to: pool.count,
        staying: machines
            .iter()
            .filter(|m| pool.has(m))
            .map(|m| m.meta.uid.clone())
            .collect(),
        arrivals: 0,
        hosts: Vec::new(),
        set_manifest: None,
        labels: pool.labels.clone(),
        taints: pool.taints.clone(),
    }
}

/// On Cluster API every run takes the one slot, since each reserves the others' hosts.
pub fn slot_of(group: &Group) -> String {
    match group.scope {
        Scope::ClusterApi { .. } => "cluster-api".into(),
        Scope::MachineApi | Scope::Unmanaged => format!("pool-{}", group.pool.name),
    }
}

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
    if !host.claimable()
        || host.state != HostState::Available
        || host.error.is_some()
        || quarantined(host)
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

/// The permissions that a run on `pool` needs for the objects that it changes, early or late.
pub fn needs(job: Job, group: &Group, pool: &Pool, facts: &Facts) -> Vec<Need> {
    const EDIT: &[&str] = &["get", "patch"];
    let namespace = &pool.target.namespace;
    let machine = group.scope.machine_kind();
    let hosts = facts.hosts.all().unwrap_or_default();
    let edits_hosts = !group.hosts.is_empty() || (job == Job::Remove && !hosts.is_empty());
    let creates_hosts = group.hosts.iter().any(|host| host.manifest.is_some());
    let autoscaled = facts
        .autoscalers
        .all()
        .unwrap_or_default()
        .iter()
        .any(|own| own.set == pool.target.name);
    wanted([
        (
            job == Job::Remove || pool.control_plane,
            Need::new(EDIT, machine, namespace),
        ),
        (
            job == Job::Replace && !pool.control_plane,
            Need::new(&["delete"], machine, namespace),
        ),
        (
            job != Job::Replace && group.set_manifest.is_none(),
            Need::new(EDIT, pool.owner.kind, &pool.owner.namespace).named(&pool.owner.name),
        ),
        (
            group.set_manifest.is_some(),
            Need::new(&["create"], Kind::MachineSet, namespace),
        ),
        (
            !pool.scalers.is_empty(),
            Need::new(EDIT, pool.target.kind, namespace).named(&pool.target.name),
        ),
        (
            autoscaled,
            Need::new(EDIT, Kind::MachineAutoscaler, namespace),
        ),
        (
            edits_hosts,
            Need::new(
                EDIT,
                hosts.first().map_or(Kind::BareMetalHost, host_kind),
                namespace,
            ),
        ),
        (
            creates_hosts,
            Need::new(&["create"], Kind::BareMetalHost, namespace),
        ),
        (
            creates_hosts,
            Need::new(&["get", "create"], Kind::Secret, namespace),
        ),
    ])
}

impl<'a> Delegation<'a> {
    fn machine(&self) -> Result<&'a Machine, Finding> {
        let name = self.node.name();
        let claimed = cluster_api::machine_of(self.node).or(self
            .node
            .machine
            .as_ref()
            .map(|name| name.as_str()));
        let mut machines = self.survey.facts.machines.all()?.iter();
        // Both must agree, since one management cluster may hold many clusters' Machines.
        let found = machines.find(|m| {
            m.node.as_ref() == Some(&name) && claimed.is_none_or(|claimed| claimed == m.meta.name)
        });
        found.ok_or_else(|| {
            Finding::blocker(
                Code::PoolMissing,
                format!("No Machine has Node {name}."),
                "Use `replace-node recycle --drain-only`, and remove the server yourself.",
            )
        })
    }

    fn control_plane(&self, out: &mut Assessment, pool: &Pool, machine: &Machine) -> Option<()> {
        let facts = &self.survey.facts;
        let checks = out.or_report(facts.health_checks.all())?;
        out.findings.extend(pool::guards::not_remediated(
            machine,
            facts.machines.all().ok()?,
            checks,
        ));
        out.findings.extend(pool::guards::second_fault(
            pool,
            machine,
            facts.machines.all().ok()?,
            facts.nodes.all().ok()?,
        ));
        out.warn(
            Code::BackupImpossible,
            "No backup is taken of a kubeadm cluster's etcd.",
            "Take one yourself first.",
        );
        Some(())
    }

    fn replacement(
        &self,
        out: &mut Assessment,
        chain: &Chain,
        pool: &Pool,
        group: &mut Group,
    ) -> Option<()> {
        let request = self.request;
        if request.describes_server() {
            let evidence = "Here the pool's controller installs the node, so a BMC, NIC, network or name cannot be given.";
            out.block(Code::OptionUnsupported, evidence, "Make the new server an available host with `replace-node manifests`, and name it with --with.");
        }
        let own = chain
            .host
            .filter(|host| host_kind(host) == Kind::BareMetalHost);
        match request
            .new
            .with
            .as_ref()
            .filter(|with| own.is_none_or(|own| own.meta.name != with.as_str()))
        {
            Some(with) => match named(self.survey.facts.hosts.all().ok()?, with.as_str()) {
                Some(host) => group.hosts.push(free_host(out, host, pool, request)?),
                None => out.block(
                    Code::HostMissing,
                    format!("There is no host {with}."),
                    "Name one that is `available`.",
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

    fn pooled(&self, out: &mut Assessment, chain: &mut Chain<'a>) -> Option<(Group, &'a Pool)> {
        let facts = &self.survey.facts;
        let pools = out.or_report(facts.pools.all())?;
        let (machine, machines) = (out.or_report(self.machine())?, facts.machines.all().ok()?);
        let Some(pool) = pools.iter().find(|pool| pool.has(machine)) else {
            out.block(
                Code::PoolMissing,
                format!(
                    "Machine {} belongs to no pool that this tool knows.",
                    machine.meta.name
                ),
                "Delete the Machine yourself.",
            );
            return None;
        };
        let is_own = |host: &&Host| {
            machine.host.as_ref().is_some_and(|id| {
                [host.meta.name.as_str(), host.meta.uid.as_str()].contains(&id.as_str())
            })
        };
        (chain.machine, chain.host) = (
            Some(machine),
            out.or_report(facts.hosts.all())?.iter().find(is_own),
        );
        let mut group = group(self.scope, pool, machines);
        group.staying.retain(|uid| *uid != machine.meta.uid);
        out.findings.extend(pool::guards::paused_machine(machine));
        if self.job == Job::Remove {
            out.findings.extend(pool::guards::cannot_resize(pool));
            if pool.control_plane {
                out.add(never_control_plane(&self.node.meta.name));
            }
            out.findings.extend(
                pool::guards::rival(pool, machine, machines, facts.nodes.all().ok()?)
                    .or(pool::guards::unsettled(pool, machines)),
            );
            group.to = group.from.saturating_sub(1);
        } else {
            out.findings.extend(pool::guards::obstacle(pool));
            out.findings.extend(pool::guards::unsettled(pool, machines));
            out.findings.extend(pool::guards::stalled(pool));
            if pool.control_plane {
                self.control_plane(out, pool, machine);
            }
            self.replacement(out, chain, pool, &mut group)?;
            out.findings.extend(pool::guards::misled_by_reuse(
                pool,
                &group.hosts,
                facts.hosts.all().ok()?,
            ));
        }
        // The account of the data covers a server that has only its root disk.
        if chain
            .host
            .is_some_and(|host| host.cleans_disks && distinct(&host.hardware.disks).len() != 1)
        {
            out.add(loss(
                Code::DisksCleaned,
                vec![format!("disks:{}", chain.name)],
                format!(
                    "Metal3 erases every disk of {} as it releases the host.",
                    chain.name
                ),
                "To keep them, set automatedCleaningMode to disabled on its Metal3Machine.",
                &self.request.waivers,
            ));
        }
        out.needs.extend(needs(self.job, &group, pool, facts));
        Some((group, pool))
    }

    /// Whether the drain is left to Cluster API, since it has rules for it that ours would break.
    fn leaves_drain(&self, out: &mut Assessment, machine: Option<&Machine>, pods: &[Pod]) -> bool {
        let Scope::ClusterApi { .. } = self.scope else {
            return false;
        };
        let labelled = pods
            .iter()
            .find(|pod| pod.meta.labels.contains_key(DRAIN_LABEL));
        let evidence = match (labelled, self.survey.drain_rules.all()) {
            (Some(pod), _) => format!("{} has the label {DRAIN_LABEL}.", pod.target()),
            (None, Ok([])) => return false,
            (None, Ok(rules)) => format!("There are MachineDrainRules: {}.", all_of(rules)),
            (None, Err(Unknown(why))) => {
                format!("Whether there are MachineDrainRules is not known: {why}.")
            }
        };
        let leaves = machine.is_some_and(|machine| machine.meta.annotation(NO_DRAIN).is_none());
        let next = match leaves {
            true => {
                "Cluster API drains the node, once its Machine is deleted. That cannot be undone, and the Machine's drain timeout applies."
            }
            false => {
                "Cluster API does not drain this node, so every pod is evicted at once, as `kubectl drain` would do it."
            }
        };
        out.warn(Code::DrainRules, evidence, next);
        leaves
    }
    fn draft(&self, out: &mut Assessment) -> Option<Plan> {
        let (job, request, survey, node) = (self.job, self.request, self.survey, self.node);
        let mut chain = Chain {
            name: node.name(),
            role: node.role,
            node: Some(node),
            machine: None,
            host: None,
            members: Vec::new(),
            taken_out: None,
            addresses: node.addresses.clone(),
        };
        if job == Job::Remove && node.role.runs_etcd() {
            out.add(never_control_plane(&node.meta.name));
            return None;
        }
        if node.role.runs_etcd() && (job == Job::Drain || *self.scope == Scope::MachineApi) {
            let next = if job == Job::Drain {
                "Choose a selector that matches only workers."
            } else {
                "On this platform, replace it through the ControlPlaneMachineSet."
            };
            out.block(
                Code::TopologyUnsupported,
                format!("{} is a control-plane node.", chain.name),
                next,
            );
            return None;
        }
        let pooled = if job == Job::Drain {
            None
        } else {
            Some(self.pooled(out, &mut chain)?)
        };
        let control_plane = pooled.as_ref().is_some_and(|(_, pool)| pool.control_plane);
        // Where nothing deletes the node afterwards, its pods have to go even if it is down.
        let evicts = node.ready || job == Job::Drain;
        let mut drains = evicts && !control_plane;
        if drains {
            let pods = out.or_report(survey.facts.pods.all())?;
            drains = !self.leaves_drain(out, chain.machine, pods);
            let skipped = |pod: &Pod| {
                pod.meta
                    .labels
                    .get(DRAIN_LABEL)
                    .is_some_and(|how| how == "skip")
            };
            let evicted =
                Vec::from_iter(pods.iter().filter(|pod| drains || !skipped(pod)).cloned());
            preflight::drainable(out, &evicted, &survey.facts, &request.drain);
            out.findings.extend(eviction::platform_losses(pods));
        }

        let has_spare = pooled
            .as_ref()
            .is_some_and(|(group, _)| group.hosts.iter().any(|host| host.root.is_some()));
        let steps = wanted([
            (true, Step::Check),
            (job != Job::Drain, Step::HoldScaling),
            (has_spare, Step::PrepareHosts),
            (drains, Step::Drain),
            (job == Job::Remove, Step::Retire),
            (job == Job::Replace, Step::Recreate),
            (job == Job::Replace, Step::AwaitNodes),
            (true, Step::Release),
        ]);
        let machine_kind = self.scope.machine_kind();
        let old = Old {
            drain: evicts.then(|| request.drain.clone()),
            machine: chain
                .machine
                .map(|machine| machine.meta.target(machine_kind)),
            host: chain.host.map(|host| host.meta.target(host_kind(host))),
            ..old(&chain, survey, Fence::Delegated)
        };
        let (slot, choices) = match pooled {
            None => (slot(&chain, None), Choices::of(Departure::Drained(old))),
            Some((group, _)) => (
                slot_of(&group),
                Choices {
                    installer: if job == Job::Remove {
                        Installer::Nobody
                    } else {
                        Installer::Pool
                    },
                    pooling: Pooling::Controller(group.into()),
                    ..Choices::of(Departure::ByPool(old))
                },
            ),
        };
        let plan = survey.plan(
            (chain.name.as_str(), node.role),
            slot,
            choices,
            Steps::chain(steps),
        );
        Some(Plan {
            waivers: request.waivers.clone(),
            ..out.or_report(plan)?
        })
    }

    pub fn assess(&self) -> Assessment {
        Assessment::of(self.survey, |out| self.draft(out))
    }
}
