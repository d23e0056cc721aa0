"""A whole verified backup, beside the snapshot alone of `etcdctl snapshot save`."""

import os
import shutil

from harness import PROGRAM, lab, line, peak, report, target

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
    for _ in range(runs):
        for label, command in commands.items():
            out.mkdir()
            os.sync()
            results[label].append(cluster.timed(*command))
            (size,) = (file.stat().st_size for file in out.rglob("snapshot*.db"))
            shutil.rmtree(out)
    line("snapshot", f"{size / 1e6:.0f} MB")
    theirs, direct, forwarded = (report(*result) for result in results.items())
    target(f"direct, {direct / theirs:.2f} times; at most 0.9", direct <= 0.9 * theirs)
    target(f"forwarded, {forwarded / theirs:.2f} times; at most 1.2", forwarded <= 1.2 * theirs)
    memory = max(map(peak, list(results.values())[1:]))
    target(f"{memory:.0f} MB of memory; under 48", memory < 48)


def run(runs):
    with lab("--workers", "0") as cluster:
        cluster.env["ETCDCTL_ENDPOINTS"] = cluster.env["ETCDCTL_ENDPOINTS"].split(",")[0]
        for megabytes in SIZES:
            # In stages, since the lab answers each request within two minutes.
            for stage in *range(300, megabytes, 300), megabytes:
                cluster.control("set", "etcd-size", str(stage))
            compare(cluster, runs if megabytes > 1000 else 2 * runs + 1)
