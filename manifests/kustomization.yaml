# Sets no `namespace`, since two of the Roles belong in OpenShift's own. Apply backups.yaml first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crds.yaml
  - rbac.yaml
  - deployment.yaml
images:
  # Change newName to where you have pushed the image.
  - name: replace-node
    newName: localhost/replace-node
    newTag: 0.1.0
