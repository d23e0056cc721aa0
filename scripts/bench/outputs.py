"""What each optional output adds to its command, on 500 nodes and on 50 clusters."""

import os
import shutil
import socket
from collections.abc import Sequence
from statistics import median

from harness import PROGRAM, Lab, lab, report, target, timed
from relay import Relay
from scale import copies, pods

NODES, CLUSTERS = 500, 50
Words = Sequence[object]


def compare(cluster: Lab, label: str, plain: Words, extra: Words, runs: int, status: int = 0) -> None:
    def once(words: Words) -> object:
        (cluster.dir / "page.html").unlink(missing_ok=True)
        return cluster.timed(PROGRAM, *words, status=status)

    without, with_it = zip(*((once(plain), once([*plain, *extra])) for _ in range(runs)))
    base = report(label, without)
    ratio = report(f"  with {' '.join(str(word) for word in extra[:2] if '/' not in str(word))}", with_it) / base
    target(f"{ratio:.2f} times; under 1.1", ratio < 1.1)


def notified(cluster: Lab, runs: int) -> None:
    """The steps of a whole run, with a receiver that never answers. The wait at the exit is left out."""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hook = {"REPLACE_NODE_NOTIFY_URL": f"http://127.0.0.1:{silent.getsockname()[1]}/"}

        def steps(variables: dict[str, str]) -> float:
            run = timed(PROGRAM, "cu-worker1", "--again", "--dhcp", "--yes", env={**cluster.env, **variables})
            return max(at for at, text in run.progress if " done: " in text) - run.start

        without, with_it = map(median, zip(*((steps({}), steps(hook)) for _ in range(runs))))
    target(f"a worker's steps take {without:.1f} s, and {with_it:.1f} s with a silent webhook", with_it < 1.1 * without)


def run(runs: int) -> None:
    metrics = ["-o", "prometheus"]
    with lab("--workers", "1") as cluster:
        page = ["--report", cluster.dir / "page.html"]
        fleet = ["--kubeconfig", cluster.kubeconfig("fleet", Relay(cluster.server, CLUSTERS, round_trip=0.2).servers), "--all-contexts"]
        compare(cluster, f"status, {CLUSTERS} clusters", ["status", *fleet], metrics, runs)
        compare(cluster, f"check, {CLUSTERS} clusters", ["check", *fleet], metrics, runs)
        report(f"runs, {CLUSTERS} clusters", [cluster.timed(PROGRAM, "runs", *fleet) for _ in range(runs)])
        report(f"backup, {CLUSTERS} clusters", [cluster.timed(PROGRAM, "backup", *fleet)])
        shutil.rmtree(cluster.dir / "replace-node")

        have = len(cluster.nodes())
        cluster.create(copies(cluster, range(have, NODES)))
        cluster.create(pods(f"twin-{n}" for n in range(have, NODES)))
        notified(cluster, runs)
        os.sync()
        compare(cluster, f"status, {NODES} nodes", ["status"], metrics, 5 * runs)
        compare(cluster, f"status, {NODES} nodes", ["status"], ["--fail-on", "unhealthy"], 5 * runs)
        compare(cluster, f"check of one node, {NODES} nodes", ["check", "cu-master1"], metrics, 5 * runs)
        compare(cluster, f"dry run, {NODES} nodes", ["cu-master2", "--dry-run"], page, 5 * runs)
        compare(cluster, f"audit, {NODES} nodes", ["audit"], page, 5 * runs)
