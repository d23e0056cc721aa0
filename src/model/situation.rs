//! A journal and fresh facts side by side: which of the objects seen are the run's own.

use super::action::{Pending, blocked};
use super::advice::{FORGET, RESUME};
use super::facts::{Etcd, Fact, Facts, Member};
use super::finding::{Code, Finding};
use super::group::{Group, Pool};
use super::hardware::Disk;
use super::hub::{Hub, HubPlan};
use super::iso::IsoPlan;
use super::journal::Journal;
use super::labels::Labels;
use super::names::NodeName;
use super::new::New;
use super::note::{Awaited, Done, Note};
use super::objects::{EtcdOperator, Host, Machine, Node, Object, named, pinned};
use super::old::{Fence, Old};
use super::plan::Plan;
use super::step::Step;
use super::taken_out::Kept;
use super::target::Target;
use super::time::Time;
use super::work::{EtcdPlan, OwningSet};
use std::borrow::Cow;
use std::net::IpAddr;
use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub journal: &'a Journal,
    pub facts: &'a Facts,
    /// The step that is being decided.
    pub step: Step,
}

pub struct Inspected<'a> {
    pub addresses: &'a [IpAddr],
    pub disks: Cow<'a, [Disk]>,
}

/// Stops a run whose plan has a step without the part that the step needs.
pub fn lacks(part: &str) -> Pending {
    let evidence = format!("The plan has a step that needs `{part}`, but no such part.");
    Finding::blocker(Code::PlanInvalid, evidence, advice!["Run ", FORGET, "."]).into()
}

fn part<'a, T>(part: Option<&'a T>, name: &str) -> Result<&'a T, Pending> {
    part.ok_or_else(|| lacks(name))
}

/// Something that is not the run's own has taken a name that the run needs.
pub fn stranger<T>(object: &impl Object) -> Result<T, Pending> {
    let target = object.target();
    blocked(
        Code::ObjectRecreated,
        format!(
            "{target} has UID {}, so it is not the one in the plan, and this run did not make it.",
            target.uid
        ),
        advice![
            "Find what made it, such as Argo CD, ACM or a colleague, and stop that. Once the object is gone, run ",
            RESUME,
            ". To keep it, run ",
            FORGET,
            "."
        ],
    )
}

impl<'a> Situation<'a> {
    pub fn new(journal: &'a Journal, facts: &'a Facts) -> Self {
        Self {
            journal,
            facts,
            step: journal.step(),
        }
    }

    /// The same, for each step that is ready.
    pub fn each_ready(self) -> impl Iterator<Item = Self> {
        self.journal.ready().map(move |step| Self { step, ..self })
    }

    /// Since when the present holder has waited for `what`.
    pub fn waiting_since(self, what: Awaited) -> Option<Time> {
        self.journal.done.iter().find_map(|done| match done {
            Done::Waiting(own, since) if *own == what => Some(*since),
            _ => None,
        })
    }

    /// How long the run has waited for `what`. The first call starts the clock.
    pub fn waited_for(self, what: Awaited) -> Result<Duration, Pending> {
        let since = self.waiting_since(what);
        let start = Pending::Record(Note::Done(Done::Waiting(what, self.facts.now)));
        since.map(|since| self.facts.now.since(since)).ok_or(start)
    }

    pub fn plan(self) -> &'a Plan {
        &self.journal.plan
    }

    pub fn old(self) -> Result<&'a Old, Pending> {
        part(self.plan().old(), "old")
    }

    pub fn successor(self) -> Result<&'a New, Pending> {
        part(self.plan().successor(), "new")
    }

    pub fn iso(self) -> Result<&'a IsoPlan, Pending> {
        part(self.plan().iso(), "iso")
    }

    pub fn hub_plan(self) -> Result<&'a HubPlan, Pending> {
        part(self.plan().hub(), "hub")
    }

    pub fn hub(self) -> Result<&'a Hub, Pending> {
        self.facts.hub.known()?.ok_or_else(|| {
            Pending::Wait("the hub cannot be read: --hub-kubeconfig was not given".into())
        })
    }

    /// Whether the hub may have made the new node's host and Machine in the cluster.
    fn hub_is_asked(self) -> bool {
        self.journal.done.contains(&Done::HubAsked) || self.journal.hub_has_new_host()
    }

    pub fn new_name(self) -> Result<&'a NodeName, Pending> {
        part(self.plan().new_name(), "new")
    }

    pub fn etcd_plan(self) -> Result<&'a EtcdPlan, Pending> {
        part(self.plan().etcd(), "etcd")
    }

    pub fn kept(self) -> Result<&'a Kept, Pending> {
        part(self.plan().kept(), "kept")
    }

    pub fn owning_set(self) -> Result<&'a OwningSet, Pending> {
        part(self.plan().set(), "pool")
    }
    pub fn group(self) -> Result<&'a Group, Pending> {
        part(self.plan().group(), "group")
    }

    /// The group's pool: the one in the plan, or the one that this run made.
    pub fn pool(self) -> Result<&'a Pool, Pending> {
        let target = &self.group()?.pool;
        let own = |pool: &&Pool| {
            pool.target == *target
                || (pool.target.name == target.name && pool.meta.made_by(&self.plan().run))
        };
        match self.facts.pools.all()?.iter().find(own) {
            Some(pool) => Ok(pool),
            None => blocked(
                Code::PoolMissing,
                format!("{target} is gone, or is not the one in the plan."),
                advice!["Run ", FORGET, "."],
            ),
        }
    }

    pub fn etcd(self) -> Result<&'a Etcd, Pending> {
        Ok(self.facts.etcd.present("etcd")?)
    }

    pub fn etcd_operator(self) -> Result<&'a EtcdOperator, Pending> {
        Ok(self.facts.etcd_operator.present("the Etcd resource")?)
    }

    pub fn old_node(self) -> Result<Option<&'a Node>, Pending> {
        Ok(pinned(self.facts.nodes.all()?, &self.old()?.node))
    }

    pub fn old_host(self) -> Result<Option<&'a Host>, Pending> {
        Ok(pinned(self.facts.hosts.all()?, &self.old()?.host))
    }

    pub fn old_machine(self) -> Result<Option<&'a Machine>, Pending> {
        Ok(pinned(self.facts.machines.all()?, &self.old()?.machine))
    }

    fn is_old(self, object: &impl Object) -> bool {
        let same = |target: &Target| target.uid == object.meta().uid;
        let is_own = |old: &Old| {
            [&old.node, &old.host, &old.machine]
                .into_iter()
                .flatten()
                .any(same)
        };
        self.plan().old().is_some_and(is_own)
    }

    /// The spare that the plan names, or the host that this run made.
    pub fn new_host(self) -> Result<Option<&'a Host>, Pending> {
        let new = self.successor()?;
        let Some(host) = named(self.facts.hosts.all()?, new.host.as_str()) else {
            return Ok(None);
        };
        let spare = new
            .spare
            .as_ref()
            .is_some_and(|spare| spare.uid == host.meta.uid);
        if spare || host.meta.made_by(&self.plan().run) {
            Ok(Some(host))
        } else if self.is_old(host) {
            Ok(None)
        } else if self.hub_is_asked() {
            Ok(Some(host))
        } else {
            stranger(host)
        }
    }

    /// The Machine that this run made, or the one that its MachineSet has made since.
    pub fn new_machine(self) -> Result<Option<&'a Machine>, Pending> {
        let new = self.successor()?;
        let machines = self.facts.machines.all()?;
        if let Some(pool) = self.plan().set().filter(|_| new.hub.is_none()) {
            let fresh = machines.iter().filter(|machine| {
                machine.belongs_to(&pool.set)
                    && !machine.meta.deleting
                    && !self.is_old(*machine)
                    && !pool.siblings.contains(&machine.meta.uid)
            });
            // In a shared set, a Machine is this run's only once the run has marked it.
            let fresh =
                fresh.filter(|machine| !pool.is_shared || machine.meta.made_by(&self.plan().run));
            let consumer = self.new_host()?.and_then(|host| host.consumer.as_ref());
            return Ok(fresh.min_by_key(|m| (Some(&m.meta.name) != consumer, m.host.is_some())));
        }
        match new
            .machine
            .as_ref()
            .and_then(|name| named(machines, name.as_str()))
        {
            Some(machine) if self.is_old(machine) => Ok(None),
            Some(machine) if self.hub_is_asked() => Ok(Some(machine)),
            Some(machine) if !machine.meta.made_by(&self.plan().run) => stranger(machine),
            machine => Ok(machine),
        }
    }

    pub fn new_node(self) -> Result<Option<&'a Node>, Pending> {
        let node = named(self.facts.nodes.all()?, self.successor()?.name.as_str());
        Ok(node.filter(|node| !self.is_old(*node)))
    }

    /// The new server's addresses and disks, once Metal3 or the live system has reported them.
    pub fn inspected(self) -> Result<Option<Inspected<'a>>, Pending> {
        let seen = |addresses, disks| Inspected { addresses, disks };
        if let Some(expected) = self.plan().hub_arrival() {
            let addresses = self
                .journal
                .agent_addresses()
                .map_or(&expected.addresses, |(own, _)| own);
            return Ok(Some(seen(addresses, expected.disk.as_slice().into())));
        }
        if self.plan().iso().is_none() {
            let hardware = self.new_host()?.map(|host| &host.hardware);
            return Ok(hardware.map(|own| seen(&own.addresses, Cow::from(&own.disks))));
        }
        Ok(match (&self.facts.live_system, self.journal.go_ahead()) {
            (Fact::Present(live), _) => Some(seen(
                &live.addresses,
                live.devices.iter().map(|own| own.disk.clone()).collect(),
            )),
            (_, given) => {
                given.map(|(own, _)| seen(&own.addresses, std::slice::from_ref(&own.disk).into()))
            }
        })
    }

    /// Whether the old server runs the run's ISO, and so cannot be running its old system.
    pub fn old_server_runs_iso(self) -> Result<bool, Pending> {
        let may_run = self.plan().iso().is_some()
            && self.successor()?.same_server
            && self.journal.may_have_iso_inserted();
        Ok(may_run && self.facts.live_system.known()?.is_some())
    }

    /// Whether the new host has been, or may have been, told to install by this run.
    pub fn installing(self) -> bool {
        if self.plan().iso().is_some() {
            return self.journal.go_ahead().is_some();
        }
        if self.plan().hub_arrival().is_some() {
            return self.hub_is_asked();
        }
        let machine = self.new_machine().ok().flatten();
        let host = self.new_host().ok().flatten();
        let given = |host: &Host| match machine {
            Some(machine) => host.consumer.as_ref() == Some(&machine.meta.name),
            None => {
                host.deploying
                    && host.consumer.is_none()
                    && self.journal.may_have_begun_to_install()
            }
        };
        self.journal.new_server_is_installed()
            || host.is_some_and(given)
            || (self.plan().set().is_none() && machine.is_some())
    }

    /// Whether the old server is out of the cluster and has to stay off, since another takes its place.
    pub fn old_server_retired(self) -> bool {
        self.journal.old_objects_are_deleted()
            && self.plan().successor().is_some_and(|new| !new.same_server)
    }

    /// The plan's labels, once they may go on the new Node. One of them may bring the Local Storage
    /// Operator, which has to find its links in place.
    pub fn labels_due(self) -> Result<Option<&'a Labels>, Pending> {
        let early = self.journal.has_volumes_to_link();
        Ok(Some(&self.successor()?.labels).filter(|_| !early))
    }
    /// The Node that a retired server has registered again.
    pub fn returned_node(self) -> Result<Option<&'a Node>, Pending> {
        if !self.old_server_retired() {
            return Ok(None);
        }
        let (old, new) = (self.old()?, self.successor()?);
        let on_old_server = |node: &Node| match (&old.fence, node.uuid) {
            (Fence::Bmc(server), Some(uuid)) => server.uuid.is_some_and(|own| own.same(&uuid)),
            _ => false,
        };
        let node = named(self.facts.nodes.all()?, old.name.as_str());
        Ok(node.filter(|node| old.name != new.name || on_old_server(node)))
    }

    /// The member that has joined for `node` since the plan was made.
    pub fn new_member(self, node: &Node) -> Result<Option<&'a Member>, Pending> {
        let removed = &self.etcd_plan()?.remove;
        let mut members = self.etcd()?.members.iter();
        Ok(members.find(|m| !removed.contains(&m.id) && m.is_of(&node.name(), &node.addresses)))
    }
}
