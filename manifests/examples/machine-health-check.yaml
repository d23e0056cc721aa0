# A worker that is down for 15 minutes arrives as a plan that awaits approval. A
# MachineHealthCheck looks for its template, and makes its requests, in its own namespace.
apiVersion: replace-node.dev/v1alpha1
kind: NodeReplacementTemplate
metadata:
  name: reinstall
  namespace: openshift-machine-api
spec:
  template:
    spec: {}
---
apiVersion: machine.openshift.io/v1beta1
kind: MachineHealthCheck
metadata:
  name: replace-workers
  namespace: openshift-machine-api
spec:
  selector:
    matchLabels: {machine.openshift.io/cluster-api-machine-role: worker}
  maxUnhealthy: 49%
  nodeStartupTimeout: 90m
  unhealthyConditions:
    - {type: Ready, status: "False", timeout: 15m}
    - {type: Ready, status: Unknown, timeout: 15m}
  remediationTemplate:
    apiVersion: replace-node.dev/v1alpha1
    kind: NodeReplacementTemplate
    namespace: openshift-machine-api
    name: reinstall
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: replace-node-remediation
  namespace: openshift-machine-api
rules:
  - apiGroups: [replace-node.dev]
    resources: [nodereplacementtemplates]
    verbs: [get, list, watch]
  - apiGroups: [replace-node.dev]
    resources: [nodereplacements]
    verbs: [get, list, watch, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: replace-node-remediation
  namespace: openshift-machine-api
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: replace-node-remediation}
subjects:
  - {kind: ServiceAccount, name: machine-api-controllers, namespace: openshift-machine-api}
