//! Everything that the parts of a running lab share.

use crate::{
    api::{self, Api},
    etcd, hub,
    knob::Settings,
    machine,
    object::{ARBITER, MASTER, Object},
    options::{Options, Scenario},
    pki::{self, Authority, Pair},
    server::{Server, runs_etcd},
    storage,
    tap::Tap,
};
use anyhow::Result;
use serde_json::Value;
use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs,
    io::Write,
    net::Ipv4Addr,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
    time::Instant,
};

pub const CLUSTER: &str = "test-cluster-xkmdh";
pub const DOMAIN: &str = "test-cluster.example.test";
pub const MACHINE_API: &str = "openshift-machine-api";
pub const OPENSHIFT_ETCD: &str = "openshift-etcd";
pub const API_PORT: u16 = 6443;

/// The world lives as long as the daemon does.
pub type Lab = &'static World;

pub struct World {
    pub dir: PathBuf,
    pub tools: PathBuf,
    pub options: Options,
    /// The `.1` of the lab's /24, where the API server and the lab's own services listen.
    pub ip: Ipv4Addr,
    pub ca: Authority,
    pub etcd_ca: Authority,
    pub etcd_client: Pair,
    /// The certificate of the services on `ip`.
    pub serving: Pair,
    pub token: String,
    pub api: Api,
    /// The second API server, for a hub or a separate management cluster.
    pub hub: Api,
    pub servers: Vec<Server>,
    pub tap: Tap,
    memory: Mutex<Memory>,
}

/// What the played parts remember outside the API.
#[derive(Default)]
pub struct Memory {
    pub settings: Settings,
    pub ready: bool,
    pub members: Vec<etcd::Member>,
    pub rebuilt: etcd::Rebuilt,
    pub pacemaker: etcd::pacemaker::State,
    /// The CSRs that the lab's own kubelets sent.
    pub genuine_requests: HashSet<String>,
    /// By host UID: the inputs that failed, and when to try them again.
    pub host_backoff: HashMap<String, (String, Instant)>,
    /// By operand other than etcd: the inputs of its latest revision.
    pub revision_inputs: HashMap<&'static str, Value>,
    pub etcd_operator: etcd::operator::State,
    /// Each installer that runs, as its operand, its node and its revision.
    pub installers: HashSet<(&'static str, String, u64)>,
    pub two_voters: etcd::two_voters::State,
    /// The site's reverse DNS.
    pub pointers: HashMap<Ipv4Addr, String>,
    pub nodelink: machine::NodelinkCache,
    /// The pods that an operator makes again whenever they are missing.
    pub returning: Vec<Value>,
    pub volumes: storage::State,
    pub hub: hub::State,
    pub ceph: crate::ceph::State,
    /// By etcd revision: the address in each node's certificates.
    pub certified: HashMap<u64, BTreeMap<String, String>>,
    /// The UIDs of hosts that a deleted Machine has let go.
    pub released_hosts: HashSet<String>,
    /// The UIDs of pods that their kubelets have stopped.
    pub stopped_pods: HashSet<String>,
    pub capi: crate::capi::harm::State,
    harms: HashSet<String>,
}

impl World {
    pub fn new(dir: PathBuf, options: Options, ip: Ipv4Addr) -> Result<Lab> {
        let ca = Authority::new("root-ca")?;
        let etcd_ca = match options.scenario {
            Scenario::Capi => Authority::of_cluster_api()?,
            _ => Authority::new("etcd-signer")?,
        };
        let token = pki::hex(32);
        Ok(Box::leak(Box::new(Self {
            tools: crate::process::tools()?,
            api: Api::new(
                format!("https://{ip}:{API_PORT}"),
                &ca.pair.cert,
                token.clone(),
            )?,
            hub: Api::new(
                format!("https://{ip}:{}", hub::PORT),
                &ca.pair.cert,
                token.clone(),
            )?,
            servers: Server::rack(&dir, ip, &options),
            etcd_client: etcd_ca.issue("etcd-client", None, &[])?,
            serving: ca.issue("kube-apiserver", None, &[ip.to_string()])?,
            tap: Tap::default(),
            memory: Mutex::default(),
            dir,
            options,
            ip,
            ca,
            etcd_ca,
            token,
        })))
    }

    pub fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().expect("no panic holds the memory")
    }

    /// Whether the played release is 4.`minor` or later.
    pub fn since(&self, minor: u8) -> bool {
        self.options.minor() >= minor
    }

    pub fn is_openshift(&self) -> bool {
        self.options.scenario != Scenario::Capi
    }

    /// The API server that has Cluster API's objects.
    pub fn management(&self) -> &Api {
        if self.options.is_hosted() {
            &self.hub
        } else {
            self.metal3()
        }
    }

    /// The API server of the cluster's own Metal3. A hub has another.
    pub fn metal3(&self) -> &Api {
        if self.options.is_managed_apart() {
            &self.hub
        } else {
            &self.api
        }
    }

    pub fn etcd_namespace(&self) -> &'static str {
        if self.is_openshift() {
            OPENSHIFT_ETCD
        } else {
            "kube-system"
        }
    }

    pub fn node(&self, name: &str) -> Option<Arc<Value>> {
        self.api.store.get(api::NODE, "", name)
    }

    pub fn masters(&self) -> Vec<Arc<Value>> {
        let mut nodes = self.api.store.all(api::NODE);
        nodes.retain(|node| node.label(MASTER).is_some());
        nodes
    }

    /// The masters and the arbiter.
    pub fn etcd_nodes(&self) -> Vec<Arc<Value>> {
        let mut nodes = self.api.store.all(api::NODE);
        nodes.retain(|node| node.label(MASTER).or(node.label(ARBITER)).is_some());
        nodes
    }

    /// The servers that etcd was installed on.
    pub fn founders(&self) -> impl Iterator<Item = &Server> {
        self.servers
            .iter()
            .filter(|server| server.pool.is_some_and(runs_etcd))
    }

    /// The server whose operating system is running under this node name.
    pub fn running(&self, node: &str) -> Option<&Server> {
        self.servers
            .iter()
            .find(|server| server.state().runs_as(node))
    }

    /// The server whose kubelet is reporting for this node.
    pub fn kubelet(&self, node: &str) -> Option<&Server> {
        self.running(node)
            .filter(|server| server.state().kubelet_reports())
    }

    pub fn append(&self, file: &str, line: &str) {
        let file = fs::File::options()
            .create(true)
            .append(true)
            .open(self.dir.join(file));
        if let Err(error) = file.and_then(|mut file| file.write_all(format!("{line}\n").as_bytes()))
        {
            eprintln!("cannot record `{line}`: {error}");
        }
    }

    /// Records damage that a careful operator would not have done.
    pub fn harm(&self, what: String) {
        if self.memory().harms.insert(what.clone()) {
            self.append("harm.log", &what);
        }
    }
}
