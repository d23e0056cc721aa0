# Both replicas report the same runs, hence `max by`. Only the command line's metrics have the label `cluster`.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: replace-node
spec:
  groups:
    - name: replace-node
      rules:
        - alert: NodeReplacementStuck
          expr: |
            max by (run, node, step) (replace_node_run_step_due_timestamp_seconds{state="running"}) < time()
            or max by (run, node, step) (replace_node_run_step_due_timestamp_seconds{state!~"running|maintenance"})
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: The run on {{ $labels.node }} has stopped, or is overdue, at step {{ $labels.step }}.
            description: "`replace-node audit {{ $labels.run }}` says why."
        - alert: NodeReplacementHoldForgotten
          expr: |
            max by (run, hold) (replace_node_hold_taken_timestamp_seconds{state!~"running|maintenance"})
            or max by (run, hold) (replace_node_hold_taken_timestamp_seconds) < time() - 6 * 3600
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: "A temporary change is still in force: {{ $labels.hold }}."
            description: Resume or abort run {{ $labels.run }}.
        - alert: NodeReplacementFailed
          expr: max by (resource, node, phase) (replace_node_replacement{phase=~"Blocked|Failed"})
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.node }} could not be replaced."
            description: NodeReplacement {{ $labels.resource }} is {{ $labels.phase }}; its status says why.
        - alert: NodeNotReplaceable
          expr: max by (cluster, node, code) (replace_node_check_failed)
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.node }} could not be replaced if it died: {{ $labels.code }}."
            description: "`replace-node check {{ $labels.node }}` says what to fix."
        - alert: SpareUnfit
          expr: max by (cluster, host) (replace_node_spare_healthy) == 0
          for: 2h
          labels: {severity: warning}
          annotations:
            summary: "Spare {{ $labels.host }} could not replace a node."
            description: "`replace-node spare list` says what to fix."
        - alert: NodeTakenOut
          expr: |
            max by (node, role) (replace_node_taken_out_timestamp_seconds{role="master"}) < time() - 86400
            or max by (node, role) (replace_node_taken_out_timestamp_seconds) < time() - 14 * 86400
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.node }} was taken out, and has not come back."
            description: "`replace-node status` shows for how long."
        - alert: EtcdBackupOld
          expr: |
            max(replace_node_last_backup_timestamp_seconds) < time() - 48 * 3600
            or (absent(replace_node_last_backup_timestamp_seconds) and on () max(replace_node_leader) == 1)
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: No etcd backup has been taken with replace-node in two days.
            description: Run `replace-node backup`, and check its CronJob or timer.
        - alert: NodeReplacementAgentDown
          expr: absent(replace_node_leader == 1)
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: No replica of the agent is leading, so no request is answered.
            description: Look at the pods in namespace replace-node.
    # For `status -o prometheus` and `check -o prometheus`. With the agent alone, these never fire.
    - name: replace-node-command-line
      rules:
        - alert: ClusterUnhealthy
          expr: max by (cluster, code) (replace_node_status_problems{level="unhealthy"})
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: "Cluster {{ $labels.cluster }} has the problem {{ $labels.code }}."
            description: "`replace-node explain {{ $labels.code }}` says what to do."
        - alert: ClusterNotRead
          expr: max by (context, server) (replace_node_status_up or replace_node_check_up) == 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.server }} could not be read, so its health is unknown."
            description: Run `replace-node status` on that cluster to see why.
