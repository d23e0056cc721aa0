#!/usr/bin/env bash
# Onboards HOSTS lab hosts whose BMCs take 200 ms a request, and compares that with one at a time.
# One at a time is timed on two samples of further hosts, of 1 and of SAMPLE. Their difference gives
# the cost of a host, so that start-up and Metal3's last wait are counted once and not scaled.
# Run `make build` first, or `make release` and set BIN=target/release. Needs python3.
set -euo pipefail
cd "$(dirname "$0")/.."

hosts=${HOSTS:-200} sample=${SAMPLE:-11} bin=${BIN:-target/debug}
LAB_TOOLS=${LAB_TOOLS:-$(scripts/tools.sh lab)}
export LAB_TOOLS
work=$(mktemp -d)
lab() { "$bin/lab" --dir "$work/lab" "$@"; }
trap 'lab down >/dev/null; rm -rf "$work"' EXIT

# Three of the hosts are masters.
lab up --scenario assisted --workers $((hosts + sample + 1 - 3)) --owner-pid $$ >/dev/null
lab set bmc-delay 200ms

# onboard FIRST COUNT [FLAG...] prints the milliseconds that those rows of the lab's inventory take.
# Their addresses are cut down to HOST:PORT, so that each BMC has to be discovered.
onboard() {
  local first=$1 count=$2 start
  shift 2
  sed -nE "s#,[a-z+-]+://([^/]+)[^,]*#,\1#; 1p; $((first + 1)),$((first + count))p" \
    "$work/lab/hosts.csv" >"$work/hosts.csv"
  start=$(date +%s%3N)
  "$bin/replace-node" onboard --kubeconfig "$work/lab/kubeconfig" --inventory "$work/hosts.csv" \
    --yes "$@" >"$work/result" 2>&1 || { cat "$work/result" >&2; return 1; }
  echo $(($(date +%s%3N) - start))
  grep -q "^$count onboarded" "$work/result"
}

one=$(onboard 1 1 --parallel 1)
several=$(onboard 2 "$sample" --parallel 1)
together=$(onboard $((sample + 2)) "$hosts")
test ! -s "$work/lab/harm.log"

lab show | python3 -c '
import json, sys
hosts, sample, one, several, together = map(int, sys.argv[1:])
peak = max(server["bmcPeakRequests"] for server in json.load(sys.stdin)["servers"])
each = (several - one) / (sample - 1)
serial = one + each * (hosts - 1)
print(f"one at a time: 1 host {one / 1000:.1f} s, {sample} hosts {several / 1000:.1f} s")
print(f"one at a time: {hosts} hosts {serial / 1000:.0f} s, scaled at {each / 1000:.2f} s a host")
print(f"together:      {hosts} hosts {together / 1000:.1f} s, {serial / together:.1f} times as fast")
print(f"most requests in flight to one BMC: {peak}")
sys.exit(serial / together < 16 or peak > 2)
' "$hosts" "$sample" "$one" "$several" "$together"
