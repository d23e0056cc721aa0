//! Takes the old node off the hub, puts the new one there, and follows its installation.

use std::time::Duration;

use super::commits::{prunes, title};
use super::guards::{HUB_SAFE, SKIP_CLEANUP, is_protected, taken};
use super::records::{self, is_on};
use crate::domain::disk::hints;
use crate::domain::machine::teardown::all_stay;
use crate::domain::{fence, hold, storage};
use crate::model::{
    Action, Agent, Awaited, Change, ClusterInstance, Code, Decision, Done, FORGET, Host, HubChange,
    HubHost, HubRoute, Kind, Note, Object, Owner, Pending, RESUME, Situation, act, blocked,
    minutes, named, pinned, stranger, wait,
};

/// Metal3 tries again after an error, and a BMC is often busy once.
const MOST_ERRORS: u64 = 3;
const ABORT_PATIENCE: Duration = minutes(2);

fn old_agents(s: Situation<'_>) -> Result<Vec<&Agent>, Pending> {
    let hub = s.hub()?;
    Ok(s.hub_plan()?
        .agents
        .iter()
        .filter_map(|own| pinned(&hub.agents, own))
        .collect())
}

/// A deleted Agent deletes the Node of its name, and gets its Machine past the etcd hook.
pub fn protect(s: Situation) -> Decision {
    if let Some(agent) = old_agents(s)?
        .into_iter()
        .find(|agent| !is_protected(agent))
    {
        hold::steps::take(
            agent,
            Change::Annotated {
                key: SKIP_CLEANUP.into(),
            },
        )?;
    }
    HUB_SAFE.check(s)
}

fn instance(s: Situation<'_>) -> Result<Option<&ClusterInstance>, Pending> {
    let HubRoute::Instance {
        instance: target, ..
    } = &s.hub_plan()?.route
    else {
        return Ok(None);
    };
    match s
        .hub()?
        .instance
        .as_ref()
        .filter(|own| own.meta.uid == target.uid)
    {
        Some(ClusterInstance {
            obstacle: Some(why),
            ..
        }) => blocked(
            Code::HubUnfit,
            format!("The hub does not act on {target}, because {why}."),
            advice!["Correct that, and run ", RESUME, "."],
        ),
        Some(own) => Ok(Some(own)),
        None => blocked(
            Code::HubUnfit,
            format!("{target} is gone from the hub."),
            advice!["Run ", FORGET, ", and start again."],
        ),
    }
}

/// Makes the change, or has a person commit it.
pub(super) fn ask<T>(s: Situation, change: HubChange) -> Result<T, Pending> {
    match (s.hub_plan()?.route.git(), s.journal.commit_file(change)) {
        (None, _) => act(Action::ChangeInstance(change)),
        (Some(_), None) => act(Action::WriteCommit(change)),
        (Some(git), Some(file)) => wait(format!(
            "push {} now, from {file}; waiting for {git} to sync it",
            title(s.plan(), change)
        )),
    }
}

fn delete<T>(s: Situation, object: &impl Object) -> Result<T, Pending> {
    let (target, meta) = (object.target(), object.meta());
    if meta.deleting {
        return wait(format!(
            "waiting for the hub to delete {target}; it has finalizers {}",
            meta.finalizers.join(", ")
        ));
    }
    fence::steps::keep_off(s)?;
    act(Action::DeleteOnHub(target))
}

/// Sees the old Agents gone. One that stays would be taken for the new one of the same server.
fn delete_agents(s: Situation) -> Result<(), Pending> {
    if let Some(agent) = old_agents(s)?.first() {
        return delete(s, *agent);
    }
    let agents = &s.hub_plan()?.agents;
    hold::steps::close(s, |hold| agents.contains(&hold.target))
}

pub fn leave(s: Situation) -> Decision {
    let (hub, plan, old) = (s.hub()?, s.hub_plan()?, s.old()?.name.as_str());
    protect(s)?;
    let host = pinned(&hub.hosts, &plan.host);
    if let Some(again) = plan
        .host
        .as_ref()
        .filter(|_| host.is_none())
        .and_then(|own| named(&hub.hosts, &own.name))
    {
        return stranger(again);
    }
    // The host has taken its Secret along, and the run's own copy may be the only other one.
    if host.is_none() && s.plan().successor().is_some_and(|new| new.same_server) {
        write_secret(s)?;
    }
    let network = plan
        .parts
        .iter()
        .find_map(|part| pinned(&hub.networks, part));
    let image = plan
        .parts
        .iter()
        .find_map(|part| pinned(&hub.infra_envs, part));
    let entry = instance(s)?
        .and_then(|own| own.entry(old))
        .map(|(_, entry)| entry);
    let ask = |change| fence::steps::keep_off(s).and_then(|_| ask(s, change));
    match (&plan.route, entry) {
        (HubRoute::Manifests { .. }, _) if host.is_some() => return ask(HubChange::DeleteHost),
        (HubRoute::Manifests { .. }, _) => {}
        (_, Some(entry)) if !prunes(entry) => return ask(HubChange::DeleteHost),
        // The host takes its Secret along, and without that the hub prunes nothing more.
        (_, Some(_)) if host.is_some() => {
            return wait(format!("waiting for the hub to prune the objects of {old}"));
        }
        (_, Some(_)) => return ask(HubChange::RemoveEntry),
        (HubRoute::Direct | HubRoute::Instance { .. }, None) => {
            host.map_or(Ok(()), |host| delete(s, host))?;
            network.map_or(Ok(()), |network| delete(s, network))?;
            image.map_or(Ok(()), |image| delete(s, image))?;
        }
    }
    delete_agents(s)?;
    Ok(format!("the hub has no host and no Agent for {old}"))
}

/// The hub's host for the planned server. Git or a ClusterInstance may have made it.
fn new_host(s: Situation<'_>) -> Result<Option<&HubHost>, Pending> {
    let new = s.successor()?;
    match named(&s.hub()?.hosts, new.host.as_str()) {
        Some(own)
            if own.host.boot_mac != Some(new.boot_mac)
                || !own.host.bmc().is_some_and(|bmc| bmc.same_system(&new.bmc)) =>
        {
            stranger(own)
        }
        own => Ok(own),
    }
}

fn write_secret(s: Situation) -> Result<(), Pending> {
    let old_host = s.hub_plan()?.host.as_ref();
    let is_old_host = |owner: &Owner| old_host.is_some_and(|own| own.uid == owner.uid);
    match &s.hub()?.secret {
        None => act(Action::CreateOnHub(Kind::HubSecret)),
        Some(meta)
            if meta.deleting
                || (!meta.owners.is_empty() && meta.owners.iter().all(is_old_host)) =>
        {
            wait(format!(
                "waiting for the hub's old Secret {} to be deleted with its host",
                meta.name
            ))
        }
        Some(_) => Ok(()),
    }
}

/// Whether the step is about to give the hub a server that another cluster may have taken since the plan.
pub fn takes_another_server(s: Situation) -> bool {
    s.plan().hub_arrival().is_some()
        && s.is_about_to_install()
        && s.successor().is_ok_and(|new| !new.same_server)
}

pub fn add(s: Situation) -> Decision {
    let (hub, new) = (s.hub()?, s.successor()?);
    if let Some(set) = s.plan().set() {
        all_stay(s, &set.siblings)?;
        // The hub's new Machine has no owner, so the MachineSet stays smaller.
        if let Some(open) = s
            .journal
            .holds
            .iter()
            .find(|open| matches!(open.hold.change, Change::ScaledDown { .. }))
        {
            return Err(Pending::Record(Note::HoldClosed(open.hold.clone())));
        }
    }
    write_secret(s)?;
    if new_host(s)?.is_some() {
        return Ok(format!("the hub has host {}/{}", hub.namespace, new.host));
    }
    if instance(s)?.is_some_and(|own| own.entry(new.name.as_str()).is_some()) {
        return wait(format!("waiting for the hub to render host {}", new.host));
    }
    if takes_another_server(s) {
        let is_other = |host: &&Host| {
            (&host.meta.namespace, host.meta.name.as_str()) != (&hub.namespace, new.host.as_str())
        };
        taken(s.facts.all_hub_hosts.all()?.iter().filter(is_other), new).map_or(Ok(()), Err)?;
    }
    // The BMC is read before the hub, so it is not the hub that has powered the server on.
    if s.journal.old_server_is_fenced() {
        fence::steps::keep_off(s)?;
    }
    storage::guards::may_overwrite_root(s)?;
    if s.hub_plan()?.route != HubRoute::Direct {
        return ask(s, HubChange::AddHost);
    }
    let network = new.hub.as_ref().and_then(|own| own.network.as_ref());
    act(Action::CreateOnHub(
        match network.is_some_and(|name| named(&hub.networks, name).is_none()) {
            true => Kind::NMStateConfig,
            false => Kind::HubHost,
        },
    ))
}

/// Stops the run on an installation that has failed, or never can begin.
pub fn agent_sound(agent: &Agent) -> Result<(), Pending> {
    let evidence = match &agent.failure {
        Some(why) => format!(
            "The hub's installation on {} has failed: {why}",
            agent.target()
        ),
        None if agent.lacks_disk => format!(
            "The root device hint fits no disk of {}, whose disks are: {}.",
            agent.target(),
            hints::listed(&agent.disks)
        ),
        None => return Ok(()),
    };
    blocked(
        Code::HubInstallFailed,
        evidence,
        advice![
            "Correct that on the hub, and run ",
            RESUME,
            ". To begin again, run ",
            FORGET,
            " and replace the node once more."
        ],
    )
}

/// Where the installation stands.
pub fn standing(agent: &Agent) -> String {
    match (agent.stage.as_str(), &agent.obstacle) {
        ("", Some(why)) => format!("{} cannot be installed yet: {why}", agent.target()),
        ("", None) => format!("waiting for the hub to install {}", agent.target()),
        (stage, _) => format!("the hub's installation is at the stage \"{stage}\""),
    }
}

/// The Agent that the new host has booted.
fn new_agent(s: Situation<'_>) -> Result<&Agent, Pending> {
    let hub = s.hub()?;
    let Some(own) = new_host(s)? else {
        return blocked(
            Code::HostMissing,
            format!("The hub's host {} has been deleted.", s.successor()?.host),
            advice!["Run ", FORGET, ", and replace the node again."],
        );
    };
    if let Some(agent) = hub
        .agents
        .iter()
        .filter(|agent| is_on(agent, own))
        .max_by_key(|agent| agent.meta.created)
    {
        return agent_sound(agent).map(|()| agent);
    }
    if let Some(error) = own
        .host
        .error
        .as_ref()
        .filter(|_| own.host.errors >= MOST_ERRORS)
    {
        return blocked(
            Code::HubInstallFailed,
            format!("The hub cannot boot its host {}: {error}.", own.meta().name),
            advice![
                "The hub has to reach the BMC, and Secret ",
                s.successor()?.bmc_secret.clone(),
                " has to hold its login. Once the hub has booted the server, run ",
                RESUME,
                "."
            ],
        );
    }
    match records::infra_env(hub, own).and_then(|image| image.obstacle.as_ref()) {
        Some(why) => wait(format!("waiting for the hub's discovery image: {why}")),
        None => wait(format!(
            "waiting for the server to register an Agent; on the hub, {}",
            own.host.condition()
        )),
    }
}

pub fn install(s: Situation) -> Decision {
    let agent = new_agent(s)?;
    if ![
        "Rebooting",
        "Waiting for ignition",
        "Configuring",
        "Joined",
        "Done",
    ]
    .contains(&agent.stage.as_str())
    {
        return wait(standing(agent));
    }
    if s.journal.agent_addresses().is_none() {
        return Err(Pending::Record(Note::Done(Done::Registered {
            addresses: agent.addresses.clone(),
            at: agent.meta.created,
        })));
    }
    Ok(format!(
        "the hub has written the disk of {}",
        agent.target()
    ))
}

/// The hub ends with one host and one Agent for the node.
pub fn await_hub(s: Situation) -> Decision {
    let (agent, name) = (new_agent(s)?, &s.successor()?.name);
    if agent.stage != "Done" {
        return wait(standing(agent));
    }
    match records::of(s.hub()?, name.as_str(), None)?
        .agents
        .into_iter()
        .find(|other| other.meta.uid != agent.meta.uid)
    {
        Some(other) => blocked(
            Code::HubUnsafe,
            format!(
                "The hub has a second Agent for {name}, {}. Deleting that as it is would delete the new Node.",
                other.meta.name
            ),
            advice![
                format!("Annotate it with {SKIP_CLEANUP}=true, delete it, and run "),
                RESUME,
                "."
            ],
        ),
        None => Ok(format!(
            "the hub has one host for {name}, and {} is Done",
            agent.target()
        )),
    }
}

/// For an abort. Gives `false` if the hub stays silent, so that the holds there cannot be released.
pub fn answers_for_abort(s: Situation) -> Result<bool, Pending> {
    match s.facts.hub.known() {
        _ if !has_holds(s) => Ok(true),
        Err(unknown) if s.waited_for(Awaited::Hub)? < ABORT_PATIENCE => Err(unknown.into()),
        read => Ok(matches!(read, Ok(Some(_)))),
    }
}

pub fn has_holds(s: Situation) -> bool {
    s.journal
        .holds
        .iter()
        .any(|open| open.hold.target.kind.is_on_hub())
}
