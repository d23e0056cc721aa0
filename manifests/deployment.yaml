apiVersion: apps/v1
kind: Deployment
metadata:
  name: replace-node-agent
  namespace: replace-node
spec:
  replicas: 2
  strategy:
    # With a master dead, a third pod would have nowhere to go.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: replace-node}
  template:
    metadata:
      labels: {app.kubernetes.io/name: replace-node}
    spec:
      serviceAccountName: replace-node-agent
      priorityClassName: system-cluster-critical
      # Metal3 runs on the masters, so they have a route to the BMCs.
      nodeSelector: {node-role.kubernetes.io/master: ""}
      tolerations:
        - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: replace-node}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: replace-node
          args:
            - agent
            - --listen=0.0.0.0:8080
            - --backup-dir=/backups
            - --backup-claim=replace-node-backups
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: REPLACE_NODE_NOTIFY_URL
              valueFrom: {secretKeyRef: {name: replace-node-notify, key: url, optional: true}}
            - name: SSL_CERT_DIR
              value: /trust
          ports:
            - {name: http, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 12
          readinessProbe:
            httpGet: {path: /readyz, port: http}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: backups, mountPath: /backups}
            - {name: trust, mountPath: /trust, readOnly: true}
      volumes:
        - name: backups
          persistentVolumeClaim: {claimName: replace-node-backups}
        - name: trust
          configMap: {name: replace-node-trust}
---
# OpenShift fills it with the authorities that the cluster trusts. BMCs are verified with them.
apiVersion: v1
kind: ConfigMap
metadata:
  name: replace-node-trust
  namespace: replace-node
  labels:
    config.openshift.io/inject-trusted-cabundle: "true"
