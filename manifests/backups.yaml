# These two are not in the kustomization, so that `kubectl delete -k` keeps the backups.
apiVersion: v1
kind: Namespace
metadata:
  name: replace-node
  labels:
    pod-security.kubernetes.io/enforce: restricted
  annotations:
    # A cluster-wide default selector would keep the pods off the masters.
    openshift.io/node-selector: ""
---
# Both replicas mount it, and it has to outlive any one node.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: replace-node-backups
  namespace: replace-node
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 50Gi}
