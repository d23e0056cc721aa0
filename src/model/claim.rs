//! What an operation may change. No two open operations have claims that exclude each other.

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::bmc::BmcAddress;
use super::plan::{CONTROL_PLANE_SLOT, Plan, pool_slot};

#[derive(Clone, Debug, PartialEq, Display, Serialize, Deserialize)]
#[serde(tag = "claim", content = "of", rename_all = "kebab-case")]
pub enum Claim {
    /// A Node and a BareMetalHost often have one name, so a name is claimed for both.
    #[display("{_0}")]
    Name(String),
    /// The power and the disks of one server.
    #[display("the server at {}", _0.authority())]
    Server(BmcAddress),
    /// The account of a BMC, which several servers may share.
    #[display("the BMC at {}", _0.authority())]
    Bmc(BmcAddress),
    /// etcd's membership, a pool or a batch. Each has room for one journal.
    #[display("slot {_0}")]
    Slot(String),
    /// Daemons of the Ceph cluster in this namespace that are down already.
    #[display("Ceph in {_0}")]
    CephRepair(String),
    /// Stopping or purging daemons of that Ceph cluster, which needs all its other daemons.
    #[display("Ceph in {_0}")]
    Ceph(String),
    /// The machine, a colon and the path.
    #[display("the backups in {_0}")]
    BackupFolder(String),
    #[display("the whole cluster")]
    Cluster,
}

impl Claim {
    pub fn of_onboarding(host: &str, bmc: Option<BmcAddress>) -> Vec<Self> {
        [Self::Name(host.into())]
            .into_iter()
            .chain(bmc.map(Self::Server))
            .collect()
    }

    pub fn of_rotation(host: &str, bmc: Option<BmcAddress>) -> Vec<Self> {
        [Self::Name(host.into())]
            .into_iter()
            .chain(bmc.map(Self::Bmc))
            .collect()
    }

    /// Whether this claim has to be refused while another operation has `held`.
    pub fn is_excluded_by(&self, held: &Self) -> bool {
        use Claim::*;
        match (self, held) {
            (Cluster, _) | (_, Cluster) => true,
            (Name(_) | Slot(_) | BackupFolder(_), _) => self == held,
            (Server(own), Server(other)) => own.same_system(other),
            (Server(own) | Bmc(own), Server(other) | Bmc(other)) => {
                own.endpoint() == other.endpoint()
            }
            (Ceph(own), Ceph(other) | CephRepair(other)) => own == other,
            // The repair of a dead node never waits for planned work.
            (Server(_) | Bmc(_) | Ceph(_) | CephRepair(_), _) => false,
        }
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Name(name) => Some(name),
            _ => None,
        }
    }
}

impl Plan {
    pub fn claims(&self) -> Vec<Claim> {
        let old_host = self.old().and_then(|old| old.host.as_ref());
        let names = self
            .names()
            .into_iter()
            .chain(old_host.map(|host| host.name.as_str()));
        let added = self.hosts().iter().filter_map(|host| {
            BmcAddress::from_cluster(host.manifest.as_ref()?["spec"]["bmc"]["address"].as_str()?)
                .ok()
        });
        let servers = (self
            .old_server()
            .map(|server| server.bmc.clone())
            .into_iter())
        .chain(self.successor().map(|new| new.bmc.clone()))
        .chain(added);
        let ceph = self.ceph().map(
            |ceph| match self.drains() || self.departure().has_happened() {
                true => Claim::Ceph(ceph.namespace.clone()),
                false => Claim::CephRepair(ceph.namespace.clone()),
            },
        );
        let shared = self
            .batch()
            .filter(|batch| batch.shares_sets)
            .into_iter()
            .flat_map(|batch| &batch.pools);
        let mut claims = Vec::new();
        for claim in (names.map(|name| Claim::Name(name.into())))
            .chain([Claim::Slot(self.slot.clone())])
            // Its own slot is that of all Cluster API's pools.
            .chain(
                (self.is_left_to_pool() && self.role.runs_etcd())
                    .then(|| Claim::Slot(CONTROL_PLANE_SLOT.into())),
            )
            .chain(shared.map(|set| Claim::Slot(pool_slot(set))))
            .chain(servers.map(Claim::Server))
            .chain(ceph)
        {
            if !claims.contains(&claim) {
                claims.push(claim);
            }
        }
        claims
    }
}
