//! Healthy objects, as the product sees them, for the server of a given number.

use std::fmt::Debug;
use std::net::IpAddr;

use ipnet::IpNet;

use super::setup::SPARE;
use crate::domain::node::csr_rules::{
    BOOTSTRAPPER, BOOTSTRAPPER_GROUPS, CLIENT_SIGNER, SERVING_SIGNER,
};
use crate::domain::objects::{ETCD_NAMESPACE, HOSTS_NAMESPACE};
use crate::model::{
    Address, BlockDevice, BootMode, CertificateRequest, Csr, Disk, Hardware, Host, HostName,
    HostState, Kind, Labels, Machine, MachineName, Member, MemberId, Meta, Nic, Node, NodeName,
    NodeReport, Owner, Pod, Port, Power, Role, RootHints, System, SystemStatus, Time, Uid, Uplink,
};

/// The clock stands still.
pub const NOW: Time = Time(1_800_000_000);
const LONG_AGO: Time = Time(NOW.0 - 86_400);

pub fn uid(kind: Kind, which: impl Debug) -> Uid {
    Uid::trusted(format!("{kind}/{which:?}"))
}

pub fn name(server: usize) -> String {
    match server {
        ..=5 => format!("master-{server}"),
        SPARE.. => format!("spare-{server}"),
        _ => format!("worker-{server}"),
    }
}

pub fn bmc_address(server: usize) -> String {
    format!("redfish-virtualmedia://bmc-{server}.example.test/redfish/v1/Systems/1")
}

pub fn labels(pairs: &[(&str, &str)]) -> Labels {
    pairs
        .iter()
        .map(|(key, value)| (key.to_string(), value.to_string()))
        .collect()
}

pub fn meta(kind: Kind, namespace: &str, name: &str, which: impl Debug) -> Meta {
    Meta {
        namespace: namespace.into(),
        name: name.into(),
        uid: uid(kind, which),
        created: LONG_AGO,
        ..Meta::default()
    }
}

pub fn owner(kind: &str, uid: Uid) -> Owner {
    Owner {
        kind: kind.into(),
        name: "owner".into(),
        uid,
        controller: true,
    }
}

pub fn disk(name: &str, serial: &str) -> Disk {
    Disk {
        name: Some(name.into()),
        serial: Some(serial.into()),
        size_bytes: Some(480 << 30),
        ..Disk::default()
    }
}

pub fn root_hint(server: usize) -> RootHints {
    RootHints {
        serial_number: Some(format!("ROOT{server}")),
        ..RootHints::default()
    }
}

/// A running pod of a ReplicaSet.
pub fn pod(namespace: &str, name: &str, node: &NodeName, which: impl Debug) -> Pod {
    let mut meta = meta(Kind::Pod, namespace, name, which);
    meta.owners.push(owner("ReplicaSet", Uid::trusted(name)));
    Pod {
        meta,
        node: node.clone(),
        running: true,
        ready: true,
        ..Pod::default()
    }
}

fn strings(items: &[&str]) -> Vec<String> {
    items.iter().map(|item| item.to_string()).collect()
}

pub fn client_csr(node: &str, which: &str) -> Csr {
    Csr {
        meta: Meta {
            created: NOW,
            ..meta(
                Kind::CertificateSigningRequest,
                "",
                &format!("csr-{which}"),
                which,
            )
        },
        signer: CLIENT_SIGNER.into(),
        requester: BOOTSTRAPPER.into(),
        groups: strings(&BOOTSTRAPPER_GROUPS),
        usages: strings(&["digital signature", "client auth"]),
        request: Some(CertificateRequest {
            common_names: vec![format!("system:node:{node}")],
            organizations: strings(&["system:nodes"]),
            ..CertificateRequest::default()
        }),
        ..Csr::default()
    }
}

pub fn serving_csr(node: &str, addresses: &[IpAddr]) -> Csr {
    let client = client_csr(node, "serving");
    Csr {
        signer: SERVING_SIGNER.into(),
        requester: format!("system:node:{node}"),
        groups: strings(&["system:nodes", "system:authenticated"]),
        usages: strings(&["digital signature", "server auth"]),
        request: client.request.clone().map(|request| CertificateRequest {
            dns_names: vec![node.into()],
            addresses: addresses.into(),
            ..request
        }),
        ..client
    }
}

/// One server, and all that a cluster has for it while it is a node.
#[derive(Clone)]
pub struct Parts {
    pub system: System,
    pub host: Host,
    pub machine: Machine,
    pub node: Node,
    pub member: Member,
    pub etcd_pod: Pod,
}

impl Parts {
    pub fn new(server: usize, name: &str, role: Role, which: impl Debug + Copy) -> Self {
        let node_name = NodeName::trusted(name);
        let machine_name = format!("machine-{server}");
        let addresses = vec![IpAddr::from([192, 0, 2, server as u8])];
        let uuid = format!("0011223{server}-4455-6677-8899-aabbccddeeff")
            .parse()
            .ok();
        let mac = format!("00:00:5e:00:53:0{server}").parse().unwrap();
        let serial = Some(format!("SN{server}"));
        let disks = vec![
            disk("/dev/sda", &format!("ROOT{server}")),
            disk("/dev/sdb", &format!("DATA{server}")),
        ];
        let role_label = format!("node-role.kubernetes.io/{}", role.as_str());
        Self {
            system: System {
                path: "/redfish/v1/Systems/1".into(),
                status: SystemStatus {
                    uuid,
                    serial: serial.clone(),
                    power: Power::On,
                    reset_target: Some("/reset".into()),
                },
                macs: vec![mac],
                disks: disks.clone(),
                boot_mode: Some(BootMode::Uefi),
                virtual_media: Some(true),
                ..System::default()
            },
            host: Host {
                meta: meta(Kind::BareMetalHost, HOSTS_NAMESPACE, name, which),
                state: HostState::Provisioned,
                bmc_address: Some(bmc_address(server)),
                boot_mac: Some(mac),
                root: Some(root_hint(server)),
                consumer: Some(machine_name.clone()),
                deploying: true,
                hardware: Hardware {
                    capacity: Default::default(),
                    firmware: None,
                    ports: Vec::new(),
                    hostname: name.into(),
                    serial,
                    macs: vec![mac],
                    addresses: addresses.clone(),
                    disks,
                    model: Some("Model 1".into()),
                    nics: vec![Nic {
                        name: "eno1".into(),
                        mac: Some(mac),
                        address: Some(addresses[0]),
                    }],
                },
                ..Host::default()
            },
            machine: Machine {
                meta: meta(Kind::Machine, HOSTS_NAMESPACE, &machine_name, which),
                role,
                phase: "Running".into(),
                node: Some(node_name.clone()),
                host: Some(HostName::trusted(name)),
                addresses: addresses.clone(),
                ..Machine::default()
            },
            node: Node {
                meta: Meta {
                    labels: labels(&[(&role_label, "")]),
                    ..meta(Kind::Node, "", name, which)
                },
                role,
                ready: true,
                since: LONG_AGO,
                addresses: addresses.clone(),
                uuid,
                machine: Some(MachineName::trusted(machine_name)),
                host: Some(HostName::trusted(name)),
                ..Node::default()
            },
            etcd_pod: Pod {
                mirror: true,
                etcd_image: Some("etcd".into()),
                ..pod(
                    ETCD_NAMESPACE,
                    &format!("etcd-{name}"),
                    &node_name,
                    ("etcd", which),
                )
            },
            member: Member {
                id: MemberId(server as u64),
                name: Some(node_name),
                addresses,
                learner: false,
                trouble: None,
            },
        }
    }
}

/// What a node says of itself when it is on DHCP, which gives it its name.
pub fn report(server: usize) -> NodeReport {
    let Parts { node, host, .. } = Parts::new(server, &name(server), Role::Worker, server);
    let device = |(index, disk): (usize, Disk)| BlockDevice {
        disk,
        root: index == 0,
        bootable: index == 0,
        ..BlockDevice::default()
    };
    NodeReport {
        node: node.name(),
        uplink: Ok(Uplink {
            ports: vec![Port {
                name: "eno1".into(),
                ..Port::default()
            }],
            addresses: vec![Address {
                net: IpNet::new(node.addresses[0], 24).unwrap(),
                dynamic: true,
                gateway: Some([192, 0, 2, 254].into()),
            }],
            dns: vec!["192.0.2.253".into()],
            ..Uplink::default()
        }),
        lease_name: Ok(Some(name(server))),
        devices: Ok(host
            .hardware
            .disks
            .into_iter()
            .enumerate()
            .map(device)
            .collect()),
        bridge_files: Vec::new(),
    }
}
