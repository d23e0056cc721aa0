"""A drain of 110 pods that stop at once, beside a bare client and `kubectl drain`."""

import json
import threading
import time
from statistics import median

from harness import PROGRAM, lab, line, report, spread, step, target, until, workload

NODE, PODS, COUNT = "cu-worker1", "/api/v1/namespaces/default/pods", 110
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
REPLACE = PROGRAM, NODE, "--yes", "--force", "--again"


def fill(cluster, count):
    cluster.create((PODS, workload(f"app-{n}", NODE, {"app": str(n)})) for n in range(count))
    running = f"{PODS}?fieldSelector=status.phase=Running"
    until("the pods", lambda: len(cluster.api("GET", running)["items"]) >= count)
    time.sleep(1)


def bare(cluster):
    """curl sends every eviction at once on one connection, and a watch sees the pods go."""
    requests = []
    for n in range(COUNT):
        body = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": f"app-{n}"}})
        options = {
            "url": f"https://{cluster.server}{PODS}/app-{n}/eviction",
            "cacert": str(cluster.dir / "pki/ca.crt"),
            "oauth2-bearer": cluster.token,
            "json": body,
        }
        requests.append("fail\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in options.items()))
    (cluster.dir / "evictions").write_text("next\n".join(requests))
    version = cluster.api("GET", f"{PODS}?limit=1")["metadata"]["resourceVersion"]
    events = cluster.ask(cluster.connect(), "GET", f"{PODS}?watch=1&timeoutSeconds=60&resourceVersion={version}")
    start = time.time()
    cluster.output("curl", "--no-progress-meter", "--parallel", "--parallel-max", str(COUNT), "--config", cluster.dir / "evictions")
    gone = (event for event in events if event.startswith(b'{"type":"DELETED"'))
    assert len(list(zip(range(COUNT), gone))) == COUNT
    return time.time() - start


def blocked(cluster, count=8):
    """Each pod has a budget of its own. They give way in turn, once the pauses have grown."""
    fill(cluster, count)
    spec = lambda n: {"minAvailable": 1, "selector": {"matchLabels": {"app": str(n)}}}
    cluster.create((BUDGETS, {"metadata": {"name": f"app-{n}"}, "spec": spec(n)}) for n in range(count))

    def give_way():
        time.sleep(8)
        for n in range(count):
            time.sleep(4.3)
            cluster.api("PATCH", f"{BUDGETS}/app-{n}", {"spec": {"minAvailable": 0}})

    threading.Thread(target=give_way, daemon=True).start()
    writes = cluster.writes(cluster.timed(*REPLACE).start)
    of = lambda n, part: [w for w in writes if (w["objectRef"].get("name"), w["objectRef"].get("subresource")) == (f"app-{n}", part)]
    delays = []
    for n in range(count):
        accepted = next(w["began"] for w in of(n, "eviction") if w["responseStatus"]["code"] < 300)
        budget = [w["began"] for w in of(n, "status") if w["objectRef"]["resource"] == "poddisruptionbudgets"]
        delays.append(1000 * (accepted - max(at for at in budget if at < accepted)))
    line("from a budget's consent to the eviction", f"{spread(delays, 'ms')}, {count} pods")
    target("within 250 ms", max(delays) <= 250)
    asked = [w["began"] for w in of(0, "eviction")][:-1]
    pauses = [later - earlier for earlier, later in zip(asked, asked[1:])]
    line("pauses between evictions that get 429", ", ".join(f"{pause:.1f} s" for pause in pauses))
    target("it backs off", pauses[-1] > 4 * pauses[0])


def run(runs):
    whole, ours, limit = [], [], []
    with lab() as cluster:
        fill(cluster, COUNT)
        report("kubectl drain", [cluster.timed("kubectl", "drain", NODE, "--force", "--ignore-daemonsets")])
        cluster.output("kubectl", "uncordon", NODE)
        for _ in range(2 * runs - 1):
            fill(cluster, COUNT)
            limit.append(bare(cluster))
            fill(cluster, COUNT)
            run = cluster.timed(*REPLACE)
            began, ended = step(run, "Drain")
            ours.append(ended - began)
            whole.append(ended - run.start)
            assert not cluster.api("GET", PODS)["items"]
        line("a bare client", f"{spread(limit)}, {len(limit)} runs")
        line("replace-node, its drain", spread(ours))
        line("  from the start of the command", spread(whole))
        ratio = median(ours) / median(limit)
        target(f"{ratio:.2f} times the bare client; at most 1.3", ratio <= 1.3)
        blocked(cluster)
