//! A short-lived privileged pod, through which programs run on a node's own file system.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep, timeout};

use super::cluster::Cluster;
use super::exec::Ended;
use crate::domain::network::network_manager;
use crate::domain::objects::{ETCD_NAMESPACE, Raw, kubernetes};
use crate::model::{
    HelperPod, Kind, NodeName, Object, PeerNetwork, RUN_ANNOTATION, RunId, Target, minutes,
};

/// The pod ends by itself after this long, should its run be killed.
const LIFETIME_SECONDS: u32 = 1800;

pub struct NodeShell<'a> {
    cluster: &'a Cluster,
    node: NodeName,
    pod: Target,
    started: OnceCell<Result<(), String>>,
}

fn pod_name(run: &RunId) -> String {
    format!("replace-node-{run}")
}

/// `openshift-etcd` allows privileged pods, and a namespace of our own could hang while
/// aggregated APIs are down. The node has the image, so no registry is needed.
fn manifest(on: &HelperPod, run: &RunId, writable: bool) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": pod_name(run),
            "namespace": ETCD_NAMESPACE,
            "labels": {"app.kubernetes.io/managed-by": "replace-node", RUN_ANNOTATION: run},
        },
        "spec": {
            "nodeName": on.node,
            "hostNetwork": true,
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "activeDeadlineSeconds": LIFETIME_SECONDS,
            "terminationGracePeriodSeconds": 0,
            "tolerations": [{"operator": "Exists"}],
            "volumes": [{"name": "host", "hostPath": {"path": "/"}}],
            "containers": [{
                "name": "shell",
                "image": on.image,
                "imagePullPolicy": "IfNotPresent",
                "command": ["sleep", LIFETIME_SECONDS.to_string()],
                "securityContext": {"privileged": true, "runAsUser": 0},
                "volumeMounts": [{"name": "host", "mountPath": "/host", "readOnly": !writable}],
            }],
        },
    })
}

/// Deletes the run's pod, if an interrupted attempt has left it.
pub async fn sweep(cluster: &Cluster, run: &RunId) -> Result<(), String> {
    let found = cluster.get(Kind::Pod, ETCD_NAMESPACE, &pod_name(run)).await;
    match found.map_err(|e| e.to_string())? {
        Some(pod) => cluster
            .delete(&pod.meta().target(Kind::Pod), Some(0))
            .await
            .map_err(|e| e.to_string()),
        None => Ok(()),
    }
}

impl<'a> NodeShell<'a> {
    /// Creates the pod; the first program waits until it runs. The caller ends with [`NodeShell::close`].
    pub async fn open(
        cluster: &'a Cluster,
        on: &HelperPod,
        run: &RunId,
        writable: bool,
    ) -> Result<Self, String> {
        sweep(cluster, run).await?;
        let created = cluster
            .create(Kind::Pod, &manifest(on, run, writable))
            .await;
        let pod = kubernetes::pod(&created.map_err(|e| e.to_string())?).target();
        Ok(Self {
            cluster,
            node: on.node.clone(),
            pod,
            started: OnceCell::new(),
        })
    }

    async fn started(&self) -> Result<(), String> {
        let deadline = Instant::now() + minutes(2);
        loop {
            let read = self
                .cluster
                .get(Kind::Pod, ETCD_NAMESPACE, &self.pod.name)
                .await;
            let why = match read.map(|raw| raw.as_ref().map(kubernetes::pod)) {
                Ok(Some(pod)) if pod.running => return Ok(()),
                Ok(Some(pod)) if !pod.finished => {
                    pod.waiting.unwrap_or_else(|| "it is pending".into())
                }
                Ok(_) => return Err(format!("{} ended before it was used", self.pod)),
                Err(error) => error.to_string(),
            };
            if Instant::now() > deadline || why.contains("ImagePull") {
                return Err(format!(
                    "{} did not start on {}: {why}",
                    self.pod, self.node
                ));
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn attempt(&self, command: &[&str]) -> Result<Ended, String> {
        self.started.get_or_init(|| self.started()).await.clone()?;
        let result = timeout(
            minutes(2),
            self.cluster
                .exec_on_host(&self.pod, ("shell", "/host"), command),
        )
        .await;
        let result = result.unwrap_or_else(|_| Err("it did not end in 2 minutes".into()));
        result.map_err(|why| self.failed(command, &why))
    }

    fn failed(&self, command: &[&str], why: &str) -> String {
        format!("`{}` failed on {}: {why}", command.join(" "), self.node)
    }

    pub async fn run(&self, command: &[&str]) -> Result<Vec<u8>, String> {
        self.attempt(command)
            .await?
            .map_err(|why| self.failed(command, &why))
    }

    async fn exists(&self, path: &str) -> Result<bool, String> {
        Ok(self.attempt(&["test", "-e", path]).await?.is_ok())
    }

    /// Reads the node's NetworkManager profiles. They may hold keys, so none is kept.
    pub async fn network(&self) -> Result<PeerNetwork, String> {
        let tar = self
            .run(&[
                "tar",
                "-cf",
                "-",
                "-C",
                "/etc/NetworkManager",
                "system-connections",
            ])
            .await?;
        let mut needs = Vec::new();
        let mut archive = tar::Archive::new(tar.as_slice());
        for entry in archive.entries().map_err(|e| e.to_string())? {
            let mut keyfile = Vec::new();
            (entry.and_then(|mut entry| std::io::Read::read_to_end(&mut entry, &mut keyfile)))
                .map_err(|e| {
                    format!("the network profiles of {} cannot be read: {e}", self.node)
                })?;
            needs.extend(network_manager::needs(&String::from_utf8_lossy(&keyfile)));
        }
        needs.sort_unstable();
        needs.dedup();
        Ok(PeerNetwork {
            node: self.node.clone(),
            needs: needs.into_iter().map(String::from).collect(),
        })
    }

    /// Stops etcd by moving its manifest away, then moves its data after it. Nothing is deleted.
    pub async fn set_etcd_aside(&self, run: &RunId) -> Result<(), String> {
        const MANIFEST: &str = "/etc/kubernetes/manifests/etcd-pod.yaml";
        const DATA: &str = "/var/lib/etcd/member";
        let aside = format!("/var/lib/etcd-replaced-{run}");
        self.run(&["mkdir", "-p", "-m", "700", &aside]).await?;
        if self.exists(MANIFEST).await? {
            self.run(&["mv", MANIFEST, &aside]).await?;
        }
        let (pod, deadline) = (format!("etcd-{}", self.node), Instant::now() + minutes(3));
        while !matches!(
            self.cluster.get(Kind::Pod, ETCD_NAMESPACE, &pod).await,
            Ok(None)
        ) {
            if Instant::now() > deadline {
                return Err(format!("pod {pod} has not stopped"));
            }
            sleep(Duration::from_millis(250)).await;
        }
        if self.exists(DATA).await? {
            self.run(&["mv", DATA, &aside]).await?;
        }
        Ok(())
    }

    /// A pod that cannot be deleted now ends by itself, and is swept when the run closes.
    pub async fn close(self) {
        let _ = self.cluster.delete(&self.pod, Some(0)).await;
    }
}
