# A component for a cluster that Cluster API has made. Add `components: [cluster-api]` to
# ../kustomization.yaml, and apply management.yaml to the management cluster.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
patches:
  - path: cluster-role.yaml
  - target: {namespace: openshift-.*}
    patch: |
      apiVersion: rbac.authorization.k8s.io/v1
      kind: Role
      metadata: {name: replace-node-agent}
      $patch: delete
  - target: {kind: Deployment}
    patch: |
      - op: replace
        path: /spec/template/spec/nodeSelector
        value: {node-role.kubernetes.io/control-plane: ""}
      # OpenShift would set this, so that the image's user can write its backups.
      - op: add
        path: /spec/template/spec/securityContext/fsGroup
        value: 65532
