rule_files: [../../deploy/alerts.yml]
tests:
  - name: A short election is no alert, and a queue that stays down is one
    interval: 1m
    input_series:
      - {series: 'leveret_queues_without_leader{job="leveret", instance="n0"}', values: 0 3 0 0 2 2 2}
      - {series: 'leveret_queues_without_leader{job="leveret", instance="n1"}', values: 0x6}
    alert_rule_test:
      - {eval_time: 2m, alertname: LeveretQueuesWithoutLeader}
      - eval_time: 6m
        alertname: LeveretQueuesWithoutLeader
        exp_alerts:
          - exp_labels: {job: leveret, severity: critical}
            exp_annotations: {summary: "2 queues serve nobody: see `leveret status`"}
  - name: One dropped message alerts, and the alert ends
    interval: 1m
    input_series:
      - {series: 'rabbitmq_global_messages_unroutable_dropped_total{job="leveret"}', values: 0 0 1x10}
    alert_rule_test:
      - eval_time: 3m
        alertname: LeveretUnroutableMessages
        exp_alerts:
          - exp_labels: {job: leveret, severity: warning}
            exp_annotations: {summary: "Messages reached no queue and were dropped: see `leveret why`"}
      - {eval_time: 10m, alertname: LeveretUnroutableMessages}
