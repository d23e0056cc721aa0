//! The plan for the dead node of two with fencing. Pacemaker has fenced it and put it out of etcd,
//! and takes the new one in, so the plan has no power request and no change of membership.

use super::inputs::Inputs;
use super::plan_parts;
use crate::domain::etcd::membership;
use crate::domain::objects::ETCD_NAMESPACE;
use crate::domain::pacemaker;
use crate::domain::survey::assessment::{Assessment, Survey};
use crate::domain::survey::chain::Chain;
use crate::model::{
    CONTROL_PLANE_SLOT, Choices, Code, Departure, EtcdPlan, Fence, Finding, Installer, Kind,
    Membership, Need, Plan, Power, Redeploy, Step, Version, named,
};

const BY_HAND: &str = "Follow OpenShift's \"Replacing control plane nodes in a two-node OpenShift cluster with fencing\", which needs `pcs` on the other node.";

pub fn applies(chain: &Chain, survey: &Survey) -> bool {
    survey.profile.is_pair() && chain.role.runs_etcd()
}

/// Whether the etcd operator would add a node to Pacemaker by itself.
fn is_supported(out: &mut Assessment, survey: &Survey) -> Option<()> {
    let (version, facts) = (survey.profile.identity.version, &survey.facts);
    let why = if version < Version(4, 22) {
        format!("OpenShift {version} does not add a new node to Pacemaker by itself")
    } else if !out
        .keep(facts.etcd_operator.present("the Etcd resource"))?
        .handed_over
    {
        "the etcd operator has not handed etcd over to Pacemaker".into()
    } else if out.keep(facts.pacemaker.known())?.is_none() {
        "there is no PacemakerCluster to show that a new node has joined".into()
    } else {
        return Some(());
    };
    out.block(
        Code::TopologyUnsupported,
        format!("This is a two-node cluster with fencing, and {why}."),
        BY_HAND,
    );
    None
}

fn etcd(out: &mut Assessment, chain: &Chain, survey: &Survey) -> Option<EtcdPlan> {
    let (name, facts) = (&chain.name, &survey.facts);
    let etcd = membership::read(out, survey)?;
    membership::check_backup(out, chain, survey, etcd);
    for other in out
        .keep(facts.nodes.all())?
        .iter()
        .filter(|node| node.role.runs_etcd() && node.name() != *name)
    {
        let secret = pacemaker::parse::secret_name(&other.name());
        // Later releases also find it by the node's MAC or UUID.
        let blocks = survey.profile.identity.version < Version(5, 0);
        if named(out.keep(facts.etcd_secrets.all())?, &secret).is_none() {
            let evidence = format!(
                "There is no Secret {ETCD_NAMESPACE}/{secret}, so the etcd operator could not set fencing up again."
            );
            out.add(Finding::new(
                blocks,
                Code::FencingUnfit,
                evidence,
                "Create it, with address, username, password and certificateVerification.",
            ));
        }
    }
    let mut survivors = Vec::new();
    if chain.alive() {
        out.block(
            Code::TargetHealthy,
            format!("{name} is Ready, and only a dead node of two with fencing can be replaced."),
            "Drain it and shut it down, so that it leaves etcd. Then run this again.",
        );
    } else {
        out.findings
            .extend(pacemaker::guards::objection(facts, name));
        let unfenced = |why| {
            Finding::blocker(
                Code::VoterUnfenced,
                format!("Pacemaker has not put {name} out of etcd: {why}."),
                "Look at `sudo pcs status` on the other node.",
            )
        };
        survivors.push(
            out.keep(pacemaker::guards::survivor(etcd, name).map_err(unfenced))?
                .id,
        );
    }
    Some(EtcdPlan {
        remove: Vec::new(),
        survivors,
        secrets: Vec::new(),
        quorum_override: false,
        redeploy: Redeploy::IfNeeded,
        reason: format!("replace-node-{}", survey.run_id(name.as_str())),
    })
}

pub fn draft(inputs: &Inputs, out: &mut Assessment) -> Option<Plan> {
    let Inputs { survey, chain, .. } = *inputs;
    is_supported(out, survey)?;
    let etcd = etcd(out, chain, survey);
    let unwell_operators = inputs.check_cluster(out);
    let (servers, name) = (inputs.servers(out), chain.name.as_str());
    let (old, new) = inputs.nodes(out, servers, &survey.run_id(name), false)?;
    pacemaker::checks::check(out, name, &new, inputs.new_bmc);
    let mut systems = inputs
        .old_bmc
        .into_iter()
        .flat_map(|probe| probe.systems.iter().flatten());
    if let Fence::Bmc(server) = &old.fence
        && !chain.alive()
        && systems.any(|system| system.path == server.system && system.status.power != Power::Off)
    {
        out.add(pacemaker::guards::still_on(
            &chain.name,
            &server.bmc.authority(),
        ));
    }
    out.needs
        .push(Need::new(&["create"], Kind::Secret, ETCD_NAMESPACE));
    out.needs.push(
        Need::new(&["get", "patch"], Kind::Secret, ETCD_NAMESPACE)
            .named(&pacemaker::parse::secret_name(&new.name)),
    );
    let backs_up_later = plan_parts::frees_pods_first(chain, survey);
    let mut steps = plan_parts::preparation(!backs_up_later);
    steps.extend([Step::Fence, Step::ReleasePods]);
    steps.extend(backs_up_later.then_some(Step::Backup));
    steps.extend([
        Step::DeleteOld,
        Step::AwaitRollout,
        Step::DeleteInstallers,
        Step::CreateHost,
        Step::UpdateFencing,
        Step::Install,
        Step::DetachHost,
        Step::ApproveCsrs,
        Step::AwaitPair,
        Step::Finish,
    ]);
    let choices = Choices {
        installer: Installer::of(new, None),
        membership: Membership::Pacemaker(etcd?),
        ..Choices::of(Departure::Deleted(old))
    };
    out.keep(inputs.plan(CONTROL_PLANE_SLOT.into(), choices, steps, unwell_operators))
}
