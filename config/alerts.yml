# Prometheus alert rules for Darter. Name this file under rule_files, and call the scrape job "darter".
groups:
  - name: darter
    rules:
      - alert: DarterDown
        expr: up{job="darter"} == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "The broker does not answer." }
      - alert: DarterStoreRefusesMessages
        expr: darter_store_writable == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "The store is full. `darter top` shows the longest queues." }
      - alert: DarterStoreFillingUp
        expr: darter_store_size_bytes / darter_store_limit_bytes > 0.8
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "The store has used 80% of storage.max_size." }
      - alert: DarterDiscardsMessages
        expr: increase(darter_messages_discarded_total{reason=~"over_quota|slow|too_large|missing"}[5m]) > 0
        labels: { severity: warning }
        annotations: { summary: "Messages are discarded as {{ $labels.reason }}. `darter top` shows whose." }
      - alert: DarterQueueIsOld
        # Waiting includes queued. The second term is for a broker that is too old to have the first.
        expr: darter_waiting_oldest_age_seconds > 3600 or darter_queue_oldest_age_seconds > 3600
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "A message has waited for over an hour. `darter sessions` shows for whom." }
      - alert: DarterBridgeIsDown
        expr: darter_bridge_connected == 0
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "The bridge {{ $labels.bridge }} is down. `darter status` says why." }
      - alert: DarterDiskIsSlow
        expr: histogram_quantile(0.99, rate(darter_store_sync_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Acknowledgements wait over 250 ms for the disk." }
      - alert: DarterMemoryIsTight
        expr: darter_memory_used_bytes / darter_memory_limit_bytes > 0.75
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "Messages take three quarters of limits.memory, so slow clients lose QoS 0." }
      - alert: DarterClientsShareAnId
        expr: rate(darter_takeovers_total[10m]) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Connections keep displacing each other. `darter top` shows the client id." }
      - alert: DarterRefusesClients
        expr: rate(darter_refusals_total[10m]) > 1
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Many {{ $labels.request }} requests are refused. `darter top` shows why." }
      - alert: DarterReaderFallsBehind
        expr: darter_stream_lag_messages / darter_stream_messages > 0.75
        for: 1h
        labels: { severity: warning }
        annotations: { summary: "A reader of {{ $labels.stream }} is near its oldest messages. `darter streams` names it." }
      - alert: DarterSinkCannotWrite
        expr: darter_sink_up == 0
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "The sink {{ $labels.sink }} writes nothing. `darter sinks` has the cause." }
      - alert: DarterSinkRunsOutOfRoom
        expr: darter_sink_lag_bytes / darter_sink_limit_bytes > 0.5
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "What {{ $labels.sink }} has yet to write fills half of its stream's max_size." }
      - alert: DarterRuleFails
        expr: rate(darter_rule_failed_total[10m]) > 0
        for: 30m
        labels: { severity: warning }
        annotations: { summary: "The rule {{ $labels.rule }} keeps failing. `darter rules` has the cause." }
