# A second component, if another cluster manages this one. Secret replace-node-management has that
# cluster's kubeconfig under the key `kubeconfig`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --management-kubeconfig=/management/kubeconfig
      - op: add
        path: /spec/template/spec/containers/0/volumeMounts/-
        value: {name: management, mountPath: /management, readOnly: true}
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: management, secret: {secretName: replace-node-management}}
