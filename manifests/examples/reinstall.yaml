# Reinstalls the same server, through the BMC that its BareMetalHost names.
apiVersion: replace-node.dev/v1alpha1
kind: NodeReplacement
metadata:
  name: cu-master2
  namespace: replace-node
spec:
  nodeName: cu-master2
