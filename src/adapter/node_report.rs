//! Asks a running node about its disks, network and name. The programs run in the
//! machine-config-daemon pod that every node has, so a dry run and `check` create nothing. Only
//! `relink` writes.

use std::net::IpAddr;
use std::time::Duration;

use serde_json::Value;
use tokio::time::timeout;

use super::cluster::Cluster;
use super::exec::Ended;
use super::query::Query;
use crate::model::{Kind, Node, NodeReport, Object, Target, Uplink, VolumeLink};
use crate::platform::links::{self, Layer, Link};
use crate::platform::{MACHINE_CONFIG_NAMESPACE, Raw, kubernetes, lsblk};

const DAEMON: &str = "machine-config-daemon";
const DEADLINE: Duration = Duration::from_secs(15);
/// On bare metal, `/etc/resolv.conf` leads to the node's own CoreDNS, which a ramdisk lacks.
const RESOLVER: &str = "/var/run/NetworkManager/resolv.conf";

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

    async fn text(&self, command: &[&str]) -> Result<String, String> {
        let output = self.attempt(command).await.flatten();
        let output = output.map_err(|why| format!("`{}` failed: {why}", command.join(" ")))?;
        Ok(String::from_utf8_lossy(&output).into_owned())
    }

    async fn json(&self, command: &[&str]) -> Result<Value, String> {
        let text = self.text(command).await?;
        serde_json::from_str(&text).map_err(|_| format!("`{}` printed no JSON", command.join(" ")))
    }

    async fn links(&self) -> Result<Vec<Link>, String> {
        let routes = async |family, wanted: fn(&IpAddr) -> bool| match self
            .node
            .addresses
            .iter()
            .any(wanted)
        {
            true => {
                self.json(&["ip", family, "-json", "route", "show", "default"])
                    .await
            }
            false => Ok(Value::Null),
        };
        let (interfaces, v4, v6) = tokio::try_join!(
            self.json(&["ip", "-json", "-details", "address", "show"]),
            routes("-4", IpAddr::is_ipv4),
            routes("-6", IpAddr::is_ipv6),
        )?;
        Ok(links::from_ip(
            interfaces.items(""),
            &[v4.items(""), v6.items("")].concat(),
        ))
    }

    async fn uplink(&self, mut links: Vec<Link>, holder: usize) -> Result<Uplink, String> {
        if let Link {
            name,
            layer: Layer::Bridge { ports, tag },
            ..
        } = &mut links[holder]
        {
            let (list, get) = (
                ["ovs-vsctl", "list-ifaces", name],
                ["ovs-vsctl", "get", "port", name, "tag"],
            );
            let (listed, tagged) = tokio::try_join!(self.text(&list), self.text(&get))?;
            *ports = listed.lines().map(String::from).collect();
            *tag = tagged.trim().parse().ok().filter(|tag| *tag != 0);
        }
        let mut uplink = links::uplink(&links, &self.node.addresses)?;
        let resolver = self.text(&["cat", RESOLVER]).await?;
        uplink.dns = links::resolver(&resolver, "nameserver");
        uplink.search = links::resolver(&resolver, "search");
        Ok(uplink)
    }

    async fn lease_name(&self, link: &Link) -> Result<Option<String>, String> {
        if link.addresses.iter().all(|(_, dynamic)| !dynamic) {
            return Ok(None);
        }
        let command = [
            "nmcli",
            "--terse",
            "--fields",
            "DHCP4,DHCP6",
            "device",
            "show",
            &link.name,
        ];
        Ok(links::lease_name(&self.text(&command).await?))
    }

    pub async fn report(&self) -> NodeReport {
        let network = async {
            let links = self.links().await?;
            let holder = links::holder(&links, &self.node.addresses)?;
            Ok::<_, String>(tokio::join!(
                self.uplink(links.clone(), holder),
                self.lease_name(&links[holder])
            ))
        };
        // Most nodes have no such folder.
        let bridges = self.text(&["ls", "/etc/nmstate/openshift"]);
        let (network, devices, bridges) =
            tokio::join!(network, self.json(&lsblk::COMMAND), bridges);
        let (uplink, lease_name) = network.unwrap_or_else(|why| (Err(why.clone()), Err(why)));
        NodeReport {
            node: self.node.name(),
            uplink,
            lease_name,
            devices: devices.and_then(|output| lsblk::devices(&output)),
            bridge_files: (bridges.unwrap_or_default().lines().map(String::from)).collect(),
        }
    }

    /// Makes a volume's link again. `false` if its disk is not in the server.
    pub async fn relink(&self, link: &VolumeLink) -> Result<bool, String> {
        let disks = self.text(&["ls", "/dev/disk/by-id"]).await?;
        if !disks.lines().any(|name| name == link.device_id) {
            // Someone may have linked it to the disk's new name.
            return Ok(self.text(&["ls", "-L", &link.path]).await.is_ok());
        }
        self.text(&[
            "mkdir",
            "-p",
            link.path.rsplit_once('/').map_or("/", |(folder, _)| folder),
        ])
        .await?;
        self.text(&[
            "ln",
            "-s",
            "-f",
            "-T",
            &format!("/dev/disk/by-id/{}", link.device_id),
            &link.path,
        ])
        .await
        .map(|_| true)
    }
    /// The name that the site's own DNS servers give `address`.
    pub async fn reverse_name(&self, address: IpAddr) -> Result<Option<String>, String> {
        let (resolver, address) = (self.text(&["cat", RESOLVER]).await?, address.to_string());
        let mut answer = Ok(None);
        for server in links::resolver(&resolver, "nameserver").iter().take(3) {
            let command = [
                "dig",
                "+short",
                "+time=2",
                "+tries=1",
                &format!("@{server}"),
                "-x",
                &address,
            ];
            answer = self
                .text(&command)
                .await
                .map(|text| links::reverse_name(&text));
            if answer.is_ok() {
                break;
            }
        }
        answer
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
