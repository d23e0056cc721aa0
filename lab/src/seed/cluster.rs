//! The objects that belong to no single node.

use super::{boot_images, patiently, put, put_status};
use crate::options::Protocol;
use crate::{
    api::{self, Kind},
    etcd::pacemaker,
    kubelet::certificates::BOOTSTRAPPER,
    object::{Object, condition, encode, now, set_condition},
    openshift::{
        images, machine_config, operators, returning, rollout,
        rollout::{OPERANDS, Operand},
        workloads,
    },
    options::{Optional, Platform},
    pki,
    world::{CLUSTER, DOMAIN, Lab, MACHINE_API, OPENSHIFT_ETCD},
};
use anyhow::Result;
use futures::future::try_join_all;
use serde_json::{Value, json};

pub async fn namespaces(lab: Lab) -> Result<()> {
    let privileged = [OPENSHIFT_ETCD, MACHINE_API, machine_config::NAMESPACE];
    let plain = [
        "openshift-etcd-operator",
        "openshift-cluster-machine-approver",
        "openshift-config",
        "openshift-config-managed",
    ];
    let create = |name| {
        let level = if privileged.contains(&name) {
            "privileged"
        } else {
            "baseline"
        };
        put(
            lab,
            api::NAMESPACE,
            "",
            name,
            json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}}),
        )
    };
    try_join_all(privileged.into_iter().chain(plain).map(create))
        .await
        .map(drop)
}

pub async fn seed(lab: Lab) -> Result<()> {
    let objects = [access(), configuration(lab), deployments(lab)].concat();
    let plain = objects.iter().map(|(kind, object)| {
        put(
            lab,
            *kind,
            object.namespace(),
            object.name(),
            object.clone(),
        )
    });
    let operands = OPERANDS
        .iter()
        .map(|operand| operand_resource(lab, operand));
    tokio::try_join!(
        try_join_all(plain),
        try_join_all(operands),
        identity(lab),
        revision_pods(lab)
    )
    .map(drop)
}

/// What the last etcd rollout left on each master.
async fn revision_pods(lab: Lab) -> Result<()> {
    let name = format!("revision-status-{}", rollout::ETCD.first_revision);
    let status = put(lab, api::CONFIG_MAP, OPENSHIFT_ETCD, &name, json!({})).await?;
    for server in lab.founders() {
        let installer = returning::revision_pod("installer", &status, &server.node);
        patiently(|| lab.api.create(api::POD, &installer)).await?;
        lab.memory()
            .returning
            .push(returning::revision_pod("pruner", &status, &server.node));
    }
    Ok(())
}

fn object(kind: Kind, namespace: &str, name: &str, body: Value) -> (Kind, Value) {
    (kind, kind.object(namespace, name, body))
}

fn platform(lab: Lab) -> &'static str {
    match lab.options.platform {
        Platform::Baremetal => "BareMetal",
        Platform::None => "None",
    }
}

pub fn access() -> Vec<(Kind, Value)> {
    let bind = |name, role: &str, kind: &str, subject: &str| {
        let body = json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
            "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": subject}],
        });
        object(api::BINDING, "", name, body)
    };
    let read_all = json!({"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]});
    vec![
        object(api::ROLE, "", "viewer", read_all),
        bind("viewer", "viewer", "User", "viewer"),
        bind("operator", "cluster-admin", "User", "operator"),
        bind(
            "node-bootstrapper",
            "system:node-bootstrapper",
            "User",
            BOOTSTRAPPER,
        ),
        bind(
            "node-certificates",
            "system:node-bootstrapper",
            "Group",
            "system:nodes",
        ),
    ]
}

fn configuration(lab: Lab) -> Vec<(Kind, Value)> {
    let config = |namespace, name, key: &str, text: &str| {
        object(
            api::CONFIG_MAP,
            namespace,
            name,
            json!({"data": {key: text}}),
        )
    };
    let arbiter = if lab.options.arbiter {
        "arbiter:\n  name: arbiter\n  replicas: 1\n"
    } else {
        ""
    };
    let install_config = format!(
        "apiVersion: v1\nbaseDomain: example.test\nmetadata:\n  name: test-cluster\n\
         controlPlane:\n  name: master\n  replicas: {}\n{arbiter}compute:\n- name: worker\n  replicas: {}\n\
         networking:\n  networkType: OVNKubernetes\nplatform:\n  {}: {{}}\n",
        lab.options.masters,
        lab.options.workers,
        platform(lab).to_lowercase()
    );
    let invoker = if lab.options.hub {
        "assisted-installer-operator"
    } else {
        "user"
    };
    let mut all = vec![
        config(
            "openshift-config",
            "openshift-install-manifests",
            "invoker",
            invoker,
        ),
        config(
            "kube-system",
            "cluster-config-v1",
            "install-config",
            &install_config,
        ),
        config("kube-system", "root-ca", "ca.crt", &lab.ca.pair.cert),
        (api::CONFIG_MAP, boot_images::config_map(lab, None)),
    ];
    if lab.options.has_metal3() {
        let network = if lab.options.bmc == Protocol::Ipmi {
            "Unmanaged"
        } else {
            "Disabled"
        };
        let spec = json!({"provisioningNetwork": network, "watchAllNamespaces": false});
        all.push(object(
            api::PROVISIONING,
            "",
            "provisioning-configuration",
            json!({"spec": spec}),
        ));
    }
    if lab.options.hub {
        all.push(object(
            api::KLUSTERLET,
            "",
            "klusterlet",
            json!({"spec": {"clusterName": if lab.options.has_hub() { crate::hub::CLUSTER } else { "edge-7" }}}),
        ));
    }
    if lab.options.fencing_pair {
        all.extend(
            lab.founders()
                .map(|server| (api::SECRET, pacemaker::fencing_secret(server))),
        );
    }
    for namespace in [
        OPENSHIFT_ETCD,
        "openshift-etcd-operator",
        "openshift-config",
    ] {
        let data = json!({"tls.crt": encode(&lab.etcd_client.cert), "tls.key": encode(&lab.etcd_client.key)});
        all.push(object(
            api::SECRET,
            namespace,
            "etcd-client",
            json!({"type": "kubernetes.io/tls", "data": data}),
        ));
        all.push(config(
            namespace,
            "etcd-ca-bundle",
            "ca-bundle.crt",
            &lab.etcd_ca.pair.cert,
        ));
    }
    for pool in ["master", "worker"]
        .into_iter()
        .chain(lab.options.arbiter.then_some("arbiter"))
    {
        // machine-config-operator, `manifests/userdata_secret.yaml`.
        let ca = format!(
            "data:text/plain;charset=utf-8;base64,{}",
            encode(&lab.ca.pair.cert)
        );
        let stub = json!({"ignition": {
            "version": if lab.since(14) { "3.4.0" } else { "3.2.0" },
            "config": {"merge": [{"source": format!("https://api-int.{DOMAIN}:22623/config/{pool}")}]},
            "security": {"tls": {"certificateAuthorities": [{"source": ca}]}},
        }});
        let data =
            json!({"userData": encode(&stub.to_string()), "disableTemplating": encode("true\n")});
        all.push(object(
            api::SECRET,
            MACHINE_API,
            &format!("{pool}-user-data-managed"),
            json!({"data": data}),
        ));
        let spec = json!({
            "paused": false, "configuration": {"name": machine_config::rendered(lab, pool)},
            "nodeSelector": {"matchLabels": {format!("node-role.kubernetes.io/{pool}"): ""}},
        });
        all.push(object(api::POOL, "", pool, json!({"spec": spec})));
    }
    let capable = lab.options.plays(Optional::BaremetalCapability);
    let names = operators::NAMES
        .into_iter()
        .filter(|name| capable || *name != "baremetal");
    all.extend(names.map(|name| object(api::CLUSTER_OPERATOR, "", name, json!({"spec": {}}))));
    all
}

fn deployments(lab: Lab) -> Vec<(Kind, Value)> {
    let mut all: Vec<_> = workloads::all(lab)
        .map(|workload| (api::DEPLOYMENT, workload.deployment()))
        .collect();
    all.push((api::DAEMON_SET, machine_config::daemon_set()));
    let (name, spec) = if lab.since(11) {
        (
            "etcd-guard-pdb",
            json!({"minAvailable": lab.options.voters() - 1, "selector": {"matchLabels": {"app": "guard"}}}),
        )
    } else {
        all.push((
            api::DEPLOYMENT,
            workloads::quorum_guard(lab.options.masters),
        ));
        (
            "etcd-quorum-guard",
            json!({"maxUnavailable": 1, "selector": {"matchLabels": {"k8s-app": "etcd-quorum-guard"}}}),
        )
    };
    all.push(object(
        api::BUDGET,
        OPENSHIFT_ETCD,
        name,
        json!({"spec": spec}),
    ));
    all
}

/// In two writes, as the CRD refuses a revision on a new entry.
async fn operand_resource(lab: Lab, operand: &Operand) -> Result<()> {
    let spec =
        json!({"managementState": "Managed", "logLevel": "Normal", "operatorLogLevel": "Normal"});
    let resource = put(lab, operand.kind, "", "cluster", json!({"spec": spec})).await?;
    let masters = lab
        .servers
        .iter()
        .filter(|server| server.pool.is_some_and(|pool| operand.runs_on(pool)));
    let mut nodes: Vec<_> = masters
        .map(|server| json!({"nodeName": server.node}))
        .collect();
    let status = |nodes: &[Value]| json!({"latestAvailableRevision": operand.first_revision, "nodeStatuses": nodes});
    put_status(lab, operand.kind, &resource, status(&nodes)).await?;
    nodes
        .iter_mut()
        .for_each(|node| node["currentRevision"] = json!(operand.first_revision));
    put_status(lab, operand.kind, &resource, status(&nodes))
        .await
        .map(drop)
}

pub async fn identity(lab: Lab) -> Result<()> {
    let spec = json!({"spec": {"platformSpec": {"type": platform(lab)}}});
    let infrastructure = put(lab, api::INFRASTRUCTURE, "", "cluster", spec).await?;
    let topology = if lab.options.arbiter {
        "HighlyAvailableArbiter"
    } else if lab.options.fencing_pair {
        "DualReplica"
    } else if lab.options.is_hosted() {
        "External"
    } else {
        "HighlyAvailable"
    };
    let status = json!({
        "infrastructureName": CLUSTER, "platform": platform(lab), "platformStatus": {"type": platform(lab)},
        "controlPlaneTopology": topology, "infrastructureTopology": "HighlyAvailable",
        "apiServerURL": lab.api.url, "apiServerInternalURI": format!("https://api-int.{DOMAIN}:6443"),
    });
    put_status(lab, api::INFRASTRUCTURE, &infrastructure, status).await?;

    let spec = json!({"spec": {"clusterID": pki::uuid(), "channel": format!("stable-{}", lab.options.openshift)}});
    let version = put(lab, api::CLUSTER_VERSION, "", "version", spec).await?;
    let (release, image) = (lab.options.release(), images::named("release"));
    let mut status = json!({
        "desired": {"version": release, "image": image}, "availableUpdates": null,
        "observedGeneration": 1, "versionHash": pki::hex(12),
        "history": [{
            "state": "Completed", "version": release, "image": image, "verified": false,
            "startedTime": now(), "completionTime": now(),
        }],
    });
    if lab.since(14) {
        let all = ["MachineAPI", "baremetal"];
        let enabled = match lab.options.is_hosted() {
            true => &[],
            false => &all[..1 + usize::from(lab.options.plays(Optional::BaremetalCapability))],
        };
        status["capabilities"] = json!({"knownCapabilities": all, "enabledCapabilities": enabled});
    }
    set_condition(
        &mut status,
        condition("Available", true, "", &format!("Done applying {release}")),
    );
    set_condition(&mut status, condition("Failing", false, "", ""));
    set_condition(
        &mut status,
        condition(
            "Progressing",
            false,
            "",
            &format!("Cluster version is {release}"),
        ),
    );
    put_status(lab, api::CLUSTER_VERSION, &version, status)
        .await
        .map(drop)
}
