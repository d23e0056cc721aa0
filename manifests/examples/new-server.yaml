# Installs another server under the old name. The login is used for its `address` alone.
apiVersion: v1
kind: Secret
metadata:
  name: rack7-slot3
  namespace: replace-node
type: replace-node.dev/bmc-login
stringData:
  address: 192.0.2.23
  username: root
  password: change-me
  insecure: "true" # Leave this out to verify the BMC's certificate.
---
apiVersion: replace-node.dev/v1alpha1
kind: NodeReplacement
metadata:
  name: cu-worker1
  namespace: replace-node
spec:
  nodeName: cu-worker1
  bmcAddress: 192.0.2.23
  bmcSecretRef: {name: rack7-slot3}
  bootMac: 00:00:5e:00:53:23
  rootDevice: serial=S4EVNX0
  dhcp: true
