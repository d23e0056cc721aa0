apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: replace-node-agent
  namespace: kube-system
rules:
  # Journals and audit records, and kubeadm-config for a backup.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # The address on which each etcd member listens.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  # Each run's copy of the BMC's login.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: replace-node-agent
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: replace-node-agent}
subjects:
  - {kind: ServiceAccount, name: replace-node-agent, namespace: replace-node}
