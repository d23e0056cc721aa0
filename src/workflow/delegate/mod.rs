//! Plans for one node that a pool's controller removes or makes again, or that is only drained.

mod drain;
mod fencing;
mod hosts;
mod needs;

pub use self::fencing::{fence, has_server_to_fence, needs_for_power, proves_bmc};
pub use self::hosts::{free_host, selected};
pub use self::needs::needs;
use super::inputs::Inputs;
use super::plan_parts::{old, slot};
use crate::domain::etcd::kubeadm;
use crate::domain::pool::cluster_api::{self, has_cleanup_hook};
use crate::domain::pool::guards;
use crate::domain::survey::assessment::Assessment;
use crate::domain::survey::chain::Chain;
use crate::domain::survey::consent::loss;
use crate::model::{
    Choices, Code, Departure, Fact, Facts, Fence, Finding, Group, Installer, Job, Machine,
    Membership, Node, NodeName, Object, Old, Plan, Pool, Pooling, Role, Scope, Server, Step, Steps,
    distinct, named, wanted,
};

pub struct Delegation<'a> {
    pub job: Job,
    pub inputs: &'a Inputs<'a>,
    pub scope: &'a Scope,
    /// Tinkerbell's record of the node's BMC.
    pub bmc_record: Option<&'a Server>,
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

/// A Node with its Machine, host and member, as far as those could be read.
pub fn chain_of<'a>(node: &'a Node, facts: &'a Facts) -> Chain<'a> {
    let name = node.name();
    let claimed = cluster_api::machine_of(node).or(node.machine.as_ref().map(|name| name.as_str()));
    // Both must agree, since one management cluster may hold many clusters' Machines.
    let is_own = |m: &&Machine| {
        m.node.as_ref() == Some(&name) && claimed.is_none_or(|claimed| claimed == m.meta.name)
    };
    let machine = facts.machines.all().unwrap_or_default().iter().find(is_own);
    let members = match &facts.etcd {
        Fact::Present(etcd) => etcd
            .members
            .iter()
            .filter(|member| member.is_of(&name, &node.addresses))
            .collect(),
        Fact::Absent | Fact::Unknown(_) => Vec::new(),
    };
    Chain {
        role: machine
            .map(|machine| machine.role)
            .filter(|role| role.runs_etcd())
            .unwrap_or(node.role),
        node: Some(node),
        machine,
        host: machine
            .and_then(|machine| named(facts.hosts.all().ok()?, machine.host.as_ref()?.as_str())),
        members,
        taken_out: None,
        addresses: node.addresses.clone(),
        name,
    }
}

/// For `remove MACHINE`. The finding says what the Machine has, if it is not vacant.
pub fn chain_of_machine(machine: &Machine) -> Result<Chain<'_>, Finding> {
    let name = &machine.meta.name;
    let (evidence, next) = match (&machine.node, &machine.host) {
        _ if machine.is_vacant() => {
            return Ok(Chain {
                name: NodeName::trusted(name),
                role: machine.role,
                node: None,
                machine: Some(machine),
                host: None,
                members: Vec::new(),
                taken_out: None,
                addresses: Vec::new(),
            });
        }
        (Some(node), _) => (
            format!("{name} is the Machine of Node {node}."),
            format!("Run `replace-node remove {node}`."),
        ),
        (None, host) => (
            format!(
                "Machine {name} has no Node, but it has {}.",
                host.as_ref()
                    .map_or("a server".into(), |host| format!("host {host}"))
            ),
            "Wait until its node has joined, and remove that.".into(),
        ),
    };
    Err(Finding::blocker(Code::HostInUse, evidence, next))
}

/// The pool of the node's Machine.
pub fn pool_of<'a>(
    chain: &Chain<'a>,
    facts: &'a Facts,
) -> Result<(&'a Machine, &'a Pool), Finding> {
    let pools = facts.pools.all()?;
    facts.machines.all()?;
    facts.hosts.all()?;
    let missing = |evidence, next| Finding::blocker(Code::PoolMissing, evidence, next);
    let machine = chain.machine.ok_or_else(|| {
        missing(
            format!("No Machine has Node {}.", chain.name),
            "Use `replace-node recycle --drain-only`, and work on the server yourself.",
        )
    })?;
    let pool = pools.iter().find(|pool| pool.has(machine)).ok_or_else(|| {
        missing(
            format!(
                "Machine {} belongs to no pool that this tool knows.",
                machine.meta.name
            ),
            "Work on the Machine yourself.",
        )
    })?;
    Ok((machine, pool))
}

/// A control plane without the cleanup hook needs its health check, to have the Machine remediated.
pub fn may_pause_health_checks(chain: &Chain) -> bool {
    !chain.role.runs_etcd() || chain.machine.is_some_and(has_cleanup_hook)
}

/// Checks that a KubeadmControlPlane can do without its node.
pub fn control_plane(
    out: &mut Assessment,
    inputs: &Inputs,
    (machine, pool): (&Machine, &Pool),
) -> Option<Membership> {
    let facts = &inputs.survey.facts;
    let membership = kubeadm::membership(out, inputs.chain, facts)?;
    if out
        .findings
        .iter()
        .all(|finding| finding.code != Code::EtcdSecondFault)
    {
        out.findings.extend(guards::second_fault(
            (pool, &membership),
            machine,
            facts.machines.all().ok()?,
            facts.nodes.all().ok()?,
        ));
    }
    Some(membership)
}

impl Delegation<'_> {
    fn control_plane(
        &self,
        out: &mut Assessment,
        (machine, pool): (&Machine, &Pool),
    ) -> Option<Membership> {
        let (survey, facts) = (self.inputs.survey, &self.inputs.survey.facts);
        let checks = out.or_report(facts.health_checks.all())?;
        out.findings.extend(
            guards::not_remediated(machine, facts.machines.all().ok()?, checks)
                .filter(|_| !has_cleanup_hook(machine)),
        );
        let membership = control_plane(out, self.inputs, (machine, pool))?;
        match kubeadm::why_not_on_nodes(facts) {
            Some(why) => out.warn(
                Code::BackupImpossible,
                format!("No backup is taken of this cluster's etcd: {why}."),
                "No action is needed, since the run does not change it.",
            ),
            None => {
                kubeadm::check_backup(out, self.inputs.chain, facts);
                out.needs.extend(kubeadm::backup_needs(
                    survey.profile.identity.version,
                    &pool.target.namespace,
                ));
            }
        }
        Some(membership)
    }

    /// What the run has the pool do, and who looks after etcd meanwhile.
    fn pooled(&self, out: &mut Assessment) -> Option<(Group, Membership)> {
        let Inputs {
            chain,
            request,
            survey,
            ..
        } = *self.inputs;
        let facts = &survey.facts;
        let (machine, pool) = out.or_report(pool_of(chain, facts))?;
        let (machines, mut membership) = (facts.machines.all().ok()?, Membership::Untouched);
        let mut group = group(self.scope, pool, machines);
        let may_go = |other: &Machine| {
            other.meta.uid == machine.meta.uid || (other.is_vacant() && machine.is_vacant())
        };
        group.staying = machines
            .iter()
            .filter(|other| pool.has(other) && !may_go(other))
            .map(|other| other.meta.uid.clone())
            .collect();
        out.findings.extend(guards::paused_machine(machine));
        if self.job == Job::Remove {
            out.findings.extend(guards::cannot_shrink(pool));
            out.findings.extend(
                guards::rival(pool, machine, machines, facts.nodes.all().ok()?)
                    .or(guards::unsettled(pool, machines)),
            );
            group.to = group.from.saturating_sub(1);
        } else {
            out.findings.extend(guards::obstacle(pool));
            out.findings.extend(guards::unsettled(pool, machines));
            out.findings.extend(guards::stalled(pool));
            out.findings.extend(guards::new_template(pool, machine));
            if pool.control_plane {
                membership = self.control_plane(out, (machine, pool))?;
            }
            hosts::replacement(out, self.inputs, pool, &mut group)?;
            out.findings.extend(guards::misled_by_reuse(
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
                &request.waivers,
            ));
        }
        out.needs
            .extend(needs(self.job, (&group, pool), Some(machine), facts));
        Some((group, membership))
    }

    fn refuse_control_plane(&self) -> Option<Finding> {
        let name = &self.inputs.chain.name;
        let next = match (self.inputs.chain.role, self.job, self.scope) {
            (Role::Worker, ..) => return None,
            (_, Job::Remove, _) => return Some(never_control_plane(name.as_str())),
            (_, Job::Drain, _) => "Choose a selector that matches only workers.",
            (_, _, Scope::MachineApi) => {
                "On this platform, replace it through the ControlPlaneMachineSet."
            }
            (_, _, Scope::ClusterApi { .. } | Scope::Unmanaged) => return None,
        };
        Some(Finding::blocker(
            Code::TopologyUnsupported,
            format!("{name} is a control-plane node."),
            next,
        ))
    }

    fn fence(&self, out: &mut Assessment) -> Option<Fence> {
        let Inputs { chain, request, .. } = *self.inputs;
        if proves_bmc(self.job, request, chain, self.scope) {
            return fencing::fence(out, self.inputs, self.bmc_record);
        }
        if request.old.bmc_address.is_some() {
            out.block(
                Code::OptionUnsupported,
                format!(
                    "This run does not power {} off itself, so it needs no BMC.",
                    chain.name
                ),
                "Leave out --old-bmc-address.",
            );
        }
        Some(Fence::Delegated)
    }

    pub fn draft(&self, out: &mut Assessment) -> Option<Plan> {
        let Inputs {
            chain,
            request,
            survey,
            ..
        } = *self.inputs;
        let job = self.job;
        out.or_report(self.refuse_control_plane().map_or(Ok(()), Err))?;
        let (group, membership) = match job {
            Job::Drain => None,
            _ => Some(self.pooled(out)?),
        }
        .unzip();
        let membership = membership.unwrap_or_default();
        let (drains, fence) = (
            drain::drains(out, self.inputs, self.job, self.scope)?,
            self.fence(out)?,
        );
        let fences = fence != Fence::Delegated && !chain.alive();
        let backs_up = matches!(membership, Membership::Kubeadm(_));
        let has_spare = group
            .iter()
            .flat_map(|group| &group.hosts)
            .any(|host| host.root.is_some());
        let steps = wanted([
            (true, Step::Check),
            (fences && may_pause_health_checks(chain), Step::Pause),
            (job != Job::Drain, Step::HoldScaling),
            (backs_up, Step::Backup),
            (has_spare, Step::PrepareHosts),
            (drains, Step::Drain),
            (fences, Step::Fence),
            (fences, Step::ReleasePods),
            (job == Job::Remove, Step::Retire),
            (job == Job::Replace, Step::Recreate),
            (job == Job::Replace, Step::AwaitNodes),
            (backs_up, Step::AwaitMember),
            (true, Step::Release),
        ]);
        let old = Old {
            drain: (chain.alive() || job == Job::Drain).then(|| request.drain.clone()),
            machine: chain
                .machine
                .filter(|_| group.is_some())
                .map(|machine| machine.meta.target(self.scope.machine_kind())),
            host: chain.host.filter(|_| group.is_some()).map(Object::target),
            ..old(chain, survey, fence)
        };
        let (slot, choices) = match group {
            None => (slot(chain, None), Choices::of(Departure::Drained(old))),
            Some(group) => (
                slot_of(&group),
                Choices {
                    departure: Departure::ByPool(old),
                    installer: if job == Job::Remove {
                        Installer::Nobody
                    } else {
                        Installer::Pool
                    },
                    pooling: Pooling::Controller(group.into()),
                    membership,
                },
            ),
        };
        out.or_report(
            self.inputs
                .plan(slot, choices, Steps::chain(steps), Vec::new()),
        )
    }
}
