"""A lab, a stopwatch and the report's lines."""

import http.client
import json
import os
import re
import ssl
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from statistics import median

BIN = Path(os.environ.get("BIN", "target/release")).resolve()
PROGRAM = BIN / "replace-node"


@dataclass
class Timed:
    start: float
    seconds: float
    megabytes: float
    # Each line of stderr, with the time at which it came.
    progress: list


def timed(*command, env=None, status=0):
    """GNU time reads the peak memory: a child of Python would count Python's own."""
    with tempfile.NamedTemporaryFile("r") as peak:
        start = time.time()
        child = subprocess.Popen(
            ["time", "--quiet", "--format=%M", f"--output={peak.name}", *map(str, command)],
            env=env,
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        progress = [(time.time(), line) for line in child.stderr]
        if child.wait() != status:
            said = "".join(line for _, line in progress)
            raise SystemExit(f"{command} exited with {child.returncode}:\n{said}")
        return Timed(start, time.time() - start, int(peak.read()) * 1024 / 1e6, progress)


def until(what, probe):
    deadline = time.time() + 900
    while not (found := probe()):
        if time.time() > deadline:
            raise SystemExit(f"gave up waiting for {what}")
        time.sleep(0.1)
    return found
def spread(values, unit="s"):
    digits = 3 if median(values) < 1 else 2 if median(values) < 10 else 1
    low, middle, high = (f"{pick(values):.{digits}f}" for pick in (min, median, max))
    return f"{middle} {unit} ({low}-{high})"


def line(label, text):
    print(f"  {label:<46} {text}", flush=True)


def report(label, runs):
    """Prints the runs, and gives their median time."""
    seconds = [run.seconds for run in runs]
    line(label, f"{spread(seconds)}, {peak(runs):.0f} MB, {len(runs)} runs")
    return median(seconds)


def peak(runs):
    return max(run.megabytes for run in runs)


def target(text, holds):
    print(f"  {'met' if holds else 'MISSED'}: {text}", flush=True)


def workload(name, node, labels):
    """A pod that the lab's kubelets start and stop at once."""
    container = {"name": "app", "image": "mirror.example.test/apps/web:1"}
    return {
        "metadata": {"name": name, "labels": labels},
        "spec": {"nodeName": node, "containers": [container]},
    }


class Lab:
    def __init__(self, folder):
        self.dir = folder
        exported = subprocess.check_output(["sh", "-c", '. "$0" && env -0', folder / "env"], text=True)
        self.env = dict(entry.split("=", 1) for entry in exported.split("\0") if entry)
        self.env.update(HOME=str(folder), XDG_STATE_HOME=str(folder))
        config = json.loads(self.output("kubectl", "config", "view", "--raw", "-o", "json"))
        self.server = config["clusters"][0]["cluster"]["server"].removeprefix("https://")
        self.token = config["users"][0]["user"]["token"]
        self.tls = ssl.create_default_context(cafile=folder / "pki/ca.crt")
        self.local = threading.local()

    def output(self, *command):
        return subprocess.check_output(command, env=self.env, text=True)

    def control(self, *args):
        return self.output(BIN / "lab", *args)

    def timed(self, *command, status=0):
        return timed(*command, env=self.env, status=status)

    def api(self, method, path, body=None):
        if not hasattr(self.local, "connection"):
            self.local.connection = http.client.HTTPSConnection(self.server, context=self.tls)
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        self.local.connection.request(method, path, body and json.dumps(body).encode(), headers)
        reply = self.local.connection.getresponse()
        answer = json.load(reply)
        if reply.status >= 300:
            raise SystemExit(f"{method} {path}: {answer['message']}")
        return answer

    def create(self, objects):
        """Creates each (collection, object), with its status if it has one."""

        def create(entry):
            collection, body = entry
            made = self.api("POST", collection, body)
            if "status" in body:
                path = f"{collection}/{made['metadata']['name']}/status"
                self.api("PUT", path, {**made, "status": body["status"]})

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(create, objects))

    def nodes(self):
        return [node["metadata"]["name"] for node in self.api("GET", "/api/v1/nodes")["items"]]

    def status(self):
        return json.loads(self.output(PROGRAM, "status", "-o", "json"))

    def audit(self, since):
        """The audit log's entries since a time, each with `began` and `ended` in seconds."""
        # The last line may be half written.
        entries = [json.loads(text) for text in (self.dir / "audit.log").read_text().split("\n")[:-1]]
        for entry in entries:
            for key, stamp in ("began", "requestReceivedTimestamp"), ("ended", "stageTimestamp"):
                entry[key] = datetime.fromisoformat(re.sub("Z$", "+00:00", entry[stamp])).timestamp()
        return [entry for entry in entries if entry["began"] >= since]

    def writes(self, since):
        return [entry for entry in self.audit(since) if entry["verb"] not in ("get", "list", "watch")]


@contextmanager
def lab(*options):
    with tempfile.TemporaryDirectory(prefix="bench") as folder:
        control = [BIN / "lab", "--dir", folder]
        timed(*control, "up", "--owner-pid", os.getpid(), *options)
        try:
            yield Lab(Path(folder))
            if harm := Path(folder, "harm.log").read_text():
                raise SystemExit(f"harm was done:\n{harm}")
        finally:
            subprocess.run([*control, "down"], check=True)
