"""A whole verified backup, beside the snapshot alone of `etcdctl snapshot save`, and how long
a dead master's pods wait at each size of etcd."""

import os
import shutil
import subprocess
import time

from harness import PROGRAM, lab, line, peak, processor_time, report, report_processor, target, until, workload

SIZES = [int(size) for size in os.environ.get("SNAPSHOT_MEGABYTES", "300 3000").split()]


def compare(cluster, runs):
    out = cluster.dir / "out"
    backup = PROGRAM, "backup", "--backup-dir", out
    commands = {
        "etcdctl snapshot save": ("etcdctl", "snapshot", "save", out / "snapshot.db"),
        "backup --etcd-direct": (*backup, "--etcd-direct"),
        "backup, through the port-forward": backup,
    }
    results = {label: [] for label in commands}
    used = {label: [] for label in commands}
    for _ in range(runs):
        for label, command in commands.items():
            out.mkdir()
            os.sync()
            with processor_time(used[label]):
                results[label].append(cluster.timed(*command))
            (size,) = (file.stat().st_size for file in out.rglob("snapshot*.db"))
            shutil.rmtree(out)
    line("snapshot", f"{size / 1e6:.0f} MB")
    medians = []
    for label in commands:
        medians.append(report(label, results[label]))
        report_processor(used[label])
    theirs, direct, forwarded = medians
    target(f"direct, {direct / theirs:.2f} times; at most 0.9", direct <= 0.9 * theirs)
    target(f"forwarded, {forwarded / theirs:.2f} times; at most 1.2", forwarded <= 1.2 * theirs)
    memory = max(map(peak, list(results.values())[1:]))
    target(f"{memory:.0f} MB of memory; under 48", memory < 48)


def outage(cluster):
    """From the start of the command until a dead master's pod is deleted. The run is cut off then."""
    pods = "/api/v1/namespaces/default/pods"
    cluster.create([(pods, workload("app", "cu-master2", {}))])
    until("the pod", lambda: cluster.api("GET", f"{pods}/app")["status"]["phase"] == "Running")
    cluster.control("fault", "freeze", "cu-master2")
    start, command = time.time(), [PROGRAM, "cu-master2", "--yes"]
    with subprocess.Popen(command, env=cluster.env, text=True, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as run:
        next(text for text in run.stderr if "its pods are deleted" in text)
        seconds = time.time() - start
        run.terminate()
    assert not cluster.api("GET", pods)["items"]
    line("until a dead master's pods are free", f"{seconds:.2f} s")
    return seconds


def run(runs):
    outages = []
    for megabytes in SIZES:
        with lab("--compact") as cluster:
            cluster.env["ETCDCTL_ENDPOINTS"] = cluster.env["ETCDCTL_ENDPOINTS"].split(",")[0]
            # In stages, since the lab answers each request within two minutes.
            for stage in *range(300, megabytes, 300), megabytes:
                cluster.control("set", "etcd-size", str(stage))
            compare(cluster, runs if megabytes > 1000 else 2 * runs + 1)
            outages.append(outage(cluster))
    target("the outage does not grow with etcd, within 1 s", outages[-1] <= outages[0] + 1)
