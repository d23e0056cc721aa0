//! Carries out one permitted action. Whether it worked is for the next observation to say.

mod from_iso;
mod on_hub;
mod on_node;

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::fault::Fault;
use super::hook;
use super::iso_server::IsoServer;
use super::old_server::{OldServer, staged};
use super::options::Options;
use crate::adapter::bmc::{BmcError, Reset};
use crate::adapter::etcd::EtcdAccess;
use crate::adapter::{ApiError, Cluster};
use crate::domain::ceph::rook;
use crate::domain::host::replacement::{self, staged_secrets};
use crate::domain::hub::commits;
use crate::domain::iso::linking;
use crate::domain::objects::kubernetes::{OUT_OF_SERVICE, secret_login};
use crate::domain::objects::patch::{self, Patch};
use crate::domain::objects::{HOSTS_NAMESPACE, Raw};
use crate::domain::pool::{cluster_api, owners};
use crate::domain::{pacemaker, storage};
use crate::journal::Store;
use crate::model::Change;
use crate::model::{
    Action, Code, Credentials, Done, Finding, Kind, Labels, Node, NodeName, Note, RESUME,
    Situation, Target, all_of, named, some_of,
};
use crate::run::permit::Permit;

const PODS_AT_ONCE: usize = 32;

pub struct Executor<'a> {
    pub cluster: &'a Cluster,
    pub etcd: &'a EtcdAccess,
    pub old_server: Option<&'a OldServer>,
    pub iso_server: Option<&'a IsoServer>,
    pub credentials: &'a Credentials,
    pub options: &'a Options,
}

fn node<'a>(s: Situation<'a>, name: &NodeName) -> Result<&'a Node, Fault> {
    named(s.facts.nodes.all()?, name.as_str())
        .ok_or_else(|| Fault::Transient(format!("there is no Node {name}")))
}

impl Executor<'_> {
    async fn edit(&self, target: &Target, edit: impl Fn(&Value) -> Patch) -> Result<(), Fault> {
        Ok(self.cluster.edit(target, None, edit).await.map(drop)?)
    }

    /// For a patch that does not depend on how the object stands.
    async fn set(&self, target: &Target, patch: Value) -> Result<(), Fault> {
        self.edit(target, |_| Ok(patch.clone())).await
    }

    async fn create(&self, kind: Kind, manifest: &Option<Value>) -> Result<(), Fault> {
        let missing = || {
            Fault::Refused(
                Code::PlanInvalid,
                format!("the plan has no {kind} manifest"),
            )
        };
        Ok(self
            .cluster
            .create(kind, manifest.as_ref().ok_or_else(missing)?)
            .await
            .map(drop)?)
    }

    async fn write_secret(&self, existing: &Option<Target>, secret: Value) -> Result<(), Fault> {
        match existing {
            Some(target) => self.set(target, secret).await,
            None => self.create(Kind::Secret, &Some(secret)).await,
        }
    }

    async fn each_pod<'t, F>(
        &self,
        pods: &'t [Target],
        call: impl Fn(&'t Target) -> F,
    ) -> Result<(), Fault>
    where
        F: Future<Output = Result<(), ApiError>>,
    {
        let calls: Vec<_> = pods.iter().map(call).collect();
        let results: Vec<_> = stream::iter(calls).buffered(PODS_AT_ONCE).collect().await;
        let is_final = results
            .iter()
            .any(|result| result.as_ref().is_err_and(ApiError::is_final));
        let mut failures: Vec<(String, Vec<&Target>)> = Vec::new();
        for (pod, why) in pods
            .iter()
            .zip(results)
            .filter_map(|(pod, r)| Some((pod, r.err()?.to_string())))
        {
            match failures.iter_mut().find(|(known, _)| *known == why) {
                Some((_, same)) => same.push(pod),
                None => failures.push((why, vec![pod])),
            }
        }
        let why = all_of(
            failures
                .iter()
                .map(|(why, pods)| format!("{why} ({})", some_of(pods))),
        );
        match failures[..] {
            [] => Ok(()),
            _ if is_final => Err(Fault::Rejected(why)),
            _ => Err(Fault::Transient(why)),
        }
    }

    async fn reset(&self, s: Situation<'_>, reset: Reset) -> Result<(), Fault> {
        let old = self
            .old_server
            .ok_or_else(|| Fault::Transient("there is no BMC to ask".into()))?;
        let asked = old
            .bmc
            .reset(s.facts.server.present("the old server")?, reset)
            .await;
        asked.map_err(|error| match error {
            _ if error.is_refusal() => Fault::Final(old.refused(&error)),
            BmcError::Status { code: 405, .. } => Fault::Final(Finding {
                next: advice![
                    "Change the power on the BMC's own pages, then run ",
                    RESUME,
                    "."
                ],
                ..error.finding(&old.server.bmc)
            }),
            _ => Fault::Transient(format!("the BMC {error}")),
        })
    }

    async fn create_host(&self, s: Situation<'_>, index: usize) -> Result<(), Fault> {
        let wanted = s
            .group()?
            .hosts
            .get(index)
            .ok_or_else(|| Fault::Transient("the plan has no such host".into()))?;
        let secrets = staged_secrets(self.credentials, &wanted.name);
        let flags = "`abort --forget` instead, and add it again";
        for secret in staged(secrets, &format!("the login of {}", wanted.name), flags)? {
            let meta = secret.meta();
            match self
                .cluster
                .get(Kind::Secret, &meta.namespace, &meta.name)
                .await?
            {
                None => drop(self.cluster.create(Kind::Secret, &secret).await?),
                Some(existing) if existing.meta().made_by(&s.plan().run) => {}
                Some(_) => {
                    let evidence = format!("Secret {} exists, and is not this run's.", meta.name);
                    let next = advice!["If nothing uses it, delete it and run ", RESUME, "."];
                    return Err(Finding::blocker(Code::NameTaken, evidence, next).into());
                }
            }
        }
        self.create(Kind::BareMetalHost, &wanted.manifest).await
    }

    pub async fn perform(&self, permit: &Permit, s: Situation<'_>) -> Result<Option<Note>, Fault> {
        let (cluster, plan) = (self.cluster, s.plan());
        let run = &plan.run;
        use Action::*;
        match permit.action() {
            Backup(on) => return self.backup(s, on).await.map(Some),
            ReadNetwork(on) => return self.on_node(s, on, false).await.map(Some),
            StopEtcd(on) => return self.on_node(s, on, true).await.map(Some),
            Take(hold) | Release(hold) if hold.change == Change::Inserted => {
                self.at_new_server(permit.action(), s).await?
            }
            BootIso | StopNewServer | GoAhead(_) | BootDisk => {
                self.at_new_server(permit.action(), s).await?
            }
            KeepOff(host) => self.set(host, commits::offline()).await?,
            CreateOnHub(kind) => self.create_on_hub(s, *kind).await?,
            ChangeInstance(change) => self.change_instance(s, *change).await?,
            WriteCommit(change) => return self.write_commit(s, *change).map(Some),
            DescribeHost(host) => self.describe_host(s, host).await?,
            CreateLinkedMachine(host) => {
                let manifest = s.successor()?.machine_manifest.clone();
                self.create(
                    Kind::Machine,
                    &manifest.map(|own| linking::with_provider_id(own, host)),
                )
                .await?
            }
            StoreServer => {
                return self
                    .store_server(s)
                    .await
                    .map(|()| Some(Note::Done(Done::ServerStored)));
            }
            Take(hold) => {
                self.edit(&hold.target, |raw| patch::take(hold, raw, run))
                    .await?
            }
            Release(hold) => {
                self.edit(&hold.target, |raw| patch::release(hold, raw, run))
                    .await?
            }
            Evict(pods) => {
                let grace = s
                    .old()?
                    .drain
                    .as_ref()
                    .and_then(|options| options.grace_period);
                self.each_pod(pods, |pod| cluster.evict(pod, grace)).await?;
            }
            ForceDelete(pods) => {
                self.each_pod(pods, |pod| cluster.delete(pod, Some(0)))
                    .await?
            }
            MoveLeader { from, to } => self
                .etcd
                .move_leader(node(s, from)?, *to)
                .await
                .map_err(Fault::Transient)?,
            RemoveMember { id, via } => self
                .etcd
                .remove(node(s, via)?, *id)
                .await
                .map_err(Fault::Transient)?,
            PowerOff | ShutDown { forced: true } => self.reset(s, Reset::ForceOff).await?,
            ShutDown { forced: false } => self.reset(s, Reset::GracefulShutdown).await?,
            PowerOn => self.reset(s, Reset::On).await?,
            Reboot { on } => {
                self.reset(s, if *on { Reset::On } else { Reset::ForceOff })
                    .await?;
                return Ok(Some(Note::Done(Done::Reboot {
                    on: *on,
                    at: cluster.now(),
                })));
            }
            SaveRecord => {
                Store(cluster.clone())
                    .keep(plan, (s.old()?, s.kept()?), self.credentials)
                    .await?
            }
            Forget(record) => Store(cluster.clone()).forget(record).await?,
            GrowSet(set) => {
                let to = s.owning_set()?.replicas;
                self.edit(set, |raw| patch::replicas(raw, to.saturating_sub(1), to))
                    .await?
            }
            AdoptMachine(machine) => self.edit(machine, |raw| patch::adopt(raw, run)).await?,
            LiftOutOfService(node) => {
                self.edit(node, |raw| Ok(patch::without_taint(raw, OUT_OF_SERVICE)))
                    .await?
            }
            DeleteEtcdSecret(target)
            | DeleteOld(target)
            | DiscardHost(target)
            | DeleteOwn(target)
            | DeleteOnHub(target)
            | DeleteMachine(target) => {
                cluster.delete(target, None).await?;
            }
            ForceRedeployment { operator, .. } => {
                let reason = &s.etcd_plan()?.reason;
                self.set(operator, patch::force_redeployment(reason))
                    .await?;
            }
            DisableCleaning(host) => self.set(host, patch::disable_cleaning()).await?,
            ClearDetachOptions(host) | Detach(host) => self.set(host, patch::detach()).await?,

            WriteBmcSecret(existing) => {
                let login = self.credentials.new.as_ref();
                let login = staged(
                    login,
                    "the new BMC's login",
                    "--bmc-username and --bmc-password-file",
                )?;
                let secret = replacement::bmc_secret(plan, s.successor()?, login);
                self.write_secret(existing, secret).await?;
            }
            WriteNetworkSecret(existing) => {
                let nmstate = self.credentials.network.as_ref();
                let nmstate = staged(nmstate, "the network data", "--network-data FILE")?;
                let secret = replacement::network_secret(plan, s.successor()?, nmstate);
                self.write_secret(existing, secret).await?;
            }
            WriteMetaDataSecret(existing) => {
                let (new, text) = (s.successor()?, self.credentials.meta_data.as_ref());
                let secret = text.and_then(|text| replacement::meta_data_secret(plan, new, text));
                let secret = staged(secret, "the host's metaData", "--amend --with HOST")?;
                self.write_secret(existing, secret).await?;
            }
            WriteFencingSecret { existing, login } => {
                let stored = cluster.get(Kind::Secret, HOSTS_NAMESPACE, login).await?;
                let found = stored.and_then(|raw| secret_login(&raw, ""));
                let found = found.ok_or_else(|| {
                    Fault::Refused(
                        Code::CredentialsLost,
                        format!("Secret {login} has no login"),
                    )
                })?;
                self.write_secret(
                    existing,
                    pacemaker::manifest::fencing_secret(plan, s.successor()?, &found),
                )
                .await?;
            }
            CreateHost | CreateUnmanagedHost => {
                self.create(Kind::BareMetalHost, &s.successor()?.host_manifest)
                    .await?
            }
            CreateMachine => {
                self.create(Kind::Machine, &s.successor()?.machine_manifest)
                    .await?
            }
            ConfigureHost(host) => {
                let new = s.successor()?;
                self.edit(host, |raw| patch::configure_host(raw, new))
                    .await?;
            }
            AssignHost { host, machine } => {
                let placeholder = s.successor()?.reservation.as_deref().unwrap_or_default();
                self.edit(host, |raw| {
                    patch::consumer(raw, placeholder, Some(machine.as_str()))
                })
                .await?;
            }
            Deploy(host) => {
                let new = s.successor()?;
                self.edit(host, |raw| {
                    patch::if_unclaimed(raw, new.reservation.as_deref(), patch::deploy(new))
                })
                .await?;
            }
            Approve(csr) => drop(
                cluster
                    .edit(csr, Some("approval"), |raw| patch::approve(raw, run))
                    .await?,
            ),
            Decorate(target) => {
                let (new, is_node) = (s.successor()?, target.kind == Kind::Node);
                let (due, none) = (s.labels_due()?, Labels::new());
                let (labels, taints) = if is_node {
                    (due.unwrap_or(&none), &new.taints[..])
                } else {
                    new.machine_decoration()
                };
                self.edit(target, |raw| {
                    let mut patch = patch::decorate(target.kind, raw, labels, taints);
                    if is_node && !new.annotations.is_empty() {
                        patch["metadata"]["annotations"] = json!(new.annotations);
                    }
                    Ok(patch)
                })
                .await?;
                return Ok((is_node && due.is_some()).then(|| Note::Decorated(target.uid.clone())));
            }

            Hook(phase, node) => {
                hook::call(self.options, plan, *phase, node.as_deref()).await?;
                return Ok(Some(Note::Done(Done::Hook(*phase, node.clone()))));
            }

            Cordon(node) => {
                self.set(node, json!({"spec": {"unschedulable": true}}))
                    .await?
            }
            Quarantine(host) => {
                self.edit(host, |raw| cluster_api::quarantine(host.kind, raw))
                    .await?
            }
            MarkForDeletion(machine) | MarkInPool(machine) => {
                let mark = match machine.kind {
                    Kind::Machine => patch::mark_for_deletion(),
                    _ => patch::annotate(cluster_api::DELETE_MARK, "true"),
                };
                self.set(machine, mark).await?
            }
            Unmark(target) => {
                self.edit(target, |raw| Ok(cluster_api::unmark(target.kind, raw)))
                    .await?
            }
            Remediate(machine) => {
                self.set(machine, patch::annotate(cluster_api::REMEDIATE, "true"))
                    .await?
            }
            Shrink { owner, entry } | Grow { owner, entry } => {
                let group = s.group()?;
                self.edit(owner, |raw| {
                    owners::resize(owner.kind, raw, entry.as_deref(), group.from, group.to)
                })
                .await?;
            }

            CreatePoolHost(index) => self.create_host(s, *index).await?,
            ConfigurePoolHost(index, host) => {
                if let Some((wanted, Some(root))) = s
                    .group()?
                    .hosts
                    .get(*index)
                    .map(|wanted| (wanted, &wanted.root))
                {
                    let placeholder = s.plan().run.placeholder();
                    self.edit(host, |raw| {
                        patch::if_unclaimed(
                            raw,
                            Some(&placeholder),
                            patch::root_and_labels(raw, root, &wanted.labels),
                        )
                    })
                    .await?;
                }
            }
            Relink(link) => {
                return self
                    .relink(s, link)
                    .await
                    .map(|done| Some(Note::Done(done)));
            }
            SelectNewNode(target) => {
                let (old, new) = (
                    plan.storage().map_or("", |storage| &storage.hostname),
                    plan.new_name().map_or(plan.subject(), NodeName::as_str),
                );
                self.edit(target, |raw| {
                    Ok(storage::parse::swap_hostname(raw, old, new))
                })
                .await?
            }
            PurgeOsds(ids) => {
                let (template, namespace) = (
                    s.facts.rebuild.present("the template")?.template.as_ref(),
                    plan.storage_namespace().unwrap_or_default(),
                );
                self.create(
                    Kind::Job,
                    &template.map(|template| rook::removal_job(template, namespace, ids, run)),
                )
                .await?
            }
            DeleteRemovalJob(job) => cluster.delete(job, None).await?,
            DeleteVolume(volume) => {
                self.edit(volume, |raw| {
                    Ok(storage::parse::without_link_finalizer(raw))
                })
                .await?;
                cluster.delete(volume, None).await?
            }
            CreateSet => {
                self.create(Kind::MachineSet, &s.group()?.set_manifest)
                    .await?
            }
            DecorateArrival(node) => {
                let (labels, taints) = match plan.hosted() {
                    Some(own) => (&own.labels, &own.taints),
                    None => s.group().map(|own| (&own.labels, &own.taints))?,
                };
                self.edit(node, |raw| {
                    Ok(patch::decorate(node.kind, raw, labels, taints))
                })
                .await?;
            }
        }
        Ok(None)
    }
}
