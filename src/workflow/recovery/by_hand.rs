//! What is left to do on OpenShift 4.10 to 4.17, with the cluster's own names.

use crate::model::{Master, NodeName, Recovery, Version, all_of, quoted};
use crate::platform::metal3::DETACHED;
use crate::platform::on_master::folder;

pub fn steps(run: &Recovery, dead: &[NodeName]) -> Vec<String> {
    let dead = |master: &Master| dead.contains(&master.name);
    let plan = &run.plan;
    let Some((survivor, _)) = run.chosen() else {
        return Vec::new();
    };
    let names = |wanted: &dyn Fn(&Master) -> bool| {
        all_of(
            plan.masters
                .iter()
                .filter(|master| wanted(master))
                .map(|master| &master.name),
        )
    };
    let (others, fenced) = (
        names(&|master| master.name != *survivor && !dead(master)),
        names(&dead),
    );
    let destination = plan
        .masters
        .iter()
        .find(|master| master.name == *survivor)
        .map_or("", |master| &master.destination);
    // A folder of the run's own, since the script would take an older backup that it found there.
    let own = quoted(&format!("/home/core/{}", plan.run));
    let host = if destination.contains(':') {
        format!("[{destination}]")
    } else {
        destination.into()
    };
    let (copy, backup) = match (
        &plan.backup,
        run.saved(survivor)
            .filter(|path| path.extension().is_none()),
    ) {
        (Some(_), _) => (None, format!("{}/backup", folder(&plan.run))),
        (None, Some(saved)) => (
            Some(format!(
                "Copy the saved data to {survivor}: `scp -r {} core@{host}:{own}`.",
                quoted(&saved.display().to_string())
            )),
            own.clone(),
        ),
        (None, None) => (
            Some(format!(
                "The member on {survivor} gave no snapshot. Copy your newest backup to {own} there."
            )),
            own.clone(),
        ),
    };
    let version = plan.cluster.version.parse().unwrap_or(Version::OLDEST);
    let network = match version >= Version(4, 14) {
        true => {
            "With OVN-Kubernetes: delete the ovnkube-control-plane pods. Then, on each node, delete /var/lib/ovn-ic/etc/*.db, restart ovs-vswitchd and ovsdb-server, and delete its ovnkube-node pod."
        }
        false => {
            "With OVN-Kubernetes: delete /var/lib/ovn/etc/*.db on each master, then the ovnkube-master and ovnkube-node pods."
        }
    };
    let unless_empty = |names: &str, step: String| (!names.is_empty()).then_some(step);
    [
        copy,
        unless_empty(&others, format!("On {others}: move the etcd, kube-apiserver, kube-controller-manager, kube-scheduler and keepalived manifests out of /etc/kubernetes/manifests. Once their containers have stopped, move /var/lib/etcd away, and remove the API's virtual IP with `ip address del`.")),
        Some(format!("On {survivor}: move everything but `member` out of /var/lib/etcd, or the restored etcd does not start.")),
Some(format!("On {survivor}, once only: `sudo -E /usr/local/bin/cluster-restore.sh {backup}`. A second run destroys the data that the first has set aside.")),
        unless_empty(&fenced, format!("Keep {fenced} off. As soon as the API answers, annotate their hosts with {DETACHED}, or Metal3 powers them on.")),
        Some("Restart the kubelet of each live master, and approve the pending CSRs. On a node that is not Ready, first delete /var/lib/kubelet/pki/*.pem.".into()),
        Some(network.into()),
        unless_empty(&fenced, format!("Run `replace-node take-out NODE` for each of {fenced}, and then `replace-node NODE` for each.")),
        Some("Set useUnsupportedUnsafeNonHANonProductionUnstableEtcd in the etcd operator's unsupportedConfigOverrides. Set a new forceRedeploymentReason on etcd, kubeapiserver, kubecontrollermanager and kubescheduler, and wait for each in turn. Remove the override.".into()),
        Some(format!("Check these steps against \"Restoring to a previous cluster state\" for OpenShift {version}: they vary by z-stream.")),
    ]
    .into_iter()
    .flatten()
    .collect()
}
