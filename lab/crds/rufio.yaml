apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machines.bmc.tinkerbell.org
spec:
  group: bmc.tinkerbell.org
  scope: Namespaced
  names: {kind: Machine, plural: machines}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: jobs.bmc.tinkerbell.org
spec:
  group: bmc.tinkerbell.org
  scope: Namespaced
  names: {kind: Job, plural: jobs}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
