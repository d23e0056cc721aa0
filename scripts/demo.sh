#!/usr/bin/env bash
# Starts a lab like a telco site, onboards it, kills a master, replaces it with the real program, and cleans up.
# With `recover`, two masters die instead, and quorum is lost.
set -euo pipefail

bin=$(cd "${1:?usage: demo.sh FOLDER-WITH-THE-PROGRAMS [recover]}" && pwd)
dir=$(mktemp -d)
trap '"$bin/lab" down --dir "$dir/lab" >/dev/null 2>&1 || true; rm -rf "$dir"' EXIT

show() {
  printf '\n$ %s\n' "$*"
  timeout 400 "$@"
}

export PATH=$bin:$PATH XDG_STATE_HOME=$dir
show lab up --dir "$dir/lab" --scenario telco --owner-pid $$ ${2:+--ssh}
# shellcheck disable=SC1091
source "$dir/lab/env"

show replace-node onboard --inventory "$dir/lab/hosts.csv" --yes
if [ "${2:-}" = recover ]; then
  ssh=(--ssh-config "$dir/lab/ssh_config")
  show replace-node backup
  show replace-node check --recovery "${ssh[@]}"
  show lab fault kill cu-master2
  show lab fault kill cu-master3
  show replace-node status || true
  # A restart would bring these two back, and show less.
  show replace-node recover --master cu-master1 "${ssh[@]}" --no-restart --yes
else
  show replace-node check
  show lab fault kill cu-master2
  show replace-node status
  show replace-node cu-master2 --yes
fi
show replace-node status
show kubectl get nodes --output wide
show etcdctl endpoint health

if [ -s "$dir/lab/harm.log" ]; then
  show cat "$dir/lab/harm.log"
  exit 1
fi
printf "\nThe lab's harm log is empty. The demo took %s seconds.\n" "$SECONDS"
