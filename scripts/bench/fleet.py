"""`check` on 50 clusters that are each 200 ms away, beside one. All 50 are ports of one lab."""

import json
import subprocess
import time
from statistics import median

from harness import PROGRAM, lab, line, processor_time, report_processor, spread, target
from relay import Relay

SIZES = 1, 10, 50


def check(cluster, servers, used):
    """Its time, and how many clusters had a blocker."""
    config = cluster.kubeconfig("fleet", servers)
    start = time.time()
    with processor_time(used):
        command = PROGRAM, "check", "--kubeconfig", config, "--all-contexts", "-o", "json"
        ran = subprocess.run(command, env=cluster.env, capture_output=True)
    return time.time() - start, sum(one["outcome"] != "done" for one in json.loads(ran.stdout)["clusters"])


def run(runs):
    used = {size: [] for size in SIZES}
    with lab() as cluster:
        relay = Relay(cluster.server, SIZES[-1], round_trip=0.2)
        rounds = [[check(cluster, relay.servers[:size], used[size]) for size in SIZES] for _ in range(runs)]
    medians = []
    for size, results in zip(SIZES, zip(*rounds)):
        seconds, blocked = zip(*results)
        line(f"clusters: {size}", f"{spread(seconds)}; at most {max(blocked)} with a blocker")
        report_processor(used[size])
        medians.append(median(seconds))
    ratio = medians[-1] / medians[0]
    target(f"{ratio:.2f} times; at most 3", ratio <= 3)
    target("no cluster has a blocker", max(blocked) == 0)
