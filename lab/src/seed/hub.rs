//! A hub that has installed the lab's cluster, and what its Git repository holds.

use super::agents::{self, PULL_SECRET, put, put_as, put_status};
use crate::{
    api::{self, Kind},
    bmc,
    hub::{
        CLUSTER, argo, instance,
        kinds::{APPLICATION, DEPLOYMENT, INFRA_ENV, INSTALL, INSTANCE, MANAGED},
        templates::{self, OWNED_BY, WAVE},
    },
    object::{Object, condition, set_condition, unset},
    options::{Git, Platform},
    server::Server,
    world::Lab,
};
use anyhow::{Context, Result};
use futures::future::try_join_all;
use serde_json::{Value, json};
use std::fs;

const GITOPS: &str = "openshift-gitops";

fn installed(lab: Lab) -> impl Iterator<Item = &'static Server> {
    lab.servers.iter().filter(|server| server.pool.is_some())
}

fn cluster_instance(lab: Lab) -> Result<Value> {
    let refs = |name| json!([{"name": name, "namespace": "open-cluster-management"}]);
    let entry = |server: &Server| {
        let mut entry = json!({
            "hostName": server.node, "role": server.pool, "bmcAddress": bmc::address(server),
            "bmcCredentialsName": {"name": agents::login_name(server)}, "bootMACAddress": server.board().macs[0],
            "bootMode": agents::boot_mode(server), "rootDeviceHints": agents::hints(),
            "automatedCleaningMode": "disabled", "nodeNetwork": agents::node_network(lab, server)?,
            "templateRefs": refs("ai-node-templates-v1"),
        });
        if server.architecture().0 != "x86_64" {
            entry["cpuArchitecture"] = json!(server.architecture().0);
        }
        Ok(entry)
    };
    let [a, b, c, _] = lab.ip.octets();
    let spec = json!({
        "clusterName": CLUSTER, "baseDomain": "example.test", "pullSecretRef": {"name": PULL_SECRET},
        "clusterImageSetNameRef": format!("openshift-{}", lab.options.release()),
        "clusterType": if lab.options.arbiter { "HighlyAvailableArbiter" } else { "HighlyAvailable" },
        "platformType": if lab.options.platform == Platform::None { "None" } else { "BareMetal" },
        "machineNetwork": [{"cidr": format!("{a}.{b}.{c}.0/24")}], "templateRefs": refs("ai-cluster-templates-v1"),
        "nodes": installed(lab).map(entry).collect::<Result<Vec<_>>>()?,
    });
    Ok(INSTANCE.object(CLUSTER, CLUSTER, json!({"spec": spec})))
}

fn commit(lab: Lab, kind: Kind, object: &Value) -> Result<()> {
    let folder = lab.dir.join(argo::FOLDER);
    fs::create_dir_all(&folder)?;
    let file = format!("{}-{}.yaml", kind.name.to_lowercase(), object.name());
    Ok(fs::write(
        folder.join(file),
        serde_saphyr::to_string(object)?,
    )?)
}

fn holding(kinds: &[&str], reason: &str) -> Value {
    let mut status = json!({});
    for kind in kinds {
        set_condition(&mut status, condition(kind, true, reason, reason));
    }
    status
}

pub async fn objects(lab: Lab) -> Result<()> {
    agents::prepare(lab, &[CLUSTER]).await?;
    let (git, instance) = (lab.options.git(), cluster_instance(lab)?);
    let mut rendered = templates::render(&instance);
    let mut manager = instance::MANAGER;
    if git == Git::Manifests {
        manager = argo::MANAGER;
        for own in &mut rendered {
            let metadata = &mut own.object["metadata"];
            unset(&mut metadata["labels"], OWNED_BY);
            unset(&mut metadata["annotations"], WAVE);
            // Argo CD would put it back each time that Metal3 has acted on it.
            unset(&mut metadata["annotations"], "inspect.metal3.io");
            metadata["annotations"]["argocd.argoproj.io/sync-wave"] = json!(own.wave.to_string());
            commit(lab, own.kind, &own.object)?;
        }
    }
    let stored = try_join_all(
        rendered
            .iter()
            .map(|own| put_as(lab, manager, own.kind, &own.object)),
    )
    .await?;
    let named = |kind: Kind, name: &str| {
        let found = stored
            .iter()
            .find(|own| own["kind"] == kind.name && own.name() == name);
        found.with_context(|| format!("no {} is called {name}", kind.name))
    };
    let node = async |server: &'static Server| {
        agents::adopt(lab, server, named(api::HOST, &server.node)?).await?;
        agents::register(lab, server, named(INFRA_ENV, &server.node)?, |_| ()).await
    };
    try_join_all(installed(lab).map(node)).await?;

    let metadata =
        agents::admin_kubeconfig(lab, CLUSTER, &format!("{CLUSTER}-admin-kubeconfig")).await?;
    let finished = |new: &mut Value| {
        new["spec"]["clusterMetadata"] = metadata.clone();
        match new["kind"] == DEPLOYMENT.name {
            true => new["spec"]["installed"] = json!(true),
            false => {
                new["spec"]["networking"]["userManagedNetworking"] =
                    json!(lab.options.platform == Platform::None)
            }
        }
    };
    let deployment = lab
        .hub
        .edit(DEPLOYMENT, named(DEPLOYMENT, CLUSTER)?, finished)
        .await?;
    let mut status = holding(&["Provisioned"], "Provisioned");
    status["apiURL"] = json!(lab.api.url);
    put_status(lab, DEPLOYMENT, &deployment, status).await?;
    let install = lab
        .hub
        .edit(INSTALL, named(INSTALL, CLUSTER)?, finished)
        .await?;
    let mut status = holding(&["Completed", "Stopped"], "InstallationCompleted");
    status["debugInfo"] = json!({"state": "adding-hosts"});
    put_status(lab, INSTALL, &install, status).await?;
    let labelled =
        |new: &mut Value| new["metadata"]["labels"]["clusterID"] = metadata["clusterID"].clone();
    let managed = lab
        .hub
        .edit(MANAGED, named(MANAGED, CLUSTER)?, labelled)
        .await?;
    let joined = [
        "HubAcceptedManagedCluster",
        "ManagedClusterJoined",
        "ManagedClusterConditionAvailable",
    ];
    put_status(
        lab,
        MANAGED,
        &managed,
        holding(&joined, "ManagedClusterAvailable"),
    )
    .await?;

    if git != Git::Manifests {
        let author = if git == Git::None {
            "kubectl"
        } else {
            argo::MANAGER
        };
        let stored = put_as(lab, author, INSTANCE, &instance).await?;
        let mut status = holding(&["Provisioned"], "Completed");
        status["clusterDeploymentRef"] = json!({"name": CLUSTER});
        put_status(lab, INSTANCE, &stored, status).await?;
    }
    if git == Git::Clusterinstance {
        commit(lab, INSTANCE, &instance)?;
    }
    if git != Git::None {
        application(lab).await?;
    }
    Ok(())
}

/// As in openshift-kni/telco-reference, `telco-ran/configuration/argocd/deployment/clusters-app.yaml`.
async fn application(lab: Lab) -> Result<()> {
    put(lab, api::NAMESPACE, "", GITOPS, json!({})).await?;
    let spec = json!({
        "project": "ztp-app-project",
        "source": {"repoURL": "https://git.example.test/sites.git", "path": "siteconfig", "targetRevision": "main"},
        "destination": {"server": "https://kubernetes.default.svc", "namespace": "clusters-sub"},
        "syncPolicy": {"automated": {"prune": true, "selfHeal": true}, "syncOptions": ["CreateNamespace=true"]},
    });
    put(lab, APPLICATION, GITOPS, "clusters", json!({"spec": spec}))
        .await
        .map(drop)
}
