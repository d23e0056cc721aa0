"""What a dead master's replacement asks of the API server of 500 nodes, while the other Nodes are
quiet and while they update their status."""

import itertools
import os
import threading
import time
from collections import Counter

from harness import COUNTED, PROGRAM, lab, line, target
from relay import Relay
from scale import DEAD, copies

NODES = int(os.environ.get("NODES", 500))


def update_status(cluster, names, stop, updates):
    """Twenty a second."""
    for name in itertools.cycle(names):
        if stop.wait(0.05):
            return
        body = {"status": {"nodeInfo": {"bootID": str(time.time())}}}
        connection = cluster.connect()
        updates.append(cluster.ask(connection, "PATCH", f"/api/v1/nodes/{name}/status", body).status)
        connection.close()


def replace(busy):
    with lab("--workers", "1") as cluster:
        numbers = range(len(cluster.nodes()), NODES)
        cluster.create(copies(cluster, numbers))
        relay = Relay(cluster.server)
        config = cluster.kubeconfig("counted", relay.servers, cluster.counted_token())
        cluster.control("fault", "kill", DEAD)
        cluster.control("set", "pace", "5")
        stop, updates = threading.Event(), []
        others = threading.Thread(target=update_status, args=(cluster, [f"twin-{n}" for n in numbers if busy], stop, updates))
        others.start()
        try:
            run = cluster.timed(PROGRAM, DEAD, "--yes", "--kubeconfig", config, "--etcd-direct")
        finally:
            stop.set()
            others.join()
        asked = cluster.requests(COUNTED, run.start)
    kinds = Counter(entry.get("objectRef", {}).get("resource", "other") for entry in asked)
    whole = sum(entry["requestURI"] == "/api/v1/nodes?limit=100&labelSelector=&fieldSelector=" for entry in asked)
    line(f"{updates.count(200)} updates of other Nodes", f"{len(asked)} requests, {relay.received / 1e6:.1f} MB, {run.seconds:.0f} s, peak {run.megabytes:.0f} MB")
    line("  by kind", ", ".join(f"{count} {kind}" for kind, count in kinds.most_common(6)))
    line("  lists of every Node", whole)
    return len(asked) / run.seconds, updates.count(200) / run.seconds


def run(_runs):
    (quiet, _), (busy, updates) = replace(False), replace(True)
    # Two runs never poll quite as often as each other.
    cost = (busy - quiet) / updates
    target(f"{cost:.2f} requests for each update; none, within 0.1", cost <= 0.1)
