//! The account of a node's data. Only what is shown to be kept, or to have a healthy copy
//! elsewhere, survives. Everything else needs consent.

use crate::domain::ceph;
use crate::domain::ceph::guards::POOL;
use crate::domain::survey::consent::loss;
use std::net::IpAddr;

use itertools::Itertools;

use crate::domain::objects::kubernetes::HOSTNAME;
use crate::model::{
    Backing, Ceph, Code, Fact, Facts, Fate, Finding, ForcedWipe, Holding, Labels, LocalVolume,
    Multipath, Node, NodeName, Replica, Unknown, Waivers, all_of, is_on_disk, named,
};

const COPY_OUT: &str = "Copy out what you need first.";

/// What a run does to the old server's disks.
#[derive(Clone, Debug, PartialEq)]
pub enum Disks {
    /// They stay as they are, and only the Node is deleted.
    Untouched,
    /// The root disk is overwritten, and the node comes back under its name.
    Reinstalled {
        /// The root device, in words.
        root: String,
        /// Its serial numbers and WWNs. `None` if it could be any disk.
        identifiers: Option<Vec<String>>,
    },
    /// No node uses them again under the old name.
    Left,
    /// Metal3 cleans every one.
    Erased,
}

/// The old node, as far as its data goes.
pub struct Holder<'a> {
    pub name: &'a NodeName,
    pub labels: &'a Labels,
    pub addresses: &'a [IpAddr],
    /// Whether its Node is still to be deleted.
    pub has_node: bool,
    /// The CSI drivers that it runs. `None` if it has no CSINode.
    pub drivers: Option<&'a [String]>,
    pub multipath: &'a Multipath,
    pub disks: Disks,
    /// Those that would fire on the new node.
    pub wipes: &'a [&'a ForcedWipe],
}

/// A fate, the reason for it, and what would save the data.
type Verdict = (Fate, String, &'static str);

fn holding(name: &str, volume: Option<&LocalVolume>, (fate, why, cure): Verdict) -> Holding {
    Holding {
        name: name.into(),
        volume: volume.map(|volume| volume.name.clone()),
        fate,
        why,
        cure,
    }
}

impl Holder<'_> {
    pub fn hostname(&self) -> &str {
        self.labels
            .get(HOSTNAME)
            .map_or(self.name.as_str(), String::as_str)
    }

    /// Whether the volume's driver may have put data on the node, though nothing says that it has.
    pub fn runs_driver_of(&self, volume: &LocalVolume) -> bool {
        let allowed = volume.affinity.is_empty() || volume.is_on(self.name, self.labels);
        let is_unknown = matches!(volume.backing, Backing::UnknownDriver(_));
        // A Node with no CSINode has registered no driver. Without the Node, nothing is known.
        let runs = |driver: &str| match self.drivers {
            Some(all) => all.iter().any(|own| own == driver),
            None => !is_unknown || !self.has_node,
        };
        allowed && volume.driver().is_some_and(runs)
    }

    /// For data in a place on the node that the new system does not use again.
    fn gone(&self, place: &str) -> Verdict {
        match &self.disks {
            Disks::Untouched => (Fate::Kept, "the server's disks are not written".into(), ""),
            Disks::Reinstalled { .. } => (
                Fate::Lost,
                format!("{place}, and nothing shows that a reinstall keeps it"),
                COPY_OUT,
            ),
            Disks::Left => (
                Fate::Lost,
                format!("{place}, and no node uses that server's disks again under this name"),
                COPY_OUT,
            ),
            Disks::Erased => (
                Fate::Lost,
                format!("{place}, and Metal3 erases every disk"),
                COPY_OUT,
            ),
        }
    }

    /// For a `local` or `hostPath` volume.
    fn on_disk(&self, volume: &LocalVolume) -> Verdict {
        if let Some(wipe) = self.wipes.iter().find(|wipe| wipe.class == volume.class) {
            return wiped(wipe);
        }
        let Disks::Reinstalled { root, identifiers } = &self.disks else {
            return self.gone("the data is on the node's own disks");
        };
        const NAME_ROOT: &str =
            "Name the root disk by its serial number or WWN, with --root-device.";
        let (id, link) = (
            volume.steady_id(self.multipath),
            volume.link(self.multipath),
        );
        match (id, identifiers) {
            (Some(id), Some(own)) if own.iter().any(|own| is_on_disk(&id, own)) => (
                Fate::Lost,
                format!("the root device {root} is the disk of the volume"),
                NAME_ROOT,
            ),
            (Some(_), None) => (
                Fate::Unknown,
                format!("the root device {root} may be the disk of the volume"),
                NAME_ROOT,
            ),
            (Some(id), Some(_)) if link.is_some() => {
                (Fate::Kept, format!("the data is on disk {id}"), "")
            }
            _ if volume.is_linked()
                && volume
                    .device_id
                    .as_ref()
                    .is_some_and(|id| id.starts_with("dm-name-")) =>
            {
                (
                    Fate::Unknown,
                    "the disk is known only by a multipath name, which another disk may get".into(),
                    "While the node runs, `replace-node onboard --refresh` records its WWN. Or set the volume's annotation storage.openshift.com/device-id to the disk's dm-uuid-mpath name under /dev/disk/by-id.",
                )
            }
            _ if volume.is_linked() => (
                Fate::Unknown,
                "the disk is known only by a kernel name, so its link cannot be made again".into(),
                "Annotate the volume with storage.openshift.com/device-id, its disk's name under /dev/disk/by-id.",
            ),
            _ => self.gone("the data is in a folder or on a device of the node"),
        }
    }

    /// `None` if the node has no replica of the volume.
    fn in_longhorn(
        &self,
        replicas: &[&Replica],
        nodes: &Fact<Vec<Node>>,
    ) -> Result<Option<Verdict>, Unknown> {
        let (own, others): (Vec<&Replica>, Vec<_>) = replicas
            .iter()
            .partition(|replica| replica.node == self.name.as_str());
        if own.is_empty() {
            return Ok(None);
        }
        let nodes = nodes.all()?;
        // A Node that is younger than the replica has been reinstalled since. One that is cordoned may be next.
        let is_safe = |replica: &&Replica| {
            let node = named(nodes, &replica.node)
                .filter(|node| node.ready && !node.cordoned && !node.meta.deleting);
            node.zip(replica.healthy_since)
                .is_some_and(|(node, since)| node.meta.created <= since)
        };
        Ok(Some(match others.into_iter().find(is_safe) {
            Some(copy) => (
                Fate::Rebuilt,
                format!(
                    "Longhorn has the healthy replica {} on {}",
                    copy.name, copy.node
                ),
                "",
            ),
            None => {
                let (fate, why, _) =
                    self.gone("Longhorn has no healthy replica on another schedulable node");
                (
                    fate,
                    why,
                    "Let Longhorn build a replica on another node first, or back the volume up.",
                )
            }
        }))
    }

    fn by_driver(&self, volume: &LocalVolume, driver: &str) -> Verdict {
        match &volume.backing {
            _ if self.disks == Disks::Untouched => self.gone(""),
            Backing::UnknownDriver(_) => (
                Fate::Unknown,
                format!("the CSI driver {driver} is not known to keep its data off the node"),
                "If it is network storage, say so once: `oc annotate csidriver DRIVER replace-node.dev/storage=network`.",
            ),
            _ => (
                Fate::Unknown,
                format!("{driver} keeps data on nodes, and its copies cannot be read"),
                "Check with the storage system's own tools that each volume has a healthy copy on another node.",
            ),
        }
    }

    /// `None` if the volume has no data on the node.
    fn verdict(
        &self,
        volume: &LocalVolume,
        facts: &Facts,
        nodes: &Fact<Vec<Node>>,
    ) -> Result<Option<Verdict>, Unknown> {
        let is_here = volume.is_on(self.name, self.labels);
        if let Backing::Longhorn(name) = &volume.backing {
            let replicas = facts
                .replicas
                .all()?
                .iter()
                .filter(|replica| replica.volume == *name)
                .collect_vec();
            if !replicas.is_empty() {
                return self.in_longhorn(&replicas, nodes);
            }
        }
        Ok(match &volume.backing {
            Backing::Local | Backing::HostPath if is_here => Some(self.on_disk(volume)),
            Backing::Local | Backing::HostPath
                if volume.affinity.is_empty() && self.disks == Disks::Untouched =>
            {
                Some(self.gone(""))
            }
            Backing::Local | Backing::HostPath if volume.affinity.is_empty() => Some((
                Fate::Unknown,
                "the volume has no node affinity, so its data is on whichever node ran its pod"
                    .into(),
                COPY_OUT,
            )),
            // Once the Node is gone, so are its claims.
            Backing::Lvms if is_here && self.has_node => Some((
                Fate::Lost,
                "LVMS deletes the claims of a Node that is deleted, even if the disks are healthy"
                    .into(),
                COPY_OUT,
            )),
            Backing::Lvms if is_here && matches!(self.disks, Disks::Left | Disks::Erased) => {
                Some(self.gone("the data is on the node's own disks"))
            }
            Backing::Nfs(server)
                if [self.name.as_str(), self.hostname()].contains(&server.as_str())
                    || server.parse().is_ok_and(|ip| self.addresses.contains(&ip)) =>
            {
                Some(self.gone("the node is the NFS server"))
            }
            _ => volume.driver().and_then(|driver| {
                match volume.names(self.name, self.labels) && volume.nodes.len() == 1 {
                    true => {
                        Some(self.gone(&format!("{driver} keeps the data on the node's own disks")))
                    }
                    false => (self.runs_driver_of(volume) || volume.names(self.name, self.labels))
                        .then(|| self.by_driver(volume, driver)),
                }
            }),
        })
    }

    /// The node's OSDs, and the pools that they have the only copy of.
    fn in_ceph(&self, cluster: &Ceph, volumes: &[LocalVolume], facts: &Facts) -> Vec<Holding> {
        let hostname = self.hostname();
        let mut idle = ceph::guards::idle(cluster, facts.now);
        idle.retain(|id| cluster.osds_on(hostname).all(|osd| osd.id != *id));
        let cluster = &ceph::guards::without(cluster, &idle);
        let others = all_of(
            cluster
                .osds
                .iter()
                .filter(|osd| osd.node.as_deref() != Some(hostname))
                .map(|osd| &osd.id),
        );
        // A disk that is only left still has the data, and the purge waits for a fresh status.
        let stale = ceph::guards::stale(cluster, facts.now).filter(|_| self.disks == Disks::Erased);
        let elsewhere = match ceph::guards::second_fault(cluster, hostname).or(stale) {
            _ if others.is_empty() => self.gone("Ceph has no OSD on another node"),
            Some(why) => (
                Fate::Unknown,
                format!("the OSD may have the last copy of some data: {why}"),
                "Repair the other OSDs first.",
            ),
            None => (
                Fate::Rebuilt,
                format!("Ceph has copies on OSD {others}"),
                "",
            ),
        };
        let mut account = Vec::new();
        for osd in cluster.osds_on(hostname) {
            let own = volumes
                .iter()
                .filter(|volume| osd.volumes().contains(&volume.name))
                .map(Some)
                .collect_vec();
            for volume in if own.is_empty() { vec![None] } else { own } {
                let verdict = match (&self.disks, volume) {
                    (Disks::Left | Disks::Erased, _) => elsewhere.clone(),
                    (_, Some(volume)) if volume.backing == Backing::Lvms => elsewhere.clone(),
                    (_, Some(volume)) => self.on_disk(volume),
                    (
                        Disks::Reinstalled {
                            root,
                            identifiers: None,
                        },
                        None,
                    ) => (
                        Fate::Unknown,
                        format!("the root device {root} may be the disk of the OSD"),
                        "Name the root disk by its serial number or WWN, with --root-device.",
                    ),
                    (_, None) => (Fate::Kept, "the OSD's disk is not written".into(), ""),
                };
                let name = volume
                    .and_then(|volume| volume.claim.clone())
                    .unwrap_or(format!("osd:{}", osd.id));
                account.push(holding(&name, volume, verdict));
            }
        }
        if account.iter().any(|own| own.fate != Fate::Kept) {
            for pool in ceph::guards::only_copies(cluster, hostname) {
                let verdict = || {
                    (
                        Fate::Lost,
                        format!(
                            "the Ceph pool {} has its only copy of some data on the node",
                            pool.name
                        ),
                        COPY_OUT,
                    )
                };
                let backing = Backing::Ceph {
                    namespace: cluster.namespace.clone(),
                    pool: pool.name.clone(),
                };
                account.push(holding(&format!("{POOL}{}", pool.name), None, verdict()));
                let users = volumes.iter().filter(|volume| volume.backing == backing);
                account.extend(users.filter_map(|volume| {
                    Some(holding(volume.claim.as_ref()?, Some(volume), verdict()))
                }));
            }
        }
        account
    }

    /// Every claim with data on the node, and what becomes of it. `nodes` are all the Nodes.
    pub fn account(
        &self,
        facts: &Facts,
        nodes: &Fact<Vec<Node>>,
        clusters: &[Ceph],
    ) -> Result<Vec<Holding>, Unknown> {
        let volumes = facts.volumes.all()?;
        let mut account = clusters
            .iter()
            .flat_map(|cluster| self.in_ceph(cluster, volumes, facts))
            .collect_vec();
        let osds = clusters
            .iter()
            .flat_map(|cluster| cluster.osds_on(self.hostname()));
        let of_osds = osds.flat_map(|osd| osd.volumes()).collect_vec();
        for volume in volumes
            .iter()
            .filter(|volume| !volume.is_given_up && !of_osds.contains(&&volume.name))
        {
            if let Some(claim) = &volume.claim {
                account.extend(
                    self.verdict(volume, facts, nodes)?
                        .map(|verdict| holding(claim, Some(volume), verdict)),
                );
            }
        }
        for wipe in self.wipes {
            let verdict = wiped(wipe);
            if account.iter().all(|own| own.why != verdict.1) {
                account.push(holding(&format!("class:{}", wipe.class), None, verdict));
            }
        }
        Ok(account)
    }
}

fn wiped(wipe: &ForcedWipe) -> Verdict {
    let why = format!(
        "{} has forceWipeDevicesAndDestroyAllData for {}, and wipes those disks when the new node joins",
        wipe.owner, wipe.class
    );
    let cure = match wipe.lvms {
        true => {
            "LVMS does not allow that setting to be changed, so copy out what you need from those disks first."
        }
        false => "Turn that setting off first, or copy out what you need.",
    };
    (Fate::Lost, why, cure)
}

/// One finding for each reason why data does not survive. It lists every claim, however many.
pub fn losses(node: &NodeName, account: &[Holding], waivers: &Waivers) -> Vec<Finding> {
    let doomed = account
        .iter()
        .filter(|own| !own.survives())
        .sorted_by_key(|own| (&own.why, &own.name));
    let finding = |alike: Vec<&Holding>| {
        let Holding {
            fate, why, cure, ..
        } = alike.first()?;
        let verb = if *fate == Fate::Lost {
            "would"
        } else {
            "might"
        };
        let evidence = format!(
            "This data on {node} {verb} be lost: {}. The reason is that {why}.",
            all_of(alike.iter().map(|own| own.describe()))
        );
        Some(loss(
            Code::DataLoss,
            alike.iter().map(|own| own.name.clone()).collect(),
            evidence,
            cure,
            waivers,
        ))
    };
    doomed
        .chunk_by(|own| &own.why)
        .into_iter()
        .filter_map(|(_, alike)| finding(alike.collect()))
        .collect()
}
