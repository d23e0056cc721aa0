//! What the cluster's own data says, and what that means for a recovery's plan.

use std::collections::BTreeMap;

use crate::domain::ceph::{mons, rook};
use crate::domain::ledger::claims::run_in_progress;
use crate::domain::objects::{HOSTS_NAMESPACE, Parsed, Raw, kubernetes, metal3, openshift};
use crate::domain::recovery::encryption::Keys;
use crate::domain::recovery::stored::{self, Data, key};
use crate::domain::survey::assessment::Assessment;
use crate::model::{
    BackupContents, BackupOrigin, Code, Fact, Fence, Finding, Host, Journal, Kind, Login, Mon,
    NodeName, Power, RUN_ANNOTATION, RecoveryPlan, Role, RunId, Sighting, SystemUuid, Waivers,
};

/// The objects in one master's etcd, or in a snapshot.
#[derive(Default)]
pub struct Today {
    /// Why nothing is known, if nothing is.
    pub unreadable: Option<String>,
    /// The reason is in the way to the data, and not in the data.
    pub may_be_readable: bool,
    pub cluster: Option<BackupOrigin>,
    pub hosts: Vec<Host>,
    pub uuids: BTreeMap<NodeName, SystemUuid>,
    /// By the name of the Secret.
    pub logins: BTreeMap<String, Login>,
    pub contents: BackupContents,
    /// The mons of each Ceph cluster.
    pub mons: Vec<Vec<Mon>>,
    pub runs: Vec<Journal>,
    /// Why an open journal cannot be read, if one cannot.
    pub damaged_run: Option<String>,
    /// The login of the old server's BMC that each open run has.
    pub run_logins: BTreeMap<RunId, Login>,
    pub taken_out: Vec<NodeName>,
}

impl Today {
    pub fn unknown(why: String) -> Self {
        Self {
            unreadable: Some(why),
            ..Self::default()
        }
    }

    /// Everything but the runs and the taken-out nodes, whose formats the journal knows.
    pub fn read(data: &Data, keys: &Keys, server: &str) -> Parsed<Self> {
        let all = |kind, namespace| {
            data.objects(&key(kind, namespace, ""), keys)
                .map(|found| Vec::from_iter(found.into_values()))
        };
        let (versions, infrastructures) = (
            all(Kind::ClusterVersion, "")?,
            all(Kind::Infrastructure, "")?,
        );
        let mut today = Self {
            cluster: versions
                .first()
                .zip(infrastructures.first())
                .map(|(version, own)| openshift::backup_origin(version, own, server)),
            hosts: all(Kind::BareMetalHost, HOSTS_NAMESPACE)?
                .iter()
                .map(metal3::host)
                .collect::<Parsed<_>>()?,
            ..Self::default()
        };
        today.contents.hosts = today
            .hosts
            .iter()
            .map(|host| (host.name(), host.meta.uid.clone()))
            .collect();
        for raw in all(Kind::Node, "")? {
            let node = kubernetes::node(&raw)?;
            today
                .uuids
                .extend(node.uuid.map(|uuid| (node.name(), uuid)));
            today.contents.masters.extend(
                (node.role == Role::Master)
                    .then(|| (node.name(), raw.text("/status/nodeInfo/machineID").into())),
            );
        }
        for secret in all(Kind::Secret, HOSTS_NAMESPACE)? {
            let meta = secret.meta();
            today.run_logins.extend(
                meta.labels
                    .get(RUN_ANNOTATION)
                    .map(RunId::trusted)
                    .zip(kubernetes::secret_login(&secret, "old-")),
            );
            today
                .logins
                .extend(kubernetes::secret_login(&secret, "").map(|login| (meta.name, login)));
        }
        for (path, value) in data
            .values
            .iter()
            .filter(|(path, _)| stored::is_mon_list(path))
        {
            // A Ceph cluster that is being made, or is external, lists no mon on our nodes.
            today
                .mons
                .extend(rook::listed_mons(&stored::object(path, value, keys)?).ok());
        }
        Ok(today)
    }

    pub fn run_on(&self, name: &NodeName) -> Option<&Journal> {
        self.runs
            .iter()
            .find(|run| run.plan.old().is_some_and(|old| old.name == *name))
    }

    /// Whether the master's member has been removed. The list on the masters' disks changes only
    /// with a rollout, which a dead Node holds up.
    fn has_left(&self, name: &NodeName) -> bool {
        let is_back =
            |run: &Journal| run.plan.new_name() == Some(name) && run.new_node_has_joined();
        match self.run_on(name) {
            Some(run) => {
                (run.plan.replaces() || run.plan.kept().is_some())
                    && run.old_member_is_removed()
                    && !is_back(run)
            }
            None => self.taken_out.contains(name) && !self.uuids.contains_key(name),
        }
    }

    /// Leaves out the masters that have left etcd, and notes what the open runs have done to the others.
    pub fn apply(&self, plan: &mut RecoveryPlan, seen: &mut Vec<Sighting>) {
        seen.retain(|seen| seen.member.is_some() || !self.has_left(seen.name()));
        plan.masters
            .retain(|master| seen.iter().any(|seen| *seen.name() == master.name));
        let Some(run) = self.runs.iter().find(|run| run.plan.etcd().is_some()) else {
            return;
        };
        let name = NodeName::trusted(run.plan.subject());
        plan.known.open_run = Some(run.plan.run.clone());
        let is_listed = |name: &NodeName| {
            plan.masters
                .iter()
                .any(|master| master.name == *name && master.voter)
        };
        if run.plan.new_name().is_some_and(|new| !is_listed(new)) && !is_listed(&name) {
            plan.known.being_replaced.push(name.clone());
        }
        if seen
            .iter()
            .all(|seen| *seen.name() != name || seen.report().is_some())
            || !run.may_have_powered_off()
        {
            return;
        }
        match run.plan.old().map(|old| &old.fence) {
            _ if run.plan.departure().comes_back_as_it_was() => plan
                .known
                .in_maintenance
                .extend((!run.server_is_powered_on_again()).then_some(name)),
            _ if run.old_objects_are_deleted() => {}
            Some(Fence::Attested { .. }) => plan.request.assume_off.push(name.to_string()),
            _ => plan.known.fenced.push(name),
        }
    }
}

/// Says what becomes of the open runs, and asks before a server that is in maintenance is powered on.
pub fn check_runs(
    out: &mut Assessment,
    plan: &mut RecoveryPlan,
    today: &Today,
    seen: &[Sighting],
    api: &Fact<String>,
) {
    let unknown = today.unreadable.as_ref().or(today.damaged_run.as_ref());
    if unknown.is_some() {
        let off = seen
            .iter()
            .filter(|seen| seen.report().is_none() && seen.power() == Ok(Power::Off));
        plan.known.in_maintenance = off.map(|seen| seen.name().clone()).collect();
    }
    for master in plan
        .masters
        .iter()
        .filter(|master| plan.is_in_maintenance(&master.name))
    {
        let (name, run) = (&master.name, today.run_on(&master.name));
        let evidence = match run {
            Some(run) => format!(
                "{name} is in maintenance: {} began that at {}. Someone may be working inside the server.",
                run.started_by, run.started
            ),
            None => format!(
                "{name} is off, and may be in maintenance. The open runs cannot be read: {}.",
                unknown.map_or("", String::as_str)
            ),
        };
        let if_over = format!("If the work is over, add --end-maintenance {name}.");
        out.add(match run {
            Some(_) if matches!(api, Fact::Present(_)) => Finding::blocker(Code::NodeInMaintenance, evidence, format!("Bring it back first, with `replace-node maintain {name} --done`.")),
            _ if plan.request.boot_seconds.is_some() && !plan.is_attested(master) => Finding::blocker(
                Code::NodeInMaintenance,
                evidence,
                format!("{if_over} That powers it on, which may bring quorum back with nothing lost. To leave it off, add --assume-off {name}."),
            ),
            _ => Finding::warning(Code::NodeInMaintenance, evidence, format!("It stays off. If etcd is rebuilt, it is taken out and not installed again. {if_over}")),
        });
    }
    for run in today
        .runs
        .iter()
        .filter(|run| !plan.is_in_maintenance(&NodeName::trusted(run.plan.subject())))
    {
        let next = match run.plan.etcd() {
            Some(_) => {
                "The recovery takes that run over. It finishes it, or closes it if its node needs nothing more of it."
            }
            None if plan.backup.is_some() && !run.committed && !run.may_have_powered_off() => {
                "It has changed no server, so the restore closes it."
            }
            None => {
                "It stays open, and its server stays as it is. You can go on with it afterwards."
            }
        };
        out.warn(Code::RunInProgress, run_in_progress(run).evidence, next);
    }
}

/// A reinstall erases a mon's store, which is on the root disk. Only a majority of mons can rebuild it.
pub fn mons_at_risk(plan: &RecoveryPlan, today: &Today, seen: &[Sighting]) -> Vec<Finding> {
    let dead_under = |mon: &Mon| {
        seen.iter().find(|seen| {
            seen.report().is_none()
                && mon
                    .node
                    .as_ref()
                    .is_some_and(|node| seen.master.is_called(node))
        })
    };
    let waivers = Waivers {
        accept_data_loss: plan.request.accept_data_loss.clone(),
        ..Waivers::default()
    };
    let at_risk = |mons: &Vec<Mon>| {
        let is_gone = |mon: &&Mon| {
            dead_under(mon).is_some()
                || plan
                    .known
                    .being_replaced
                    .iter()
                    .any(|name| mon.node.as_deref() == Some(name.as_str()))
        };
        let dead = Vec::from_iter(mons.iter().filter(is_gone));
        let is_erased =
            |mon: &Mon| dead_under(mon).is_some_and(|seen| plan.reinstalls(seen.name()));
        mons::without_quorum(mons, &dead, is_erased, &waivers)
    };
    today.mons.iter().filter_map(at_risk).collect()
}
