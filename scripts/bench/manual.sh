#!/usr/bin/env bash
# Red Hat's replacement of a dead master, as a peer for the benchmarks: manual.sh NODE [SPARE].
# SPARE is an available host. The script waits on watches and never sleeps. It does not fence,
# checks no identity and reads no CSR: use it only in the lab.
set -euo pipefail
node=$1 new=${2:-$1}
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

# rolled_out KIND
rolled_out() {
  await ".status | .latestAvailableRevision as \$r
    | select([.nodeStatuses[].currentRevision] == [\$r, \$r, \$r]) | \$r" "$1" cluster
}

k get "${api[@]}" -o json "baremetalhost/$node" "secret/$node-bmc-secret" >old.json
machine=$(jq -r '.items[0].spec.consumerRef.name' old.json)
k get "${api[@]}" -o json machine "$machine" >machine.json

export ETCDCTL_ENDPOINTS=${ETCDCTL_ENDPOINTS%%,*}
etcdctl snapshot save snapshot.db
member=$(etcdctl member list | awk -F', ' -v node="$node" '$3 == node { print $1 }')
etcdctl member remove "$member"

override() { echo "\"unsupportedConfigOverrides\": {\"useUnsupportedUnsafeNonHANonProductionUnstableEtcd\": $1}"; }
k patch etcd cluster --type=merge -p "{\"spec\": {$(override true)}}"
k delete -n openshift-etcd --wait=false secret "etcd-"{peer,serving,serving-metrics}"-$node"

k patch "${api[@]}" baremetalhost "$node" --type=merge -p '{"spec": {"automatedCleaningMode": "disabled"}}'
k delete "${api[@]}" --ignore-not-found baremetalhost "$node"
k delete "${api[@]}" --ignore-not-found "node/$node" "machine/$machine"
k delete -n openshift-etcd --ignore-not-found --wait=false secret "etcd-"{peer,serving,serving-metrics}"-$node"

if [ "$new" = "$node" ]; then
  jq '.items |= map(del(.status) | .metadata |= {name, namespace})
    | .items[0].spec |= {bmc, bootMACAddress, rootDeviceHints, online, automatedCleaningMode: "disabled"}
    | .items |= reverse' old.json >new.json
  k apply -f new.json
  await 'select(.status.provisioning.state == "available") | .kind' "${api[@]}" baremetalhost "$node"
else
  # Whoever has reserved the spare releases it.
  k patch "${api[@]}" baremetalhost "$new" --field-manager=replace-node --type=merge -p '{"spec": {"consumerRef": null}}'
fi
# The Machine takes the one free host.
jq 'del(.status, .spec.providerID, .spec.lifecycleHooks) | .metadata |= {name, namespace, labels}' \
  machine.json >new.json
k apply -f new.json

for signer in kube-apiserver-client-kubelet kubelet-serving; do
  k certificate approve "$(await .metadata.name csr --field-selector "spec.signerName=kubernetes.io/$signer")"
done
await 'select(any(.status.conditions[]; .type == "Ready" and .status == "True")) | .kind' node "$new"
await 'select(.data | length == 3) | .kind' -n openshift-etcd configmap etcd-endpoints
k patch etcd cluster --type=merge -p "{\"spec\": {$(override null)}}"
for kind in kubeapiserver kubecontrollermanager kubescheduler; do rolled_out $kind & done
rolled_out etcd
wait
await 'select(all(.status.conditions[]; (.type == "Available") == (.status == "True") or .type == "Upgradeable")) | .kind' \
  clusteroperator etcd
etcdctl endpoint health --cluster
