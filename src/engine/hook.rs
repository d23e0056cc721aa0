//! Calls the programs that an operator gives for what lies outside Kubernetes.

use std::process::Stdio;

use itertools::Itertools;

use super::options::Options;
use crate::model::{Code, Finding, Phase, Plan, RESUME, Step};

/// The program comes from this process's own flags. One that only the journal names is never
/// run, since whoever can write a ConfigMap would then run code on this machine.
pub async fn call(
    options: &Options,
    plan: &Plan,
    phase: Phase,
    node: Option<&str>,
) -> Result<(), Finding> {
    let flag = format!("--{}-hook", phase);
    let Some(program) = options.hooks.program(phase) else {
        let evidence = format!(
            "The run was started with {flag} {}.",
            plan.hooks.program(phase).unwrap_or_default()
        );
        return Err(Finding::blocker(
            Code::HookFailed,
            evidence,
            advice![format!("Give {flag} to "), RESUME, " too; `true` skips it."],
        ));
    };
    let old = plan.old().filter(|_| node.is_some());
    let addresses = old.iter().flat_map(|old| &old.addresses).join(" ");
    let new = plan
        .successor()
        .filter(|_| node.is_some())
        .map(|new| new.name.as_str());
    let mut command = tokio::process::Command::new(program);
    command.envs([
        ("REPLACE_NODE_HOOK", phase.as_str()),
        (
            "REPLACE_NODE_SCOPE",
            if node.is_some() { "node" } else { "run" },
        ),
        ("REPLACE_NODE_JOB", plan.job().as_str()),
        (
            "REPLACE_NODE_RUN",
            plan.parent.as_ref().unwrap_or(&plan.run).as_str(),
        ),
        ("REPLACE_NODE_CLUSTER", &plan.cluster.name),
        ("REPLACE_NODE_NODE", node.unwrap_or_default()),
        ("REPLACE_NODE_NEW_NODE", new.unwrap_or_default()),
        ("REPLACE_NODE_ADDRESSES", &addresses),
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
        options
            .timeout
            .unwrap_or(Step::BeforeHook.declared().deadline),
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
        advice!["Fix it and run ", RESUME, ", which calls it again."],
    ))
}
