//! What is written to the new cluster's etcd before any API server runs.
//!
//! A restore rewinds objects, and not servers. So the objects that describe servers are replaced by
//! today's. Where those cannot be read, the backup's hosts are paused instead.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::domain::host::registration::next_password_secret;
use crate::domain::objects::patch::{self, pause_reason};
use crate::domain::objects::{
    HOSTS_NAMESPACE, Parsed, Raw, kubernetes, machine_api, metal3, remediation,
};
use crate::domain::recovery::encryption::{self, Keys};
use crate::domain::recovery::stored::{self, Data, key};
use crate::model::{
    Change, Hold, HostState, Kind, NodeName, Recovery, RewoundHost, Rewritten, RunId, short,
};

pub struct Rewrite<'a> {
    run: &'a Recovery,
    keys: &'a Keys,
    /// The data as it will be.
    pub data: Data,
    done: Rewritten,
}

fn beside_hosts(kind: Kind, name: &str) -> String {
    key(kind, HOSTS_NAMESPACE, name)
}

/// The keys of the Secrets that `hosts` refer to.
fn secrets_of(hosts: &BTreeMap<String, Value>) -> impl Iterator<Item = String> {
    const FIELDS: [&str; 4] = [
        "/spec/bmc/credentialsName",
        "/spec/preprovisioningNetworkDataName",
        "/spec/networkData/name",
        "/spec/metaData/name",
    ];
    let names = hosts.values().flat_map(|host| {
        let next_password = next_password_secret(host.text("/metadata/name"));
        FIELDS
            .into_iter()
            .filter_map(|field| host.some_text(field))
            .chain([next_password])
    });
    names.map(|name| beside_hosts(Kind::Secret, &name))
}

impl<'a> Rewrite<'a> {
    pub fn new(run: &'a Recovery, keys: &'a Keys, data: Data) -> Self {
        Self {
            run,
            keys,
            data,
            done: Rewritten::default(),
        }
    }

    fn objects(&self, kind: Kind, namespace: &str) -> Parsed<BTreeMap<String, Value>> {
        self.data.objects(&key(kind, namespace, ""), self.keys)
    }

    fn delete(&mut self, path: &str) {
        self.done.deleted += usize::from(self.data.values.remove(path).is_some());
    }

    /// Makes one key as it is today.
    fn keep(&mut self, today: &Data, path: &str) -> Parsed<()> {
        let Some(value) = today.values.get(path) else {
            self.delete(path);
            return Ok(());
        };
        // The API servers go back to the backup's keys, and could not read a value with a newer one.
        let known = self
            .run
            .plan
            .backup
            .as_ref()
            .map_or(&[][..], |backup| &backup.keys);
        let value = match encryption::split(value) {
            Some((name, _)) if !known.iter().any(|own| own == name) => {
                let kind = if path.starts_with(&key(Kind::Secret, "", "")) {
                    Kind::Secret
                } else {
                    Kind::ConfigMap
                };
                self.done
                    .plain
                    .push(stored::object(path, value, self.keys)?.meta().target(kind));
                self.keys.open(path, value)?
            }
            _ => value.clone(),
        };
        self.done.kept +=
            usize::from(self.data.values.insert(path.into(), value.clone()) != Some(value));
        Ok(())
    }

    fn keep_all(&mut self, today: &Data, prefix: &str) -> Parsed<()> {
        let paths = BTreeSet::from_iter(
            self.data
                .under(prefix)
                .chain(today.under(prefix))
                .map(|(path, _)| path.clone()),
        );
        paths.iter().try_for_each(|path| self.keep(today, path))
    }

    /// A Node is rewound, unless it is another installation's, or was cordoned or uncordoned since.
    fn keep_nodes(&mut self, today: &Data) -> Parsed<()> {
        let (then, now) = (
            self.objects(Kind::Node, "")?,
            today.objects(&key(Kind::Node, "", ""), self.keys)?,
        );
        for (path, node) in &now {
            let same = |field| {
                then.get(path)
                    .is_some_and(|earlier| earlier.at(field) == node.at(field))
            };
            if ![
                "/metadata/uid",
                "/status/nodeInfo/machineID",
                "/spec/unschedulable",
            ]
            .into_iter()
            .all(same)
            {
                self.keep(today, path)?;
            }
        }
        // A Node that was only deleted by mistake comes back.
        for (path, node) in then.iter().filter(|(path, _)| !now.contains_key(*path)) {
            let meta = node.meta();
            let has_gone = |path: String| !self.data.values.contains_key(&path);
            let is_retired = machine_api::machine_of(&meta)
                .is_some_and(|machine| has_gone(beside_hosts(Kind::Machine, machine.as_str())));
            if is_retired
                || !has_gone(beside_hosts(
                    Kind::ConfigMap,
                    &format!("replace-node-out-{}", meta.name),
                ))
            {
                self.delete(path);
            }
        }
        Ok(())
    }

    /// Gives false if the cluster has lost all its hosts, which is then what the restore is to undo.
    fn keep_today(&mut self, today: &Data) -> Parsed<bool> {
        use Kind::*;
        let (then, now) = (
            self.objects(BareMetalHost, HOSTS_NAMESPACE)?,
            today.objects(&beside_hosts(BareMetalHost, ""), self.keys)?,
        );
        let keeps_hosts = then.is_empty() || !now.is_empty();
        let mut prefixes = vec![
            stored::own_prefix(ConfigMap),
            stored::own_prefix(Secret),
            key(NodeReplacement, "", ""),
            key(NodeHealthCheck, "", ""),
        ];
        if keeps_hosts {
            prefixes.extend(stored::metal3_prefixes());
            prefixes.extend(
                [Machine, MachineSet, MachineAutoscaler, MachineHealthCheck]
                    .map(|kind| beside_hosts(kind, "")),
            );
            BTreeSet::from_iter(secrets_of(&then).chain(secrets_of(&now)))
                .iter()
                .try_for_each(|path| self.keep(today, path))?;
        }
        prefixes
            .iter()
            .try_for_each(|prefix| self.keep_all(today, prefix))?;
        self.keep_nodes(today).map(|()| keeps_hosts)
    }

    fn patch(&mut self, path: &str, raw: &mut Value, change: &Value) {
        patch::merge(raw, change);
        self.data.values.insert(path.into(), raw.to_string().into());
    }

    /// Nothing says what these hosts' servers do today, so Metal3 may not touch them, and no Machine claim them.
    fn pause_hosts(&mut self) -> Parsed<()> {
        let id = &self.run.plan.run;
        let nodes = self
            .objects(Kind::Node, "")?
            .values()
            .map(kubernetes::node)
            .collect::<Parsed<Vec<_>>>()?;
        for (path, mut raw) in self.objects(Kind::BareMetalHost, HOSTS_NAMESPACE)? {
            let host = metal3::host(&raw)?;
            if host.state == HostState::Unmanaged
                || host
                    .meta
                    .annotation(metal3::PAUSED)
                    .is_some_and(|by| by != pause_reason(id))
            {
                continue;
            }
            let is_installed = matches!(
                host.state,
                HostState::Provisioned | HostState::ExternallyProvisioned
            );
            let node = nodes
                .iter()
                .filter(|_| is_installed && raw.flag("/spec/online") && !host.meta.deleting)
                .find(|node| match &node.machine {
                    Some(machine) => host.consumer.as_deref() == Some(machine.as_str()),
                    None => short(&node.meta.name) == short(&host.meta.name),
                });
            self.done.rewound_hosts.extend(node.and_then(|node| {
                Some(RewoundHost {
                    host: host.name(),
                    node: node.name(),
                    system: node.uuid?,
                })
            }));
            self.patch(
                &path,
                &mut raw,
                &patch::annotate(metal3::PAUSED, pause_reason(id)),
            );
            if host.claimable() {
                let reserve = patch::consumer(&raw, "", Some(&id.placeholder()))?;
                self.patch(&path, &mut raw, &reserve);
            }
        }
        Ok(())
    }

    /// A rollout stalls on the Node of a master that no longer exists, and OVN-Kubernetes gives no
    /// pod network to a new system under the Node of the old one.
    fn match_masters(&mut self) -> Parsed<()> {
        let plan = &self.run.plan;
        let nodes = self.objects(Kind::Node, "")?;
        for (path, raw) in &nodes {
            let node = kubernetes::node(raw)?;
            let is_other_system = |id: &String| id != raw.text("/status/nodeInfo/machineID");
            match plan
                .masters
                .iter()
                .find(|master| master.name == node.name())
            {
                Some(master)
                    if master.machine_id.as_ref().is_some_and(is_other_system)
                        && !self.run.dead().contains(&master.name) =>
                {
                    self.done.reinstalled.push(node.name());
                    self.delete(path);
                }
                // The open run's own Nodes are in no list of masters.
                None if node.role.runs_etcd()
                    && (plan.known.open_run.is_none() || !plan.known.keeps_servers) =>
                {
                    self.delete(path)
                }
                Some(_) | None => {}
            }
        }
        let has_node = |name: &NodeName| nodes.contains_key(&key(Kind::Node, "", name.as_str()));
        for name in plan
            .masters
            .iter()
            .map(|master| &master.name)
            .filter(|name| !has_node(name) && !self.run.dead().contains(name))
        {
            // The etcd operator adds no member without its Machine, which only today's data has.
            match plan.known.keeps_servers || plan.survivor.as_ref() == Some(name) {
                true => self.done.reinstalled.push(name.clone()),
                false => self.done.unknown.push(name.clone()),
            }
        }
        Ok(())
    }

    fn detach_dead(&mut self) -> Parsed<()> {
        let mut raw = self.objects(Kind::BareMetalHost, HOSTS_NAMESPACE)?;
        let hosts = raw.values().map(metal3::host).collect::<Parsed<Vec<_>>>()?;
        let dead = self
            .run
            .plan
            .masters
            .iter()
            .filter(|master| self.run.dead().contains(&master.name));
        for host in dead
            .filter_map(|master| master.host(&hosts))
            .filter(|host| host.state != HostState::Unmanaged && !metal3::stays_detached(host))
        {
            let path = beside_hosts(Kind::BareMetalHost, &host.meta.name);
            let Some(raw) = raw.get_mut(&path) else {
                continue;
            };
            self.patch(&path, raw, &patch::detach());
            // In any other state, Metal3 ignores that it is detached.
            if !host.state.can_detach() {
                self.patch(
                    &path,
                    raw,
                    &patch::annotate(metal3::PAUSED, pause_reason(&self.run.plan.run)),
                );
            }
        }
        Ok(())
    }

    /// `earlier` is a recovery that this one ends. Its pauses become this one's.
    fn pause_checks(&mut self, earlier: Option<&RunId>) -> Parsed<()> {
        let id = &self.run.plan.run;
        for (kind, namespace) in [
            (Kind::MachineHealthCheck, HOSTS_NAMESPACE),
            (Kind::NodeHealthCheck, ""),
        ] {
            let view = if kind == Kind::NodeHealthCheck {
                remediation::node_health_check
            } else {
                machine_api::machine_health_check
            };
            for (path, mut raw) in self.objects(kind, namespace)? {
                let hold = Hold::new(raw.meta().target(kind), Change::Paused);
                if let Some(earlier) = earlier.filter(|earlier| {
                    view(&raw).is_ok_and(|check| check.paused_by.contains(&pause_reason(earlier)))
                }) {
                    let release = patch::release(&hold, &raw, earlier)?;
                    self.patch(&path, &mut raw, &release);
                }
                let check = view(&raw)?;
                if check.needs_pause(&pause_reason(id))
                    || check.paused_by.contains(&pause_reason(id))
                {
                    let pause = patch::take(&hold, &raw, id)?;
                    self.patch(&path, &mut raw, &pause);
                    self.done.paused_checks.push(hold.target);
                }
            }
        }
        Ok(())
    }

    /// Changes `self.data`. Doing it a second time changes nothing more.
    pub fn apply(&mut self, today: Option<&Data>, earlier: Option<&RunId>) -> Parsed<Rewritten> {
        if self.run.plan.backup.is_some() {
            if !today.map_or(Ok(false), |today| self.keep_today(today))? {
                self.pause_hosts()?;
            }
            self.match_masters()?;
        }
        self.detach_dead()?;
        self.pause_checks(earlier)?;
        Ok(self.done.clone())
    }
}

/// The writes that make `after` of `before`. A key with no value is deleted.
pub fn changes(before: &Data, after: &Data) -> BTreeMap<String, Option<Vec<u8>>> {
    let paths = before.values.keys().chain(after.values.keys());
    paths
        .filter(|path| before.values.get(*path) != after.values.get(*path))
        .map(|path| (path.clone(), after.values.get(path).cloned()))
        .collect()
}
