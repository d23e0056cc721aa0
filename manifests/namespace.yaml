apiVersion: v1
kind: Namespace
metadata:
  name: replace-node
  labels:
    pod-security.kubernetes.io/enforce: restricted
  annotations:
    # A cluster-wide default selector would keep the pods off the masters.
    openshift.io/node-selector: ""
