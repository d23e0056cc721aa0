"""Replacements on the lab's hardware timings: time under three voters, and workers at once."""

import http.client
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median

from harness import COUNTED, MANUAL, MANUAL_HARM, PROGRAM, Lab, Timed, lab, line, spread, target

NODE, SPARE = "cu-master2", "spare-1"
# Seconds for each minute of hardware. Our own seconds count as minutes too, so more is fairer.
PACE = float(os.environ.get("PACE", "3"))
WORKER = "node-role.kubernetes.io/worker"


@dataclass
class Replaced:
    run: Timed
    at_risk: float
    restarts: int
    failed_writes: int
    calls_a_second: float


@contextmanager
def failed_writes(cluster: Lab) -> Iterator[list[float]]:
    """Writes five times a second. Gives the times of those that failed, or took over 2 s."""
    failed: list[float] = []
    stop = threading.Event()

    def write() -> None:
        while not stop.wait(0.2):
            began, connection = time.time(), cluster.connect()
            connection.timeout = 2
            try:
                body = {"metadata": {"annotations": {"written": str(began)}}}
                is_done = cluster.ask(connection, "PATCH", "/api/v1/namespaces/default", body).status == 200
            except (OSError, http.client.HTTPException):
                is_done = False
            connection.close()
            if not is_done:
                failed.append(began)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        yield failed
    finally:
        stop.set()
        writer.join()


def calls_while_waiting(cluster: Lab, run: Timed) -> float:
    """API calls a second, while a server boots and nothing else is going on."""
    calls = [entry["began"] for entry in cluster.requests(COUNTED, run.start)]
    boots = [(start, end) for start, end, what in cluster.delays() if what in ("inspecting", "ramdisk-boot", "first-boot")]
    # The steps that overlap a boot, and our reaction to its start, are over within these minutes.
    quiet = [(start + 4 * PACE, end) for start, end in boots if start > run.start]
    return sum(start < at < end for at in calls for start, end in quiet) / sum(end - start for start, end in quiet)


def replace(is_manual: bool, spare: str) -> Replaced:
    with lab("--scenario=ipi", "--timings=hardware", tolerated=MANUAL_HARM if is_manual else None) as cluster:
        config = cluster.kubeconfig("counted", [cluster.server], cluster.counted_token())
        if spare:
            cluster.control("set", "pace", "0.1")
            cold = ["--cold"] * (spare == "cold")
            cluster.timed(PROGRAM, "spare", "add", SPARE, "--inventory", cluster.dir / "hosts.csv", "--yes", *cold)
        cluster.control("set", "pace", str(PACE))
        cluster.control("fault", "kill", NODE)
        # Nobody begins within two minutes of the failure.
        time.sleep(2 * PACE)
        ours = [PROGRAM, NODE, "--yes", "--kubeconfig", config, *["--with", SPARE] * bool(spare)]
        with failed_writes(cluster) as failed:
            run = cluster.timed(*([MANUAL, NODE, *[SPARE] * bool(spare)] if is_manual else ours))
        assert [m["healthy"] and not m["learner"] for m in cluster.status()["members"]] == [True] * 3
        voted = max(end for _, end, what in cluster.delays() if what == "promotion")
        restarts = sum(what == "outage" for _, _, what in cluster.delays())
        return Replaced(run, voted - run.start, restarts, sum(at < voted for at in failed), calls_while_waiting(cluster, run))


def show(label: str, results: list[Replaced]) -> float:
    at_risk = [own.at_risk / PACE for own in results]
    total = [own.run.seconds / PACE for own in results]
    line(label, f"{spread(at_risk, 'min')} under three voters, {spread(total, 'min')} in all")
    line("  on two voters", f"{max(own.restarts for own in results)} restarts, {max(own.failed_writes for own in results)} failed writes")
    return median(at_risk)


def masters(runs: int) -> None:
    cases = [(True, "warm"), (True, ""), (False, ""), (False, "cold"), (False, "warm")]
    rounds = [[replace(*case) for case in cases] for _ in range(runs)]
    results = dict(zip(cases, map(list, zip(*rounds))))
    at_risk = {
        (is_manual, spare): show(f"{'manual' if is_manual else 'replace-node'}, {f'{spare} spare' if spare else 'same server'}", own)
        for (is_manual, spare), own in results.items()
    }
    for spare, most in ("", 1.0), ("cold", 0.95), ("warm", 0.5):
        ratio = at_risk[False, spare] / at_risk[True, ""]
        target(f"{ratio:.3f} times the manual procedure, {spare or 'no'} spare; at most {most}", ratio <= most)
    ours = [one for (is_manual, _), own in results.items() if not is_manual for one in own]
    target("no restart and no failed write on two voters", not any(own.restarts or own.failed_writes for own in ours))
    calls, memory = max(own.calls_a_second for own in ours), max(own.run.megabytes for own in ours)
    target(f"{calls:.2f} API calls a second while a server boots; at most 1", calls <= 1)
    target(f"{memory:.0f} MB; under 64", memory < 64)


def recycle(count: int) -> tuple[Timed, float, float]:
    with lab("--scenario=ipi", "--timings=hardware", "--workers=4") as cluster:
        config = cluster.kubeconfig("counted", [cluster.server], cluster.counted_token())
        cluster.control("set", "pace", str(PACE))
        selector = WORKER if count > 1 else "kubernetes.io/hostname=cu-worker1"
        run = cluster.timed(PROGRAM, "recycle", "--selector", selector, f"--max-unavailable={count}", "--dhcp", "--yes", "--kubeconfig", config)
        return run, calls_while_waiting(cluster, run), len(cluster.requests(COUNTED, run.start)) / run.seconds


def workers(runs: int) -> None:
    one, four = zip(*((recycle(1), recycle(4)) for _ in range(runs)))
    times = []
    for label, results in ("one worker", one), ("four workers at once", four):
        timed, waiting, whole = zip(*results)
        times.append([run.seconds / PACE for run in timed])
        line(label, f"{spread(times[-1], 'min')}, {max(run.megabytes for run in timed):.0f} MB")
        line("  API calls a second", f"{median(waiting):.2f} while a server boots, {median(whole):.2f} over the run")
    ratio, calls = median(times[1]) / median(times[0]), median(waiting for _, waiting, _ in one)
    target(f"{ratio:.2f} times one worker's time; at most 1.3", ratio <= 1.3)
    target(f"{calls:.2f} API calls a second while one worker's server boots; at most 1", calls <= 1)
