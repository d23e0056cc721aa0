"""An encrypted backup of 3 GB into a real S3 server, and its verification from there."""

import os
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import PROGRAM, Lab, lab, peak, report, target, until

MEGABYTES = int(os.environ.get("SNAPSHOT_MEGABYTES", "3000").split()[-1])
LOGIN = {"AWS_ACCESS_KEY_ID": "bench", "AWS_SECRET_ACCESS_KEY": "bench-secret", "AWS_ALLOW_HTTP": "true"}
PLACE = "s3://backups/etcd"


def peer(name: str) -> Path:
    return Path(os.environ["PEER_TOOLS"], name)


def make_bucket() -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        direct.open("http://127.0.0.1:8333/status", timeout=5)
        direct.open(urllib.request.Request("http://127.0.0.1:8888/buckets/backups/", method="POST"), timeout=5)
    except OSError:
        time.sleep(0.5)
        return False
    return True


@contextmanager
def s3(cluster: Lab) -> Iterator[None]:
    folder = cluster.dir / "s3"
    folder.mkdir()
    flags = "-s3 -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.raftHashicorp -s3.port.iceberg=0"
    command = [peer("weed"), "server", *flags.split(), "-volume.max=0", "-master.volumeSizeLimitMB=1024"]
    with subprocess.Popen(command, cwd=folder, env=LOGIN, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            until("the bucket", make_bucket)
            cluster.env.update(LOGIN, AWS_ENDPOINT_URL="http://127.0.0.1:8333")
            yield
        finally:
            server.kill()


def run(runs: int) -> None:
    with lab("--compact") as cluster, s3(cluster):
        for stage in *range(300, MEGABYTES, 300), MEGABYTES:
            cluster.control("set", "etcd-size", str(stage))
        key = cluster.dir / "key.txt"
        key.write_text(cluster.output(peer("age-keygen")))
        public = cluster.output(peer("age-keygen"), "-y", key).strip()
        backup = PROGRAM, "backup", "--etcd-direct", "--keep=1"
        commands = {
            "backup to a folder": backup,
            "backup to S3, encrypted": (*backup, "--backup-to", PLACE, "--encrypt-to", public),
            "backup verify from S3, decrypted": (PROGRAM, "backup", "verify", PLACE, "--identity", key),
        }
        results = list(zip(*([cluster.timed(*command) for command in commands.values()] for _ in range(runs))))
        for label, own in zip(commands, results):
            report(label, own)
    memory = max(map(peak, results))
    target(f"{memory:.0f} MB of memory; under 64", memory < 64)
