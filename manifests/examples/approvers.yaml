# Parts asking from approving (OpenShift 4.17 or later). Without it, whoever may edit a
# NodeReplacement may approve it. Bind the two ClusterRoles with RoleBindings.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: replace-node-approvers
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [replace-node.dev]
        apiVersions: ["*"]
        resources: [nodereplacements]
        operations: [CREATE, UPDATE]
  validations:
    - expression: >-
        !has(object.spec.approvedPlan)
        || (oldObject != null && oldObject.spec.?approvedPlan.orValue('') == object.spec.approvedPlan)
        || authorizer.requestResource.check('approve').allowed()
      message: setting spec.approvedPlan needs the verb `approve` on nodereplacements
      reason: Forbidden
    # The run's record names the approver by this annotation.
    - expression: >-
        [object.metadata.?annotations[?'replace-node.dev/approved-by'].orValue('')].all(name,
          name == '' || name == request.userInfo.username
          || (oldObject != null
            && oldObject.metadata.?annotations[?'replace-node.dev/approved-by'].orValue('') == name
            && oldObject.spec.?approvedPlan == object.spec.?approvedPlan))
      message: the annotation replace-node.dev/approved-by has to be your own user name
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: replace-node-approvers
spec:
  policyName: replace-node-approvers
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: replace-node-requester
rules:
  - apiGroups: [replace-node.dev]
    resources: [nodereplacements]
    verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: replace-node-approver
rules:
  - apiGroups: [replace-node.dev]
    resources: [nodereplacements]
    verbs: [get, list, watch, patch, approve]
