//! Asks a running node about its disks, network and name. The programs run in the
//! machine-config-daemon pod that every node has, so a dry run and `check` create nothing. Only
//! `relink` writes.

use std::time::Duration;

use k8s_openapi::jiff::civil::DateTime;
use tokio::time::timeout;

use super::cluster::Cluster;
use super::exec::Ended;
use super::node_network::{self, Shell};
use super::query::Query;
use crate::domain::disk::lsblk;
use crate::domain::objects::{MACHINE_CONFIG_NAMESPACE, kubernetes};
use crate::model::{
    BY_ID, Kind, LINKS, Linked, Node, NodeReport, Object, Target, Time, VolumeLink,
};

const DAEMON: &str = "machine-config-daemon";
const DEADLINE: Duration = Duration::from_secs(15);

pub struct NodeReader<'a> {
    cluster: &'a Cluster,
    node: &'a Node,
    pod: Target,
}

impl<'a> NodeReader<'a> {
    pub async fn find(cluster: &'a Cluster, node: &'a Node) -> Result<Self, String> {
        let query = Query::all(Kind::Pod, MACHINE_CONFIG_NAMESPACE)
            .labels(format!("k8s-app={DAEMON}"))
            .fields(format!("spec.nodeName={}", node.meta.name));
        let pods =
            (cluster.list(&query, kubernetes::pod).await).map_err(|error| error.to_string())?;
        let pod = pods.iter().find(|pod| pod.running && !pod.meta.deleting);
        let pod = pod
            .ok_or(format!("it has no running {DAEMON} pod"))?
            .target();
        Ok(Self { cluster, node, pod })
    }

    async fn attempt(&self, command: &[&str]) -> Result<Ended, String> {
        let exec = self
            .cluster
            .exec_on_host(&self.pod, (DAEMON, "/rootfs"), command);
        let ended = timeout(DEADLINE, exec).await;
        ended.unwrap_or_else(|_| Err(format!("no answer in {DEADLINE:?}")))
    }

    pub async fn report(&self) -> NodeReport {
        let network = node_network::read(self, &self.node.addresses);
        // Most nodes have no such folder.
        let bridges = self.text(&["ls", "/etc/nmstate/openshift"]);
        let (network, devices, bridges) =
            tokio::join!(network, self.json(&lsblk::COMMAND), bridges);

        NodeReport {
            node: self.node.name(),
            lease_name: network.clone().map(|(_, name)| name),
            uplink: network.map(|(uplink, _)| uplink),
            devices: devices.and_then(|output| lsblk::devices(&output)),
            bridge_files: (bridges.unwrap_or_default().lines().map(String::from)).collect(),
        }
    }

    /// The file has the private key too, so only the date leaves the node.
    pub async fn certificate_expires(&self) -> Option<Time> {
        const FILE: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
        let text = self
            .text(&["openssl", "x509", "-noout", "-enddate", "-in", FILE])
            .await
            .ok()?;
        let time = DateTime::strptime("notAfter=%b %e %H:%M:%S %Y GMT", text.trim()).ok()?;
        Time::parse(&format!("{time}Z"))
    }

    /// Makes a volume's link again, and sees that it is the only one to its disk.
    pub async fn relink(&self, link: &VolumeLink) -> Result<Linked, String> {
        let (disks, disk) = (
            self.text(&["ls", BY_ID]).await?,
            format!("{BY_ID}/{}", link.device_id),
        );
        if !disks.lines().any(|name| name == link.device_id) {
            // Someone may have linked it to the disk's new name.
            if self.attempt(&["ls", "-L", &link.path]).await?.is_err() {
                return Ok(Linked::DiskGone);
            }
        } else if link.path != disk {
            let folder = link.path.rsplit_once('/').map_or("/", |(folder, _)| folder);
            self.text(&["mkdir", "-p", folder]).await?;
            self.text(&["ln", "-s", "-f", "-T", &disk, &link.path])
                .await?;
        }
        let Some(own) = link.path.strip_prefix(LINKS) else {
            return Ok(Linked::Once);
        };
        let same = self
            .text(&[
                "find",
                "-L",
                LINKS,
                "-samefile",
                &link.path,
                "-printf",
                "%P\\n",
            ])
            .await?;
        Ok(same
            .lines()
            .find(|other| *other != own)
            .map_or(Linked::Once, |other| {
                Linked::Twice(format!("{LINKS}{other}"))
            }))
    }
}

impl Shell for NodeReader<'_> {
    async fn text(&self, command: &[&str]) -> Result<String, String> {
        let output = self.attempt(command).await.flatten();
        let output = output.map_err(|why| format!("`{}` failed: {why}", command.join(" ")))?;
        Ok(String::from_utf8_lossy(&output).into_owned())
    }
}

impl Cluster {
    pub async fn node_report(&self, node: &Node) -> NodeReport {
        match NodeReader::find(self, node).await {
            Ok(reader) => reader.report().await,
            Err(why) => NodeReport::unreadable(node.name(), &why),
        }
    }
}
