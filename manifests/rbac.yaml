# tests/agent/rbac.rs compares these grants with what the agent is seen to use.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: replace-node-agent
  namespace: replace-node
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: replace-node-agent
rules:
  # The node, its pods and its volumes.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, volumeattachments]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [get]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  # Ceph and the virtual machines on the node.
  - apiGroups: [ceph.rook.io]
    resources: [cephblockpools, cephclusters, cephfilesystems, cephobjectstores]
    verbs: [list]
  - apiGroups: [ocs.openshift.io]
    resources: [storageclusters]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [rook-ceph-mon-endpoints, rook-ceph-pdbstatemap]
    verbs: [get]
  - apiGroups: [kubevirt.io]
    resources: [kubevirts, virtualmachineinstances]
    verbs: [list]
  - apiGroups: [longhorn.io]
    resources: [replicas]
    verbs: [list]
  # Settings that would wipe the new node's disks.
  - apiGroups: [lvm.topolvm.io]
    resources: [lvmclusters]
    verbs: [list]
  - apiGroups: [local.storage.openshift.io]
    resources: [localvolumes]
    verbs: [list]
  # What selects a node by a name that it gives up.
  - apiGroups: [apps]
    resources: [daemonsets, statefulsets]
    verbs: [list]
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [list]
  - apiGroups: [kubevirt.io]
    resources: [virtualmachines]
    verbs: [list]
  - apiGroups: [local.storage.openshift.io]
    resources: [localvolumesets]
    verbs: [list]
  - apiGroups: [metallb.io]
    resources: [bgpadvertisements, bgppeers, l2advertisements]
    verbs: [list]
  - apiGroups: [nmstate.io]
    resources: [nodenetworkconfigurationpolicies]
    verbs: [list]
  - apiGroups: [operator.openshift.io]
    resources: [ingresscontrollers]
    verbs: [list]
  - apiGroups: [performance.openshift.io]
    resources: [performanceprofiles]
    verbs: [list]
  - apiGroups: [ptp.openshift.io]
    resources: [ptpconfigs]
    verbs: [list]
  - apiGroups: [sriovnetwork.openshift.io]
    resources: [sriovnetworknodepolicies]
    verbs: [list]
  - apiGroups: [tuned.openshift.io]
    resources: [tuneds]
    verbs: [list]
  # Webhooks that could keep a journal from being written.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list]
  # A dead node's network settings.
  - apiGroups: [nmstate.io]
    resources: [nodenetworkstates]
    verbs: [get]
  # Other remediators' claims on the node. Their namespace may not exist, so this is no Role.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
  # The new kubelet's two certificates.
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [get, list, watch]
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests/approval]
    verbs: [patch]
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames: [kubernetes.io/kube-apiserver-client-kubelet, kubernetes.io/kubelet-serving]
    verbs: [approve]
  # What kind of cluster this is, and how it stands.
  - apiGroups: [config.openshift.io]
    resources: [clusterversions, infrastructures]
    verbs: [get]
  - apiGroups: [config.openshift.io]
    resources: [clusteroperators]
    verbs: [list, watch]
  - apiGroups: [metal3.io]
    resources: [provisionings]
    verbs: [get]
  - apiGroups: [etcd.openshift.io]
    resources: [pacemakerclusters]
    verbs: [get, watch]
  - apiGroups: [operator.open-cluster-management.io]
    resources: [klusterlets]
    verbs: [list]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [openshift-install-manifests]
    verbs: [get]
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [machineconfigpools]
    verbs: [list]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [baremetalhosts.metal3.io, machines.machine.openshift.io]
    verbs: [get]
  - apiGroups: [operator.openshift.io]
    resources: [kubeapiservers, kubecontrollermanagers, kubeschedulers]
    verbs: [get, watch]
  # The quorum override, and the redeployment.
  - apiGroups: [operator.openshift.io]
    resources: [etcds]
    verbs: [get, watch, patch]
  # Paused during a run.
  - apiGroups: [remediation.medik8s.io]
    resources: [nodehealthchecks]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: replace-node-agent
  namespace: replace-node
rules:
  - apiGroups: [replace-node.dev]
    resources: [nodereplacements]
    verbs: [get, list, watch, patch]
  - apiGroups: [replace-node.dev]
    resources: [nodereplacements/status]
    verbs: [patch]
  # Logins and network data that a NodeReplacement refers to.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  # RBAC cannot limit `create` to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [replace-node-agent]
    verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: replace-node-agent
  namespace: openshift-machine-api
rules:
  # A MachineHealthCheck makes its requests here.
  - apiGroups: [replace-node.dev]
    resources: [nodereplacements]
    verbs: [get, list, watch, patch]
  - apiGroups: [replace-node.dev]
    resources: [nodereplacements/status]
    verbs: [patch]
  # Journals and audit records.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # The hosts' logins and network data, and each run's copy of them.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [metal3.io]
    resources: [baremetalhosts]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [machine.openshift.io]
    resources: [machines]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [machine.openshift.io]
    resources: [machinesets, machinehealthchecks]
    verbs: [get, list, watch, patch]
  - apiGroups: [machine.openshift.io]
    resources: [controlplanemachinesets]
    verbs: [list]
  - apiGroups: [autoscaling.openshift.io]
    resources: [machineautoscalers]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: replace-node-agent
  namespace: openshift-etcd
rules:
  # etcd's client certificate.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [etcd-client]
    verbs: [get]
  # Its authority, and the members that each revision lists.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
  # The old member's certificates.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, delete]
  # The privileged pod that reads a node's static pods.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: replace-node-agent
  namespace: openshift-machine-config-operator
rules:
  # Reads a node's disks, network and name through its machine-config-daemon pod.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: replace-node-agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: replace-node-agent}
subjects:
  - {kind: ServiceAccount, name: replace-node-agent, namespace: replace-node}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: replace-node-agent
  namespace: replace-node
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: replace-node-agent}
subjects:
  - {kind: ServiceAccount, name: replace-node-agent, namespace: replace-node}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: replace-node-agent
  namespace: openshift-machine-api
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: replace-node-agent}
subjects:
  - {kind: ServiceAccount, name: replace-node-agent, namespace: replace-node}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: replace-node-agent
  namespace: openshift-etcd
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: replace-node-agent}
subjects:
  - {kind: ServiceAccount, name: replace-node-agent, namespace: replace-node}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: replace-node-agent
  namespace: openshift-machine-config-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: replace-node-agent}
subjects:
  - {kind: ServiceAccount, name: replace-node-agent, namespace: replace-node}
