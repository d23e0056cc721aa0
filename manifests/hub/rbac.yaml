# The rights that replace-node needs on a hub. docs/hub.md says how to bind them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  # Bind this one in the whole hub.
  name: replace-node-hub-finder
rules:
  - apiGroups: [hive.openshift.io]
    resources: [clusterdeployments]
    verbs: [list]
  - apiGroups: [hypershift.openshift.io]
    resources: [hostedclusters]
    verbs: [list]
  # To see that no other cluster has the new server.
  - apiGroups: [metal3.io]
    resources: [baremetalhosts]
    verbs: [list]
  - apiGroups: [argoproj.io]
    resources: [applications]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  # Bind this one in the namespace of each cluster that the hub has installed.
  name: replace-node-hub
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, patch]
  - apiGroups: [metal3.io]
    resources: [baremetalhosts]
    verbs: [watch, create, delete]
  - apiGroups: [agent-install.openshift.io]
    resources: [agents]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [agent-install.openshift.io]
    resources: [infraenvs]
    verbs: [list, delete]
  - apiGroups: [agent-install.openshift.io]
    resources: [nmstateconfigs]
    verbs: [list, create, delete]
  - apiGroups: [siteconfig.open-cluster-management.io]
    resources: [clusterinstances]
    verbs: [get, list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  # Bind this one in the namespaces of a HostedCluster, of its control plane and of its Agents.
  name: replace-node-hosted
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, patch]
  - apiGroups: [metal3.io]
    resources: [baremetalhosts]
    verbs: [get, watch, patch]
  - apiGroups: [agent-install.openshift.io]
    resources: [agents]
    verbs: [get, list, watch, patch]
  - apiGroups: [agent-install.openshift.io]
    resources: [nmstateconfigs, infraenvs]
    verbs: [list]
  - apiGroups: [hypershift.openshift.io]
    resources: [nodepools]
    verbs: [list]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [list, watch, delete]
  - apiGroups: [capi-provider.agent-install.openshift.io]
    resources: [agentmachines]
    verbs: [list]
