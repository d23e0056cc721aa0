//! Two masters with fencing. Pacemaker owns etcd's membership and the servers' power.

use super::controllers::Turns;
use super::parts::{NOW, meta, name};
use super::setup::{PEER, Setup};
use super::world::{Harm, Seat, World, forbid};
use crate::domain::objects::{ETCD_NAMESPACE, Raw};
use crate::domain::pacemaker::{manifest, parse};
use crate::model::{
    Action, Change, Fact, Facts, FencingSecret, Kind, NodeName, Pacemaker, PacemakerNode, Plan,
    Secret, Time,
};

pub fn turns(turns: &mut Turns, w: &World, setup: Setup) {
    turns.when(
        w.old_runs() && !w.etcd.old_member && w.new_node.is_none(),
        "Pacemaker takes the old node back",
        |w| w.etcd.old_member = true,
    );
    if w.etcd.new_pod && w.etcd.new_member.is_none() {
        turns.risky("Pacemaker adds the new node", |w| {
            (w.etcd.new_member, w.etcd.revision_due) = (Some(Seat::Voter), true);
            forbid(
                !w.fencing_secret && !setup.same_server(),
                "Pacemaker would fence the old server in place of the new one",
            )
        });
    }
}

pub fn judge(action: &Action) -> Result<(), Harm> {
    use Action::*;
    let is_pacemakers = matches!(
        action,
        PowerOff
            | PowerOn
            | ShutDown { .. }
            | RemoveMember { .. }
            | MoveLeader { .. }
            | StopEtcd(_)
    );
    let overrides =
        matches!(action, Take(hold) if matches!(hold.change, Change::QuorumOverride { .. }));
    forbid(is_pacemakers || overrides, "the run does Pacemaker's work")
}

pub fn show(w: &World, setup: Setup, plan: Option<&Plan>, facts: &mut Facts) {
    let node = |server, online| PacemakerNode {
        name: NodeName::trusted(name(server)),
        online,
        unclean: false,
        can_be_fenced: true,
    };
    // The new node has the old one's name.
    let own = node(
        setup.old_server(),
        w.etcd.old_member || w.etcd.new_member.is_some(),
    );
    facts.pacemaker = Fact::Present(Pacemaker {
        updated: Time(NOW.0 + 1),
        unmet: Vec::new(),
        nodes: vec![node(PEER, true), own],
    });
    if let (Fact::Present(operator), Fact::Present(secrets)) =
        (&mut facts.etcd_operator, &mut facts.etcd_secrets)
    {
        operator.handed_over = true;
        let survivors = parse::secret_name(&NodeName::trusted(name(PEER)));
        secrets.push(Secret {
            meta: meta(Kind::Secret, ETCD_NAMESPACE, &survivors, PEER),
        });
    }
    if let Some((plan, new)) = plan
        .and_then(|plan| Some((plan, plan.successor()?)))
        .filter(|_| w.fencing_secret)
    {
        let secret = manifest::fencing_secret(plan, new, &super::fixture::login());
        facts.fencing = Fact::Present(FencingSecret {
            meta: secret.meta(),
            address: parse::address(&new.bmc),
        });
    }
}
