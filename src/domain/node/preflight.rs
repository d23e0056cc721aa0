//! The preflight checks that decide nothing in the plan, but may stop it or warn of it.

use crate::domain::etcd::quorum::rolled_out;
use crate::domain::hold::remediators;
use crate::domain::objects::openshift::is_metal3;
use crate::domain::objects::{HOSTS_NAMESPACE, Raw, schema};
use crate::domain::pod::eviction;
use crate::domain::storage::stateful;
use crate::domain::survey::assessment::{Assessment, Survey};
use crate::domain::survey::chain::Chain;
use crate::domain::survey::members::may_serve;
use crate::model::{
    Code, DrainOptions, Facts, Finding, Kind, Need, New, NodeConfig, Pending, Pod, Request, Role,
    Unknown, Version, all_of, minutes, span,
};
use crate::model::{Node, TakenOut};

/// The operators that were unhealthy before the run.
pub fn cluster(out: &mut Assessment, chain: &Chain, survey: &Survey) -> Vec<String> {
    let version = survey.profile.identity.version;
    if !(Version::OLDEST..=Version::NEWEST).contains(&version) {
        let blocks = version < Version::OLDEST;
        let evidence = format!(
            "This is OpenShift {version}; this release knows {} to {}.",
            Version::OLDEST,
            Version::NEWEST
        );
        out.add(Finding::new(
            blocks,
            Code::VersionUntested,
            evidence,
            "Check that release's own procedure for changes.",
        ));
    }
    if survey.profile.upgrading {
        // A node whose update is stuck may be just what the upgrade is waiting for.
        let blocks = chain
            .node
            .is_some_and(|node| node.ready && !node.config.stuck());
        let next = "Let it finish first, unless this node is what blocks it.";
        out.add(Finding::new(
            blocks,
            Code::UpgradeInProgress,
            "The cluster is being upgraded.",
            next,
        ));
    }
    let operators = out
        .or_report(survey.facts.operators.all())
        .unwrap_or_default();
    let mut unhealthy: Vec<_> = operators
        .iter()
        .filter(|o| !o.healthy())
        .map(|o| o.name.clone())
        .collect();
    if !unhealthy.is_empty() {
        let next = if chain.alive() {
            "Look at `oc get clusteroperators`."
        } else {
            "No action is needed if the dead node is the cause, as it usually is."
        };
        out.warn(
            Code::OperatorUnwell,
            format!("Degraded or unavailable: {}.", all_of(&unhealthy)),
            next,
        );
    }
    // ClusterOperator etcd reports a missing master only after up to ten minutes.
    let (nodes, taken_out) = (
        survey.facts.nodes.all().unwrap_or_default(),
        survey.facts.taken_out.all().unwrap_or_default(),
    );
    let is_other_down =
        |node: &Node| node.role == Role::Master && !node.ready && node.name() != chain.name;
    let is_other_out = |own: &TakenOut| {
        own.name != chain.name
            && own
                .former
                .as_ref()
                .is_ok_and(|former| former.role == Role::Master)
    };
    if (nodes.iter().any(is_other_down) || taken_out.iter().any(is_other_out))
        && !unhealthy.contains(&"etcd".into())
    {
        unhealthy.push("etcd".into());
    }
    unhealthy
}

/// Whether the node is in a state to be taken out.
pub fn target(
    out: &mut Assessment,
    (chain, survey): (&Chain, &Survey),
    pods: &[Pod],
    request: &Request,
) {
    let facts = &survey.facts;
    let competitor = out.or_report(remediators::competitor(
        &chain.name,
        facts,
        &request.waivers,
    ));
    out.findings.extend(competitor.flatten());
    let pausable = facts
        .health_checks
        .all()
        .unwrap_or_default()
        .iter()
        .map(|check| check.target.kind);
    let pinnable = facts
        .autoscalers
        .all()
        .unwrap_or_default()
        .iter()
        .map(|_| (Kind::MachineAutoscaler, HOSTS_NAMESPACE));
    let held = pausable
        .filter(|kind| *kind == Kind::NodeHealthCheck)
        .map(|kind| (kind, ""))
        .take(1)
        .chain(pinnable.take(1));
    out.needs
        .extend(held.map(|(kind, namespace)| Need::new(&["get", "patch"], kind, namespace)));
    let Some(node) = chain.node else {
        return;
    };
    let name = &chain.name;
    let down_for = facts.now.since(node.since);
    if node.config.stuck() {
        let NodeConfig { state, reason, .. } = &node.config;
        let next = match state.as_str() {
            "Unreconcilable" => {
                "The fault is in a MachineConfig, so the new node may have it too. See `oc get machineconfigpools`."
            }
            _ => {
                "A reinstall clears this. If a disruption budget is the cause, it will block this drain too."
            }
        };
        out.warn(
            Code::MachineConfigStuck,
            format!("The machine-config daemon of {name} is {state}: {reason}"),
            next,
        );
    }
    if node.config.updating() && (node.ready || down_for < minutes(30)) {
        let state = if node.ready {
            "is Ready".into()
        } else {
            format!("has been down for {}", span(down_for))
        };
        out.block(
            Code::TargetUpdating,
            format!("The machine config operator is updating {name}, which includes a reboot. It {state}."),
            "Wait for it. A node that stays down for 30 minutes is assumed to be dead.",
        );
    }
    if !node.ready || (survey.profile.is_pair() && chain.role.runs_etcd()) {
        return;
    }
    let broken = chain.members.iter().any(|member| !may_serve(member, facts));
    let next = if broken {
        format!(
            "Only its etcd is broken, which `replace-node repair-etcd {name}` repairs with no reinstall."
        )
    } else {
        "Continue only if this is planned work.".into()
    };
    out.warn(
        Code::TargetHealthy,
        format!("{name} is Ready. It will be drained and powered off."),
        next,
    );
    drainable(out, pods, facts, &request.drain);
    if chain.role.runs_etcd() && !broken {
        let etcd = facts
            .etcd_operator
            .known()
            .ok()
            .flatten()
            .map(|operator| &operator.rollout);
        let nodes = facts.nodes.all().unwrap_or_default();
        for rollout in facts.rollouts.all().unwrap_or_default().iter().chain(etcd) {
            if let Err(Pending::Wait(why)) = rolled_out(rollout, nodes) {
                let evidence =
                    format!("The control plane is restarting its members in turn: {why}.");
                out.block(
                    Code::UpgradeInProgress,
                    evidence,
                    "Wait for the rollout to finish.",
                );
            }
        }
    }
}

pub fn drainable(out: &mut Assessment, pods: &[Pod], facts: &Facts, options: &DrainOptions) {
    let pods = eviction::remaining(pods, options, facts.now);
    // The API server enforces them whether or not they can be read.
    let budgets = facts.budgets.all().unwrap_or_else(|Unknown(why)| {
        let evidence =
            format!("Whether a disruption budget will block the drain is not known: {why}.");
        out.warn(
            Code::DrainBlocked,
            evidence,
            "To know beforehand, use a login that may list poddisruptionbudgets.",
        );
        &[]
    });
    out.findings
        .extend(eviction::objections(&pods, budgets, options));
    out.findings
        .extend(eviction::exhausted_budgets(&pods, budgets));
}

pub const BOTH_ROUTES: &str = "To install from an ISO instead, add --iso auto or --iso FILE. To turn Metal3 on, run `replace-node onboard --enable-metal3 --inventory FILE`.";

pub fn provisioning(out: &mut Assessment, survey: &Survey, next: &str) {
    if survey.profile.provisioning_network.is_none() {
        out.block(
            Code::Metal3Unavailable,
            "There is no Provisioning called provisioning-configuration, so Metal3 is not running.",
            next,
        );
    }
}

/// Whether Metal3 could install anything.
pub fn metal3(out: &mut Assessment, (chain, survey): (&Chain, &Survey), pods: &[Pod]) {
    provisioning(out, survey, BOTH_ROUTES);
    let facts = &survey.facts;
    let baremetal = facts
        .operators
        .all()
        .unwrap_or_default()
        .iter()
        .find(|o| o.name == "baremetal");
    if let Some(operator) = baremetal.filter(|operator| !operator.healthy()) {
        let stranded = pods.iter().any(is_metal3);
        let bearable = stranded && !chain.alive();
        let evidence = format!(
            "The baremetal operator is not healthy: {}",
            operator.message
        );
        out.add(Finding::new(!bearable, Code::Metal3Unavailable, evidence, "Look at `oc get pods -n openshift-machine-api`. Pods on a dead node are moved once it is fenced."));
    }
}

pub fn user_data(out: &mut Assessment, survey: &Survey, name: &str, role: Role) {
    let problem = match survey.user_data.get(name) {
        None => "it does not exist".into(),
        Some(Err(why)) => why.clone(),
        // A worker may have a pool of its own, but a master's configuration makes a master.
        Some(Ok(data))
            if [Role::Master, Role::Arbiter]
                .iter()
                .any(|own| (data.pool == own.as_str()) != (role == *own)) =>
        {
            format!("it fetches the configuration of pool {:?}", data.pool)
        }
        Some(Ok(data)) => match data.expires.filter(|expires| *expires < survey.facts.now) {
            Some(expired) => format!("the authority that it trusts expired at {expired}"),
            None => return,
        },
    };
    out.block(
        Code::UserDataUnfit,
        format!("Secret {HOSTS_NAMESPACE}/{name} cannot boot this {role}: {problem}."),
        "The machine config operator keeps it; see `oc adm ocp-certificates update-ignition-ca-bundle-for-machine-config-server`.",
    );
}

pub fn manifests(out: &mut Assessment, survey: &Survey, new: &New) {
    for manifest in [&new.host_manifest, &new.machine_manifest]
        .into_iter()
        .flatten()
    {
        let kind = manifest.text("/kind");
        let problems = match survey
            .schemas
            .iter()
            .find(|crd| crd.text("/spec/names/kind") == kind)
        {
            Some(crd) => schema::problems(crd, manifest),
            None => vec!["its CRD cannot be read".into()],
        };
        if !problems.is_empty() {
            let evidence = format!(
                "This cluster would not keep the new {kind} as written: {}.",
                problems.join("; ")
            );
            out.block(
                Code::ManifestRejected,
                evidence,
                "Leave out the option that needs that field.",
            );
        }
    }
}

/// What will be lost, or needs a person.
pub fn surroundings(out: &mut Assessment, (chain, survey): (&Chain, &Survey), pods: &[Pod]) {
    let name = &chain.name;
    out.findings.extend(eviction::platform_losses(pods));
    stateful::warn_of_unplanned(out, survey, name, pods);
    let pools = out
        .or_report(survey.facts.config_pools.all())
        .unwrap_or_default();
    let has_role = |pool: &&String| {
        *pool == chain.role.as_str()
            || chain.node.is_some_and(|n| {
                n.meta
                    .labels
                    .contains_key(&format!("node-role.kubernetes.io/{pool}"))
            })
    };
    if let Some(pool) = pools
        .iter()
        .filter(|pool| pool.paused)
        .map(|pool| &pool.name)
        .find(has_role)
    {
        let blocks = chain.alive() && chain.role.runs_etcd();
        let evidence = format!(
            "MachineConfigPool {pool} is paused, so the new node may get another configuration than its peers."
        );
        out.add(Finding::new(
            blocks,
            Code::PoolPaused,
            evidence,
            format!("See `oc get machineconfigpool {pool}`, and unpause it if you can."),
        ));
    }
    if survey.profile.platform != "BareMetal" {
        let evidence = format!(
            "On platform {}, the load balancer and DNS are not updated by the cluster or by this tool.",
            survey.profile.platform
        );
        out.warn(
            Code::LoadBalancer,
            evidence,
            format!("If the address or name of {name} changes, update both."),
        );
    }
}
