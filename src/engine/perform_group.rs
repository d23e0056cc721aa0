//! Carries out the actions on pools, and calls hooks.

use std::process::Stdio;

use serde_json::json;

use crate::adapter::api_error::ApiError;
use crate::engine::perform::{Executor, Fault, credentials_lost};
use crate::manifest::replacement::staged_secrets;
use crate::model::finding::{Code, Finding};
use crate::model::group::{GroupAction, Phase};
use crate::model::note::Note;
use crate::model::plan::Step;
use crate::model::situation::Situation;
use crate::model::target::Kind;
use crate::platform::json::Raw;
use crate::platform::{cluster_api, patch};

impl Executor<'_> {
    /// The program comes from this process's own flags. One that only the journal names is never
    /// run, since whoever can write a ConfigMap would then run code on this machine.
    async fn hook(
        &self,
        s: Situation<'_>,
        phase: Phase,
        node: Option<&str>,
    ) -> Result<(), Finding> {
        let (plan, flag) = (s.plan(), format!("--{}-hook", phase.as_str()));
        let Some(program) = self.options.hooks.program(phase) else {
            let evidence = format!(
                "The run was started with {flag} {}.",
                plan.hooks.program(phase).unwrap_or_default()
            );
            return Err(Finding::blocker(
                Code::HookFailed,
                evidence,
                format!("Give {flag} to `replace-node resume` too; `true` skips it."),
            ));
        };
        let old = plan.old.as_ref().filter(|_| node.is_some());
        let addresses: Vec<_> = old
            .iter()
            .flat_map(|old| &old.addresses)
            .map(ToString::to_string)
            .collect();
        let new = plan
            .new
            .as_ref()
            .filter(|_| node.is_some())
            .map(|new| new.name.as_str());
        let mut command = tokio::process::Command::new(program);
        command.envs([
            ("REPLACE_NODE_HOOK", phase.as_str()),
            (
                "REPLACE_NODE_SCOPE",
                if node.is_some() { "node" } else { "run" },
            ),
            ("REPLACE_NODE_JOB", plan.job.as_str()),
            (
                "REPLACE_NODE_RUN",
                plan.parent.as_ref().unwrap_or(&plan.run).as_str(),
            ),
            ("REPLACE_NODE_CLUSTER", &plan.cluster.name),
            ("REPLACE_NODE_NODE", node.unwrap_or_default()),
            ("REPLACE_NODE_NEW_NODE", new.unwrap_or_default()),
            ("REPLACE_NODE_ADDRESSES", &addresses.join(" ")),
            (
                "REPLACE_NODE_PROVIDER_ID",
                old.map_or("", |old| &old.provider_id),
            ),
        ]);
        command
            .env_remove("BMC_PASSWORD")
            .env_remove("OLD_BMC_PASSWORD");
        // Our stdout is for results.
        let status = command
            .stdin(Stdio::null())
            .stdout(std::io::stderr())
            .kill_on_drop(true)
            .status();
        let why = match tokio::time::timeout(
            self.options.timeout.unwrap_or(Step::BeforeHook.deadline()),
            status,
        )
        .await
        {
            Ok(Ok(status)) if status.success() => return Ok(()),
            Ok(Ok(status)) => format!("ended with {status}"),
            Ok(Err(error)) => format!("could not be started: {error}"),
            Err(_) => "did not end in time".into(),
        };
        Err(Finding::blocker(
            Code::HookFailed,
            format!("The hook {program} {why}."),
            "Mend it and run `replace-node resume`, which calls it again.",
        ))
    }

    async fn create_host(&self, s: Situation<'_>, index: usize) -> Result<(), Fault> {
        let wanted = s
            .group()?
            .hosts
            .get(index)
            .ok_or_else(|| Fault::Transient("the plan has no such host".into()))?;
        let secrets = staged_secrets(self.credentials, &wanted.name);
        let lost = || {
            Fault::Final(credentials_lost(
                &format!("the login of {}", wanted.name),
                "`abort --forget` instead, and add it again",
            ))
        };
        for secret in secrets.ok_or_else(lost)? {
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
                    return Err(Fault::Final(Finding::blocker(
                        Code::NameTaken,
                        evidence,
                        "If nothing uses it, delete it and run `replace-node resume`.",
                    )));
                }
            }
        }
        self.create(Kind::BareMetalHost, &wanted.manifest).await
    }

    pub(super) async fn perform_group(
        &self,
        action: &GroupAction,
        s: Situation<'_>,
    ) -> Result<Option<Note>, Fault> {
        let annotate = |key: &str| Ok(json!({"metadata": {"annotations": {key: "true"}}}));
        match action {
            GroupAction::Hook(phase, node) => {
                self.hook(s, *phase, node.as_deref())
                    .await
                    .map_err(Fault::Final)?;
                return Ok(Some(Note::Done(action.to_string())));
            }
            GroupAction::WorkThrough => {
                return Err(ApiError::Rejected("only a driver can run a batch".into()).into());
            }
            GroupAction::Cordon(node) => {
                self.edit(node, |_| Ok(json!({"spec": {"unschedulable": true}})))
                    .await?
            }
            GroupAction::Quarantine(host) => {
                self.edit(host, |raw| cluster_api::quarantine(host.kind, raw))
                    .await?
            }
            GroupAction::Mark(machine) if machine.kind == Kind::Machine => {
                self.edit(machine, |_| Ok(patch::mark_for_deletion()))
                    .await?
            }
            GroupAction::Mark(machine) => {
                self.edit(machine, |_| annotate(cluster_api::DELETE_MARK))
                    .await?
            }
            GroupAction::Unmark(target) => {
                self.edit(target, |_| Ok(cluster_api::unmark(target.kind)))
                    .await?
            }
            GroupAction::Remediate(machine) => {
                self.edit(machine, |_| annotate(cluster_api::REMEDIATE))
                    .await?
            }
            GroupAction::Shrink { owner, entry } | GroupAction::Grow { owner, entry } => {
                let group = s.group()?;
                self.edit(owner, |raw| {
                    cluster_api::resize(owner.kind, raw, entry.as_deref(), group.from, group.to)
                })
                .await?;
            }
            GroupAction::DeleteMachine(machine) => self.cluster.delete(machine, None).await?,
            GroupAction::CreateHost(index) => self.create_host(s, *index).await?,
            GroupAction::ConfigureHost(index, host) => {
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
            GroupAction::CreateSet => {
                self.create(Kind::MachineSet, &s.group()?.set_manifest)
                    .await?
            }
            GroupAction::Decorate(node) => {
                let group = s.group()?;
                self.edit(node, |raw| {
                    Ok(patch::decorate(
                        node.kind,
                        raw,
                        &group.labels,
                        &group.taints,
                    ))
                })
                .await?;
            }
        }
        Ok(None)
    }
}
