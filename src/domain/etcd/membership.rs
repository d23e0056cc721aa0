//! What a plan does to etcd, and whether the cluster can bear it.

use super::backup::helper_pod;
use super::quorum;
use crate::domain::objects::openshift::etcd_secret_names;
use crate::domain::survey::assessment::{Assessment, Survey};
use crate::domain::survey::chain::Chain;
use crate::domain::survey::members;
use crate::model::{
    Code, Etcd, EtcdPlan, Finding, Member, MemberId, Redeploy, Role, RunId, TakenOut, Unknown,
    all_of, wanted,
};

const RESTORE: &str = "If most members are lost, use `replace-node recover`.";

fn topology(out: &mut Assessment, survey: &Survey) {
    let refusal = match survey.profile.topology.as_str() {
        "HighlyAvailable" | "HighlyAvailableArbiter" => None,
        "SingleReplica" => Some((
            "This is a single-node cluster: no member would be left.",
            "Reinstall it, or follow OpenShift's \"Restoring to a previous cluster state\".",
        )),
        "DualReplica" => Some((
            "This is a two-node cluster with fencing: Pacemaker owns etcd's membership.",
            "Only a dead node can be replaced here. For anything else, follow OpenShift's \"Post-installation troubleshooting and recovery\" for two-node clusters with fencing.",
        )),
        "External" => Some((
            "This cluster's control plane is hosted, and has no nodes here.",
            "Recover its etcd from the management cluster, as \"Hosted control planes\" describes.",
        )),
        _ => Some((
            "The control plane has a topology that this release does not know.",
            "Use a newer replace-node.",
        )),
    };
    if let Some((evidence, next)) = refusal {
        out.block(Code::TopologyUnsupported, evidence, next);
    }
    if let Some([set, ..]) = out.or_report(survey.control_plane_machine_sets.all()) {
        out.block(
            Code::TopologyUnsupported,
            format!("ControlPlaneMachineSet {set} manages the control plane's Machines."),
            "Follow OpenShift's \"Managing control plane machines\", or delete the set: it does not support bare metal.",
        );
    }
}

pub fn read<'a>(out: &mut Assessment, survey: &'a Survey) -> Option<&'a Etcd> {
    let unknown = |Unknown(why)| {
        Finding::blocker(
            Code::EtcdNoQuorum,
            format!("etcd cannot be changed safely: {why}."),
            format!(
                "With two voters, one restart is enough for this: if `oc get clusteroperator etcd` is Progressing, try again in a few minutes. {RESTORE}"
            ),
        )
    };
    out.or_report(survey.facts.etcd.present("etcd").map_err(unknown))
}

fn can_spare(
    out: &mut Assessment,
    chain: &Chain,
    survey: &Survey,
    etcd: &Etcd,
    leaving: &[MemberId],
) {
    if let Some(finding) = quorum::alarm(etcd) {
        return out.add(finding);
    }
    let Err(why) = quorum::without(etcd, leaving) else {
        return;
    };
    let is_down = |member: &&Member| !members::may_serve(member, &survey.facts);
    let (own, others): (Vec<_>, Vec<_>) = etcd
        .voters()
        .filter(is_down)
        .partition(|member| leaving.contains(&member.id));
    let dead_together = others
        .iter()
        .find_map(|other| Some((other.name.as_ref()?, other.id)))
        .filter(|_| !own.is_empty());
    let mut records = survey.facts.taken_out.all().unwrap_or_default().iter();
    let next = match records
        .find(|out| out.name != chain.name && out.role().is_some_and(Role::runs_etcd))
    {
        Some(TakenOut { name, .. }) => {
            format!("{name} is taken out. Bring it back first, with `replace-node {name}`.")
        }
        // `recover` refuses a cluster that has quorum, so this advice must not name it.
        None if let Some((name, id)) = dead_together => format!(
            "Repair one of them if you can. If not, power off the server of {0}, remove its member with `etcdctl member remove {1}`, and run `oc delete node {0}`. Then replace {2}, and {0} after it.",
            name, id, chain.name
        ),
        None => format!("Repair that first; `replace-node status` shows every member. {RESTORE}"),
    };
    out.block(
        Code::EtcdSecondFault,
        format!("etcd would not be safe without {}: {why}.", chain.name),
        next,
    );
}

pub fn check_backup(
    out: &mut Assessment,
    chain: &Chain,
    survey: &Survey,
    etcd: &Etcd,
) -> Option<()> {
    let (nodes, pods) = (
        out.or_report(survey.facts.nodes.all())?,
        out.or_report(survey.facts.etcd_pods.all())?,
    );
    if helper_pod(etcd, nodes, pods, Some(&chain.name)).is_none() {
        let evidence = "No other master has a healthy member and an etcd pod to back up from.";
        out.block(
            Code::BackupImpossible,
            evidence,
            "Look at `oc get pods -n openshift-etcd`.",
        );
    }
    Some(())
}

/// The role that a control plane lacks, if it is one node short. A manual attempt may have deleted
/// whatever said which role a node had.
pub fn vacancy(survey: &Survey) -> Option<Role> {
    let nodes = survey.facts.nodes.all().ok()?;
    let count = |role| nodes.iter().filter(|node| node.role == role).count();
    match (
        survey.profile.topology.as_str(),
        count(Role::Master),
        count(Role::Arbiter),
    ) {
        ("HighlyAvailableArbiter", 2, 0) => Some(Role::Arbiter),
        ("HighlyAvailableArbiter", 1, 1) | ("DualReplica", 1, 0) | ("HighlyAvailable", 2, 0) => {
            Some(Role::Master)
        }
        _ => None,
    }
}
/// Warns that etcd cannot lose another member while this node is away, which may be for days.
pub fn warn_of_redundancy(
    out: &mut Assessment,
    chain: &Chain,
    etcd: &EtcdPlan,
    keeps_member: bool,
) {
    let running = etcd.survivors.len();
    let voters = running + if keeps_member { etcd.remove.len() } else { 0 };
    if running <= voters / 2 + 1 {
        out.warn(
            Code::EtcdNoRedundancy,
            format!("Until {} is back, etcd has {running} running voter{}. If one more fails or restarts, the API stops.", chain.name, if running == 1 { "" } else { "s" }),
            match keeps_member {
                true => "Until then, start no upgrade, and no other change that restarts control-plane nodes.",
                // The operator defragments whenever every listed member is healthy.
                false => "Start no upgrade and no MachineConfig change until then. The etcd operator makes no revision meanwhile, and its ClusterOperator becomes Degraded. Automatic defragmentation also stalls the API: turn it off with `oc -n openshift-etcd-operator create configmap etcd-disable-defrag`, and delete that ConfigMap afterwards.",
            },
        );
    }
}

/// The plan for a member that is stopped with its server, and stays a member.
pub fn stopped(out: &mut Assessment, chain: &Chain, survey: &Survey) -> Option<EtcdPlan> {
    topology(out, survey);
    let etcd = read(out, survey)?;
    let own: Vec<_> = chain.members.iter().map(|member| member.id).collect();
    can_spare(out, chain, survey, etcd, &own);
    let others = etcd.voters().filter(|member| !own.contains(&member.id));
    Some(EtcdPlan {
        survivors: others.map(|member| member.id).collect(),
        remove: own,
        secrets: Vec::new(),
        quorum_override: false,
        redeploy: Redeploy::IfNeeded,
        reason: String::new(),
    })
}
/// `add_first` says that the successor votes before the old member goes.
pub fn plan(
    out: &mut Assessment,
    (chain, survey, run): (&Chain, &Survey, &RunId),
    redeploy: Redeploy,
    add_first: bool,
) -> Option<EtcdPlan> {
    let facts = &survey.facts;
    topology(out, survey);
    let etcd = read(out, survey)?;
    let nodes = out.or_report(facts.nodes.all())?;
    let machines = out.or_report(facts.machines.all())?;
    // A member that never started, at an address that nobody has, would keep the new one out.
    let stale = |member: &Member| {
        let mut known = nodes
            .iter()
            .flat_map(|n| &n.addresses)
            .chain(machines.iter().flat_map(|m| &m.addresses));
        member.name.is_none() && !known.any(|address| member.addresses.contains(address))
    };
    let (leaving, staying): (Vec<_>, Vec<_>) = etcd
        .members
        .iter()
        .partition(|member| chain.members.contains(member) || stale(member));
    let remove: Vec<_> = leaving.iter().map(|member| member.id).collect();
    can_spare(out, chain, survey, etcd, &remove);
    if let Some(learner) = staying.iter().find(|member| member.learner) {
        let evidence = format!(
            "Member {} is still joining, and etcd takes one learner at a time.",
            learner.label()
        );
        out.block(
            Code::EtcdSecondFault,
            evidence,
            "Wait until it votes, or replace that node first.",
        );
    }
    check_backup(out, chain, survey, etcd)?;

    let operator = out.or_report(facts.etcd_operator.present("the Etcd resource"))?;
    let unstarted = leaving
        .iter()
        .filter(|member| member.name.is_none())
        .map(|member| member.id);
    let leftovers = [
        (
            operator.overridden(),
            "the quorum override is set, and will be taken off at the end".into(),
        ),
        (
            unstarted.clone().count() > 0,
            format!(
                "member {} never started, and will be removed",
                all_of(unstarted)
            ),
        ),
        (
            chain.members.is_empty() && chain.taken_out.is_none(),
            format!("{} has no etcd member", chain.name),
        ),
        (
            chain.node.is_none() && chain.taken_out.is_none(),
            "its Node is gone".into(),
        ),
        (
            chain.machine.is_some_and(|machine| machine.meta.deleting),
            "its Machine is being deleted".into(),
        ),
    ];
    let leftovers = wanted(leftovers);
    if !leftovers.is_empty() {
        let evidence = format!(
            "Someone seems to have started this by hand: {}.",
            leftovers.join("; ")
        );
        out.warn(
            Code::ManualAttempt,
            evidence,
            "Make sure that they have stopped. This run does what is left.",
        );
    }

    let names = etcd_secret_names(&chain.name);
    let secrets = out
        .or_report(facts.etcd_secrets.all())?
        .iter()
        .filter(|s| names.contains(&s.meta.name));
    let survivors: Vec<_> = staying
        .iter()
        .filter(|member| !member.learner)
        .map(|member| member.id)
        .collect();
    Some(EtcdPlan {
        remove,
        secrets: secrets.map(|secret| secret.meta.uid.clone()).collect(),
        quorum_override: survivors.len() + usize::from(add_first) < 3 || operator.overridden(),
        survivors,
        redeploy,
        reason: format!("replace-node-{run}"),
    })
}
