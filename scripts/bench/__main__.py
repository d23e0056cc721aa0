"""Times replace-node beside its peers, in the lab. See docs/performance.md."""

import argparse
import os
import re
import subprocess
from pathlib import Path

import agent
import cluster_api
import drain
import fleet
import harness
import hub
import iso
import load
import manifests
import offsite
import outputs
import replacement
import risk
import scale
import snapshot


def onboard(_runs):
    script = Path(__file__).parent.with_name("bench-onboard.sh")
    ran = subprocess.run([script], env={**os.environ, "BIN": str(harness.BIN)})
    harness.target("16 times as fast, two requests at once to a BMC", ran.returncode == 0)


BENCHMARKS = {
    "replacement": replacement.run,
    "risk": risk.masters,
    "workers": risk.workers,
    "snapshot": snapshot.run,
    "offsite": offsite.run,
    "iso": iso.run,
    "outputs": outputs.run,
    "drain": drain.run,
    "scale": scale.run,
    "cluster-api": cluster_api.run,
    "load": load.run,
    "fleet": fleet.run,
    "hub": hub.run,
    "manifests": manifests.run,
    "onboard": onboard,
    "agent": agent.run,
}

parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
parser.add_argument("--runs", type=int, default=3, help="of slow work; quick work gets more")
args = parser.parse_args()
if unknown := set(args.names) - set(BENCHMARKS):
    parser.error(f"no benchmark is called {', '.join(unknown)}")

model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
print(f"{os.cpu_count()} cores of {model[1] if model else os.uname().machine}; {harness.BIN}")
for name in args.names or BENCHMARKS:
    print(f"\n{name} (load {os.getloadavg()[0]:.1f})", flush=True)
    BENCHMARKS[name](args.runs)
