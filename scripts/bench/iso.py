"""An ISO of 1.3 GB, made by a run and read by four clients at once, as BMCs read it."""

import hashlib
import http.client
import json
import lzma
import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

from harness import PROGRAM, Lab, lab, line, report, spread, target, until

BYTES = 1_300_000_000
READERS = 4


def padded_iso(folder: Path) -> Path:
    """coreos-installer's small ISO, with random bytes behind it."""
    small = Path(os.environ["REPLACE_NODE_UPSTREAM"], "iso/embed-areas-2023-07.x86_64.iso.xz")
    path, noise = folder / "live.iso", os.urandom(1 << 20)
    with path.open("wb") as file:
        file.write(lzma.decompress(small.read_bytes()))
        while file.tell() < BYTES:
            file.write(noise)
    return path


def medium(cluster: Lab) -> str | None:
    return next(own["medium"] for own in json.loads(cluster.control("show"))["servers"] if own["name"] == "spare-1")


def read(url: str, step: int) -> str:
    """Reads the whole ISO in ranges of `step` bytes, and gives its checksum."""
    place, digest = urlsplit(url), hashlib.sha1()
    connection = http.client.HTTPConnection(place.netloc, timeout=60)
    connection.request("HEAD", place.path)
    reply = connection.getresponse()
    reply.read()
    for start in range(0, int(reply.headers["Content-Length"]), step):
        connection.request("GET", place.path, headers={"Range": f"bytes={start}-{start + step - 1}"})
        reply = connection.getresponse()
        while chunk := reply.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def run(runs: int) -> None:
    if "REPLACE_NODE_UPSTREAM" not in os.environ:
        return line("skipped", "REPLACE_NODE_UPSTREAM does not name the folder with coreos-installer's ISOs")
    with lab("--scenario=no-metal3", "--workers=0") as cluster:
        iso = padded_iso(cluster.dir)
        add = PROGRAM, "add", "spare-1", "--inventory", cluster.dir / "hosts.csv", "--iso", iso
        report("dry run, with the checksum", [cluster.timed(*add, "--dry-run") for _ in range(runs)])
        by_hand = "coreos-installer", "iso", "customize", "-f", "--dest-device=/dev/sda", "-o", "-", iso
        report("coreos-installer alone, to /dev/null", [cluster.timed(*by_hand) for _ in range(runs)])
        # The server then never reads the ISO, and the run waits for it.
        cluster.control("set", "bmc-profile", "spare-1", "ignores-override")
        started = time.time()
        with subprocess.Popen([*add, "--yes"], env=cluster.env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as own:
            try:
                url = until("the ISO to be inserted", lambda: medium(cluster))
                line("from the command to the inserted ISO", f"{time.time() - started:.1f} s")
                for label, step in ("64 KiB", 64 << 10), ("one request", 2 * BYTES):
                    seconds = []
                    for _ in range(runs):
                        started = time.time()
                        with ThreadPoolExecutor(READERS) as pool:
                            sums = set(pool.map(read, [url] * READERS, [step] * READERS))
                        seconds.append(time.time() - started)
                        if len(sums) != 1:
                            raise SystemExit("the readers got different bytes")
                    line(f"{READERS} readers, in ranges of {label}", spread(seconds))
                memory = int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{own.pid}/status").read_text())[0]) * 1024 / 1e6
            finally:
                own.kill()
    target(f"{memory:.0f} MB of memory; under 64", memory < 64)
