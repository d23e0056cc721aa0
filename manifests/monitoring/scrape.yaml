apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: replace-node-agent
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: replace-node}
  podMetricsEndpoints:
    - port: http
