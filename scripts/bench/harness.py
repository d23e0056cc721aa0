"""A lab, a stopwatch and the report's lines."""

import http.client
import json
import os
import re
import resource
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
# Another build, which takes turns with it in the benchmarks that the processor bounds.
OTHER = [Path(path).resolve() for path in os.environ.get("OTHER", "").split()]
COUNTED = "system:serviceaccount:default:counted"
# Red Hat's procedure overrides the quorum guard, so both survivors restart.
MANUAL_HARM = "restarted needlessly on two voters"
MANUAL = Path(__file__).with_name("manual.sh")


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


@contextmanager
def processor_time(into):
    """Appends the seconds that the commands which ended meanwhile took, and those of the whole machine."""

    def clocks():
        user, nice, system, _idle, _iowait, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
        busy = (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), busy

    before = clocks()
    yield
    into.append([now - then for now, then in zip(clocks(), before)])


def report_processor(used):
    own, machine = zip(*used)
    line("  processor time", f"{spread(own)}; the whole machine, {spread(machine)}")


def step(run, title):
    """When the step whose title begins so began, and when it was done."""
    began = next(i for i, (_, text) in enumerate(run.progress) if f"] {title}" in text)
    return run.progress[began][0], next(at for at, text in run.progress[began:] if " done: " in text)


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

    def connect(self):
        return http.client.HTTPSConnection(self.server, context=self.tls)

    def ask(self, connection, method, path, body=None):
        media = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": media}
        connection.request(method, path, body and json.dumps(body).encode(), headers)
        return connection.getresponse()

    def api(self, method, path, body=None):
        # The API server closes a connection that has been idle.
        if time.time() - getattr(self.local, "used", 0) > 10:
            self.local.connection = self.connect()
        self.local.used = time.time()
        reply = self.ask(self.local.connection, method, path, body)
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

    def requests(self, account, since):
        """What a service account has asked since a time. A watch is logged twice, and counts once."""
        own = (entry for entry in self.audit(since) if entry["user"].get("username") == account)
        return list({entry["auditID"]: entry for entry in own}.values())

    def kubeconfig(self, name, servers, token=None):
        """A file with one context for each of `servers`."""
        names = [f"cluster-{n}" for n in range(len(servers))]
        trust = {"certificate-authority": str(self.dir / "pki/ca.crt")}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": names[0],
            "users": [{"name": "user", "user": {"token": token or self.token}}],
            "clusters": [{"name": n, "cluster": {"server": f"https://{s}", **trust}} for n, s in zip(names, servers)],
            "contexts": [{"name": n, "context": {"cluster": n, "user": "user"}} for n in names],
        }
        (self.dir / name).write_text(json.dumps(config))
        return self.dir / name

    def counted_token(self) -> str:
        """A cluster administrator's token. The audit log has its reads too, as `COUNTED`."""
        self.output("kubectl", "create", "serviceaccount", "counted")
        self.output("kubectl", "create", "clusterrolebinding", "counted", "--clusterrole=cluster-admin", f"--user={COUNTED}")
        return self.output("kubectl", "create", "token", "counted").strip()

    def delays(self) -> list[tuple[float, float, str]]:
        """The start, end and kind of each delay that the lab has played."""
        rows = (text.split() for text in (self.dir / "delays.log").read_text().splitlines())
        return sorted((int(start) / 1000, int(end) / 1000, what) for what, _, start, end in rows)

    def writes(self, since):
        return [entry for entry in self.audit(since) if entry["verb"] not in ("get", "list", "watch")]


@contextmanager
def lab(*options: str, tolerated: str | None = None):
    """`tolerated` is part of the one kind of harm that a peer is known to do."""
    with tempfile.TemporaryDirectory(prefix="bench") as folder:
        control = [BIN / "lab", "--dir", folder]
        timed(*control, "up", "--owner-pid", os.getpid(), *options)
        try:
            yield Lab(Path(folder))
            logged = Path(folder, "harm.log").read_text().splitlines()
            if harm := [text for text in logged if not (tolerated and tolerated in text)]:
                raise SystemExit("harm was done:\n" + "\n".join(harm))
        finally:
            subprocess.run([*control, "down"], check=True)
