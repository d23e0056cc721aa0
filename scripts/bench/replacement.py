"""A dead master's replacement, beside the lab's own delays and the manual procedure."""

import math
import os
import re
from statistics import median

from harness import MANUAL, MANUAL_HARM, PROGRAM, lab, line, report, spread, target

NODE = "cu-master2"
PACE = os.environ.get("PACE", "5")
ROLLOUTS = {"etcds", "kubeapiservers", "kubecontrollermanagers", "kubeschedulers"}
# By the first word of a step's title, what can end a wait in it.
AWAITED = {
    "Back": {"pods"},
    "Fence": {"baremetalhosts", "powering-off"},
    "Remove": {"etcds"},
    "Delete": {"baremetalhosts", "machines", *ROLLOUTS},
    "Create": {"baremetalhosts"},
    "Install": {"baremetalhosts"},
    "Approve": {"certificatesigningrequests", "secrets", *ROLLOUTS},
    "Force": {"nodes", "etcds"},
    "Restore": {"nodes", "machines", "clusteroperators", "configmaps", *ROLLOUTS},
}
# The moves that the audit log does not have.
MOVE = re.compile(r"\s*\S+ (done: |power off |remove etcd member )")


def played(cluster, run):
    """The time for which at least one played delay was running."""
    total, reached = 0, run.start
    for start, end, _ in cluster.delays():
        end = min(end, run.start + run.seconds)
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


def reactions(cluster, run):
    """For each of our moves, the time since the change that it awaited, or else since our last."""
    moves = [(at, text.strip()) for at, text in run.progress if MOVE.match(text)]
    moves.append((run.start + run.seconds, "exit"))
    changes = [(end, what) for _, end, what in cluster.delays()]
    for write in cluster.writes(run.start):
        kind = write["objectRef"]["resource"]
        if write["user"]["username"] != "operator":
            changes += [(write["ended"], kind)] * (write["responseStatus"]["code"] < 300)
        elif kind not in ("configmaps", "events"):
            moves.append((write["began"], f"{write['verb']} {kind}"))
    steps = [(at, text.split("] ")[1].split()[0]) for at, text in run.progress if text[0] == "["]
    last = run.start
    for at, move in sorted(moves):
        _, step = max((entry for entry in steps if entry[0] < at), default=(0, ""))
        awaited = [when for when, what in changes if when < at and what in AWAITED.get(step, ())]
        yield at - max([last, *awaited]), move
        last = at


def replace(*command):
    with lab(tolerated=MANUAL_HARM if command[0] == MANUAL else None) as cluster:
        cluster.control("fault", "kill", NODE)
        cluster.control("set", "pace", PACE)
        uid = cluster.api("GET", f"/api/v1/nodes/{NODE}")["metadata"]["uid"]
        run = cluster.timed(*command)
        assert cluster.api("GET", f"/api/v1/nodes/{NODE}")["metadata"]["uid"] != uid
        status = cluster.status()
        assert [m["healthy"] and not m["learner"] for m in status["members"]] == [True] * 3
        return run, played(cluster, run), list(reactions(cluster, run))


def run(runs):
    ours, theirs = [], []
    for _ in range(runs):
        ours.append(replace(PROGRAM, NODE, "--yes"))
        theirs.append(replace(MANUAL, NODE)[0])
    timings, delayed, moves = zip(*ours)
    total, manual = report("replace-node", timings), report("the manual procedure", theirs)
    own = [sum(seconds for seconds, _ in one) for one in moves]
    line("waiting for replace-node", spread(own))
    line("waiting for the lab", spread([run.seconds - s for run, s in zip(timings, own)]))
    line("  with a played delay running", f"{spread(delayed)}; the run is {total / median(delayed):.2f} times that")
    ranked = sorted(move for one in moves for move in one)
    middle, high = (ranked[math.ceil(share * len(ranked)) - 1][0] * 1000 for share in (0.5, 0.95))
    line(f"{len(ranked)} moves", f"median {middle:.0f} ms, slowest {ranked[-1][0] * 1000:.0f} ms ({ranked[-1][1]})")
    ratio = median(run.seconds / (run.seconds - s) for run, s in zip(timings, own))
    target(f"{ratio:.3f} times the lab's own time; at most 1.02", ratio <= 1.02)
    target(f"{high:.0f} ms to the next move at the 95th percentile; at most 250", high <= 250)
    target(f"{total / manual:.3f} times the manual procedure; at most 1", total <= manual)
