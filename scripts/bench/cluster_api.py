"""`status` and a dry run on 500 nodes of Cluster API, beside the `kubectl get` calls that fetch the same."""

import time
from collections.abc import Iterator

from harness import Lab, lab
from scale import DEAD, MODEL, compare, copies_of, pods

SIZE = 500
NAMESPACE = "namespaces/clusters"
MACHINES = f"/apis/cluster.x-k8s.io/v1beta2/{NAMESPACE}/machines"

POOLS = "clusters.cluster.x-k8s.io,machinedeployments,machinesets,kubeadmcontrolplanes,metal3machinetemplates,machinehealthchecks"
STATUS = [
    f"-n clusters nodes,baremetalhosts,machines.cluster.x-k8s.io,{POOLS}",
    "-n kube-system configmaps -l app.kubernetes.io/managed-by=replace-node",
    "-n kube-system pods -l component=etcd",
]
DRY_RUN = [*STATUS, "-A persistentvolumes,poddisruptionbudgets", f"-A pods --field-selector spec.nodeName={DEAD}"]


def copies(cluster: Lab, numbers: range) -> Iterator[tuple[str, dict]]:
    """Copies of one worker's Node, host and Machine. They belong to no pool, so no controller counts them."""
    machines = cluster.api("GET", MACHINES)["items"]
    machine = next(own["metadata"]["name"] for own in machines if own["status"]["nodeRef"]["name"] == MODEL)
    objects = [("/api/v1/nodes", MODEL), (f"/apis/metal3.io/v1alpha1/{NAMESPACE}/baremetalhosts", MODEL), (MACHINES, machine)]
    return copies_of(cluster, numbers, machine, objects)


def run(runs: int) -> None:
    with lab("--scenario", "capi", "--workers", "1") as cluster:
        numbers = range(len(cluster.nodes()), SIZE)
        cluster.control("fault", "kill", DEAD)
        cluster.create(copies(cluster, numbers))
        cluster.create(pods(f"twin-{n}" for n in numbers))
        time.sleep(3)
        assert len({row["host"] for row in cluster.status()["nodes"]} - {None}) == SIZE
        compare(cluster, f"status, {SIZE} nodes", ["status"], STATUS, runs)
        compare(cluster, f"dry run, {SIZE} nodes", [DEAD, "--dry-run"], DRY_RUN, runs)
