#!/usr/bin/env bash
# The manual replacement of a dead master, as a peer for the benchmark. It waits on watches and
# never sleeps. It does not fence, checks no identity and reads no CSR: use it only in the lab.
set -euo pipefail
node=$1
cd "$LAB_DIR"
api=(-n openshift-machine-api)

# The API comes and goes while etcd has two voters.
k() { until kubectl --request-timeout=8s "$@"; do :; done; }

# await FILTER KIND... prints the first result of a jq filter on the objects as they change.
await() {
  local filter=$1 found
  shift
  until [ -n "${found:-}" ]; do
    exec 3< <(exec kubectl get --watch -o json "$@")
    local watch=$!
    read -r found < <(jq --unbuffered -r "$filter" <&3) || true
    kill "$watch" 2>/dev/null || true
  done
  echo "$found"
}

# rolled_out KIND NODES [REVISION]
rolled_out() {
  await ".status | .latestAvailableRevision as \$r | select(\$r > ${3:-0})
    | select([.nodeStatuses[].currentRevision] == [range($2) | \$r]) | \$r" "$1" cluster
}

all_rolled_out() {
  local kind
  for kind in kubeapiserver kubecontrollermanager kubescheduler; do rolled_out $kind "$1" & done
  rolled_out etcd "$1" "$2"
  wait
}

k get "${api[@]}" -o json "baremetalhost/$node" "secret/$node-bmc-secret" >old.json
machine=$(jq -r '.items[0].spec.consumerRef.name' old.json)
k get "${api[@]}" -o json machine "$machine" >machine.json

export ETCDCTL_ENDPOINTS=${ETCDCTL_ENDPOINTS%%,*}
etcdctl snapshot save snapshot.db
member=$(etcdctl member list | awk -F', ' -v node="$node" '$3 == node { print $1 }')
etcdctl member remove "$member"

override() { echo "\"unsupportedConfigOverrides\": {\"useUnsupportedUnsafeNonHANonProductionUnstableEtcd\": $1}"; }
revision=$(k patch etcd cluster --type=merge -o 'jsonpath={.status.latestAvailableRevision}' \
  -p "{\"spec\": {$(override true), \"forceRedeploymentReason\": \"recovery-$node\"}}")
k delete -n openshift-etcd --wait=false secret "etcd-"{peer,serving,serving-metrics}"-$node"

k patch "${api[@]}" baremetalhost "$node" --type=merge -p '{"spec": {"automatedCleaningMode": "disabled"}}'
k delete "${api[@]}" --ignore-not-found baremetalhost "$node"
k delete "${api[@]}" --ignore-not-found "node/$node" "machine/$machine"
k delete -n openshift-etcd --ignore-not-found --wait=false secret "etcd-"{peer,serving,serving-metrics}"-$node"
revision=$(all_rolled_out 2 "$revision" | sort -n | head -1)

jq '.items |= map(del(.status) | .metadata |= {name, namespace})
  | .items[0].spec |= {bmc, bootMACAddress, rootDeviceHints, online, automatedCleaningMode: "disabled"}
  | .items |= reverse' old.json >new.json
k apply -f new.json
await 'select(.status.provisioning.state == "available") | .kind' "${api[@]}" baremetalhost "$node"
jq 'del(.status, .spec.providerID, .spec.lifecycleHooks) | .metadata |= {name, namespace, labels}' \
  machine.json >new.json
k apply -f new.json

for signer in kube-apiserver-client-kubelet kubelet-serving; do
  k certificate approve "$(await .metadata.name csr --field-selector "spec.signerName=kubernetes.io/$signer")"
done
await 'select(any(.status.conditions[]; .type == "Ready" and .status == "True")) | .kind' node "$node"
await 'select(.data | length == 3) | .kind' -n openshift-etcd configmap etcd-endpoints
k patch etcd cluster --type=merge -p "{\"spec\": {$(override null)}}"
all_rolled_out 3 0
await 'select(all(.status.conditions[]; (.type == "Available") == (.status == "True") or .type == "Upgradeable")) | .kind' \
  clusteroperator etcd
etcdctl endpoint health --cluster
