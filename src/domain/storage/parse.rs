//! Node-local volumes, and the forced wipes of LVMS and the Local Storage Operator.

use crate::domain::objects::kubernetes::HOSTNAME;
use serde_json::{Value, json};

use crate::domain::objects::{Parsed, Raw};
use crate::model::{
    BY_ID, Backing, DiskSelector, ForcedWipe, Kind, LONGHORN_DRIVER, LocalVolume, Replica,
    Selector, Time,
};

const FORCE_WIPE: &str = "forceWipeDevicesAndDestroyAllData";

/// On a CSIDriver, with the value `network`: the driver keeps no data on the nodes.
pub const STORAGE_ANNOTATION: &str = "replace-node.dev/storage";

/// CSI drivers for arrays, file servers and clouds, by the end of their names.
const NETWORK_DRIVERS: [&str; 30] = [
    ".csi.ceph.com",
    "nfs.csi.k8s.io",
    "smb.csi.k8s.io",
    "iscsi.csi.k8s.io",
    "secrets-store.csi.k8s.io",
    "csi.trident.netapp.io",
    "beegfs.csi.netapp.com",
    "powerstore.dellemc.com",
    "powermax.dellemc.com",
    "isilon.dellemc.com",
    "unity.dellemc.com",
    "csi.hpe.com",
    "block.csi.ibm.com",
    "hspc.csi.hitachi.com",
    "pure-csi",
    "infinibox-csi-driver",
    "csi.huawei.com",
    "csi.vastdata.com",
    "csi.san.synology.com",
    "csi.nutanix.com",
    "csi.vsphere.vmware.com",
    ".csi.openstack.org",
    "csi.kubevirt.io",
    "csi.ovirt.org",
    ".csi.aws.com",
    ".csi.azure.com",
    "pd.csi.storage.gke.io",
    "filestore.csi.storage.gke.io",
    ".csi.oraclecloud.com",
    "vpc.block.csi.ibm.io",
];
/// Words in the names of CSI drivers that keep data on the nodes' own disks.
const NODE_DRIVERS: [&str; 9] = [
    "openebs",
    "portworx",
    "linstor",
    "spectrumscale",
    "hostpath",
    "directpv",
    "storageos",
    "local",
    "lvm",
];
/// The kinds of volume that Kubernetes itself knows to be on a network.
const NETWORK_SOURCES: [&str; 12] = [
    "awsElasticBlockStore",
    "azureDisk",
    "azureFile",
    "cephfs",
    "cinder",
    "fc",
    "gcePersistentDisk",
    "glusterfs",
    "iscsi",
    "photonPersistentDisk",
    "rbd",
    "vsphereVolume",
];

/// `None` for a volume whose data is on no node.
fn backing(spec: &Value) -> Option<Backing> {
    let (csi, has) = (&spec["csi"], |source: &str| spec[source].is_object());
    Some(match csi.text("/driver") {
        "" if has("hostPath") => Backing::HostPath,
        "" if has("nfs") => Backing::Nfs(spec.text("/nfs/server").into()),
        "" if NETWORK_SOURCES.into_iter().any(has) => return None,
        "" if has("portworxVolume") => Backing::NodeDriver("pxd.portworx.com".into()),
        "" => Backing::Local,
        LONGHORN_DRIVER => Backing::Longhorn(csi.text("/volumeHandle").into()),
        driver if driver.starts_with("topolvm.") => Backing::Lvms,
        driver
            if driver.ends_with(".csi.ceph.com")
                && let Some(pool) = csi.some_text("/volumeAttributes/pool") =>
        {
            Backing::Ceph {
                namespace: csi.text("/volumeAttributes/clusterID").into(),
                pool,
            }
        }
        driver if NETWORK_DRIVERS.iter().any(|known| driver.ends_with(known)) => return None,
        driver if NODE_DRIVERS.iter().any(|word| driver.contains(word)) => {
            Backing::NodeDriver(driver.into())
        }
        driver => Backing::UnknownDriver(driver.into()),
    })
}

/// `None` for a volume whose data is on no node.
pub fn local_volume(raw: &Value) -> Parsed<Option<LocalVolume>> {
    const TERMS: &str = "/spec/nodeAffinity/required/nodeSelectorTerms";
    let Some(backing) = backing(&raw["spec"]) else {
        return Ok(None);
    };
    let rules = raw
        .items(TERMS)
        .iter()
        .flat_map(|term| [term.items("/matchExpressions"), term.items("/matchFields")])
        .flatten();
    let nodes = rules
        .filter(|rule| rule["operator"] == "In")
        .flat_map(|rule| rule.items("/values"));
    let (meta, claim) = (raw.meta(), raw.at("/spec/claimRef"));

    let is_given_up = raw.text("/status/phase") == "Released"
        && raw.text("/spec/persistentVolumeReclaimPolicy") == "Delete";
    let path = raw
        .some_text("/spec/local/path")
        .or(raw.some_text("/spec/hostPath/path"));
    let direct = path
        .as_ref()
        .and_then(|path| path.strip_prefix(BY_ID)?.strip_prefix('/'));
    let owner = "storage.openshift.com/owner-kind";
    Ok(Some(LocalVolume {
        claim: (claim.some_text("/name"))
            .map(|name| format!("{}/{name}", claim.text("/namespace"))),
        is_given_up,
        nodes: nodes.map(|name| name.text("").into()).collect(),
        affinity: raw.typed(TERMS)?,
        class: raw.text("/spec/storageClassName").into(),
        backing,
        device_id: meta
            .annotation("storage.openshift.com/device-id")
            .or(direct)
            .map(String::from),
        path,
        by_local_volume: meta
            .labels
            .get(owner)
            .is_some_and(|kind| kind == "LocalVolume"),
        uid: meta.uid,
        name: meta.name,
    }))
}

/// The name of a CSIDriver that an administrator has declared to be network storage.
pub fn declared_network_driver(raw: &Value) -> Option<String> {
    let meta = raw.meta();
    (meta.annotation(STORAGE_ANNOTATION) == Some("network")).then_some(meta.name)
}

/// The drivers that a CSINode lists.
pub fn drivers(raw: &Value) -> Vec<String> {
    raw.items("/spec/drivers")
        .iter()
        .map(|driver| driver.text("/name").into())
        .collect()
}

/// Longhorn counts a replica as healthy by the same fields of its spec.
pub fn replica(raw: &Value) -> Replica {
    let meta = raw.meta();
    let is_sound = !meta.deleting
        && raw.text("/spec/failedAt").is_empty()
        && raw["spec"]["active"] != false
        && !["error", "unknown"].contains(&raw.text("/status/currentState"));
    Replica {
        name: meta.name,
        volume: raw.text("/spec/volumeName").into(),
        node: raw.text("/spec/nodeID").into(),
        healthy_since: Time::parse(raw.text("/spec/healthyAt")).filter(|_| is_sound),
    }
}

/// A term's `matchFields` are left out, so it may select more nodes than it really does.
fn node_terms(holder: &Value) -> Parsed<Vec<Selector>> {
    holder.typed("/nodeSelector/nodeSelectorTerms")
}

pub fn lvms_wipes(raw: &Value) -> Parsed<Vec<ForcedWipe>> {
    let wipe = |class: &Value| {
        Ok(ForcedWipe {
            owner: format!("LVMCluster {}", raw.text("/metadata/name")),
            lvms: true,
            class: format!("lvms-{}", class.text("/name")),
            nodes: node_terms(class)?,
        })
    };
    let classes = raw.items("/spec/storage/deviceClasses").iter();
    classes
        .filter(|class| class["deviceSelector"][FORCE_WIPE] == true)
        .map(wipe)
        .collect()
}

pub fn local_storage_wipes(raw: &Value) -> Parsed<Vec<ForcedWipe>> {
    let wipe = |devices: &Value| {
        Ok(ForcedWipe {
            owner: format!("LocalVolume {}", raw.text("/metadata/name")),
            lvms: false,
            class: devices.text("/storageClassName").into(),
            nodes: node_terms(&raw["spec"])?,
        })
    };
    let groups = raw.items("/spec/storageClassDevices").iter();
    groups
        .filter(|devices| devices[FORCE_WIPE] == true)
        .map(wipe)
        .collect()
}

/// Only the diskmaker of the volume's own node lifts it.
const LINK_FINALIZER: &str = "storage.openshift.com/lso-symlink-deleter";

fn by_hostname(rule: &Value) -> bool {
    rule["key"] == HOSTNAME && rule["operator"] == "In"
}

pub fn disk_selector(kind: Kind, raw: &Value) -> DiskSelector {
    let rules = raw
        .items("/spec/nodeSelector/nodeSelectorTerms")
        .iter()
        .flat_map(|term| term.items("/matchExpressions"));
    let hostnames = rules
        .filter(|rule| by_hostname(rule))
        .flat_map(|rule| rule.items("/values"));
    DiskSelector {
        target: raw.meta().target(kind),
        hostnames: hostnames.map(|name| name.text("").into()).collect(),
    }
}

pub fn swap_hostname(raw: &Value, old: &str, new: &str) -> Value {
    let mut terms = raw.items("/spec/nodeSelector/nodeSelectorTerms").to_vec();
    let rules = terms
        .iter_mut()
        .filter_map(|term| term.get_mut("matchExpressions")?.as_array_mut())
        .flatten();
    for values in rules
        .filter(|rule| by_hostname(rule))
        .filter_map(|rule| rule.get_mut("values")?.as_array_mut())
    {
        if values.iter().any(|name| name == old) {
            values.retain(|name| name != old && name != new);
            values.push(new.into());
        }
    }
    json!({"spec": {"nodeSelector": {"nodeSelectorTerms": terms}}})
}

pub fn without_link_finalizer(raw: &Value) -> Value {
    let mut finalizers = raw.meta().finalizers;
    finalizers.retain(|name| name != LINK_FINALIZER);
    json!({"metadata": {"finalizers": finalizers}})
}
