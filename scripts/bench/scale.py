"""`status` and a dry run on 50 to 2,000 nodes, beside the `kubectl get` calls that fetch the same."""

import gzip
import itertools
import json
import os
import time
from pathlib import Path

from harness import OTHER, PROGRAM, lab, line, peak, report, target, workload

SIZES = [int(size) for size in os.environ.get("NODES", "50 500 2000").split()]
# The lab's controllers leave objects with this label alone.
SCENERY = {"lab.example.test/scenery": ""}
NAMESPACE = "namespaces/openshift-machine-api"
MODEL, MODEL_MACHINE, DEAD = "cu-worker1", "test-cluster-xkmdh-worker-0", "cu-master2"

# As few calls as the namespaces and selectors allow. Neither side reads etcd through kubectl.
OUTLINE = "nodes,baremetalhosts,machines,machinehealthchecks,nodehealthchecks,etcds,clusterversions,infrastructures,provisionings"
SURVEY = "machinesets,controlplanemachinesets,machineconfigpools,persistentvolumes,clusteroperators,kubeapiservers,kubecontrollermanagers,kubeschedulers"
COMMON = [
    "-n openshift-machine-api configmaps -l app.kubernetes.io/managed-by=replace-node",
    "-n openshift-etcd pods -l app=etcd",
]
STATUS = [f"-n openshift-machine-api {OUTLINE}", *COMMON]
DRY_RUN = [
    f"-n openshift-machine-api {OUTLINE},{SURVEY},secrets",
    *COMMON,
    "-n openshift-etcd secrets",
    f"-A pods --field-selector spec.nodeName={DEAD}",
    "crd baremetalhosts.metal3.io machines.machine.openshift.io",
]


def real_images():
    """The list of images is most of a real Node's size, and the lab's Nodes have none."""
    if not (upstream := os.environ.get("REPLACE_NODE_UPSTREAM")):
        raise SystemExit("REPLACE_NODE_UPSTREAM must name the folder of the recordings")
    nodes = json.load(gzip.open(Path(upstream, "clusters/metal-6/nodes.json.gz")))["items"]
    return max((node["status"]["images"] for node in nodes), key=len)


def copies_of(cluster, numbers, machine, objects):
    """Copies of one worker's `objects`, each a collection and a name. They run no pod that could be
    asked about its network, so their names come after the real workers'."""
    images = real_images()
    server = next(s for s in json.loads(cluster.control("show"))["servers"] if s["name"] == MODEL)
    models = {collection: json.dumps(cluster.api("GET", f"{collection}/{name}")) for collection, name in objects}
    for n in numbers:
        node, octets = f"twin-{n}", f"{n >> 8}.{n & 255}"
        changes = {
            MODEL: node,
            machine: f"machine-{n}",
            f'"{server["ip"]}"': f'"127.1.{octets}"',
            server["bmcAddress"].split("/")[2]: f"127.2.{octets}:8443",
            server["uuid"]: f"{n:08x}{server['uuid'][8:]}",
            server["serial"]: f"COPY{n}",
        }
        for nic, mac in enumerate(server["macs"]):
            changes[mac] = f"02:ff:00:{nic:02x}:{n >> 8:02x}:{n & 255:02x}"
        for collection, text in models.items():
            for old, new in changes.items():
                text = text.replace(old, new)
            copy = json.loads(text)
            for key in "uid", "resourceVersion", "managedFields", "ownerReferences":
                copy["metadata"].pop(key, None)
            copy["metadata"].setdefault("labels", {}).update(SCENERY)
            if copy["kind"] == "Node":
                copy["status"]["images"] = images
            yield collection, copy


def copies(cluster, numbers):
    objects = [
        ("/api/v1/nodes", MODEL),
        (f"/api/v1/{NAMESPACE}/secrets", f"{MODEL}-bmc-secret"),
        (f"/apis/metal3.io/v1alpha1/{NAMESPACE}/baremetalhosts", MODEL),
        (f"/apis/machine.openshift.io/v1beta1/{NAMESPACE}/machines", MODEL_MACHINE),
    ]
    return copies_of(cluster, numbers, MODEL_MACHINE, objects)


def pods(nodes):
    for node, n in itertools.product(nodes, range(30)):
        yield "/api/v1/namespaces/default/pods", workload(f"{node}-{n}", node, SCENERY)


def compare(cluster, label, args, calls, runs):
    script = " && ".join(f"kubectl get -o json {call}" for call in calls)
    commands = ("sh", "-c", script), *((program, *args) for program in (PROGRAM, *OTHER))
    # The first round fills kubectl's discovery cache.
    _, *rounds = ([cluster.timed(*command) for command in commands] for _ in range(2 * runs))
    theirs, ours, *others = zip(*rounds)
    seconds = report(label, ours)
    for other in others:
        report("  the other build", other)
    ratio = seconds / report(f"{len(calls)} kubectl calls", theirs)
    target(f"{ratio:.2f} times; at most 0.5, and under 64 MB", ratio <= 0.5 and peak(ours) < 64)
    return seconds


def run(runs):
    work = {"status": (["status"], STATUS), "dry run": ([DEAD, "--dry-run"], DRY_RUN)}
    seconds = {name: [] for name in work}
    with lab("--workers", "1") as cluster:
        nodes = cluster.nodes()
        cluster.create(pods(nodes))
        cluster.control("fault", "kill", DEAD)
        for have, size in zip([len(nodes), *SIZES], SIZES):
            cluster.create(copies(cluster, range(have, size)))
            cluster.create(pods(f"twin-{n}" for n in range(have, size)))
            time.sleep(3)
            shown = cluster.status()["nodes"]
            assert len({row["host"] for row in shown} - {None}) == size
            line("a Node's size", f"{len(json.dumps(cluster.api('GET', f'/api/v1/nodes/twin-{have}'))) / 1000:.1f} kB")
            for name, (args, calls) in work.items():
                seconds[name].append(compare(cluster, f"{name}, {size} nodes", args, calls, runs))
    limit = SIZES[-1] / SIZES[-2]
    for name, times in seconds.items():
        growth = times[-1] / times[-2]
        target(f"{name} grows {growth:.1f} times; at most {limit:.0f}", growth <= limit)
