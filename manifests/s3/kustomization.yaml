# A component that sends the agent's backups to S3, so that it needs no volume.
# Add `components: [s3]` to ../kustomization.yaml, and change the two flags below.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: replace-node-agent, namespace: replace-node}
      spec:
        template:
          spec:
            containers:
              - name: agent
                args:
                  - agent
                  - --listen=0.0.0.0:8080
                  - --backup-to=s3://backups/etcd
                  - --encrypt-to=YOUR-PUBLIC-AGE-KEY
                # AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, and AWS_REGION or AWS_ENDPOINT_URL.
                envFrom:
                  - secretRef: {name: replace-node-s3}
                volumeMounts:
                  - {mountPath: /backups, $patch: delete}
            volumes:
              - {name: backups, $patch: delete}
