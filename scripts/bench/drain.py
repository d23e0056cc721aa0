"""A drain of 110 pods that stop at once, beside `kubectl drain`."""

import time
from dataclasses import replace

from harness import PROGRAM, lab, line, report, target, until, workload

NODE, PODS = "cu-worker1", "/api/v1/namespaces/default/pods"


def fill(cluster, count):
    cluster.create((PODS, workload(f"app-{n}", NODE, {"app": "web"})) for n in range(count))
    running = f"{PODS}?fieldSelector=status.phase=Running"
    until("the pods", lambda: len(cluster.api("GET", running)["items"]) >= count)
    time.sleep(1)


def until_drained(run):
    """A replacement, from its start to the end of its drain: the preflight counts too."""
    began = next(i for i, (_, text) in enumerate(run.progress) if "] Drain" in text)
    ended = next(at for at, text in run.progress[began:] if " done: " in text)
    return replace(run, seconds=ended - run.start)


def backing_off(cluster):
    fill(cluster, 1)
    budget = {"metadata": {"name": "web"}, "spec": {"minAvailable": 1, "selector": {}}}
    cluster.api("POST", "/apis/policy/v1/namespaces/default/poddisruptionbudgets", budget)
    run = cluster.timed(PROGRAM, NODE, "--yes", "--force", "--again", "--timeout=14s", status=1)
    asked = [w["began"] for w in cluster.writes(run.start) if w["responseStatus"]["code"] == 429]
    pauses = [later - earlier for earlier, later in zip(asked, asked[1:])]
    line("pauses between evictions that get 429", ", ".join(f"{pause:.1f} s" for pause in pauses))
    target("it backs off", pauses[-1] > 4 * pauses[0])


def run(runs):
    ours, theirs = [], []
    with lab() as cluster:
        for _ in range(runs):
            fill(cluster, 110)
            theirs.append(cluster.timed("kubectl", "drain", NODE, "--force", "--ignore-daemonsets"))
            cluster.output("kubectl", "uncordon", NODE)
            fill(cluster, 110)
            ours.append(until_drained(cluster.timed(PROGRAM, NODE, "--yes", "--force", "--again")))
            assert not cluster.api("GET", PODS)["items"]
        ratio = report("kubectl drain", theirs) / report("replace-node, until drained", ours)
        target(f"{ratio:.1f} times as fast; at least 10", ratio >= 10)
        backing_off(cluster)
