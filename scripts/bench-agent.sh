#!/usr/bin/env bash
# Measures two idle replicas of the agent, with their default settings, in a lab of NODES nodes.
# Run `make release` first. See scripts/bench/agent.py.
set -euo pipefail
cd "$(dirname "$0")/.."

LAB_TOOLS=${LAB_TOOLS:-$(scripts/tools.sh lab)}
export LAB_TOOLS
exec python3 -B scripts/bench/agent.py
