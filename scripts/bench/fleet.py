"""`check` on 50 clusters that are each 200 ms away, beside one. All 50 are ports of one lab."""

import json
import resource
import subprocess
import time
from statistics import median

from harness import PROGRAM, lab, line, spread, target
from relay import Relay

CLUSTERS = 50


def check(cluster, config, *flags):
    """Its time, its own processor time, and how many clusters had no blocker."""
    used = lambda: sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    before, start = used(), time.time()
    command = PROGRAM, "check", "--kubeconfig", config, "-o", "json", *flags
    ran = subprocess.run(command, env=cluster.env, capture_output=True)
    report = json.loads(ran.stdout)
    clean = sum(one["outcome"] == "done" for one in report["clusters"]) if flags else ran.returncode == 0
    return time.time() - start, used() - before, int(clean)


def run(runs):
    with lab() as cluster:
        relay = Relay(cluster.server, CLUSTERS, round_trip=0.2)
        config = cluster.kubeconfig("fleet", relay.servers)
        rounds = [(check(cluster, config), check(cluster, config, "--all-contexts")) for _ in range(runs)]
    medians = []
    for label, results in zip(["one cluster", f"{CLUSTERS} clusters"], zip(*rounds)):
        seconds, used, clean = zip(*results)
        line(label, f"{spread(seconds)}; our processor time {spread(used)}; at least {min(clean)} with no blocker")
        medians.append(median(seconds))
    ratio = medians[1] / medians[0]
    target(f"{ratio:.2f} times; at most 3, with no blocker", ratio <= 3 and min(clean) == CLUSTERS)
