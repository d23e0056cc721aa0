# A nightly etcd backup, with the agent's image, account and volume. Apply the agent's manifests first.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: replace-node-backup
  namespace: replace-node
spec:
  schedule: "17 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      activeDeadlineSeconds: 3600
      template:
        spec:
          serviceAccountName: replace-node-agent
          restartPolicy: Never
          securityContext:
            # Outside OpenShift, add `fsGroup: 65532`.
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: backup
              # Change it to where you have pushed the image.
              image: localhost/replace-node:0.1.0
              args: [backup, --etcd-direct, --backup-dir=/backups/scheduled, --keep=7]
              resources:
                requests: {cpu: 100m, memory: 64Mi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: backups, mountPath: /backups}
          volumes:
            - name: backups
              persistentVolumeClaim: {claimName: replace-node-backups}
