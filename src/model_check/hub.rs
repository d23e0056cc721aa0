//! A cluster's hub: its hosts and Agents, Git, a NodePool, and the harm that each can do.

use serde_json::json;

use super::controllers::Turns;
use super::parts::{NOW, Parts, labels, meta, owner, uid};
use super::setup::{Setup, Via};
use super::world::{self, Csr, Harm, Id, Machine, Node, Phase, System, World, forbid};
use crate::domain::hub::guards::{REMOVAL, SKIP_CLEANUP};
use crate::domain::hub::records::{HOSTNAME, INFRA_ENV};
use crate::model::{
    Action, Agent, Change, ClusterInstance, Done, Host, HostState, Hosted, HostedMachine, Hub,
    HubChange, HubHost, InfraEnv, Kind, NodePool, Note, Selector, Target,
};

const CLUSTER: &str = "test";
const POOL_LABEL: (&str, &str) = ("example.test/pool", "workers");

/// What a ClusterInstance or Git has for the node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Entry {
    #[default]
    Old,
    Pruned,
    Gone,
    New,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Stage {
    #[default]
    Off,
    Registered,
    Writing,
    Written,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct OnHub {
    pub host_is_gone: bool,
    agent_is_gone: bool,
    is_protected: bool,
    has_new_secret: bool,
    entry: Entry,
    /// The patch that a person has been given, and has not pushed yet.
    offered: Option<HubChange>,
    has_new_host: bool,
    stage: Stage,
    machine_is_deleting: bool,
    machine_is_gone: bool,
    /// The old Agent, and a spare that nobody chose, have lost the pool's label.
    unlabelled: [bool; 2],
    /// The NodePool's new Machine has the chosen Agent.
    is_bound: bool,
    is_offline: bool,
}

impl OnHub {
    /// Whether the hub may power the new server on with no further word from the run.
    pub fn may_boot(&self) -> bool {
        self.has_new_host || self.entry == Entry::New || self.offered == Some(HubChange::AddHost)
    }

    pub fn has_booted(&self) -> bool {
        self.stage > Stage::Off
    }

    /// Whether the old host is there, and nobody has been asked to delete it.
    pub fn keeps_old_host(&self) -> bool {
        !self.host_is_gone && self.entry == Entry::Old && self.offered.is_none() && !self.is_offline
    }

    pub fn is_held(&self) -> bool {
        self.unlabelled[1]
            || (!self.agent_is_gone
                && !self.machine_is_gone
                && (self.is_protected || self.unlabelled[0]))
    }

    pub fn is_clear_of_old_node(&self) -> bool {
        (self.host_is_gone && self.agent_is_gone) || (self.is_offline && self.machine_is_gone)
    }
}

fn host(parts: &Parts, id: Id, setup: Setup) -> HubHost {
    let name = &parts.node.meta.name;
    let mut own = meta(Kind::HubHost, CLUSTER, name, id);
    (own.labels, own.annotations) = (labels(&[(INFRA_ENV, CLUSTER)]), labels(&[(HOSTNAME, name)]));
    if setup.via == Some(Via::Manifests) {
        own.annotations.insert(
            "argocd.argoproj.io/tracking-id".into(),
            "clusters:host".into(),
        );
    }
    HubHost {
        host: Host {
            meta: own,
            state: HostState::Provisioned,
            detach_asked: true,
            detached: true,
            bmc_secret: Some("login".into()),
            ..parts.host.clone()
        },
        manifest: json!({}),
    }
}

fn agent(parts: &Parts, id: Id, is_labelled: bool) -> Agent {
    let mut own = meta(
        Kind::Agent,
        CLUSTER,
        &format!("agent-{id:?}").to_lowercase(),
        id,
    );
    own.labels = labels(&Vec::from_iter(is_labelled.then_some(POOL_LABEL)));
    Agent {
        meta: own,
        hostname: parts.node.meta.name.clone(),
        macs: Vec::from_iter(parts.host.boot_mac),
        addresses: parts.node.addresses.clone(),
        disks: parts.host.hardware.disks.clone(),
        cluster: Some(CLUSTER.into()),
        ..Agent::default()
    }
}

fn hosted(w: &World, old: &Parts, new: &Parts) -> Hosted {
    let machine = |id, parts: &Parts, has_node: bool, has_agent: bool| HostedMachine {
        meta: meta(
            Kind::HubMachine,
            "clusters-test",
            &format!("machine-{id:?}"),
            id,
        ),
        pool: "workers".into(),
        node: has_node.then(|| parts.node.name()),
        agent: has_agent.then(|| agent(parts, id, true).meta.name),
    };
    let mut former = machine(Id::Old, old, true, true);
    former.meta.deleting = w.hub.machine_is_deleting;
    let fresh = w
        .hub
        .machine_is_deleting
        .then(|| machine(Id::New, new, w.new_node.is_some(), w.hub.is_bound));
    Hosted {
        pools: vec![NodePool {
            meta: meta(Kind::NodePool, "clusters", "workers", 0),
            selector: Selector {
                match_labels: labels(&[POOL_LABEL]),
                ..Selector::default()
            },
            ..NodePool::default()
        }],
        machines: Some(former)
            .filter(|_| !w.hub.machine_is_gone)
            .into_iter()
            .chain(fresh)
            .collect(),
    }
}

/// `parts` are those of the old server, the new one, and a spare that nobody chose.
pub fn show(w: &World, setup: Setup, [old, new, free]: [&Parts; 3], has_plan: bool) -> Hub {
    let (own, is_hosted) = (&w.hub, setup.via == Some(Via::NodePool));
    let mut old_host = host(old, Id::Old, setup);
    (old_host.host.online, old_host.host.cleans_disks) = (!own.is_offline, !own.is_offline);
    old_host.host.meta.annotations.extend(
        w.trouble
            .removal_annotated
            .then(|| (REMOVAL.into(), "true".into())),
    );
    let mut old_agent = agent(old, Id::Old, !own.unlabelled[0]);
    old_agent.meta.annotations.extend(
        own.is_protected
            .then(|| (SKIP_CLEANUP.into(), "true".into())),
    );
    let spare = |agent| Agent {
        cluster: None,
        is_spare: true,
        ..agent
    };
    let mut new_agent = agent(new, Id::New, true);
    new_agent.meta.created = NOW;
    new_agent.stage = match own.stage {
        _ if w.new_node.is_some() => "Done",
        Stage::Off | Stage::Registered => "",
        Stage::Writing => "Writing image to disk",
        Stage::Written => "Rebooting",
    }
    .into();
    let new_agent = match is_hosted && !own.is_bound {
        true => Some(spare(new_agent)),
        false => (is_hosted || own.has_booted()).then_some(new_agent),
    };
    let mut instance = meta(Kind::ClusterInstance, CLUSTER, CLUSTER, 0);
    instance.annotations = labels(&[("argocd.argoproj.io/tracking-id", "clusters:instance")]);
    let entry = match own.entry {
        Entry::Old => Some(json!({"hostName": old.node.meta.name})),
        Entry::Pruned => Some(
            json!({"hostName": old.node.meta.name, "pruneManifests": [{"kind": "BareMetalHost"}]}),
        ),
        Entry::Gone => None,
        Entry::New => Some(json!({"hostName": new.node.meta.name})),
    };
    let mut old_secret = meta(Kind::HubSecret, CLUSTER, "login", Id::Old);
    old_secret
        .owners
        .push(owner("BareMetalHost", uid(Kind::HubHost, Id::Old)));
    let secret = own
        .has_new_secret
        .then(|| meta(Kind::HubSecret, CLUSTER, "login", Id::New));
    Hub {
        cluster: CLUSTER.into(),
        namespace: CLUSTER.into(),
        hosts: [
            (!own.host_is_gone).then_some(old_host),
            own.has_new_host.then(|| host(new, Id::New, setup)),
        ]
        .into_iter()
        .flatten()
        .collect(),
        agents: [
            (!own.agent_is_gone).then_some(old_agent),
            new_agent,
            is_hosted.then(|| spare(agent(free, Id::Free, !own.unlabelled[1]))),
        ]
        .into_iter()
        .flatten()
        .collect(),
        infra_envs: vec![InfraEnv {
            meta: meta(Kind::InfraEnv, CLUSTER, CLUSTER, 0),
            cluster: Some(CLUSTER.into()),
            network_labels: labels(&[("nmstate-label", CLUSTER)]),
            obstacle: None,
        }],
        instance: (setup.via == Some(Via::Instance)).then(|| ClusterInstance {
            meta: instance,
            entries: Vec::from_iter(entry),
            obstacle: None,
        }),
        secret: secret.or(
            (has_plan && setup.same_server() && w.bmc_secret == Some(Id::Old))
                .then_some(old_secret),
        ),
        hosted: is_hosted.then(|| hosted(w, old, new)),
        ..Hub::default()
    }
}

/// It is judged when the deletion is asked for, since the fault cannot strike after that.
fn may_delete_host(w: &World) -> Result<(), Harm> {
    forbid(
        w.hub.keeps_old_host() && w.trouble.removal_annotated,
        "the hub erases every disk of the old server",
    )
}

fn delete_agent(w: &mut World) -> Result<(), Harm> {
    let was_there = !std::mem::replace(&mut w.hub.agent_is_gone, true);
    forbid(
        was_there && !w.hub.is_protected,
        "the hub deletes a Node by name, and gets its Machine past the etcd hook",
    )
}

fn sync(w: &mut World, setup: Setup, change: HubChange) -> Result<(), Harm> {
    w.hub.offered = None;
    w.hub.entry = match (change, w.hub.entry) {
        (HubChange::DeleteHost, Entry::Old) if setup.via == Some(Via::Manifests) => {
            w.hub.host_is_gone = true;
            Entry::Gone
        }
        (HubChange::DeleteHost, Entry::Old) => Entry::Pruned,
        (HubChange::RemoveEntry, Entry::Pruned) => {
            forbid(
                !w.hub.host_is_gone,
                "an entry is removed before its objects are pruned",
            )?;
            Entry::Gone
        }
        (HubChange::AddHost, Entry::Gone) => Entry::New,
        // That patch has been pushed already.
        (HubChange::DeleteHost, entry @ (Entry::Pruned | Entry::Gone))
        | (HubChange::RemoveEntry, entry @ Entry::Gone)
        | (HubChange::AddHost, entry @ Entry::New) => entry,
        _ => return Err("a commit is pushed out of order"),
    };
    Ok(())
}

fn node_pool(turns: &mut Turns, w: &World) {
    let own = w.hub;
    turns.when(
        own.machine_is_deleting && !own.machine_is_gone,
        "the old Machine unbinds its Agent, and deletes its Node",
        |w| (w.hub.machine_is_gone, w.old_node) = (true, None),
    );
    if own.machine_is_deleting && !own.is_bound {
        turns.risky("the new Machine takes the first Agent that fits", |w| {
            w.hub.is_bound = true;
            // With a host, the hub boots an unbound server into discovery, and it is a spare again.
            forbid(
                own.machine_is_gone && !own.is_offline && !own.unlabelled[0],
                "the faulty server is chosen again",
            )?;
            forbid(
                !own.unlabelled[1],
                "a server that nobody chose is installed",
            )
        });
    }
    turns.when(
        own.is_bound && w.new_node.is_none(),
        "the hub installs the Agent, and approves its requests",
        |w| (w.new_node, w.serving_csr) = (Some(Node::new(Id::New)), Some(Csr::Approved)),
    );
}

pub fn turns(turns: &mut Turns, w: &World, setup: Setup) {
    let own = w.hub;
    if let Some(change) = own.offered {
        turns.risky("a person pushes the patch, and Argo CD syncs it", |w| {
            sync(w, setup, change)
        });
    }
    if own.entry == Entry::Pruned && !own.host_is_gone {
        // The Agent belongs to the InfraEnv, which is pruned too.
        turns.risky("the ClusterInstance prunes the old node's objects", |w| {
            w.hub.host_is_gone = true;
            delete_agent(w)
        });
    }
    turns.when(
        own.entry == Entry::New && !own.has_new_host && own.has_new_secret,
        "the new host is rendered",
        |w| w.hub.has_new_host = true,
    );
    turns.when(
        own.has_new_host && own.has_new_secret && own.stage == Stage::Off,
        "the hub boots the discovery image",
        |w| {
            w.hub.stage = Stage::Registered;
            if setup.same_server() {
                (w.power, w.system) = (true, System::Replaced);
            }
        },
    );
    if own.stage == Stage::Registered && w.quorum(setup) {
        turns.risky(
            "the hub begins to install, and makes the cluster's host and Machine",
            |w| {
                w.hub.stage = Stage::Writing;
                w.new_host = Some(world::Host {
                    phase: Phase::Unmanaged,
                    ..world::Host::default()
                })
                .filter(|_| setup.machines());
                w.new_machine = Some(Machine {
                    host: Some(Id::New),
                    ..Machine::default()
                })
                .filter(|_| setup.machines());
                forbid(
                    setup.same_name() && w.old_host.is_some(),
                    "the hub overwrites the old host",
                )
            },
        );
    }
    turns.when(
        own.stage == Stage::Writing,
        "the hub has written the disk",
        |w| (w.hub.stage, w.client_csr) = (Stage::Written, Some(Csr::Pending)),
    );
    if setup.via == Some(Via::NodePool) {
        node_pool(turns, w);
    }
}

pub fn is_on_hub(action: &Action) -> bool {
    match action {
        Action::Take(hold) | Action::Release(hold) => hold.target.kind.is_on_hub(),
        other => matches!(
            other,
            Action::DeleteOnHub(_)
                | Action::KeepOff(_)
                | Action::CreateOnHub(_)
                | Action::ChangeInstance(_)
                | Action::WriteCommit(_)
        ),
    }
}

/// `may_delete` and `may_install` are what the rest of the world says of those.
pub fn perform(
    w: &mut World,
    action: &Action,
    setup: Setup,
    [may_delete, may_install]: [Result<(), Harm>; 2],
) -> Result<Option<Note>, Harm> {
    let is_old = |target: &Target| target.uid == uid(target.kind, Id::Old);
    let may_add = may_install.and_then(|()| {
        forbid(
            setup.same_name() && !w.hub.is_clear_of_old_node(),
            "the new host would be matched with the old Agent",
        )
    });
    match action {
        Action::Take(hold) | Action::Release(hold) => {
            let is_taken = matches!(action, Action::Take(_));
            match hold.change {
                Change::LabelRemoved { .. } => {
                    w.hub.unlabelled[usize::from(!is_old(&hold.target))] = is_taken
                }
                _ => w.hub.is_protected = is_taken,
            }
        }
        Action::DeleteOnHub(target) => {
            may_delete?;
            forbid(!is_old(target), super::effects::FOREIGN)?;
            match target.kind {
                Kind::HubHost if setup.via == Some(Via::Manifests) => {
                    return Err(
                        "Argo CD creates the deleted host again, and the hub reinstalls its server",
                    );
                }
                Kind::HubHost => {
                    may_delete_host(w)?;
                    w.hub.host_is_gone = true
                }
                Kind::HubMachine => {
                    forbid(
                        !w.hub.is_offline,
                        "the hub erases every disk of the old server",
                    )?;
                    w.hub.machine_is_deleting = true
                }
                _ => delete_agent(w)?,
            }
        }
        Action::KeepOff(_) => {
            may_delete?;
            w.hub.is_offline = true
        }
        Action::CreateOnHub(Kind::HubSecret) => {
            w.hub.has_new_secret |= !setup.same_server() || w.bmc_secret.is_none()
        }
        Action::CreateOnHub(_) if w.hub.has_new_host => {}
        Action::CreateOnHub(_) => {
            may_add?;
            w.hub.has_new_host = true;
        }
        Action::WriteCommit(change) => {
            match change {
                HubChange::AddHost if w.hub.may_boot() => {}
                HubChange::AddHost => may_add?,
                HubChange::DeleteHost | HubChange::RemoveEntry | HubChange::KeepOff => {
                    may_delete.and(may_delete_host(w))?
                }
            }
            w.hub.offered = Some(*change);
            return Ok(Some(Note::Done(Done::CommitWritten {
                change: *change,
                file: "patch.yaml".into(),
            })));
        }
        _ => return Err("a sync undoes the run's change to the ClusterInstance"),
    }
    Ok(None)
}
