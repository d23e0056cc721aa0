"""`check` on 50 clusters that are each 200 ms away, beside one. All 50 are ports of one lab."""

from harness import PROGRAM, lab, report, target
from relay import Relay

CLUSTERS = 50


def run(runs):
    with lab() as cluster:
        relay = Relay(cluster.server, CLUSTERS, round_trip=0.2)
        check = PROGRAM, "check", "--kubeconfig", cluster.kubeconfig("fleet", relay.servers)
        one, every = zip(*((cluster.timed(*check), cluster.timed(*check, "--all-contexts")) for _ in range(runs)))
        single = report("one cluster", one)
        ratio = report(f"{CLUSTERS} clusters", every) / single
        target(f"{ratio:.2f} times; at most 3", ratio <= 3)
