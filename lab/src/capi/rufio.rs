//! Tinkerbell's BMC records, and the Jobs that power a server off (tinkerbell/rufio, `controller/`).

use crate::{
    api::{self, Kind, kind},
    bmc, delay,
    object::{Object, controller_reference, encode, now},
    options::Protocol,
    power,
    server::Server,
    world::Lab,
};
use anyhow::{Context, Result};
use serde_json::{Value, json};
use std::sync::Arc;

pub const BMC: Kind = kind("bmc.tinkerbell.org/v1alpha1", "Machine", "machines");
pub const JOB: Kind = kind("bmc.tinkerbell.org/v1alpha1", "Job", "jobs");

/// The provider option that leads to a server's BMC, and its port.
fn provider(server: &Server) -> (&'static str, u16) {
    match server.protocol {
        Protocol::Redfish => ("redfish", bmc::PORT),
        Protocol::Ipmi => ("ipmitool", bmc::ipmi::PORT),
    }
}

/// eks-anywhere, `pkg/providers/tinkerbell/hardware/catalogue_{bmc,secret}.go`. `port` is the
/// CRD's default, which Rufio does not use.
pub fn records(server: &Server, namespace: &str, name: &str) -> [(Kind, Value); 2] {
    let (login, (provider, port)) = (format!("{name}-auth"), provider(server));
    let secret = json!({
        "metadata": {"labels": {"clusterctl.cluster.x-k8s.io/move": "true"}}, "type": "kubernetes.io/basic-auth",
        "data": {"username": encode(bmc::username(server)), "password": encode(&server.state().bmc.password)},
    });
    let record = json!({"spec": {"connection": {
        "host": server.bmc_ip, "port": 623, "insecureTLS": true,
        "authSecretRef": {"name": login, "namespace": namespace}, "providerOptions": {provider: {"port": port}},
    }}});
    [
        (api::SECRET, api::SECRET.object(namespace, &login, secret)),
        (BMC, BMC.object(namespace, name, record)),
    ]
}

/// Says whether the power is off. A Job that has failed is not made again until someone deletes
/// it (cluster-api-provider-tinkerbell, `controller/machine/bmc.go`).
pub async fn power_off(lab: Lab, machine: &Value, record: &str) -> Result<bool> {
    let (namespace, name) = (machine.namespace(), format!("{}-poweroff", machine.name()));
    if let Some(job) = lab.management().store.get(JOB, namespace, &name) {
        return Ok(job.is("Completed"));
    }
    let body = json!({
        "metadata": {"ownerReferences": [controller_reference(machine)]},
        "spec": {"machineRef": {"name": record, "namespace": namespace}, "tasks": [{"powerAction": "off"}]},
    });
    let job = JOB.object(namespace, &name, body);
    lab.management().create(JOB, &job).await?;
    Ok(false)
}

/// Only a Job that powers off is played. One whose record or Secret is missing waits for it.
pub async fn reconcile(lab: Lab, job: Arc<Value>) -> Result<()> {
    if job.is("Completed")
        || job.is("Failed")
        || *job.at("spec.tasks") != json!([{"powerAction": "off"}])
    {
        return Ok(());
    }
    let find = |kind: Kind, named: &Value| {
        let store = &lab.management().store;
        let found = store.get(kind, named.text("namespace"), named.text("name"));
        found.with_context(|| format!("no {} is called {}", kind.name, named["name"]))
    };
    let record = find(BMC, job.at("spec.machineRef"))?;
    let connection = record.at("spec.connection");
    let login = find(api::SECRET, &connection["authSecretRef"])?;
    let started = now();
    delay::play(lab, "power", record.name(), 500).await;
    let answers = |server: &&Server| {
        let ((provider, port), bmc) = (provider(server), &server.state().bmc);
        server.bmc_ip.to_string() == connection.text("host")
            && connection["providerOptions"][provider]["port"] == port
            && !bmc.down
            && login.secret("password") == bmc.password
    };
    let server = lab.servers.iter().find(answers);
    let server = server.filter(|server| login.secret("username") == bmc::username(server));
    let mut status = json!({"startTime": started});
    let outcome = if let Some(server) = server {
        power::off(lab, server, "Tinkerbell");
        status["completionTime"] = json!(now());
        json!({"type": "Completed", "status": "True"})
    } else {
        let message = format!("task {}/{}-task-0 failed", job.namespace(), job.name());
        json!({"type": "Failed", "status": "True", "message": message})
    };
    status["conditions"] = json!([{"type": "Running", "status": "True"}, outcome]);
    lab.management()
        .set_status(JOB, &job, status)
        .await
        .map(drop)
}
