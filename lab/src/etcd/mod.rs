//! The real etcd members, and the played operator that looks after them.

mod ballast;
mod front;
mod gate;
pub mod keys;
mod membership;
mod monitor;
pub mod operator;
pub mod pacemaker;
mod rebuild;
mod revision;
mod signer;
mod static_pod;
pub mod two_voters;

pub use ballast::fill;
pub use front::SOCKET;
pub use membership::{admit, retire};
pub use rebuild::{REBUILDING, Rebuilt};
pub use revision::installer_pause;
pub use static_pod::{Local, mirror_pod, supervise};

use crate::{
    filesystem,
    pki::Pair,
    server::{Os, Server},
    world::Lab,
};
use anyhow::Result;
use etcd_client::{Channel, Client};
use std::time::Duration;
use tonic::transport::Endpoint;

pub const CLIENT_PORT: u16 = 2379;

#[derive(Clone, PartialEq)]
pub struct Member {
    pub id: u64,
    /// Empty until the member has started.
    pub name: String,
    pub peer_url: String,
    pub learner: bool,
}

fn peer_url(ip: impl std::fmt::Display) -> String {
    format!("https://{ip}:2380")
}

impl Member {
    pub fn ip(&self) -> &str {
        self.peer_url
            .trim_start_matches("https://")
            .trim_end_matches(":2380")
    }

    /// The running server at this member's address.
    fn server(&self, lab: Lab) -> Option<&'static Server> {
        let ip = self.ip().parse().ok()?;
        lab.servers.iter().find(|server| {
            let state = server.state();
            state.os == Os::Running && state.address() == Some(ip)
        })
    }

    /// Whether nothing is wrong with it, though it may be restarting just now.
    fn sound(&self, lab: Lab) -> bool {
        self.server(lab).is_some_and(|server| {
            let holds_data = {
                let local = &server.state().etcd;
                !local.broken && local.id == Some(self.id)
            };
            holds_data && filesystem::revision(server, "etcd").is_some()
        })
    }

    /// Whether etcd suffers if it stops. A voter can be stopped for maintenance if it is the only
    /// one down, and has to be before its removal: while it runs, it is added again.
    pub fn needed(&self, lab: Lab) -> bool {
        let voters = voters(lab);
        let others = || voters.iter().filter(|other| other.id != self.id);
        let serving = others().filter(|other| other.healthy(lab)).count();
        !self.learner && (serving <= voters.len() / 2 || others().any(|other| !other.sound(lab)))
    }

    /// Whether it serves linearizable reads.
    pub fn healthy(&self, lab: Lab) -> bool {
        self.server(lab)
            .is_some_and(|server| server.state().etcd.healthy)
    }
}

pub fn members(lab: Lab) -> Vec<Member> {
    lab.memory().members.clone()
}

pub fn voters(lab: Lab) -> Vec<Member> {
    members(lab)
        .into_iter()
        .filter(|member| !member.learner)
        .collect()
}

pub fn member_on(lab: Lab, server: &Server) -> Option<Member> {
    let url = peer_url(server.state().address()?);
    members(lab)
        .into_iter()
        .find(|member| member.peer_url == url)
}

pub fn has_leader(lab: Lab) -> bool {
    lab.options.external_etcd
        || lab.servers.iter().any(|server| {
            let state = server.state();
            state.os == Os::Running && state.etcd.leads
        })
}

pub fn has_quorum(lab: Lab) -> bool {
    let voters = voters(lab);
    !lab.options.has_stacked_etcd()
        || voters.iter().filter(|member| member.sound(lab)).count() > voters.len() / 2
}

/// A member's certificate (cluster-etcd-operator, `pkg/tlshelpers/tlshelpers.go`).
pub fn certificate(lab: Lab, ip: &str) -> Result<Pair> {
    // kubernetes, `cmd/kubeadm/app/util/pkiutil`, `GetEtcdAltNames`.
    if !lab.is_openshift() {
        let mut installs = lab.servers.iter().filter_map(Server::install);
        let own = installs.find(|own| own.ip().is_some_and(|own| own.to_string() == ip));
        let name = own.map_or("etcd".into(), |own| own.node);
        let hosts = [&name, "localhost", ip, "127.0.0.1", "::1"];
        return lab.etcd_ca.issue(&name, None, &hosts.map(String::from));
    }
    let hosts = [
        "localhost",
        "127.0.0.1",
        "::1",
        "etcd.openshift-etcd.svc",
        ip,
    ];
    lab.etcd_ca
        .issue(ip, Some("system:etcd-servers"), &hosts.map(String::from))
}

/// The played controllers' client of the member on `server`. It connects when it is first used.
async fn connect(server: &Server) -> Result<Client> {
    connect_to(&front::socket_of(server)).await
}

async fn connect_to(socket: &str) -> Result<Client> {
    let endpoint = Endpoint::from_shared(format!("unix:{socket}"))?;
    Ok(Client::from_channel(Channel::Tonic(endpoint.connect_lazy()), None).await?)
}

/// Puts a deadline on a call to etcd.
async fn briefly<T>(call: impl Future<Output = Result<T, etcd_client::Error>>) -> Result<T> {
    Ok(tokio::time::timeout(Duration::from_secs(2), call).await??)
}

/// Starts watching the members, and offers them to the API server.
pub fn start(lab: Lab) -> Result<()> {
    if !lab.options.has_stacked_etcd() {
        return Ok(());
    }
    tokio::spawn(monitor::run(lab));
    if lab.options.fencing_pair {
        pacemaker::start(lab);
    }
    front::start(lab)
}

/// A learner passes the readiness probe, so the rollout may go on before its promotion
/// (cluster-etcd-operator, `pkg/cmd/readyz`).
pub fn is_ready(lab: Lab, server: &Server) -> bool {
    let is_learner = member_on(lab, server).is_some_and(|member| member.learner);
    let local = &server.state().etcd;
    local.healthy || (is_learner && local.answers)
}

/// Where `--external-etcd` listens.
pub fn external_url(lab: Lab) -> String {
    format!("https://{}:{CLIENT_PORT}", lab.ip)
}
