# Sets no `namespace`, since two of the Roles belong in OpenShift's own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crds.yaml
  - namespace.yaml
  - rbac.yaml
  - deployment.yaml
images:
  # Change newName to where you have pushed the image.
  - name: replace-node
    newName: localhost/replace-node
    newTag: 0.1.0
