# For the management cluster, which may be the workload cluster itself. Apply it with
# `kubectl apply -n NAMESPACE -f management.yaml`, where NAMESPACE is that of the Cluster.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: replace-node-agent
rules:
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [get]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [get, list, watch, patch, delete]
  # Autoscalers and health checks are paused during a run.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments, machinesets, machinehealthchecks]
    verbs: [get, list, watch, patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedrainrules]
    verbs: [list]
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [kubeadmcontrolplanes]
    verbs: [get, list]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [metal3machinetemplates]
    verbs: [list]
  - apiGroups: [metal3.io]
    resources: [baremetalhosts]
    verbs: [get, list, watch, patch]
  - apiGroups: [tinkerbell.org]
    resources: [hardware]
    verbs: [get, list, watch]
  - apiGroups: [bmc.tinkerbell.org]
    resources: [machines]
    verbs: [get]
  # The BMCs' logins, and the authorities that a backup holds. They give full control of every
  # cluster in this namespace.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: replace-node-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: replace-node-agent}
subjects:
  - {kind: ServiceAccount, name: replace-node-agent, namespace: replace-node}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: replace-node-agent-management
rules:
  # Such a Cluster may be in any namespace.
  - apiGroups: [anywhere.eks.amazonaws.com]
    resources: [clusters]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: replace-node-agent-management
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: replace-node-agent-management}
subjects:
  - {kind: ServiceAccount, name: replace-node-agent, namespace: replace-node}
