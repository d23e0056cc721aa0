# With medik8s: a worker that is down for 15 minutes arrives as a plan that awaits approval.
apiVersion: replace-node.dev/v1alpha1
kind: NodeReplacementTemplate
metadata:
  name: reinstall
  namespace: replace-node
spec:
  template:
    spec: {}
---
apiVersion: remediation.medik8s.io/v1alpha1
kind: NodeHealthCheck
metadata:
  name: replace-workers
spec:
  selector:
    matchExpressions:
      - {key: node-role.kubernetes.io/master, operator: DoesNotExist}
  minHealthy: 51%
  unhealthyConditions:
    - {type: Ready, status: "False", duration: 15m}
    - {type: Ready, status: Unknown, duration: 15m}
  # With a plain remediationTemplate, a request that nobody has approved expires in about 30 minutes.
  escalatingRemediations:
    - order: 1
      timeout: 168h
      remediationTemplate:
        apiVersion: replace-node.dev/v1alpha1
        kind: NodeReplacementTemplate
        namespace: replace-node
        name: reinstall
---
# The label adds these rights to the NodeHealthCheck operator's.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: replace-node-remediation
  labels:
    rbac.ext-remediation/aggregate-to-ext-remediation: "true"
rules:
  - apiGroups: [replace-node.dev]
    resources: [nodereplacementtemplates]
    verbs: [get, list, watch]
  - apiGroups: [replace-node.dev]
    resources: [nodereplacements]
    verbs: [get, list, watch, create, update, patch, delete]
