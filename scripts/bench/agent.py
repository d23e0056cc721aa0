"""The idle agent's memory and API requests: after its first check of every node, and again after
it has replaced one 5 and 50 times, so that whatever that work leaves behind is counted."""

import json
import os
import subprocess
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

from harness import PROGRAM, lab, line, target, until
from scale import MODEL, NAMESPACE, copies

NODES = int(os.environ.get("NODES", 500))
IDLE = int(os.environ.get("IDLE", 15))
ACCOUNT = "system:serviceaccount:replace-node:replace-node-agent"
DEAD = "cu-worker2"
HEARTBEAT = "update leases"


def megabytes(pid, field):
    rows = dict(row.split(":", 1) for row in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(rows[field].split()[0]) * 1024 / 1e6


def fill(cluster):
    """The copies keep their model's BMC, so that the check dials nothing but this lab."""
    bmc = cluster.api("GET", f"/apis/metal3.io/v1alpha1/{NAMESPACE}/baremetalhosts/{MODEL}")["spec"]["bmc"]
    objects = list(copies(cluster, range(len(cluster.nodes()), NODES)))
    for _, copy in objects:
        if copy["kind"] == "BareMetalHost":
            copy["spec"]["bmc"]["address"] = bmc["address"]
    cluster.create(objects)
    assert len(cluster.nodes()) == NODES


def install(cluster):
    cluster.output("kubectl", "apply", "-f", "manifests/backups.yaml")
    cluster.output("kubectl", "apply", "-k", "manifests")
    cluster.output("kubectl", "wait", "--for=condition=Established", "-f", "manifests/crds.yaml")
    token = cluster.output("kubectl", "-n", "replace-node", "create", "token", "replace-node-agent")
    cluster.kubeconfig("agent.kubeconfig", [cluster.server], token.strip())


def start(cluster, node, cleanup):
    log = cleanup.enter_context(open(cluster.dir / f"{node}.log", "w"))
    flags = ["--listen=127.0.0.1:0", f"--node-name={node}", f"--backup-dir={cluster.dir}/backups"]
    image = next(row for row in Path("Containerfile").read_text().splitlines() if row.startswith("ENV "))
    env = dict(pair.split("=") for pair in image.split()[1:]) | {"KUBECONFIG": cluster.dir / "agent.kubeconfig"}
    replica = cleanup.enter_context(subprocess.Popen([PROGRAM, "agent", *flags], env=env, stderr=log))
    cleanup.callback(replica.terminate)
    return replica.pid, lambda words: words in Path(log.name).read_text()


def check(pid, said):
    """Waits for the leader's first check, and gives the peak memory of the child that makes it."""
    peaks = []

    def over():
        # The child may end between any two reads.
        with suppress(OSError, KeyError):
            children = " ".join(map(Path.read_text, Path(f"/proc/{pid}/task").glob("*/children"))).split()
            peaks.extend(megabytes(child, "VmHWM") for child in children)
        assert not said("the check failed")
        return said("checked every node")

    until("the first check", over)
    return max(peaks)


def replace(cluster):
    cluster.control("fault", "kill", DEAD)
    kubectl = lambda *args: cluster.output("kubectl", "-n", "replace-node", *args)
    request = cluster.dir / "request.yaml"
    request.write_text(Path("manifests/examples/reinstall.yaml").read_text().replace("cu-master2", DEAD))
    kubectl("apply", "-f", request)

    def reach(phase):
        kubectl("wait", f"nrep/{DEAD}", f"--for=jsonpath={{.status.phase}}={phase}", "--timeout=15m")

    reach("Planned")
    digest = kubectl("get", f"nrep/{DEAD}", "-o", "jsonpath={.status.planDigest}")
    kubectl("patch", f"nrep/{DEAD}", "--type=merge", "-p", json.dumps({"spec": {"approvedPlan": digest}}))
    reach("Succeeded")
    kubectl("delete", "-f", request)


def idle(cluster, when, replicas):
    """Watches the replicas do nothing."""
    time.sleep(10)
    since, samples = time.time(), []
    while time.time() < since + IDLE:
        samples.append([megabytes(pid, "VmRSS") for pid in replicas])
        time.sleep(1)
    most = [max(each) for each in zip(*samples)]
    named = lambda entry: f"{entry['verb']} {entry.get('objectRef', {}).get('resource', entry['requestURI'])}"
    asked = Counter(map(named, cluster.requests(ACCOUNT, since)))
    print(f"idle {when}, {NODES} nodes")
    for name, pid, value in zip(["leader", "standby"], replicas, most):
        line(name, f"{value:.1f} MB; anonymous at the end, {megabytes(pid, 'RssAnon'):.1f} MB")
    for request, count in sorted(asked.items()):
        line(request, f"{count} in {IDLE} s")
    target("under 40 MB", max(most) < 40)
    target("only watches and the heartbeat", {r for r in asked if not r.startswith("watch ")} == {HEARTBEAT})
    # The kernel may drop the program's own pages at any time, which would hide growth.
    return megabytes(replicas[0], "RssAnon")


def run(_runs):
    with lab("--workers", "2") as cluster, ExitStack() as cleanup:
        fill(cluster)
        install(cluster)
        leader, said = start(cluster, "cu-master1", cleanup)
        until("a leader", lambda: said('"leading"'))
        standby, _ = start(cluster, "cu-master3", cleanup)
        line("the check's child process, at its peak", f"{check(leader, said):.1f} MB")
        idle(cluster, "before any request", [leader, standby])
        after = []
        for done, runs in (0, 5), (5, 50):
            for _ in range(done, runs):
                replace(cluster)
            after.append(idle(cluster, f"after {runs} runs", [leader, standby]))
        line("the leader, at its peak", f"{megabytes(leader, 'VmHWM'):.1f} MB")
        target(f"{after[1] - after[0]:+.1f} MB from 5 runs to 50; none, within 1 MB", after[1] <= after[0] + 1)
