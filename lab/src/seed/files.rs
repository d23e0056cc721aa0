//! The files in the lab's folder: keys, kubeconfigs, `env`, `hosts.csv` and empty logs.

use crate::{
    bmc, capi,
    control_plane::Site,
    disks::ROOT_DISK,
    etcd,
    object::encode,
    options::{Infrastructure, Scenario},
    pki::{self, write_private},
    server::Server,
    tap,
    world::Lab,
};
use anyhow::Result;
use std::fs;

pub fn write(lab: Lab) -> Result<()> {
    let keys = lab.dir.join("pki");
    lab.ca.pair.save(&keys, "ca")?;
    lab.serving.save(&keys, "serving")?;
    lab.etcd_ca.pair.save(&keys, "etcd-ca")?;
    lab.etcd_client.save(&keys, "etcd-client")?;
    pki::self_signed("service-accounts", &[])?.save(&keys, "accounts")?;
    for log in ["audit.log", "bmc.log", "delays.log", "harm.log"] {
        fs::write(lab.dir.join(log), "")?;
    }

    let [oauth, viewer, manager] = [(); 3].map(|()| format!("sha256~lab-secret-{}", pki::hex(32)));
    // A restore needs a login that is not stored in etcd.
    let operator = if lab.options.ssh {
        format!("lab-secret-{}", pki::hex(32))
    } else {
        oauth.clone()
    };
    let tokens = format!(
        "{},system:lab,lab,system:masters\n{oauth},operator,operator\n{operator},operator,operator\n{viewer},viewer,viewer\n\
         {manager},system:kube-controller-manager,manager,system:masters\n",
        lab.token
    );
    write_private(&keys.join("tokens.csv"), &tokens)?;
    let tapped = format!("https://{}:{}", lab.ip, tap::proxy::PORT);
    for (file, url, user, token) in [
        ("kubeconfig", &lab.api.url, "operator", &operator),
        ("oauth.kubeconfig", &lab.api.url, "operator", &oauth),
        ("tap.kubeconfig", &tapped, "operator", &operator),
        ("viewer.kubeconfig", &lab.api.url, "viewer", &viewer),
        (
            "pki/controller-manager.kubeconfig",
            &lab.api.url,
            "manager",
            &manager,
        ),
    ] {
        write_private(&lab.dir.join(file), &kubeconfig(lab, url, user, token))?;
    }

    if lab.options.has_second_apiserver() {
        write_hub(lab)?;
    }

    let mut hosts = String::from(
        "name,bmc_address,bmc_username,bmc_password,boot_mac,root_device,bmc_insecure\n",
    );
    for server in &lab.servers {
        let (address, user) = (bmc::address(server), bmc::username(server));
        let password = server.state().bmc.password.clone();
        let root = if lab.options.scenario == Scenario::Telco {
            ""
        } else {
            ROOT_DISK
        };
        hosts += &format!(
            "{},{address},{user},{password},{},{root},true\n",
            server.name,
            server.board().macs[0]
        );
    }
    write_private(&lab.dir.join("hosts.csv"), &hosts)?;
    if !lab.is_openshift() && lab.options.infrastructure == Infrastructure::Tinkerbell {
        write_private(&lab.dir.join("hardware.csv"), &hardware(lab))?;
    }
    if lab.options.ssh {
        crate::ssh::write_client_files(lab)?;
    }
    Ok(fs::write(lab.dir.join("env"), environment(lab))?)
}

/// The hub has logins of its own, so that a token for one cluster is of no use on the other.
fn write_hub(lab: Lab) -> Result<()> {
    pki::self_signed("service-accounts", &[])?.save(&lab.dir.join("pki"), "hub-accounts")?;
    let prefix = Site::Hub.public_prefix(lab);
    let (operator, viewer) = (
        format!("{}.kubeconfig", prefix.trim_end_matches('-')),
        format!("{prefix}viewer.kubeconfig"),
    );
    fs::write(lab.dir.join(format!("{prefix}audit.log")), "")?;
    let mut tokens = format!("{},system:lab,lab,system:masters\n", lab.token);
    for (file, user, groups) in [
        (operator.as_str(), "operator", ""),
        (viewer.as_str(), "viewer", ""),
        (
            "pki/hub-controller-manager.kubeconfig",
            "system:kube-controller-manager",
            ",system:masters",
        ),
    ] {
        let token = format!("sha256~lab-secret-{}", pki::hex(32));
        tokens += &format!("{token},{user},{user}{groups}\n");
        write_private(
            &lab.dir.join(file),
            &kubeconfig(lab, &lab.hub.url, user, &token),
        )?;
    }
    write_private(&lab.dir.join("pki/hub-tokens.csv"), &tokens)
}

/// EKS Anywhere's inventory (eks-anywhere, `pkg/providers/tinkerbell/hardware/csv.go`).
fn hardware(lab: Lab) -> String {
    let mut file = String::from(
        "hostname,bmc_ip,bmc_username,bmc_password,mac,ip_address,netmask,gateway,nameservers,labels,disk\n",
    );
    for server in &lab.servers {
        let (user, password) = (bmc::username(server), server.state().bmc.password.clone());
        let Server {
            name, bmc_ip, ip, ..
        } = server;
        let mac = &server.board().macs[0];
        let (gateway, kind) = (lab.ip, capi::hardware_type(server.pool.unwrap_or("worker")));
        file += &format!(
            "{name},{bmc_ip},{user},{password},{mac},{ip},255.255.255.0,{gateway},{gateway},type={kind},{ROOT_DISK}\n"
        );
    }
    file
}

fn kubeconfig(lab: Lab, url: &str, user: &str, token: &str) -> String {
    let ca = encode(&lab.ca.pair.cert);
    format!(
        "apiVersion: v1
kind: Config
current-context: lab
clusters:
- name: lab
  cluster:
    server: {url}
    certificate-authority-data: {ca}
contexts:
- name: lab
  context:
    cluster: lab
    user: {user}
users:
- name: {user}
  user:
    token: {token}
"
    )
}

fn environment(lab: Lab) -> String {
    let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let path = |file| quoted(&lab.dir.join(file).to_string_lossy());
    let masters = lab.founders();
    let mut endpoints: Vec<_> = masters
        .map(|server| format!("https://{}:{}", server.ip, etcd::CLIENT_PORT))
        .collect();
    if lab.options.external_etcd {
        endpoints = vec![etcd::external_url(lab)];
    }
    let variables = [
        ("KUBECONFIG", path("kubeconfig")),
        (
            "PATH",
            format!("{}:\"$PATH\"", quoted(&lab.tools.to_string_lossy())),
        ),
        ("ETCDCTL_CACERT", path("pki/etcd-ca.crt")),
        ("ETCDCTL_CERT", path("pki/etcd-client.crt")),
        ("ETCDCTL_KEY", path("pki/etcd-client.key")),
        ("ETCDCTL_ENDPOINTS", quoted(&endpoints.join(","))),
        ("LAB_DIR", quoted(&lab.dir.to_string_lossy())),
    ];
    variables
        .iter()
        .map(|(name, value)| format!("export {name}={value}\n"))
        .collect()
}
