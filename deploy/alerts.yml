# Prometheus alert rules. They expect the job `leveret` to scrape every node, as docs/monitoring.md shows.
groups:
  - name: leveret
    rules:
      - alert: LeveretNodeDown
        expr: up{job="leveret"} == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} does not answer"}
      - alert: LeveretNodeNotReady
        expr: leveret_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot serve clients: its /ready says why"}
      - alert: LeveretQueuesWithoutLeader
        expr: sum by (job) (leveret_queues_without_leader) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} queues serve nobody: see `leveret status`"}
      - alert: LeveretReplicasOffline
        expr: sum by (job) (leveret_raft_replicas_offline) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} replicas are out of reach, so their queues have less to spare"}
      - alert: LeveretMemoryAlarm
        expr: rabbitmq_alarms_memory_used_watermark == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} is short of memory, and publishers are blocked"}
      - alert: LeveretDiskAlarm
        expr: rabbitmq_alarms_free_disk_space_watermark == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} is short of disk, and publishers are blocked"}
      - alert: LeveretDiskFillsWithinADay
        expr: predict_linear(rabbitmq_disk_space_available_bytes[6h], 86400) < rabbitmq_disk_space_available_limit_bytes
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "At this rate {{ $labels.instance }} blocks publishers within a day"}
      - alert: LeveretSlowDisk
        expr: histogram_quantile(0.99, rate(leveret_raft_flush_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Flushes on {{ $labels.instance }} are slow, and every confirm waits for them"}
      - alert: LeveretFewFilesLeft
        expr: rabbitmq_process_open_fds / rabbitmq_process_max_fds > 0.8
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} nears its limit on open files, and so on connections"}
      - alert: LeveretOldMessages
        expr: leveret_detailed_queue_oldest_message_age_seconds > 3600
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "A message has waited in {{ $labels.queue }} of vhost {{ $labels.vhost }} for over an hour"}
      - alert: LeveretUnroutableMessages
        expr: sum by (job) (increase(rabbitmq_global_messages_unroutable_dropped_total[5m])) > 0
        labels: {severity: warning}
        annotations: {summary: "Messages reached no queue and were dropped: see `leveret why`"}
      - alert: LeveretDeadLettersDropped
        expr: sum by (job) (increase(leveret_dead_letters_dropped_total[5m])) > 0
        labels: {severity: critical}
        annotations: {summary: "Dead letters reached no queue and were dropped: see `leveret status`"}
      - alert: LeveretStreamReadersOvertaken
        expr: sum by (job) (increase(leveret_stream_readers_overtaken_total[5m])) > 0
        labels: {severity: warning}
        annotations: {summary: "Retention removed messages before a reader had them"}
      - alert: LeveretLeadersKeepChanging
        expr: sum by (job) (changes(leveret_raft_leader_changes_total[30m])) > 20
        labels: {severity: warning}
        annotations: {summary: "Elections keep happening: check the network and the disks"}
