"""`check` on a hub's 200 clusters, beside 50. Each has its own objects on the hub, and all lead to one lab."""

import json
from typing import Any

from harness import PROGRAM, Lab, lab, peak, processor_time, report, report_processor, target

SIZES = 50, 200
KINDS = "secrets,clusterdeployments,infraenvs,nmstateconfigs,baremetalhosts,agents"


def on_hub(cluster: Lab, *args: str) -> str:
    return cluster.output("kubectl", "--kubeconfig", str(cluster.dir / "hub.kubeconfig"), *args)


def copied(original: dict[str, Any], namespace: str) -> dict[str, Any]:
    kept = {key: original["metadata"][key] for key in ("name", "labels", "annotations") if key in original["metadata"]}
    body = {key: value for key, value in original.items() if key != "status"}
    moved = json.dumps({**body, "metadata": {**kept, "namespace": namespace}})
    return json.loads(moved.replace('"namespace": "test-cluster"', f'"namespace": "{namespace}"'))


def add_clusters(cluster: Lab, numbers: range) -> None:
    originals = json.loads(on_hub(cluster, "get", KINDS, "-n", "test-cluster", "-o", "json"))["items"]
    items: list[dict[str, Any]] = []
    for namespace in (f"site-{number}" for number in numbers):
        items.append({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        items.extend(copied(original, namespace) for original in originals)
    file = cluster.dir / "sites.json"
    file.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    on_hub(cluster, "create", "--validate=false", "-f", str(file))


def run(runs: int) -> None:
    seconds, have = [], 1
    with lab("--scenario=hub", "--git=none") as cluster:
        for size in SIZES:
            add_clusters(cluster, range(have, size))
            have = size
            timed, used = [], []
            for _ in range(runs):
                with processor_time(used):
                    timed.append(cluster.timed(PROGRAM, "check", "--hub-kubeconfig", cluster.dir / "hub.kubeconfig"))
            seconds.append(report(f"clusters: {size}", timed))
            report_processor(used)
    target(f"{peak(timed):.0f} MB; under 256", peak(timed) < 256)
    target(f"{seconds[1] / seconds[0]:.2f} times as long; at most 4", seconds[1] <= 4 * seconds[0])
